"""The gate: no score may worsen by more than half a point."""

import tomllib
from importlib.resources import files

import numpy as np
import pytest

from podwright.api.refit import refit_all
from podwright.evidence.tables import packaged_rows
from podwright.hardware.catalog import all_chips
from podwright.profile.constants import packaged_constants
from podwright.profile.profile import default_profile
from podwright.profile.stack import stack_names
from podwright.training.measured.scores import measured, scores
from podwright.training.measured.validation import left_out_scores

# In percent: fitted on all, and series left out. Move these only toward better.
GATES = {
    "training": {
        "step_time_error_dense_gpu": (7.5, 9.2),
        "step_time_error_moe_gpu": (19.8, 23.0),
        "step_time_error_tpu": (8.3, 11.7),
        "peak_memory_error": (8.5, 8.6),
        "ran_called_fitting": (97.5, 97.5),
        "oom_called_not_fitting": (94.6, 94.6),
        "regret": (16.9, 16.9),
    },
    "finetuning": {
        "step_time_error_finetuning": (17.4, 19.8),
        "peak_memory_error": (10.6, 11.1),
        "ran_called_fitting": (95.6, 96.0),
        "oom_called_not_fitting": (85.7, 85.7),
        "regret": (1.0, 1.0),
    },
}
SLACK = 0.5
TABLES = pytest.mark.parametrize("table", GATES)


@TABLES
def test_no_score_worsens(pools, table):
    pool = pools(table)
    fitted = scores(measured(pool.runs), pool.predict(default_profile().training))
    assert {key for key, score in fitted.items() if score is not None} == GATES[table].keys()
    worse = {
        (key, column): now[key]
        for column, now in enumerate((fitted, left_out_scores(table)))
        for key, gates in GATES[table].items()
        if (100 * now[key] - gates[column]) * (-1 if "called" in key else 1) > SLACK
    }
    assert not worse


def test_the_forty_percent_rule_scores_as_published(pools):
    """20.9, 42.6 and 33.5% were computed independently, so this checks scoring and FLOPs."""
    pool = pools("training")
    sources = [run.source for run in pool.runs]
    pool = pool.of(np.arange(len(sources)) <= sources.index("palm"))
    rule_s = np.array([run.question.job.peak_step_s for run in pool.runs]) / 0.4
    predicted = pool.predict(default_profile().training)._replace(step_time_s=rule_s)
    errors = list(scores(measured(pool.runs), predicted).values())[:3]
    assert errors == pytest.approx([0.209, 0.426, 0.335], abs=0.001)


@TABLES
def test_ranges_hold_four_runs_in_five(table):
    unseen = left_out_scores(table)
    # To a whole percent. One of the nine timed fine-tuning sources lies wholly outside.
    assert 0.75 <= round(unseen["step_time_inside"], 2) <= 0.85
    if table == "training":
        assert 0.75 <= unseen["step_time_inside_moe_gpu"] <= 0.85
    assert 0.75 <= unseen["peak_memory_inside"] <= 0.85


@TABLES
def test_the_stored_errors_are_of_the_runs_that_ship(pools, table):
    runs, stored = pools(table).runs, packaged_rows(f"{table}/left_out.csv")
    assert [row["id"] for row in stored] == [run.id for run in runs]
    errors = [
        float(row["step_time_s"]) / run.step_time_s - 1
        for row, run in zip(stored, runs, strict=True)
        if run.step_time_s
    ]
    indexed = [float(row["error"]) for row in packaged_rows(f"{table}/index.csv")]
    assert indexed == pytest.approx(errors, abs=0.001)


def test_constants_are_few_bounded_and_keyed_by_hardware_or_software():
    constants = packaged_constants("training").values()
    assert sum(1 + len(constant.by) for constant in constants) <= 90
    architectures = {chip.architecture for chip in all_chips()}
    allowed = {"tpu", "cpu", "finetuning", *stack_names(), *architectures}
    assert {key for constant in constants for key in constant.by} <= allowed
    for constant in constants:
        low, high = constant.bounds
        assert all(low <= value <= high for value in (constant.value, *constant.by.values()))


@pytest.mark.slow
def test_the_refit_reproduces_the_shipped_constants(tmp_path):
    for table in ("training", "finetuning", "serving", "rl", "diffusion"):
        (tmp_path / table).mkdir()
    refit_all(tmp_path, tmp_path, default_profile())
    for name in ("training.toml", "ranges.toml"):
        shipped = tomllib.loads((files("podwright.profile") / "data" / name).read_text())
        for key, constant in tomllib.loads((tmp_path / name).read_text()).items():
            if isinstance(constant, dict):
                assert constant["value"] == pytest.approx(shipped[key]["value"], rel=0.05), key
