import pytest

from podwright import plan_serving
from podwright.api.export import export
from podwright.base.errors import InputError
from tests.frameworks.write.mocks import YOURS, bash, call_of

TRAFFIC = {"rate": 60, "input_tokens": 2000, "output_tokens": 200, "ttft": "2s", "tpot": "50ms"}


def test_the_command_has_the_plans_layout_formats_and_limits(tmp_path):
    options = {"tp": 4, "pp": 2, "precision": "fp8", "kv_precision": "fp8", "max_batch": 48}
    call = call_of(export(plan_serving("llama-3-70b", "8xh100", **options)).text, tmp_path)
    assert call.argv[:3] == ["vllm", "serve", "meta-llama/Llama-3.1-70B-Instruct"]
    expected = {
        "--tensor-parallel-size": "4",
        "--pipeline-parallel-size": "2",
        "--quantization": "fp8_per_tensor",
        "--kv-cache-dtype": "fp8",
        "--max-num-seqs": "48",
        "--max-model-len": "131072",
    }
    assert {flag: call.value(flag) for flag in expected} == expected


def test_the_cache_has_room_for_the_context(tmp_path):
    answer = plan_serving("llama-3-8b", "1xl4")
    context = int(call_of(export(answer).text, tmp_path).value("--max-model-len"))
    assert 0.8 * answer.cache_tokens < context < answer.cache_tokens
    # By hand: 8.03e9 weights of 2 bytes, and 128 KiB a token, within 90% of 24 GiB.
    assert 16.06e9 + context * 2**17 < 0.9 * 24 * 2**30


def test_data_parallel_attention_spans_nodes(tmp_path):
    answer = plan_serving("deepseek-v3", "16xh200", tp=1, ep=16, draft_tokens=1, acceptance=0.8)
    call = call_of(export(answer).text, tmp_path, SPEC_METHOD="mtp")
    assert (call.value("--data-parallel-size"), call.value("--nnodes")) == ("16", "2")
    assert (call.value("--spec-method"), call.value("--spec-tokens")) == ("mtp", "1")
    assert "--enable-expert-parallel" in call.argv
    assert "--quantization" not in call.argv  # the checkpoint has its own


@pytest.mark.parametrize(("model", "form"), [("llama-3-8b", "int4"), ("qwen3-32b", "bf16")])
def test_weights_in_another_format_than_the_known_ones_are_asked_for(model, form, tmp_path):
    done = bash(export(plan_serving(model, "1xh200", precision=form)).text, tmp_path, **YOURS)
    assert f"MODEL: give the weights in {form}" in done.stderr


def test_a_fleet_exports_alike_from_memory_and_from_its_file(tmp_path):
    answer = plan_serving("llama-3-8b", "h100", tp=1, pp=1, prefix_tokens=500, **TRAFFIC)
    answer.save(tmp_path / "fleet.json")
    result = export(tmp_path / "fleet.json")
    assert result == export(answer)
    assert "--enable-prefix-caching" in result.text
    assert f"one of {answer.replica.replicas} replicas" in result.notes[-1]


def test_what_does_not_fit_or_was_priced_for_another_engine_says_so():
    with pytest.raises(InputError, match="does not start"):
        export(plan_serving("llama-3-70b", "1xl4"))
    answer = plan_serving("llama-3-8b", "1xh100", stack="sglang")
    assert "priced for sglang" in export(answer, "vllm").notes[0]
    with pytest.raises(InputError, match="Give --to vllm"):
        export(answer)


@pytest.mark.parametrize(
    ("question", "asked", "message"),
    [
        ({"tp": 8, "ep": 2}, {}, "ep 2 within tp 8"),
        ({}, {"slurm": True}, "Leave --slurm out"),
        ({}, {"to": "megatron"}, "takes a training plan"),
        ({"disaggregate": True, **TRAFFIC, "rate": 2, "tp": 2}, {}, "separate pools"),
    ],
)
def test_refusals(question, asked, message):
    answer = plan_serving("mixtral-8x7b", "8xh100", **question)
    with pytest.raises(InputError, match=message):
        export(answer, **asked)
