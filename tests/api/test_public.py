from pathlib import Path

import numpy as np
import pytest

import podwright

JOB = {"seq_len": 1024, "batch": 64}


def test_every_public_name_loads():
    assert all(getattr(podwright, name).__name__ == name for name in podwright.__all__)
    assert not hasattr(podwright, "absent")


@pytest.mark.parametrize(
    "same",
    [
        {"seq_len": "1k"},
        {"batch": None, "batch_tokens": "64k"},
        {"batch": np.int64(64), "tp": np.int64(1)},
        {"precision": " BF16 ", "stack": "Megatron", "offload": "none"},
        {"tp": None, "recompute": None, "compile": None},
    ],
)
def test_spellings_of_one_question_get_one_answer(same):
    plain = podwright.estimate("gpt2", "8xh100", **JOB)
    assert podwright.estimate("gpt2", "8xh100", **JOB | same) == plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"microbatch": 1}, "Unknown option 'microbatch'. Did you mean micro_batch"),
        ({"tp": True}, "--tp 'True' is not a size"),
        ({"tp": 1.5}, "whole number"),
        ({"batch": [64]}, "not a size"),
        ({"zero": True}, "Unknown ZeRO stage"),
        ({"sequence_parallel": "no"}, "True or False"),
        ({"compile": 0}, "True or False"),
        ({"network": "fast"}, "--network 'fast'"),
        ({"stack": "maxtext", "compile": False}, "always compiles"),
    ],
)
@pytest.mark.parametrize("name", ["plan", "estimate"])
def test_a_bad_option_is_an_input_error(name, options, message):
    with pytest.raises(podwright.InputError, match=message):
        getattr(podwright, name)("gpt2", "8xh100", **JOB | options)


def test_paths_are_accepted_for_the_model_and_the_cluster(tmp_path):
    model, cluster = Path(tmp_path, "model.toml"), Path(tmp_path, "cluster.toml")
    model.write_text('base = "gpt2"\n')
    cluster.write_text('base = "h100"\nchips = 8\n')
    from_files = podwright.estimate(model, cluster, **JOB)
    assert from_files.step_time_s == podwright.estimate("gpt2", "8xh100", **JOB).step_time_s


def test_a_search_keeps_its_pins_its_margin_and_its_length():
    search = podwright.plan("llama-3-8b", "16xh100", **JOB, pp=2, memory_margin="40%", top=2)
    assert len(search.plans) == 2
    assert search.best is search.plans[0]
    for plan in search.plans:
        assert (plan.layout.pp, plan.seq_len, plan.batch) == (2, 1024, 64)
        assert plan.peak_memory_gib <= 0.6 * plan.capacity_gib


def test_nothing_found_is_not_bad_input():
    with pytest.raises(podwright.NoPlanError) as failure:
        podwright.plan("llama-3-8b", "1xt4", **JOB)
    assert not isinstance(failure.value, podwright.InputError)


def test_an_answer_can_stand_in_for_its_saved_plan(tmp_path):
    found = podwright.plan("llama-3-8b", "16xh100", seq_len="4k", batch=64, tokens="1B")
    found.best.save(tmp_path / "plan.json")
    from_file = podwright.estimate(plan=tmp_path / "plan.json", precision="fp8")
    assert podwright.estimate(plan=found, precision="fp8") == from_file
    assert podwright.estimate(plan=found.best, precision="fp8") == from_file

    traffic = {"input_tokens": 500, "output_tokens": 50}
    fleet = podwright.plan_serving("llama-3-8b", "1xh100", rate=2, **traffic)
    fleet.save(tmp_path / "fleet.json")
    busier = podwright.plan_serving(plan=tmp_path / "fleet.json", rate=4)
    assert podwright.plan_serving(plan=fleet, rate=4).to_dict() == busier.to_dict()
