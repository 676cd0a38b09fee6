import pytest

from podwright import plan_serving
from podwright.base.errors import NoPlanError
from podwright.serving.measured.doubts import measured_chips
from podwright.serving.question.question import question_from
from podwright.serving.search.catalog import CHIPS_SHOWN, cheapest_sites
from tests.messages import raises

CHAT = {"input_tokens": 1000, "output_tokens": 30}


def searched(*also, **options):
    question = question_from("llama-3-8b", ["any", *also], None, None, options)
    return [site.cluster.chip.key for site in question.sites]


def test_only_chips_with_a_price_of_today_are_searched_unasked():
    assert {"h100-sxm", "l4", "tpu-v6e"} <= set(searched())
    assert not {"h800", "rubin", "tpu-v2", "tpu-v1"} & set(searched())
    assert "h800" in searched("h800")
    assert "rubin" in searched(price=["rubin=9"])


@pytest.mark.parametrize(
    "question",
    [
        {"rate": 30, "ttft": "500ms", "tpot": "30ms", "provider": "Lambda"},
        {"requests": "1M", "deadline": "5h", "provider": "Lambda"},
        pytest.param({"rate": 30, "ttft": "500ms", "tpot": "30ms"}, marks=pytest.mark.slow),
        pytest.param({"concurrency": 200, "tpot": "50ms"}, marks=pytest.mark.slow),
        pytest.param({"requests": "1M", "deadline": "5h"}, marks=pytest.mark.slow),
    ],
)
def test_the_screen_loses_no_chip_that_would_win(question):
    costs = {}
    for chip in searched(provider=question["provider"]) if "provider" in question else searched():
        try:
            best = plan_serving("llama-3-8b", chip, **question, **CHAT).options[0]
        except NoPlanError:
            continue
        if best.replica.server.layout.chips <= 16:
            costs[chip] = best.cost_usd or best.usd_per_hour
    options = plan_serving("llama-3-8b", "any", **question, **CHAT).options
    found = [option.cost_usd or option.usd_per_hour for option in options]
    assert found[:CHIPS_SHOWN] == pytest.approx(sorted(costs.values())[:CHIPS_SHOWN], rel=0.01)
    measured = next(option for option in options if option.chip_is_measured)
    least = min(cost for chip, cost in costs.items() if chip in measured_chips())
    assert costs[measured.chip] == pytest.approx(least, rel=0.01)
    assert found == pytest.approx([costs[option.chip] for option in options], rel=0.01)


def test_the_cheapest_measured_chip_follows_cheaper_ones_that_are_not():
    prices, tried = {f"chip {price}": price for price in range(1, 10)}, []

    def attempt(site, _most_chips):
        tried.append(site)
        return 1, None

    found = cheapest_sites(prices, lambda _: iter([1]), attempt, {"chip 8", "chip 9"})
    assert list(found) == tried == [*list(prices)[:CHIPS_SHOWN], "chip 8"]


def test_without_traffic_the_cheapest_chips_that_hold_it_come_first():
    answer = plan_serving("llama-3-8b", "any", price=["h200=0.001"])
    prices = {each.chip.key: each.usd_per_chip_hour for each in answer.costings}
    costs = [fit.chips * prices[fit.chip] for fit in answer.fitted if fit.fits]
    assert (answer.replica.chip, len(costs), costs) == ("h200", CHIPS_SHOWN, sorted(costs))


def test_a_target_that_no_chip_meets_is_named():
    with raises(NoPlanError, match=r"No chip of the catalog.*--tpot 0.1ms"):
        plan_serving("llama-3-8b", "any", rate=1, tpot="0.1ms", provider="Lambda", **CHAT)
