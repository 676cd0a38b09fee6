"""Every default plan exports, and what is exported is diagnosed as it was planned."""

import pytest
from typer.testing import CliRunner

import podwright
from podwright.model.counts import parameters
from podwright.model.inputs import fixed_length
from podwright.model.load import load_model
from podwright.model.read.toml_spec import preset_names
from tests.cli.running import app
from tests.frameworks.read.files import saved
from tests.frameworks.write.recipes import PLANS, SIZES

CHIPS = {"llama-3-70b": 64, "mixtral-8x7b": 64, "qwen3-30b-a3b": 64, "gpt-oss-20b": 16}
CHIPS |= {"deepseek-v3": 512, "gemma-3-27b": 64, "nemotron-nano-12b": 16, "qwen3-8b": 8}


@pytest.mark.parametrize("name", sorted({*preset_names()} - {"palm-540b"}))
def test_a_default_plan_exports(name):
    model = load_model(name)
    chips = 512 if parameters(model) > 1e11 else 32
    sizes = {} if fixed_length(model) else {"seq_len": 512}
    sizes |= {"target_len": 64} if model.kind == "encoder-decoder" else {}
    found = podwright.plan(name, f"{chips}xh200", batch=chips, **sizes)
    assert found.best.port is None
    assert found.best.stack.partition(":")[0] == podwright.export(found).to


def test_a_model_that_no_export_builds_is_priced_as_a_port():
    command = "plan palm-540b --on 512xh200 --seq-len 512 --batch 512"
    assert " s for a port to megatron" in CliRunner().invoke(app, command).stdout
    found = podwright.plan("mamba2-2.7b", "8xh200", seq_len=512, batch=8, stack="megatron").best
    assert "state-space" in found.port
    with pytest.raises(podwright.InputError, match="--stack transformers"):
        podwright.export(found)


@pytest.mark.parametrize("stack", ["megatron", "nemo", "deepspeed", "torchtitan"])
@pytest.mark.parametrize("model", CHIPS)
def test_plan_export_and_diagnose_agree(tmp_path, model, stack):
    on, sizes = f"{CHIPS[model]}xh200", {"seq_len": 4096, "batch": CHIPS[model], "stack": stack}
    for recompute in (None, "full"):
        try:
            planned = podwright.plan(model, on, **sizes, recompute=recompute).best
        except podwright.NoPlanError:
            assert (model, stack) == ("deepseek-v3", "deepspeed")
            return
        if planned.port:
            assert (stack, model in ("gemma-3-27b", "nemotron-nano-12b")) == ("torchtitan", True)
            return
        written = podwright.export(planned)
        read = podwright.diagnose(saved(tmp_path, written.file_name, written.text), on=on).estimate
        assert (read.layout, read.parameters) == (planned.layout, planned.parameters)
        assert read.step_time_s == pytest.approx(planned.step_time_s)
        assert read.peak_memory_gib == pytest.approx(planned.peak_memory_gib)


@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("h100", {"precision": "fp32"}),
        ("h100", {"optimizer": "adamw-bf16"}),
        ("h100", {"offload": "activations"}),
        ("h100", {"offload": "optimizer"}),
        ("h100", {"stack": "deepspeed", "compile": True}),
        ("v100-32gb", {}),
    ],
)
def test_they_agree_under_other_options(tmp_path, chip, options):
    planned = podwright.plan("llama-3.2-3b", f"8x{chip}", seq_len=4096, batch=8, **options).best
    written = podwright.export(planned)
    read = podwright.diagnose(saved(tmp_path, written.file_name, written.text), on=f"8x{chip}")
    assert read.estimate.layout == planned.layout
    assert read.estimate.step_time_s == pytest.approx(planned.step_time_s)
    assert read.estimate.peak_memory_gib == pytest.approx(planned.peak_memory_gib)
    assert planned.layout.cp == 1 or "unfused" not in written.text


MAXTEXT = [
    ("llama-3-8b", "v5p-32", {"offload": "activations", "loss": "chunked", "precision": "int8"}),
    ("llama-3-8b", "4xtpu-v5p:2x2x2", {"pp": 4, "vpp": 2, "tp": 2, "zero": 3}),
    ("qwen2.5-7b", "v5p-16", {"lora": 16, "lora_targets": "q+up"}),
    ("qwen3-30b-a3b", "16xh100", {"ep": 8, "zero": 3}),
    *((name, "v5p-32", {"zero": 3}) for name in ("gemma-2-9b", "gpt-oss-20b", "gpt3-175b")),
    ("deepseek-v3", "v5p-32", {"zero": 3, "ep": 4}),
]


@pytest.mark.parametrize(
    ("stack", "model", "on", "options"), [*PLANS, *(("maxtext", *plan) for plan in MAXTEXT)]
)
def test_they_agree_on_recipes_and_commands(tmp_path, stack, model, on, options):
    planned = podwright.estimate(model, on, stack=stack, **SIZES | options)
    written = podwright.export(planned)
    read = podwright.diagnose(saved(tmp_path, written.file_name, written.text), on=on).estimate
    assert (written.to, read.layout, read.parameters) == (stack, planned.layout, planned.parameters)
    assert read.step_time_s == pytest.approx(planned.step_time_s)
    assert read.peak_memory_gib == pytest.approx(planned.peak_memory_gib)


def test_what_a_tool_cannot_express_goes_to_the_trainers_script_or_is_refused():
    whole = podwright.estimate("llama-3.2-1b", "1xh100", stack="trl", loss="full", **SIZES)
    assert podwright.export(whole).to == "transformers"
    pairs = podwright.estimate("llama-3.2-1b", "1xh100", method="orpo", lora=8, **SIZES)
    with pytest.raises(podwright.InputError, match="axolotl"):
        podwright.export(pairs)
    assert "rl: orpo" in podwright.export(pairs, "axolotl").text


def test_a_variant_of_a_loss_is_exported_as_itself_or_refused(tmp_path):
    asked = {"model": "llama-3.2-1b", "on": "1xh100", "lora": 8, **SIZES}
    podwright.estimate(method="ipo", **asked).save(tmp_path / "plan.json")
    assert "--loss_type ipo" in podwright.export(tmp_path / "plan.json").text
    assert "rl: ipo" in podwright.export(tmp_path / "plan.json", "axolotl").text
    with pytest.raises(podwright.InputError, match=r"cannot express .*cpo"):
        podwright.export(podwright.estimate(method="cpo", stack="axolotl", **asked))


@pytest.mark.parametrize(("given", "base"), [({}, "bf16"), ({"base_precision": "nf4"}, "nf4")])
def test_a_trainer_that_nobody_named_is_priced_as_its_export_runs(given, base):
    asked = {"model": "llama-3.2-1b", "on": "1xh100", "lora": 8, **SIZES, **given}
    plain, scored = podwright.estimate(**asked), podwright.estimate(method="reward", **asked)
    assert (scored.stack, scored.base_precision) == ("trl:2026", base)
    assert scored.memory_gib["weights"] < 1.01 * plain.memory_gib["weights"]
    written = podwright.export(scored)
    assert "--dtype bfloat16" in written.text
    assert not any("was priced for" in note for note in written.notes)


def test_fp8_in_a_tool_for_fine_tuning_needs_the_compiler(tmp_path):
    with pytest.raises(podwright.InputError, match=r"whole dense model with .*compile"):
        podwright.plan("llama-3.2-1b", "1xh100", stack="llama-factory", precision="fp8", **SIZES)
    recipe = saved(tmp_path, "a.yaml", "base_model: Llama-3.2-1B\nfp8: true")
    assert "torch_compile" in podwright.diagnose(recipe, on="1xh100").withheld.reasons[0]
