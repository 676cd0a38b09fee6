from dataclasses import replace

import numpy as np
import pytest

from podwright.serving.search import balance
from podwright.serving.simulation import routing as dealing
from podwright.serving.simulation.replicas import capacity_requests_per_s, job_s, simulate
from podwright.serving.simulation.requests import Requests
from podwright.serving.simulation.scheduler import serve
from podwright.serving.traffic import Log
from tests.serving.fleets import asked, with_fixed_steps

ONE_STEP = {"input_tokens": 8, "output_tokens": 1, "length_spread": 0, "max_batch": 1}


def one_at_a_time(**traffic):
    _, (server,), found = asked(**ONE_STEP, **traffic)
    return with_fixed_steps(server, 0.1), found


def test_one_replica_waits_as_an_md1_queue_does():
    server, traffic = one_at_a_time(rate=5)
    outcome = simulate(server, 1, traffic)
    # Pollaczek and Khinchine: the wait is rho / (2 (1 - rho)) of the service time.
    assert outcome.ttft_s.mean() == pytest.approx(0.1 + 0.05, rel=0.05)
    assert outcome.busy == pytest.approx(0.5, rel=0.01)
    assert capacity_requests_per_s(server, 1, traffic) == pytest.approx(10)


def test_one_scheduler_stands_for_a_poisson_stream_dealt_in_turn():
    server, traffic = one_at_a_time(rate=24)
    arrival_s = np.cumsum(np.random.default_rng(1).exponential(1 / 24, 60_000))
    waits_s = []
    for turn in range(3):
        free_s = 0
        for time_s in arrival_s[turn::3]:
            free_s = max(free_s, time_s) + 0.1
            waits_s.append(free_s - time_s)
    assert simulate(server, 3, traffic).ttft_s.mean() == pytest.approx(np.mean(waits_s), rel=0.08)


def test_users_who_do_not_divide_evenly_all_count():
    server, traffic = one_at_a_time(concurrency=3)
    outcome = simulate(server, 2, traffic)
    assert outcome.requests_per_s == pytest.approx(20, rel=1e-4)
    # Half of all requests come from the user who has a replica alone.
    assert outcome.percentile_s(outcome.ttft_s, 49) == pytest.approx(0.1, rel=1e-4)
    assert outcome.percentile_s(outcome.ttft_s, 51) == pytest.approx(0.2, rel=1e-4)


def test_capacity_and_a_job_agree_with_a_long_run():
    _, (server,), traffic = asked(requests=3000, input_tokens=300, output_tokens=40, max_batch=48)
    long_s = serve(
        dealing.synthetic(traffic.load, 3000), server.rules, server.step_s
    ).finish_s.max()
    capacity = capacity_requests_per_s(server, 1, traffic)
    assert capacity == pytest.approx(3000 / long_s, rel=0.04)
    assert job_s(server, 1, traffic, capacity) == pytest.approx(long_s, rel=0.04)


def test_the_steady_state_is_close_and_on_the_fast_side():
    _, (server,), traffic = asked(rate=120, input_tokens=1000, output_tokens=100)
    state, outcome = balance.under(server, traffic, 8), simulate(server, 8, traffic)
    assert state.batch == pytest.approx(outcome.mean_batch, rel=0.1)
    assert 0.85 < state.tpot_s / outcome.percentile_s(outcome.tpot_s, 90) < 1.02
    assert state.ttft_s < outcome.percentile_s(outcome.ttft_s, 90) * 1.02


def log_of(arrival_s, prefixes=None):
    lengths = np.full(len(arrival_s), 2000)
    return Log(
        Requests(
            arrival_s=np.array(arrival_s, float),
            input_tokens=lengths,
            output_tokens=lengths // 500,
            prefixes=prefixes,
        )
    )


def test_a_conversation_returns_to_its_replica_and_a_system_prompt_binds_none():
    prefixes = tuple((0, 1 + n % 21, 100 + n % 21) for n in range(63))
    log = log_of(range(63), prefixes)
    hands = list(dealing.log_hands(log, 1, 4, whole=True))
    assert sorted(len(hand.rows) for hand in hands) == [15, 15, 15, 18]
    _, (server,), traffic = asked(rate=1, input_tokens=2000, output_tokens=4)
    outcome = simulate(server, 4, replace(traffic, log=log))
    # Two later turns of each find three pieces; first turns find one, but on a cold replica.
    assert outcome.reused_share == pytest.approx((42 * 3 + 21 - 4) * 512 / (63 * 2000))


def test_a_sample_of_a_long_log_holds_its_peak():
    gaps_s = np.ones(20_000)
    gaps_s[12_345:12_945] = 0.01
    log = log_of(np.cumsum(gaps_s))
    (hand,) = dealing.log_hands(log, log.requests_per_s, 1, whole=False)
    assert len(hand.rows) <= dealing.SAMPLE_REQUESTS * 1.01
    assert np.isin(np.arange(12_345, 12_945), hand.rows).sum() > 100
    assert log.peak_over_mean == pytest.approx(1194 / 600 / log.requests_per_s, rel=0.01)


def test_a_cache_crosses_the_network_at_its_speed():
    _, (server,), traffic = asked(rate=1, input_tokens=1000, output_tokens=2, network=8)
    prefill = replace(server, role="prefill")
    # Llama 3 8B keeps 128 KiB a token, and 8 Gbit/s is a gigabyte a second.
    assert prefill.transfer_s(1000) == pytest.approx(1000 * 2**17 / 1e9)
    assert capacity_requests_per_s(prefill, 1, traffic) == pytest.approx(1e9 / 1000 / 2**17)
