"""Properties that hold for every job and layout, whatever the constants are."""

from dataclasses import replace

import numpy as np
import pytest

from podwright.hardware.load import load_cluster
from podwright.model.load import load_model
from podwright.model.read.toml_spec import preset_names
from podwright.network.placement import placements
from podwright.profile.profile import default_profile
from podwright.profile.stack import find_stack, stack_names
from podwright.training.cost.breakdown import break_down
from podwright.training.cost.pricing import pricer_for
from podwright.training.job import training_precisions
from podwright.training.layout import RECOMPUTES
from podwright.training.question import job_from
from podwright.training.search.space import enumerate_layouts
from tests.model.samples import lengths_for
from tests.training.helpers import job_of

CLUSTERS = ["16xh100", "16xl40s", "16xmi300x", "144xgb200", "2xtpu-v5e:2x4", "tpu-v4:4x4x4", "cpu"]
JOBS = pytest.mark.parametrize(
    ("model", "on", "options"),
    [
        ("gpt2", "16xa100-80gb", {"stack": "megatron:2022"}),
        ("llama-3-8b", "32xh100", {"stack": "torchtitan", "precision": "fp8"}),
        ("gemma-2-9b", "16xmi300x", {"stack": "generic"}),
        ("deepseek-v3", "32xh800", {"stack": "nemo"}),
        ("mixtral-8x7b", "2xtpu-v5e:4x4", {"stack": "maxtext"}),
    ],
)


def sample(job, count):
    """Any valid layouts, whether the job's stack can launch them or not."""
    options, random = placements(job.cluster), np.random.default_rng(0)
    stack = replace(job.stack, launch=find_stack("generic").launch)
    unlimited = replace(job, stack=stack, precision=job.wide_precision)
    rows = enumerate_layouts(unlimited, {"recompute": "none"}, options, must_launch=True)
    rows = rows.take(random.choice(len(rows), count))
    rows = replace(rows, recompute=random.choice(len(RECOMPUTES), count))
    return pricer_for(job, default_profile(), options), rows


@pytest.fixture
def clusters(tmp_path):
    cpu = tmp_path / "cpu.toml"
    cpu.write_text('base = "xeon-8480"\nchips = 4\nmemory_gib = 512\n')
    return [load_cluster(cpu if on == "cpu" else on) for on in CLUSTERS]


@pytest.mark.parametrize("preset", preset_names())
def test_parts_are_finite_not_negative_and_add_up(preset, clusters):
    """Each preset meets every cluster, under a stack, precision and offload drawn by its name."""
    random = np.random.default_rng(list(preset.encode()))
    for cluster in clusters:
        chip = cluster.chip
        stacks = [s for s in stack_names() if chip.kind != "tpu" or find_stack(s).runs_on_tpu]
        options = {
            **lengths_for(load_model(preset), random.choice([1, 1000, 4096]).item()),
            "batch": cluster.chips * 2,
            "stack": random.choice(stacks).item(),
            "precision": random.choice(training_precisions(chip)).item(),
            "offload": "activations" if chip.host_gb_per_s and random.random() < 0.3 else "none",
        }
        for found in break_down(*sample(job_from(load_model(preset), cluster, options), 20)):
            parts = [
                *found.time_s.items(),
                *found.memory_bytes.items(),
                ("hidden", found.overlapped_s),
            ]
            wrong = {name: part for name, part in parts if not -1e-12 <= part < np.inf}
            assert not wrong, (str(cluster), options)
            assert sum(found.time_s.values()) == pytest.approx(found.step_s)
            assert sum(found.memory_bytes.values()) == pytest.approx(found.peak_bytes)


@JOBS
def test_recomputation_never_costs_memory_or_saves_time(model, on, options):
    pricer, rows = sample(job_of(model, on, seq_len=2048, batch=64, **options), 500)
    none, *others = (
        pricer.prices(replace(rows, recompute=np.full(len(rows), policy)))
        for policy in range(len(RECOMPUTES))
    )
    for other in others:
        assert np.max(other.peak_bytes / none.peak_bytes) <= 1 + 1e-9
        least = np.argmin(other.step_s / none.step_s)
        assert other.step_s[least] >= none.step_s[least] * (1 - 1e-9), rows.row(least)
        assert np.max(others[-1].peak_bytes / other.peak_bytes) <= 1 + 1e-9  # sizing relies on it


@JOBS
def test_a_faster_network_is_never_slower(model, on, options):
    job = job_of(model, on, seq_len=2048, batch=64, **options)
    _, rows = sample(job, 500)
    steps_s = []
    for gbps in (10, 100, 400, 3200):
        faster = replace(job, cluster=replace(job.cluster, scale_out_gbps=gbps))
        pricer = pricer_for(faster, default_profile(), placements(job.cluster))
        steps_s.append(pricer.prices(rows).step_s)
    assert np.max(np.divide(steps_s[1:], steps_s[:-1])) <= 1 + 1e-9
    assert np.median(steps_s[-1] / steps_s[0]) < 0.99


@JOBS
def test_a_column_is_priced_as_its_rows_are(model, on, options):
    pricer, rows = sample(job_of(model, on, seq_len=2048, batch=64, **options), 500)
    together = np.vstack(pricer.prices(rows))
    for index in range(25):
        alone = pricer.prices(rows.take(np.array([index])))
        np.testing.assert_allclose(
            np.vstack(alone)[:, 0], together[:, index], rtol=1e-12, atol=1e-12
        )
