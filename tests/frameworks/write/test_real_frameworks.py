"""Exports under the frameworks' own parsers and trainers."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

import podwright
from podwright import export
from tests.frameworks.write.mocks import YOURS, call_of
from tests.frameworks.write.recipes import PLANS, SIZES

pytestmark = pytest.mark.slow

TINY = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 264,
}
TEXT = "the plan is worth something once it is launched " * 200


def run(command, folder, **environ):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"} | environ
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def python_with(folder, *packages):
    """An environment that sees this one's torch, and keeps the packages' own pins to itself."""
    run([sys.executable, "-m", "venv", "venv"], folder)
    (own,) = (folder / "venv").glob("lib/*/site-packages")
    (own / "outer.pth").write_text("\n".join(site.getsitepackages()))
    run(["venv/bin/python", "-m", "pip", "install", "--no-compile", *packages], folder)
    return "venv/bin/python"


def cpus(folder, count):
    (folder / "cpus.toml").write_text(
        f'base = "xeon-8480"\nmemory_gib = 8\nchips = {count}\nchips_per_node = 2'
    )
    return folder / "cpus.toml"


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))
    return tmp_path / "tiny.json"


def test_torchtitan_builds_the_plans_model(tmp_path):
    layouts = {
        "llama-3-70b": {"tp": 2, "pp": 4, "vpp": 3, "cp": 2},
        "llama-3.2-1b": {"fsdp_group": 8},
        "mixtral-8x7b": {"ep": 8},
        "qwen3-8b": {"tp": 4, "tp_overlap": True, "sequence_parallel": True},
        "qwen3-30b-a3b": {"ep": 16, "pp": 2},
        "gpt-oss-20b": {"ep": 8, "cp": 2, "loss": "chunked", "optimizer": "adamw-bf16"},
        "deepseek-v3": {"ep": 8, "pp": 4, "vpp": 2, "schedule": "dualpipe"},
    }
    shared = {"seq_len": 4096, "batch": 128, "stack": "torchtitan", "zero": 3}
    answers = [podwright.estimate(name, "32xh100", **shared, **layouts[name]) for name in layouts]
    modules = [f"plan_{number}" for number in range(len(answers))]
    for module, answer in zip(modules, answers, strict=True):
        (tmp_path / f"{module}.py").write_text(export(answer).text, encoding="utf-8")
    python = python_with(tmp_path, "torchtitan==0.4.0", "triton")
    command = [python, Path(__file__).with_name("load_torchtitan.py"), "32", *modules]
    printed = run(
        command, tmp_path, **YOURS | {"TOKENIZER": "."}, PYTHONPATH="."
    ).stdout.splitlines()[-1]
    for loaded, answer in zip(json.loads(printed), answers, strict=True):
        assert (loaded["trained"], loaded["dp"]) == (answer.parameters, answer.layout.dp)
        assert answer.layout.pp == 1 or tuple(loaded["layers"]) == answer.layers_per_stage


def test_deepspeed_reads_its_configuration(tmp_path):
    options = {"zero": 3, "offload": "optimizer+parameters+activations", "micro_batch": 2}
    answer = podwright.estimate(
        "llama-2-7b", "1xh100", seq_len=1024, batch=8, stack="deepspeed", **options
    )
    export(answer).save(tmp_path / "ds_config.json")
    code = (
        "from deepspeed.runtime.config import DeepSpeedConfig\n"
        "c = DeepSpeedConfig('ds_config.json')\n"
        "print(int(c.zero_config.stage), c.zero_config.offload_param.device == 'cpu',"
        " c.gradient_accumulation_steps, c.activation_checkpointing_config.cpu_checkpointing)"
    )
    done = run([python_with(tmp_path, "deepspeed==0.20.3"), "-c", code], tmp_path)
    assert done.stdout.splitlines()[-1] == "3 True 4 True"


@pytest.mark.parametrize("stack", ["megatron", "torchtitan", "deepspeed", "podwright"])
def test_torchrun_takes_none_of_the_programs_arguments_for_its_own(stack, tmp_path):
    from torch.distributed.run import get_args_parser

    answer = podwright.estimate("llama-2-7b", "16xh100", seq_len=1024, batch=32, pp=2, stack=stack)
    argv = call_of(export(answer, slurm=True).text, tmp_path).argv
    parsed = get_args_parser().parse_args(argv[1:])
    assert (parsed.nnodes, parsed.nproc_per_node) == ("2", "8")
    assert parsed.training_script_args == argv[argv.index(parsed.training_script) + 1 :]


@pytest.mark.parametrize("lora", [{}, {"lora": 4, "lora_targets": "q+v+down"}])
def test_the_trainer_takes_a_step(lora, tiny, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(sorted({*TEXT.split()}))}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "base")
    AutoModelForCausalLM.from_config(AutoConfig.for_model(**TINY)).save_pretrained(
        tmp_path / "base"
    )
    (tmp_path / "texts.jsonl").write_text(json.dumps({"text": TEXT}) + "\n\n")
    options = {"micro_batch": 2, "recompute": "full", "precision": "fp32", "stack": "transformers"}
    export(
        podwright.estimate(tiny, cpus(tmp_path, 1), seq_len=16, batch=4, **options, **lora)
    ).save(tmp_path / "train.py")
    yours = {"MODEL" if lora else "TOKENIZER": "base", "DATA": "texts.jsonl", "OUT": "run"}
    command = [sys.executable, "train.py", "--include_num_input_tokens_seen", "true"]
    done = run(command, tmp_path, **yours, LR="1e-3", STEPS="2")
    assert "Planned" not in done.stderr
    state = json.loads((tmp_path / "run/checkpoint-2/trainer_state.json").read_text())
    assert state["num_input_tokens_seen"] == 2 * 4 * 16
    assert (tmp_path / "run" / f"{'adapter_' * bool(lora)}model.safetensors").exists()


def test_our_own_engine_runs_the_plans_layout(tiny, tmp_path):
    options = {"tp": 2, "micro_batch": 2, "recompute": "full", "stack": "podwright"}
    answer = podwright.estimate(tiny, cpus(tmp_path, 2), seq_len=16, batch=4, **options)
    export(answer).save(tmp_path / "train.sh")
    (tmp_path / "book.txt").write_text(TEXT)
    command = ["bash", "train.sh", "--tokenizer", "bytes", "--json"]
    done = run(command, tmp_path, DATA="book.txt", OUT="my run", STEPS="2")
    assert len((tmp_path / "my run/metrics.jsonl").read_text().splitlines()) == 2
    assert json.loads(done.stdout)["layout"] == answer.to_dict()["layout"]


def test_trl_and_axolotl_parse_their_exports(tmp_path):
    answers = [
        podwright.estimate(model, on, stack=stack, **SIZES | options)
        for stack, model, on, options in PLANS
    ]
    written = []
    for found in map(export, answers):
        is_command = found.to == "trl"
        written.append(call_of(found.text, tmp_path).after("-m") if is_command else found.text)
    (tmp_path / "exports.json").write_text(json.dumps(written))
    python = python_with(tmp_path, "trl==1.21.0", "addict", "colorama")
    only_its_code = ("--no-deps", "--ignore-requires-python", "axolotl==0.21.0")
    run([python, "-m", "pip", "install", *only_its_code], tmp_path)
    run([python, Path(__file__).with_name("load_recipes.py"), "exports.json"], tmp_path)
    assert json.loads((tmp_path / "exports.json").read_text()) == [
        [2048, 2, each.micro_batches, each.layout.recompute == "full", each.lora_rank]
        for each in answers
    ]


TRAINED = [
    {"method": "sft", "recompute": "none"},
    {"method": "sft", "recompute": "full", "optimizer": "adamw-bf16"},
    {"method": "sft", "recompute": "none", "lora": 16},
    {"method": "dpo", "recompute": "none", "optimizer": "adamw-bf16"},
    {"method": "dpo", "recompute": "full", "lora": 16, "base_precision": "bf16"},
    {"method": "reward", "recompute": "none"},
]


def test_trls_own_trainers_run_their_exports_in_the_planned_memory(tmp_path):
    import transformers

    from tests.engine.chatting import plain, write_tokenizer

    model = write_tokenizer(tmp_path / "model", plain("headers, trimmed"))
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6}
    # TRL's tile of logits is this wide even for fewer words.
    config = transformers.AutoConfig.for_model(**TINY | sizes | {"vocab_size": 32_768})
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(model)
    asked = {"stack": "trl", "seq_len": 256, "batch": 4, "micro_batch": 2}
    answers = [podwright.estimate(model, "1xh100", **asked, **options) for options in TRAINED]
    own = {"MODEL": str(model), "STEPS": "2"}
    calls = [call_of(export(each).text, tmp_path, **own).after("-m") for each in answers]
    (tmp_path / "peaks.json").write_text(json.dumps(calls))
    python, root = python_with(tmp_path, "trl==1.21.0"), Path(__file__).parents[3]
    script = root / "tests/training/cost/trl_trainers.py"
    run([python, script, "peaks.json"], tmp_path, PYTHONPATH=str(root))
    planned = [
        (each.peak_memory_gib - each.memory_gib["runtime"] - each.memory_gib["allocator"]) * 2**30
        for each in answers
    ]
    assert planned == pytest.approx(json.loads((tmp_path / "peaks.json").read_text()), rel=0.03)
