"""The serving runs: the gate on their scores, users' tables, and calibration."""

import csv
import json
import tomllib
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from typer.testing import CliRunner

import podwright
from podwright.api.refit import refit_serving
from podwright.cli.main import app
from podwright.profile.profile import default_profile, load_profile
from podwright.serving.answer.trust import serving_trust
from podwright.serving.cost.memory import memory_of
from podwright.serving.cost.step import StepTimer
from podwright.serving.measured import fit
from podwright.serving.measured.pool import ROUNDS, pool_benchmarks
from podwright.serving.measured.runs import packaged_serving_runs, read_serving_runs
from podwright.serving.simulation.requests import LENGTH_SPREAD, all_at_once, varied
from podwright.serving.simulation.rules import rules_for
from podwright.serving.simulation.scheduler import serve
from podwright.training.measured.left_out import left_out_fits

# In percent: fitted on all, and source left out. Move these only toward better.
ERRORS = {"throughput_error": (12.7, 20.6), "ttft_error": (18.2, 25.3), "tpot_error": (6.5, 10.2)}
SLACK = 0.5
HEADER = "model,accelerator,chips,input_tokens,output_tokens,concurrency,tpot_ms\n"


@pytest.fixture(scope="module")
def evidence():
    table = packaged_serving_runs()
    assert not table.skipped
    pool = pool_benchmarks([run.benchmark for run in table.runs], default_profile())
    truth = fit.serving_truth(table.runs)
    unseen = fit.predict_unseen_serving(pool, truth, left_out_fits("source", "serving"))
    return pool, truth, unseen


def written(tmp_path, text):
    (tmp_path / "runs.csv").write_text(text)
    return tmp_path / "runs.csv"


def test_no_score_worsens_and_every_run_fits(evidence):
    pool, truth, unseen = evidence
    for column, predicted in enumerate((pool.predict(default_profile().serving), unseen)):
        now = fit.serving_scores(truth, predicted)
        assert not {key: now[key] for key in now if 100 * now[key] > ERRORS[key][column] + SLACK}
    assert pool.fits.all()


def test_ranges_follow_from_the_left_out_errors_and_hold_most_runs(evidence):
    _, truth, unseen = evidence
    shipped = default_profile().serving
    assert fit.with_ranges(shipped, truth, unseen) == shipped
    assert all(0.7 <= share <= 0.9 for share in fit.serving_coverage(truth, unseen).values())


def test_scores_weigh_sources_alike_and_take_the_median_of_ttft():
    measured = np.array([[1.0] * 4, [1.0] * 4, [np.nan] * 4])
    predicted = np.array([[1.1, 1.1, 1.4, 0.6]] * 3)
    truth = fit.ServingTruth(np.array(["a", "a", "a", "b"]), measured)
    expected = {"throughput_error": 0.3, "ttft_error": 0.25, "tpot_error": None}
    assert fit.serving_scores(truth, predicted) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["inferencex-003", "inferencex-045", "aiconfigurator-e2e-025"])
def test_the_weighted_sums_equal_a_timed_simulation(name):
    benchmark = next(run.benchmark for run in packaged_serving_runs().runs if run.id == name)
    profile, replica, users = default_profile(), benchmark.replica, benchmark.concurrency
    count, timer = ROUNDS * users, StepTimer(replica, profile)
    outputs = varied(benchmark.output_tokens, count, LENGTH_SPREAD, np.random.default_rng(0))
    requests = replace(
        all_at_once(count, benchmark.input_tokens, 1), output_tokens=outputs, users=users
    )
    served = serve(requests, rules_for(replica, memory_of(replica, profile).cache), timer)
    ttft_s = served.ttft_s.mean() + timer.front_end_s(benchmark.input_tokens)
    timed = [outputs.sum() / served.finish_s.max(), ttft_s * 1e3, served.tpot_s.mean() * 1e3]
    summed = pool_benchmarks([benchmark], profile).predict(profile.serving)[:, 0]
    assert summed == pytest.approx(timed, rel=0.01)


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

    path = written(tmp_path, HEADER + "llama-3-8b,a100-80gb,1,200,64,8,")
    assert podwright.validate(path, profile=site).rows == podwright.validate(path).rows
    replica = read_serving_runs(path).runs[0].benchmark.replica
    assert "no runs of vllm on ampere" in serving_trust(replica, load_profile(site)).warnings[0]


def test_ranges_widen_outside_the_evidence(tmp_path):
    rows = [f"llama-3-8b,{chip},1,200,64,8," for chip in ("h100", "rtx-3090")]
    runs = read_serving_runs(written(tmp_path, HEADER + "\n".join(rows))).runs
    inside, outside = (serving_trust(run.benchmark.replica, default_profile()) for run in runs)
    assert not inside.warnings
    assert "on rtx-3090" in outside.warnings[0]
    assert outside.tpot[0] < inside.tpot[0] < 1 < inside.tpot[1] < outside.tpot[1]


def test_every_run_has_its_source():
    folder = files("podwright.evidence") / "data" / "serving"
    sources = csv.DictReader((folder / "sources.csv").read_text("utf-8").splitlines())
    cited = {source["source"] for source in sources if source["url"].startswith("https://")}
    assert cited == {run.source for run in packaged_serving_runs().runs}


@pytest.mark.slow
def test_a_refit_gives_the_constants_that_ship(tmp_path):
    (tmp_path / "serving").mkdir()
    refit_serving(tmp_path, tmp_path, default_profile())
    again = tomllib.loads((tmp_path / "serving.toml").read_text("utf-8"))
    for name, constant in default_profile().serving.items():
        assert again[name]["value"] == pytest.approx(constant.value, rel=0.05), name
