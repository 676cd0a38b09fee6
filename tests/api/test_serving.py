import json
from pathlib import Path

import pytest

from podwright.api.serving import plan_serving
from podwright.base.errors import InputError, NoPlanError
from podwright.serving.plan_file import read_serving_plan
from podwright.serving.simulation import routing as dealing

CHAT = {"input_tokens": 1000, "output_tokens": 20}
FLEET = {"rate": 60, "ttft": "300ms", "tpot": "20ms", "tp": 1, **CHAT}
FIXTURE = Path(__file__).parent / "data" / "serving-plan-v1.json"


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(dealing, "LEAST_MEASURED", 50)
    monkeypatch.setattr(dealing, "TAIL_REQUESTS", 10)


def best(model="llama-3-8b", on="1xh100", **options):
    return plan_serving(model, on, **options).options[0]


def test_the_cache_is_what_the_weights_leave():
    low, high = (plan_serving("llama-3-8b", "1xh100", gpu_memory_utilization=u) for u in (0.8, 0.9))
    # 128 KiB a token.
    more = 0.1 * high.replica.capacity_gib * 2**13
    assert high.cache_tokens - low.cache_tokens == pytest.approx(more, abs=64)
    assert high.replica.users_at_context[8192] == high.cache_tokens // 8192


def test_each_cure_makes_it_fit():
    answer = plan_serving("llama-3-70b", "4xh100", tp=1)
    assert (answer.fits, answer.cache_tokens) == (False, 0)
    assert answer.replica.cures == ("--tp 4", "--precision fp8")
    assert plan_serving("llama-3-70b", "4xh100", tp=4).fits
    assert plan_serving("llama-3-70b", "4xh100", tp=1, precision="fp8").fits


def test_a_bare_chip_gets_the_fewest_that_hold_it():
    assert plan_serving("llama-3-70b", "h100").replica.chips == 2
    assert not plan_serving("llama-3-70b", "1xh100").fits


def test_a_cpu_serves_from_the_memory_that_is_given():
    assert plan_serving("llama-3-8b", "epyc-9654", memory=64).fits
    assert not plan_serving("llama-3-8b", "1xepyc-9654", memory="16GiB").fits


def test_concurrency_is_capped_by_the_cache_with_wide_layers_counted():
    lengths = {"input_tokens": 8000, "output_tokens": 200}
    option = best(on="1xl4", precision="int4", concurrency=40, **lengths)
    # Embedding and head stay in 16 bits: 1.05B of 8.03B parameters.
    weights_gib = (1.05e9 * 2 + 6.98e9 * (4 + 20 / 128) / 8) / 2**30
    assert option.replica.memory_gib["weights"] == pytest.approx(weights_gib, rel=0.01)
    assert option.mean_batch <= option.replica.cache_tokens / 8000 < 15
    assert option.verdict == "queues"


def test_ttft_under_load_is_far_above_idle():
    option = best(rate=0.9 * best(rate=1000, **CHAT).capacity_requests_per_s, **CHAT)
    assert option.ttft_ms > 3 * option.replica.idle_ttft_ms


def test_tpot_leaves_out_the_first_token():
    option = best(concurrency=1, input_tokens=8000, output_tokens=2, length_spread=0)
    assert option.tpot_ms == pytest.approx(option.replica.idle_tpot_ms, rel=0.01)
    assert option.tpot_ms < option.ttft_ms / 10
    assert best(concurrency=1, input_tokens=100, output_tokens=1).tpot_ms is None


@pytest.mark.parametrize("users", [1, 50])
def test_users_with_short_answers_wait_for_the_front_end_too(users):
    option = best(concurrency=users, input_tokens=100, output_tokens=1, length_spread=0)
    latency_s = option.ttft_percentiles_ms["p50"] / 1e3
    assert option.requests_per_s == pytest.approx(users / latency_s, rel=0.05)  # Little's law


def test_tp_1_with_ep_above_1_is_a_layout():
    option = best("qwen3-30b-a3b", "4xh100", tp=1, ep=4, max_batch=32, rate=5, **CHAT)
    assert option.replica.layout == {"tp": 1, "pp": 1, "ep": 4, "attention_dp": 4}
    assert option.verdict == "keeps up"


def test_overload_is_a_verdict_without_latencies():
    over = best(rate=1000, ttft="1h", **CHAT)
    assert (over.verdict, over.meets_targets) == ("overloaded", False)
    assert over.ttft_ms is over.tpot_ms is over.ttft_percentiles_ms is None
    assert best(rate=1.02 * over.capacity_requests_per_s, **CHAT).overloaded


def test_the_fleet_holds_with_headroom_and_one_chip_less_does_not():
    answer = plan_serving("llama-3-8b", "h100", price=2, **FLEET)
    option = answer.options[0]
    more = FLEET | {"rate": 72, "max_batch": option.replica.max_batch}
    more["max_batch_tokens"] = option.replica.max_batch_tokens
    assert best(on=f"{option.chips}xh100", **more).meets_targets
    assert not best(on=f"{option.chips - 1}xh100", **more).meets_targets
    assert option.chips_range[0] <= option.chips <= option.chips_at_slow_end
    assert option.usd_per_million_tokens == pytest.approx(option.chips * 2 / 3600 / 1200 * 1e6)
    assert option.usd_per_million_total_tokens == pytest.approx(option.usd_per_million_tokens / 51)
    assert answer.hosting.venue("on-demand").usd_per_month == pytest.approx(option.chips * 2 * 730)


def test_the_range_of_speed_stands_apart_from_that_of_prices():
    option = best(on="h100", tp=1, concurrency=8, **CHAT)
    slow, fast = option.output_tokens_per_s_range
    quoted = option.usd_per_million_tokens_range_at_quoted_price
    assert quoted == pytest.approx([option.usd_per_hour / 3600 / r * 1e6 for r in (fast, slow)])
    low, high = option.usd_per_million_tokens_range
    assert low < quoted[0] < quoted[1] < high


def test_the_price_decides_between_chips_and_one_without_comes_last():
    answer = plan_serving(
        "llama-3-8b", ["h100", "rtx-5090", "h200"], price=["h100=9", "h200=1"], rate=1, tp=1, **CHAT
    )
    assert [option.chip for option in answer.options] == ["h200", "h100-sxm", "rtx-5090"]


def test_the_best_value_of_a_missed_target_can_be_had():
    with pytest.raises(NoPlanError, match=r"--tpot 1ms.*goes to reading weights") as caught:
        best(on="h100", tp=1, rate=2, tpot="1ms", **CHAT)
    (unmet,) = caught.value.details["unmet"]
    assert unmet["target"] == "tpot"
    assert best(on="h100", tp=1, rate=2, tpot=f"{unmet['best_tpot_ms']}ms", **CHAT).meets_targets


def test_a_job_is_sized_by_throughput():
    option = best(on="h100", tp=1, requests="1M", deadline="1h", headroom=0, **CHAT)
    assert option.hours <= 1 < option.hours * option.chips / (option.chips - 1)
    assert option.cost_usd == pytest.approx(option.usd_per_million_tokens * 20)


def test_a_prefix_shortens_ttft_and_a_draft_tpot():
    lengths = {"concurrency": 1, "input_tokens": 8000, "output_tokens": 50}
    plain, shared = best(**lengths), best(prefix_tokens=7000, **lengths)
    assert shared.prefix_hit_share == pytest.approx(7 / 8, rel=0.02)
    assert shared.ttft_ms < plain.ttft_ms / 2
    assert (
        plain.tpot_ms / 3 < best(draft_tokens=3, acceptance=0.8, **lengths).tpot_ms < plain.tpot_ms
    )


def test_separate_pools_keep_prompts_out_of_decoding_and_pay_for_the_transfer():
    load = {"on": "4xh100", "rate": 40, "tp": 1, **CHAT}
    together = best(**load)
    apart, slow = (best(disaggregate=True, prefill_chips=3, network=n, **load) for n in (400, 80))
    assert (apart.prefill.chips, apart.replica.chips) == (3, 1)
    assert apart.tpot_ms < together.tpot_ms
    assert slow.transfer_ms == pytest.approx(1000 * 2**17 / 1e10 * 1e3)
    assert slow.ttft_ms - apart.ttft_ms > 0.8 * (slow.transfer_ms - apart.transfer_ms)
    assert best(disaggregate=True, prefill_chips=3, network=40, **load).overloaded  # 5.2 GB/s


def test_requests_that_cannot_be_served_are_counted_and_named(tmp_path):
    rows = [f"{second},500,20" for second in range(10)] + ["3,x,1", "4,200000,1", "5,100000,1"]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["timestamp_s,input_tokens,output_tokens", *rows]))
    answer = plan_serving("llama-3-8b", "1xrtx-4090", trace=log)
    named = {each.reason: (each.count, each.rows) for each in answer.left_out}
    assert named == {"unreadable": (1, (12,)), "context": (1, (13,)), "cache": (1, (14,))}
    assert answer.options[0].simulated_requests == 10
    log.write_text("timestamp_s,input_tokens,output_tokens\n0,2000,5\n1,3000,5")
    with pytest.raises(InputError, match=r"All 2 requests .* 1,024 tokens"):
        plan_serving("gpt2", "1xt4", trace=log)


def test_a_saved_plan_has_cache_room_for_its_longest_context(tmp_path):
    plan_serving("llama-3-8b", "1xrtx-4090").save(tmp_path / "plan.json")
    saved = read_serving_plan(tmp_path / "plan.json")
    cache_tokens = plan_serving(plan=tmp_path / "plan.json").cache_tokens
    assert saved.max_context <= cache_tokens < saved.pool.replica.model.context_length


@pytest.mark.parametrize("pools", [{}, {"disaggregate": True}])
def test_a_saved_plan_gives_the_same_fleet(pools, tmp_path):
    first = plan_serving("llama-3-8b", "h100", precision="fp8", seed=3, **FLEET, **pools)
    first.save(tmp_path / "plan.json")
    again = plan_serving(plan=tmp_path / "plan.json").options[0]
    for key in ("chips", "ttft_ms", "tpot_ms", "replica", "prefill"):
        assert getattr(again, key) == getattr(first.options[0], key)


def test_a_plan_of_version_1_opens():
    answer = plan_serving(plan=FIXTURE)
    option = answer.options[0]
    assert (option.chip, option.chips, option.replica.layout["tp"]) == ("h100-sxm", 4, 2)
    assert (option.replica.precision, answer.traffic.requests_per_s) == ("fp8", 5)
    assert answer.targets.tpot_s == pytest.approx(0.05)
    assert plan_serving(plan=FIXTURE, concurrency=2).traffic.requests_per_s is None


def test_a_newer_plan_is_refused(tmp_path):
    (tmp_path / "plan.json").write_text(
        json.dumps(json.loads(FIXTURE.read_text()) | {"version": 2})
    )
    with pytest.raises(InputError, match="Upgrade"):
        plan_serving(plan=tmp_path / "plan.json")
