from dataclasses import replace
from itertools import takewhile

import pytest

import podwright
from podwright import InputError, NoPlanError
from podwright.frameworks.write.targets import bound_to_export
from podwright.hardware.build import buildable_counts, resized
from podwright.profile.profile import default_profile
from podwright.training.search.ranking import price_space
from tests.training.helpers import job_of


def failure(model, on, **options):
    with pytest.raises(NoPlanError) as caught:
        podwright.plan(model, on, **options)
    return caught.value


def fits(job, chips, pins):
    try:
        trial = replace(job, cluster=resized(job.cluster, chips))
        return len(price_space(trial, pins, default_profile()).fitting(0.05)) > 0
    except InputError:
        return False


@pytest.mark.parametrize(
    ("model", "chip", "options", "pins"),
    [
        ("llama-3-8b", "h100", {"seq_len": 2048, "batch": 8}, {}),
        ("llama-3-70b", "a100-40gb", {"seq_len": 4096, "batch": 35}, {}),
        ("llama-3-70b", "h100", {"seq_len": 2**20, "batch": 3}, {}),
        ("llama-3-70b", "h100", {"seq_len": 4096, "batch": 60}, {"recompute": "none", "tp": 2}),
        ("mixtral-8x7b", "a10", {"seq_len": 2048, "batch": 12, "stack": "deepspeed"}, {}),
        ("llama-3-70b", "tpu-v5e", {"seq_len": 8192, "batch": 64}, {}),
        ("llama-3-405b", "a10", {"seq_len": 1024, "batch": 2}, {"zero": 0}),
    ],
)
def test_the_named_count_fits_and_no_smaller_one_does(model, chip, options, pins):
    on = f"{2 if pins else 1}x{chip}"
    error = failure(model, on, **options, **pins)
    fewest, job = error.details["fewest_chips"], bound_to_export(job_of(model, on, **options))
    assert f"{fewest}x{job.cluster.chip.key}" in str(error)
    assert podwright.plan(model, f"{fewest}x{chip}", **options, **pins).best.fits
    fewer = takewhile(lambda chips: chips < fewest, buildable_counts(job.cluster))
    assert [chips for chips in fewer if fits(job, chips, pins)] == []


def test_no_count_is_named_where_more_chips_cannot_help():
    error = failure("llama-3-70b", "8xh100", seq_len=2048, batch=64, tp=1, pp=1, zero=1)
    assert error.details["fewest_chips"] is None
    assert "largest part is" in str(error)


@pytest.mark.parametrize("seq_len", ["4k", pytest.param("1M", marks=pytest.mark.slow)])
def test_the_largest_model_is_sized(seq_len):
    error = failure("deepseek-v3", "8xh100", seq_len=seq_len, batch=15360)
    assert error.details["fewest_chips"] * 80 * 2**30 > 671e9 * 16
