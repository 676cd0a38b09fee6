import json
from pathlib import Path

import pytest

from podwright import plan_serving
from podwright.base.errors import InputError, NoPlanError
from podwright.base.plans import read_plan
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.simulation import routing as dealing
from tests.messages import raises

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
    assert high.cache_tokens - low.cache_tokens == pytest.approx(more, rel=0.02)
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
        "llama-3-8b", ["h100", "h800", "h200"], price=["h100=9", "h200=1"], rate=1, tp=1, **CHAT
    )
    assert [option.chip for option in answer.options] == ["h200", "h100-sxm", "h800"]


def test_the_best_value_of_a_missed_target_can_be_had():
    with raises(NoPlanError, match=r"--tpot 1ms.*goes to reading weights") as caught:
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
    saved = read_plan(tmp_path / "plan.json", SavedServingPlan)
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


def test_a_shared_prefix_is_stored_once():
    load = {"concurrency": 24, "input_tokens": 21_000, "output_tokens": 200, "length_spread": 0}
    shared = best(on="1xrtx-4090", prefix_tokens=20_480, **load)
    assert shared.replica.cache_tokens < 3 * 21_000
    assert (shared.verdict, shared.preemptions) == ("keeps up", 0)
    assert best(on="1xrtx-4090", **load).limit == "cache"


def test_means_stand_beside_the_percentiles_and_obey_littles_law():
    found = best(concurrency=12, input_tokens=500, output_tokens=100).to_dict()
    stay_s = (found["ttft_mean_ms"] + 99 * found["tpot_mean_ms"]) / 1e3
    assert found["requests_per_s"] * stay_s == pytest.approx(12, rel=0.02)


@pytest.mark.parametrize("users", [{"concurrency": 48}, {"sessions": 48, "turns": 3}])
def test_two_pools_are_one_closed_loop(users):
    load = {"input_tokens": 2000, "output_tokens": 200, "think_time": "500ms", "tp": 1, **users}
    given = best(on="3xh100", disaggregate=True, **load)
    stay_s = (given.ttft_mean_ms + 199 * given.tpot_mean_ms) / 1e3 + 0.5
    assert given.requests_per_s * stay_s == pytest.approx(48, rel=0.03)
    prefilled = given.fleet.prefill.outcome.requests_per_s
    assert prefilled == pytest.approx(given.requests_per_s, rel=0.1)

    load |= {"ttft": f"{given.ttft_ms * 0.8}ms", "tpot": f"{given.tpot_ms * 0.9}ms"}
    sized = best(on="h100", disaggregate=True, headroom=0, **load)
    assert sized.meets_targets
    assert sized.chips > given.chips


@pytest.mark.parametrize("chips", [72, 144])
def test_published_layouts_get_their_copies_of_experts(chips):
    answer = plan_serving("deepseek-v3", f"{chips}xh100", ep=chips, stack="sglang")
    fit = answer.replica
    assert (fit.fits, fit.redundant_experts, fit.layout["attention_dp"]) == (True, 32, chips)
    assert "--redundant-experts 32" in fit.flags
    assert fit.total_cache_tokens == chips * fit.cache_tokens


def test_a_cache_with_windows_is_counted_as_vllm_logs_it():
    """Gemma 3 27B has 10 layers that see all and 52 that see 1,024, each 8 KiB a token."""
    answer = plan_serving("gemma-3-27b", "1xh200")
    request_kib = 8 * (10 * 131_072 + 52 * (1024 + answer.replica.max_batch_tokens))
    cache_kib = answer.replica.memory_gib["cache"] * 2**20
    assert answer.cache_tokens == pytest.approx(cache_kib / request_kib * 131_072, rel=0.002)
    short = plan_serving("gemma-3-27b", "1xh200", max_context="4k")
    assert short.cache_tokens == pytest.approx(cache_kib / 8 / 62, rel=0.002)
    earlier = plan_serving("gemma-3-27b", "1xh200", stack="vllm:0.19")
    cache_kib = earlier.replica.memory_gib["cache"] * 2**20
    assert earlier.cache_tokens == pytest.approx(cache_kib / 8 / 62, rel=0.002)


@pytest.mark.parametrize("stack", ["vllm", "vllm:0.19"])
@pytest.mark.parametrize("model", ["llama-3-8b", "gemma-3-27b", "nemotron-nano-12b"])
def test_the_logged_size_of_a_cache_gives_that_cache_again(model, stack):
    small = plan_serving(model, "1xh100", stack=stack, gpu_memory_utilization=0.85, max_batch=8)
    told = plan_serving(model, "1xh100", stack=stack, cache_tokens=small.cache_tokens, max_batch=8)
    assert told.cache_tokens == small.cache_tokens
    gib = [each.replica.memory_gib["cache"] for each in (told, small)]
    assert gib[0] == pytest.approx(gib[1], rel=0.005)


def test_a_card_at_the_desk_leaves_the_fewest_layers_on_the_host():
    fit = plan_serving("llama-3-70b", "rtx-4090", precision="q4_k_m").replica
    whole = plan_serving("llama-3-70b", "1xh100", precision="q4_k_m").replica
    assert (fit.fits, fit.chips, fit.offload) == (True, 1, "layers")
    assert fit.host_gib - fit.host_cache_gib + fit.memory_gib["weights"] == pytest.approx(
        whole.memory_gib["weights"], abs=0.6
    )
    fewer = {"precision": "q4_k_m", "offload_layers": fit.offload_layers - 1}
    assert (plan_serving("llama-3-70b", "1xrtx-4090", **fewer).replica.max_context or 0) < 4096
    assert not plan_serving("llama-3-70b", "rtx-4090", precision="q4_k_m", offload="none").fits
    assert (
        plan_serving("qwen3-30b-a3b", "rtx-3060", precision="q4_k_m").replica.offload == "experts"
    )


def test_llama_cpp_gets_more_slots_only_where_four_are_too_few():
    desk = {"on": "1xrtx-4090", "precision": "q4_k_m", **CHAT}
    assert best(concurrency=3, **desk).replica.max_batch == 4
    crowd = best(concurrency=12, **desk)
    assert (crowd.replica.max_batch, crowd.verdict) == (12, "keeps up")
    assert best(concurrency=12, max_batch=4, **desk).verdict == "queues"


def test_the_stack_is_that_of_the_best_option():
    answer = plan_serving("llama-3-8b", ["1xm4-max", "1xh100"], concurrency=1, **CHAT)
    assert [option.replica.stack.split(":")[0] for option in answer.options] == [
        "vllm",
        "llama.cpp",
    ]
    assert answer.stack == answer.options[0].replica.stack


@pytest.mark.parametrize(
    ("model", "on", "options"),
    [
        (
            "llama-3-8b",
            "2xh100",
            {
                "sessions": 8,
                "turns": 3,
                "think_time": "1s",
                "tp": 1,
                "routing": "round-robin",
                "kv_offload": "1TB",
            },
        ),
        (
            "llama-3-8b",
            "1xh100",
            {"rate": 9, "requests": 50, "arrivals": "even", "lengths": "wide"},
        ),
        (
            "llama-3-8b",
            "1xh100",
            {
                "concurrency": 4,
                "eager": True,
                "cache_tokens": 9000,
                "draft": "mtp:2",
                "max_context": "8k",
            },
        ),
        (
            "llama-3-8b",
            "h100",
            {"users": "1M", "requests_per_day": 2, "peak": 3, "spare_replicas": 1},
        ),
        ("llama-3-8b", "h100", {"concurrency": 9, "disaggregate": True, "tp": 1, "tpot": "20ms"}),
        (
            "llama-3-8b",
            "rtx-3060",
            {"concurrency": 6, "offload": "layers", "host_bandwidth": 50, "pp": 1},
        ),
        ("llama-3-8b", "1xh100", {"rate": 1, "precision": "int4", "weights_gib": 6}),
        ("qwen3-30b-a3b", "4xh100", {"rate": 1, "tp": 4, "dp_attention": True}),
        ("qwen3-30b-a3b", "4xh100", {"rate": 1, "ep": 4, "redundant_experts": 8}),
    ],
)
def test_every_option_survives_a_saved_plan(model, on, options, tmp_path):
    first = plan_serving(model, on, **CHAT, **options)
    first.save(tmp_path / "plan.json")
    again = plan_serving(plan=tmp_path / "plan.json")
    assert again.traffic == first.traffic
    assert again.replica.server.replica == first.replica.server.replica
    for key in ("chips", "ttft_ms", "tpot_ms", "replica", "prefill"):
        assert getattr(again.options[0], key) == getattr(first.options[0], key)


def test_more_sessions_on_a_saved_plan_keep_their_turns():
    first = plan_serving("llama-3-8b", "1xh100", sessions=2, turns=3, think_time="1s", **CHAT)
    more = plan_serving(plan=first, sessions=5).traffic
    assert (more.users, more.turns, more.think_s) == (5, 3, 1)
    assert plan_serving(plan=first, rate=1).traffic.turns == 1


def test_spares_are_paid_for_and_not_counted_on():
    plain, spared = (best(on="h100", price=2, spare_replicas=n, **FLEET) for n in (0, 2))
    assert (spared.chips, spared.usd_per_hour) == (plain.chips + 2, plain.usd_per_hour + 4)
    assert (spared.ttft_ms, spared.load) == (plain.ttft_ms, plain.load)
    assert spared.chips_at_slow_end == plain.chips_at_slow_end + 2
    with raises(NoPlanError, match="no replica beside 1 spare"):
        best(spare_replicas=1, **FLEET)


def test_eight_bits_are_named_where_they_save_a_quarter():
    load = {"rate": 20, "tpot": "40ms", "input_tokens": 2000, "output_tokens": 60}
    wide = plan_serving("llama-3-70b", "h100", **load)
    saving = wide.saving
    narrow = plan_serving(
        "llama-3-70b", "h100", precision=saving.precision, kv_precision=saving.kv_precision, **load
    )
    assert narrow.options[0].chips == saving.chips <= 0.75 * wide.options[0].chips
    assert saving.share == pytest.approx(1 - saving.chips / wide.options[0].chips)
    assert plan_serving("llama-3-8b", "h100", rate=1, **CHAT).saving is None


def test_the_chance_is_read_from_the_ranges():
    load = {"concurrency": 8, "max_batch": 8, "max_batch_tokens": 8192, **CHAT}
    option = best(**load)
    for name in ("ttft", "tpot"):
        targets_ms = getattr(option, f"{name}_ms_range")
        chances = [best(**{name: f"{ms}ms"}, **load).chance for ms in targets_ms]
        assert chances == pytest.approx([0.1, 0.9], abs=0.001)
    assert option.chance is None
    slowest = best(rate=1, **CHAT).capacity_requests_per_s_range[0]
    assert best(rate=slowest, **CHAT).chance == pytest.approx(0.9, abs=0.05)


def test_three_benchmarks_span_the_planned_batch_and_fit_the_replica():
    load = {"input_tokens": 1000, "prefix_tokens": 400, "output_tokens": 200, "max_batch": 24}
    plan = plan_serving("llama-3-8b", "1xh100", concurrency=16, **load)
    lone, planned, crowd = plan.benchmarks
    assert (lone.users, crowd.users) == (1, 24)
    assert planned.users == pytest.approx(plan.options[0].mean_batch, abs=0.5)
    assert "--random-input-len 600 --random-prefix-len 400 " in planned.command
    single = plan_serving("llama-3-8b", "1xh100", max_batch=1).benchmarks
    assert [(each.users, each.input_tokens) for each in single] == [(1, 1024), (1, 256), (1, 64)]
    assert not plan_serving("bert-base", "1xh100").benchmarks


def test_a_replica_that_waits_for_memory_draws_less_than_one_that_computes():
    decoding, reading = (
        best(concurrency=users, input_tokens=inputs, output_tokens=outputs).footprint.average_mw
        for users, inputs, outputs in ((1, 50, 500), (8, 8000, 2))
    )
    assert 0.5 < decoding / reading < 0.85


@pytest.mark.parametrize(
    ("layers", "context", "tokens"), [(24, None, 2**17), (32, None, 2**17), (24, 4096, 4 * 4096)]
)
def test_offloaded_layers_take_their_cache_to_the_host(layers, context, tokens):
    desk = {"precision": "q4_k_m", "offload_layers": layers, "max_context": context}
    fit, small = (
        plan_serving("llama-3-8b", "1xrtx-4090", **desk, cache_tokens=size).replica
        for size in (None, 2048)
    )
    layer_gib = 2 * 8 * 128 * 2 / 2**30  # keys and values of 8 heads, for a token
    assert fit.cache_tokens == tokens
    assert fit.host_gib - small.host_gib == pytest.approx((tokens - 2048) * layers * layer_gib)
    assert fit.memory_gib["cache"] == pytest.approx(tokens * (32 - layers) * layer_gib)


def test_a_cache_on_the_host_grows_with_the_slots():
    desk = {"precision": "q4_k_m", "offload_layers": 24, "max_context": 2048}
    crowd = best(on="1xrtx-4090", concurrency=40, **desk, **CHAT)
    assert (crowd.replica.max_batch, crowd.replica.cache_tokens) == (40, 40 * 2048)


@pytest.mark.parametrize(
    ("on", "asked", "cure"),
    [
        ("m4-max", {"precision": "fp8"}, "q8_0"),
        ("m4-max", {"precision": "q4_k_m", "stack": "mlx"}, "mlx8"),
        ("rtx-4090", {"precision": "mlx4"}, "fp8"),
        ("rtx-4090", {"precision": "mlx4", "stack": "llama.cpp"}, "q8_0"),
    ],
)
def test_an_engine_refuses_anothers_format(on, asked, cure):
    fit = plan_serving("llama-3-8b", on, **asked).replica
    assert (fit.fits, fit.cures) == (False, (f"--precision {cure}",))
    assert f"cannot load {asked['precision']}" in fit.refusal


def test_an_fp8_checkpoint_on_a_mac_is_offered_the_widest_mix_that_fits():
    fit = plan_serving("deepseek-v3", "m3-ultra").replica
    assert (fit.fits, fit.cures) == (False, ("--precision q3_k_m",))


def test_two_macs_are_two_machines():
    assert plan_serving("llama-3-70b", "m4-max").replica.cures == ("--precision q8_0",)
    assert not plan_serving("llama-3-70b", "2xm4-max").fits
    assert plan_serving("llama-3-8b", "2xm4-max").replica.replicas == 2
    assert "one machine" in plan_serving("llama-3-8b", "2xm4-max", pp=2).replica.refusal


@pytest.mark.parametrize(
    ("on", "memory", "gib"),
    [("m4-max", 36, 27), ("1xm4-pro", 24, 16), ("m1-max", 128, 96), ("rtx-4090", 48, 48)],
)
def test_memory_is_the_whole_of_a_macs(on, memory, gib):
    assert plan_serving("llama-3.2-1b", on, memory=memory).replica.capacity_gib == gib


def test_users_who_think_are_not_counted_as_running():
    asked = {"input_tokens": 8000, "output_tokens": 50, "think_time": "20s"}
    option = best(concurrency=200, cache_tokens=81_000, **asked)
    assert option.requests_at_once == 10 < option.users_at_once
    assert any("The cache lets 10 of the 200 users run" in each for each in option.warnings)


@pytest.mark.parametrize(
    "asked",
    [
        FLEET,
        {"concurrency": 70, "tpot": "20ms", "tp": 1, **CHAT},
        {"requests": "1M", "deadline": "1h", "tp": 1, "headroom": 0, **CHAT},
        {**FLEET, "rate": 200, "disaggregate": True},
    ],
)
def test_a_fleet_is_sized_for_a_chance(asked):
    usual, sure = (best(on="h100", chance=chance, **asked) for chance in (None, "90%"))
    assert usual.chance < 0.9 <= sure.chance
    assert usual.chips < sure.chips
    if "disaggregate" not in asked:
        limits = {name: getattr(sure.replica, name) for name in ("max_batch", "max_batch_tokens")}
        fewer = best(on=f"{sure.chips - 1}xh100", **asked, **limits)
        assert fewer.chance < 0.9


def test_a_chance_that_cannot_be_had_or_used_is_named():
    with pytest.raises(NoPlanError, match="with a chance of 95%"):
        plan_serving("llama-3-8b", "h100", **FLEET | {"tpot": "8ms"}, chance=0.95)
    with pytest.raises(InputError, match="5% to 95%"):
        plan_serving("llama-3-8b", "h100", **FLEET, chance="100%")
    given = plan_serving("llama-3-8b", "4xh100", **FLEET, chance=0.9)
    assert any("--chance has no effect" in note for note in given.notes)
