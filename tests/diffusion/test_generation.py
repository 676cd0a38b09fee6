"""`plan_serving` for diffusion models."""

import heapq
import json
import math
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

import podwright
from podwright import InputError, NoPlanError
from podwright.diffusion.fleet import Demand, replicas_needed, response_s
from podwright.diffusion.search import MARGIN, best_replica, layouts_of
from podwright.profile.diffusion import Split
from podwright.profile.profile import default_profile
from tests.cli.running import screen_of

WAN = {"image_size": "1280x720", "frames": 81, "steps": 50}


def test_a_clip_on_a_node_is_near_its_makers_figure():
    """Wan's own table has 288 s, and 29.9 GB with sharded weights."""
    found = podwright.plan_serving("wan2.1-t2v-14b", "8xh100", **WAN).to_dict()
    assert found["latency_s_range"][0] < 288 < found["latency_s_range"][1]
    assert found["fits"]
    assert sum(found["time_s"].values()) == pytest.approx(found["latency_s"])
    assert sum(found["memory_gib"].values()) == pytest.approx(found["peak_memory_gib"])
    hourly = 8 * found["price"]["usd_per_chip_hour"]
    assert found["usd_per_output"] == pytest.approx(hourly * found["latency_s"] / 3600)
    assert found["usd_per_video_second"] == pytest.approx(found["usd_per_output"] * 16 / 81)
    own = podwright.plan_serving("wan2.1-t2v-14b", "8xh100", stack="wan", shard_weights=True)
    assert own.peak_memory_gib == pytest.approx(29.9, rel=0.15)
    json.dumps(found, allow_nan=False)


def test_guidance_and_steps_multiply_only_the_denoiser():
    one, two = (
        podwright.plan_serving("wan2.1-t2v-1.3b", "1xh100", **options).best
        for options in ({"steps": 10, "guidance": "none"}, {"steps": 30})
    )
    assert two.time_s["attention"] == pytest.approx(6 * one.time_s["attention"])
    assert two.time_s["vae"] == one.time_s["vae"]


def test_a_small_card_offloads_and_tiles():
    found = podwright.plan_serving(
        "wan2.1-t2v-14b", "1xrtx-4090", image_size="1920x1088", frames=17
    )
    assert (found.fits, found.best.layout.offload, found.best.layout.tiled_vae) == (
        *(True, "parameters", True),
    )
    whole = podwright.plan_serving("flux.1-dev", "1xrtx-4090", offload="none")
    assert not whole.fits
    assert whole.best.memory_gib["weights"] == pytest.approx(31.438, rel=0.001)  # as measured
    with pytest.raises(InputError, match="does not fit"):
        whole.save("unwritten.json")


@pytest.mark.parametrize(("model", "on"), [("cogvideox-2b", "4xl4"), ("qwen-image", "4xa100-40gb")])
def test_the_search_finds_what_pricing_each_layout_alone_does(model, on):
    found = podwright.plan_serving(model, on, stack="generic").best.replica
    job, profile = found.job, default_profile()
    layouts = [each for each in layouts_of(job, 4, get_args(Split), {}) if not each.tiled_vae]
    alone = [best_replica(job, [each], profile) for each in layouts]
    assert {name for each in layouts for name, size in vars(each).items() if size == 2} == {
        *("ulysses", "ring", "cfg_parallel", "tp")
    }
    roomy = [each for each in alone if each.peak_bytes <= (1 - MARGIN) * job.capacity_bytes]
    assert found.latency_s == pytest.approx(min(each.latency_s for each in roomy))


@pytest.mark.parametrize(("replicas", "batch", "busy"), [(1, 1, 0.7), (6, 1, 0.85), (3, 4, 0.6)])
def test_the_queue_agrees_with_playing_each_request(replicas, batch, busy):
    rate = busy * replicas * batch / 2.0
    arrivals = np.random.default_rng(1).exponential(1 / rate, 60_000).cumsum().reshape(-1, batch)
    free, times = [0.0] * replicas, []
    for group in arrivals.tolist():
        done = max(heapq.heappop(free), group[-1]) + 2.0
        heapq.heappush(free, done)
        times += [done - each for each in group]
    expected = np.percentile(times, 90)
    assert response_s(2.0, batch, replicas, rate, 90) == pytest.approx(expected, rel=0.06)


def test_a_fleet_is_the_smallest_that_holds():
    count = replicas_needed(4, 1, Demand(rate_per_s=5, latency_s=4.5))
    assert response_s(4, 1, count, 6, 90) <= 4.5 < response_s(4, 1, count - 1, 6, 90)
    assert response_s(4, 1, 20, 5, 90) == math.inf
    assert replicas_needed(4, 8, Demand(rate_per_s=0.1, latency_s=4.5)) is None  # no batch fills


def test_a_target_that_one_chip_misses_takes_larger_replicas():
    asked = {"rate": 2, "compile": True}
    loose, tight = (
        podwright.plan_serving("flux.1-dev", "h100", latency=s, **asked) for s in ("9s", "3.5s")
    )
    assert loose.best.replica_chips == 1 < tight.best.replica_chips
    assert tight.best.response_s <= 3.5
    assert loose.best.usd_per_image < tight.best.usd_per_image
    with pytest.raises(NoPlanError, match="The fastest, of"):
        podwright.plan_serving("flux.1-dev", "h100", latency="0.2s")


def test_overload_is_an_answer():
    found = podwright.plan_serving("flux.1-dev", "2xh100", rate=1, latency="10s")
    assert (found.best.response_s, found.best.meets_latency) == (None, False)
    assert "overload" in screen_of(found)


@pytest.mark.slow
def test_the_catalog_gives_what_naming_each_measured_chip_does():
    asked = {"rate": 2, "latency": "5s"}
    found = podwright.plan_serving("flux.1-dev", "any", **asked)
    named = podwright.plan_serving("flux.1-dev", ["h100", "h200", "a100", "rtx-4090"], **asked)
    assert found.best == named.best
    assert not any(each.compile for each in found.options)
    assert "may be cheaper, but no run was measured" in " ".join(found.notes)
    assert podwright.export(found).to in ("diffusers", "xdit")
    assert len(screen_of(found, details=False).splitlines()) <= 24


def test_a_gpu_beside_a_tpu_compiles_too():
    found = podwright.plan_serving("flux.1-dev", ["1xh100", "1xtpu-v6e"], latency="9s")
    assert [each.compile for each in found.options] == [True, True]


def test_wans_own_code_shards_fp32_and_modulates_each_token():
    def memory_gib(model, **options):
        asked = {"stack": "wan", "tiled_vae": True, "ulysses": 4, "offload": "none"} | options
        return podwright.plan_serving(model, "4xh200", **asked).best.memory_gib

    older, newer = (
        memory_gib(model, shard_weights=True) for model in ("wan2.1-t2v-14b", "wan2.2-t2v-a14b")
    )
    denoiser_gib, stream_gib = 14.29e9 * 4 / 4 / 2**30, 75_600 / 4 * 5120 * 4 / 2**30
    narrower_blocks_gib = 2 * 14.05e9 / 40 * 2 / 2**30  # the two that are gathered
    assert newer["weights"] - older["weights"] == pytest.approx(
        denoiser_gib - narrower_blocks_gib, rel=0.01
    )
    assert newer["activations"] - older["activations"] == pytest.approx(13 * stream_gib, rel=0.01)


def test_a_language_model_is_served_without_this_package():
    script = (
        "import sys, podwright; podwright.plan_serving('gpt2', '1xl4'); "
        "print([name for name in sys.modules if name.startswith('podwright.diffusion.')])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == "['podwright.diffusion.options']"


def test_a_saved_plan_comes_back_and_can_be_changed(tmp_path):
    found = podwright.plan_serving("cogvideox-5b", "a100", rate="2/min", latency="90s", frames=25)
    found.save(path := tmp_path / "plan.json")
    again = podwright.plan_serving(plan=path).best
    assert (again.chips, again.layout) == (found.best.chips, found.best.layout)
    assert again.response_s == found.best.response_s
    moved = podwright.plan_serving(plan=path, on="h100")
    assert (moved.frames, moved.demand) == (25, found.demand)
    with pytest.raises(InputError, match="another kind of model"):
        podwright.plan_serving("gpt2", plan=path)
    assert len(screen_of(found, details=False).splitlines()) <= 24
    podwright.write_report(found, tmp_path / "page.html")


@pytest.mark.parametrize(
    ("model", "on", "options", "message"),
    [
        ("flux.1-dev", "h100", {"ttft": "1s"}, "is for language models"),
        ("flux.1-dev", "h100", {"kv_precision": "fp8"}, "is for language models"),
        ("gpt2", "h100", {"steps": 4}, "is no diffusion model"),
        ("gpt2", "h100", {"latency": "1s"}, "Its targets are"),
        ("flux.1-dev", "8xh100", {"ulysses": 5}, "does not divide the 24 heads"),
        ("flux.1-dev", "8xh100", {"ulysses": 3}, "must divide the chips"),
        ("flux.1-dev", "2xh100", {"cfg_parallel": 2}, "one pass"),
        ("flux.1-dev", "1xh100", {"shard_weights": True}, "No replica"),
        ("flux.1-dev", "2xh100", {"tp": 2, "stack": "xdit"}, "cannot launch"),
        ("flux.1-dev", "h100", {"percentile": 99}, "needs traffic"),
        ("flux.1-dev", "a100", {"attention": "flash3"}, "no kernel"),
        ("flux.1-dev", "tpu-v6e", {"stack": "xdit"}, "does not run on"),
        ("flux.1-dev", "tpu-v6e", {"offload": "idle"}, "Nothing can be offloaded"),
        ("flux.1-dev", "h100", {"stack": "wan"}, "only its own models"),
        ("flux.1-dev", "h100", {"stack": "vllm"}, "Unknown stack"),
        ("flux.1-dev", ["h100", "8xa100"], {}, "Give each one, or none"),
    ],
)
def test_bad_input(model, on, options, message):
    with pytest.raises(InputError, match=message):
        podwright.plan_serving(model, on, **options)
