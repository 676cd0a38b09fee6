"""The operations of an embedding, a block and a head, on one chip."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.base.columns import Column, round_up
from podwright.model.attention import (
    attention_operations,
    compressed_attention_operations,
    latent_attention_operations,
)
from podwright.model.feed_forward import dense_operations, experts_operations, mlp_operations
from podwright.model.operations import (
    Collective,
    Contraction,
    Elementwise,
    Lookup,
    Operation,
    Pass,
    Sharding,
)
from podwright.model.recurrent import (
    linear_attention_operations,
    lstm_operations,
    short_convolution_operations,
    state_space_operations,
)
from podwright.model.shard import Shard
from podwright.model.spec import (
    Attention,
    Block,
    Branch,
    CompressedAttention,
    Convolutions,
    Dense,
    Embedding,
    Experts,
    Head,
    LatentAttention,
    LayerInputs,
    LinearAttention,
    Lstm,
    Mlp,
    ShortConvolution,
    StateSpace,
)

Layer = Embedding | Block | Head


def layer_operations(layer: Layer, width: int, run: Pass, split: Sharding) -> list[Operation]:
    """In the order that they run. A block's last operation writes the next layer's input."""
    shard = Shard(width, run, split)
    if isinstance(layer, Embedding):
        return list(_embedding(layer, shard))
    if isinstance(layer, Head):
        return list(_head(layer, shard))
    if layer.width or layer.positions != 1:
        shard = Shard(
            layer.width or width, replace(run, query_len=run.query_len * layer.positions), split
        )
    operations = list(_block(layer, shard))
    return _idle(operations) if layer.idle else operations


def _embedding(embedding: Embedding, shard: Shard) -> Iterator[Operation]:
    table_width = embedding.table_width or shard.width
    if embedding.vocabulary:
        yield from _look_up("tokens", embedding.vocabulary, table_width, shard, tied=embedding.tied)
    patches = shard.own_tokens * (1 - embedding.class_tokens / shard.run.query_len)
    if embedding.stem:
        first, *rest = _dense("stem", embedding.stem, patches)
        assert isinstance(first, Contraction)
        yield from (replace(first, reads_data=True), *rest)
    if embedding.text:
        first, *rest = _dense("text", embedding.text, shard.of_text.own_tokens)
        assert isinstance(first, Contraction)
        yield from (replace(first, reads_data=True), *rest)
    yield from _dense("conditions", embedding.conditions, shard.run.sequences)
    yield from _vectors(embedding.vectors)
    if vectors := embedding.class_tokens + embedding.spare_vectors:
        rows = shard.run.sequences * embedding.class_tokens
        yield Lookup(
            name="class tokens", rows=rows, width=shard.width, weights=vectors * shard.width
        )
    if embedding.table_width:
        yield _projection("widen embedding", table_width, shard.width, shard)
    if embedding.layer_inputs:
        yield from _layer_inputs(embedding.layer_inputs, shard)
    for table in embedding.tables:
        weights = _vocabulary_slice(table.rows, shard) * table.width
        yield Lookup(
            name="n-grams", rows=shard.tokens * table.lookups, width=table.width, weights=weights
        )
        yield from shard.leave_tp(table.width * table.lookups)
    for rows in filter(None, (embedding.learned_positions, embedding.token_types)):
        weights = rows * shard.width
        yield Lookup(name="positions", rows=shard.own_tokens, width=shard.width, weights=weights)
    yield from shard.norm("embedding norm", embedding.norm)
    if embedding.dropout:
        stream = shard.own_tokens * shard.width
        yield Elementwise(
            name="dropout", kind="residual", read=stream, output=stream, dropout_mask=stream
        )


def _layer_inputs(spec: LayerInputs, shard: Shard) -> Iterator[Operation]:
    all_layers = spec.layers * spec.width
    elements = shard.own_tokens * all_layers
    yield from _look_up("layer inputs", spec.vocabulary, all_layers, shard)
    yield _projection("project to layer inputs", shard.width, all_layers, shard)
    yield Elementwise(
        name="layer input norm",
        kind="norm",
        read=2 * elements,
        output=elements,
        weights=spec.width * (spec.norm.weight + spec.norm.bias),
        kept=True,
    )


def _block(block: Block, whole: Shard) -> Iterator[Operation]:
    for branch in block.branches:
        shard = _shard_of(branch, whole)
        stream = shard.own_tokens * shard.width
        yield from _dense("modulation", branch.modulation, shard.run.sequences)
        stays = isinstance(branch.mixer, Experts) and shard.split.plain_experts
        if (inputs := branch.streams * branch.reads_sums) > 1:
            read = inputs * stream
            yield Elementwise(name="join streams", kind="activation", read=read, output=stream)
        yield from _dense("side", branch.side, shard.own_tokens)
        yield from shard.norm("input norm", branch.pre_norm, feeds_matmul=not stays)
        match branch.mixer:
            case Attention():
                yield from attention_operations(branch.mixer, shard)
            case LatentAttention():
                yield from latent_attention_operations(branch.mixer, shard)
            case CompressedAttention():
                yield from compressed_attention_operations(branch.mixer, shard)
            case Experts():
                yield from experts_operations(branch.mixer, shard)
            case Mlp():
                # A parallel MLP shares attention's exchanges: one gather in, one reduction out.
                yield from mlp_operations(branch.mixer, shard, exchanges=not block.parallel)
            case StateSpace():
                yield from state_space_operations(branch.mixer, shard)
            case LinearAttention():
                yield from linear_attention_operations(branch.mixer, shard)
            case ShortConvolution():
                yield from short_convolution_operations(branch.mixer, shard)
            case Lstm():
                yield from lstm_operations(shard)
            case Convolutions():
                for layer in filter(None, (branch.mixer.shortcut, *branch.mixer.layers)):
                    yield from dense_operations("convolution", layer, shard.own_tokens)
        yield from shard.norm("output norm", branch.post_norm)
        yield Elementwise(
            name="residual",
            kind="residual",
            read=(1 + branch.streams) * stream,
            output=branch.streams * stream,
            weights=branch.gate + branch.channel_gate * shard.width + branch.vectors,
            dropout_mask=stream * (branch.dropout > 0),
            kept=not block.parallel or branch is block.branches[-1],
        )
        yield from shard.norm("sum norm", branch.sum_norm)


def _shard_of(branch: Branch, shard: Shard) -> Shard:
    if branch.tokens != "own":
        shard = shard.of_text if branch.tokens == "text" else shard.with_text
    return replace(shard, width=branch.width) if branch.width else shard


def _dense(name: str, layers: tuple[Dense, ...], rows: Column) -> Iterator[Operation]:
    for layer in layers:
        yield from dense_operations(name, layer, rows)


def _vectors(weights: int) -> Iterator[Operation]:
    if weights:
        yield Elementwise(name="scales", kind="residual", read=0, output=0, weights=weights)


def _idle(operations: list[Operation]) -> list[Operation]:
    weights = sum(op.weights for op in operations if not isinstance(op, Collective))
    skip = Elementwise(name="skip", kind="residual", read=0, output=0, kept=True)
    return [replace(skip, name="idle weights", weights=weights), skip]


def _head(head: Head, shard: Shard) -> Iterator[Operation]:
    columns = _vocabulary_slice(head.vocabulary, shard)
    table_width = head.table_width or head.reads or shard.width
    yield from _vectors(head.vectors)
    yield from _dense("modulation", head.modulation, shard.run.sequences)
    yield from shard.norm("final norm", head.norm, feeds_matmul=True)
    if head.pool != 1:
        pooled = shard.run.query_len / head.pool if head.pool else 1
        shard = replace(shard, run=replace(shard.run, query_len=pooled))
    yield from _dense("head", head.dense, shard.own_tokens)
    if not head.vocabulary:
        return
    # Each prediction further ahead goes through the same head.
    shard = replace(shard, run=replace(shard.run, sequences=shard.run.sequences * head.predictions))
    if head.table_width:
        yield _projection("narrow for the head", shard.width, table_width, shard)
    yield from shard.enter_tp(table_width)
    yield Contraction(
        name="logits",
        role="head",
        rows=shard.tokens,
        inner=table_width,
        matrices=(columns,),
        bias=head.bias,
        tied=head.tied,
    )
    if shard.split.gathers_logits:
        columns = columns * shard.split.tp
        elements = shard.tokens * columns * (shard.split.tp > 1)
        yield Collective(
            name="gather logits", axis="tp", elements=elements, forward="all_gather", backward=None
        )
    yield Elementwise(name="loss", kind="loss", read=shard.tokens * columns, output=shard.tokens)


def _look_up(
    name: str, vocabulary: int, width: int, shard: Shard, *, tied: bool = False
) -> Iterator[Operation]:
    weights = _vocabulary_slice(vocabulary, shard) * width * (not tied)
    yield Lookup(name=name, rows=shard.tokens, width=width, weights=weights)
    yield from shard.leave_tp(width)


def _vocabulary_slice(vocabulary: int, shard: Shard) -> Column:
    return round_up(vocabulary / shard.split.tp, shard.split.vocabulary_multiple)


def _projection(name: str, inner: int, columns: int, shard: Shard) -> Contraction:
    """A matrix that every tensor-parallel rank holds whole."""
    return Contraction(
        name=name, role="dense", rows=shard.own_tokens, inner=inner, matrices=(columns,), kept=True
    )
