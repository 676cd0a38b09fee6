"""Start-up logs, written from the format strings of vLLM 0.36 and of SGLang 0.4.9 and 1.0.1."""

from pathlib import Path

# What the tools themselves wrote of SmolLM2-135M under llama-server. Long ones are cut down.
DATA = Path(__file__).parent / "data"
SMALL = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
    "max_position_embeddings": 8192,
}
ONE_CORE = (
    'chips = 1\n[chip]\nbase = "ryzen-7950x"\nmemory_gib = 2\n'
    "units = 1\nmemory_gb_per_s = 10\nfp32_tflops = 0.05\nbf16_tflops = 0.05\n"
)


def vllm_log(model="Qwen/Qwen3-32B", tokens=250_000, tp=2, version="0.19.1", **arguments):
    given = {"model_tag": model, "model": model, "tensor_parallel_size": tp, **arguments}
    api, core = (
        "\x1b[1;36m(APIServer pid=1)\x1b[0;0m INFO 05-01 10:00:00",
        "(EngineCore pid=9) INFO",
    )
    cache = (
        f"{core} [kv_cache_utils.py:1201] GPU KV cache size: {tokens:,} tokens\n" if tokens else ""
    )
    return (
        f"{api} [utils.py:233] non-default args: {given}\n"
        f"{api} [scheduler.py:423] Chunked prefill is enabled with max_num_batched_tokens=4096.\n"
        f"{core} [core.py:163] Initializing a V1 LLM engine (v{version}) with config: "
        f"model={model!r}, speculative_config=None, tokenizer={model!r}, dtype=torch.bfloat16, "
        f"max_seq_len={given.get('max_model_len', 40960)}, tensor_parallel_size={tp}, "
        "pipeline_parallel_size=1, data_parallel_size=1, decode_context_parallel_size=1, "
        f"quantization=None, enforce_eager={given.get('enforce_eager', False)}, "
        "kv_cache_dtype=auto, enable_prefix_caching=True, "
        "compilation_config={'mode': <CompilationMode.VLLM_COMPILE: 3>}\n"
        f"{core} [model_runner.py:473] Model loading took 30.59 GiB memory and 9.1 seconds\n"
        f"{core} [gpu_worker.py:906] Available KV cache memory: 30.52 GiB\n{cache}"
    )


def sglang_log(*, is_old):
    arguments = {
        "model_path": "Qwen/Qwen3-30B-A3B",
        "dtype": "auto",
        "kv_cache_dtype": "fp8_e4m3",
        "mem_fraction_static": 0.85,
        "max_running_requests": None,
        "chunked_prefill_size": 2048,
        "tp_size": 4,
        "ep_size": 4,
        "enable_dp_attention": True,
        "disaggregation_mode": "null",
        "json_model_override_args": "{}",
        "offload_group_size": -1,
        "schedule_policy": "fcfs",
        **({"dp_size": 4} if is_old else {"dp_size": 1, "attn_dp_size": 4}),
    }
    call = f"ServerArgs({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
    sizes = "chunked_prefill_size=2048, max_prefill_tokens=16384, max_running_requests=512"
    return f"[2026-05-01 10:00:00] server_args={call if is_old else arguments}\n" + "".join(
        f"[2026-05-01 10:01:00 DP{rank} TP{rank}] max_total_num_tokens={900_000 + rank}, {sizes}, "
        "context_len=40960, available_gpu_mem=9.50 GB\n"
        for rank in range(4)
    )
