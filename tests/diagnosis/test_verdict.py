"""A verdict only for what was priced."""

import json

import pytest
from typer.testing import CliRunner

import podwright
from podwright.frameworks.read.formats import read_setup
from tests.cli.running import app
from tests.frameworks.read.files import megatron, saved

FACTORY = "model_name_or_path: Qwen3-8B\ncutoff_len: 1024\nper_device_train_batch_size: 1\n"
AXOLOTL = "base_model: Qwen/Qwen3-8B\nsequence_len: 1024\ngradient_checkpointing: true\n"
LORA = f"{AXOLOTL}adapter: lora\nlora_r: 16\n"


def diagnosed(tmp_path, text, on="1xh100", **options):
    return podwright.diagnose(saved(tmp_path, "a.yaml", text), on=on, **options)


@pytest.mark.parametrize(
    ("text", "cause", "bound"),
    [
        (f"{LORA}rl: ebft", "rl: ebft", None),
        (f"{LORA}lora_modules_to_save: [lm_head, mlp]", "'mlp'", "least"),
        (f"{FACTORY}use_asft_loss: true", "reference model", "least"),
        (f"{FACTORY}image_max_pixels: 262144", "--images", "least"),
        (f"{LORA}processor_type: AutoProcessor", "--images", "least"),
        (f"{FACTORY}use_galore: true", "use_galore", "most"),
        (f"{FACTORY}do_predict: true", "trains nothing", None),
        (f"{FACTORY}do_train: false", "trains nothing", None),
        (f"{FACTORY}use_asft_loss: true\nuse_galore: true", "use_galore", None),
    ],
)
def test_other_work_gets_no_verdict_time_or_advice(tmp_path, text, cause, bound):
    found = diagnosed(tmp_path, text, measured="3s")
    assert (found.fit, found.estimate, found.measured, found.suggestions) == (None, None, None, ())
    assert cause in " ".join(found.withheld.reasons)
    known = {"least": found.withheld.at_least_gib, "most": found.withheld.at_most_gib}
    assert [name for name, gib in known.items() if gib] == [bound] * bool(bound)


def test_the_bounds_hold_what_was_priced(tmp_path):
    plain = diagnosed(tmp_path, FACTORY).estimate.peak_memory_gib
    assert diagnosed(tmp_path, f"{FACTORY}use_asft_loss: true").withheld.at_least_gib < plain
    assert diagnosed(tmp_path, f"{FACTORY}use_galore: true").withheld.at_most_gib > plain


def test_the_screen_and_the_json_give_no_time(tmp_path):
    path = saved(tmp_path, "a.yaml", f"{FACTORY}use_asft_loss: true")
    command = ["diagnose", path, "--on", "1xh100"]
    screen = " ".join(CliRunner().invoke(app, command).stdout.split())
    assert "There is no verdict" in screen
    assert "needs at least" in screen
    assert not any(word in screen for word in ("fits", "a step", "Single changes"))
    answer = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (answer["fit"], answer["estimate"], answer["suggestions"]) == (None, None, [])


def test_methods_and_trained_modules_are_priced(tmp_path):
    def memory_gib(more):
        text = f"{FACTORY}bf16: true\n{more}"
        return diagnosed(tmp_path, text, on="8xb200").estimate.memory_gib

    whole = "finetuning_type: full\ndeepspeed: zero2.json"
    assert memory_gib(f"{whole}\nstage: dpo")["reference"] == pytest.approx(15.3, abs=0.1)
    plain, resized = memory_gib(""), memory_gib("resize_vocab: true")
    added_gib = resized["optimizer"] - plain["optimizer"]
    assert added_gib >= 8 * 2 * 151_936 * 4096 / 2**30


def test_a_reference_under_zero_2_is_not_called_safe_without_room(tmp_path):
    """github.com/hiyouga/LlamaFactory/issues/1383 ran out of memory."""
    text = f"{FACTORY}stage: dpo\nfinetuning_type: full\nbf16: true\ndeepspeed: "
    assert diagnosed(tmp_path, f"{text}zero2.json", on="8xa100-80gb").fit == "tight"
    assert diagnosed(tmp_path, f"{text}zero3.json", on="8xa100-80gb").fit == "safe"


def test_unsloth_holds_64k_tokens_on_one_chip(tmp_path):
    """github.com/hiyouga/LlamaFactory/issues/3638 ran in about 80 GB, in 2024."""
    text = "model_name_or_path: Meta-Llama-3-8B\ncutoff_len: 65536\nuse_unsloth: true\n"
    text += "quantization_bit: 4\nper_device_train_batch_size: 1"
    now = diagnosed(tmp_path, text, on="1xa100-80gb")
    assert now.fit == "safe"
    then = diagnosed(tmp_path, text, on="1xa100-80gb", stack="unsloth:2024").estimate
    assert then.peak_memory_gib * 2**30 == pytest.approx(80e9, rel=0.15)
    assert f"needs {then.peak_memory_gib:.1f} GiB: give --stack unsloth:2024" in now.notes[-1]


def test_a_recipe_that_trains_and_then_predicts_keeps_its_verdict(tmp_path):
    assert diagnosed(tmp_path, f"{FACTORY}do_train: true\ndo_predict: true").fit == "safe"


@pytest.mark.parametrize("optimizer", ["paged_adamw_32bit", "galore_adamw"])
def test_an_optimizer_withholds_only_a_verdict_that_it_could_overturn(tmp_path, optimizer):
    assert diagnosed(tmp_path, f"{LORA}optimizer: {optimizer}").fit == "safe"
    whole = f"{AXOLOTL}optimizer: {optimizer}"
    assert diagnosed(tmp_path, whole, on="1xa100-40gb").fit is None
    assert diagnosed(tmp_path, whole, on="1xt4", precision="fp16").fit == "over"  # on its weights


def test_a_flag_settles_a_doubt(tmp_path):
    text = f"{LORA}fsdp: [hybrid_shard]"
    assert diagnosed(tmp_path, text, on="16xh100").fit is None
    assert diagnosed(tmp_path, text, on="16xh100", fsdp_group=8).fit == "safe"
    seeing = f"{LORA}processor_type: AutoProcessor"
    assert diagnosed(tmp_path, seeing, on="1xh200", model="gemma-3-27b", images=1).fit == "safe"


@pytest.mark.parametrize("unknown", ["linear_attn.in_proj_ba", "mlp.gate", "shared_expert.up_proj"])
def test_an_unknown_module_never_widens_the_targets(tmp_path, unknown):
    def targets(*modules):
        text = f"{LORA}lora_target_modules: [{', '.join(modules)}]"
        return diagnosed(tmp_path, text, model="qwen3-30b-a3b").estimate.lora_targets

    assert targets("q_proj", "v_proj", unknown) == ("q", "v")
    assert targets(unknown) == ("q",)
    assert targets("c_attn", "w2") == ("q", "k", "v", "down")


def test_axolotl_keeps_16_bit_weights_under_fsdp_2_only(tmp_path):
    def state_bytes(version):
        text = f"{AXOLOTL}optimizer: adamw_torch_8bit\nfsdp: [full_shard]\nfsdp_version: {version}"
        found = diagnosed(tmp_path, text, on="4xh100").estimate
        held_gib = found.memory_gib["weights"] + found.memory_gib["optimizer"]
        return 4 * held_gib * 2**30 / found.parameters

    assert state_bytes(2) == pytest.approx(2 + 2, abs=0.1)
    assert state_bytes(1) > 4 + 2


def test_a_v100_keeps_its_attention_scores(tmp_path):
    """github.com/NVIDIA/Megatron-LM/issues/525."""
    shape = "--num-layers 36 --hidden-size 1280 --num-attention-heads 20 --vocab-size 50257"
    sizes = "--seq-length 1024 --max-position-embeddings 1024 --micro-batch-size 4"
    path = saved(tmp_path, "a.sh", f"torchrun pretrain_gpt.py {shape} {sizes} --fp16")
    assert podwright.diagnose(path, on="1xv100-32gb").fit == "over"
    assert podwright.diagnose(path, on="1xa100-40gb").estimate.peak_memory_gib < 24


def test_layers_that_recompute_by_block_are_not_taken_for_all(tmp_path):
    flags = "--bf16 --recompute-granularity full --recompute-method block --recompute-num-layers 2"
    assert podwright.diagnose(saved(tmp_path, "a.sh", megatron(flags)), on="8xh200").fit is None


def test_a_paged_optimizer_leaves_the_chip_only_when_it_must():
    """github.com/meta-pytorch/torchtune/issues/987 reports about 51 GB."""
    job = {"seq_len": 1024, "batch": 16, "micro_batch": 2, "zero": 3, "recompute": "full"}
    job |= {"stack": "torchtune", "optimizer": "paged_adamw_32bit"}
    paged = podwright.estimate("llama-2-70b", "8xa100-80gb", **job)
    assert paged.fits
    assert paged.peak_memory_gib * 2**30 == pytest.approx(51e9, rel=0.1)
    assert paged.host_memory_gib > 8 * paged.parameters / 2**30
    assert podwright.plan("llama-2-70b", "8xa100-80gb", **job).best.host_memory_gib > 0
    assert podwright.estimate("llama-2-7b", "8xa100-80gb", **job).host_memory_gib == 0


def test_a_host_that_is_too_small_is_named_first(tmp_path):
    """github.com/deepspeedai/DeepSpeed/issues/3448 needed 750 to 800 GB."""
    spec = "layers = 60\nwidth = 6656\nheads = 52\nmlp_width = 17920\nvocabulary = 32000"
    command = ["estimate", saved(tmp_path, "33b.toml", spec), "--on", "8xa100-40gb", "--zero", "3"]
    command += ["--seq-len", "2k", "--batch", "8", "--stack", "transformers", "--recompute", "full"]
    command += ["--offload", "optimizer+parameters", "--host-memory", "600GB"]
    assert "does not fit its hosts" in CliRunner().invoke(app, command).stdout
    answer = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert 750e9 < answer["host_memory_gib"] * 2**30 < 800e9


def test_each_trainer_has_its_own_defaults():
    job = {"seq_len": 8192, "batch": 1, "lora": 16, "recompute": "full"}
    trl, plain = (podwright.estimate("qwen3-8b", "1xh100", **job, stack=s) for s in ("trl", "peft"))
    assert (trl.loss, plain.loss) == ("chunked", "full")
    tuned = podwright.estimate("llama-3-8b", "2xh100", seq_len=1024, batch=2, stack="torchtune")
    assert tuned.optimizer == "adamw-bf16"
    assert podwright.estimate("qwen3-8b", "1xh100", **job, stack="automodel").optimizer == "adamw"


MOE = "base_model: Qwen3-30B-A3B\nadapter: qlora\nload_in_4bit: true\nlora_r: 16\n"


def test_a_tools_own_list_of_linear_modules_misses_joined_experts(tmp_path):
    """Axolotl lists the names of nn.Linear modules. Each of 48 layers has four, in attention."""
    found = diagnosed(tmp_path, f"{MOE}lora_target_linear: true", on="1xl40s")
    assert found.estimate.trainable_parameters == 48 * 16 * 2 * ((2048 + 4096) + (2048 + 512))
    assert any("only attention gets adapters" in note for note in found.notes)
    assert any("give --stack axolotl:2025" in note for note in found.notes)
    assert "true, lora_target_linear: false" in found.suggestions[0].words


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{AXOLOTL}adapter: qlora\nlora_r: 8", "needs load_in_4bit"),
        (f"{MOE}lora_target_linear: true\nquantize_moe_experts: true", "in place of"),
        (f"{FACTORY}stage: dpo\nneat_packing: true", "only for the stage sft"),
    ],
)
def test_what_a_tool_refuses_to_start_is_said(tmp_path, text, cause):
    (caution,) = read_setup(saved(tmp_path, "a.yaml", text)).cautions
    assert "refuses to start" in caution
    assert cause in caution


def test_a_fused_loss_is_neither_priced_nor_offered_for_preferences(tmp_path):
    found = diagnosed(tmp_path, f"{LORA}rl: dpo\ncut_cross_entropy: true", on="1xrtx-4090")
    assert found.estimate.loss == "full"
    assert found.fit != "safe"
    assert not any("loss" in each.options for each in found.suggestions)


def test_a_base_that_trl_loads_in_fp32_is_cured_by_its_dtype(tmp_path):
    text = "model_name_or_path: Qwen3-8B\nuse_peft: true\nper_device_train_batch_size: 1"
    found = diagnosed(tmp_path, text, on="1xrtx-4090", lengths="~800x300", epochs=2)
    cure = found.suggestions[0]
    assert (found.fit, cure.words, cure.learning) == ("over", "dtype: bfloat16", None)
    assert found.estimate.peak_memory_gib - cure.peak_memory_gib > 0.95 * 2 * 8.19e9 / 2**30
    page = found._repr_html_()
    assert "On 800 samples, 2 epochs take" in page
    assert "tokens are estimated" in page
