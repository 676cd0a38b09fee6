"""A replica's layers: their operations on one chip, their stages, and those of its draft."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from podwright.base.columns import Column
from podwright.model.operations import Operation, Pass
from podwright.model.spec import Attention
from podwright.model.towers import Placed, unit_operations, units
from podwright.serving.cost.precision import precisions_for
from podwright.serving.replica import Precisions, Replica


def layers_of(replica: Replica) -> Counter[Placed]:
    return Counter(placed for unit in units(replica.model) for placed in unit)


def operations(replica: Replica, placed: Placed, run: Pass) -> list[Operation]:
    return unit_operations(replica.model, (placed,), (run, run), replica.layout.sharding)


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
    """Blocks are dealt evenly, and the ends, which also hold a table, get the fewer."""
    (embedding,), *blocks, (last,) = units(replica.model)
    pp, start = replica.layout.pp, 0
    each, spare = divmod(len(blocks), pp)
    for stage in range(pp):
        end = start + each + (pp - 1 - spare <= stage < pp - 1)
        held = Counter(placed for unit in blocks[start:end] for placed in unit)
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
        model = replace(replica.model, towers=(replace(tower, blocks=tower.blocks[-1:]),), images=0)
    else:
        layout = replace(layout, ep=1)
        own = precisions_for(model, replica.cluster.chip, replica.stack)
        precisions = replace(precisions, narrow=own.narrow)
    return replace(replica, model=model, layout=layout, precisions=precisions, speculation=None)
