"""`Gap`: a way in which a question lies outside the evidence, and how it widens a range."""

import math
from collections.abc import Collection
from typing import NamedTuple

from podwright.model.spec import Attention, Experts, LatentAttention, Mlp, ModelSpec
from podwright.profile.profile import Profile


class Gap(NamedTuple):
    what: str
    far: bool = False
    few: bool = False  # some runs are like it, but too few to fit a range to


def unmeasured_kind(model: ModelSpec, also: Collection[str] = ()) -> str | None:
    """Published runs are of decoders with attention and MLPs, and `also` these kinds of layer."""
    if model.is_derived:
        return "a model whose shape was derived"
    for mixer in model.mixers:
        if (
            not isinstance(mixer, Attention | LatentAttention | Mlp | Experts)
            and mixer.kind not in also
        ):
            return f"a model with {mixer.kind} layers".replace("convolutions", "convolutional")
    if any(branch.streams > 1 for block in model.decoder.blocks for branch in block.branches):
        return "a model with several residual streams"
    if model.images:
        return "a model with images"
    kind = model.kind
    return None if kind == "decoder" else f"{'an' if kind.startswith('e') else 'a'} {kind}"


def widening_for(outside: list[Gap], profile: Profile) -> tuple[float, list[str]]:
    """How much wider the range of a question outside the evidence is, and the warning."""
    if not outside:
        return 1, []
    ranges = profile.ranges
    factors = (ranges["widening_far" if gap.far else "widening_near"].value for gap in outside)
    widening = min(math.prod(factors), ranges["widening_most"].value)
    sentences = (
        f"{start} measured {', nor '.join(whats)}. "
        for start, few in (("No run was", False), ("Few runs were", True))
        if (whats := [gap.what for gap in outside if gap.few == few])
    )
    return widening, [
        f"{''.join(sentences)}The time's range is {widening:.1f} times as wide for that."
    ]
