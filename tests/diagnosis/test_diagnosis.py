import json
from functools import cache
from pathlib import Path

import pytest
from typer.testing import CliRunner

import podwright
from podwright import diagnose, export
from tests.cli.running import app
from tests.frameworks.read.files import megatron, saved

EXAMPLES = Path(__file__).parents[2] / "examples"
MIXTRAL, ZERO_2 = EXAMPLES / "pretrain.sh", EXAMPLES / "ds_config.json"
QLORA = """base_model: meta-llama/Llama-3.1-8B
sequence_len: 1024
adapter: qlora
load_in_4bit: true
lora_r: 16
gradient_accumulation_steps: 8
gradient_checkpointing: true
"""


@cache
def mixtral(**options):
    return diagnose(MIXTRAL, on="16xh100", **options)


def run(*arguments):
    return CliRunner().invoke(app, ["diagnose", *map(str, arguments)])


def test_mixtral_without_expert_parallelism_is_told_to_use_it():
    """NVIDIA/Megatron-LM, issue 756: about 10 s a step, and then 5.5 s with tp 2 and ep 8."""
    slow = mixtral(measured="10s")
    assert slow.measured == "inside"
    assert any("--expert-model-parallel-size" in each.words for each in slow.suggestions[:2])
    assert mixtral(measured="5.5s", tp=2, ep=8).measured == "inside"


def test_a_fusion_that_only_saves_launches_is_doubted_on_the_screen():
    found = mixtral(measured="10s")
    (router,) = (each for each in found.suggestions if "router-fusion" in each.words)
    assert router.least_speedup == pytest.approx(1, abs=0.03)  # its kernels move next to nothing
    assert f"×{router.least_speedup:.2f} to {router.speedup:.2f}" in found._repr_html_()
    first = found.suggestions[0]
    assert first.least_speedup == pytest.approx(first.speedup)


@pytest.mark.parametrize(
    "recipe",
    [
        "base_model: Qwen/Qwen3-8B\nsequence_len: 2048\nload_in_4bit: true",
        "model_name_or_path: Qwen/Qwen3-8B\nfinetuning_type: full\nquantization_bit: 4",
    ],
)
def test_a_quantized_base_without_an_adapter_is_refused_as_its_framework_does(tmp_path, recipe):
    with pytest.raises(podwright.InputError, match="nf4 cannot be trained"):
        diagnose(saved(tmp_path, "a.yaml", recipe), on="1xh100")


def test_qwen3_32b_under_zero_2_is_cured_by_zero_3():
    found = diagnose(ZERO_2, model="qwen3-32b", on="8xh200", seq_len="1k")
    layout, cure = found.estimate.layout, found.suggestions[0]
    assert (layout.zero, layout.micro_batch, layout.recompute) == (2, 1, "full")
    assert found.estimate.fit in ("tight", "over")
    assert (cure.words, cure.purpose, cure.fit, cure.learning) == (
        '"stage": 3',
        "memory",
        "safe",
        None,
    )


def trainer_file(folder, **zero):
    sizes = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    content = {**dict.fromkeys(sizes, "auto"), "bf16": {"enabled": "auto"}}
    return saved(folder, "ds.json", json.dumps(content | {"zero_optimization": zero}))


def test_a_file_of_autos_is_answered_at_the_least_micro_batch_and_says_so(tmp_path):
    found = diagnose(trainer_file(tmp_path, stage=2), model="qwen3-32b", on="8xh200", seq_len="1k")
    assert "--micro-batch" in found.findings[0].text
    assert found.estimate.fit in ("tight", "over")
    assert found.suggestions[0].words == '"stage": 3'


def test_a_needless_offload_is_the_first_thing_to_drop(tmp_path):
    question = {"model": "llama-3-8b", "on": "8xa100-80gb", "seq_len": "1k"}
    away = {key: {"device": "cpu"} for key in ("offload_optimizer", "offload_param")}
    first = diagnose(trainer_file(tmp_path, stage=3, **away), **question).suggestions[0]
    assert first.words == 'drop "offload_optimizer" and "offload_param"'
    after = diagnose(trainer_file(tmp_path, stage=3), **question).estimate
    assert first.step_time_s == pytest.approx(after.step_time_s)


def test_fp32_is_the_first_finding_and_bf16_the_first_change(tmp_path):
    found = diagnose(saved(tmp_path, "a.sh", megatron("")), on="8xh100", measured="1s")
    assert "fp32" in found.findings[0].text
    assert found.suggestions[0].words == "--bf16"
    assert found.suggestions[0].speedup > 2


@pytest.mark.parametrize(
    "flags",
    [
        "--bf16",
        pytest.param(
            "--bf16 --tensor-model-parallel-size 4 --recompute-activations", marks=pytest.mark.slow
        ),
    ],
)
def test_adding_a_suggestion_to_the_script_gives_what_it_promised(tmp_path, flags):
    found = diagnose(saved(tmp_path, "a.sh", megatron(flags)), on="16xh100")
    added = [each for each in found.suggestions if "drop" not in each.words]
    assert added
    for each in added[:3]:
        after = diagnose(saved(tmp_path, "b.sh", megatron(f"{flags} {each.words}")), on="16xh100")
        promised = each.step_time_s, each.peak_memory_gib
        assert (after.estimate.step_time_s, after.estimate.peak_memory_gib) == pytest.approx(
            promised
        )
        assert not any(finding.topic == "launch" for finding in after.findings)


def test_adding_a_suggestion_to_a_recipe_gives_what_it_promised(tmp_path):
    found = diagnose(saved(tmp_path, "a.yml", QLORA), on="1xa100-80gb")
    assert "gradient_checkpointing: false" in [each.words for each in found.suggestions]
    assert sorted(found.suggestions, key=lambda each: each.step_time_s) == list(found.suggestions)
    for each in found.suggestions:
        edited = saved(tmp_path, "b.yml", QLORA + each.words.replace(", ", "\n"))
        after = diagnose(edited, on="1xa100-80gb").estimate
        assert (after.batch, after.step_time_s) == pytest.approx((8, each.step_time_s))


def test_a_lean_optimizer_has_the_fp32_weights_that_llama_factory_keeps(tmp_path):
    recipe = "model_name_or_path: Qwen/Qwen3-8B\nfinetuning_type: full\nbf16: true\n"
    question = {"on": "1xa100-80gb", "micro_batch": 1}
    lean = f"{recipe}optim: adamw_bnb_8bit\n"
    for text, weight_bytes in ((lean, 4), (f"{lean}pure_bf16: true", 2)):
        found = diagnose(saved(tmp_path, "a.yaml", text), **question).estimate
        held_gib = sum(found.memory_gib[part] for part in ("weights", "optimizer"))
        each_bytes = weight_bytes + 2
        assert held_gib * 2**30 / found.parameters == pytest.approx(each_bytes, abs=0.1)


def test_the_part_and_the_rank_that_overflow(tmp_path):
    # Half of 8B parameters takes 7.5 GiB as weights and 15 as gradients, and 45 more for Adam.
    path = saved(tmp_path, "a.sh", megatron("--bf16 --pipeline-model-parallel-size 2"))
    found = diagnose(path, on="8xa100-40gb")
    assert (found.overflow.part, found.overflow.pipeline_rank) == ("optimizer", 0)
    assert "global ranks 0 to 3" in found.findings[0].text
    assert found.suggestions[0].fit != "over"


@pytest.mark.parametrize(
    ("measured", "verdict", "hint"), [(60, "slower", "Gbit/s"), ("1s", "faster", "whole step")]
)
def test_a_time_outside_the_range_says_what_to_look_at(measured, verdict, hint):
    found = mixtral(measured=measured)
    assert found.measured == verdict
    assert hint in next(finding.text for finding in found.findings if finding.topic == "measured")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "on", "options"),
    [
        (
            "llama-3-70b",
            "64xh100",
            {"tp": 4, "pp": 4, "vpp": 5, "zero": 1, "tp_overlap": True, "sequence_parallel": True},
        ),
        ("qwen3-30b-a3b", "16xh100", {"ep": 8, "tp": 2, "zero": 1, "stack": "nemo"}),
        ("llama-3-8b", "16xh100", {"zero": 3, "fsdp_group": 8, "cp": 2, "precision": "fp8"}),
        ("llama-3-70b", "64xh100", {"tp": 4, "pp": 2, "vpp": 4, "zero": 3, "stack": "torchtitan"}),
        (
            "llama-3-8b",
            "16xb200",
            {"zero": 2, "compile": False, "precision": "mxfp8", "stack": "torchtitan"},
        ),
        ("llama-2-7b", "16xa100-80gb", {"tp": 2, "pp": 2, "zero": 1, "stack": "deepspeed"}),
    ],
)
def test_an_exported_plan_reads_back_the_same(tmp_path, model, on, options):
    planned = podwright.estimate(model, on, seq_len="4k", batch=256, **options)
    path = saved(tmp_path, "job.sh", export(planned, slurm=True).text)
    read = diagnose(path, on=on).estimate
    assert (read.layout, read.parameters) == (planned.layout, planned.parameters)
    assert read.step_time_s == pytest.approx(planned.step_time_s)
    assert read.peak_memory_gib == pytest.approx(planned.peak_memory_gib)


def test_the_screen_says_where_each_value_came_from():
    result = run(MIXTRAL, "--on", "16xh100", "--measured", "10s", "--tp", "2", "--details")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "tp 2 flag in place of --tensor-model-parallel-size 4" in lines
    assert "sequence 2048 file --seq-length 2048" in lines
    assert "dp overlap off" in " ".join(lines).partition("Defaults")[2]
    assert max(map(len, result.stdout.splitlines())) <= 100


def test_json():
    result = run(ZERO_2, "--model", "qwen3-32b", "--on", "8xh200", "--seq-len", "1k", "--json")
    answer = json.loads(result.stdout)
    assert answer["fit"] == answer["estimate"]["fit"]
    assert answer["suggestions"][0]["options"] == {"zero": 3}
    assert {"name": "model", "value": "qwen3-32b", "origin": "flag", "words": ""} in answer[
        "understood"
    ]


@pytest.mark.parametrize(
    ("name", "text", "more", "message"),
    [
        ("a.txt", "Dear diary,\nit's -- fine", (), "in no format"),
        ("a.sh", "", (), "it is empty"),
        ("a.sh", "python train.py --lr 1", (), "starts no trainer"),
        ("config.json", '{"model_type": "llama"}', (), "none of the keys"),
        ("a.json", '{"zero_optimization": ', (), "not valid JSON"),
        ("a.toml", "[project]", (), "no [training]"),
        ("a.py", "print(1)", (), "neither imports Unsloth"),
        ("a.sh", megatron(), ("--measured", "10"), "not a time with a unit"),
        ("a.sh", megatron(), ("--tp", "3"), "cannot run on 8xh100-sxm"),
    ],
    ids=range(9),
)
def test_bad_input_exits_2_with_the_cause(tmp_path, name, text, more, message):
    result = run(saved(tmp_path, name, text), "--on", "8xh100", *more)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
