import itertools
from itertools import product

import numpy as np
import pytest

from podwright.profile.profile import default_profile
from podwright.training.cost import stages
from podwright.training.cost.stages import layers_by_rank, stage_slots
from podwright.training.search.ranking import price_space
from tests.training.helpers import job_of


@pytest.mark.parametrize("head_blocks", [None, 0.1, 2.5, 40])
def test_every_layer_gets_one_stage_and_every_stage_a_layer(head_blocks):
    for depth in range(1, 34):
        for count in range(1, depth + 3):
            slots = stage_slots(depth, count, head_blocks)
            assert (len(slots), slots.sum()) == (count, depth + 2)
            assert slots.min() >= 1


def test_blocks_that_divide_are_shared_out_evenly():
    assert stage_slots(96, 8).tolist() == [13, *[12] * 6, 13]


def test_llama_3_405b_is_cut_as_published():
    """The first and the last rank each hold a block less (arXiv 2407.21783, section 3.3.2)."""
    held = layers_by_rank((0, *[1] * 126, 2), 16, 8, folded=False)
    assert held.tolist() == [[1, 7, 0], *[[0, 8, 0]] * 14, [0, 7, 1]]


def test_a_stack_that_balances_gives_a_heavy_head_fewer_blocks():
    for depth, count, head in product((16, 32, 45), (2, 4), (0.5, 2.4, 4)):
        slots = stage_slots(depth, count, head)
        costs = np.add.reduceat([0, *[1] * depth, head], np.cumsum(slots) - slots)
        assert np.abs(costs - (depth + head) / count).max() <= 1


def test_ranks_hold_the_model_once_and_under_dualpipe_twice():
    order = (0, *np.random.default_rng(0).integers(1, 4, 29).tolist(), 4)
    for pp, (vpp, folded) in product((2, 4, 6), [(1, False), (3, False), (1, True), (2, True)]):
        copies = 2 if folded and vpp == 1 else 1
        held = layers_by_rank(order, pp, vpp, folded)
        assert held.sum(axis=0).tolist() == (copies * np.bincount(order)).tolist()
        assert held[0, -1] == folded  # only a fold brings the head back to the first rank


@pytest.mark.parametrize(
    ("model", "stack"),
    [
        ("deepseek-v3", "generic"),
        ("gemma-3-27b", "generic"),
        ("llama-3.2-1b", "nanotron"),
        ("llama-3-8b", "podwright"),
        ("qwen3-30b-a3b", "podwright"),
    ],
)
def test_dropping_dominated_ranks_changes_no_price(model, stack, monkeypatch):
    job = job_of(model, "24xh100", seq_len=1024, batch=48, stack=stack)
    pins = {"tp": 1, "micro_batch": 1, "recompute": "full" if stack == "podwright" else "none"}
    few = price_space(job, pins, default_profile())

    monkeypatch.setattr(stages, "_extreme_ranks", stages._extreme_ranks.__wrapped__)
    monkeypatch.setattr(stages, "_uncovered", lambda loads: np.ones(len(loads), bool))
    every = price_space(job, pins, default_profile())
    assert few.layouts.pp.max() >= 12
    np.testing.assert_allclose(few.step_s, every.step_s, rtol=1e-12)
    np.testing.assert_allclose(few.peak_bytes, every.peak_bytes, rtol=1e-12)


@pytest.mark.parametrize("head_blocks", [0.1, 0.6, 1.5, 2.2, 9])
def test_the_best_cut_has_the_shortest_slowest_stage(head_blocks):
    for depth, count in itertools.product(range(4, 11), range(1, 5)):
        ends = np.zeros(count)
        ends[0] += 1
        ends[-1] += 1 - head_blocks
        slots = stage_slots(depth, count, head_blocks, best=True)
        cuts = itertools.combinations(range(1, depth + 1), count - 1)
        least = min(max(np.diff([-1, *cut, depth + 1]) - ends) for cut in cuts)
        assert (slots.sum(), max(slots - ends)) == (depth + 2, pytest.approx(least))
