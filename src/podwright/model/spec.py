"""`ModelSpec`: towers of blocks, each block a few residual branches.

This is also the form in which a saved plan holds its model. A new field needs a default that
keeps the meaning of older files.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len

from podwright.base.errors import InputError
from podwright.base.records import Count, Positive, Record, Share

MAX_LAYERS = 2048

CountOrZero = Annotated[int, Ge(0), Le(2**26)]

# By transformers' names, but for the last two, which are gpt-oss's and Kimi K3's.
Activation = Literal[
    "silu", "swish", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python",
    "gelu_accurate", "quick_gelu", "relu", "relu2", "relu6", "leaky_relu", "mish", "sigmoid",
    "tanh", "linear", "xielu", "clamped_silu", "situ",
]  # fmt: skip


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise InputError(f"{reason}. Correct the model's description.")


@dataclass(frozen=True, kw_only=True)
class Norm(Record):
    kind: Literal["rms", "layer"] = "rms"
    weight: bool = True
    bias: bool = False
    epsilon: Positive = 1e-5


@dataclass(frozen=True, kw_only=True)
class RotaryScaling(Record):
    """A config's `rope_scaling`, under its own names. It changes no cost."""

    kind: str
    settings: tuple[tuple[str, bool | str | float | tuple[float, ...]], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rotary(Record):
    theta: Positive = 10_000.0
    share: Share = 1.0  # of each head's width that is rotated
    scaling: RotaryScaling | None = None


@dataclass(frozen=True, kw_only=True)
class Compressor(Record):
    """Pools each `ratio` keys into one."""

    ratio: Count
    learned: bool = True  # a second projection and a bias for each place weigh them
    overlaps: bool = False  # each entry also takes in the keys of the one before


@dataclass(frozen=True, kw_only=True)
class Indexer(Record):
    """Narrow heads that score every earlier key, so that attention can keep the best."""

    heads: Count
    head_dim: Count
    key_norm: Norm = Norm(kind="layer", bias=True, epsilon=1e-6)
    query_norm: Norm | None = None
    weighs_heads: bool = True
    compressor: Compressor | None = None
    narrow_keys: bool = True  # engines cache them in 8 bits


@dataclass(frozen=True, kw_only=True)
class Attention(Record):
    """Multi-head, grouped-query or multi-query attention."""

    kind: Literal["attention"] = "attention"
    heads: Count
    kv_heads: Count
    head_dim: Count
    window: Count | None = None  # a query sees at most this many keys
    chunk: Count | None = None  # a query sees only the keys in its own chunk of this length
    rotary: Rotary | None = None
    qkv_bias: bool = False
    out_bias: bool = False
    qk_norm: Norm | None = None
    qk_norm_per_head: bool = False  # each head has its own norm weights
    value_norm: Norm | None = None
    values_from_keys: bool = False  # one projection gives both
    borrows_kv: bool = False  # it reads an earlier layer's keys and values, and caches none
    sinks: bool = False  # one learned logit a head
    # Earlier positions, every position, or every position of the tower before this one or of a
    # denoiser's text. In a two-stream block, "joint" attends once for both streams, and "beside"
    # holds the text's projections for that.
    sees: Literal["past", "all", "source", "joint", "beside"] = "past"
    key_bias: bool = True  # False takes the keys out of qkv_bias
    output_gate: bool = False  # a second projection of the queries' size multiplies the output
    distance_buckets: CountOrZero = 0  # rows of a table of learned biases on the scores
    dropout: Share = 0.0
    value_dim: Count | None = None  # where it is not head_dim
    head_gate: bool = False  # as output_gate, with one number for each head
    top_keys: Count | None = None  # a query attends to this many chosen keys
    indexer: Indexer | None = None  # chooses them
    has_output: bool = True  # the last two-stream block may drop its text
    image_keys: CountOrZero = 0  # beside the source's, with projections of their own

    def __post_init__(self) -> None:
        _require(not self.indexer or bool(self.top_keys), "an indexer has no top_keys to choose")
        _require(
            self.heads % self.kv_heads == 0,
            f"heads ({self.heads}) is not a multiple of kv_heads ({self.kv_heads})",
        )
        _require(not (self.window and self.chunk), "attention has both a window and a chunk")


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Record):
    """Keys and values expand from one small latent, which is all that the cache holds."""

    kind: Literal["latent-attention"] = "latent-attention"
    heads: Count
    query_rank: Count | None = None
    kv_rank: Count
    plain_dim: CountOrZero  # the unrotated part of a query or key head
    rotary_dim: CountOrZero
    value_dim: Count
    rotary: Rotary = Rotary()
    latent_norm: Norm = Norm(epsilon=1e-6)
    top_keys: Count | None = None  # a query attends to this many chosen keys
    indexer: Indexer | None = None  # chooses them; without one, an earlier layer's choice stands
    bias: bool = False
    dropout: Share = 0.0
    window: Count | None = None
    output_gate: bool = False
    head_gate: bool = False
    sinks: bool = False

    def __post_init__(self) -> None:
        _require(not self.indexer or bool(self.top_keys), "an indexer has no top_keys to choose")
        _require(self.plain_dim + self.rotary_dim > 0, "latent attention has keys of no width")


@dataclass(frozen=True, kw_only=True)
class CompressedAttention(Record):
    """DeepSeek V4's. One head is both key and value: a window of it, and all before it pooled."""

    kind: Literal["compressed-attention"] = "compressed-attention"
    heads: Count
    head_dim: Count
    query_rank: Count
    window: Count
    output_groups: Count  # of heads, each of which is narrowed to output_rank
    output_rank: Count
    compressor: Compressor | None = None
    top_keys: Count | None = None  # of the pooled ones
    indexer: Indexer | None = None

    def __post_init__(self) -> None:
        _require(self.heads % self.output_groups == 0, "output_groups does not divide the heads")
        _require(not self.indexer or bool(self.top_keys), "an indexer has no top_keys to choose")


@dataclass(frozen=True, kw_only=True)
class Mlp(Record):
    kind: Literal["mlp"] = "mlp"
    width: Count
    gated: bool = True
    activation: Activation = "silu"
    bias: bool = False
    takes_layer_input: bool = False  # its hidden units multiply the embedding's `layer_inputs`


@dataclass(frozen=True, kw_only=True)
class Experts(Record):
    """Each token visits `top_k` of `count` routed experts, and the shared one."""

    kind: Literal["experts"] = "experts"
    count: Count
    top_k: Count
    expert: Mlp
    shared: Mlp | None = None
    shared_gate: bool = False  # a learned scalar gate on the shared expert
    router_bias: bool = False
    router_norm: Norm | None = None
    expert_scales: bool = False  # a learned scalar on each routed expert
    path_norm: Norm | None = None  # before and after the routed experts, and after the shared one
    renormalizes: bool = True  # the chosen experts' weights are scaled to add up to 1
    balance_coefficient: Annotated[float, Ge(0), Le(1e3)] = 0.001  # of the load-balancing loss
    latent_width: Count | None = None  # the routed experts work on a projection of this width
    empty_experts: CountOrZero = 0  # that the router also scores, and that do no work

    def __post_init__(self) -> None:
        _require(self.top_k <= self.count, f"top_k ({self.top_k}) exceeds the {self.count} experts")


@dataclass(frozen=True, kw_only=True)
class StateSpace(Record):
    """Mamba's selective scan or, with heads, Mamba-2's chunked one."""

    kind: Literal["state-space"] = "state-space"
    width: Count  # its channels
    state: Count  # of each channel
    window: Count = 4  # of the convolution before the scan
    heads: Count | None = None  # each shares one decay
    groups: Count = 1  # of heads that share their input and output maps
    chunk: Count = 256
    step_rank: Count | None = None  # without heads, a token's step sizes expand from this many
    inner_norm: Norm | None = None  # with heads, on the output; without, on what a token selects
    bias: bool = False
    window_bias: bool = True

    def __post_init__(self) -> None:
        _require(bool(self.heads) != bool(self.step_rank), "a scan needs heads or a step_rank")
        heads = self.heads or 1
        _require(self.width % heads == 0, f"a scan's {heads} heads do not divide its width")
        _require(heads % self.groups == 0, f"a scan's {self.groups} groups do not divide its heads")


@dataclass(frozen=True, kw_only=True)
class LinearAttention(Record):
    """Each value head keeps one matrix in place of a cache."""

    kind: Literal["linear-attention"] = "linear-attention"
    key_heads: Count
    value_heads: Count
    key_dim: Count
    value_dim: Count
    window: Count = 4  # of the convolution before the scan
    chunk: Count = 64
    norm: Norm = Norm(epsilon=1e-6)
    # The delta rule with a decay for each head or, as in Kimi's, for each channel. Lightning
    # attention only adds to its state, and has no convolution.
    rule: Literal["gated-delta", "channel-delta", "lightning"] = "gated-delta"
    decay_rank: Count | None = None  # through which the channels' decays are projected
    gate_rank: Count | None = None  # the same for the output's gate


@dataclass(frozen=True, kw_only=True)
class ShortConvolution(Record):
    """LFM2's: each channel mixes with its own latest tokens, between two gates."""

    kind: Literal["short-convolution"] = "short-convolution"
    window: Count = 3
    bias: bool = False


@dataclass(frozen=True, kw_only=True)
class Lstm(Record):
    """As wide as its tower, with PyTorch's two biases. Each step waits for the one before."""

    kind: Literal["lstm"] = "lstm"


@dataclass(frozen=True, kw_only=True)
class Dense(Record):
    """A matrix that no rank splits: a projection, or with several taps a convolution."""

    inputs: Count
    outputs: Count
    taps: Count = 1  # 9 for a 3 × 3 kernel
    causal: bool = False  # its taps are the latest tokens, which decoding keeps
    positions: Positive = 1.0  # of its output, for each of its layer's
    bias: bool = False
    norm: Norm | None = None  # on the output; a batch norm has a layer norm's weights and traffic
    activation: Activation | None = None


@dataclass(frozen=True, kw_only=True)
class Convolutions(Record):
    kind: Literal["convolutions"] = "convolutions"
    layers: Annotated[tuple[Dense, ...], Len(1, 8)]
    shortcut: Dense | None = None  # reshapes the input for the residual sum


AnyAttention = Attention | LatentAttention | CompressedAttention
Recurrent = StateSpace | LinearAttention | ShortConvolution | Lstm
Mixer = AnyAttention | Recurrent | Mlp | Experts | Convolutions


class _ByKind:
    """Has Pydantic choose a mixer by `kind`, so that an error is reported against the right one."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Discriminator

        return handler.generate_schema(Annotated[source, Discriminator("kind")])


@dataclass(frozen=True, kw_only=True)
class Branch(Record):
    """sum_norm(x + dropout(post_norm(mixer(pre_norm(x)))))."""

    mixer: Annotated[Mixer, _ByKind()]
    pre_norm: Norm | None = None
    post_norm: Norm | None = None
    sum_norm: Norm | None = None
    gate: bool = False  # a learned scalar on what is added
    channel_gate: bool = False  # the same for each channel
    dropout: Share = 0.0
    streams: Annotated[int, Ge(1), Le(64)] = 1  # of the residual, which hyper-connections mix
    reads_sums: Annotated[int, Ge(1), Le(64)] = 1  # of earlier layers, which its input weighs
    side: Annotated[tuple[Dense, ...], Len(0, 8)] = ()  # small matmuls beside the mixer
    vectors: CountOrZero = 0  # further weights that act element by element
    # The rest are a denoiser's.
    tokens: Literal["own", "text", "both"] = "own"
    width: Count | None = None  # of the text's stream, where it is not the tower's
    # Once for a sequence, they turn the time step into an adaptive norm's shifts, scales and gates.
    modulation: Annotated[tuple[Dense, ...], Len(0, 8)] = ()


@dataclass(frozen=True, kw_only=True)
class Block(Record):
    branches: Annotated[tuple[Branch, ...], Len(1, 8)]
    parallel: bool = False  # all branches read the block's input, and their outputs are summed
    idle: bool = False  # it attends to a tower that is left out: it holds weights and does no work
    # A convolutional network's blocks have shapes of their own.
    width: Count | None = None
    positions: Positive = 1.0  # for each of the tower's

    def __post_init__(self) -> None:
        attends = isinstance(self.branches[0].mixer, Attention | LatentAttention)
        _require(attends or not self.parallel, "a parallel block does not start with attention")


@dataclass(frozen=True, kw_only=True)
class LayerInputs(Record):
    """A small embedding for each layer: a second table, plus a projection of the first."""

    vocabulary: Count
    layers: Count
    width: Count
    norm: Norm


@dataclass(frozen=True, kw_only=True)
class Table(Record):
    """Of hashed n-grams."""

    rows: Annotated[int, Ge(1), Le(2**36)]
    width: Count
    lookups: Count  # for each token


@dataclass(frozen=True, kw_only=True)
class Embedding(Record):
    vocabulary: CountOrZero  # 0 where a stem reads pixels or sound
    learned_positions: CountOrZero = 0
    table_width: Count | None = None  # where it is not the tower's, a projection follows
    norm: Norm | None = None
    layer_inputs: LayerInputs | None = None
    dropout: Share = 0.0
    tied: bool = False  # it reuses the first tower's table
    scaled: bool = False  # by the root of the width
    sinusoidal: bool = False  # positions are fixed waves; any learned_positions only store them
    token_types: CountOrZero = 0
    stem: Annotated[tuple[Dense, ...], Len(0, 8)] = ()
    class_tokens: CountOrZero = 0  # learned, and set before the patches
    spare_vectors: CountOrZero = 0  # that only pre-training reads, such as a mask's
    tables: Annotated[tuple[Table, ...], Len(0, 8)] = ()
    # A denoiser's: for each token of its text, and once for a sequence, as for the time step.
    text: Annotated[tuple[Dense, ...], Len(0, 8)] = ()
    conditions: Annotated[tuple[Dense, ...], Len(0, 16)] = ()
    vectors: CountOrZero = 0  # as a branch's


@dataclass(frozen=True, kw_only=True)
class Head(Record):
    """The norm, any pooling, the dense layers, and then the logits."""

    vocabulary: CountOrZero  # or classes; 0 where it gives features
    norm: Norm | None = None
    table_width: Count | None = None  # where it is not the tower's, a projection comes first
    tied: bool = False  # it reuses the embedding's table
    bias: bool = False
    pool: CountOrZero = 1  # the positions that become one; 0 for all
    dense: Annotated[tuple[Dense, ...], Len(0, 8)] = ()
    reads: Count | None = None  # the width that the logits read, where pooling or dense changes it
    vectors: CountOrZero = 0  # as a branch's
    predictions: Annotated[int, Ge(1), Le(16)] = 1  # the tokens ahead that it is trained on
    modulation: Annotated[tuple[Dense, ...], Len(0, 8)] = ()  # as a branch's


@dataclass(frozen=True, kw_only=True)
class Tower(Record):
    width: Count
    embedding: Embedding
    blocks: Annotated[tuple[Block, ...], Len(1, MAX_LAYERS)]
    head: Head
    length: Count | None = None  # its positions, where they are not the sequence's
    patch_side: Count | None = None  # the pixels along a side of one position
    text_length: CountOrZero = 0  # the prompt's tokens that a denoiser reads

    def __post_init__(self) -> None:
        tables = {(end.vocabulary, end.table_width) for end in (self.embedding, self.head)}
        _require(len(tables) == 1 or not self.head.tied, "a tied head differs from the embedding")
        _require(not all(block.idle for block in self.blocks), "every block is idle")


WeightFormat = Literal["fp8", "int8", "fp4", "int4"]
WEIGHT_BITS: dict[WeightFormat, int] = {"fp8": 8, "int8": 8, "fp4": 4, "int4": 4}
# The matrices that can be narrow. Routers and norms never are.
Part = Literal["attention", "mlp", "shared", "expert", "head", "embedding"]
Operands = Literal["fp8", "int8", "fp4"]


@dataclass(frozen=True, kw_only=True)
class Stored(Record):
    """How a share of one part's weights is held."""

    part: Part
    share: Share
    bits: Annotated[float, Ge(1), Le(64)]  # for each weight, with its scales
    operands: Operands | None = None  # None: matmuls widen the weights


@dataclass(frozen=True, kw_only=True)
class Quantization(Record):
    """How a checkpoint stores its matrices. No count changes; only serving and LoRA read it."""

    weights: WeightFormat
    operands: Operands | None = None  # None: matmuls widen the weights
    scale_bits: Annotated[float, Ge(0), Le(32)] = 0.0  # of scales and zero points, for each weight
    wide: tuple[tuple[Part, Share], ...] = (("head", 1.0),)  # the share that stays in 16 bits
    cache: Literal["fp8", "int8"] | None = None
    group: Count | None = None  # the inputs that share a scale; in fp8, the side of a square block
    # Where formats differ, all that are narrow. The fields above then describe the commonest.
    mix: tuple[Stored, ...] = ()
    name: str | None = None  # where `weights` is only the nearest, as to q4_k_m

    def stored(self, part: Part) -> tuple[Stored, ...]:
        """What these leave of the part stays wide."""
        if self.mix:
            return tuple(each for each in self.mix if each.part == part)
        share = 0 if part == "embedding" else 1 - dict(self.wide).get(part, 0)
        bits = WEIGHT_BITS[self.weights] + self.scale_bits
        return (Stored(part=part, share=share, bits=bits, operands=self.operands),) if share else ()


@dataclass(frozen=True, kw_only=True)
class Convolution(Record):
    """Of a VAE. Each position of its output stands for a square of pixels in some frames."""

    inputs: Count
    outputs: Count
    taps: Count
    side: Count  # of that square
    stride: Count  # those frames
    repeats: Count = 1
    bias: bool = True
    skips_first: bool = False  # frame
    norm_vectors: CountOrZero = 0  # of the norm on its input, if there is one
    attends: Literal["frame", "clip", "time"] | None = None  # it gives queries, keys and values


@dataclass(frozen=True, kw_only=True)
class Vae(Record):
    """It turns pixels into latents and back. A clip's first frame has a latent to itself."""

    name: str
    encoder: Annotated[tuple[Convolution, ...], Len(1, 256)]
    decoder: Annotated[tuple[Convolution, ...], Len(1, 256)]
    channels: Count  # of a latent
    side: Count  # the pixels along a side of one latent
    stride: Count = 1  # the frames of one latent
    tile: tuple[Count, Count]  # width and height in pixels, when it is tiled
    tile_step: tuple[Count, Count]
    chunk: CountOrZero = 0  # the frames that it takes at once; 0 for all
    chunk_step: CountOrZero = 0  # where chunks overlap, and so keep no cache of earlier frames
    pads: bool = False  # it decodes the first latent to a whole stride too, and drops frames
    is_fp32: bool = False  # as its makers run it
    is_tiled: bool = False  # the same


@dataclass(frozen=True, kw_only=True)
class Encoder(Record):
    """A frozen model that reads the prompt, or the image from which a clip starts."""

    name: str
    tower: Tower
    reads: Literal["prompt", "start of prompt", "image"] = "prompt"
    idle_parameters: Annotated[int, Ge(0), Le(10**15)] = 0  # loaded with it, and never run


@dataclass(frozen=True, kw_only=True)
class Pipeline(Record):
    """What surrounds a denoiser, and the output that is asked of it."""

    name: str  # of diffusers' class
    encoders: Annotated[tuple[Encoder, ...], Len(0, 4)] = ()
    vae: Vae
    patch: tuple[Count, Count]  # the latents of a token: in time, and along a side
    width: Count  # in pixels
    height: Count
    frames: Count = 1
    frames_per_s: Count | None = None  # None for a model of images
    most_side: Count | None = None  # in pixels, where a table of positions ends
    only_size: tuple[Count, Count] | None = None  # where diffusers generates no other
    steps: Count  # as its makers sample
    guided: bool  # with a second pass in each step, on an empty prompt
    batches_guidance: bool = False  # both passes run as one batch
    starts_from_image: bool = False
    denoisers: Annotated[int, Ge(1), Le(2)] = 1  # of one shape, each for some of the steps
    makers_keep_fp32: bool = False  # their own code holds the denoiser so, under autocast
    makers_modulate_tokens: bool = False  # it also gives each token a time step of its own
    source: str | None = None  # the hub id or folder that diffusers loads
    assumed: str | None = None  # the preset that stands in for all but the denoiser


# A vision-language model is a decoder, and a speech model an encoder-decoder.
Kind = Literal["decoder", "encoder", "encoder-decoder", "vision model", "diffusion model"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Record):
    name: str
    family: str  # the config's model_type, or "custom"
    # With two, the first reads the source or the images, and the second attends to it.
    towers: Annotated[tuple[Tower, ...], Len(1, 2)]
    context_length: Count | None = None
    quantization: Quantization | None = None
    vision: Tower | None = None  # left out until a question has images; then it is the first tower
    unread_vision: str | None = None  # why a multimodal model has no `vision`
    images: CountOrZero = 0  # in a sequence
    # A config's settings that change no weight and no time, under its own names, for exports.
    scalars: tuple[tuple[str, float], ...] = ()
    unread_quantization: str | None = None  # why the checkpoint's cannot be priced
    notes: tuple[str, ...] = ()  # what the description leaves out, for reports
    # For multi-token prediction. They are left out until a question trains or drafts with them.
    prediction_layers: Annotated[tuple[Block, ...], Len(0, 15)] = ()
    is_derived: bool = False  # from its tensors' names and shapes, with no family to go by
    # Whoever describes a model says what it is. Only the first files of version 1 do not.
    declared_kind: Kind | None = field(default=None, compare=False)
    pipeline: Pipeline | None = None  # around a diffusion model, whose one tower is its denoiser

    def __post_init__(self) -> None:
        denoises = self.declared_kind == "diffusion model"
        _require(denoises == bool(self.pipeline), "a diffusion model, and no other, has a pipeline")
        has_one_tower = len(self.towers) == 1 and bool(self.decoder.length)
        _require(has_one_tower or not denoises, "a denoiser is not one tower with a length")

    @property
    def kind(self) -> Kind:
        return self.declared_kind or _kind_of_stored(self.decoder)

    @property
    def inputs(self) -> frozenset[str]:
        """The options that size what it reads, beside its sequences' length."""
        takes = {
            "target_len": self.kind == "encoder-decoder",
            "images": self.vision is not None,
            "image_size": bool(self.towers[0].patch_side or self.pipeline),
        }
        return frozenset(name for name, taken in takes.items() if taken)

    @property
    def decoder(self) -> Tower:
        """The tower that gives the model's output."""
        return self.towers[-1]

    @property
    def mixers(self) -> tuple[Mixer, ...]:
        """The distinct mixers, in order of first use."""
        # Most layers are one object, which is quicker to tell than to hash.
        blocks = {id(block): block for tower in self.towers for block in tower.blocks}.values()
        return tuple(dict.fromkeys(branch.mixer for block in blocks for branch in block.branches))


def _kind_of_stored(tower: Tower) -> Kind:
    mixers = [branch.mixer for block in tower.blocks for branch in block.branches]
    sees = {mixer.sees for mixer in mixers if isinstance(mixer, Attention)}
    if "source" in sees:
        return "encoder-decoder"
    return "vision model" if tower.patch_side else "encoder" if sees == {"all"} else "decoder"
