"""Weights that several tensor-parallel ranks hold, each with only a part of their gradient."""

from collections.abc import Iterator, Sequence

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.model.operations import Contraction, Elementwise, Lookup, Operation
from podwright.model.spec import Attention
from podwright.training.job import Job
from podwright.training.layout import Layouts


def copied_weights(
    job: Job, rows: Layouts, layers: Sequence[Sequence[Operation]]
) -> Iterator[tuple[Floats, Ints]]:
    """[layer, row] counts of such weights, each with the number of ranks that add them up."""
    by_token, by_head = np.zeros((2, len(layers), len(rows)))
    for layer, ops in enumerate(layers):
        for op in ops:
            match op:
                case Elementwise() | Contraction(role="router") | Lookup(name="positions"):
                    by_token[layer] += op.weights
                case Contraction(role="qkv"):
                    by_head[layer] += op.inner * sum(op.matrices[1:])
    yield by_token * rows.sequence_parallel, rows.tp
    if kv_heads := [mixer.kv_heads for mixer in job.attentions if isinstance(mixer, Attention)]:
        yield by_head, np.maximum(rows.tp // min(kv_heads), 1)
