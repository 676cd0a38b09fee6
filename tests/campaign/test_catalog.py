"""`--on any` for training."""

import math

import pytest

from podwright import InputError, NoPlanError, compare, plan, plan_campaign
from podwright.campaign.sizing import try_for_deadline

JOB = {"seq_len": "2k", "batch": 16, "tokens": "20B", "deadline": "10d"}
COUNTS = [1, 2, 4, *range(8, 4097, 8)]


@pytest.fixture(scope="module")
def anywhere():
    return plan_campaign("llama-3.2-1b", "any", **JOB)


def test_the_winner_is_that_chips_own_answer_and_beats_the_others(anywhere):
    best, *others = anywhere.options
    assert (best.cost_usd, best.chips) == (anywhere.cost_usd, anywhere.chips)
    assert plan_campaign("llama-3.2-1b", best.chip, **JOB).cost_usd == best.cost_usd
    assert best.cost_usd <= min(each.cost_usd for each in others)
    assert best.cost_usd <= plan_campaign("llama-3.2-1b", "h100", **JOB).cost_usd
    assert all(each.days_range[1] <= 10 for each in anywhere.options)


def test_a_quote_of_today_leaves_the_table_current_and_a_named_loser_is_named(anywhere, tmp_path):
    (tmp_path / "mine.csv").write_text("kind,item,usd,terms,date\nrent,h100,9,on-demand,2035-01\n")
    found = plan_campaign("llama-3.2-1b", ["any", "t4"], **JOB, prices=tmp_path / "mine.csv")
    assert found.options[0] == anywhere.options[0]
    assert any(note.startswith("t4") for note in found.notes)


def test_a_deadline_that_no_size_meets_still_finds_the_fastest():
    tried = try_for_deadline(COUNTS, 4096, 1, lambda chips: 1000 / chips + chips / 4)
    assert min(tried, key=tried.get) == 64


@pytest.mark.slow
def test_plan_and_compare_agree_with_it(anywhere):
    found = plan("llama-3.2-1b", "any", **JOB)
    assert found.options == anywhere.options
    assert found.best.step_time_s == pytest.approx(anywhere.phases[0].step_time_s)
    both = compare("llama-3.2-1b", ["any", "8xh100"], **JOB)
    assert [each.name for each in both.options] == ["8xh100", *(o.cluster for o in found.options)]
    assert both.verdict.cheapest == found.options[0].cluster


@pytest.mark.slow
def test_an_impossible_deadline_names_the_nearest():
    with pytest.raises(NoPlanError, match=r"No chip will do.*nearest"):
        plan_campaign("llama-3.2-1b", "any", **JOB | {"deadline": "1h"})


def test_a_deadline_sizes_a_bare_chip_in_plan():
    found = plan("llama-3.2-1b", "h100", **JOB)
    assert found.best.chips == plan_campaign("llama-3.2-1b", "h100", **JOB).chips


@pytest.mark.parametrize(
    ("function", "on", "options", "said"),
    [
        (plan_campaign, "any", {"deadline": None}, "takes a limit"),
        (compare, "any", {"deadline": None}, "takes a limit"),
        (plan_campaign, ["any", "8xh100"], {}, "has one"),
        (plan_campaign, "any", {"chips_per_node": 4}, "holds for one chip"),
        (plan, "8xh100", {}, "has one"),
        (plan, "any", {"tokens": None}, "needs the run's length"),
    ],
)
def test_what_leaves_nothing_to_choose_is_refused(function, on, options, said):
    with pytest.raises(InputError, match=said):
        function("llama-3.2-1b", on, **JOB | options)


@pytest.mark.parametrize("guess", [1, 90, 4000])
@pytest.mark.parametrize("least_chips", [1, 64, 256])
def test_a_few_sizes_come_near_the_smallest_that_is_in_time(guess, least_chips):
    def days_on(chips):
        return 3000 / chips * (1 + chips / 2000) if chips >= least_chips else math.inf

    tried = try_for_deadline(COUNTS, guess, 30, days_on)
    smallest = next(chips for chips in COUNTS if days_on(chips) <= 30)
    assert min(chips for chips, days in tried.items() if days <= 30) <= 1.25 * smallest
    assert sum(days < math.inf for days in tried.values()) <= 8


def test_a_campaign_owns_whole_servers():
    job = {"seq_len": "2k", "batch": 16, "tokens": "1B", "terms": "owned", "spares": 0}
    one, eight = (plan_campaign("llama-3.2-1b", f"{n}xmi300x", **job) for n in (1, 8))
    assert one.bound_usd == eight.bound_usd
    assert one.chip_hours == pytest.approx(8 * 24 * one.days, rel=1e-3)
