import json
from collections import defaultdict
from functools import cache
from itertools import pairwise

import pytest

import podwright
from podwright.training.timeline import step as timeline
from podwright.training.timeline import trace
from podwright.training.timeline.step import step_timeline

SMALL = {"seq_len": 2048, "batch": 32, "micro_batch": 1, "recompute": "selective", "zero": 1}
PIPELINES = {
    f"{schedule}-{vpp}": ("llama-3-8b", "16xh100", SMALL | {"tp": 2, "pp": 4, "vpp": vpp} | named)
    for schedule, vpps in {
        "1f1b": [1],
        "gpipe": [1, 2],
        "interleaved": [2, 3],
        "zero-bubble": [1, 2],
        "dualpipe": [1, 2],
    }.items()
    for vpp in vpps
    for named in [{"schedule": schedule}]
}
CASES = PIPELINES | {
    "few": ("llama-3-8b", "8xh100", SMALL | {"batch": 3, "pp": 8, "schedule": "zero-bubble"}),
    "plain": ("llama-3-8b", "8xh100", SMALL | {"pp": 4, "stack": "torchtitan"}),
    "zero-3": ("llama-3-8b", "16xh100", SMALL | {"zero": 3, "cp": 2}),
    "experts": ("mixtral-8x7b", "32xh100", SMALL | {"pp": 2, "ep": 8, "batch": 64}),
    "offload": ("llama-3-8b", "1xh100", SMALL | {"offload": "optimizer+activations"}),
    "lora": ("llama-3-8b", "1xh100", SMALL | {"lora": 16}),
    "torus": ("llama-3-8b", "64xtpu-v5p", {"seq_len": 2048, "batch": 64, "tp": 4}),
}


@cache
def estimate_of(case, **changes):
    model, on, options = CASES[case]
    return podwright.estimate(model, on, **options | changes)


@pytest.fixture(params=[False, True], ids=["whole", "condensed"])
def traced(request, case, monkeypatch):
    if request.param:
        monkeypatch.setattr(timeline, "MOST_PASSES", 8)
    estimate = estimate_of(case)
    content = json.loads(json.dumps(trace.step_trace(estimate), allow_nan=False))
    slices = [event for event in content["traceEvents"] if event["ph"] == "X"]
    return estimate, content["otherData"], slices


def end_us(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("case", CASES)
def test_it_adds_up_to_the_estimate(traced):
    estimate, about, slices = traced
    sums_s = defaultdict(lambda: dict.fromkeys(estimate.time_s, 0))
    for event in slices:
        if event["cat"] == "part":
            sums_s[event["pid"]][event["name"]] += event["dur"] / 1e6
    assert sums_s[about["slowest_pid"]] == pytest.approx(estimate.time_s, abs=5e-6)
    assert max(map(end_us, slices)) / 1e6 == pytest.approx(estimate.step_time_s, abs=1e-7)
    ranks_s = [sum(parts.values()) for parts in sums_s.values()]
    assert ranks_s == pytest.approx([estimate.step_time_s] * estimate.layout.pp, abs=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_nothing_overlaps_on_a_stream_and_each_pass_follows_its_input(traced):
    estimate, about, slices = traced
    streams = defaultdict(list)
    for event in slices:
        streams[event["pid"], event["tid"]].append(event)
    for stream in streams.values():
        assert all(end_us(first) <= then["ts"] for first, then in pairwise(stream))

    chains = defaultdict(dict)
    for event in slices:
        if "stage" in (args := event.get("args", {})):
            name = event["name"].replace("input gradient", "backward")
            chains[args["micro_batch"]][name, args["stage"]] = event
    stages = range(estimate.layout.pp * estimate.layout.vpp)
    for passes in chains.values():
        chain = [passes["forward", stage] for stage in stages]
        chain += [passes["backward", stage] for stage in reversed(stages)]
        weights = [(passes["backward", s], passes.get(("weight gradient", s))) for s in stages]
        for first, then in (*pairwise(chain), *weights):
            assert then is None or end_us(first) <= then["ts"] + 1 / 8
    left_out = estimate.micro_batches - len(chains)
    assert max(chains) == estimate.micro_batches - 1
    assert bool(left_out) == any(f"{left_out:,} of the" in note for note in about["notes"])


@pytest.mark.parametrize("case", ["1f1b-1", "gpipe-1"])
def test_a_schedule_whose_closed_form_is_exact_needs_no_adjustment(case):
    estimate = estimate_of(case)
    step = step_timeline(estimate)
    assert step.shortened < 0.01
    assert step.slack_s < 0.01 * estimate.step_time_s


def test_a_huge_step_stays_small_and_says_so():
    estimate = estimate_of("1f1b-1", batch=2**20)
    step = step_timeline(estimate)
    assert sum(map(len, step.ranks)) < 2 * timeline.MOST_PASSES
    assert step.ranks[0][-1].end_s == pytest.approx(estimate.step_time_s)
    assert step.condensed == 2**19 - timeline.MOST_PASSES // 8


def test_a_pipeline_too_deep_to_play_is_refused(tmp_path):
    model = tmp_path / "deep.toml"
    model.write_text("layers = 1024\nwidth = 256\nheads = 4\nmlp_width = 512\nvocabulary = 512\n")
    estimate = podwright.estimate(model, "512xh100", **SMALL | {"pp": 512, "batch": 512})
    with pytest.raises(podwright.InputError, match="Lower --pp"):
        trace.step_trace(estimate)
