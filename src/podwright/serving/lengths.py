"""`Lengths`: the requests that a model of each family takes."""

from typing import NamedTuple

from podwright.model.inputs import fixed_length
from podwright.model.spec import (
    AnyAttention,
    ModelSpec,
    Recurrent,
)
from podwright.model.towers import image_tokens


class Lengths(NamedTuple):
    """A model that does not write has an answer of one token: its embedding, or its class."""

    writes: bool
    reads_text: bool
    fixed_tokens: int  # of each input: those of its images, or of its clip
    most_input: int | None = None
    most_output: int | None = None
    most_together: int | None = None


def lengths_of(model: ModelSpec) -> Lengths:
    kind, context, fixed = model.kind, model.context_length, fixed_length(model)
    if kind == "decoder":
        return Lengths(True, True, image_tokens(model), most_together=context)
    writes = kind == "encoder-decoder"
    inputs, outputs = fixed or context, context if writes else 1
    return Lengths(
        writes, not fixed, fixed or 0, inputs, outputs, inputs and outputs and inputs + outputs
    )


def media_positions(model: ModelSpec) -> int:
    """The patches of a request's images, or the frames of its clip."""
    return (
        (model.towers[0].length or 0) * (model.images or 1) * bool(lengths_of(model).fixed_tokens)
    )


def caches_tokens(model: ModelSpec) -> bool:
    mixers = (branch.mixer for block in model.decoder.blocks for branch in block.branches)
    attends = any(isinstance(mixer, AnyAttention) for mixer in mixers)
    return attends and lengths_of(model).writes


def is_embedder(model: ModelSpec) -> bool:
    """A decoder that is served for its last token's vector."""
    causal = (mixer for mixer in model.mixers if getattr(mixer, "sees", None) != "all")
    return model.kind == "encoder" and any(isinstance(m, AnyAttention | Recurrent) for m in causal)


def has_state(model: ModelSpec) -> bool:
    return any(isinstance(mixer, Recurrent) for mixer in model.mixers)


def without_prefixes(model: ModelSpec) -> str | None:
    """Why the beginning of an earlier prompt is of no use to it, if it is not."""
    return None if model.kind == "decoder" else "reads each input whole"
