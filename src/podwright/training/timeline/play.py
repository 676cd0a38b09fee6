"""One step on each pipeline rank, pass by pass, adding up to the estimate.

The cost model has the pipeline's wait in closed form. Here the schedule is played event by event,
which takes a little more or less time where stages differ. The slowest rank always keeps the cost
model's seconds. If the play ends early, all ranks wait for the rest; if it would end late, the
other ranks' passes are shortened until it does not.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podwright.base.errors import InputError
from podwright.training.cost.pricing import Pricer
from podwright.training.layout import Layout, Layouts
from podwright.training.timeline.orders import Bundle, Task, orders
from podwright.training.timeline.passes import Parts, Passes, passes_of

MAX_PASSES = 200_000  # of a single round; 256 stages on 256 ranks stay below it
_KINDS = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}
_HALVINGS = 12
_ROUNDING = 1e-9


class Block(NamedTuple):
    """A stretch of one rank's time: a pass, or "wait", "condensed" or "update"."""

    kind: str
    start_s: float
    parts: Parts
    stage: int | None = None
    micro_batch: int | None = None

    @property
    def end_s(self) -> float:
        return self.start_s + sum(self.parts.values())


@dataclass(frozen=True, kw_only=True)
class Timeline:
    ranks: tuple[tuple[Block, ...], ...]  # each fills the step, in order
    slowest_rank: int
    condensed: int  # micro-batches that stand in one block on each rank, to bound the size
    shortened: float  # the share taken off the other ranks' passes
    slack_s: float  # of the estimate's wait, what the played schedule did not need


def timeline(pricer: Pricer, row: Layouts, most_passes: int) -> Timeline:
    layout, passes = row.row(0), passes_of(pricer, row)
    count = pricer.job.batch // (layout.dp * layout.micro_batch)
    played = _played(layout, count, most_passes)
    order = _in_causal_order(orders(layout.schedule, layout.pp, layout.vpp, played))
    busy: list[Parts] = [defaultdict(float) for _ in range(layout.pp)]
    for rank, bundle, _ in order:
        for kind, stage, _ in bundle:
            for name, part_s in passes.parts[kind, stage].items():
                busy[rank][name] += part_s
    slowest_s = sum(busy[passes.slowest_rank].values())
    budget_s = slowest_s + sum(passes.waits.values())
    pace = _pace(order, passes, budget_s)
    starts_s, end_s = _play(order, passes, pace)

    # The micro-batches left out come in the middle. Every rank pauses for them equally long, so
    # whatever came after a pass still does.
    condensed, middle = count - played, played // 2
    pause_s = slowest_s * condensed / played
    cut_s = min(
        at for (_, tasks, _), at in zip(order, starts_s, strict=True) if tasks[0][2] >= middle
    )
    before: list[list[Block]] = [[] for _ in busy]
    after: list[list[Block]] = [[] for _ in busy]
    paces = [1 if rank == passes.slowest_rank else pace for rank in range(layout.pp)]
    for (rank, bundle, _), start_s in zip(order, starts_s, strict=True):
        blocks = (after if start_s >= cut_s else before)[rank]
        start_s += pause_s * (start_s >= cut_s)
        for kind, stage, item in bundle:
            parts = _scaled(passes.parts[kind, stage], paces[rank])
            number = item + condensed * (item >= middle)
            blocks.append(Block(_KINDS[kind], start_s, parts, stage, number))
            start_s = blocks[-1].end_s

    ranks, update = [], Block("update", budget_s + pause_s, passes.update)
    for rank, (early, late) in enumerate(zip(before, after, strict=True)):
        if condensed:
            parts = _scaled(busy[rank], paces[rank] * condensed / played)
            early.append(Block("condensed", early[-1].end_s if early else 0, parts))
        ranks.append(tuple(_with_waits([*early, *late, update], passes.waits)))
    return Timeline(
        ranks=tuple(ranks),
        slowest_rank=passes.slowest_rank,
        condensed=condensed,
        shortened=1 - pace,
        slack_s=max(budget_s - end_s, 0),
    )


def _played(layout: Layout, count: int, most_passes: int) -> int:
    """All micro-batches, or as many whole rounds as stay within `most_passes`; at least one."""
    each = layout.pp * layout.vpp * (3 if layout.schedule == "zero-bubble" else 2)
    size = 2 * layout.pp if layout.schedule == "dualpipe" else layout.pp
    played = count if count * each <= most_passes else max(most_passes // each // size, 1) * size
    if min(played, count) * each > MAX_PASSES:
        raise InputError(
            f"A timeline of {layout.pp * layout.vpp:,} stages on {layout.pp:,} ranks has more "
            f"than {MAX_PASSES:,} passes. Lower --pp or --vpp."
        )
    return min(played, count)


class _Turn(NamedTuple):
    rank: int
    bundle: Bundle
    after: list[int]  # the turns whose results it needs


def _in_causal_order(by_rank: Sequence[Sequence[Bundle]]) -> list[_Turn]:
    """All ranks' bundles, each after those that it waits for. Times do not change this order."""
    last = max(stage for order in by_rank for bundle in order for _, stage, _ in bundle)

    def needs(bundle: Bundle) -> Iterator[Task]:
        for kind, stage, item in bundle:
            if kind == "W":
                yield "I", stage, item
            elif kind != "F":
                yield ("F", last, item) if stage == last else ("I", stage + 1, item)
            elif stage:
                yield "F", stage - 1, item

    queues = [deque(order) for order in by_rank]
    turns: list[_Turn] = []
    made_in: dict[Task, int] = {}
    while any(queues):
        known = len(turns)
        for rank, queue in enumerate(queues):
            while queue and all(task in made_in for task in needs(queue[0])):
                bundle = queue.popleft()
                for kind, stage, item in bundle:
                    made_in["I" if kind == "B" else kind, stage, item] = len(turns)
                turns.append(_Turn(rank, bundle, [made_in[task] for task in needs(bundle)]))
        assert len(turns) > known, "the schedule deadlocks"
    return turns


def _play(order: Sequence[_Turn], passes: Passes, pace: float) -> tuple[list[float], float]:
    """When each turn starts and the last one ends, with the other ranks' times times `pace`."""
    takes_s = {key: sum(parts.values()) for key, parts in passes.parts.items()}
    clocks_s: dict[int, float] = defaultdict(float)
    starts_s: list[float] = []
    ends_s: list[float] = []
    for rank, bundle, after in order:
        starts_s.append(max([clocks_s[rank], *(ends_s[turn] for turn in after)]))
        bundle_s = sum(takes_s[kind, stage] for kind, stage, _ in bundle)
        clocks_s[rank] = starts_s[-1] + bundle_s * (1 if rank == passes.slowest_rank else pace)
        ends_s.append(clocks_s[rank])
    return starts_s, max(ends_s)


def _pace(order: Sequence[_Turn], passes: Passes, budget_s: float) -> float:
    """The most that ends in time. At 0 the slowest rank never waits, so there is one."""

    def in_time(pace: float) -> bool:
        return _play(order, passes, pace)[1] <= budget_s * (1 + _ROUNDING)

    if in_time(1):
        return 1
    pace = 0.0
    for halving in range(1, _HALVINGS + 1):
        pace += 2**-halving * in_time(pace + 2**-halving)
    return pace


def _with_waits(blocks: Sequence[Block], waits: Parts) -> Iterator[Block]:
    """Fill a rank's gaps. Each holds its share of the wait for the other ranks' sends."""
    ends_s = [0, *(block.end_s for block in blocks[:-1])]
    idle_s = sum(block.start_s - end_s for block, end_s in zip(blocks, ends_s, strict=True))
    for block, end_s in zip(blocks, ends_s, strict=True):
        if (gap_s := block.start_s - end_s) > _ROUNDING * block.start_s:
            sends_s = gap_s * min(waits["pipeline_transfers"] / idle_s, 1)
            parts = {"pipeline_bubble": gap_s - sends_s, "pipeline_transfers": sends_s}
            yield Block("wait", end_s, parts)
        yield block


def _scaled(parts: Parts, factor: float) -> Parts:
    return parts if factor == 1 else {name: part_s * factor for name, part_s in parts.items()}
