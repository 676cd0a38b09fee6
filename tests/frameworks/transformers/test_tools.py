"""The tools for fine-tuning, as people launch them."""

import json

import pytest

import podwright
from podwright.base.errors import InputError
from podwright.frameworks.read.key_table import key_tables
from podwright.training.advice.tuning import SWITCHES
from podwright.training.options import TuningOptions
from tests.frameworks.read.files import saved, settings_of, values_of

TRL = "--model_name_or_path Qwen/Qwen3-8B --dataset_name a/b --per_device_train_batch_size 2"
SWIFT = "swift sft --model Qwen/Qwen3-8B --dataset 'a#500' 'b#500' --max_length 4096"
FACTORY = "model_name_or_path: Qwen3-8B\nstage: sft\nper_device_train_batch_size: 1\nbf16: true\n"
AXOLOTL = "base_model: Qwen/Qwen3-8B\nsequence_len: 2048\n"
TUNE = """
model:
  _component_: torchtune.models.llama3_1.qlora_llama3_1_8b
  lora_attn_modules: ['q_proj', 'output_proj']
  apply_lora_to_mlp: True
  lora_rank: 32
tokenizer: {max_seq_len: 4096, path: /models/tokenizer.model}
optimizer: {_component_: torch.optim.AdamW, lr: 3e-4}
batch_size: 2
gradient_accumulation_steps: ${batch_size}
dtype: bf16
enable_activation_checkpointing: True
"""
UNSLOTH = """
from unsloth import FastLanguageModel, is_bfloat16_supported
length = 8192
model, tokenizer = FastLanguageModel.from_pretrained("unsloth/Qwen3-8B", max_seq_length=length)
model = FastLanguageModel.get_peft_model(model, r=32, target_modules=["q_proj", "up_proj"])
trainer = SFTTrainer(model=model, train_dataset=load(), args=SFTConfig(
    per_device_train_batch_size=2, gradient_accumulation_steps=4, optim="adamw_8bit",
    fp16=not is_bfloat16_supported(), bf16=is_bfloat16_supported()))
model, _ = FastLanguageModel.from_pretrained("result", load_in_4bit=False)
"""
ZERO = "distributed_type: DEEPSPEED\nnum_processes: 8\ndeepspeed_config: {zero_stage: %d, %s}\n"
FSDP = "distributed_type: FSDP\nmixed_precision: fp16\nfsdp_config: {%s}\n"


def check(path, wanted, **flags):
    assert dict(zip(wanted, values_of(path, *wanted, **flags), strict=True)) == wanted


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        (
            f"trl sft {TRL}",
            {"stack": "trl", "seq_len": 1024, "batch": 16, "recompute": "full", "loads_fp32": True},
        ),
        (
            f"python trl/scripts/dpo.py {TRL} --dtype=bfloat16 --no_gradient_checkpointing "
            ">log 2>&1 </dev/null | tee copy",
            {"method": "dpo", "optimizer": "adamw-bf16", "recompute": "none", "chips": 1},
        ),
        (
            f"trl sft {TRL} --use_peft --load_in_4bit --lora_target_modules q_proj down_proj "
            "--lora_modules_to_save lm_head --max_length 512 --accelerate_config zero2",
            {"lora": 16, "lora_targets": "q+down", "lora_trains": "head", "zero": 2},
        ),
        (
            "accelerate launch --use_deepspeed --zero_stage 3 --offload_param_device cpu "
            f"--num_processes 8 sft.py {TRL} --use_peft",
            {"zero": 3, "offload": "parameters", "chips": 8, "loads_fp32": False},
        ),
        (
            f"torchrun --nnodes 2 --nproc-per-node 4 -m trl.scripts.sft {TRL} --fsdp "
            """--fsdp_config '{"reshard_after_forward": false, "cpu_offload": true}'""",
            {"zero": 2, "fsdp": True, "offload": "optimizer", "chips": 8},
        ),
        (
            f"NPROC_PER_NODE=8 {SWIFT} --deepspeed zero3_offload --sequence_parallel_size 4",
            {"lora": 8, "zero": 3, "dp_overlap": False, "offload": "optimizer+parameters", "cp": 4},
        ),
        # Unless it is told, it accumulates up to a batch of 16.
        (f"{SWIFT} --tuner_type full", {"batch": 16, "lora": None, "optimizer": "adamw-bf16"}),
        (f"{SWIFT} --per_device_train_batch_size 4", {"batch": 32}),
        (SWIFT.replace("sft", "rlhf --rlhf_type rm"), {"method": "reward"}),
        (
            "llamafactory-cli train --model_name_or_path Qwen3-8B --stage dpo --pref_loss orpo "
            "--use_unsloth True --quantization_bit 4",
            {"method": "orpo", "stack": "unsloth", "base_precision": "nf4", "micro_batch": 8},
        ),
        (
            "python unsloth-cli.py --model_name unsloth/Qwen3-8B --r 64 --load_in_4bit",
            {"lora": 64, "batch": 64, "optimizer": "adamw-8bit", "offload": "activations"},
        ),
        (
            "unsloth train --model unsloth/Qwen3-8B --dataset a --no-load-in-4bit --lora-r 8",
            {"lora": 8, "base_precision": None},
        ),
    ],
)
def test_commands(tmp_path, command, wanted):
    path = saved(tmp_path, "run.sh", command)
    check(path, wanted)
    assert podwright.diagnose(path, on="8xh200").fit


@pytest.mark.parametrize(
    ("recipe", "command", "wanted"),
    [
        (FACTORY, "lmf train a.yaml cutoff_len=512 lora_rank=4", {"seq_len": 512, "lora": 4}),
        (AXOLOTL, "axolotl train a.yaml --micro-batch-size 4 -- --nnodes 1", {"batch": 32}),
        (
            AXOLOTL,
            "accelerate launch -m axolotl.cli.train a.yaml --deepspeed "
            "deepspeed_configs/zero2.json",
            {"zero": 2, "offload": "optimizer"},
        ),
        (
            "model_name_or_path: Qwen3-8B\nmax_length: 64\nbeta: 0.1\nenv: {A: 1}",
            "trl kto --config a.yaml --max_length 128",
            {"method": "kto", "seq_len": 128},
        ),
        (
            TUNE,
            "tune run --nproc_per_node 8 lora_finetune_distributed --config a.yaml batch_size=4",
            {"batch": 4 * 4 * 8, "zero": 3, "lora_targets": "q+o+gate+up+down", "chips": 8},
        ),
        (
            TUNE,
            "tune run lora_finetune_single_device --config a.yaml",
            {"model": "llama-3-8b", "zero": 0, "base_precision": "nf4", "lora": 32, "chips": 1},
        ),
    ],
)
def test_a_command_overrides_its_yaml(tmp_path, recipe, command, wanted):
    saved(tmp_path, "a.yaml", recipe)
    path = saved(tmp_path, "run.sh", command)
    check(path, wanted)
    assert podwright.diagnose(path, on="8xh200").fit


@pytest.mark.parametrize(
    ("launcher", "wanted"),
    [
        (
            ZERO % (2, "offload_optimizer_device: cpu"),
            {"offload": "optimizer", "dp_overlap": False},
        ),
        (ZERO % (2, "offload_param_device: cpu"), {"zero": 2, "offload": None}),
        (ZERO % (3, "deepspeed_config_file: ds.json"), {"zero": 1}),
        (FSDP % "fsdp_sharding_strategy: 2", {"zero": 2, "fsdp": True, "precision": "fp16"}),
        (FSDP % "fsdp_offload_params: true", {"zero": 3, "offload": "optimizer+parameters"}),
        ("distributed_type: MULTI_GPU\nfsdp_config: {fsdp_offload_params: true}", {"zero": 0}),
    ],
)
def test_accelerates_yaml_by_name_by_flag_and_alone(tmp_path, launcher, wanted):
    saved(tmp_path, "ds.json", '{"zero_optimization": {"stage": 1}}')
    file = saved(tmp_path, "launch.yaml", launcher)
    recipe = saved(tmp_path, "a.yaml", FACTORY.replace("bf16: true", ""))
    script = saved(
        tmp_path, "a.sh", "accelerate launch --config_file launch.yaml src/train.py a.yaml"
    )
    check(script, wanted)
    check(file, wanted, model="qwen3-8b", seq_len=1024)
    named, given = (
        podwright.diagnose(path, on="8xh100", **more).estimate
        for path, more in ((script, {}), (recipe, {"accelerate": file}))
    )
    assert (named.layout, named.peak_memory_gib) == (given.layout, given.peak_memory_gib)


def test_files_that_the_script_writes_are_read(tmp_path):
    text = f"cat >ds.json <<END\n{json.dumps({'zero_optimization': {'stage': 1}})}\nEND\n"
    check(saved(tmp_path, "a.sh", f"{text}trl sft {TRL} --deepspeed ds.json"), {"zero": 1})


def test_unsloth_in_a_script_and_in_a_notebook(tmp_path):
    cells = ["%%capture\nif x: !pip install unsloth", "!nvidia-smi", UNSLOTH]
    notebook = {"cells": [{"cell_type": "code", "source": [text]} for text in cells]}
    wanted = {"seq_len": 8192, "batch": 8, "lora": 32, "lora_targets": "q+up"}
    wanted |= {"base_precision": "nf4", "offload": "activations", "precision": None}
    for name, text in (("a.py", UNSLOTH), ("a.ipynb", json.dumps(notebook))):
        check(saved(tmp_path, name, text), wanted, chips=1)
        assert podwright.diagnose(tmp_path / name, on="1xrtx-4090").fit == "safe"
    with pytest.raises(InputError, match=r"--seq-len .*line 5"):
        settings_of(saved(tmp_path, "b.py", UNSLOTH.replace("8192", "8192\nlength *= 2")))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", f"{AXOLOTL}use_new_kernel: true", "use_new_kernel: true: not known"),
        ("a.yaml", f"{AXOLOTL}use_new_kernel: false", "use_new_kernel"),
        ("a.yaml", f"{AXOLOTL}adapter: lroa", "adapter: lroa"),
        ("a.yaml", f"{AXOLOTL}plugins: [a.liger.LigerPlugin, my.Plugin]", "my.Plugin"),
        (
            "a.yaml",
            f"{AXOLOTL}overrides_of_model_config: {{num_hidden_layers: 2}}",
            "hidden_layers",
        ),
        ("a.yaml", f"{AXOLOTL}rl: grpo", "generation"),
        ("a.yaml", "model_name_or_path: x\ndataset_name: y\nnum_generations: 8", "generation"),
        ("a.yaml", f"{TUNE}quantizer: {{groupsize: 256}}", "quantizes"),
        ("a.yaml", TUNE.replace("lora_rank", "num_layers"), "model.num_layers"),
        ("a.sh", f"trl grpo {TRL}", "generation"),
        ("a.sh", f"trl sft {TRL} --max_length 64 $MORE", "$MORE"),
        ("a.sh", f"trl sft {TRL} --model_init_kwargs '{{\"x\": 1}}'", "model_init_kwargs.x"),
        ("a.sh", f"accelerate launch --config_file mine.yaml sft.py {TRL}", "mine.yaml"),
        ("a.sh", f"accelerate launch --use_megatron_lm sft.py {TRL}", "use_megatron_lm"),
        ("a.sh", f"torchrun mine.py {TRL} --max_length 64", "script of its own"),
        ("a.sh", f"CUDA_VISIBLE_DEVICES=0,1 {SWIFT}", "several chips"),
        ("a.sh", f"{SWIFT} --task_type embedding", "embeds"),
        ("a.py", UNSLOTH.replace("SFTTrainer", "GRPOTrainer"), "generation"),
        ("a.py", UNSLOTH.replace("r=32", "**more").replace("**more, t", "**more,\nt"), "the **"),
    ],
)
def test_what_is_not_understood_gets_no_verdict(tmp_path, name, text, cause):
    found = podwright.diagnose(saved(tmp_path, name, text), on="8xh100")
    assert (found.fit, found.estimate, found.suggestions) == (None, None, ())
    assert cause in " ".join(found.withheld.reasons)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.sh", "axolotl train gone.yml", "'gone.yml', which is not here"),
        ("a.sh", f"{SWIFT}\n{SWIFT} --lora_rank 4", "runs that differ, at lines 1 and 2"),
        ("a.sh", "megatron sft --model x", "Megatron trainer of ms-swift"),
        ("a.sh", SWIFT.replace("--max_length 4096", ""), "--seq-len"),
        ("a.sh", f"trl sft {TRL} --max_length $N", r"--seq-len \(--max_length depends on \$N"),
        ("a.sh", f"trl sft {TRL} --max_length", "--max_length has no value"),
        ("a.yaml", "model_name_or_path: Qwen3-8B\ndataset_name: a\nbeta: 0.1", "--method"),
        ("a.yaml", "model_name_or_path: Qwen3-8B\ndataset_name: a\nmax_length:", "--seq-len"),
        ("a.yaml", TUNE.replace("llama3_1_8b", "llama9"), "--model"),
        ("a.py", "import unsloth\nx = (", "not valid Python"),
    ],
)
def test_what_cannot_be_known_is_asked_for(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        settings_of(saved(tmp_path, name, text))


def test_a_flag_vouches_for_a_script_of_ones_own(tmp_path):
    path = saved(tmp_path, "a.sh", f"torchrun mine.py {TRL} --max_length 64 --bf16 --use_peft")
    assert podwright.diagnose(path, on="1xh100", stack="transformers").fit == "safe"


def test_the_data_gives_the_length_that_a_recipe_leaves_open(tmp_path):
    path = saved(tmp_path, "a.yaml", TUNE.replace("4096", "null"))
    data = saved(tmp_path, "lengths.csv", "length\n" + "100\n" * 99 + "640\n")
    found = podwright.diagnose(path, on="1xh100", data=data)
    full = podwright.diagnose(path, on="1xh100", seq_len=640).estimate
    assert found.estimate.seq_len == 640
    assert found.estimate.step_time_s < full.step_time_s
    json.dumps(found.to_dict())


def test_changes_to_a_command_are_given_as_flags(tmp_path):
    path = saved(tmp_path, "a.sh", f"trl sft {TRL} --use_peft")
    words = [each.words for each in podwright.diagnose(path, on="1xh200").suggestions]
    assert "--gradient_checkpointing false" in words


def test_axolotl_quantizes_experts_only_when_asked(tmp_path):
    text = "base_model: Qwen3-30B-A3B\nadapter: qlora\nload_in_4bit: true\nlora_r: 8\n"

    def weights_gib(more="", **options):
        found = podwright.diagnose(saved(tmp_path, "a.yml", text + more), on="1xh200", **options)
        return found.estimate.memory_gib["weights"]

    # 29.0e9 of its 30.5e9 weights are in experts.
    assert weights_gib() > 2 * 29.0e9 / 2**30
    assert weights_gib("quantize_moe_experts: true") < 0.6 * 30.5e9 / 2**30
    assert weights_gib(stack="axolotl:2025") == weights_gib("quantize_moe_experts: true")


def test_every_rule_sets_something_that_is_priced():
    own = {"model", "chips", "accumulation", "replicas", "lists_linears"}
    tools = (t for t in key_tables().values() if t.reader != "rl" and "grpo" not in t.name)
    names = {name.partition(".")[0] for tool in tools for name in tool.settings}
    settings = {name for name in names if not name.startswith("@")}
    assert settings <= {*own, *SWITCHES, *TuningOptions.__annotations__}


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("Qwen/Qwen2.5-7B-Instruct-AWQ", "int4"),
        ("unsloth/Qwen2.5-7B-Instruct-bnb-4bit", "nf4"),
        ("/cache/modelscope/Qwen2___5-7B-Instruct", None),
        ("/cache/hub/models--Qwen--Qwen2.5-7B/snapshots/0a1b2c", None),
    ],
)
def test_a_checkpoints_name_gives_its_shape_and_its_format(tmp_path, name, base):
    path = saved(tmp_path, "a.yaml", FACTORY.replace("Qwen3-8B", name))
    check(path, {"model": "qwen2.5-7b", "base_precision": base})
    check(path, {"base_precision": base}, model="qwen3-8b")


def test_the_visible_devices_are_the_chips_of_a_tool_that_starts_its_ranks(tmp_path):
    saved(tmp_path, "a.yml", AXOLOTL)
    check(saved(tmp_path, "a.sh", "CUDA_VISIBLE_DEVICES=2,3 axolotl train a.yml"), {"chips": 2})
