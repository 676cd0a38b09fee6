"""`buy` with the real planners, against those planners and against sums by hand."""

import json
import re
import shlex
from functools import cache

import numpy as np
import pytest
from typer.testing import CliRunner

import podwright
from podwright import NoPlanError, buy
from podwright.buying.question import question_of
from podwright.buying.scenario import scenario_from
from podwright.report.document import document_of
from tests.cli.running import app

TRAFFIC = {"input_tokens": 1024, "output_tokens": 64, "ttft": "1s", "tpot": "50ms"}
CHAT = {"model": "llama-3-8b", "rate": 100, **TRAFFIC, "private": True}
DAY = {"model": "llama-3-8b", "users": 200_000, "requests_per_day": 30, **TRAFFIC, "private": True}
JOB = {"seq_len": "2k", "batch": 64, "tokens": "100B"}
TRAIN = {"model": "llama-3.2-1b", **JOB, "deadline": "20d"}
RL = {"model": "llama-3.2-1b", "prompts": 16, "input_tokens": 100, "output_tokens": 200}
RL |= {"max_output_tokens": 512, "steps": 1000, "deadline": "2d"}
OWNED = {"terms": "owned"}


@cache
def site(**options):
    return buy({"serve": [CHAT], "train": [TRAIN]}, on="h100", **({"years": 4} | options))


def by_terms(option):
    return {pool.terms: pool for pool in option.pools}


def test_the_planners_confirm_the_winner(tmp_path):
    chat, train = site().best.workloads
    fleet = podwright.plan_serving("llama-3-8b", "h100", rate=100, **TRAFFIC).options[0]
    assert chat.chips == fleet.chips
    run = podwright.plan_campaign("llama-3.2-1b", f"{train.chips}xh100", **JOB, deadline="20d")
    assert train.days == run.days
    rented = site().ways[-1].option.workloads[1]
    alone = podwright.plan_campaign("llama-3.2-1b", f"{rented.chips}xh100", **JOB)
    assert rented.total_usd == pytest.approx(alone.cost_usd)
    assert not run.misses_a_limit
    served, trained = map(podwright.export, site().save(tmp_path / "plans"))
    assert "vllm serve" in served.text
    assert "torchrun" in trained.text


def test_a_server_that_always_works_costs_what_prices_says():
    (haul,) = buy(on="h100", capex="400k", years=5).options
    (chip,) = podwright.prices("h100", utilization=1).chips
    assert (haul.pools[0].chips, haul.pools[0].servers) == (8, 1)
    assert haul.total_usd == pytest.approx(chip.owned_all_hours_usd.value * 8 * 5 * 8760)
    assert haul.capex_usd == 8 * chip.costing.ownership.purchase.usd.value
    # A DGX H100 is rated at 10.2 kW. Its 8 links take 80 W each, and the PUE is 1.2.
    assert haul.peak_mw == pytest.approx((10.2 + 0.64) * 1.2 / 1e3)
    rate = haul.work["serve", "llama-3-70b"].value
    lengths = {"input_tokens": 2048, "output_tokens": 256, "ttft": "1s", "tpot": "50ms"}
    chips = [
        podwright.plan_serving("llama-3-70b", "h100", rate=rate * more, **lengths).options[0].chips
        for more in (1, 1.5)
    ]
    assert chips[0] <= 8 < chips[1]


def test_every_total_adds_up():
    for option in site().options:
        api_usd = option.usd_by_part.get("api", 0)
        totals = (
            sum(option.usd_by_year),
            sum(option.usd_by_part.values()),
            sum(pool.total_usd for pool in option.pools) + api_usd,
            sum(each.total_usd for each in option.workloads),
            option.cumulative_usd[-1],
        )
        assert totals == pytest.approx([option.total_usd] * 5)
        assert option.total_usd_range[0] <= option.total_usd <= option.total_usd_range[1]
    assert sum(option.chance_cheapest for option in site().options) == pytest.approx(1)
    totals = [option.total_usd for option in site().options]
    assert totals == sorted(totals)
    printed = json.loads(json.dumps(site().to_dict(), allow_nan=False))["options"][0]
    assert printed.keys() >= {"capex_usd", "peak_mw", "total_usd", "pools"}
    assert printed["pools"][0].keys() >= {"chip", "chips", "servers"}


def test_a_steady_load_is_bought_in_whole_servers_and_breaks_even_where_the_lines_cross():
    plan, renting = site(), site().ways[-1].option
    owned = by_terms(plan.best)["owned"]
    assert owned.chips == 8 * owned.servers
    month = plan.break_even_month
    assert plan.best.cumulative_usd[month - 1] > renting.cumulative_usd[month - 1]
    assert plan.best.cumulative_usd[month] <= renting.cumulative_usd[month]


def test_a_limit_is_kept_and_its_price_is_named():
    plan = site(capex="100k")
    assert [option.capex_usd for option in plan.options] == [0]
    assert plan.binding.limits == ("capex",)
    assert plan.binding.saves_usd == pytest.approx(plan.best.total_usd - site().best.total_usd)


def test_an_old_survey_cannot_win_and_the_users_quote_can(tmp_path):
    assert site().ways[1].has_old_price
    assert site().ways[1].option.total_usd < site().best.total_usd
    (tmp_path / "quotes.csv").write_text("kind,item,usd,terms\nrent,h100,1.00,1-year\n")
    held = by_terms(site(prices=tmp_path / "quotes.csv").best)["1-year"]
    assert held.total_usd == pytest.approx(sum(held.chips_by_year) * 8760)


def test_the_price_that_is_said_to_flip_it_does():
    (flip,) = (each for each in site().flips if each.of == ("h100-sxm", "owned") and each.value > 1)
    owned = by_terms(site().best)["owned"]
    usd = owned.capex_usd / owned.chips * flip.value
    assert site(buy_price=usd * 0.97).best.capex_usd > 0
    assert site(buy_price=usd * 1.01).best.capex_usd == 0


def test_the_life_that_is_said_to_flip_it_does():
    (flip,) = (each for each in site().flips if each.cause == "life")
    assert (
        site(lifetime=flip.value).best.capex_usd
        == 0
        < site(lifetime=flip.value + 0.1).best.capex_usd
    )


def test_an_api_takes_a_small_load_unless_it_is_private():
    chat = CHAT | {"rate": 1, "api_input_price": 0.1, "api_output_price": 0.5, "growth": "100%"}
    plan = buy({"serve": chat | {"private": False}}, on="h100", years=2)
    assert plan.best.pools == ()
    year_usd = 365 * 86400 * (1024 * 0.1 + 64 * 0.5) / 1e6
    assert plan.best.usd_by_year == pytest.approx((year_usd, 2 * year_usd))
    assert "api" not in buy({"serve": chat}, on="h100", years=2).best.usd_by_part


def test_what_an_api_saves_is_no_merit_of_the_purchase():
    sent = CHAT | {"private": False, "api_input_price": 0.001, "api_output_price": 0.001}
    alone, both = (buy({"serve": each}, on="h100", years=4) for each in (CHAT, [CHAT, sent]))
    assert both.best.workloads[1].chip is None
    saved = [plan.baseline.total_usd - plan.best.total_usd for plan in (alone, both)]
    assert saved[0] == pytest.approx(saved[1])
    assert alone.break_even_month == both.break_even_month
    nearest = [max(f.value for f in plan.flips if f.cause == "work") for plan in (alone, both)]
    assert nearest[0] == nearest[1]


def test_a_flip_names_the_way_that_then_wins():
    def plan(factor):
        prices = {"api_input_price": 0.02 * factor, "api_output_price": 0.05 * factor}
        return buy({"serve": CHAT | prices | {"private": False}}, on="h100", years=1)

    first = plan(1)
    (flip,) = (each for each in first.flips if each.of and each.of[1] == "api")
    assert plan(flip.value * 0.98).best.pools == ()
    assert plan(flip.value).best.pools == first.options[flip.rival].pools


def test_a_later_purchase_is_not_made_if_the_growth_stays_away():
    def plan(growth):
        return buy({"serve": CHAT | {"rate": 200, "growth": growth}}, on="h100", years=5)

    grown = plan("40%")
    first, *_, last = by_terms(grown.best)["owned"].chips_by_year
    assert first < last
    assert plan("0%").best.capex_usd > 0
    assert not [each for each in grown.flips if each.cause == "growth" and -0.4 <= each.value < 0]


def test_less_work_never_flips_to_a_larger_purchase():
    tables = {"serve": CHAT | {"rate": 400, "growth": "25%"}, "train": TRAIN | {"every": "month"}}
    plan = buy(tables, on="mi300x", years=4)
    less = [each for each in plan.flips if each.cause == "work" and each.value < 1]
    assert less
    assert all(plan.options[each.rival].capex_usd < plan.best.capex_usd for each in less)


def test_less_work_first_spares_what_is_rented_beside_the_held_chips():
    plan = buy({"serve": CHAT | {"rate": 300}}, on="h100", years=5, capex="400k")
    pools = by_terms(plan.best)
    (less,) = (each for each in plan.flips if each.cause == "work" and each.value < 1)
    assert less.utilization == pytest.approx((8 + pools["on-demand"].chips) * less.value / 8)


def test_the_board_hears_of_what_the_sum_hides():
    assert "a commitment would cost" in site().warnings[0]
    assert any("outlasts the hardware" in line for line in site(lifetime=3).warnings)
    many = buy({"serve": CHAT | {"rate": 20_000}}, on="h100", years=1, terms="on-demand")
    assert "No provider promises" in many.warnings[0]


def test_the_nearest_deadline_is_that_of_the_fastest_size():
    with pytest.raises(NoPlanError, match="nearest") as caught:
        buy({"train": TRAIN | {"deadline": "1h"}}, on="h100")
    deadline = re.search(r'deadline="([\d.]+)h"', str(caught.value))[1]
    on_64 = podwright.plan_campaign("llama-3.2-1b", "64xh100", **JOB)
    assert float(deadline) <= on_64.days_p90 * 24 * 1.01
    assert buy({"train": TRAIN | {"deadline": f"{deadline}h"}}, on="h100", years=1).best.pools


def test_each_workloads_command_gives_its_chips_and_its_rent(tmp_path):
    (tmp_path / "quotes.csv").write_text("kind,item,usd,terms\nrent,h100,1.00,on-demand\n")
    tables = {"serve": CHAT, "train": TRAIN | {"private": True}}
    chat, train = buy(tables, on="h100", years=1, prices=tmp_path / "quotes.csv").best.workloads
    served, trained = (
        json.loads(CliRunner().invoke(app, [*shlex.split(each.command)[1:], "--json"]).stdout)
        for each in (chat, train)
    )
    assert served["options"][0]["chips"] == chat.chips
    assert trained["cost_usd"] == pytest.approx(train.total_usd)


def test_training_takes_the_night_that_serving_leaves():
    train = TRAIN | {"tokens": "20B", "every": "month", "on": "4xh100", "spares": 0}
    alone, both = (
        buy(tables, on="h100", years=1, terms="owned").best
        for tables in ({"serve": DAY}, {"serve": DAY, "train": train})
    )
    assert both.capex_usd == alone.capex_usd
    assert both.workloads[1].hours_a_day < 24
    assert both.workloads[1].runs == 12


def test_short_jobs_take_turns_on_one_server():
    job = TRAIN | {"on": "4xh100", "tokens": "5B", "spares": 0, **OWNED}
    best = buy({"train": [job, job, job]}, years=1).best
    assert best.pools[0].chips == 8
    assert sum(each.days for each in best.workloads if each.is_queued) < 20


def test_each_year_is_sized_for_its_growth():
    plan = buy({"serve": CHAT | {"growth": "50%"}}, on="h100", years=3)
    last = podwright.plan_serving("llama-3-8b", "h100", rate=225, **TRAFFIC).options[0].chips
    assert last <= plan.best.workloads[0].chips_by_year[-1] <= 1.1 * last


@pytest.mark.parametrize(
    ("options", "binds"),
    [
        ({"capex": "100k"}, ["capex"]),
        ({"max_power": "5kW"}, ["max_power"]),
        ({"capex": "100k", "max_power": "5kW"}, ["capex", "max_power"]),
        ({"rack_kw": 8}, ["rack_kw"]),
    ],
)
def test_what_binds_is_named_with_the_least_that_would_do(options, binds):
    tables = {"train": TRAIN | OWNED}
    with pytest.raises(NoPlanError, match="least") as caught:
        buy(tables, on="h100", **options)
    assert caught.value.details["binds"] == binds

    def eased(factor):
        least = caught.value.details["nearest"]
        typed = {name.removesuffix("_usd"): value * factor for name, value in least.items()}
        if "max_power_mw" in typed:
            typed["max_power"] = f"{typed.pop('max_power_mw'):.9f}MW"
        return buy(tables, on="h100", **typed)

    assert eased(1.0001).best.capex_usd > 0
    with pytest.raises(NoPlanError):
        eased(0.98)


def test_a_rack_is_bought_whole_and_needs_its_cooling():
    (haul,) = buy(on="gb200", capex="5M").options
    assert (haul.pools[0].chips, haul.pools[0].servers, haul.pools[0].racks.racks) == (72, 18, 1)
    with pytest.raises(NoPlanError, match="needs liquid cooling"):
        buy(on="gb200", capex="5M", cooling="air")


def test_tpus_are_never_bought():
    plan = buy({"train": TRAIN | {"every": "20d"}}, on="tpu-v5e", years=3)
    assert plan.ways[0].option is None
    assert "3-year" in by_terms(plan.best)


def test_a_commitment_that_had_no_rival_says_so():
    plan = buy({"serve": CHAT}, on=["tpu-v6e", "h100"], years=3, capex=0)
    assert "3-year" in by_terms(plan.best)
    assert any("were compared without one" in line for line in plan.warnings)


def test_a_chip_without_runs_or_a_current_price_takes_part_only_if_asked():
    def chips(*on, **options):
        return question_of(scenario_from({"serve": CHAT}, on, options)).workloads[0].chips

    assert {"h100-sxm", "mi300x", "tpu-v6e"} <= chips().keys()
    assert not chips(price="l4=0.01").keys() & {"l4", "mi355x", "tpu-v5e", "rtx-4090"}
    assert {"l4", "mi355x", "h100-sxm"} <= chips("any", "l4", "mi355x").keys()


@pytest.mark.parametrize(
    ("tables", "on"),
    [
        ({"serve": DAY | {"growth": "40%", "spare_replicas": 1}, "train": TRAIN, "rl": RL}, "h100"),
        (
            {
                "serve": {
                    "model": "llama-3-8b",
                    "requests": "10M",
                    "input_tokens": 1024,
                    "output_tokens": 64,
                }
            },
            "h100",
        ),
        ({"rl": RL | {"prompts": 256, "output_tokens": 400, "lora": 8, "steps": 100}}, "b200"),
        ({"serve": CHAT | {"rate": 5, "busy_hours": 8}}, "l40s"),
        pytest.param({"serve": DAY, "train": TRAIN | {"lora": 8}}, "any", marks=pytest.mark.slow),
    ],
)
def test_no_planner_beats_a_bound(tables, on):
    question = question_of(scenario_from(tables, [on], {"years": 2}))
    for workload in question.workloads:
        for supply in (question.market.supplies[key] for key in workload.chips):
            *bounds, exact = workload.needs_on(supply)
            assert exact.is_known
            assert exact.can_run or on == "any"
            for bound in bounds:
                for least, year in zip(bound.years, exact.years, strict=False):
                    chips = np.multiply(year.by_hour, year.chips)
                    assert (np.multiply(least.by_hour, least.chips) <= chips).all()
                for least in bound.runs:
                    assert all(least.chip_hours() < run.chip_hours() for run in exact.runs)


def test_a_run_of_rl_is_no_slower_under_its_own_planner():
    (placed,) = buy({"rl": RL}, on="h100", years=1).best.workloads
    (plans,) = placed.plans()
    assert plans.best.days <= placed.days * 1.02
    assert plans.best.days_range[1] < 2


@pytest.mark.slow
def test_the_catalog_gives_the_best_of_its_chips_asked_one_by_one():
    tables, options = {"serve": CHAT, "train": TRAIN}, {"years": 3, "second_chip_saves": "99%"}
    plan = buy(tables, **options)
    served, trained = (each.chips for each in question_of(scenario_from(tables, [], {})).workloads)
    totals = []
    for chip in (served.keys() & trained) - {"gb200", "gb300"}:  # asked for, these can be bought
        try:
            totals.append(buy(tables, on=chip, **options).best.total_usd)
        except NoPlanError:
            continue
    assert plan.best.total_usd == pytest.approx(min(totals))


def test_images_are_sized_as_serving_sizes_them(tmp_path):
    asked = {"image_size": "1024x1024", "steps": 4, "rate": 4, "latency": "3s"}
    plan = buy(
        {"serve": {"model": "flux.1-schnell", **asked, "growth": "100%"}}, on="h100", years=2
    )
    fleets = (
        podwright.plan_serving("flux.1-schnell", "h100", **asked | {"rate": rate}).best.chips
        for rate in (4, 8)
    )
    assert plan.best.workloads[0].chips_by_year == tuple(fleets)
    assert 0.5 <= plan.chance < 1
    assert "Flux" in podwright.export(*plan.save(tmp_path)).text


def test_the_chance_of_a_plan_with_an_api_says_what_it_leaves_out():
    plan = buy({"serve": CHAT | {"rate": 1, "private": False}, "train": TRAIN}, on="h100", years=2)
    page = document_of(plan)
    assert "the targets that no API takes over" in page.how_sure[0]
    assert "What owning it all would take" in [getattr(each, "title", "") for each in page.details]
    assert len({(each.way_out, each.usd) for each in plan.risks}) == len(plan.risks)


def test_a_replacement_is_capital_and_keeps_to_its_limit():
    server_usd = 8 * podwright.prices("h100").chips[0].costing.ownership.purchase.usd.value
    tables, options = {"train": TRAIN | OWNED}, {"on": "h100", "years": 4, "lifetime": 3}
    best = buy(tables, **options).best
    assert best.capex_usd == pytest.approx(4 / 3 * server_usd)
    assert best.cumulative_usd[0] == server_usd
    with pytest.raises(NoPlanError, match="capex"):
        buy(tables, capex=1.2 * server_usd, **options)
