from dataclasses import replace
from itertools import count, pairwise

import pytest

from podwright.serving.search.frontier import frontier
from podwright.serving.search.sizing import candidates_of, cheapest
from podwright.serving.search.space import TOKEN_BUDGETS
from podwright.serving.search.trials import Trials
from podwright.serving.simulation import routing as dealing
from tests.serving.fleets import asked

SHORT = {"input_tokens": 1000, "output_tokens": 20}


def brute_force(servers, traffic):
    """Every layout and token budget, at each number of chips in turn."""
    trials = Trials(traffic)
    variants = [s.with_limits(s.limits.batch, budget) for s in servers for budget in TOKEN_BUDGETS]
    for chips in count(1):
        whole = (server for server in variants if chips % server.layout.chips == 0)
        if any(trials.pool(server, chips // server.layout.chips).suffices for server in whole):
            return chips
    raise AssertionError


@pytest.mark.parametrize(
    "question",
    [
        {"rate": 50, "ttft": "150ms", "tpot": "14ms"},
        pytest.param({"rate": 150, "tpot": "12ms"}, marks=pytest.mark.slow),
        pytest.param({"rate": 100, "ttft": "100ms"}, marks=pytest.mark.slow),
        pytest.param({"rate": 200}, marks=pytest.mark.slow),
        pytest.param({"concurrency": 60, "ttft": "300ms", "tpot": "20ms"}, marks=pytest.mark.slow),
    ],
)
def test_no_simulated_fleet_is_smaller(question, monkeypatch):
    monkeypatch.setattr(dealing, "LEAST_MEASURED", 50)
    monkeypatch.setattr(dealing, "TAIL_REQUESTS", 10)
    site, servers, traffic = asked(on="h100", **SHORT, **question)
    (found,) = cheapest(candidates_of(servers, site.pins, traffic), traffic, 1)
    assert found.suffices
    assert 1 < found.chips <= brute_force(servers, traffic)


def test_another_token_budget_than_the_engines_has_to_save_chips(monkeypatch):
    monkeypatch.setattr(dealing, "LEAST_MEASURED", 50)
    monkeypatch.setattr(dealing, "TAIL_REQUESTS", 10)
    lengths = {"input_tokens": 2000, "output_tokens": 50}
    site, servers, traffic = asked(on="h100", tp=1, rate=1, tpot="20ms", **lengths)
    (candidate,) = candidates_of(servers, site.pins, traffic)
    small_first = replace(candidate, server=candidate.budgets[0])
    (found,) = cheapest([small_first], traffic, 1)
    assert (found.chips, found.server.limits.tokens) == (1, servers[0].limits.tokens)


def degrees(model, on, **pins):
    _, servers, _ = asked(model, on, rate=1, **SHORT, **pins)
    return {(s.layout.tp, s.layout.pp, s.layout.ep) for s in servers}


def test_tp_divides_the_heads():
    assert degrees("qwen2.5-7b", "h100") == {(1, 1, 1), (2, 1, 1), (4, 1, 1)}  # 28 heads


def test_a_replica_on_tpus_is_a_legal_slice():
    assert {tp * pp for tp, pp, _ in degrees("llama-3-8b", "tpu-v5e")} == {1, 4, 8, 16, 32}


def test_pipelines_are_tried_only_where_engines_advise_them():
    assert (8, 2, 1) in degrees("llama-3-405b", "h100")
    assert (1, 3, 1) in degrees("llama-3-70b", "3xh100")
    assert (1, 4, 1) in degrees("llama-3-70b", "l40s")
    assert all(pp == 1 for _, pp, _ in degrees("llama-3-70b", "8xh100"))


def test_speed_costs_tokens():
    _, servers, traffic = asked(on="h100", rate=1, input_tokens=1000, output_tokens=500)
    points = frontier(servers, traffic.mix)
    assert len(points) > 3
    for slow, fast in pairwise(points):
        assert fast.state.tpot_s < slow.state.tpot_s
        assert fast.tokens_per_s_per_chip < slow.tokens_per_s_per_chip
