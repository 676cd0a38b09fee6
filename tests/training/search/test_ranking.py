import json
from collections import defaultdict
from dataclasses import asdict, replace

import numpy as np
import pytest
from typer.testing import CliRunner

import podwright
from podwright import InputError
from podwright.hardware.slices import legal_slices
from podwright.network.placement import placements
from podwright.profile.profile import default_profile
from podwright.training.cost import pricing
from podwright.training.cost.pricing import pricer_for
from podwright.training.layout import Layouts, encode
from podwright.training.measured.doubts import job_doubts, range_at
from podwright.training.measured.nearby import measured_chips
from podwright.training.search.ranking import NEAR_TIE, Priced, complete, price_space, shortlist
from tests.cli.running import app
from tests.messages import raises
from tests.training import brute_force
from tests.training.helpers import DENSE, MOE, job_of, spec_file

SHAPES = {DENSE: {"heads": 4, "kv_heads": 2}, MOE: {"heads": 4, "kv_heads": 2, "experts": 4}}
MODELS = pytest.mark.parametrize("spec", [DENSE, MOE], ids=["dense", "moe"])
SIZES = {"seq_len": 2048, "batch": 16}


def columns(layouts, placement=0):
    table = {flag: [encode(flag, vars(row)[flag]) for row in layouts] for flag in vars(layouts[0])}
    table["placement"] = [placement] * len(layouts)
    return Layouts(**{flag: np.array(column) for flag, column in table.items()})


def cautious_s(answer):
    """The slow end of its range, before what widens all the ranges of its question."""
    job, ranges = answer.job, default_profile().ranges
    doubts = (*job_doubts(job, measured_chips()), *answer.parts.shares)
    is_new = any("schedule" in warning for warning in answer.warnings)
    high = range_at(ranges, "step_time", doubts)[1]
    return answer.step_time_s * high ** (ranges["widening_near"].value if is_new else 1)


def rows_of(layouts):
    return list(zip(*(column.tolist() for column in vars(layouts).values()), strict=True))


@MODELS
@pytest.mark.parametrize(
    ("on", "stack"),
    [
        ("8xh100", "generic"),
        ("16xh100", "megatron"),
        ("6xh100", "megatron"),
        ("8xh100", "megatron:2022"),
        ("16xh100", "torchtitan"),
        ("8xh100", "deepspeed"),
        ("8xh100", "maxtext"),
        ("8xh100", "podwright"),
    ],
)
def test_the_space_is_that_of_plain_loops_and_has_no_duplicate(spec, on, stack, tmp_path):
    # The engine's one family with dense layers among experts normalizes queries and keys.
    text = spec.replace("heads = 4", "qk_norm = true\nheads = 4") if stack == "podwright" else spec
    job = job_of(spec_file(tmp_path, text), on, seq_len=2048, batch=48, stack=stack)
    found = rows_of(price_space(job, {}, default_profile()).layouts)
    expected = rows_of(columns(list(brute_force.searched(job, **SHAPES[spec]))))
    assert len(set(found)) == len(found)
    assert set(found) == set(expected)


@pytest.mark.parametrize(
    ("spec", "on", "sizes"),
    [
        (DENSE, "4xa10", {"seq_len": 1024, "batch": 4}),
        (MOE, "2xh100", {"seq_len": 1024, "batch": 4}),
        (DENSE, "4xtpu-v5e", {"seq_len": 1024, "batch": 2}),
        pytest.param(
            DENSE,
            "4xtpu-v5e",
            {"seq_len": 2048, "batch": 2, "stack": "generic"},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["dense", "moe", "tpu", "every-flag-on-tpu"],
)
def test_search_equals_estimating_every_layout(spec, on, sizes, tmp_path):
    model = spec_file(tmp_path, spec)
    layouts = brute_force.searched(job_of(model, on, **sizes), **SHAPES[spec])
    every = [podwright.estimate(model, on, **sizes, **layout.pins()) for layout in layouts]
    # A margin that rules out the fastest layout, and every one that is larger.
    fastest = min(every, key=lambda each: each.step_time_s)
    margin = 1 - 0.99 * fastest.peak_memory_gib / fastest.capacity_gib
    fitting = [each for each in every if each.peak_memory_gib <= 0.99 * fastest.peak_memory_gib]
    for wanted, among in ((0, every), (margin, fitting)):
        search = podwright.plan(model, on, **sizes, memory_margin=wanted)
        best_s = min(each.step_time_s for each in among)
        assert search.fastest_step_time_s == pytest.approx(best_s, rel=1e-12)
        assert cautious_s(search.best) <= min(map(cautious_s, among)) * (1 + NEAR_TIE)
        assert {plan.layout for plan in search.plans} <= {each.layout for each in among}
        assert (search.layouts_evaluated, search.layouts_fitting) == (len(every), len(among))


@MODELS
@pytest.mark.parametrize("on", ["128xtpu-v4", "192xtpu-v5p", "32xtpu-v5e", "2xtpu-v5e:4x8"])
def test_no_slice_shape_or_axis_order_that_is_skipped_would_be_faster(spec, on, tmp_path):
    job = job_of(spec_file(tmp_path, spec), on, seq_len=2048, batch=384)
    pins = {"micro_batch": 1, "recompute": "none"}
    priced, best_s = price_space(job, pins, default_profile()), defaultdict(lambda: np.inf)
    for row, step_s in zip(
        rows_of(replace(priced.layouts, placement=priced.layouts.dp * 0)),
        priced.step_s,
        strict=True,
    ):
        best_s[row] = min(best_s[row], step_s)
    layouts = [
        layout
        for layout in brute_force.searched(job, **SHAPES[spec])
        if pins.items() <= vars(layout).items()
    ]
    options = placements(job.cluster)
    pricer = pricer_for(job, default_profile(), options)
    every_s = [pricer.prices(columns(layouts, index)).step_s for index in range(len(options))]
    assert len(best_s) == len(layouts)
    found_s = [best_s[row] for row in rows_of(columns(layouts))]
    np.testing.assert_allclose(found_s, np.min(every_s, axis=0), rtol=1e-12)


def test_experts_on_many_nodes_are_spread_and_not_gathered():
    """ZeRO-3 would have to hide the gathers of all experts, and few runs show that it does."""
    search = podwright.plan("qwen3-30b-a3b", "256xh100", seq_len="4k", batch=4096)
    assert search.best.layout.ep > 1
    assert search.best.layout.zero < 3
    slow_ends_s = [plan.step_time_s_range[1] for plan in search.plans]
    assert slow_ends_s[0] <= min(slow_ends_s) * (1 + NEAR_TIE)


def test_the_plan_is_the_best_over_slice_shapes_and_axis_orders():
    question = {"seq_len": 4096, "batch": 512, "tp": 4, "pp": 1, "cp": 1, "zero": 3}
    question |= {"micro_batch": 2, "recompute": "full", "fsdp_group": 64}
    chip = job_of("llama-3-70b", "256xtpu-v4", **SIZES).cluster.chip
    every = [
        podwright.estimate("llama-3-70b", f"tpu-v4:{shape}", **question, axis_order=order)
        for shape in legal_slices(chip, 256)
        for order in ("xyz", "xzy", "yxz", "yzx", "zxy", "zyx")
    ]
    times_s = {(each.cluster, each.axis_order): each.step_time_s for each in every}
    best = podwright.plan("llama-3-70b", "256xtpu-v4", **question).best
    assert best.step_time_s == pytest.approx(min(times_s.values()), rel=1e-12)
    assert best.step_time_s == pytest.approx(times_s[best.cluster, best.axis_order], rel=1e-12)
    assert best.step_time_s < max(times_s.values())
    pinned = podwright.plan("llama-3-70b", "tpu-v4:4x4x16", **question, axis_order="zxy")
    assert (pinned.best.cluster, pinned.best.axis_order) == ("tpu-v4:4x4x16", "zxy")


@MODELS
@pytest.mark.parametrize("stack", ["generic", "megatron", "torchtitan", "deepspeed", "maxtext"])
@pytest.mark.parametrize("pins", [{}, {"fsdp_group": 1}], ids=["open", "unsharded"])
def test_no_two_layouts_differ_only_in_a_flag_without_effect(spec, stack, pins, tmp_path):
    job = job_of(spec_file(tmp_path, spec), "8xh100", **SIZES, stack=stack)
    priced, seen = price_space(job, pins, default_profile()), {}
    rows, count = priced.layouts, job.batch // (priced.layouts.dp * priced.layouts.micro_batch)
    # In a single round these do differ, but may tie on the fullest rank: GPipe with 1F1B on the
    # first, and ZeRO-1's gradients with ZeRO-2's half shard plus one open stage of two.
    may_tie = (rows.runs("gpipe") & (count > 1)) | ((rows.zero == 2) & (rows.vpp == 2))
    keys = (rows.tp, rows.cp, rows.pp, rows.ep, priced.step_s, priced.peak_bytes)
    for index in np.flatnonzero(~may_tie | (count > rows.pp)):
        twin = seen.setdefault(tuple(key[index] for key in keys), index)
        assert twin == index, (rows.row(twin), rows.row(index))


@pytest.mark.parametrize(
    ("model", "on", "options"),
    [
        ("llama-3-8b", "24xh100", {"batch": 48}),
        ("qwen3-30b-a3b", "32xh100", {"batch": 64, "stack": "torchtitan", "precision": "fp8"}),
        ("mixtral-8x7b", "128xtpu-v5p", {"batch": 128}),
        ("llama-2-7b", "2xtpu-v5e:4x8", {"batch": 64, "offload": "activations"}),
    ],
)
def test_every_plan_equals_the_estimate_of_its_layout(model, on, options):
    search = podwright.plan(model, on, seq_len=4096, **options)
    assert len({plan.layout for plan in search.plans}) == len(search.plans) == 5
    for plan in search.plans:
        layout = plan.layout
        again = podwright.estimate(model, on, seq_len=4096, **options, **layout.pins())
        assert (again.layout, again.cluster, again.axis_order) == (
            layout,
            plan.cluster,
            plan.axis_order,
        )
        assert again.time_s == pytest.approx(plan.time_s, rel=1e-9)
        assert again.memory_gib == pytest.approx(plan.memory_gib, rel=1e-9)
        assert plan.peak_memory_gib <= 0.95 * plan.capacity_gib
        assert (plan.seq_len, plan.batch) == (4096, options["batch"])
        assert layout.dp * layout.micro_batch * plan.micro_batches == options["batch"]
        assert layout.dp * layout.tp * layout.cp * layout.pp == plan.chips
    runners_up_s = [plan.step_time_s for plan in search.plans[1:]]
    assert runners_up_s == sorted(runners_up_s)


@pytest.mark.parametrize(
    "pins",
    [
        {"tp": 16},  # beyond the bounds of the search, as are the next three
        {"cp": 8},
        {"vpp": 12},
        {"zero": 1, "fsdp_group": 2},
        {"pp": 4, "ep": 2},
        {"micro_batch": 4},
        {"sequence_parallel": True},
        {"recompute": "full"},
        {"schedule": "interleaved"},
    ],
    ids=str,
)
def test_pinned_flags_hold_in_every_plan(pins):
    search = podwright.plan("qwen3-30b-a3b", "32xh100", seq_len=2048, batch=32, **pins)
    assert all(pins.items() <= asdict(plan.layout).items() for plan in search.plans)


@pytest.mark.parametrize(("lead", "winner"), [(0.9 * NEAR_TIE, 2), (1.1 * NEAR_TIE, 0)])
def test_the_simpler_layout_wins_a_near_tie_and_no_more(lead, winner):
    answer = podwright.estimate("gpt2", "8xh100", **SIZES, zero=0, recompute="none")
    job, plain = answer.job, answer.layout
    layouts = [
        replace(plain, dp=2, tp=2, pp=2),
        replace(plain, dp=4, tp=2, recompute="full"),
        plain,
    ]
    pricer, _ = complete(job, plain.pins(), default_profile())
    step_s = np.array([1, 1 + lead / 2, 1 + lead])
    priced = Priced(pricer, columns(layouts), step_s, np.zeros(3), step_s)
    chosen = shortlist(priced, np.arange(3), 3)
    assert chosen == [winner, *sorted({0, 1, 2} - {winner})]


@pytest.mark.parametrize(
    ("stack", "pins"),
    [
        ("megatron", {"pp": 2, "schedule": "dualpipe"}),
        ("megatron", {"pp": 2, "zero": 3}),
        ("megatron", {"recompute": "per-op"}),
        ("megatron", {"pp": 4, "vpp": 2, "micro_batch": 4}),
        ("megatron:2022", {"cp": 2}),
        ("megatron:2022", {"pp": 2, "vpp": 3}),
        ("megatron:2022", {"fsdp_group": 4}),
        ("torchtitan", {"zero": 1}),
        ("torchtitan", {"tp": 16}),
        ("deepspeed", {"pp": 2, "zero": 2}),
        ("deepspeed", {"pp": 2, "schedule": "interleaved"}),
        ("maxtext", {"pp": 2, "schedule": "1f1b"}),
        ("maxtext", {"tp": 2, "sequence_parallel": False}),
    ],
    ids=str,
)
def test_launch_limits_bind_plan_but_not_estimate(stack, pins):
    question = {"seq_len": 2048, "batch": 48, "stack": stack, **pins}
    found = podwright.estimate("llama-3-8b", "16xh100", **question)
    assert pins.items() <= asdict(found.layout).items()
    assert any("cannot launch" in note for note in found.notes)
    with pytest.raises(InputError, match="cannot launch"):
        podwright.plan("llama-3-8b", "16xh100", **question | found.layout.pins())


def test_estimate_fills_open_flags_with_the_fastest_values_that_fit():
    question = {"seq_len": 8192, "batch": 16, "tp": 2}
    job = job_of("llama-3-8b", "8xa100-40gb", **question)
    priced = price_space(job, {"tp": 2, "pp": 1, "cp": 1}, default_profile())
    found = podwright.estimate("llama-3-8b", "8xa100-40gb", **question)
    assert found.fits
    assert found.step_time_s > priced.step_s.min()
    assert found.step_time_s == pytest.approx(priced.step_s[priced.fitting(0)[0]], rel=1e-12)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"tp": 3}, "tp 3 does not divide the 16 chips"),
        ({"tp": 8}, "tp 8 does not divide the 12 attention heads"),
        ({"tp": 4, "pp": 8}, "tp 4 × pp 8 × cp 1 = 32 does not divide the 16 chips"),
        ({"micro_batch": 3}, "dp 16 × micro-batch 3 = 48 does not divide the batch of 16"),
        ({"pp": 16}, "only 12 layers"),
        ({"pp": 4, "vpp": 4}, "pp 4 × vpp 4 = 16 stages"),
        ({"vpp": 2}, "needs a pipeline"),
        ({"ep": 2}, "this model has none"),
        ({"zero": 3, "fsdp_group": 3}, "fsdp-group 3 does not divide dp 16"),
        ({"zero": 0, "fsdp_group": 2}, "nothing to shard"),
        ({"pp": 2, "vpp": 2, "schedule": "1f1b"}, "Give --schedule interleaved"),
        ({"pp": 2, "schedule": "dualpipe"}, "at least 2 × pp = 4 micro-batches"),
    ],
    ids=str,
)
def test_an_invalid_layout_is_refused_with_its_cause(pins, message):
    with raises(InputError, match=message):
        podwright.estimate("gpt2", "16xh100", **SIZES, **pins)


def test_the_screen_says_when_an_unmeasured_schedule_may_be_faster():
    command = "plan llama-3-70b --on 128xh100 --seq-len 4k --batch 128 --stack generic"
    best = json.loads(CliRunner().invoke(app, f"{command} --json").stdout)["plans"][0]
    assert best["layout"]["schedule"] in ("1f1b", "interleaved")
    assert "less sure or less simple may take" in CliRunner().invoke(app, command).stdout


def test_a_layout_has_one_price_however_the_space_is_cut(monkeypatch, tmp_path):
    job = job_of(spec_file(tmp_path, MOE), "16xh100", stack="generic", **SIZES)
    whole = price_space(job, {"micro_batch": 1, "recompute": "none"}, default_profile())
    assert 300 < len(whole.layouts) < pricing._PRICED_ROWS
    monkeypatch.setattr(pricing, "_DERIVED_ROWS", len(whole.layouts) // 2)
    monkeypatch.setattr(pricing, "_PRICED_ROWS", len(whole.layouts) // 13)
    for order in (np.arange(len(whole.layouts)), np.argsort(whole.step_s)):
        cut = whole.pricer.prices(whole.layouts.take(order))
        np.testing.assert_allclose(cut.step_s, whole.step_s[order], rtol=1e-12)
        np.testing.assert_allclose(cut.peak_bytes, whole.peak_bytes[order], rtol=1e-12)
