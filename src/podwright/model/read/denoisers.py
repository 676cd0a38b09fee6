"""The config.json of a diffusers Transformer, as one tower."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from podwright.base.errors import InputError, quoted
from podwright.base.files import packaged_toml
from podwright.model.read.settings import Settings
from podwright.model.spec import (
    Activation,
    Attention,
    Block,
    Branch,
    Dense,
    Embedding,
    Head,
    Mlp,
    Norm,
    Rotary,
    Tower,
)

_MOST_LAYERS, _MOST_HEADS, _MOST_WIDTH = 600, 512, 2**16
_WAVES = 256  # the sines and cosines that stand for a time step
_CLIP_TOKENS = 257  # of an image's features
_PLAIN = Norm(kind="layer", weight=False, epsilon=1e-6)
_AFFINE = Norm(kind="layer", bias=True, epsilon=1e-6)
_RMS = Norm(epsilon=1e-6)
_QK_NORMS = {None: None, "rms_norm": _RMS, "layer_norm": _AFFINE}
# Each with whether it is gated.
_ACTIVATIONS: dict[str, tuple[Activation, bool]] = {
    "gelu-approximate": ("gelu_pytorch_tanh", False),
    "gelu": ("gelu", False),
    "geglu": ("gelu", True),
    "swiglu": ("silu", True),
}
# What diffusers called these two before each had a class.
_BY_NORM_TYPE = {
    "ada_norm_single": "PixArtTransformer2DModel",
    "ada_norm_zero": "DiTTransformer2DModel",
}


class Denoiser(NamedTuple):
    tower: Tower
    patch: tuple[int, int]  # the latents of a token: in time, and along a side
    channels: int  # of the latents that it gives
    text: int | None = None  # the prompt's tokens, where the config says
    most_patches: int | None = None  # along a side
    latents: int | None = None  # along a side, where it was trained at one size
    only_latents: tuple[int, int] | None = None  # across and down, where no other size runs


@cache
def tables() -> dict[str, Any]:
    return packaged_toml("podwright.model", "diffusion.toml")


def is_diffusers_config(config: Mapping[str, Any]) -> bool:
    return "_class_name" in config or ("model_type" not in config and bool(_class_by_keys(config)))


def class_settings(config: Mapping[str, Any], group: str, origin: str) -> tuple[str, Settings]:
    """The class of one of the `denoisers` or `vaes`, and the config over its defaults."""
    name = config.get("_class_name") or _class_by_keys(config)
    if name == "Transformer2DModel":
        name = _BY_NORM_TYPE.get(str(config.get("norm_type")), name)
    if name == "WanModel":
        raise InputError(
            f"{origin} is in the layout of Wan's own code. Give the repository whose name ends in "
            "-Diffusers, or a preset like wan2.1-t2v-14b."
        )
    if not isinstance(name, str) or name not in tables()[group]:
        raise InputError(
            f"{origin}: the class {quoted(name)} is not supported. Give a pipeline's folder, or "
            f"the config of one of {', '.join(tables()[group])}."
        )
    table = tables()[group][name]
    keys = {key: (key,) for key in (*table["defaults"], *table.get("optional", ()))}
    s = Settings(content=config, keys=keys, defaults=table["defaults"], origin=origin)
    for key, allowed in table.get("only", {}).items():
        if config.get(key) is not None and config[key] not in allowed:
            raise s.error(f"{key} is {quoted(config[key])}, which is not supported for {name}.")
    return name, s


def denoiser_of(name: str, s: Settings) -> Denoiser:
    if _width(s) > _MOST_WIDTH:
        raise s.error(f"its heads are {_width(s):,} wide in all, and the limit is {_MOST_WIDTH:,}.")
    return _READERS[tables()["denoisers"][name]["family"]](s)


def _class_by_keys(config: Mapping[str, Any]) -> str | None:
    """For a config that was saved without its class."""
    marked = (
        name
        for name, table in tables()["denoisers"].items()
        if {"attention_head_dim", *table["marks"]} <= config.keys()
    )
    return next(marked, None)


def _flux(s: Settings) -> Denoiser:
    width, channels = _width(s), _small(s, "in_channels")
    outputs = _optional(s, "out_channels") or channels
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(channels, width),),
        text=(_linear(_small(s, "joint_attention_dim"), width),),
        conditions=_pooled_conditions(s),
    )
    blocks = _two_then_one_stream(s, _RMS, 4 * width)
    head = _adaptive_head(width, _patch(s) ** 2 * outputs)
    # Its pipeline packs 2 × 2 latents into each token.
    return Denoiser(_tower(s, embedding, blocks, head), (1, 2 * _patch(s)), outputs // 4)


def _qwen_image(s: Settings) -> Denoiser:
    width, text, patch = _width(s), _small(s, "joint_attention_dim"), _patch(s)
    outputs = _optional(s, "out_channels") or _small(s, "in_channels")
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(_small(s, "in_channels"), width),),
        text=(_linear(text, width),),
        conditions=_two_layers(_WAVES, width),
        vectors=text + 2 * width * s.flag("use_additional_t_cond"),  # the first is the text's norm
    )
    block = _two_streams(_attention(s, _RMS, rotary=True), _mlp(4 * width), width)
    head = _adaptive_head(width, patch**2 * outputs)
    return Denoiser(_tower(s, embedding, (block,) * _layers(s), head), (1, patch), outputs)


def _sd3(s: Settings) -> Denoiser:
    width, patch, layers = _width(s), _patch(s), _layers(s)
    if _small(s, "caption_projection_dim") != width:
        raise s.wrong("caption_projection_dim", f"the heads' whole width, {width}")
    outputs = _optional(s, "out_channels") or _small(s, "in_channels")
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(patch**2 * _small(s, "in_channels"), width),),
        text=(_linear(_small(s, "joint_attention_dim"), width),),
        conditions=_pooled_conditions(s),
    )
    attention = _attention(s, _QK_NORMS[s.choice("qk_norm", list(_QK_NORMS))], rotary=False)
    dual = s.layer_numbers("dual_attention_layers") or ()
    blocks = []
    for layer in range(layers):
        last = _linear(width, 2 * width) if layer == layers - 1 else None
        branches = list(_two_streams(attention, _mlp(4 * width), width, last=last).branches)
        if layer in dual:
            again = Branch(mixer=attention, modulation=(_linear(width, 3 * width),))
            branches.insert(2, replace(again, pre_norm=_PLAIN))
        blocks.append(Block(branches=tuple(branches)))
    tower = _tower(s, embedding, tuple(blocks), _adaptive_head(width, patch**2 * outputs))
    return Denoiser(tower, (1, patch), outputs, most_patches=_optional(s, "pos_embed_max_size"))


def _hunyuan_video(s: Settings) -> Denoiser:
    width, text = _width(s), _small(s, "text_embed_dim")
    patch = _patch(s, "patch_size_t"), _patch(s)
    volume, outputs = patch[0] * patch[1] ** 2, _optional(s, "out_channels")
    outputs = outputs or _small(s, "in_channels")
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(volume * _small(s, "in_channels"), width),),
        text=(_linear(text, width),),
        conditions=(*_pooled_conditions(s), *_two_layers(_WAVES, width), *_two_layers(text, width)),
    )
    refines = Branch(mixer=_attention(s, None, rotary=False), pre_norm=_AFFINE, tokens="text")
    feeds = replace(refines, mixer=replace(_mlp(4 * width), activation="silu"))
    refiner = Block(branches=(replace(refines, modulation=(_linear(width, 2 * width),)), feeds))
    if not 0.5 <= (ratio := s.positive("mlp_ratio")) <= 64:
        raise s.wrong("mlp_ratio", "a number from 0.5 to 64")
    norm = _QK_NORMS[s.choice("qk_norm", list(_QK_NORMS))]
    blocks = (refiner,) * _layers(s, "num_refiner_layers", 0)
    blocks += _two_then_one_stream(s, norm, int(width * ratio))
    tower = _tower(s, embedding, blocks, _adaptive_head(width, volume * outputs))
    return Denoiser(tower, patch, outputs)


def _mochi(s: Settings) -> Denoiser:
    width, patch, text = _width(s), _patch(s), _small(s, "text_embed_dim")
    narrow = _small(s, "pooled_projection_dim")
    outputs = _optional(s, "out_channels") or _small(s, "in_channels")
    # One query pools the text, whose keys and values are projected for it.
    pooling = _linear(text, text), _linear(text, width)
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(patch**2 * _small(s, "in_channels"), width),),
        text=(_linear(text, narrow), _linear(text, 2 * text)),
        conditions=(*_two_layers(_small(s, "time_embed_dim"), width), *pooling),
        vectors=3 * _heads(s) * (_small(s, "attention_head_dim") // 2),  # rotary frequencies
    )
    attention = replace(_attention(s, _RMS, rotary=True), qkv_bias=False)
    plain = replace(_RMS, weight=False)

    def block(last: Dense | None) -> Block:
        branches = []
        for branch in _two_streams(attention, _mlp(1), width, last=last, vectors=4).branches:
            own = narrow if branch.tokens == "text" else width
            if isinstance(branch.mixer, Mlp):
                mixer = replace(_chosen_mlp(s, 8 * own // 3), bias=False)
                branch = replace(branch, mixer=mixer)
            elif branch.tokens == "text" and not last:
                branch = replace(branch, modulation=(_linear(width, 4 * own),))
            branches.append(replace(branch, width=own, pre_norm=plain, post_norm=plain))
        return Block(branches=tuple(branches))

    blocks = (*[block(None)] * (_layers(s) - 1), block(_linear(width, narrow)))
    tower = _tower(s, embedding, blocks, _adaptive_head(width, patch**2 * outputs))
    return Denoiser(tower, (1, patch), outputs, text=_small(s, "max_sequence_length"))


def _cogvideox(s: Settings) -> Denoiser:
    width, time = _width(s), _small(s, "time_embed_dim")
    paired = s.value("patch_size_t") is not None
    patch = _patch(s, "patch_size_t") if paired else 1, _patch(s)
    volume, outputs = patch[0] * patch[1] ** 2, _small(s, "out_channels")
    stem, offset = _linear(volume * _small(s, "in_channels"), width), _optional(s, "ofs_embed_dim")
    embedding = Embedding(
        vocabulary=0,
        stem=(replace(stem, bias=paired or s.flag("patch_bias")),),
        text=(_linear(_small(s, "text_embed_dim"), width),),
        conditions=_two_layers(width, time) + (_two_layers(offset, offset) if offset else ()),
    )
    norm = _AFFINE if s.flag("norm_elementwise_affine") else _PLAIN
    attention = _attention(s, _AFFINE, rotary=s.flag("use_rotary_positional_embeddings"))
    attends = Branch(
        mixer=replace(attention, qkv_bias=s.flag("attention_bias")),
        pre_norm=norm,
        tokens="both",
        modulation=(_linear(time, 6 * width),),
    )
    block = Block(branches=(attends, replace(attends, mixer=_chosen_mlp(s, 4 * width))))
    head = replace(
        _adaptive_head(width, volume * outputs),
        norm=norm,
        vectors=2 * width * norm.weight,  # a second norm
        modulation=(_linear(time, 2 * width),),
    )
    tower = _tower(s, embedding, (block,) * _layers(s), head)
    size = _small(s, "sample_width"), _small(s, "sample_height")
    only = size if s.flag("use_learned_positional_embeddings") else None
    return Denoiser(tower, patch, outputs, text=_small(s, "max_text_seq_length"), only_latents=only)


def _wan(s: Settings) -> Denoiser:
    width, sizes = _width(s), s.value("patch_size")
    is_patch = isinstance(sizes, list) and len(sizes) == 3 and sizes[1] == sizes[2]
    if not (is_patch and all(type(size) is int and 0 < size <= 16 for size in sizes)):
        raise s.wrong("patch_size", "frames, height and width of a square patch, like [1, 2, 2]")
    volume, outputs = sizes[0] * sizes[1] ** 2, _optional(s, "out_channels")
    outputs = outputs or _small(s, "in_channels")
    conditions = (*_two_layers(_small(s, "freq_dim"), width), _linear(width, 6 * width))
    image, places = _optional(s, "image_dim") or 0, _optional(s, "pos_embed_seq_len") or 0
    if _optional(s, "added_kv_proj_dim") != (width if image else None):
        raise s.wrong("added_kv_proj_dim", f"{width} with an image_dim, and null without")
    image_keys = (places or _CLIP_TOKENS) if image else 0
    if image:
        widens = replace(_linear(image, width), norm=_AFFINE)
        layers = replace(_linear(image, image), activation="gelu"), widens
        conditions += tuple(replace(layer, positions=float(image_keys)) for layer in layers)
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(volume * _small(s, "in_channels"), width),),
        text=_two_layers(_small(s, "text_dim"), width),
        conditions=conditions,
        vectors=image * (2 + places),  # the image's norm and positions
    )
    own = replace(_attention(s, _RMS, rotary=True), qk_norm_per_head=True)
    crossing = Branch(
        mixer=replace(own, sees="source", rotary=None, image_keys=image_keys),
        pre_norm=_AFFINE if s.flag("cross_attn_norm") else None,
    )
    block = _with_tables(own, (crossing,), _mlp(s.size("ffn_dim", most=2**20)), width, _PLAIN)
    tower = _tower(s, embedding, (block,) * _layers(s), _table_head(width, volume * outputs))
    return Denoiser(tower, (sizes[0], sizes[1]), outputs)


def _pixart(s: Settings) -> Denoiser:
    width, patch, channels = _width(s), _patch(s), _small(s, "in_channels")
    if _optional(s, "cross_attention_dim") != width:
        raise s.wrong("cross_attention_dim", f"the heads' whole width, {width}")
    conditions = (*_two_layers(_WAVES, width), _linear(width, 6 * width))
    is_stated = s.value("use_additional_conditions") is not None
    if s.flag("use_additional_conditions") if is_stated else _small(s, "sample_size") == 128:
        ratio = _two_layers(_WAVES, max(width // 3, 1))
        conditions += (*ratio, *(replace(layer, positions=2.0) for layer in ratio))  # both sides
    caption = _optional(s, "caption_channels")
    embedding = Embedding(
        vocabulary=0,
        stem=(_linear(patch**2 * channels, width),),
        text=_two_layers(caption, width) if caption else (),
        conditions=conditions,
    )
    own = replace(_attention(s, None, rotary=False), qkv_bias=s.flag("attention_bias"))
    norm = _AFFINE if s.flag("norm_elementwise_affine") else _PLAIN
    crossing = Branch(mixer=replace(own, sees="source"))
    block = _with_tables(own, (crossing,), _chosen_mlp(s, 4 * width), width, norm)
    head = _table_head(width, patch**2 * (_optional(s, "out_channels") or channels))
    tower = _tower(s, embedding, (block,) * _layers(s), head)
    return Denoiser(tower, (1, patch), channels, latents=_small(s, "sample_size"))


def _dit(s: Settings) -> Denoiser:
    width, patch, channels = _width(s), _patch(s), _small(s, "in_channels")
    # Each block embeds the time step and the class anew.
    attends = Branch(
        mixer=replace(_attention(s, None, rotary=False), qkv_bias=s.flag("attention_bias")),
        pre_norm=_PLAIN,
        modulation=(*_two_layers(_WAVES, width), _linear(width, 6 * width)),
        vectors=(s.size("num_embeds_ada_norm", most=2**26 // width - 1) + 1) * width,
    )
    norm = _AFFINE if s.flag("norm_elementwise_affine") else _PLAIN
    block = Block(branches=(attends, Branch(mixer=_chosen_mlp(s, 4 * width), pre_norm=norm)))
    embedding = Embedding(vocabulary=0, stem=(_linear(patch**2 * channels, width),))
    head = _adaptive_head(width, patch**2 * (_optional(s, "out_channels") or channels))
    tower = _tower(s, embedding, (block,) * _layers(s), head)
    side = _small(s, "sample_size")
    return Denoiser(tower, (1, patch), channels, latents=side, only_latents=(side, side))


_READERS: dict[str, Callable[[Settings], Denoiser]] = {
    "flux": _flux,
    "qwen-image": _qwen_image,
    "sd3": _sd3,
    "hunyuan-video": _hunyuan_video,
    "mochi": _mochi,
    "cogvideox": _cogvideox,
    "wan": _wan,
    "pixart": _pixart,
    "dit": _dit,
}


def _two_streams(
    attention: Attention, mlp: Mlp, width: int, *, last: Dense | None = None, vectors: int = 6
) -> Block:
    """Text and latents have weights of their own, and meet in attention.

    `last` modulates the text of a block after which it is dropped.
    """
    modulation = _linear(width, vectors * width)
    own = Branch(mixer=replace(attention, sees="joint"), pre_norm=_PLAIN, modulation=(modulation,))
    beside = replace(attention, sees="beside", has_output=last is None)
    text = replace(own, mixer=beside, tokens="text", modulation=(last or modulation,))
    feeds = Branch(mixer=mlp, pre_norm=_PLAIN)
    return Block(branches=(text, own, *(() if last else (replace(feeds, tokens="text"),)), feeds))


def _two_then_one_stream(s: Settings, norm: Norm | None, mlp_width: int) -> tuple[Block, ...]:
    """In the later blocks, attention and the MLP run side by side and share one output's bias."""
    width, attention, mlp = _width(s), _attention(s, norm, rotary=True), _mlp(mlp_width)
    attends = Branch(
        mixer=replace(attention, out_bias=False),
        pre_norm=_PLAIN,
        tokens="both",
        modulation=(_linear(width, 3 * width),),
    )
    single = Block(branches=(attends, Branch(mixer=mlp, tokens="both")), parallel=True)
    double = _two_streams(attention, mlp, width)
    return (double,) * _layers(s) + (single,) * _layers(s, "num_single_layers", 0)


def _with_tables(
    own: Attention, between: tuple[Branch, ...], mlp: Mlp, width: int, norm: Norm
) -> Block:
    """All blocks share one modulation, to which each adds a learned table."""
    attends = Branch(mixer=own, pre_norm=norm, vectors=3 * width)
    return Block(branches=(attends, *between, replace(attends, mixer=mlp)))


def _pooled_conditions(s: Settings) -> tuple[Dense, ...]:
    """The time step, any strength of guidance, and the prompt as one vector."""
    waves = _two_layers(_WAVES, _width(s)) * (1 + s.flag("guidance_embeds"))
    return waves + _two_layers(_small(s, "pooled_projection_dim"), _width(s))


def _adaptive_head(width: int, outputs: int) -> Head:
    return replace(_table_head(width, outputs), vectors=0, modulation=(_linear(width, 2 * width),))


def _table_head(width: int, outputs: int) -> Head:
    return Head(vocabulary=0, norm=_PLAIN, dense=(_linear(width, outputs),), vectors=2 * width)


def _tower(s: Settings, embedding: Embedding, blocks: tuple[Block, ...], head: Head) -> Tower:
    """Its pipeline gives it its lengths."""
    return Tower(width=_width(s), embedding=embedding, blocks=blocks, head=head, length=1)


def _attention(s: Settings, norm: Norm | None, *, rotary: bool) -> Attention:
    return Attention(
        heads=_heads(s),
        kv_heads=_heads(s),
        head_dim=_small(s, "attention_head_dim"),
        rotary=Rotary() if rotary else None,
        qkv_bias=True,
        out_bias=True,
        qk_norm=norm,
        sees="all",
    )


def _mlp(width: int) -> Mlp:
    return Mlp(width=width, gated=False, activation="gelu_pytorch_tanh", bias=True)


def _chosen_mlp(s: Settings, width: int) -> Mlp:
    activation, gated = _ACTIVATIONS[s.choice("activation_fn", list(_ACTIVATIONS))]
    return replace(_mlp(width), activation=activation, gated=gated)


def _linear(inputs: int, outputs: int) -> Dense:
    return Dense(inputs=inputs, outputs=outputs, bias=True)


def _two_layers(inputs: int, width: int) -> tuple[Dense, ...]:
    return replace(_linear(inputs, width), activation="silu"), _linear(width, width)


def _heads(s: Settings) -> int:
    return s.size("num_attention_heads", most=_MOST_HEADS)


def _width(s: Settings) -> int:
    return _heads(s) * _small(s, "attention_head_dim")


def _layers(s: Settings, setting: str = "num_layers", least: int = 1) -> int:
    return s.size(setting, least, _MOST_LAYERS)


def _patch(s: Settings, setting: str = "patch_size") -> int:
    return s.size(setting, most=8)


def _small(s: Settings, setting: str) -> int:
    return s.size(setting, most=_MOST_WIDTH // 4)


def _optional(s: Settings, setting: str) -> int | None:
    return s.optional_size(setting, most=_MOST_WIDTH)
