"""Step time against published runs, and the faults that other planners have had."""

import csv
from importlib.resources import files

import pytest

import podwright
from podwright.training.cost.recompute import rerun_shares
from podwright.training.cost.sharding import operations
from tests.training.helpers import job_of, one_row

EVIDENCE = files("podwright.evidence") / "data" / "training"
RUNS = csv.DictReader((EVIDENCE / "runs.csv").read_text(encoding="utf-8").splitlines())
MEGATRON_RUNS = [run for run in RUNS if run["source"] == "megatron-2022"]
PLAIN = {"zero": 0, "micro_batch": 1, "recompute": "none"}


@pytest.mark.parametrize("index", range(9))
def test_the_runs_of_korthikanti_et_al_are_within_10_percent(index):
    run = MEGATRON_RUNS[index]
    found = podwright.estimate(
        str(EVIDENCE / "models" / f"{run['model']}.json"),
        f"{run['chips']}x{run['accelerator']}",
        stack="megatron:2022",
        batch=run["global_batch"],
        network=float(run["scale_out_gbps"]),
        sequence_parallel=run["sequence_parallel"] == "true",
        **{flag: run[flag] for flag in ("seq_len", "precision", "attention", "recompute")},
        **{flag: int(run[flag]) for flag in ("tp", "pp", "vpp", "zero", "micro_batch")},
    )
    assert found.step_time_s == pytest.approx(float(run["step_time_s"]), rel=0.1)
    assert found.fits


def test_llama_3_405b_is_within_10_percent():
    """430 TFLOP/s a chip, in table 4 of arXiv 2407.21783."""
    layout = {"tp": 8, "pp": 16, "vpp": 8, "zero": 2}
    found = podwright.estimate("llama-3-405b", "8192xh100", seq_len="8k", batch=2048, **layout)
    assert found.step_time_s == pytest.approx(12.5, rel=0.1)
    assert found.fits


@pytest.mark.parametrize("model", ["mistral-7b", "gemma-3-27b", "gpt-oss-20b", "llama-3.2-1b"])
@pytest.mark.parametrize("on", ["1xh100", "1xa100-80gb", "1xtpu-v5p"])
def test_mfu_stays_below_100_percent_with_windows_and_long_sequences(model, on):
    for seq_len in ("16k", "1M"):
        assert 0 < podwright.estimate(model, on, seq_len=seq_len, batch=4, **PLAIN).mfu < 1


def test_mfu_counts_the_head_and_causal_attention_but_no_embedding_or_recomputation():
    block = 2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336
    token_flops = 6 * (32 * block + 128256 * 4096) + 32 * 12 * 4096 * 8192 / 2
    for recompute in ("none", "full"):
        found = podwright.estimate(
            "llama-3-8b", "8xa100-80gb", seq_len=8192, batch=8, recompute=recompute
        )
        assert found.mfu == pytest.approx(found.tokens_per_s * token_flops / 8 / 312e12, rel=1e-3)


def test_a_groups_link_follows_from_where_its_ranks_sit():
    def slowdown(on, tp, part):
        slow, fast = (
            podwright.estimate("llama-2-7b", on, seq_len=512, batch=8, tp=tp, network=gbps, **PLAIN)
            for gbps in (10, 400)
        )
        return slow.time_s[part] / fast.time_s[part]

    # Two data-parallel ranks are few enough for a node, but behind tp 8 they sit in different ones.
    assert slowdown("16xh100", 8, "data_parallel") > 10
    assert slowdown("16xh100", 8, "tensor_parallel") == pytest.approx(1)
    assert slowdown("16xh100", 16, "tensor_parallel") > 2


def test_experts_can_be_spread_without_tp():
    found = podwright.plan("mixtral-8x7b", "64xh100", seq_len=4096, batch=64, tp=1, ep=8).best
    assert (found.layout.tp, found.layout.ep) == (1, 8)
    assert found.time_s["expert_parallel"] > 0
    assert found.time_s["tensor_parallel"] == 0


def test_a_small_model_is_not_mostly_fixed_overhead():
    """Transformers' Trainer took 87 ms for a step of a model ten times as large, on an H200."""
    answer = podwright.estimate("gpt2", "8xh100", seq_len=1024, batch=8, zero=0)
    assert answer.step_time_s < 0.087
    assert answer.step_time_s_range[1] > 1.3 * answer.step_time_s


def test_gathers_by_module_slow_down_over_many_nodes():
    """Each chip has the same work and moves the same bytes, but rings get longer and contend."""

    def step_s(chips):
        flags = {"zero": 3, "recompute": "full", "stack": "deepspeed:2022"}
        on = f"{chips}xa100-80gb"
        return podwright.estimate("llama-2-70b", on, seq_len=2048, batch=chips, **flags).step_time_s

    assert step_s(1024) > 1.5 * step_s(64)


def test_a_loop_over_experts_costs_the_host_what_a_grouped_call_does_not():
    def launches_s(stack):
        job = {"seq_len": 2048, "batch": 1, "lora": 8, "recompute": "full", "stack": stack}
        return podwright.estimate("qwen3-30b-a3b", "1xh200", **job).time_s["launches"]

    assert launches_s("transformers:2025") > 5 * launches_s("transformers:2026")


def test_a_base_that_is_prepared_in_fp32_pays_for_its_casts():
    """fms-acceleration timed 5.64 s with PEFT's k-bit preparation, and 4.74 s on a GPTQ base."""
    asked = {"seq_len": 4096, "batch": 4, "micro_batch": 4, "recompute": "full", "zero": 0}
    asked |= {"stack": "transformers:2025", "lora": 16, "lora_targets": "q+k+v+o"}
    prepared, plain = (
        podwright.estimate("mistral-7b", "1xa100-80gb", base_precision=base, **asked).step_time_s
        for base in ("nf4", "int4")
    )
    assert prepared / plain == pytest.approx(5.64 / 4.74, rel=0.07)


def test_the_wait_for_each_expert_does_not_hide_behind_long_kernels():
    def waits_s(stack, ep):
        asked = PLAIN | {"seq_len": 65536, "batch": 8, "stack": stack, "ep": ep}
        return podwright.estimate("qwen3-30b-a3b", "8xh100", **asked).time_s["launches"]

    # 48 layers, 112 more experts, two matrices and three matmuls, each of at least 5 microseconds.
    least_s = 48 * 112 * 2 * 3 * 5e-6
    assert waits_s("megatron", 1) - waits_s("megatron", 8) > least_s
    assert abs(waits_s("torchtitan", 1) - waits_s("torchtitan", 8)) < least_s / 10


@pytest.mark.slow
@pytest.mark.parametrize("targets", [None, "q+v", "q+down"])
def test_recomputation_skips_the_last_matmul_where_transformers_does(targets):
    import peft
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)
    )
    model.activation_checkpointing_enable()
    finished = []
    model.model.layers[0].mlp.down_proj.register_forward_hook(lambda *_: finished.append(1))
    lora = {"lora": 4, "lora_targets": targets} if targets else {}
    if targets:
        modules = [f"{name}_proj" for name in targets.split("+")]
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=modules))
    tokens = torch.zeros(1, 8, dtype=torch.long)
    model.train()(tokens, labels=tokens).loss.backward()

    job = job_of("llama-3-8b", "1xh100", seq_len=8, batch=1, stack="transformers", **lora)
    block = operations(job, one_row())[1]
    shares = zip(block, rerun_shares(block, "full", job), strict=True)
    assert [share for op, share in shares if op.name == "mlp down"] == [len(finished) - 1]
