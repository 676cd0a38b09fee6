"""`ModelSpec`: towers of blocks, each block a few residual branches.

This is also the form in which a saved plan holds its model. A new field needs a default that
keeps the meaning of older files.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len

from podwright.base.errors import InputError
from podwright.base.records import Count, Positive, Record, Share

MAX_LAYERS = 2048

CountOrZero = Annotated[int, Ge(0), Le(2**26)]

# By transformers' names, but for the last, which is gpt-oss's. None of them has weights.
Activation = Literal[
    "silu", "swish", "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python",
    "gelu_accurate", "quick_gelu", "relu", "relu2", "relu6", "leaky_relu", "mish", "sigmoid",
    "tanh", "linear", "clamped_silu",
]  # fmt: skip


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise InputError(f"{fault}. Correct the model's description.")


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
    # Earlier positions, every position, or every position of the tower before this one.
    sees: Literal["past", "all", "source"] = "past"
    key_bias: bool = True  # False takes the keys out of qkv_bias
    output_gate: bool = False  # a second projection of the queries' size multiplies the output
    distance_buckets: CountOrZero = 0  # rows of a table of learned biases on the scores
    dropout: Share = 0.0

    def __post_init__(self) -> None:
        _require(
            self.heads % self.kv_heads == 0,
            f"heads ({self.heads}) is not a multiple of kv_heads ({self.kv_heads})",
        )
        _require(not (self.window and self.chunk), "attention has both a window and a chunk")


@dataclass(frozen=True, kw_only=True)
class Indexer(Record):
    """Narrow heads that score every earlier key, so that attention can keep the best."""

    heads: Count
    head_dim: Count
    key_norm: Norm = Norm(kind="layer", bias=True, epsilon=1e-6)


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Record):
    """Keys and values expand from one small latent, which is all that the cache holds."""

    kind: Literal["latent-attention"] = "latent-attention"
    heads: Count
    query_rank: Count | None
    kv_rank: Count
    plain_dim: CountOrZero  # the unrotated part of a query or key head
    rotary_dim: Count
    value_dim: Count
    rotary: Rotary = Rotary()
    latent_norm: Norm = Norm(epsilon=1e-6)
    top_keys: Count | None = None  # a query attends to this many chosen keys
    indexer: Indexer | None = None  # chooses them; without one, an earlier layer's choice stands
    bias: bool = False
    dropout: Share = 0.0

    def __post_init__(self) -> None:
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
    """The gated delta rule: each value head keeps one matrix in place of a cache."""

    kind: Literal["linear-attention"] = "linear-attention"
    key_heads: Count
    value_heads: Count
    key_dim: Count
    value_dim: Count
    window: Count = 4  # of the convolution before the scan
    chunk: Count = 64
    norm: Norm = Norm(epsilon=1e-6)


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


Mixer = (
    Attention | LatentAttention | Mlp | Experts | StateSpace | LinearAttention | Lstm | Convolutions
)


class _ByKind:
    """Has Pydantic choose a mixer by `kind`, so that a fault is reported against the right one."""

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


@dataclass(frozen=True, kw_only=True)
class Tower(Record):
    width: Count
    embedding: Embedding
    blocks: Annotated[tuple[Block, ...], Len(1, MAX_LAYERS)]
    head: Head
    length: Count | None = None  # its positions, where they are not the sequence's
    patch_side: Count | None = None  # the pixels along a side of one position

    def __post_init__(self) -> None:
        tables = {(end.vocabulary, end.table_width) for end in (self.embedding, self.head)}
        _require(len(tables) == 1 or not self.head.tied, "a tied head differs from the embedding")
        _require(not all(block.idle for block in self.blocks), "every block is idle")


WeightFormat = Literal["fp8", "int8", "fp4", "int4"]
# The matrices that can be narrow. Routers, embeddings and norms never are.
Part = Literal["attention", "mlp", "shared", "expert", "head"]


@dataclass(frozen=True, kw_only=True)
class Quantization(Record):
    """How a checkpoint stores its matrices. No count changes; only serving and LoRA read it."""

    weights: WeightFormat
    operands: Literal["fp8", "int8", "fp4"] | None = None  # None: matmuls widen the weights
    scale_bits: Annotated[float, Ge(0), Le(32)] = 0.0  # of scales and zero points, for each weight
    wide: tuple[tuple[Part, Share], ...] = (("head", 1.0),)  # the share that stays in 16 bits
    cache: Literal["fp8", "int8"] | None = None
    group: Count | None = None  # the inputs that share a scale; in fp8, the side of a square block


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

    @property
    def decoder(self) -> Tower:
        """The tower that gives the model's output."""
        return self.towers[-1]

    @property
    def mixers(self) -> tuple[Mixer, ...]:
        """The distinct mixers, in order of first use."""
        blocks = (block for tower in self.towers for block in tower.blocks)
        return tuple(dict.fromkeys(branch.mixer for block in blocks for branch in block.branches))
