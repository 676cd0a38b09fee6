import math

import pytest

import podwright
from podwright.training.placement import rank_map


def groups_on(on, model="llama-3-8b", batch=2048, **layout):
    ranks = rank_map(podwright.estimate(model, on, seq_len=2048, batch=batch, **layout))
    return ranks, {group.degree: group for group in ranks.groups}


def members(group):
    return [chip.rank for chip in group.chips if chip.in_group]


def test_groups_are_those_of_megatrons_example():
    """Megatron-LM's `initialize_model_parallel` lists the groups of 16 GPUs at tp 2 and pp 4."""
    _, groups = groups_on("16xh100", tp=2, pp=4)
    assert {degree: members(group) for degree, group in groups.items()} == {
        "tp": [0, 1],
        "dp": [0, 2],
        "pp": [0, 4, 8, 12],
    }
    assert [group.domains for group in groups.values()] == [1, 1, 2]


def test_experts_span_their_own_ranks():
    _, groups = groups_on("32xh100", "mixtral-8x7b", tp=2, ep=8)
    assert (members(groups["ep"]), groups["ep"].domains) == (list(range(0, 16, 2)), 2)


def test_a_large_cluster_shows_few_nodes_and_both_ends_of_each_group():
    _, groups = groups_on("16384xh100", tp=8, pp=16)
    for group, last in zip(groups.values(), (7, 1016, 15 * 1024), strict=True):
        assert len(group.tiles) <= 18
        assert (members(group)[0], members(group)[-1], group.tiles[-1]) == (0, last, 2047)


@pytest.mark.parametrize(
    ("on", "order", "boxes"),
    [
        ("tpu-v5p:4x4x8", "zxy", {"tp": (1, 1, 8), "dp": (4, 4, 1)}),
        ("tpu-v5p:4x4x12", "zxy", {"tp": (2, 1, 4), "dp": (2, 4, 3)}),
        ("2xtpu-v5e:4x8", "xy", {"tp": (4, 2), "dp": (1, 4)}),
    ],
)
def test_on_a_torus_each_rank_has_its_own_chip(on, order, boxes):
    ranks, groups = groups_on(on, batch=192, tp=8, axis_order=order)
    assert {degree: group.box for degree, group in groups.items()} == boxes
    for group in groups.values():
        assert math.prod(group.box) * group.domains == group.ranks
        places = {chip[1:4] for chip in group.chips}
        assert len(places) == len(group.chips) == ranks.tiles * ranks.rows * ranks.columns


def test_one_chip_needs_no_map():
    assert rank_map(podwright.estimate("llama-3-8b", "1xh100", seq_len=512, batch=1)) is None
