"""The serving runs: the gate on their scores, users' tables, and calibration."""

import csv
import json
import re
import tomllib
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from typer.testing import CliRunner

import podwright
from podwright.api.refit import refit_serving
from podwright.evidence.results import with_doubts
from podwright.evidence.tables import packaged_rows
from podwright.profile.profile import default_profile, load_profile, with_values
from podwright.report.document import document_of
from podwright.serving.measured import fit
from podwright.serving.measured.caches import packaged_caches
from podwright.serving.measured.doubts import Situation
from podwright.serving.measured.pool import pool_of
from podwright.serving.measured.replay import Replayer
from podwright.serving.measured.runs import packaged_serving_runs, read_serving_runs
from podwright.serving.measured.trust import serving_trust
from podwright.serving.measured.validation import LEFT_OUT, left_out_scores
from tests.cli.running import app

# In percent: fitted on all, and series left out. Move these only toward better.
ERRORS = {"throughput_error": (23.6, 25.9), "ttft_error": (31.9, 34.0), "tpot_error": (16.8, 19.2)}
SLACK = 0.5
HEADER = "model,accelerator,chips,input_tokens,output_tokens,concurrency,tpot_ms\n"
USUAL = {"model": "llama-3-8b", "accelerator": "h100", "chips": 1, "concurrency": 16}
USUAL |= {"input_tokens": 1000, "output_tokens": 200}
CHAT = Situation(1000, 200)


def predicted(tmp_path, **cells):
    row = {name: value for name, value in (USUAL | cells).items() if value is not None}
    text = f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    return podwright.validate(written(tmp_path, text)).rows[0]["predicted"]


def written(tmp_path, text):
    (tmp_path / "runs.csv").write_text(text)
    return tmp_path / "runs.csv"


def test_no_score_worsens_and_every_run_is_predicted_and_fits():
    result = podwright.validate(serving=True)
    assert all(row["predicted"]["fits"] for row in result.rows)
    for column, now in enumerate((result.summary, result.summary["series_left_out"])):
        assert not {key: now[key] for key in ERRORS if 100 * now[key] > ERRORS[key][column] + SLACK}
    assert result.summary["power_error"] < 0.08


def test_ranges_hold_four_in_five_runs_of_a_series_that_they_have_not_seen():
    scores = left_out_scores()
    assert all(0.75 <= scores[f"{name}_inside"] <= 0.85 for name in fit.SCORED)
    assert [row["id"] for row in packaged_rows(LEFT_OUT)] == [
        run.id for run in packaged_serving_runs().runs
    ]


def test_caches_are_as_large_as_engines_print_them():
    *known, guessed = podwright.validate(packaged_caches()).rows
    assert max(abs(row["cache_error"]) for row in known) < 0.07
    assert np.mean([abs(row["cache_error"]) for row in known]) < 0.02
    # Its row says int4 of a checkpoint that leaves all but the experts wide, and has no release.
    assert guessed["id"] == "kv-041"


def test_a_table_of_start_ups_needs_no_measurement(tmp_path):
    text = "model,accelerator,chips,kv_precision,cache_tokens\n"
    text += "llama-3-8b,h100,1,,\nllama-3-8b,h100,1,fp8,\n"
    wide, narrow = (row["predicted"] for row in podwright.validate(written(tmp_path, text)).rows)
    assert wide["cache_tokens"] == pytest.approx(wide["kv_gib"] * 2**30 / 131_072, abs=16)
    assert narrow["cache_tokens"] == pytest.approx(2 * wide["cache_tokens"], abs=32)
    assert wide["cache_tokens_range"][0] < wide["cache_tokens"] < wide["cache_tokens_range"][1]


def test_scores_weigh_sources_alike_and_take_the_median_of_ttft():
    measured = np.array([[1.0] * 4, [1.0] * 4, [np.nan] * 4])
    predicted = np.array([[1.1, 1.1, 1.4, 0.6]] * 3)
    truth = fit.ServingTruth(np.array(["a", "a", "a", "b"]), measured)
    expected = {"throughput_error": 0.3, "ttft_error": 0.25, "tpot_error": None}
    assert fit.serving_scores(truth, predicted) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "inferencex-003",
        "splitwise-002",
        "inferencex-mtp-001",
        "a100-kv-budget-003",
        "trtllm-0.12-003",
    ],
)
def test_weighted_sums_of_steps_move_as_a_new_simulation_does(name):
    benchmark = next(run.benchmark for run in packaged_serving_runs().runs if run.id == name)
    usual, replay = default_profile().serving, Replayer(default_profile())
    moved = {"weight_read_slowdown": 1.3, "compute_slowdown": 1.6, "acceptance": 0.6}
    other = with_values(usual, {key: {"gpu": value} for key, value in moved.items()})
    first, second = (pool_of([benchmark], replay, each) for each in (usual, other))
    assert first.predict(usual) == pytest.approx(first.simulated, nan_ok=True)
    assert first.predict(other) == pytest.approx(second.simulated, rel=0.04, nan_ok=True)
    assert second.simulated[0, 0] < 0.95 * first.simulated[0, 0]


@pytest.mark.parametrize(
    ("both", "change", "figure", "is_larger"),
    [
        ({}, {"requests": 16}, "ttft_ms", True),  # the first burst is all that there is
        ({}, {"latency_stat": "median"}, "ttft_ms", False),
        ({}, {"cuda_graphs": "false"}, "tpot_ms", True),
        ({}, {"cache_tokens": 5000}, "ttft_ms", True),
        ({}, {"max_batch": 4}, "ttft_ms", True),
        ({}, {"prefix_tokens": 900}, "ttft_ms", False),
        ({}, {"draft": "eagle3:2"}, "tpot_ms", False),
        ({"draft": "mtp"}, {"acceptance": "90%"}, "tpot_ms", False),
        ({}, {"framework_version": "0.6.3"}, "tpot_ms", True),
        ({"requests": 16}, {"lengths": "wide"}, "output_tokens_per_s", False),
        ({"precision": "int4"}, {"weights_gib": 7}, "tpot_ms", True),
        ({"rate_per_s": 25, "load": "rate"}, {"arrivals": "even"}, "ttft_ms", False),
        ({"load": "rate", "rate_per_s": 2}, {"rate_per_s": 20}, "tpot_ms", True),
        ({"tp": 1}, {"chips": 2, "prefill_chips": 1}, "tpot_ms", False),
        (
            {"model": "qwen3-30b-a3b", "chips": 2, "concurrency": 1},
            {"dp_attention": "true"},
            "ttft_ms",
            True,
        ),
    ],
)
def test_every_column_has_its_effect(tmp_path, both, change, figure, is_larger):
    before, after = (predicted(tmp_path, **cells)[figure] for cells in (both, both | change))
    assert after / before > 1.01 if is_larger else after / before < 0.99


def test_a_closed_loop_keeps_littles_law_in_one_pool_and_in_two(tmp_path):
    for pools in ({}, {"chips": 3, "tp": 1, "prefill_chips": 1}):
        found = predicted(tmp_path, requests=1600, **pools)
        stay_s = (found["ttft_ms"] + 199 * found["tpot_ms"]) / 1e3
        assert found["output_tokens_per_s"] == pytest.approx(16 * 200 / stay_s, rel=0.03)


def test_draw_follows_the_load(tmp_path):
    light = {"load": "rate", "rate_per_s": 0.05}
    watts = [predicted(tmp_path, **each)["power_w"] for each in (light, {}, {"output_tokens": 1})]
    assert watts == sorted(watts)
    assert watts[0] < 150 < 550 < watts[2] < 700  # it idles at 72 W, and is rated at 700


def test_a_spreadsheets_table_reads_as_a_clean_one(tmp_path):
    clean = podwright.validate(written(tmp_path, HEADER + "llama-3-8b,h100,1,1000,100,8,9.5\n"))
    saved = (
        "Our runs;;\n\nTPOT (ms);Model;Accelerator;Chips;Input tokens;Output tokens;Concurrency\n"
        "9,5;Llama-3-8B;H100;1;1.000;100;8\n"
    )
    (row,), (other,) = clean.rows, podwright.validate(written(tmp_path, saved)).rows
    assert (other["predicted"], other["tpot_error"]) == (row["predicted"], row["tpot_error"])
    assert row["tpot_error"] == pytest.approx(row["predicted"]["tpot_ms"] / 9.5 - 1)


def test_replicas_side_by_side_share_the_users(tmp_path):
    rows = "1,llama-3-8b,h100,1,500,50,8,\n1,llama-3-8b,h100,4,500,50,32,\n"
    one, four = (
        row["predicted"] for row in podwright.validate(written(tmp_path, f"tp,{HEADER}{rows}")).rows
    )
    assert four["output_tokens_per_s"] == pytest.approx(4 * one["output_tokens_per_s"])
    assert four["tpot_ms"] == pytest.approx(one["tpot_ms"])


def test_bad_rows_are_named_and_the_others_predicted(tmp_path):
    rows = [
        "llama-3-8b,h100,1,100,10,2,,,",
        "llama-3-70b,h100,1,100,10,2,,,",
        "llama-3-8b,h100,1,0,10,2,,,",
        "llama-3-8b,h100,1,100,10,,,batch,",
        "llama-3-8b,h100,1,100,10,2,,,fp5",
    ]
    path = written(tmp_path, HEADER.replace("\n", ",load,precision\n") + "\n".join(rows))
    printed = CliRunner().invoke(app, ["validate", str(path), "--json"]).stdout
    fitting, too_large, *bad = json.loads(printed)["rows"]
    assert (fitting["predicted"]["fits"], too_large["predicted"]["fits"]) == (True, False)
    blamed = [row["skipped"].split(":")[0].split()[-1] for row in bad]
    assert blamed == ["input_tokens", "concurrency", "precision"]
    assert "Predicted 2 of 5 rows" in CliRunner().invoke(app, ["validate", str(path)]).stdout


def test_a_missing_column_is_one_of_serving(tmp_path):
    with pytest.raises(podwright.InputError, match="no column output_tokens"):
        podwright.validate(written(tmp_path, "model,accelerator,chips,input_tokens,tpot_ms\n"))


def test_calibration_learns_a_slower_site_and_touches_no_other(tmp_path):
    asked = [
        f"llama-3-8b,h100,1,{size},64,{users}," for size in (200, 2000) for users in (1, 8, 32)
    ]
    usual = podwright.validate(written(tmp_path, HEADER + "\n".join(asked))).rows
    slower = (f"{a}{1.25 * u['predicted']['tpot_ms']}" for a, u in zip(asked, usual, strict=True))
    path = written(tmp_path, HEADER + "\n".join(slower))
    result = podwright.calibrate(path)
    assert result.before["tpot_error"] == pytest.approx(0.2)
    assert result.left_out["tpot_error"] < 0.06
    result.save(site := tmp_path / "site.toml")
    again = podwright.validate(path, profile=site).summary["tpot_error"]
    assert again == pytest.approx(result.fitted["tpot_error"])

    own = read_serving_runs(path).runs[0].benchmark.replica
    before, after = (serving_trust(own, load_profile(each), CHAT).tpot for each in (None, site))
    assert before[0] < after[0] < 1 < after[1] < before[1]

    path = written(tmp_path, HEADER + "llama-3-8b,a100-80gb,1,200,64,8,")
    assert podwright.validate(path, profile=site).rows == podwright.validate(path).rows
    replica = read_serving_runs(path).runs[0].benchmark.replica
    (warning,) = serving_trust(replica, load_profile(site), CHAT).warnings
    assert "no runs of vllm on ampere" in warning

    # Another model on those chips gets a little of it, and no narrower range.
    path = written(tmp_path, HEADER + "qwen3-32b,h100,1,200,64,8,")
    plain, told = (podwright.validate(path, profile=p).rows[0]["predicted"] for p in (None, site))
    assert 1 < told["tpot_ms"] / plain["tpot_ms"] < 1.1
    assert told["tpot_ms_range"][1] / told["tpot_ms"] == pytest.approx(
        plain["tpot_ms_range"][1] / plain["tpot_ms"]
    )


def test_three_runs_of_a_deployment_three_times_as_slow_are_believed(tmp_path):
    asked = [f"llama-3-8b,h100,1,1000,100,{users}," for users in (1, 8, 64, 24)]
    usual = podwright.validate(written(tmp_path, HEADER + "\n".join(asked))).rows
    slower = [f"{a}{3 * u['predicted']['tpot_ms']}" for a, u in zip(asked, usual, strict=True)]
    site = podwright.calibrate(written(tmp_path, HEADER + "\n".join(slower[:3])))
    (row,) = podwright.validate(written(tmp_path, HEADER + slower[3]), profile=site).rows
    assert abs(row["tpot_error"]) < 0.05


@pytest.mark.parametrize("tokens", [(4000, 4000, 4000), (1000, 4000, 8000)])
def test_a_slow_site_is_not_blamed_on_the_context(tmp_path, tokens):
    asked = [f"llama-3-8b,h100,1,{n},50,{u}," for n, u in zip(tokens, (16, 4, 1), strict=True)]
    asked.append("llama-3-8b,h100,1,16000,50,1,")
    usual = podwright.validate(written(tmp_path, HEADER + "\n".join(asked))).rows
    slower = [f"{a}{2 * u['predicted']['tpot_ms']}" for a, u in zip(asked, usual, strict=True)]
    site = podwright.calibrate(written(tmp_path, HEADER + "\n".join(slower[:3])))
    (row,) = podwright.validate(written(tmp_path, HEADER + slower[3]), profile=site).rows
    assert abs(row["tpot_error"]) < 0.15


def test_a_range_is_as_wide_as_its_question_is_doubtful(tmp_path):
    hybrid = files("podwright.evidence") / "data/serving/models/qwen3-next-80b-a3b.json"
    models = ("llama-3-8b", "qwen3-30b-a3b", hybrid, "bert-base")
    rows = [f"{model},h200,1,200,1,8," for model in models]
    runs = read_serving_runs(written(tmp_path, HEADER + "\n".join(rows))).runs
    found = [serving_trust(run.benchmark.replica, default_profile(), CHAT) for run in runs]
    highs = [each.tpot[1] for each in found]
    assert 1 < highs[0] < highs[1] < highs[2]
    assert [bool(each.warnings) for each in found] == [False, False, False, True]


def test_every_run_has_its_source():
    folder = files("podwright.evidence") / "data" / "serving"
    sources = csv.DictReader((folder / "sources.csv").read_text("utf-8").splitlines())
    cited = {source["source"] for source in sources if source["url"].startswith("https://")}
    logs = {row["source"] for row in packaged_rows("serving/caches.csv")}
    assert cited == logs | {run.source for run in packaged_serving_runs().runs}


@pytest.mark.slow
def test_a_refit_gives_the_constants_that_ship(tmp_path):
    (tmp_path / "serving").mkdir()
    refit_serving(tmp_path, tmp_path, default_profile())
    again = tomllib.loads((tmp_path / "serving.toml").read_text("utf-8"))
    for name, constant in default_profile().serving.items():
        assert again[name]["value"] == pytest.approx(constant.value, rel=0.05), name
    ours, shipped = (
        np.loadtxt(folder / LEFT_OUT, delimiter=",", skiprows=1, usecols=(1, 4))
        for folder in (tmp_path, files("podwright.evidence") / "data")
    )
    assert np.median(np.abs(ours / shipped - 1)) < 0.01


def test_a_models_other_layouts_and_formats_carry_its_slowdown(tmp_path):
    header = f"tp,precision,{HEADER}"
    asked = [f"2,bf16,llama-3-8b,h100,2,1000,50,{users}," for users in (1, 8, 32)]
    usual = podwright.validate(written(tmp_path, header + "\n".join(asked))).rows
    slower = (f"{a}{1.3 * u['predicted']['tpot_ms']}" for a, u in zip(asked, usual, strict=True))
    site = podwright.calibrate(written(tmp_path, header + "\n".join(slower)))
    site.save(saved := tmp_path / "site.toml")
    others = "4,bf16,llama-3-8b,h100,4,1000,200,8,\n2,fp8,llama-3-8b,h100,2,1000,200,8,"
    path = written(tmp_path, header + others)
    plain, told = (podwright.validate(path, profile=each).rows for each in (None, saved))
    for rows in zip(plain, told, strict=True):
        before, after = (row["predicted"] for row in rows)
        assert after["tpot_ms"] / before["tpot_ms"] == pytest.approx(1.3, abs=0.08)
        assert after["tpot_ms_range"][1] / before["tpot_ms_range"][1] == pytest.approx(
            after["tpot_ms"] / before["tpot_ms"], rel=0.01
        )


def test_a_row_is_offloaded_as_serving_would_and_one_past_the_context_is_marked(tmp_path):
    rows = "llama.cpp,q4_k_m,llama-3-70b,rtx-4090,1,1024,256,1,\n,,llama-3-8b,h100,1,200000,2,1,"
    path = written(tmp_path, f"framework,precision,{HEADER}{rows}")
    desk, long = (row["predicted"] for row in podwright.validate(path).rows)
    fit = podwright.plan_serving("llama-3-70b", "rtx-4090", precision="q4_k_m").replica
    assert (desk["fits"], desk["offload_layers"]) == (True, fit.offload_layers)
    assert desk["tpot_ms"] == pytest.approx(fit.idle_tpot_ms, rel=0.02)
    assert (desk["within_context"], long["within_context"]) == (True, False)
    printed = CliRunner().invoke(app, ["validate", str(path)]).stdout
    assert (printed.count("predicted"), "error" in printed) == (3, False)
    assert re.search(r"\d +too long$", printed, re.MULTILINE)


def test_a_calibration_says_which_figure_it_made_worse(tmp_path):
    asked = [f"llama-3-8b,h100,1,200,20,{users},9" for users in (1, 4, 8)]
    site = podwright.calibrate(path := written(tmp_path, HEADER + "\n".join(asked)))
    before, after = {"tpot_error": 0.4, "ttft_error": 0.1}, {"tpot_error": 0.05, "ttft_error": 0.36}
    (note,) = with_doubts(replace(site, before=before, left_out=after, notes=[])).notes
    assert "TTFT error from 10.0% to 36.0%" in note
    steps = [document_of(podwright.validate(path, profile=p)).next_step for p in (None, site)]
    assert list(map(bool, steps)) == [True, False]
