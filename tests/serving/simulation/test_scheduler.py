from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from podwright.serving.cost.step import Step
from podwright.serving.simulation.cache import Cache
from podwright.serving.simulation.requests import Requests, all_at_once
from podwright.serving.simulation.rules import Rules
from podwright.serving.simulation.scheduler import serve
from tests.serving.naive import Naive

ROOMY = Rules(cache=Cache(blocks=10**7), max_batch=64, max_batch_tokens=512, max_chunk_tokens=512)


def timer(context_s):
    """Linear in the context, so that a run of steps costs exactly as many of its middle one."""

    def step_s(sizes):
        step = Step(*sizes)
        decoding_s = step.decodes * (1.1e-3 + step.context * context_s)
        prompts_s = step.prompts * 7e-4 + step.prompt_tokens * (
            1.3e-4 + step.position * context_s / 30
        )
        return np.pi / 300 + decoding_s + prompts_s

    return step_s


def conversations(rng, users, outputs):
    """Each prompt has a system prompt, all of its user's earlier text, and some more."""
    inputs, history = [], [32] * users
    for number, answer in enumerate(outputs):
        inputs.append(history[number % users] + int(rng.integers(16, 40)))
        history[number % users] = inputs[-1] + answer
    return Requests(
        arrival_s=np.zeros(len(outputs)),
        input_tokens=np.array(inputs),
        output_tokens=outputs,
        users=min(users, len(outputs)),
        chained=True,
        turn_s=rng.choice([0, 0.3]),
        prefixes=tuple((0, 1 + number % users) for number in range(len(outputs))),
        prefix_piece_tokens=2**40,
        common_tokens=32,
        continues=True,
    )


def random_case(seed):
    rng = np.random.default_rng(seed)

    def chance(share):
        return bool(rng.random() < share)

    count, users = int(rng.integers(1, 24)), int(rng.integers(1, 8)) if chance(0.35) else None
    inputs, outputs = rng.integers(1, 100, count), rng.integers(1, rng.choice([3, 70, 70]), count)
    families, piece = rng.integers(0, 3, count).tolist(), int(rng.choice([16, 32]))
    prefixes = tuple(
        tuple(100 * family + at for at in range(rng.integers(0, tokens // piece + 1)))
        for family, tokens in zip(families, inputs, strict=True)
    )
    gaps_s = rng.exponential(rng.choice([0.01, 0.1, 0.6]), count)
    requests = Requests(
        arrival_s=np.zeros(count) if users else np.cumsum(gaps_s),
        input_tokens=inputs,
        output_tokens=outputs,
        users=users,
        prefixes=prefixes if chance(0.4) else None,
        prefix_piece_tokens=piece,
    )
    if users and chance(0.6):
        requests = conversations(rng, users, outputs)
        inputs = requests.input_tokens
    query_len, pace = (4, rng.uniform(1, 4)) if chance(0.25) else (1, 1)
    windows = ((int(rng.integers(8, 90)), rng.choice([0.5, 1, 5])),) if chance(0.3) else ()
    windows = () if requests.prefixes else windows
    host = int(rng.choice([0, 0, 6, 200]))
    cache = Cache(blocks=0, grows=not windows or chance(0.7), windows=windows, host_blocks=host)
    least = cache.request_blocks(int(max(inputs + outputs)) + query_len - 1)
    budget = int(rng.choice([query_len, 9, 40, 400]))
    rules = Rules(
        cache=replace(cache, blocks=int(least * rng.choice([1, 1.5, 2.5, 30]))),
        max_batch=min(int(rng.choice([1, 3, 8, 64])), budget // query_len),
        max_batch_tokens=budget,
        max_chunk_tokens=max(budget // int(rng.choice([1, 1, 4])), 1),
        mixes_prefill=chance(0.7),
        reserves_cache=chance(0.25),
        schedules_ahead=chance(0.4),
        query_len=query_len,
        tokens_per_step=pace,
        receives_prefills=chance(0.2),
    )
    # Otherwise the middle step is only close: drafts gain whole tokens, and the last step's start
    # is taken from the mean.
    exact = pace == 1 and not rules.schedules_ahead
    # With steps all alike, a user who thinks could come back just as one starts.
    requests = replace(requests, turn_s=requests.turn_s * exact)
    return requests, rules, timer(3e-5 * exact)


def compare(seeds):
    seen = Counter()
    for seed in seeds:
        requests, rules, step_s = random_case(seed)
        ours, naive = serve(requests, rules, step_s, logged=True), Naive(requests, rules, step_s)
        times = np.stack([ours.requests.arrival_s, ours.first_token_s, ours.finish_s], axis=1)
        expected = [(r.arrival_s, r.first_token_s, r.finish_s) for r in naive.all]
        np.testing.assert_allclose(times, expected, rtol=1e-9, err_msg=f"seed {seed}")
        for name in ("steps", "decoded", "preemptions", "reused_tokens", "peak_blocks"):
            assert getattr(ours, name) == getattr(naive, name), (seed, name)
        assert ours.busy_s == pytest.approx(naive.busy_s)
        assert ours.loaded_tokens.tolist() == [r.loaded for r in naive.all], seed
        for step, *_, blocks in ours.stretches:
            assert blocks <= rules.cache.blocks, seed
            assert step.decodes + step.prompts <= rules.max_batch, seed
            tokens = step.decodes * rules.query_len + step.prompt_tokens
            assert tokens <= rules.max_batch_tokens, seed
        seen.update(preempted=ours.preemptions > 0, reused=ours.reused_tokens > 0)
        seen.update(evicted=naive.evicted > 0, loaded=bool(ours.loaded_tokens.any()))
        seen.update(chained=requests.chained)
    return seen


def test_it_gives_the_times_of_a_scheduler_that_takes_every_step():
    seen = compare(range(250))
    assert min(seen[each] for each in ("preempted", "reused", "evicted", "loaded", "chained")) >= 10


@pytest.mark.slow
def test_it_gives_those_times_on_many_more_loads():
    assert compare(range(250, 3000))["preempted"] > 200


def poisson(rate, outputs, rng):
    arrival_s = np.cumsum(rng.exponential(1 / rate, len(outputs)))
    return Requests(arrival_s=arrival_s, input_tokens=np.ones_like(outputs), output_tokens=outputs)


@pytest.mark.parametrize("lengths", [(10,), (1, 4, 25)], ids=["M/D/1", "M/G/1"])
def test_one_request_at_a_time_waits_as_pollaczek_and_khinchine_say(lengths):
    rng, rate = np.random.default_rng(0), 4
    requests = poisson(rate, rng.choice(lengths, 12_000), rng)
    served = serve(requests, replace(ROOMY, max_batch=1), lambda _: 0.01)
    service_s = 0.01 * np.array(lengths)
    wait_s = rate * np.mean(service_s**2) / (2 * (1 - rate * service_s.mean()))
    assert served.ttft_s.mean() - 0.01 == pytest.approx(wait_s, rel=0.07)
    # Lindley's recursion gives each wait exactly.
    free_s = 0
    for arrival_s, tokens in zip(requests.arrival_s, requests.output_tokens, strict=True):
        free_s = max(free_s, arrival_s) + 0.01 * tokens
    assert served.finish_s[-1] == pytest.approx(free_s)


@pytest.mark.parametrize("ahead", [False, True])
def test_without_limits_it_is_a_queue_with_endless_servers(ahead):
    """M/D/infinity: a request waits only for a step's start, and those inside are Poisson."""
    requests = poisson(20, np.full(5000, 50), np.random.default_rng(1))
    served = serve(requests, replace(ROOMY, schedules_ahead=ahead), lambda _: 0.01)
    assert served.ttft_s.mean() == pytest.approx(0.015 + 0.01 * ahead, rel=0.01)
    assert served.tpot_s == pytest.approx(0.01)
    at_s = np.linspace(2, requests.arrival_s[-1], 5000)
    inside = np.searchsorted(requests.arrival_s, at_s) - np.searchsorted(served.finish_s, at_s)
    assert inside.mean() == pytest.approx(20 * (0.505 + 0.01 * ahead), rel=0.04)
    assert inside.var() == pytest.approx(inside.mean(), rel=0.15)


def test_littles_law_holds_for_the_running_requests_and_for_a_closed_loop():
    rng = np.random.default_rng(2)
    requests = replace(
        poisson(1, rng.integers(2, 60, 1500), rng), arrival_s=np.zeros(1500), users=9
    )
    served = serve(requests, ROOMY, timer(1e-5), logged=True)
    ends_s = np.array([stretch.end_s for stretch in served.stretches])
    running = np.array([stretch.step.decodes for stretch in served.stretches])
    decoding_s = np.sum(served.finish_s - served.first_token_s)
    assert running @ np.diff(ends_s, prepend=0) == pytest.approx(decoding_s, rel=1e-5)
    stay_s = np.mean(served.finish_s - served.requests.arrival_s)
    assert 1500 / served.finish_s.max() * stay_s == pytest.approx(9, rel=0.01)
    assert served.decoded == np.sum(requests.output_tokens - 1)


def test_an_arrival_is_seen_within_a_step_however_the_steps_have_slowed():
    requests = replace(all_at_once(2, 1, 4000), arrival_s=np.array([0, 30.0]))
    served = serve(requests, ROOMY, lambda step: 0.01 + 1e-6 * Step(*step).context)
    assert served.ttft_s[1] < 2 * 0.013


@pytest.mark.parametrize("reserves", [False, True])
@pytest.mark.parametrize(("prompt", "answer"), [(31, 1), (1, 31), (30, 2), (16, 16), (1, 1)])
@pytest.mark.parametrize("budget", [1, 512])
def test_requests_that_just_fit_end_within_the_cache(prompt, answer, budget, reserves):
    rules = Rules(
        cache=Cache(blocks=2),
        max_batch=min(budget, 4),
        max_batch_tokens=budget,
        max_chunk_tokens=budget,
        reserves_cache=reserves,
    )
    served = serve(all_at_once(5, prompt, answer), rules, lambda _: 1.0)
    assert np.all((served.first_token_s > 0) & (served.first_token_s <= served.finish_s))
    assert served.peak_blocks <= 2
    assert np.all(np.isnan(served.tpot_s) == (answer == 1))
    if budget == 1:
        assert served.finish_s.max() == 5 * (prompt + answer - 1)


def test_no_requests_take_no_time():
    assert serve(all_at_once(0, 1, 1), ROOMY, lambda _: 1.0).busy_s == 0


def test_a_draft_gains_its_expected_tokens_a_step():
    rules = replace(ROOMY, query_len=4, tokens_per_step=2.533)
    served = serve(all_at_once(3, 10, 2001), rules, lambda _: 1.0)
    assert served.tpot_s == pytest.approx(1 / 2.533, rel=2e-3)
