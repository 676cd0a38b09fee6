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
    Role,
)
from podwright.model.shard import Shard, gate
from podwright.model.spec import (
    Attention,
    CompressedAttention,
    Compressor,
    Indexer,
    LatentAttention,
    Norm,
)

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

    if run.document_len:
        return pairs(run.document_len) / run.document_len
    return (pairs(run.context_len) - pairs(run.context_len - run.query_len)) / run.query_len


def attention_operations(spec: Attention, shard: Shard) -> Iterator[Operation]:
    heads = np.ceil(spec.heads / shard.split.tp)  # padded where tp does not divide them
    kv_heads = np.ceil(spec.kv_heads / shard.split.tp)  # replicated once tp exceeds them
    value_dim = spec.value_dim or spec.head_dim
    query, key, value = heads * spec.head_dim, kv_heads * spec.head_dim, kv_heads * value_dim
    gates = _gates(spec, heads, value_dim)
    run, crosses = shard.run, spec.sees == "source"
    own_kv = not (spec.borrows_kv or crosses)
    kv_matrices = own_kv * (1 if spec.values_from_keys else 2)
    if spec.indexer:
        yield from _choose_keys(spec.indexer, spec.top_keys, shard.width, shard)
    yield from shard.enter_tp(shard.width)
    projection = Contraction(
        name="query, key, value",
        role="qkv",
        rows=shard.tokens,
        inner=shard.width,
        matrices=(query, *(key, value)[:kv_matrices], *gates),
        projections=("q", *_KV[:kv_matrices], *_Q * len(gates)),
        bias=spec.qkv_bias,
        unbiased=key * (own_kv and not spec.key_bias) + heads * spec.head_gate,
        kept=True,
    )
    yield projection
    if crosses and not run.decoding:
        source = replace(shard, run=replace(run, query_len=run.source_len))
        yield from source.enter_tp(shard.width)
        # Every rank of cp holds a denoiser's short text whole.
        source_rows = source.tokens * (shard.split.cp if run.shares_source else 1)
        of_source = replace(
            projection,
            name="source key, value",
            rows=source_rows,
            matrices=(key, value),
            projections=_KV,
            unbiased=key * (not spec.key_bias),
            reads_source=True,
        )
        yield from _source_keys(spec, of_source)
        if spec.image_keys:
            yield from _source_keys(spec, replace(of_source, rows=run.sequences * spec.image_keys))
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
    if spec.sees == "beside":
        yield from _output(heads * value_dim, shard, bias=spec.out_bias) if spec.has_output else ()
        return
    attending = shard.with_text if spec.sees == "joint" else shard
    key_len = run.source_len + spec.image_keys if crosses else attending.run.context_len
    if spec.sees == "past":
        keys = keys_per_query(run, spec.window or spec.top_keys, spec.chunk)
    else:
        keys = np.minimum(key_len, spec.window or spec.chunk or np.inf)
    if spec.window and shard.split.masks_windows:
        keys = np.where(key_len > spec.window, key_len, keys)
    core = replace(
        _core(attending, heads, kv_heads, spec.head_dim, value_dim, keys),
        name="cross-attention" if crosses else "attention",
        key_len=key_len,
        cached_per_token=(key + value) * (own_kv and spec.sees == "past"),
        cache_window=spec.window or spec.chunk,
        chooses_keys=bool(spec.top_keys),
        cached_per_source_token=(key + value) * crosses,
        weights=heads * (spec.sinks + spec.distance_buckets),
        dropout=spec.dropout > 0,
    )
    yield from (core,) if crosses and run.shares_source else _across_ranks(core, attending)
    yield from _after(core, shard, spec.out_bias, gated=bool(gates))


def _source_keys(spec: Attention, projection: Contraction) -> Iterator[Operation]:
    yield projection
    if spec.qk_norm:
        key = projection.matrices[0]
        scales = key if spec.qk_norm_per_head else spec.head_dim
        yield _head_norm("source key norm", spec.qk_norm, projection.rows * key, scales)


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
    gates = _gates(spec, heads, spec.value_dim)
    gate_source = shard.width if gates and spec.query_rank else 0
    yield from shard.enter_tp(query_source + gate_source + spec.kv_rank + spec.rotary_dim)
    if gates:
        yield _matmul("attention gates", "qkv", shard.tokens, shard.width, *gates)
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
    keys = keys_per_query(shard.run, spec.window or spec.top_keys)
    core = _core(shard, heads, heads, key_dim, spec.value_dim, keys)
    latent_dim = spec.kv_rank + spec.rotary_dim
    core = replace(
        core,
        cached_per_token=latent_dim,
        cache_window=spec.window,
        chooses_keys=bool(spec.top_keys),
        weights=heads * spec.sinks,
        dropout=spec.dropout > 0,
    )
    for op in _attend(core, shard, spec.bias, gated=bool(gates)):
        if shard.run.decoding and isinstance(op, AttentionCore):
            # The expansion moves onto the query and the output, at the same cost for each token.
            yield replace(
                op, kv_heads=1, key_dim=latent_dim, value_dim=spec.kv_rank, values_in_keys=True
            )
        else:
            yield op


def compressed_attention_operations(spec: CompressedAttention, shard: Shard) -> Iterator[Operation]:
    heads, groups = spec.heads / shard.split.tp, spec.output_groups / shard.split.tp
    run, pooling = shard.run, spec.compressor
    yield _matmul("latents", "qkv", shard.own_tokens, shard.width, spec.query_rank, spec.head_dim)
    normed = spec.query_rank + spec.head_dim
    yield from shard.norm("latent norm", Norm(), width=normed, feeds_matmul=True)
    if pooling:
        yield from _keys("pooled key", spec.head_dim, Norm(), pooling, shard)
    if spec.indexer:
        yield from _choose_keys(spec.indexer, spec.top_keys, spec.query_rank, shard)
    yield from shard.enter_tp(normed)
    query = _matmul("query", "expand", shard.tokens, spec.query_rank, heads * spec.head_dim)
    yield replace(query, projections=_Q)
    yield _rotate(query.output)
    ratio = pooling.ratio if pooling else np.inf
    reach = spec.top_keys * pooling.ratio if spec.top_keys and pooling else None
    pooled = keys_per_query(run, reach) / ratio
    keys = keys_per_query(run, spec.window) + pooled
    core = replace(
        _core(shard, heads, 1, spec.head_dim, spec.head_dim, keys),
        key_len=run.context_len * (1 + 1 / ratio),
        values_in_keys=True,
        cached_per_token=spec.head_dim,
        cache_window=spec.window,
        chooses_keys=bool(spec.top_keys),
        pooled_per_token=spec.head_dim / ratio,
        weights=heads,  # its sinks
    )
    yield from _across_ranks(core, shard)
    group = spec.heads * spec.head_dim / spec.output_groups
    narrowed = _matmul("narrow the heads", "dense", shard.tokens, group, spec.output_rank)
    yield replace(narrowed, groups=groups, dense_part="attention")
    yield from _output(groups * spec.output_rank, shard, bias=False)


def _gates(spec: Attention | LatentAttention, heads: Column, value_dim: int) -> tuple[Column, ...]:
    """The columns of the matrix that gates the output, if there is one."""
    return (heads * value_dim,) if spec.output_gate else (heads,) if spec.head_gate else ()


def _choose_keys(
    spec: Indexer, top_keys: int | None, query_source: int, shard: Shard
) -> Iterator[Operation]:
    """Its weights are replicated, so only sequence parallelism divides its work."""
    ratio = spec.compressor.ratio if spec.compressor else 1
    rows, keys = shard.own_tokens, keys_per_query(shard.run, None) / ratio
    query = _matmul("index query", "qkv", rows, query_source, spec.heads * spec.head_dim)
    yield query
    if spec.query_norm:
        yield _head_norm("index query norm", spec.query_norm, query.output, spec.head_dim)
    beside = (spec.heads,) if spec.weighs_heads else ()
    yield from _keys("index key", spec.head_dim, spec.key_norm, spec.compressor, shard, *beside)
    # The weighted sum over heads costs what a value of one element does.
    yield replace(
        _core(shard, spec.heads * rows / shard.tokens, 1, spec.head_dim, 1, keys),
        name="index scores",
        key_len=shard.run.context_len / ratio,
        indexes=True,
        cached_per_token=spec.head_dim / ratio,
        narrow_cache=spec.narrow_keys,
    )
    chosen = rows * np.minimum(keys_per_query(shard.run, top_keys), keys)
    yield Elementwise(name="top keys", kind="route", read=rows * keys, output=chosen)


def _keys(
    name: str, dim: int, norm: Norm, pooling: Compressor | None, shard: Shard, *beside: int
) -> Iterator[Operation]:
    """One head's, which every rank makes."""
    learned = pooling is not None and pooling.learned
    spread = 2 * dim if pooling and pooling.overlaps else dim
    own = (spread, spread) if learned else (spread,)
    yield _matmul(name, "qkv", shard.own_tokens, shard.width, *own, *beside)
    if pooling:
        yield Elementwise(
            name=f"pool each {name}",
            kind="activation",
            read=shard.own_tokens * sum(own),
            output=shard.own_tokens * dim / pooling.ratio,
            weights=pooling.ratio * spread if learned else 0,
        )
    yield from shard.norm(f"{name} norm", norm, width=dim)


def _matmul(name: str, role: Role, rows: Column, inner: Column, *matrices: Column) -> Contraction:
    return Contraction(name=name, role=role, rows=rows, inner=inner, matrices=matrices, kept=True)


def _head_norm(name: str, norm: Norm, elements: Column, scales: Column) -> Elementwise:
    weights = scales * (norm.weight + norm.bias)
    return Elementwise(
        name=name,
        kind="norm",
        function=norm.kind,
        read=elements,
        output=elements,
        weights=weights,
        kept=True,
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
    yield from _across_ranks(core, shard)
    yield from _after(core, shard, out_bias, gated=gated)


def _after(
    core: AttentionCore, shard: Shard, out_bias: bool, *, gated: bool
) -> Iterator[Operation]:
    if gated:
        yield gate("attention gate", core.output)
    yield from _output(core.heads * core.value_dim, shard, bias=out_bias)


def _output(inner: Column, shard: Shard, *, bias: bool) -> Iterator[Operation]:
    yield Contraction(
        name="attention output",
        role="dense",
        dense_part="attention",
        rows=shard.tokens,
        inner=inner,
        matrices=(shard.width,),
        projections=("o",),
        bias=bias,
    )
    yield from shard.leave_tp(shard.width)


def _across_ranks(core: AttentionCore, shard: Shard) -> Iterator[Operation]:
    return _by_heads(core, shard) if shard.split.exchanges_heads else _in_a_ring(core, shard)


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
