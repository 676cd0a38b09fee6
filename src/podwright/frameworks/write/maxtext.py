"""Flags for MaxText's trainer."""

import json
import math
import shlex
from collections.abc import Iterator

from podwright.frameworks.write.launch import DTYPES, Launch, Need, Run
from podwright.frameworks.write.maxtext_model import (
    block_of,
    model_faults,
    model_notes,
    model_settings,
)
from podwright.frameworks.write.shape import shape_of
from podwright.model.adapters import Lora
from podwright.model.operations import Projection
from podwright.training.job import Job

VERSION = "MaxText at commit e591f30c (0.2.4)"
_NARROW = {"int8": "int8", "fp8": "fp8_e4m3"}  # its plain fp8 rules out accumulating gradients
_OPTIMIZERS = {"adamw": "adamw", "muon": "muon", "sgd": "sgd"}
_POLICIES = {"none": "none", "keep-matmuls": "minimal", "keep-qkv": "save_qkv_proj", "full": "full"}
_QKV = ("query_proj", "key_proj", "value_proj", "qkv_proj")
# What each policy keeps beside a block's input, and so can send to the host.
_KEPT = {
    "full": (),
    "keep-qkv": _QKV,
    "keep-matmuls": (*_QKV, "out_proj", "mlpwi", "mlpwi_0", "mlpwi_1", "mlpwo"),
}
_MODULES: dict[Projection, str] = {"q": "query", "k": "key", "v": "value", "o": "out"}
_MODULES |= {"gate": "wi_0", "up": "wi_1", "down": "wo"}
# From its benchmarks/xla_flags_library.py.
_HIDES_DP = (
    "--xla_tpu_enable_async_collective_fusion=true",
    "--xla_tpu_enable_async_collective_fusion_fuse_all_gather=true",
    "--xla_tpu_enable_async_collective_fusion_multiple_steps=true",
    "--xla_tpu_overlap_compute_collective_tc=true",
    "--xla_enable_async_all_gather=true",
    "--xla_tpu_enable_data_parallel_all_reduce_opt=true",
    "--xla_tpu_data_parallel_opt_different_sized_ops=true",
)
_EXPOSES_TP = "--xla_jf_spmd_threshold_for_windowed_einsum_mib=1000000"


def job_faults(job: Job) -> Iterator[str]:
    yield from model_faults(job)
    if job.lora and block_of(job) not in ("llama2", "qwen2", "qwen3"):
        yield "--lora on a model unlike Llama or a dense Qwen"


def layout_faults(run: Run) -> Iterator[str]:
    job, layout = run.job, run.layout
    if layout.zero == 1 and run.shards < run.replicas:
        yield f"zero 1 over only {run.shards} replicas (give --fsdp-group {run.replicas})"
    if layout.pp > 1 and _piped_layers(job) < layout.pp * layout.vpp:
        yield f"{layout.pp * layout.vpp} stages for its {_piped_layers(job)} pipelined layers"
    if not (_per_device_batch(run) * job.seq_len).is_integer():
        yield f"a pass whose tokens {job.cluster.chips} chips cannot share evenly (change --tp)"
    elif job.stack.chunks_loss and _loss_tiles(run) == 1:
        yield "--loss chunked where a chip's tokens make no whole chunks"


def launch(run: Run) -> Launch:
    job, layout = run.job, run.layout
    on_tpu = job.cluster.chip.kind == "tpu"
    fused = "flash" if on_tpu else "cudnn_flash_te"
    narrow = bool(job.lora) and job.frozen_bytes == 2
    settings = {
        **model_settings(job),
        "hardware": "tpu" if on_tpu else "gpu",
        "max_target_length": job.seq_len,
        "per_device_batch_size": _per_device_batch(run),
        "gradient_accumulation_steps": 1 if layout.pp > 1 else run.micro_batches,
        **_mesh(run),
        **(_pipeline(run) if layout.pp > 1 else {}),
        **_recomputation(run),
        "attention": fused if job.stack.attention == "flash" else "dot_product",
        "dtype": DTYPES[job.wide_precision],
        "weight_dtype": "bfloat16" if narrow else "float32",
        "opt_type": _OPTIMIZERS[job.optimizer],
        "shard_optimizer_over_data": layout.zero == 1,
        "optimizer_memory_host_offload": "optimizer" in job.offload,
        "parameter_memory_host_offload": "parameters" in job.offload,
        "num_vocab_tiling": _loss_tiles(run) if job.stack.chunks_loss else 1,
        "dataset_type": "hf",
        "tokenizer_type": "huggingface",
    }
    if not on_tpu:
        settings["packing"] = False  # cuDNN's attention would need the most texts in a sequence
    if job.is_8_bit:
        settings |= {"use_qwix_quantization": True, "quantization": _NARROW[job.precision]}
    needs = {
        "hf_path": Need("DATA", "a hub id or a loader that datasets knows, with a text column"),
        "tokenizer_path": Need("TOKENIZER", "the folder or hub id of a tokenizer"),
        "base_output_directory": Need("OUT", "the bucket or folder for checkpoints and logs"),
        "run_name": Need("RUN_NAME", "the name under which all hosts save", "podwright"),
        **dict(zip(("learning_rate", "steps"), run.schedule_needs, strict=True)),
    }
    if job.lora:
        settings |= _lora(job.lora)
        needs["load_parameters_path"] = Need("MODEL", "a MaxText checkpoint of the weights")
    xla = [*_HIDES_DP * job.overlaps("dp"), *[_EXPOSES_TP] * (not job.overlaps("tp"))]
    return Launch(
        program="python3 -m maxtext.trainers.pre_train.train",
        arguments=(
            *(shlex.quote(f"{key}={_yaml(value)}") for key, value in settings.items()),
            *(f'{key}="${need.name}"' for key, need in needs.items()),
        ),
        torchrun=False,
        needs=tuple(needs.values()),
        environment={"LIBTPU_INIT_ARGS": " ".join(xla)} if on_tpu else {},
        notes=(*model_notes(job), *_notes(run)),
    )


def _yaml(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _per_device_batch(run: Run) -> float:
    """MaxText multiplies it by the chips and rounds down, so it must not fall short."""
    job, layout = run.job, run.layout
    sequences = job.batch if layout.pp > 1 else layout.micro_batch * layout.dp
    share = sequences / job.cluster.chips
    return share if share * job.cluster.chips >= sequences else math.nextafter(share, math.inf)


def _loss_tiles(run: Run) -> int:
    tokens = _per_device_batch(run) * run.job.seq_len
    return math.gcd(int(tokens), run.job.stack.loss_chunks or 8)


def _mesh(run: Run) -> dict[str, object]:
    """The axes that talk most fill the fast domain first, in the order of the plan's ranks."""
    layout = run.layout
    fsdp = run.shards // (layout.cp * layout.ep) if layout.zero == 3 else 1
    axes = {"tensor": layout.tp, "context": layout.cp, "expert": layout.ep, "fsdp": fsdp}
    axes |= {"data": layout.dp // (layout.ep * fsdp), "pipeline": layout.pp}
    room = run.job.cluster.fast_domain
    settings: dict[str, object] = {"num_slices": run.job.cluster.chips // room}
    for axis, ranks in axes.items():
        within = math.gcd(ranks, room)
        room //= within
        settings |= {f"ici_{axis}_parallelism": within, f"dcn_{axis}_parallelism": ranks // within}
    return settings


def _piped_layers(job: Job) -> int:
    """In its own count: Gemma 2's layers come in pairs, and DeepSeek's dense ones stay outside."""
    shape, block = shape_of(job.model), block_of(job)
    return sum(shape.routed) if block == "deepseek" else shape.layers // (1 + (block == "gemma2"))


def _pipeline(run: Run) -> dict[str, object]:
    stages = run.layout.pp * run.layout.vpp
    each = _piped_layers(run.job) // stages
    return {
        "pipeline_parallel_layers": each * stages,
        "num_layers_per_pipeline_stage": each,
        "num_pipeline_repeats": run.layout.vpp,
        "num_pipeline_microbatches": run.micro_batches,
        "pipeline_fsdp_ag_once": run.layout.zero == 3,
    }


def _recomputation(run: Run) -> dict[str, object]:
    policy = run.layout.recompute
    if not run.job.offloads_activations:
        return {"remat_policy": _POLICIES[policy]}
    offloaded = dict.fromkeys(("decoder_layer_input", *_KEPT[policy]), "offload")
    return {"remat_policy": "custom", **offloaded}


def _lora(lora: Lora) -> dict[str, object]:
    modules = "|".join(module for name, module in _MODULES.items() if lora.adapts(name))
    settings: dict[str, object] = {
        "lora.enable_lora": True,
        "lora.lora_rank": lora.rank,
        "lora.lora_alpha": 2.0 * lora.rank,
        "lora.lora_module_path": f"decoder/layers/.*(self_attention|mlp)/({modules})",
    }
    if lora.is_quantized:
        settings |= {"lora.lora_weight_qtype": lora.base_precision, "lora.lora_tile_size": 64}
    return settings


def _notes(run: Run) -> Iterator[str]:
    job, layout, cluster = run.job, run.layout, run.job.cluster
    stages = layout.pp * layout.vpp
    if cluster.chips > cluster.chips_per_node:
        gpus = ", with JAX_COORDINATOR_IP, JAX_COORDINATOR_PORT, NNODES and NODE_RANK set"
        yield f"Run this on every host{gpus * (cluster.chip.kind != 'tpu')}."
    if cluster.is_torus and max(layout.tp, layout.cp, layout.ep, layout.pp) > 1:
        yield "JAX lays the mesh on the torus itself, which may differ from the plan's axis order."
    if job.experts and run.expert_tp != layout.tp:
        yield f"MaxText splits each expert over all {layout.tp} tp ranks; the plan does not."
    if layout.zero < 3 and layout.cp * layout.ep > 1:
        yield "MaxText always shards the weights over cp and ep, as zero 3 does."
    if layout.pp > 1 and (block_of(job) == "deepseek" or _piped_layers(job) % stages):
        yield "MaxText runs dense layers before experts, and any left over, outside the pipeline."
