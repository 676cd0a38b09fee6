import json
from dataclasses import replace
from itertools import product

import pytest

from podwright import plan_rl
from podwright.base.errors import InputError, NoPlanError
from podwright.base.plans import read_plan
from podwright.hardware.load import load_cluster
from podwright.model.counts import parameters
from podwright.model.load import load_model
from podwright.profile.profile import default_profile
from podwright.report.rl.timeline import spans_of
from podwright.rl.job import RlLayout, RolloutLayout
from podwright.rl.passes import trainer_job
from podwright.rl.plan_file import SavedRlPlan
from podwright.rl.planning import best_step
from podwright.rl.pricing import pools_of, price
from podwright.rl.question import question_from
from podwright.rl.rollout import Rollouts
from podwright.rl.search import COLOCATED_SHARES, OWN_SHARE, Search
from podwright.training.search.space import enumerate_layouts
from tests.messages import raises

STEP = {"prompts": 16, "group": 4, "input_tokens": 100}
STEP |= {"output_tokens": 300, "max_output_tokens": 1000}
PINNED = {"placement": "colocated", "rollout_tp": 1, "micro_tokens": 8192}


def plans(model="llama-3.2-1b", on="2xh100", **options):
    return plan_rl(model, on, **STEP | options)


def every_layout(question):
    job = question.job
    search = Search(job, question.pins, question.profile, question.margin)
    for split, budget in product(search.splits(), search.budgets()):
        generating, training = pools_of(job, split)
        pins = {"micro_batch": 1, "vpp": 1}
        rows = enumerate_layouts(trainer_job(job, training, budget), pins, (), must_launch=True)
        for row, tp, share, offload in product(
            range(len(rows)),
            [tp for tp in (1, 2) if generating % tp == 0],
            [OWN_SHARE] if split else COLOCATED_SHARES,
            [False] if split else [False, True],
        ):
            yield RlLayout(
                rollout_chips=split,
                rollout=RolloutLayout(tp=tp, memory_share=share),
                trainer=rows.row(row),
                micro_tokens=budget,
                idle_offload=offload,
            )


@pytest.mark.parametrize(
    ("model", "on", "options"),
    [
        ("llama-3.2-3b", "2xa100-40gb", {"micro_tokens": 4096, "cp": 1, "recompute": "full"}),
        pytest.param("llama-3.2-1b", "3xl4", {"staleness": 1}, marks=pytest.mark.slow),
        pytest.param("llama-3.2-3b", "2xh100", {"method": "ppo"}, marks=pytest.mark.slow),
    ],
)
def test_the_search_finds_what_brute_force_does(model, on, options):
    found = plans(model, on, **options)
    question = found.question
    rollouts, usable_gib = Rollouts(question.job, question.profile), 0.95 * found.best.capacity_gib
    layouts = [each for each in every_layout(question) if each.trainer.cp <= options.get("cp", 9)]
    layouts = [
        e for e in layouts if e.trainer.recompute == options.get("recompute", e.trainer.recompute)
    ]
    priced = [price(question.job, each, question.profile, rollouts) for each in layouts]
    fitting = [
        each.step_s for each in priced if each.holds and each.peak_bytes <= usable_gib * 2**30
    ]
    assert 0 < len(fitting) < len(priced)
    assert min(fitting) <= found.best.step_time_s <= 1.02 * min(fitting)
    quick = best_step(question)
    assert quick.layout == found.best.priced.layout
    assert quick.step_time_s_range == pytest.approx(found.best.step_time_s_range)


@pytest.mark.parametrize(
    ("model", "on", "stack"),
    [
        ("llama-3.2-1b", "2xh100", "verl"),
        ("llama-3.2-1b", "1xl40s", "trl"),
        ("llama-3.2-1b", "2xv100-32gb", "generic"),
        pytest.param("qwen3-30b-a3b", "8xh200", "verl", marks=pytest.mark.slow),
    ],
)
def test_the_printed_layout_gives_the_plan_again(model, on, stack):
    first = plans(model, on, stack=stack, placement="colocated").best
    assert plans(model, on, stack=stack, **first.layout).best.to_dict() == first.to_dict()


@pytest.mark.parametrize("staleness", [0, 1])
def test_no_split_that_is_ruled_out_is_among_the_best(staleness):
    options = STEP | {"prompts": 45, "micro_tokens": 4096, "cp": 1, "recompute": "full"}
    model, cluster = load_model("llama-3.2-1b"), load_cluster("6xh100")
    question = question_from(model, cluster, options, default_profile())
    search = Search(question.job, question.pins, question.profile, question.margin)
    assert search.best_splits(staleness, 2) == search.best_splits(staleness, 99)[:2]


def test_no_pass_beats_the_chips_peak():
    found = plans("llama-3-8b", "8xh100", prompts=512, **PINNED)
    forward_s = 2 * parameters(load_model("llama-3-8b")) * found.tokens / (8 * 989e12)
    assert 0.2 < forward_s / found.best.time_s["logprobs"] < 0.7
    assert 0.2 < 3 * forward_s / found.best.time_s["update"] < 0.7


def test_each_part_of_a_run_has_its_effect():
    usual = plans(**PINNED).best.time_s
    assert "reference" not in plans(reference=False, **PINNED).best.time_s
    assert {"values", "critic_update"} <= plans(method="ppo", **PINNED).best.time_s.keys()
    assert "values" in plans(reward_model="llama-3.2-3b", **PINNED).best.time_s
    assert plans(reward_time="20s", **PINNED).best.time_s["rewards"] == usual["rewards"] + 20
    assert plans(eager=True, **PINNED).best.time_s["generation"] > 1.2 * usual["generation"]
    assert plans(minibatch=8, **PINNED).best.time_s["update"] > usual["update"]
    tools = plans(turns=4, tool_time="5s", tool_tokens=50, **PINNED).best.time_s
    assert 15 < tools["generation"] - usual["generation"] < 20
    assert tools["update"] > usual["update"]


def test_generation_waits_for_the_longest_answer():
    even, tailed = (plans(max_output_tokens=limit, **PINNED).best for limit in (300, 1200))
    assert tailed.tail_s > 2 * even.tail_s
    assert tailed.priced.work.generation_s > 3 * even.priced.work.generation_s


def test_graphs_gain_nothing_where_the_chip_sets_the_pace():
    busy = {"prompts": 64, "input_tokens": 8000, "output_tokens": 20, "max_output_tokens": 20}
    busy |= PINNED | {"micro_tokens": 16384, "rollout_memory": 0.5, "recompute": "full"}
    graphed, eager = (plans(on="1xl40s", eager=on, **busy).best.time_s for on in (False, True))
    assert graphed["generation"] <= eager["generation"] < 1.1 * graphed["generation"]


def test_the_host_must_hold_what_waits_there():
    idle = PINNED | {"offload": "idle", "recompute": "full", "cp": 1, "fsdp_group": 2}
    # Each parameter has 12 bytes of state, and 2 in the reference.
    need_gib = 14 * parameters(load_model("llama-3.2-1b")) / 2**30
    assert plans(host_memory="64GiB", **idle).best.host_gib == pytest.approx(need_gib, rel=0.15)
    with pytest.raises(NoPlanError, match="on a host of 8") as caught:
        plans(host_memory="8GiB", **idle)
    (remedy,) = (each for each in caught.value.details["remedies"] if [*each] == ["host_memory"])
    assert plans(**idle | remedy).best.fits


def test_what_changes_learning_is_only_offered():
    found = plans("llama-3-8b", "16xh100", prompts=64, group=32, max_output_tokens=4000)
    assert found.question.job.staleness == 0
    offer = next(each for each in found.changes if each.options == {"staleness": 1})
    ahead = plans(
        "llama-3-8b", "16xh100", prompts=64, group=32, max_output_tokens=4000, staleness=1
    )
    assert ahead.best.step_time_s == pytest.approx(offer.step_time_s)
    assert all(each.effect for each in found.changes)
    for plan in (found.best, ahead.best):
        end_s = max(span.start_s + span.length_s for span in spans_of(plan))
        assert end_s == pytest.approx(plan.step_time_s)


def test_lengths_may_come_from_a_table(tmp_path):
    rows = "".join(f"90;{length}\n" for length in [200] * 60 + [900] * 10)
    (tmp_path / "log.csv").write_text(f"Step 7\n\nPrompt length;Response length\n{rows}")
    found = plan_rl("llama-3.2-1b", "2xh100", prompts=16, lengths=tmp_path / "log.csv", **PINNED)
    assert found.tokens == 16 * 8 * (90 + 300)
    assert found.question.job.episodes.max_output_tokens == 900
    assert {"max_output_tokens": 450} in [each.options for each in found.changes]


def test_a_plan_is_saved_whole(tmp_path):
    found = plans(steps=100, price=2, **PINNED)
    assert found.best.cost_usd == pytest.approx(100 * found.best.step_time_s / 3600 * 2 * 2)
    found.save(path := tmp_path / "rl.json")
    assert replace(read_plan(path, SavedRlPlan), answer={}) == replace(found.as_saved(), answer={})
    assert json.loads(path.read_text())["version"] == 1


def test_each_remedy_fits():
    with pytest.raises(NoPlanError, match="does not fit") as caught:
        plans("llama-3-8b", "1xh100", micro_tokens=2048)
    remedies = caught.value.details["remedies"]
    assert {"lora": 32} in remedies
    for remedy in remedies:
        assert plans("llama-3-8b", **{"on": "1xh100", "micro_tokens": 2048} | remedy).best.fits


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output_tokens": 2000}, "above its limit of 1,000"),
        ({"max_output_tokens": "128k"}, "has a context of 131,072"),
        ({"minibatch": 24}, "does not divide a step's 64"),
        ({"on": "4xh100", "rollout_chips": 1, "cp": 1}, "3 ranks cannot share a mini-batch of 64"),
        ({"on": "1xh100", "staleness": 1}, "none is left to train"),
        ({"staleness": 1, "placement": "colocated"}, "needs a pool that only generates"),
        ({"stack": "trl", "method": "ppo"}, "trl is not priced with"),
        ({"tool_time": "2s"}, "Add --turns"),
        ({"micro_tokens": 512}, "cannot hold a sample"),
        ({"on": "4xtpu-v5p"}, "run on GPUs"),
        ({"on": "1xm3-ultra"}, "not on m3-ultra"),
        ({"rollout_ep": 2}, "Leave --rollout-ep out"),
        ({"trainer": "megatron", "fsdp_group": 2}, "is for FSDP"),
        ({"group": 1}, "2 or more"),
    ],
)
def test_refusals(options, cause):
    with raises(InputError, match=cause):
        plans(**options)


def test_the_range_of_dollars_is_at_the_quoted_price_as_for_a_campaign():
    lengths = {"input_tokens": 64, "output_tokens": 64, "max_output_tokens": 128}
    found = plan_rl("smollm2-135m", "1xh100", prompts=8, steps=1000, **lengths)
    usd_a_day = 24 * found.price.usd_per_chip_hour
    low, high = (days * usd_a_day for days in found.best.days_range)
    assert found.best.cost_usd_range_at_quoted_price == pytest.approx((low, high))
    assert found.best.cost_usd_range[1] > high
