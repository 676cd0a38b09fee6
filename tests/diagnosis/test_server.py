import json

import pytest

from podwright import diagnose, export, plan_serving
from podwright.base.errors import InputError
from podwright.report.diagnosis.server import document
from podwright.report.html import render_html
from tests.frameworks.serving.logs import DATA, vllm_log
from tests.messages import raises

QWEN = "Qwen/Qwen3-32B"
GGUF = "llama-server -m Llama-3.1-8B-Instruct-Q4_K_M.gguf"
LOAD = {"concurrency": 64, "input_tokens": 2000, "output_tokens": 200}


@pytest.fixture
def diagnosed(tmp_path):
    def run(text, on="1xh200", **options):
        for name in options.keys() & {"log", "benchmark"}:
            (tmp_path / name).write_text(options[name])
            options[name] = tmp_path / name
        (tmp_path / "serve.sh").write_text(text)
        return diagnose(tmp_path / "serve.sh", on=on, **options)

    return run


def replica_of(found):
    return found.figures.option.replica.server.replica


PLANS = [
    ("llama-3-70b", "4xh200", {"tp": 4, "max_context": 8192, "gpu_memory_utilization": 0.7}),
    ("llama-3-70b", "8xh100", {"tp": 4, "pp": 2, "precision": "fp8", "kv_precision": "fp8"}),
    ("qwen3-32b", "1xh200", {"eager": True, "precision": "int4", "cache_tokens": 100_000}),
    ("qwen3-30b-a3b", "4xh100", {"tp": 4, "dp_attention": True, "kv_offload": "400GB"}),
    ("qwen3-30b-a3b", "4xh100", {"tp": 1, "ep": 4, "redundant_experts": 16, "draft": "mtp:2"}),
    ("gpt-oss-120b", "4xh200", {"tp": 4, "ep": 4, "gpu_memory_utilization": 0.8}),
    ("nemotron-nano-12b", "1xh100", {}),
]
OF_ONE_ENGINE = [
    ("llama-3-70b", "2xh200", {"tp": 2, "draft": "llama-3.2-1b", "acceptance": 0.6}, "vllm"),
    (
        "llama-3-8b",
        "1xl40s",
        {"precision": "q8_0", "draft": "llama-3.2-1b", "acceptance": 0.6},
        "llama.cpp",
    ),
    ("qwen3-30b-a3b", "1xrtx-4090", {"precision": "q8_0"}, "llama.cpp"),
    ("llama-3-70b", "1xrtx-4090", {"precision": "q4_k_m", "kv_precision": "int8"}, "llama.cpp"),
    ("llama-3-70b", "2xrtx-5090", {"precision": "q4_k_m", "max_batch": 16}, "llama.cpp"),
    ("gpt-oss-120b", "1xrtx-4090", {}, "llama.cpp"),
    ("llama-3-8b", "1xm4-max", {"precision": "mlx4"}, "mlx"),
]


@pytest.mark.parametrize(
    ("model", "on", "options", "stack"),
    [
        *((*plan, stack) for plan in PLANS for stack in ("vllm", "sglang", "tensorrt-llm")),
        *OF_ONE_ENGINE,
    ],
)
def test_an_export_is_diagnosed_as_it_was_planned(model, on, options, stack, diagnosed):
    plan = plan_serving(model, on, stack=stack, **LOAD | options)
    found, planned = diagnosed(export(plan).text, on, **LOAD), plan.options[0]
    ours, theirs = replica_of(found), planned.replica.server.replica
    assert found.fit in ("safe", "tight")
    assert not found.unmodelled
    for name in (
        "layout",
        "precisions",
        "max_batch",
        "max_batch_tokens",
        "speculation",
        "cuda_graphs",
        "redundant_experts",
        "offload",
    ):
        assert getattr(ours, name) == getattr(theirs, name), name
    assert (ours.kv_offload_gib or 0) == pytest.approx(theirs.kv_offload_gib or 0, rel=0.01)
    assert found.figures.cache_tokens == pytest.approx(plan.cache_tokens, rel=0.005, abs=256)
    assert found.figures.tpot_ms == pytest.approx(planned.tpot_mean_ms, rel=0.01)
    assert found.figures.output_tokens_per_s == pytest.approx(planned.output_tokens_per_s, rel=0.01)


@pytest.mark.parametrize("stack", ["vllm:0.31.0", "sglang:0.5.21", "tensorrt-llm:1.3.0rc29"])
def test_a_fleet_on_kubernetes_is_read_back(stack, diagnosed):
    plan = plan_serving("qwen3-30b-a3b", "8xh100", stack=stack, tp=4, dp_attention=True, **LOAD)
    found = diagnosed(export(plan, "dynamo").text, "8xh100", **LOAD)
    assert found.figures.option.replica.replicas == 2
    assert found.figures.tpot_ms == pytest.approx(plan.options[0].tpot_mean_ms, rel=0.01)


@pytest.mark.parametrize(
    ("flags", "on", "load", "cause"),
    [
        ("--max-num-seqs 4", "1xh200", LOAD, "batch limit"),
        ("--enforce-eager", "1xh200", LOAD | {"concurrency": 1}, "eager"),
        ("--gpu-memory-utilization 0.17 --max-model-len 4K", "1xh200", LOAD, "cache"),
        ("", "4xh200", LOAD, "layout"),
        ("--no-enable-prefix-caching", "1xh200", LOAD | {"prefix_tokens": 1900}, "prefixes"),
    ],
)
def test_the_cause_is_named_and_its_cure_gains_what_was_said(flags, on, load, cause, diagnosed):
    start = "vllm serve Qwen/Qwen3-8B"
    found = diagnosed(f"{start} {flags}", on, **load)
    best = found.suggestions[0]
    assert (found.cause, best.speedup > 1.1) == (cause, True)
    assert cause in [finding.topic for finding in found.findings]
    pinned = {"max_batch": replica_of(found).max_batch, "max_batch_tokens": 8192, "tp": 1}
    cured = plan_serving("qwen3-8b", on, **load | pinned | dict(best.options)).options[0]
    gain = cured.output_tokens_per_s / found.figures.output_tokens_per_s
    assert best.speedup == pytest.approx(gain, rel=0.01)


def test_a_sound_server_has_no_cause_but_rounding(diagnosed):
    found = diagnosed("vllm serve Qwen/Qwen3-8B --port 8001 --api-key k", **LOAD)
    assert (found.fit, found.cause) == ("safe", None)
    assert all(each.quality for each in found.suggestions)
    assert not found.unmodelled


def test_a_page_lists_the_changes_once(diagnosed):
    found = diagnosed("vllm serve llama-3-8b --enforce-eager", "1xh100")
    assert render_html(document(found)).count("Single changes") == 1
    assert found.to_records()[0]["Change"] == found.suggestions[0].words


def test_a_full_cache_is_the_cause_though_narrow_weights_gain_more(diagnosed):
    load = {"concurrency": 400, "input_tokens": 4096, "output_tokens": 500}
    found = diagnosed(f"vllm serve {QWEN} -tp 2", "2xh100", **load)
    assert (found.cause, found.suggestions[0].cause) == ("cache", "weights")
    held = found.figures.cache_tokens // 4352  # 4,096 + 250, in blocks of 16
    assert f"{held} requests at their mean context of 4,346" in found.findings[1].text
    assert f"{found.figures.ttft_ms / 1e3:.0f} s to the first token" in document(found).how_sure[0]


def test_a_cache_that_is_only_slow_to_read_is_not_full(diagnosed):
    load = {"concurrency": 32, "prefix_tokens": "30k", "input_tokens": "31k", "output_tokens": 300}
    found = diagnosed(f"vllm serve {QWEN}", **load)
    assert found.cause is None
    assert {each.cause for each in found.suggestions} == {"cache reads", "weights"}


@pytest.mark.parametrize("stack", ["vllm", "sglang"])
def test_an_embedder_starts_with_a_step_that_holds_its_context(stack, diagnosed):
    load = {"rate": 2, "input_tokens": 512}
    script = export(plan_serving("qwen3-8b", "1xl4", task="embed", stack=stack, **load)).text
    found = diagnosed(script, "1xl4", **load)
    assert found.fit != "over"
    replica, cache = replica_of(found), found.figures.option.replica.server.memory.cache
    assert replica.max_batch_tokens == replica.model.context_length
    assert replica.max_batch_tokens == pytest.approx(0.9 * cache.longest_request, rel=0.01)


@pytest.mark.parametrize(
    ("start", "flags", "kind"),
    [
        (GGUF, "-ngl 10", "none"),
        ("llama-server -m Qwen3-30B-A3B-Q8_0.gguf", "-ngl 20", "experts"),
        ("llama-server -m Qwen3-30B-A3B-Q8_0.gguf", "-ngl 99 -ncmoe 48", "experts"),
        ("llama-server -m Llama-3.1-70B-Q4_K_M.gguf", "-ngl 99", "layers"),  # which does not start
    ],
)
def test_llama_cpp_is_told_what_to_leave_on_the_host(start, flags, kind, diagnosed):
    load = LOAD | {"concurrency": 1}
    best = diagnosed(f"{start} -c 8192 {flags}", "1xrtx-4090", **load).suggestions[0]
    assert (best.cause, best.options["offload"]) == ("offload", kind)
    cured = diagnosed(f"{start} -c 8192 {best.words}", "1xrtx-4090", **load)
    assert (cured.cause, cured.figures.tpot_ms) == (None, pytest.approx(best.figures.tpot_ms))


@pytest.mark.parametrize(
    ("flags", "slot_tokens"),
    [  # as llama-server b9222 logs them
        ("-c 8192 -np 4", 2048),
        ("-c 5000 -np 3", 1792),
        ("-c 8192 -np 4 -kvu", 8192),
        ("-c 4096 -no-kvu", 4096),
        ("-np 4", 131_072 // 4),
    ],
)
def test_llama_cpps_slots_share_the_cache_out(flags, slot_tokens, diagnosed):
    command, load = f"{GGUF} -ngl 99 {flags}", {"concurrency": 1, "output_tokens": 8}
    full, over = (diagnosed(command, input_tokens=slot_tokens - n, **load) for n in (8, 7))
    assert (full.fit, full.unmodelled) == ("safe", ())
    assert (over.fit, over.cause) == ("over", "context")
    assert over.suggestions
    for cure in over.suggestions:
        cured = command.replace(" -c ", " --ctx-size ") + f" {cure.words}"
        assert diagnosed(cured, input_tokens=slot_tokens - 7, **load).fit == "safe"


def test_llama_cpps_log_gives_a_slots_context(diagnosed):
    log = (DATA / "llama-server-verbose.log").read_text().replace("n_ctx = 8192", "n_ctx = 2048")
    found = diagnosed(log, model="llama-3-8b", **LOAD)
    assert (found.fit, found.cause) == ("over", "context")
    assert "--kv-unified" in [each.words for each in found.suggestions]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("vllm serve Qwen/Qwen3-8B", "--max-model-len"),
        ("sglang serve --model Qwen/Qwen3-8B", "--context-length"),
        (f"{GGUF} -ngl 99", "-c"),
    ],
)
def test_a_flag_that_turns_the_traffic_down_is_blamed(command, flag, diagnosed):
    found = diagnosed(f"{command} {flag} 2048", **LOAD)
    assert (found.fit, found.cause) == ("over", "context")
    assert f" {flag} 2048 allows" in found.findings[0].text
    assert diagnosed(f"{command} {found.suggestions[0].words}", **LOAD).fit == "safe"
    with raises(InputError, match="8b's context"):
        diagnosed(f"{command} {flag} 2048", **LOAD | {"input_tokens": 200_000})


def test_a_narrow_cache_is_no_cure_where_it_would_not_fit_either(diagnosed):
    # By hand: 400,000 tokens of 64 KiB are 24.4 GiB.
    found = diagnosed(f"{GGUF} -ngl 99 -c 400000", "1xrtx-4090")
    assert found.fit == "over"
    assert not any(each.quality for each in found.suggestions)


@pytest.mark.parametrize(
    ("before", "after", "chips"),
    [
        ("", "", 2),
        ("CUDA_VISIBLE_DEVICES=0 ", "", 1),
        ("export HIP_VISIBLE_DEVICES='1'\n", "", 1),
        ("CUDA_VISIBLE_DEVICES=1,0 ", "", 2),
        ("", " -dev CUDA1", 1),
        ("docker run --gpus '\"device=1\"' image ", "", 1),
    ],
)
def test_llama_cpp_uses_the_chips_that_it_sees(before, after, chips, diagnosed):
    # 40 GiB of weights need both.
    command = f"{before}llama-server -m Llama-3.1-70B-Q4_K_M.gguf -ngl 99 -c 4096{after}"
    found = diagnosed(command, "2xrtx-4090")
    assert (found.fit == "over") == (chips == 1)
    assert chips == 2 or "without" in found.suggestions[0].words


@pytest.mark.parametrize(
    "text",
    [
        f"TP=2\npkill -f 'vllm serve'\nvllm serve {QWEN} \\\n -tp $TP --max_num_seqs=24 >x 2>&1 &",
        f"docker run -p 80:80 vllm/vllm-openai:v0.19.1 --model {QWEN} -tp 2 --max-num-seqs 24",
        "vllm serve /hub/models--Qwen--Qwen3-32B/snapshots/9216db/ -tp 2 --max-num-seqs 24 | tee x",
        "cat >c.yaml <<E\ntensor-parallel-size: 2\nmax-num-seqs: 8\nE\n"
        f"vllm serve {QWEN} --config c.yaml --max-num-seqs 24",
        f"python3 -m sglang.launch_server --model {QWEN} --tp 2 --max-running-requests 24",
        f"trtllm-serve {QWEN} --tp_size 2 --max_batch_size 24",
    ],
)
def test_commands_as_people_write_them(text, diagnosed):
    replica = replica_of(diagnosed(text, "h100"))
    assert (replica.model.name, replica.layout.tp, replica.max_batch) == ("qwen3-32b", 2, 24)


@pytest.mark.parametrize(
    ("text", "precision"),
    [
        ("vllm serve /m/Qwen3-32B-AWQ", "int4"),
        ("llama-server -m /m/Qwen3-32B-Q4_K_M.gguf -ngl 99 -c 8192", "q4_k_m"),
    ],
)
def test_a_checkpoints_name_tells_its_format(text, precision, diagnosed):
    for given in ({}, {"model": "qwen3-32b"}):
        assert replica_of(diagnosed(text, **given)).precisions.name == precision


def test_a_context_that_the_cache_cannot_hold_stops_vllm_alone(diagnosed):
    # By hand: 131,072 tokens of 128 KiB are 16 GiB, and 15 GiB of weights leave under 9 of 24.
    found = diagnosed("vllm serve meta-llama/Llama-3.1-8B", "1xrtx-4090")
    assert (found.fit, found.figures) == ("over", None)
    cure = found.suggestions[0].words
    assert cure.startswith("--max-model-len")
    assert diagnosed(f"vllm serve meta-llama/Llama-3.1-8B {cure}", "1xrtx-4090").fit != "over"
    assert diagnosed("sglang serve --model meta-llama/Llama-3.1-8B", "1xrtx-4090").fit != "over"
    assert (
        diagnosed("llama-server -m llama-3-8b-f16.gguf -ngl 99 -c 131072", "1xrtx-4090").fit
        == "over"
    )


def test_a_log_overrides_the_predicted_cache_and_the_verdict(diagnosed):
    command = "vllm serve Qwen/Qwen3-32B -tp 2 --max-model-len 8192"
    found = diagnosed(command, "2xh100", log=vllm_log(tokens=20_000, max_model_len=8192), **LOAD)
    assert (found.stack, found.figures.cache_tokens) == ("vllm:0.19.1", 20_000)
    assert "cache" in [each.cause for each in found.suggestions]
    failed = vllm_log(tokens=0) + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate"
    assert diagnosed(failed, "2xh100").fit == "over"


def test_a_benchmark_gives_the_load_and_is_held_to_the_range(diagnosed):
    command = "vllm serve Qwen/Qwen3-8B --max-num-seqs 8"
    expected = diagnosed(command, **LOAD).figures.tpot_ms
    result = {
        "completed": 640,
        "max_concurrency": 64,
        "total_input_tokens": 640 * 2000,
        "total_output_tokens": 640 * 200,
    }
    usual, slow = (
        diagnosed(command, benchmark=json.dumps(result | {"mean_tpot_ms": expected * times}))
        for times in (1, 5)
    )
    assert (usual.traffic.users, usual.traffic.input_tokens, usual.cause) == (
        64,
        2000,
        "batch limit",
    )
    assert (usual.is_explained, slow.is_explained) == (True, False)
    assert "do not explain" in repr(slow)


@pytest.mark.parametrize(
    "text",
    [
        "vllm serve Qwen/Qwen3-8B --cpu-offload-gb 10",
        "vllm serve Qwen/Qwen3-8B --enable-lora",
        "vllm serve Qwen/Qwen3-8B --quantization bitsandbytes",
        """vllm serve Qwen/Qwen3-8B --speculative-config '{"method": "ngram"}'""",
        "vllm serve Qwen/Qwen3-8B --port 1 $EXTRA_ARGS",
        "sglang serve --model Qwen/Qwen3-8B --disaggregation-mode prefill",
        "llama-server -m Qwen3-8B-Q8_0.gguf -ctk q4_0 -ctv q4_0",
        "llama-server -m Qwen3-8B-Q8_0.gguf -ot exps=CPU",
        "CUDA_VISIBLE_DEVICES= llama-server -m Qwen3-8B-Q8_0.gguf",
    ],
)
def test_what_is_not_priced_withholds_the_verdict(text, diagnosed):
    printed = diagnosed(text).to_dict()
    assert (printed["fit"], printed["figures"], printed["suggestions"]) == (None, None, [])
    assert printed["withheld"]["reasons"]


def test_other_flags_are_named(diagnosed):
    found = diagnosed("VLLM_USE_DEEP_GEMM=1 vllm serve Qwen/Qwen3-8B --block-size 32")
    assert (found.fit, found.unmodelled) == ("safe", ("--block-size 32", "$VLLM_USE_DEEP_GEMM"))


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("vllm serve Qwen/Qwen3-8B -tp 2", {}, "Give --on 2xh200"),
        ("vllm serve Qwen/Qwen3-8B -tp $N", {}, "depends on .N. Give --tp"),
        ("vllm serve Qwen/Qwen3-8B -tp two", {}, "Give a whole number"),
        ("vllm serve $M", {}, "Give --model"),
        ("ollama run llama3.1:8b", {}, "starts Ollama.*--stack ollama"),
        ("vllm serve Qwen/Qwen3-8B -tp 2", {"log": vllm_log()}, "of qwen3-8b, and .* of qwen3-32b"),
        (
            "export CUDA_VISIBLE_DEVICES=3\nvllm serve Qwen/Qwen3-8B -tp 2",
            {"on": "4xh200"},
            "needs 2 chips, and CUDA_VISIBLE_DEVICES=3 shows it 1",
        ),
        ("vllm serve Qwen/Qwen3-8B --config lost.yaml", {}, "lost.yaml, which is not here"),
        ("vllm serve Qwen/Qwen3-8B", {"zero": 3}, "--zero is for training"),
        ("vllm serve Qwen/Qwen3-8B", {"stack": "sglang"}, "is of vLLM"),
        ("vllm serve Qwen/Qwen3-8B", {"log": "hello"}, "no start-up log"),
        (
            "vllm serve Qwen/Qwen3-8B",
            {"log": vllm_log(), "benchmark": "x"},
            "no benchmark's result",
        ),
        ("torchrun pretrain_gpt.py --num-layers 2", {"concurrency": 8}, "starts no server"),
    ],
)
def test_bad_input(text, given, message, diagnosed):
    with raises(InputError, match=message):
        diagnosed(text, **given)
