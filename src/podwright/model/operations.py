"""The typed operations that every model reduces to, with their shapes on one chip.

Sizes count elements, not bytes: precision is the pricing's business. Every size is a column, so one
list of operations describes many layouts at once.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from podwright.base.columns import Column
from podwright.model.spec import Part

STATE_BYTES = 4  # of a scan's state: errors would pile up in a narrower one

CollectiveKind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]
Axis = Literal["tp", "cp", "ep", "expert_tp"]
ElementwiseKind = Literal["norm", "rotary", "activation", "residual", "route", "permute", "loss"]
# "qkv" reads the block's input into queries, keys and values; "expand" widens a latent into them.
Role = Literal["qkv", "expand", "dense", "expert", "router", "head"]
DensePart = Literal["attention", "mlp", "shared"]  # the last is the shared expert
Projection = Literal["q", "k", "v", "o", "gate", "up", "down"]


@dataclass(frozen=True, kw_only=True)
class Pass:
    """What goes through the model at once: a training micro-batch, a prefill or a decode step."""

    sequences: Column
    query_len: Column
    context_len: Column  # the keys in reach, the queries' own included
    source_len: Column = 0  # the positions that cross-attention sees
    shares_source: bool = False  # every rank of cp holds them all
    document_len: int = 0  # of those in a packed sequence, which attention does not cross
    decoding: bool = False  # latents and the source's keys are then read from the cache as they are


@dataclass(frozen=True, kw_only=True)
class Sharding:
    """How one block is split over chips."""

    tp: Column = 1
    cp: Column = 1
    ep: Column = 1
    expert_tp: Column = 1
    sequence_parallel: Column = 0  # 1 splits norms and residuals over tp as well
    gathers_logits: bool = False  # the loss runs on the whole vocabulary, not on a rank's slice
    vocabulary_multiple: int = 1  # each rank's slice of the vocabulary is padded to this
    exchanges_heads: bool = False  # under cp a rank attends with some heads, not some queries
    masks_windows: bool = False  # the scores outside a sliding window are computed too
    plain_experts: bool = False  # their outputs are weighed after the combine, and so are kept
    dispatches: bool = True  # or every rank of ep holds every token, and picks its experts' own


@dataclass(frozen=True, kw_only=True)
class Contraction:
    """`groups` products of [rows, inner] activations with [inner, columns] weights."""

    name: str
    role: Role
    rows: Column
    inner: Column
    matrices: tuple[Column, ...]  # the columns of each matrix, where several run as one
    projections: tuple[Projection, ...] = ()  # what each is to LoRA, in attention and MLPs
    dense_part: DensePart = "mlp"  # that a checkpoint quantizes it with, where its role is dense
    groups: Column = 1
    bias: bool = False
    unbiased: Column = 0  # the columns that have no bias even so
    tied: bool = False  # the matrix belongs to the embedding
    active_share: float = 1  # of the weights, that one token uses
    kept: bool = False  # the backward pass reads the output
    steps: Column = 1  # the rows come in this many turns, each of which waits for the last
    reads_data: bool = False  # so its input needs no gradient
    reads_source: bool = False  # it runs once for a source, however long the answer
    taps: int = 1  # a convolution's rows overlap, so it moves this much less of its input

    @property
    def part(self) -> Part | None:
        """That a checkpoint stores it with. A router is never narrow."""
        if self.role in ("expert", "head"):
            return self.role
        if self.role in ("qkv", "expand"):
            return "attention"
        return self.dense_part if self.role == "dense" else None

    @property
    def columns(self) -> Column:
        return sum(self.matrices)

    @property
    def output(self) -> Column:
        return self.groups * self.rows * self.columns

    @property
    def weights(self) -> Column:
        biases = (self.columns - self.unbiased) * self.bias
        return self.groups * (self.columns * (0 if self.tied else self.inner) + biases)

    @property
    def flops(self) -> Column:
        return 2 * self.output * self.inner


@dataclass(frozen=True, kw_only=True)
class AttentionCore:
    """softmax(QK')V."""

    name: str
    sequences: Column
    query_len: Column
    key_len: Column  # before any mask
    keys_per_query: Column  # the mean that causality and the window leave
    heads: Column
    kv_heads: Column
    key_dim: Column
    value_dim: Column
    ring_steps: Column = 1  # in which the keys arrive under context parallelism
    cached_per_token: Column = 0
    cache_window: int | None = None  # the latest tokens of which that is needed
    pooled_per_token: Column = 0  # cached beside those, however far back
    narrow_cache: bool = False  # it is in 8 bits, whatever the rest of the cache is in
    cached_per_source_token: Column = 0
    values_in_keys: bool = False  # the values are a part of the keys, so only those are read
    weights: Column = 0
    dropout: bool = False
    indexes: bool = False  # it only scores the keys, so that another core can keep the best
    chooses_keys: bool = False  # it gathers those best, from anywhere in the cache
    kept: bool = True

    @property
    def queries(self) -> Column:
        return self.sequences * self.heads * self.query_len

    @property
    def keys_and_values(self) -> Column:
        """The elements of those that some query sees."""
        in_reach = np.minimum(self.keys_per_query + self.query_len, self.key_len)
        width = self.key_dim + (0 if self.values_in_keys else self.value_dim)
        return self.sequences * self.kv_heads * in_reach * width

    @property
    def output(self) -> Column:
        return self.queries * self.value_dim

    @property
    def flops(self) -> Column:
        return 2 * self.queries * self.keys_per_query * (self.key_dim + self.value_dim)


@dataclass(frozen=True, kw_only=True)
class Scan:
    """Each head carries a [key_dim, value_dim] state along the sequence."""

    name: str
    sequences: Column
    length: Column
    heads: Column
    key_heads: Column  # the heads share this many keys, and as many queries
    key_dim: Column
    value_dim: Column
    chunk: int | None  # this many tokens at a time are matmuls; None: all is element-wise
    erases: bool = False  # a token first reads what its key holds, as the delta rule does
    weights: Column = 0
    kept: bool = True

    @property
    def state(self) -> Column:
        """Of one sequence."""
        return self.heads * self.key_dim * self.value_dim

    @property
    def output(self) -> Column:
        return self.sequences * self.length * self.heads * self.value_dim

    @property
    def flops(self) -> Column:
        """Of the plain recurrence: a token writes the state and reads it. Chunks do more."""
        return 2 * (2 + self.erases) * self.output * self.key_dim


@dataclass(frozen=True, kw_only=True)
class Elementwise:
    """Work that is bound by memory, sized as if one kernel did it."""

    name: str
    kind: ElementwiseKind
    read: Column
    output: Column
    function: str = ""  # a norm's kind, or an activation's name
    weights: Column = 0
    dropout_mask: Column = 0  # kept for the backward pass at a byte each
    kept: bool = False
    feeds_matmul: bool = False  # the output is kept only as the next matmul's operand
    steps: Column = 1  # as a contraction's
    picks_experts: bool = False
    in_experts: bool = False  # it lies between the routed experts' matmuls
    state: Column = 0  # that each sequence carries to its next token


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """`rows` rows of `width`, gathered from a table of `weights`."""

    name: str
    rows: Column
    width: Column
    weights: Column
    kept: bool = False

    @property
    def output(self) -> Column:
        return self.rows * self.width


@dataclass(frozen=True, kw_only=True)
class Collective:
    """An exchange among the ranks of one axis, and its mirror in the backward pass.

    `elements` is the whole buffer of an all-reduce, all-gather or reduce-scatter, and all that one
    rank sends in an all-to-all. Zero means that this layout has no such exchange.
    """

    name: str
    axis: Axis
    elements: Column
    forward: CollectiveKind | None
    backward: CollectiveKind | None
    feeds_backward: bool = False  # what was gathered must be kept whole, or gathered again
    kept: Column = 0  # elements that the backward pass would not keep without this exchange
    copies: int = 1  # an all-to-all sends each token to this many experts


Computation = Contraction | AttentionCore | Scan | Elementwise | Lookup
Operation = Computation | Collective


def carried_bytes(op: Operation, wide_bytes: float) -> float:
    """The state that one sequence takes from this operation to its next token."""
    if isinstance(op, Scan):
        return float(op.state) * STATE_BYTES
    return float(op.state) * wide_bytes if isinstance(op, Elementwise) else 0


def loss_chunk_tokens(width: int) -> int:
    """A chunked loss takes as many tokens as make its logits the size of the head's table."""
    return max(width, 512)  # fewer would leave the matmuls short
