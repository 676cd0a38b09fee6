"""A Transformer's shape, and the same kind of model in another shape."""

from dataclasses import dataclass, replace
from functools import lru_cache

from podwright.base.errors import InputError
from podwright.model.spec import (
    Attention,
    Block,
    Experts,
    LatentAttention,
    Mixer,
    Mlp,
    ModelSpec,
)

_RESHAPED = Attention | LatentAttention | Mlp | Experts


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int  # with latent attention, `heads`
    head_dim: int  # with latent attention, a value's
    mlp_width: int  # with experts, one routed expert's


def shape_of(model: ModelSpec) -> Shape:
    """Refuses a model that six numbers cannot rescale."""
    if problem := _problem(model):
        raise InputError(
            f"{model.name} cannot be rescaled: {problem}. Start from a plain model of its size, "
            "or search its layouts alone with `podwright plan`."
        )
    ((heads, kv_heads, head_dim),) = _attention_sizes(model)
    return Shape(
        layers=len(model.decoder.blocks),
        width=model.decoder.width,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        mlp_width=main_mlp(model).width,
    )


def reshaped(model: ModelSpec, start: Shape, shape: Shape) -> ModelSpec:
    """`model`, whose shape is `start`, in another. Its pattern of layers goes on, or ends early."""
    if shape == start:
        return model
    kinds = blocks_at_depth(model.decoder.blocks, shape.layers)
    new = {block: reshaped_block(block, start, shape) for block in set(kinds)}
    tower = replace(model.decoder, width=shape.width, blocks=tuple(map(new.__getitem__, kinds)))
    return replace(model, name=f"{model.name}-codesign", family="custom", towers=(tower,))


def reshaped_block(block: Block, start: Shape, shape: Shape) -> Block:
    return replace(
        block,
        branches=tuple(replace(b, mixer=_mixer(b.mixer, start, shape)) for b in block.branches),
    )


def blocks_at_depth(blocks: tuple[Block, ...], layers: int) -> tuple[Block, ...]:
    first, period = _pattern(blocks)
    return (blocks[:first] + blocks[first : first + period] * layers)[:layers]


def routed(model: ModelSpec) -> Experts | None:
    return next((mixer for mixer in model.mixers if isinstance(mixer, Experts)), None)


def is_latent(model: ModelSpec) -> bool:
    return any(isinstance(mixer, LatentAttention) for mixer in model.mixers)


def main_mlp(model: ModelSpec) -> Mlp:
    """The one whose width a shape states."""
    experts = routed(model)
    return experts.expert if experts else next(m for m in model.mixers if isinstance(m, Mlp))


def _mixer(mixer: Mixer, start: Shape, shape: Shape) -> Mixer:
    def scaled(mlp: Mlp) -> Mlp:
        return replace(mlp, width=max(round(mlp.width * shape.mlp_width / start.mlp_width), 1))

    match mixer:
        case Attention():
            heads, kv_heads = shape.heads, shape.kv_heads
            return replace(mixer, heads=heads, kv_heads=kv_heads, head_dim=shape.head_dim)
        case LatentAttention():
            return replace(mixer, heads=shape.heads)
        case Mlp():
            return scaled(mixer)
        case Experts():
            shared = mixer.shared and scaled(mixer.shared)
            return replace(mixer, expert=scaled(mixer.expert), shared=shared)
    return mixer


@lru_cache(maxsize=16)
def _pattern(blocks: tuple[Block, ...]) -> tuple[int, int]:
    """The shortest description of the layers: some first ones, then a period that repeats."""
    kinds = {block: kind for kind, block in enumerate(set(blocks))}
    order = [kinds[block] for block in blocks]
    return next(
        (length - period, period)
        for length in range(1, len(order) + 1)
        for period in range(length, 0, -1)
        if order[length:] == order[length - period : len(order) - period]
    )


def _attention_sizes(model: ModelSpec) -> set[tuple[int, int, int]]:
    return {
        (m.heads, m.kv_heads, m.head_dim)
        if isinstance(m, Attention)
        else (m.heads, m.heads, m.value_dim)
        for m in model.mixers
        if isinstance(m, Attention | LatentAttention)
    }


def _problem(model: ModelSpec) -> str | None:
    tower, mixers = model.decoder, model.mixers
    first, period = _pattern(tower.blocks)
    if model.kind != "decoder" or not all(isinstance(m, _RESHAPED) for m in mixers):
        return "it is not a decoder of attention and MLPs"
    if any(block.idle for block in tower.blocks):
        return "some of its layers attend to a tower that is left out"
    if tower.embedding.layer_inputs:
        return "each of its layers has an embedding of its own"
    if any(isinstance(mixer, Attention) and mixer.borrows_kv for mixer in mixers):
        return "some of its layers borrow the keys and values of others"
    if len(_attention_sizes(model)) != 1:
        return "its layers differ in the number or size of their heads"
    if not routed(model) and len({mixer.width for mixer in mixers if isinstance(mixer, Mlp)}) != 1:
        return "its layers differ in the width of their MLP"
    if first + period > max(len(tower.blocks) // 2, 2):
        return "its kinds of layers follow no pattern that could go on"
    return None
