"""The attention weights that a model gives one sequence. Training never computes them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from podwright.engine.transformer.attention import Attention
from podwright.engine.transformer.model import Transformer

Kind = Literal["self", "encoder", "cross"]


class AttentionMap(NamedTuple):
    """Over the tokens (`self`), over the source (`encoder`), or from the first to the second."""

    kind: Kind
    layer: int  # from 0, within its tower
    weights_HQK: Tensor  # heads, queries, keys; on the CPU. Each row adds up to 1


@torch.inference_mode()
def attention_weights(
    transformer: Transformer, tokens: Sequence[int], source: Sequence[int] | None = None
) -> list[AttentionMap]:
    """In the order that the layers run. With a source, `tokens` begin with the start token."""
    found: list[AttentionMap] = []

    def record(kind: Kind, layer: int, core: nn.Module, given: Any, named: Any) -> None:
        # With the identity for values, the layer's own kernel and masks return its weights.
        query_BSHD, key_BSHD, _ = given
        _, keys, heads, _ = key_BSHD.shape
        identity = torch.eye(keys).to(key_BSHD)[None, :, None].expand(1, keys, heads, keys)
        weights_QHK = core.forward(query_BSHD, key_BSHD, identity, **named)[0]
        found.append(AttentionMap(kind, layer, weights_QHK.transpose(0, 1).cpu()))

    hooks = []
    for path, module in transformer.named_modules():
        if isinstance(module, Attention):
            tower, layer, name = path.split(".")
            kind: Kind = "encoder" if tower == "encoder" else "cross" if name == "cross" else "self"
            hook = partial(record, kind, int(layer))
            hooks.append(module.core.register_forward_pre_hook(hook, with_kwargs=True))
    device = next(transformer.parameters()).device
    source_1S = None if source is None else torch.tensor([source], device=device)
    try:
        # With a cache, only the last position gets logits.
        transformer(torch.tensor([tokens], device=device), cache={}, source_BS=source_1S)
    finally:
        for handle in hooks:
            handle.remove()
    return found
