import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import podwright
from podwright.profile.profile import (
    RlCalibration,
    ServingCalibration,
    load_profile,
    write_calibration,
)
from tests.cli.running import app
from tests.evidence.tables import write_table

JOB = {"seq_len": 4096, "batch": 128, "zero": 1, "recompute": "selective"}


def site_runs(slowdown):
    """A site whose runs all take `slowdown` times what the defaults predict."""
    rows = []
    for chips, tp, size in [(8, 2, 1), (8, 4, 2), (16, 2, 2), (32, 4, 1), (16, 8, 4)]:
        answer = podwright.estimate("llama-3-8b", f"{chips}xh100", tp=tp, micro_batch=size, **JOB)
        rows.append(
            {"model": "llama-3-8b", "accelerator": "h100", "chips": chips, "seq_len": 4096}
            | {"global_batch": 128, "tp": tp, "micro_batch": size, "zero": 1}
            | {"recompute": "selective", "step_time_s": answer.step_time_s * slowdown}
        )
    return rows


def gain(profile, on="64xh100", model="llama-2-13b"):
    ask = {"tp": 4, "micro_batch": 2, **JOB}
    default_s = podwright.estimate(model, on, **ask).step_time_s
    return podwright.estimate(model, on, profile=profile, **ask).step_time_s / default_s


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "runs.csv"
    return podwright.calibrate(write_table(path, site_runs(1.3)[:3]))


@pytest.fixture
def profile(calibrated, tmp_path):
    calibrated.save(tmp_path / "site.toml")
    return tmp_path / "site.toml"


def test_three_runs_carry_over_to_another_model_and_size(profile):
    assert gain(profile) == pytest.approx(1.3, abs=0.1)


def test_other_chips_and_memory_keep_their_defaults(profile):
    assert gain(profile, "64xa100-80gb") == gain(profile, "64xtpu-v5p") == 1
    answer = podwright.estimate("llama-3-8b", "8xa100-80gb", profile=profile, **JOB)
    assert any("changes nothing for a100-80gb" in note for note in answer.notes)
    assert "reserve" not in profile.read_text()


def test_runs_that_agree_with_the_defaults_move_nothing(write_runs):
    assert podwright.calibrate(write_runs(site_runs(1))).changes == []


def test_one_wild_run_in_five_does_not_decide(write_runs, tmp_path):
    rows = site_runs(1)
    rows[2]["step_time_s"] *= 3
    podwright.calibrate(write_runs(rows)).save(tmp_path / "site.toml")
    assert gain(tmp_path / "site.toml") == pytest.approx(1, abs=0.04)


def test_five_published_runs_improve_the_rest_of_their_source(published, write_runs, tmp_path):
    rows = [row for row in published if row["source"] == "torchao-float8"]
    podwright.calibrate(write_runs(rows[::3])).save(tmp_path / "site.toml")
    rest = write_runs([row for index, row in enumerate(rows) if index % 3])
    before, after = (
        podwright.validate(rest, profile=profile).summary["step_time_error_dense_gpu"]
        for profile in (None, tmp_path / "site.toml")
    )
    assert after < 0.8 * before


def test_the_left_out_error_is_not_the_fitted_one(write_runs):
    result = podwright.calibrate(write_runs(site_runs(1.3)))
    key = "step_time_error_dense_gpu"
    assert result.before[key] == pytest.approx(1 - 1 / 1.3)
    assert result.fitted[key] < result.left_out[key] < 0.06


def test_a_saved_plan_carries_its_profile(profile, tmp_path):
    best = podwright.plan("llama-3-8b", "8xh100", seq_len=4096, batch=64, profile=profile).best
    best.save(tmp_path / "plan.json")
    profile.unlink()
    again = podwright.estimate(plan=tmp_path / "plan.json")
    # Sums over one row and over many differ in their last bit.
    assert again.step_time_s == pytest.approx(best.step_time_s, rel=1e-12)
    assert again.calibrated_on_runs == 3


def test_new_runs_replace_those_of_training_and_keep_the_rest(profile, write_runs):
    others = {
        "serving": ServingCalibration(runs=4, scopes=("vllm",), constants={}, ranges={}),
        "rl": RlCalibration(runs=3, scopes=("verl",), constants={}, step_time_range=(0.9, 1.2)),
    }
    write_calibration(profile, replace(load_profile(profile).calibration, **others))
    result = podwright.calibrate(write_runs(site_runs(1)[:4]), profile=profile)
    result.save(profile)
    saved = load_profile(profile).calibration
    assert (saved.runs, saved.training) == (4, {})
    assert {"serving": saved.serving, "rl": saved.rl} == others
    assert "replace the training runs" in result.notes[0]
    assert "Calibrate those runs again" in result.notes[1]


def test_a_version_1_profile_opens(tmp_path):
    (tmp_path / "old.toml").write_bytes(
        b'\xef\xbb\xbfformat = "podwright-profile"\r\nversion = 1\r\nruns = 12\r\n'
        b'scopes = ["hopper"]\r\n[step_time_ranges]\r\ndense_gpu = [0.96, 1.05]\r\n'
        b"[training.matmul_sustained]\r\nhopper = 0.5\r\n"
    )
    assert gain(tmp_path / "old.toml") > 1.3
    answer = podwright.estimate("llama-3-8b", "8xh100", tp=2, profile=tmp_path / "old.toml", **JOB)
    assert answer.step_time_s_range[1] == pytest.approx(1.05 * answer.step_time_s)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "Upgrade"),
        ("podwright-profile", "podwright-plan", "not a Podwright profile"),
        ("matmul_sustained", "matmul_sustaned", "Did you mean matmul_sustained"),
        ("runs = 3", "run = 3", "Did you mean runs"),
        ("hopper = ", "hopper = 99", "Give a value from"),
        ("hopper = ", "hoper = ", "Did you mean hopper"),
    ],
)
def test_a_damaged_profile_is_refused_with_its_cause(profile, old, new, cause):
    profile.write_text(profile.read_text().replace(old, new))
    with pytest.raises(podwright.InputError, match=cause):
        gain(profile)


def test_the_command_saves_a_profile_and_refuses_too_few_runs(write_runs, tmp_path):
    out, runs = tmp_path / "site.toml", str(write_runs(site_runs(1.2)))
    result = CliRunner().invoke(app, ["calibrate", runs, "--out", str(out), "--json"])
    assert json.loads(result.stdout)["runs"] == 5
    saved = out.read_text()
    few = str(write_runs(site_runs(1.2)[:2], "few.csv"))
    refused = CliRunner().invoke(app, ["calibrate", few, "--out", str(out)])
    assert (refused.exit_code, out.read_text()) == (2, saved)
    assert "needs 3 runs" in refused.stderr
    assert CliRunner().invoke(app, ["calibrate", runs, "--out", runs]).exit_code == 2


def test_runs_without_times_lend_no_trust_to_the_time(write_runs, tmp_path):
    rows = [
        row | {"accelerator": "gaudi3", "step_time_s": "", "peak_memory_gib": 60}
        for row in site_runs(1)
    ]
    podwright.calibrate(write_runs(rows)).save(tmp_path / "site.toml")
    plain, own = (
        podwright.estimate("llama-3-8b", "8xgaudi3", profile=profile, **JOB)
        for profile in (None, tmp_path / "site.toml")
    )
    assert own.warnings == plain.warnings != ()
    assert own.step_time_s_range == plain.step_time_s_range


def test_runs_that_cannot_be_explained_widen_the_range(write_runs, tmp_path):
    result = podwright.calibrate(write_runs(site_runs(1000)))  # milliseconds, typed as seconds
    assert "Check their units" in result.notes[0]
    result.save(tmp_path / "site.toml")
    answer = podwright.estimate("llama-3-8b", "8xh200", profile=tmp_path / "site.toml", **JOB)
    assert answer.step_time_s_range[1] > 100 * answer.step_time_s
    assert answer.calibrated_on_runs == 5
