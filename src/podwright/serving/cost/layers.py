"""A replica's layers: their operations on one chip, their stages, and those of its draft."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from podwright.base.columns import Column
from podwright.model.operations import Collective, Contraction, Elementwise, Operation, Pass
from podwright.model.spec import Attention, Block
from podwright.model.towers import Placed, Unit, unit_operations, units
from podwright.serving.cost.precision import precisions_for
from podwright.serving.replica import Precisions, Replica


def layers_of(replica: Replica) -> Counter[Placed]:
    return _counted(units(replica.held_model))


def _counted(some: Iterable[Unit]) -> Counter[Placed]:
    """Comparing neighbours is far quicker than hashing each."""
    found = Counter[Placed]()
    for unit, run in groupby(some):
        found.update(dict.fromkeys(unit, len(list(run))))
    return found


def operations(replica: Replica, placed: Placed, run: Pass) -> list[Operation]:
    layout = replica.layout
    ops = unit_operations(replica.model, (placed,), (run, run), layout.sharding)
    if layout.ep > 1 or layout.expert_tp == 1 or not any(map(is_routed, ops)):
        return ops
    # Every rank has a slice of every expert, so all gather each other's tokens, and then sum.
    tokens = run.sequences * run.query_len * layout.attention_dp
    gather = Collective(
        name="gather for split experts",
        axis="expert_tp",
        elements=tokens * replica.model.decoder.width,
        forward="all_gather",
        backward=None,
    )
    return [*ops, gather, replace(gather, name="sum split experts", forward="reduce_scatter")]


def is_routed(op: Operation) -> bool:
    """Its work arrives from every rank, however unevenly those are loaded."""
    if isinstance(op, Elementwise):
        return op.kind == "permute" or op.in_experts
    return isinstance(op, Contraction) and op.role == "expert"


def host_share(replica: Replica, placed: Placed, op: Operation) -> float:
    """Of the layers that have this operation, those in which its bytes are the host's."""
    offload = replica.offload
    if offload is None or not isinstance(placed.layer, Block):
        return 0
    if offload.experts_only and not (isinstance(op, Contraction) and op.role == "expert"):
        return 0
    return min(offload.layers / len(replica.model.decoder.blocks), 1)


def token_pass(replica: Replica, placed: Placed, tokens: Column) -> Pass:
    """That many tokens with nothing before them. An image or a clip comes whole."""
    tower = replica.model.towers[placed.tower]
    whole = tower.length if tower.length and not tower.embedding.vocabulary else 1
    return Pass(sequences=tokens / whole, query_len=whole, context_len=whole, decoding=True)


def precisions_of(replica: Replica, placed: Placed) -> Precisions:
    """Checkpoints leave a vision tower wide."""
    is_vision = replica.model.images and placed.tower == 0
    return replace(replica.precisions, narrow=None) if is_vision else replica.precisions


def stages(replica: Replica) -> Iterator[Counter[Placed]]:
    """Blocks are split evenly, and the ends, which also hold a table, get the fewer."""
    (embedding,), *blocks, (last,) = units(replica.held_model)
    pp, start = replica.layout.pp, 0
    each, spare = divmod(len(blocks), pp)
    for stage in range(pp):
        end = start + each + (pp - 1 - spare <= stage < pp - 1)
        held = _counted(blocks[start:end])
        if stage == 0:
            held[embedding] = 1
        if stage == pp - 1:
            head = replica.model.decoder.head
            held[last if pp == 1 else Placed(last.tower, replace(head, tied=False))] = 1
        yield held
        start = end


def cache_sharers(replica: Replica) -> int:
    """The ranks of tp that divide the requests of one key-value head among them."""
    if not (replica.stack.splits_cache_by_batch and replica.cluster.is_torus):
        return 1
    heads = [mixer.kv_heads for mixer in replica.model.mixers if isinstance(mixer, Attention)]
    return max(replica.layout.tp // max(heads, default=1), 1)


def draft_of(replica: Replica) -> Replica | None:
    """It shares the last stage's chips."""
    if replica.speculation is None:
        return None
    model, layout = replica.speculation.draft, replace(replica.layout, pp=1)
    precisions = replica.precisions
    if model is None:
        tower = replica.model.decoder
        model = replace(
            replica.model,
            towers=(
                replace(tower, blocks=replica.model.prediction_layers[:1] or tower.blocks[-1:]),
            ),
            images=0,
        )
    else:
        layout = replace(layout, ep=1, expert_tp=1)
        own = precisions_for(model, replica.cluster.chip, replica.stack)
        precisions = replace(precisions, narrow=own.narrow)
    return replace(
        replica,
        model=model,
        layout=layout,
        precisions=precisions,
        speculation=None,
        weights_gib=None,
        offload=None,
        redundant_experts=replica.redundant_experts if layout.ep > 1 else 0,
    )
