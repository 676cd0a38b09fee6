from dataclasses import replace

import numpy as np
import pytest

from podwright.hardware.build import build_cluster, buildable_counts, resized
from podwright.hardware.catalog import all_chips
from podwright.recommender.cuts import SENT_BYTES
from podwright.recommender.dense import price_dense
from podwright.recommender.spec import Table
from podwright.recommender.step import on_best_slice, on_each_slice, price_step
from podwright.recommender.store import places_for
from tests.recommender.helpers import job_for, model_of

# Too large to replicate, and with no duplicates to speak of.
HUGE = model_of(Table(rows=10**9, width=128, lookups=20))


@pytest.mark.parametrize(("shape", "gain"), [("4x4x8", 1.745), ("4x8x8", 1.391)])
def test_the_twist_speeds_the_all_to_alls_by_its_link_loads(shape, gain):
    plain, twisted = (
        price_step(job_for(HUGE, f"tpu-v4:{shape}{twist}", 2**20, skew=0), "sparsecore")
        for twist in ("", ":twisted")
    )
    assert plain.all_to_all_s / twisted.all_to_all_s == pytest.approx(gain, rel=0.01)


def test_a_sparsecore_sends_rows_at_the_measured_all_to_all_rate():
    step = price_step(job_for(HUGE, "tpu-v4:4x4x8:twisted", 2**20, skew=0), "sparsecore")
    sent_bytes = 2**20 / 128 * 20 * 512
    assert step.ledger.accounts[SENT_BYTES].mean() == pytest.approx(sent_bytes, rel=1e-3)
    # Zu et al. 2024 measured 62.1 GB/s a chip on this slice.
    assert step.all_to_all_s == pytest.approx(2 * sent_bytes / 62.1e9, rel=0.08)
    assert step.time_s == step.sparse_s > step.dense_s


def test_skew_spares_memory_and_links():
    steps = [price_step(job_for(HUGE, "64xtpu-v4", skew=s), "sparsecore") for s in (0, 1, 1.5)]
    assert steps[0].lookups_s > steps[1].lookups_s > steps[2].lookups_s
    assert steps[0].all_to_all_s > steps[1].all_to_all_s > steps[2].all_to_all_s


def test_large_dense_layers_run_near_the_peak():
    model = model_of(Table(rows=10, width=8192), top_mlp=(8192,) * 8)
    compute_s = price_dense(job_for(model, "1xh100", 32768)).compute_s
    assert 0.55 < 6 * 8 * 8192**2 * 32768 / compute_s / 989e12 < 0.8


@pytest.mark.parametrize("on", ["128xtpu-v4", "1024xtpu-v4", "64xtpu-v6e"])
def test_the_best_slice_is_that_of_pricing_them_all(on):
    job = job_for("dlrm-dcnv2", on)
    times_s = [price_step(each, "sparsecore").time_s for each in on_each_slice(job)]
    assert price_step(on_best_slice(job), "sparsecore").time_s == min(times_s)


def test_every_chip_and_place_prices_odd_models():
    random, priced = np.random.default_rng(0), 0
    for chip in all_chips():
        if not (
            chip.memory_gb_per_s and (chip.bf16_tflops or chip.fp16_tflops or chip.fp32_tflops)
        ):
            continue
        one = build_cluster(replace(chip, memory_gib=chip.memory_gib or 64.0), 1)
        counts = [count for count, _ in zip(buildable_counts(one), range(12), strict=False)]
        tables = [
            Table(
                rows=int(10 ** random.uniform(0, 7)),
                width=int(random.choice([1, 7, 64, 300])),
                lookups=random.choice([0.01, 1, 50]),
                count=int(random.choice([1, 3])),
            )
            for _ in range(2)
        ]
        cluster = resized(one, int(random.choice(counts)))
        batch = cluster.chips * int(random.choice([1, 1000])) + 1
        job = job_for(model_of(*tables), cluster, batch, random.choice([0, 1, 4]))
        for place in places_for(chip):
            if step := price_step(job, place):
                priced += 1
                assert step.table_bytes <= step.store.free_bytes
                assert step.dense.compute_s <= step.time_s <= step.sparse_s + step.dense_s < 100
    assert priced > 70
