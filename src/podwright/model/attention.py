"""The operations of attention, on one chip."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from podwright.base.columns import Column
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Contraction,
    Elementwise,
    Operation,
    Pass,
    Projection,
)
from podwright.model.shard import Shard, gate
from podwright.model.spec import Attention, Indexer, LatentAttention, Norm

_Q: tuple[Projection, ...] = ("q",)
_KV: tuple[Projection, ...] = ("k", "v")


def keys_per_query(run: Pass, window: int | None, chunk: int | None = None) -> Column:
    """The mean number of keys that the last `query_len` positions of the context see."""

    def pairs(length: Column) -> Column:
        if chunk:
            rest = length % chunk
            return ((length - rest) * (chunk + 1) + rest * (rest + 1)) / 2
        ramp = length if window is None else np.minimum(length, window)
        return ramp * (ramp + 1) / 2 + (length - ramp) * ramp

    return (pairs(run.context_len) - pairs(run.context_len - run.query_len)) / run.query_len


def attention_operations(spec: Attention, shard: Shard) -> Iterator[Operation]:
    heads = np.ceil(spec.heads / shard.split.tp)  # padded where tp does not divide them
    kv_heads = np.ceil(spec.kv_heads / shard.split.tp)  # replicated once tp exceeds them
    query, key = heads * spec.head_dim, kv_heads * spec.head_dim
    run, crosses = shard.run, spec.sees == "source"
    own_kv = not (spec.borrows_kv or crosses)
    kv_matrices = own_kv * (1 if spec.values_from_keys else 2)
    yield from shard.enter_tp(shard.width)
    projection = Contraction(
        name="query, key, value",
        role="qkv",
        rows=shard.tokens,
        inner=shard.width,
        matrices=(query, *(key,) * kv_matrices, *(query,) * spec.output_gate),
        projections=("q", *_KV[:kv_matrices], *_Q * spec.output_gate),
        bias=spec.qkv_bias,
        unbiased=key * (own_kv and not spec.key_bias),
        kept=True,
    )
    yield projection
    if crosses and not run.decoding:
        source = replace(shard, run=replace(run, query_len=run.source_len))
        yield from source.enter_tp(shard.width)
        yield replace(
            projection,
            name="source key, value",
            rows=source.tokens,
            matrices=(key, key),
            projections=_KV,
            unbiased=key * (not spec.key_bias),
            reads_source=True,
        )
    queries_and_keys = query + key * own_kv
    if spec.qk_norm:
        scales = queries_and_keys if spec.qk_norm_per_head else spec.head_dim * (1 + own_kv)
        yield _head_norm(
            "query and key norm", spec.qk_norm, shard.tokens * queries_and_keys, scales
        )
    if spec.value_norm and own_kv:
        yield _head_norm("value norm", spec.value_norm, shard.tokens * key, spec.head_dim)
    if spec.rotary:
        yield _rotate(shard.tokens * queries_and_keys * spec.rotary.share)
    key_len = run.source_len if crosses else run.context_len
    if spec.sees == "past":
        keys = keys_per_query(run, spec.window, spec.chunk)
    else:
        keys = np.minimum(key_len, spec.window or spec.chunk or np.inf)
    if spec.window and shard.split.masks_windows:
        keys = np.where(key_len > spec.window, key_len, keys)
    core = replace(
        _core(shard, heads, kv_heads, spec.head_dim, spec.head_dim, keys),
        name="cross-attention" if crosses else "attention",
        key_len=key_len,
        cached_per_token=2 * key * (own_kv and spec.sees == "past"),
        cached_per_source_token=2 * key * crosses,
        weights=heads * (spec.sinks + spec.distance_buckets),
        dropout=spec.dropout > 0,
    )
    yield from _attend(core, shard, spec.out_bias, gated=spec.output_gate)


def latent_attention_operations(spec: LatentAttention, shard: Shard) -> Iterator[Operation]:
    heads = spec.heads / shard.split.tp
    key_dim = spec.plain_dim + spec.rotary_dim
    latents = (spec.query_rank,) if spec.query_rank else ()
    # The narrow projections are replicated, so only the latents cross the tensor-parallel group.
    yield Contraction(
        name="latents",
        role="qkv",
        rows=shard.own_tokens,
        inner=shard.width,
        matrices=(*latents, spec.kv_rank + spec.rotary_dim),
        projections=(*_Q * len(latents), "v"),
        bias=spec.bias,
        kept=True,
    )
    normed = sum(latents) + spec.kv_rank
    yield from shard.norm("latent norm", spec.latent_norm, width=normed, feeds_matmul=True)
    query_source = spec.query_rank or shard.width
    if spec.indexer:
        yield from _choose_keys(spec.indexer, spec.top_keys, query_source, shard)
    yield from shard.enter_tp(query_source + spec.kv_rank + spec.rotary_dim)
    for name, inner, matrix, projections in (
        ("query", query_source, heads * key_dim, _Q),
        ("key, value", spec.kv_rank, heads * (spec.plain_dim + spec.value_dim), _KV[1:]),
    ):
        yield Contraction(
            name=name,
            role="expand",
            rows=shard.tokens,
            inner=inner,
            matrices=(matrix,),
            projections=projections,
            kept=True,
        )
    # Joining the rotated part to each head copies whole queries and keys.
    yield _rotate(shard.tokens * heads * 2 * key_dim)
    # Choosing the best keys leaves as many pairs as a window of that size does.
    keys = keys_per_query(shard.run, spec.top_keys)
    core = _core(shard, heads, heads, key_dim, spec.value_dim, keys)
    latent_dim = spec.kv_rank + spec.rotary_dim
    core = replace(core, cached_per_token=latent_dim, dropout=spec.dropout > 0)
    for op in _attend(core, shard, spec.bias):
        if shard.run.decoding and isinstance(op, AttentionCore):
            # The expansion moves onto the query and the output, at the same cost for each token.
            yield replace(
                op, kv_heads=1, key_dim=latent_dim, value_dim=spec.kv_rank, values_in_keys=True
            )
        else:
            yield op


def _choose_keys(
    spec: Indexer, top_keys: int | None, query_source: int, shard: Shard
) -> Iterator[Operation]:
    """Its weights are replicated, so only sequence parallelism divides its work."""
    rows, keys = shard.own_tokens, keys_per_query(shard.run, None)
    for name, inner, matrices in (
        ("index query", query_source, (spec.heads * spec.head_dim,)),
        ("index key, head weights", shard.width, (spec.head_dim, spec.heads)),
    ):
        yield Contraction(
            name=name, role="qkv", rows=rows, inner=inner, matrices=matrices, kept=True
        )
    yield from shard.norm("index key norm", spec.key_norm, width=spec.head_dim)
    # The weighted sum over heads costs what a value of one element does.
    scores = _core(shard, spec.heads * rows / shard.tokens, 1, spec.head_dim, 1, keys)
    yield replace(scores, name="index scores", indexes=True)
    chosen = rows * keys_per_query(shard.run, top_keys)
    yield Elementwise(name="top keys", kind="route", read=rows * keys, output=chosen)


def _head_norm(name: str, norm: Norm, elements: Column, scales: Column) -> Elementwise:
    weights = scales * (norm.weight + norm.bias)
    return Elementwise(
        name=name, kind="norm", read=elements, output=elements, weights=weights, kept=True
    )


def _rotate(elements: Column) -> Elementwise:
    return Elementwise(name="rotary", kind="rotary", read=elements, output=elements)


def _core(
    shard: Shard, heads: Column, kv_heads: Column, key_dim: int, value_dim: int, keys: Column
) -> AttentionCore:
    # Context-parallel ranks take early and late chunks in pairs, so each sees the mean load.
    return AttentionCore(
        name="attention",
        sequences=shard.run.sequences,
        query_len=shard.run.query_len / shard.split.cp,
        key_len=shard.run.context_len,
        keys_per_query=keys,
        heads=heads,
        kv_heads=kv_heads,
        key_dim=key_dim,
        value_dim=value_dim,
    )


def _attend(
    core: AttentionCore, shard: Shard, out_bias: bool, *, gated: bool = False
) -> Iterator[Operation]:
    yield from _by_heads(core, shard) if shard.split.exchanges_heads else _in_a_ring(core, shard)
    if gated:
        yield gate("attention gate", core.output)
    yield Contraction(
        name="attention output",
        role="dense",
        dense_part="attention",
        rows=shard.tokens,
        inner=core.heads * core.value_dim,
        matrices=(shard.width,),
        projections=("o",),
        bias=out_bias,
    )
    yield from shard.leave_tp(shard.width)


def _in_a_ring(core: AttentionCore, shard: Shard) -> Iterator[Operation]:
    keys_and_values = (
        core.sequences * core.key_len * core.kv_heads * (core.key_dim + core.value_dim)
    )
    yield Collective(
        name="pass keys and values",
        axis="cp",
        elements=keys_and_values * (shard.split.cp > 1),
        forward="all_gather",
        backward="reduce_scatter",
        feeds_backward=True,
    )
    yield replace(core, ring_steps=shard.split.cp)


def _by_heads(core: AttentionCore, shard: Shard) -> Iterator[Operation]:
    """Ulysses: all-to-alls trade a share of the tokens for a share of the heads, and back."""
    cp = shard.split.cp
    tokens = shard.tokens * (cp > 1)
    # Key-value heads are repeated until every rank gets whole ones.
    kv_heads = np.lcm(np.asarray(core.kv_heads, np.int64), np.asarray(cp, np.int64))
    kv_dim = core.key_dim + core.value_dim
    exchange = Collective(
        name="tokens to heads",
        axis="cp",
        elements=tokens * (core.heads * core.key_dim + kv_heads * kv_dim),
        forward="all_to_all",
        backward="all_to_all",
        kept=tokens * (kv_heads - core.kv_heads) * kv_dim,
    )
    yield exchange
    yield replace(
        core, query_len=core.query_len * cp, heads=core.heads / cp, kv_heads=kv_heads / cp
    )
    # Attention keeps its output by heads, and the next matmul keeps it by tokens.
    outputs = tokens * core.heads * core.value_dim
    yield replace(exchange, name="heads to tokens", elements=outputs, kept=outputs)
