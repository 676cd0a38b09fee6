"""The gate on the published runs' scores, and users' tables."""

import tomllib

import pytest

import podwright
from podwright.api.refit import refit_rl
from podwright.evidence.tables import packaged_rows
from podwright.profile.profile import default_profile
from podwright.rl.measured.runs import packaged_rl_runs
from podwright.rl.measured.validation import LEFT_OUT

# In percent, with each series left out. Move these only toward better.
ERRORS = {"rl_step_error": 13.7, "generation_error": 24.5}
ROW = {"model": "llama-3.2-1b", "accelerator": "h100", "chips": 2, "prompts": 16}
ROW |= {"samples_per_prompt": 4, "response_len": 300, "max_response_len": 1000}


def row_of(tmp_path, **cells):
    row = ROW | cells
    (path := tmp_path / "runs.csv").write_text(
        f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    )
    return podwright.validate(path).rows[0]


def test_no_score_worsens_and_every_run_is_predicted():
    summary = podwright.validate(rl=True).summary
    unseen = summary["series_left_out"]
    assert summary["predicted"] == summary["rows"] == 100
    assert not {key: unseen[key] for key, most in ERRORS.items() if 100 * unseen[key] > most + 0.5}
    assert summary["rl_step_error"] < unseen["rl_step_error"]
    assert (
        0.745 <= unseen["rl_step_inside"] <= 0.85
    )  # the aim is 0.75, and one run moves it by more
    assert summary["ran_called_fitting"] > 0.9
    assert summary["oom_called_not_fitting"] == 1
    assert [row["id"] for row in packaged_rows(LEFT_OUT.file)] == [
        r.id for r in packaged_rl_runs().runs
    ]


def test_a_row_needs_no_measurement_and_its_phases_make_its_step(tmp_path):
    found = row_of(tmp_path, step_time_s="")["predicted"]
    phases = ("generation_s", "sync_s", "all_logprob_s", "update_s")
    assert found["step_time_s"] == pytest.approx(sum(map(found.get, phases)), rel=0.02)
    assert found["step_time_s_range"][0] < found["step_time_s"] < found["step_time_s_range"][1]


def test_generation_includes_the_weights_unless_they_have_their_own_time(tmp_path):
    apart, joined = row_of(tmp_path, generation_s=10, sync_s=1), row_of(tmp_path, generation_s=10)
    more = joined["generation_error"] - apart["generation_error"]
    assert more == pytest.approx(apart["predicted"]["sync_s"] / 10)


def test_an_update_that_gave_the_length_is_not_scored(tmp_path):
    assert row_of(tmp_path, update_s=3, length_basis="mfu")["update_error"] is None
    assert row_of(tmp_path, update_s=3, length_basis="stated")["update_error"] is not None


def test_a_row_without_a_length_gets_no_time(tmp_path):
    row = row_of(tmp_path, response_len="", step_time_s=20)
    assert (row["predicted"]["step_time_s"], row["rl_step_error"]) == (None, None)
    assert row["predicted"]["fits"]
    assert sum(row["predicted"]["shares"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "cells",
    [
        {"minibatch": 48},
        {"chips": 6},
        {"placement": "separate", "staleness": 1},
        {"accelerator": "v100-32gb"},
        {"accelerator": "tpu-v5p", "chips": 4, "framework": "tunix"},
        {"framework": "openrlhf", "year": 2024, "engine": "hf", "trainer": "deepspeed", "zero": 2},
        {"response_len": "", "total_len": 3000},
        {"response_len": 1000, "max_response_len": "", "max_total_len": 1024},
    ],
    ids=str,
)
def test_any_run_that_could_have_run_is_predicted(tmp_path, cells):
    found = row_of(tmp_path, **cells)["predicted"]
    assert found["fits"]
    assert 1 < found["step_time_s"] < 100


@pytest.mark.parametrize("cells", [{"prompts": ""}, {"response_len": "", "max_response_len": ""}])
def test_a_row_without_a_batch_or_a_limit_gets_its_fit(tmp_path, cells):
    found = row_of(tmp_path, **cells)["predicted"]
    assert (found["step_time_s"], found["fits"]) == (None, True)


def test_a_row_of_dpo_gets_the_fit_that_estimate_gives(tmp_path):
    found = row_of(tmp_path, algorithm="dpo", max_total_len=4096, zero=3)["predicted"]
    alike = podwright.estimate(
        "llama-3.2-1b", "2xh100", method="dpo", seq_len=4096, batch=16, zero=3
    )
    assert (found["peak_memory_gib"], found["step_time_s"]) == (alike.peak_memory_gib, None)


@pytest.mark.slow
def test_a_refit_gives_the_constants_that_ship(tmp_path):
    (tmp_path / "rl").mkdir()
    refit_rl(tmp_path, tmp_path, default_profile())
    again = tomllib.loads((tmp_path / "rl.toml").read_text("utf-8"))
    for name, constant in default_profile().rl.items():
        assert again[name]["value"] == pytest.approx(constant.value, rel=0.05), name
