import numpy as np
import pytest

from podwright import plan_rl
from podwright.rl import rollout
from podwright.rl.episodes import Episodes, long_tailed
from podwright.rl.rollout import Rollouts, requests_of
from podwright.serving.simulation.scheduler import serve


def episodes(mean=300, limit=2000, **more):
    quantiles = long_tailed(mean, limit, 0.8)
    sizes = {"input_tokens": 96, "max_input_tokens": 96, "max_output_tokens": limit}
    return Episodes(output_quantiles=quantiles, **sizes, **more)


@pytest.fixture(scope="module")
def small():
    step = {"prompts": 64, "input_tokens": 96, "output_tokens": 300, "max_output_tokens": 2000}
    found = plan_rl("llama-3.2-1b", "4xh100", placement="colocated", rollout_tp=1, **step)
    return found.question, found.best.priced


@pytest.mark.parametrize(("mean", "limit"), [(1, 1), (20, 16384), (3200, 4096), (512, 512)])
def test_lengths_keep_their_mean_and_their_limit(mean, limit):
    drawn = episodes(mean, limit).outputs(500, 500)
    assert drawn.mean() == pytest.approx(mean, rel=0.01)
    assert 1 <= drawn.min() <= drawn.max() <= limit


def test_of_thousands_of_answers_one_reaches_the_limit():
    far = episodes(500, 16384)
    assert far.outputs(256, 4096).max() == 16384
    assert far.outputs(256, 256).max() < 4096


def test_turns_add_up_to_the_sample():
    requests = requests_of(episodes(turns=3, tool_tokens=10), 40, 4, 40)
    written = requests.output_tokens.reshape(3, 40)
    assert written.sum() == episodes().outputs(40, 40).sum()
    assert (requests.input_tokens[-40:] == 96 + 20 + written[:2].sum(axis=0)).all()


def test_a_group_computes_its_prompt_once(small):
    server = small[1].server
    served = serve(requests_of(episodes(), 64, 8, 64), server.rules, server.step_s)
    assert served.reused_tokens == 8 * 7 * (95 - 95 % server.rules.cache.block_tokens)


def test_one_replica_stands_for_the_last_of_all_under_random_lengths(small):
    question, priced = small
    server, rng, ends_s = priced.server, np.random.default_rng(0), []
    lengths = np.array(question.job.episodes.output_quantiles)
    for _ in range(8):
        usual = requests_of(question.job.episodes, 128, 8, 512)
        drawn = (
            type(usual)(**vars(usual) | {"output_tokens": rng.choice(lengths, 128)}) for _ in "1234"
        )
        ends_s.append(
            max(serve(each, server.rules, server.step_s).finish_s.max() for each in drawn)
        )
    assert priced.work.generation_s == pytest.approx(np.mean(ends_s), rel=0.1)


def test_a_long_queue_is_extended_as_it_would_be_simulated(small, monkeypatch):
    question, priced = small
    layout = priced.layout.rollout
    whole_s = Rollouts(question.job, question.profile).time_s(layout, 1, staleness=8)
    monkeypatch.setattr(rollout, "_MOST_SIMULATED", 2048)
    extended_s = Rollouts(question.job, question.profile).time_s(layout, 1, staleness=8)
    assert extended_s != whole_s
    assert extended_s == pytest.approx(whole_s, rel=0.15)
