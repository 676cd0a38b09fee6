import pytest

import podwright

JOB = {"seq_len": 2048, "batch": 64, "zero": 3, "fsdp_group": 8, "micro_batch": 1}
JOB |= {"recompute": "full", "stack": "deepspeed"}


@pytest.mark.parametrize(
    ("what", "part", "each"), [("optimizer", "optimizer", 12 + 4), ("parameters", "weights", 2)]
)
def test_offloaded_state_moves_to_the_host_at_a_price(what, part, each):
    kept = podwright.estimate("llama-3-8b", "8xa100-80gb", **JOB)
    away = podwright.estimate("llama-3-8b", "8xa100-80gb", offload=what, **JOB)
    assert away.memory_gib[part] == 0
    assert away.host_memory_gib == pytest.approx(each * 8.03e9 / 2**30, rel=0.001)
    assert away.step_time_s > kept.step_time_s
    assert any("host's CPUs" in w or f"{what} offloaded" in w for w in away.warnings)


def test_offloading_parameters_needs_zero_3_and_a_stack_that_can():
    with pytest.raises(podwright.InputError, match="Give --zero 3"):
        podwright.estimate("gpt2", "8xh100", seq_len=1024, batch=8, zero=1, offload="parameters")
    with pytest.raises(podwright.PodwrightError, match="cannot launch --offload parameters"):
        podwright.plan("gpt2", "8xh100", seq_len=1024, batch=8, offload="parameters")
