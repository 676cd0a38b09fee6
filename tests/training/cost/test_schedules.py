from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from podwright.training.cost.schedules import bubble_s, lockstep_s, stages_in_flight
from podwright.training.cost.stages import stage_slots
from podwright.training.timeline.orders import orders
from tests.training import simulation
from tests.training.helpers import one_row

WHOLE_BACKWARD = [("1f1b", 1), ("gpipe", 1), ("gpipe", 3), ("interleaved", 2), ("interleaved", 4)]
ZERO_BUBBLE = [("zero-bubble", 1), ("zero-bubble", 2), ("zero-bubble", 4)]
DUALPIPE = [("dualpipe", 1), ("dualpipe", 2)]
EVERY = WHOLE_BACKWARD + ZERO_BUBBLE + DUALPIPE
# Forward, backward, and the weights' part of that: matmuls alone, with attention, with full
# recomputation, and with gradients that are slow to accumulate.
RATIOS = [(1, 2, 1), (1, 2.3, 0.7), (1, 3.2, 0.8), (1, 2, 1.2)]


def error(schedule, pp, vpp, count, ratio, stage_costs=None, stall_s=0):
    """Of the closed form's step, relative to the simulated one."""
    costs = np.ones(pp * vpp) if stage_costs is None else stage_costs
    ranks = orders(schedule, pp, vpp, count)
    simulated_s = simulation.step_s(ranks, *(costs * part for part in ratio))
    slowest = max(
        sum(costs[stage] for bundle in order for kind, stage, _ in bundle if kind == "F") / count
        for order in ranks
    )
    forward_s, backward_s, weight_s = (np.array([slowest * part]) for part in ratio)
    idle_s = bubble_s(
        one_row(schedule=schedule, pp=pp, vpp=vpp),
        np.array([count]),
        forward_s=forward_s,
        backward_s=backward_s,
        weight_s=weight_s,
        whole_model_s=np.array([costs.sum() * (ratio[0] + ratio[1])]),
    )
    return (count * (forward_s + backward_s) + idle_s + stall_s).item() / simulated_s - 1


def cut_error(schedule, pp, vpp, count, ratio, depth, head):
    """The same for a model of `depth` blocks, whose head costs as much as `head` of them."""
    slots = stage_slots(depth, pp * vpp)
    costs = np.add.reduceat([0, *[1] * depth, head], np.cumsum(slots) - slots)
    stall_s = lockstep_s(
        one_row(schedule=schedule, pp=pp, vpp=vpp),
        np.array([count]),
        places=np.array([depth + 2]),
        block_s=np.array(ratio)[:, None],
        head_s=np.array([head * (ratio[0] + ratio[1])]),
    )
    uneven = vpp > 1 and depth % (pp * vpp) > 0
    return error(schedule, pp, vpp, count, ratio, costs, stall_s * uneven)


def counts(schedule, pp):
    if schedule == "dualpipe":
        return [2 * pp, 2 * pp + 2, 4 * pp]
    return sorted({1, 2, pp - 1, pp, pp + 1, 2 * pp, 3 * pp + 2})


@pytest.mark.parametrize(("schedule", "vpp"), EVERY)
def test_the_simulation_runs_every_pass_once(schedule, vpp):
    tasks = [t for order in orders(schedule, 4, vpp, 8) for b in order for t in b]
    passes = list(product(range(4 * vpp), range(8)))
    for kinds in ("F", "BI", "BW"):
        assert sorted(task[1:] for task in tasks if task[0] in kinds) == passes


@pytest.mark.parametrize(
    ("schedule", "theirs"),
    [
        ("interleaved", "ScheduleInterleaved1F1B"),
        ("zero-bubble", "ScheduleInterleavedZeroBubble"),
    ],
)
@pytest.mark.parametrize(("pp", "vpp", "count"), [(2, 2, 6), (4, 3, 8), (4, 2, 3), (4, 2, 10)])
def test_the_simulation_orders_work_as_pytorch_does(schedule, theirs, pp, vpp, count):
    schedules = pytest.importorskip("torch.distributed.pipelining.schedules")
    settings = SimpleNamespace(
        pp_group_size=pp,
        n_local_stages=vpp,
        microbatches_per_round=count // max(count // pp, 1),
        _n_microbatches=count,
    )
    for rank, order in enumerate(orders(schedule, pp, vpp, count)):
        actions = getattr(schedules, theirs)._calculate_single_rank_operations(settings, rank)
        expected = [str(action) for action in actions if action]
        assert [f"{stage}{kind}{item}" for ((kind, stage, item),) in order] == expected


@pytest.mark.parametrize(("schedule", "vpp"), EVERY)
def test_stages_in_flight_are_exact(schedule, vpp):
    for pp in (2, 4, 6):
        row = one_row(schedule=schedule, pp=pp, vpp=vpp)
        for count in counts(schedule, pp):
            ranks = orders(schedule, pp, vpp, count)
            most = stages_in_flight(row, np.array([count]), np.arange(pp))
            expected = [simulation.most_in_flight(order) for order in ranks]
            assert np.broadcast_to(most, pp).tolist() == expected


@pytest.mark.parametrize(("schedule", "vpp"), WHOLE_BACKWARD)
def test_even_stages_are_exact(schedule, vpp):
    for pp, ratio in product((2, 3, 8), RATIOS):
        for count in counts(schedule, pp):
            assert abs(error(schedule, pp, vpp, count, ratio)) < 1e-9


@pytest.mark.parametrize(("schedule", "vpp"), ZERO_BUBBLE)
def test_zero_bubble_is_exact_once_the_pipeline_fills(schedule, vpp):
    for pp, ratio in product((2, 3, 8), RATIOS):
        for count in counts(schedule, pp):
            # Before that, a weight gradient can stand in the way of an input gradient.
            least = -1e-9 if count >= pp else -0.15
            assert least < error(schedule, pp, vpp, count, ratio) < 1e-9


@pytest.mark.parametrize(("schedule", "vpp"), DUALPIPE)
def test_dualpipe_is_exact_for_equal_passes_and_within_3_percent_otherwise(schedule, vpp):
    for pp, ratio in product((2, 4, 8), RATIOS):
        for count in counts(schedule, pp):
            limit = 1e-9 if ratio == (1, 2, 1) else 0.03
            assert abs(error(schedule, pp, vpp, count, ratio)) < limit


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_a_heavy_head_is_exact(schedule):
    for count, last in product(counts(schedule, 4), (1.2, 3)):
        assert abs(error(schedule, 4, 1, count, RATIOS[1], np.array([1, 1, 1, last]))) < 1e-9


@pytest.mark.parametrize(("schedule", "vpp"), EVERY)
def test_uneven_stages_are_within_2_percent_on_average_and_15_at_worst(schedule, vpp):
    """Two to eight blocks a stage, and a head that costs from a fifth of a block to four."""
    random, errors = np.random.default_rng(0), []
    for _ in range(60):
        pp = int(random.choice([2, 4, 8]))
        depth = int(random.integers(2 * pp * vpp, 8 * pp * vpp))
        head = random.uniform(0.2, 4)
        ratio = (1, random.uniform(2, 3.2), random.uniform(0.6, 1))
        count = int(random.choice(counts(schedule, pp)))
        errors.append(abs(cut_error(schedule, pp, vpp, count, ratio, depth, head)))
    assert np.mean(errors) < 0.02
    assert max(errors) < 0.15


@pytest.mark.parametrize("schedule", ["interleaved", "zero-bubble", "gpipe"])
@pytest.mark.parametrize(
    ("depth", "pp", "vpp"), [(61, 16, 3), (61, 16, 2), (61, 8, 6), (126, 16, 7), (94, 8, 5)]
)
def test_a_lap_of_fuller_stages_holds_back_every_round(schedule, depth, pp, vpp):
    """DeepSeek-V3, Llama 3 405B and Qwen3-235B. The slowest rank alone is up to a tenth short."""
    assert abs(cut_error(schedule, pp, vpp, 4 * pp, RATIOS[1], depth, head=0.7)) < 0.025


@pytest.mark.parametrize("count", [1, 7])
def test_one_rank_never_waits(count):
    assert abs(error("1f1b", 1, 1, count, RATIOS[1])) < 1e-12
