"""Exports under the engines' own parsers, and the whole loop around a real llama-server."""

import json
import os
import shlex
from pathlib import Path

import pytest
import yaml

from podwright import calibrate, diagnose, export, plan_serving, validate
from podwright.frameworks.serving import dynamo
from podwright.frameworks.serving.engine import ENGINES
from tests.frameworks.serving.logs import ONE_CORE
from tests.frameworks.serving.real import SMALL_MODEL, needs_llama_cpp, serving, small_gguf
from tests.frameworks.write.mocks import call_of
from tests.frameworks.write.test_real_frameworks import python_with, run

pytestmark = pytest.mark.slow

# What their parsers and vLLM's benchmark import, beside torch and transformers.
IMPORTED = """
cachetools psutil sentencepiece blake3 py-cpuinfo fastapi aiohttp openai meteorjson
prometheus_client prometheus-fastapi-instrumentator tiktoken lark partial-json-parser jsonschema
pyzmq msgspec einops cloudpickle watchfiles python-json-logger pybase64 cbor2 ijson setproctitle
oss-harmony anthropic mcp model-hosting-container-standards uvloop uvicorn llguidance
mistral_common IPython xxhash zstandard python-multipart orjson loguru protobuf distro
kubernetes-validate"""
KERNELS = ("xgrammar==0.2.9", "apache-tvm-ffi==0.1.11", "triton", "compressed-tensors")
MOE = {"tp": 1, "ep": 4, "redundant_experts": 16, "kv_offload": "400GB", "draft": "mtp:2"}
DENSE = {"tp": 8, "pp": 2, "precision": "fp8", "kv_precision": "fp8", "eager": True}
DENSE |= {"cache_tokens": 300_000, "gpu_memory_utilization": 0.8}
LOAD = {"rate": 5, "input_tokens": 2000, "output_tokens": 200}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Runs Python with one release of an engine, which lacks its GPU libraries."""
    folder = tmp_path_factory.mktemp("engines")
    python = str(folder / python_with(folder, *IMPORTED.split()))
    install = [python, "-m", "pip", "install", "--no-compile", "--no-deps"]
    run([*install, *KERNELS], folder)

    def call(name, release, *arguments):
        if not (own := folder / f"{name}-{release}").exists():
            run([*install, "--target", own, f"{name}=={release}"], folder)
        hidden = {"PYTHONPATH": str(own), "NO_PROXY": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
        return run([python, *map(str, arguments)], folder, **hidden).stdout

    return call


def parsed(engine, name, release, commands):
    loader = Path(__file__).with_name("load_engines.py")
    return json.loads(engine(name, release, loader, name, json.dumps(commands)).splitlines()[-1])


def commands_of(stack, skipped, tmp_path, **environ):
    plans = (
        plan_serving("qwen3-30b-a3b", "4xh100", stack=stack, max_batch=100, **MOE),
        plan_serving("llama-3-70b", "16xh100", stack=stack, **DENSE),
    )
    return [call_of(export(plan).text, tmp_path, **environ).argv[skipped:] for plan in plans]


def unknown_flags(stack, found):
    own = {flag.removeprefix("--") for flag in found["flags"]}
    written = (ENGINES[stack].spellings(name)[0] for name in ENGINES[stack].flags)
    return {flag for flag in written if flag and flag.partition(".")[0] not in own}


def test_vllm_parses_the_plan(engine, tmp_path):
    commands = commands_of("vllm", 2, tmp_path, SPEC_METHOD="mtp")
    found = parsed(engine, "vllm", ENGINES["vllm"].release, commands)
    moe, dense = found["parsed"]
    assert (moe["data_parallel_size"], moe["enable_expert_parallel"]) == (4, True)
    assert "num_redundant_experts=16" in moe["eplb_config"]
    assert (moe["kv_offloading_size"], moe["spec_tokens"], moe["max_num_seqs"]) == (100, 2, 100)
    assert (dense["enforce_eager"], dense["nnodes"], dense["kv_cache_dtype"]) == (True, 2, "fp8")
    # A chip has one of 8 key-value heads of 128, in 40 of the 80 layers.
    assert dense["kv_cache_memory_bytes"] == pytest.approx(300_000 * 2 * 128 * 40, rel=1e-3)
    assert not unknown_flags("vllm", found)


def test_sglang_parses_the_plan_and_its_defaults_withhold_nothing(engine, tmp_path):
    commands = commands_of("sglang", 3, tmp_path, SPEC_METHOD="NEXTN")
    found = parsed(engine, "sglang", ENGINES["sglang"].release, commands)
    moe, dense = found["parsed"]
    assert (moe["tp_size"], moe["attn_dp_size"], moe["ep_size"]) == (4, 4, 4)
    assert (moe["ep_num_redundant_experts"], moe["max_running_requests"]) == (16, 400)
    assert (dense["pp_size"], dense["max_total_tokens"], dense["nnodes"]) == (2, 300_000, 2)
    assert not unknown_flags("sglang", found)
    (tmp_path / "server.log").write_text(f"server_args={dense}\n")
    assert diagnose(tmp_path / "server.log", on="16xh100").fit == "safe"


@pytest.mark.parametrize("stack", ["vllm", "sglang"])
def test_the_engines_in_dynamos_images_parse_both_pools(stack, engine, tmp_path):
    options = {"tp": 4, "dp_attention": True, "disaggregate": True, "prefill_chips": 4}
    text = export(plan_serving("qwen3-30b-a3b", "8xh100", stack=stack, **options | LOAD)).text
    _, *pools = yaml.safe_load(text)["spec"]["components"]
    commands = [pool["podTemplate"]["spec"]["containers"][0]["args"] for pool in pools]
    own = 2 if stack == "vllm" else 0  # --disaggregation-mode, which Dynamo takes for vLLM
    release = ENGINES[stack].dynamo["release"]
    decode, prefill = parsed(engine, stack, release, [words[own:] for words in commands])["parsed"]
    if stack == "vllm":
        assert decode["data_parallel_size"] == 4
        assert "kv_producer" in prefill["kv_transfer_config"]
    else:
        assert (decode["dp_size"], decode["enable_dp_attention"]) == (4, True)
        assert prefill["disaggregation_mode"] == "prefill"
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, **pools[0]["podTemplate"]}
    check = f"from kubernetes_validate import *; validate({pod}, latest_version(), strict=True)"
    engine(stack, release, "-c", check)


def test_dynamo_reads_the_resource_and_its_commands(tmp_path):
    python = python_with(tmp_path, "msgspec", "pyzmq", "uvloop", "prometheus_client")
    wheels = (f"{name}=={dynamo.RELEASE}" for name in ("ai-dynamo", "ai-dynamo-runtime"))
    run([python, "-m", "pip", "install", "--no-compile", "--no-deps", *wheels], tmp_path)
    options = {"tp": 16, "disaggregate": True, "prefill_chips": 8, "prefill_tp": 8}
    plan = plan_serving("llama-3-70b", "24xh100", stack="tensorrt-llm", **options | LOAD)
    resource = json.dumps(yaml.safe_load(export(plan).text))
    printed = run([python, Path(__file__).with_name("load_dynamo.py"), resource], tmp_path).stdout
    found = json.loads(printed.splitlines()[-1])
    assert set(found["unknown"]) == {"envFrom"}  # of Kubernetes' own, which its models leave out
    frontend, decode, prefill = found["parsed"]
    assert frontend["router_mode"] == "round-robin"
    assert json.loads(decode["override_engine_args"])["tensor_parallel_size"] == 16
    assert "DECODE" in decode["disaggregation_mode"]
    assert "PREFILL" in prefill["disaggregation_mode"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A small model, its tokenizer's folder, and one core with round figures."""
    folder = tmp_path_factory.mktemp("desk")
    (folder / "cores.toml").write_text(ONE_CORE)
    return folder / "small.gguf", small_gguf(folder / "small.gguf"), folder / "cores.toml"


@needs_llama_cpp
def test_llama_server_starts_with_what_the_plan_says(desk, tmp_path):
    model, _, cores = desk
    options = {"max_batch": 3, "max_batch_tokens": 256, "kv_precision": "int8"}
    plan = plan_serving(model, cores, cache_tokens=4096, draft=model, acceptance=0.9, **options)
    export(plan).save(tmp_path / "serve.sh")
    environ = os.environ | {"MODEL": str(model), "DRAFT": str(model)}
    with serving(tmp_path / "serve.sh", tmp_path / "server.log", environ, "-lv", "4"):
        pass
    read = {
        each.name: each.value
        for each in diagnose(tmp_path / "server.log", on=cores, acceptance=0.9).understood
    }
    expected = {"max_batch": 3, "max_batch_tokens": 256, "cache": "q8_0", "logged_tokens": 4096}
    assert read.items() >= expected.items()


@needs_llama_cpp
def test_three_real_runs_predict_a_fourth(desk, engine, tmp_path):
    model, tokenizer, cores = desk
    lengths = {"input_tokens": 64, "output_tokens": 48}
    plan = plan_serving(model, cores, max_batch=4, cache_tokens=4096, **lengths)
    export(plan).save(tmp_path / "serve.sh")
    server = [tmp_path / "serve.sh", tmp_path / "server.log"]
    commands = [shlex.split(each.command.partition("|")[0])[1:] for each in plan.benchmarks]
    kept_back = "--max-concurrency 3 --random-input-len 128 --random-output-len 64 --seed 4"
    commands.append([*commands[0], *kept_back.split()])
    results = [tmp_path / f"run-{number}.txt" for number in range(len(commands))]
    # Threads that wait for each other would measure whoever else has a core.
    with serving(*server, os.environ | {"MODEL": str(model)}, "--threads", "1") as address:
        for words, result in zip(commands, results, strict=True):
            filled = ({"$URL": address, "$MODEL": SMALL_MODEL}.get(word, word) for word in words)
            program = "vllm", ENGINES["vllm"].release, "-m", "vllm.entrypoints.cli.main"
            result.write_text(engine(*program, *filled, "--tokenizer", tokenizer))
    calibrate([*results[:3], *server], on=cores).save(tmp_path / "desk.toml")
    before, after = (
        validate([results[3], *server], on=cores, profile=profile).rows[0]
        for profile in (None, tmp_path / "desk.toml")
    )
    errors = ("throughput_error", "ttft_error", "tpot_error")
    print(after["measured"], *(f"{e}: {before[e]:+.0%} to {after[e]:+.0%}" for e in errors))
    # Other tenants of a shared machine move its speed by a third.
    assert abs(after["tpot_error"]) < 0.35
    assert abs(after["throughput_error"]) < 0.35
