"""Preference methods, reward models and distillation."""

import json
from dataclasses import replace

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import podwright
from podwright.training.search.ranking import complete
from podwright.training.timeline.step import step_timeline

TOKENS, BATCH = 16, 2
SMALL = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
LARGE = SMALL | {"hidden_size": 256, "num_hidden_layers": 3}
ASKED = {"on": "8xa100-80gb", "seq_len": "1k", "batch": 16, "micro_batch": 2, "recompute": "full"}


def saved(folder, name, config):
    (path := folder / f"{name}.json").write_text(json.dumps(config))
    return path


def built(config, kind=transformers.AutoModelForCausalLM, **more):
    config = transformers.AutoConfig.for_model(**config, **more)
    return kind.from_config(config, attn_implementation="eager")


def unmasked_flops(config):
    """Of one sequence forward. Eager attention multiplies out the pairs that it then masks."""
    return 4 * config["num_hidden_layers"] * config["hidden_size"] * TOKENS * (TOKENS - 1) / 2


@pytest.mark.parametrize(
    ("asked", "trained", "frozen"),
    [("dpo", 2, 2), ("orpo", 2, 0), ("kto", 1, 3), ("reward", 2, 0), ("teacher", 1, 1)],
)
def test_a_steps_flops_are_those_of_transformers(tmp_path, asked, trained, frozen):
    """`trained` and `frozen` are the sequences that TRL's trainers run for each sample."""
    other = LARGE if asked == "teacher" else SMALL
    scores = transformers.AutoModelForSequenceClassification
    model = (
        built(SMALL, scores, num_labels=1, pad_token_id=0) if asked == "reward" else built(SMALL)
    )
    companion = built(other)
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(BATCH * trained, TOKENS, dtype=torch.long)).logits.sum().backward()
        with torch.no_grad():
            for _ in range(frozen):
                companion(torch.ones(BATCH, TOKENS, dtype=torch.long))
    masked = BATCH * (3 * trained * unmasked_flops(SMALL) + frozen * unmasked_flops(other))
    how = {"teacher": saved(tmp_path, "b", LARGE)} if asked == "teacher" else {"method": asked}
    answer = podwright.estimate(
        saved(tmp_path, "a", SMALL), "1xh100", seq_len=TOKENS, batch=BATCH, **how
    )
    flops = answer.mfu * answer.step_time_s * answer.job.cluster.chip.peak_flops_per_s("bf16")
    assert flops == pytest.approx(counter.get_total_flops() - masked, rel=1e-3)
    assert answer.parameters == model.num_parameters()


def estimate(**options):
    return podwright.estimate("qwen2.5-7b", **ASKED | {"stack": "llama-factory"} | options)


def test_a_pair_is_two_sequences():
    pairs, singles = estimate(method="simpo", zero=2), estimate(batch=32, micro_batch=4, zero=2)
    assert pairs.step_time_s == pytest.approx(singles.step_time_s)
    assert pairs.peak_memory_gib == pytest.approx(singles.peak_memory_gib)
    assert pairs.step_tokens == singles.step_tokens


@pytest.mark.parametrize(
    ("options", "copies"), [({"zero": 2}, 1), ({"zero": 3}, 1 / 8), ({"zero": 0, "lora": 16}, 0)]
)
def test_the_reference_is_whole_or_sharded_or_the_base(options, copies):
    answer = estimate(method="dpo", **options)
    assert answer.memory_gib["reference"] == pytest.approx(copies * 2 * answer.parameters / 2**30)
    # Full recomputation is one more forward pass, though of the blocks alone and with any adapters.
    assert 0.75 < answer.time_s["reference"] / answer.time_s["recompute"] < 1.6
    assert sum(answer.memory_gib.values()) == pytest.approx(answer.peak_memory_gib)
    assert sum(answer.time_s.values()) == pytest.approx(answer.step_time_s)


def test_a_forward_pass_of_a_sharded_model_waits_for_its_weights():
    answer = estimate(on="16xa100-80gb", network=10, zero=3, fsdp_group=16, micro_batch=1)
    job = answer.job.frozen(answer.job.model, "bf16")
    pricer, row = complete(job, answer.layout.pins(), answer.profile)
    # Each of two nodes fetches the other's half, over eight links of 10 Gbit/s.
    least_s = answer.parameters / (8 * 10e9 / 8)
    assert least_s < pricer.forward_pass(row).time_s[0] < 5 * least_s
    assert pricer.forward_pass(replace(row, zero=0 * row.zero)).time_s[0] < least_s / 3


def test_a_teacher_is_held_in_its_own_precision():
    asked = ASKED | {"teacher": "qwen3-32b", "zero": 1}
    wide, narrow = (
        podwright.estimate("qwen3-4b", teacher_precision=name, **asked) for name in (None, "nf4")
    )
    assert wide.memory_gib["teacher"] == pytest.approx(2 * 32_762_123_264 / 2**30)
    assert 17 < narrow.memory_gib["teacher"] < 19
    assert (wide.fits, narrow.fits) == (False, True)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "reward", "lengths": "90x700/600+10x2k/1k", "epochs": 2.5},
        {"teacher": "qwen3-32b", "teacher_precision": "nf4", "lengths": "~99x300", "packing": True},
        {"method": "kto", "lengths": "100x300", "tokens": "1M", "lora": 8},
    ],
)
def test_a_saved_plan_keeps_the_question(tmp_path, options):
    answer = podwright.estimate("qwen3-4b", "8xh100", batch=8, **options)
    answer.save(tmp_path / "plan.json")
    assert podwright.estimate(plan=tmp_path / "plan.json").to_dict() == answer.to_dict()


@pytest.mark.parametrize("loss", [None, "full", "chunked"])
@pytest.mark.parametrize(("method", "usual"), [("dpo", "chunked"), ("orpo", "full")])
def test_trl_chunks_the_loss_of_only_some_methods(method, usual, loss):
    answer = estimate(stack="trl", method=method, zero=3, loss=loss)
    assert answer.loss == podwright.estimate(plan=answer).loss == (loss or usual)


def test_a_whole_reference_beside_zero_2_is_not_called_safe():
    """As it ran out of memory in github.com/hiyouga/LlamaFactory/issues/1383."""
    assert estimate(method="dpo", zero=2, batch=8, micro_batch=1).fit != "safe"


def test_a_saved_reward_model_gets_its_head_back():
    changed = podwright.estimate(plan=estimate(method="reward", zero=3), method="sft")
    assert changed.parameters == 7_615_616_512


def test_the_whole_job_has_its_steps_hours_and_rent():
    answer = estimate(lengths="1000x500", epochs=3, zero=3)
    assert (answer.steps, answer.tokens) == (3 * 63, 1_500_000)
    assert answer.compute_hours == pytest.approx(3 * 63 * answer.step_time_s / 3600)
    assert answer.cost_usd == pytest.approx(
        8 * answer.compute_hours * answer.quote.usd_per_chip_hour
    )
    longer = podwright.estimate(plan=answer, tokens="3M")
    assert longer.compute_hours == pytest.approx(2 * answer.compute_hours, rel=0.01)


@pytest.mark.parametrize("options", [{"method": "dpo"}, {"lengths": "90x300+10x3k"}])
def test_a_pipelines_timeline_ends_with_its_step(options):
    asked = ASKED | {"stack": "nemo", "pp": 4, "micro_batch": 1, "seq_len": "4k"}
    answer = podwright.estimate("qwen2.5-7b", **asked, **options)
    step = step_timeline(answer)
    assert step.shortened < 0.02
    assert step.slack_s < 0.02 * answer.step_time_s


@pytest.mark.parametrize("options", [{"method": "dpo"}, {"teacher": "qwen2.5-72b"}])
@pytest.mark.parametrize("target", ["transformers", "megatron", "podwright"])
def test_an_export_never_writes_plain_fine_tuning_for_a_method(options, target):
    with pytest.raises(podwright.InputError, match=r"cannot express .*--(method dpo|teacher)"):
        podwright.export(estimate(stack="trl", zero=3, **options), target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "spo"}, "Unknown method"),
        ({"method": "grpo"}, "podwright rl"),
        ({"method": "distill"}, "Give --teacher"),
        ({"method": "dpo", "packing": True}, "--packing goes with --method sft"),
        ({"method": "dpo", "teacher": "qwen3-32b"}, "--teacher goes with --method sft"),
        ({"teacher": "llama-3-70b"}, "same tokenizer"),
        ({"teacher_precision": "nf4"}, "needs a teacher"),
        ({"lengths": "5x9/7"}, "holds preference pairs"),
        ({"epochs": 3}, "needs a data set"),
        ({"epochs": "nan", "lengths": "5x9"}, "above 0"),
        ({"epochs": 3, "lengths": "5x9", "tokens": "1M"}, "only one"),
        ({"tokenizer": "bytes"}, "Give that as well"),
        ({"method": "dpo", "stack": "torchtitan"}, "cannot launch --method dpo"),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(podwright.InputError) as caught:
        podwright.plan("qwen2.5-7b", **ASKED | options)
    assert message in caught.value.message
