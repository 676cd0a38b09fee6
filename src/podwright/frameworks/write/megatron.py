"""Arguments for Megatron-LM's pretrain_gpt.py."""

from collections.abc import Iterator

from podwright.frameworks.write.launch import Launch, Need, Run, options
from podwright.frameworks.write.megatron_model import model_faults, model_notes, model_settings
from podwright.frameworks.write.shape import shape_of
from podwright.model.spec import LatentAttention
from podwright.training.job import Job
from podwright.training.stages import layers_per_stage

VERSION = "Megatron-LM at commit d98e8a64 (Megatron Core 0.20), with Transformer Engine"
DATA_NEEDS = (
    Need("DATA", "the prefix of the .bin and .idx files that tools/preprocess_data.py wrote"),
    Need("TOKENIZER", "the folder or hub id of its tokenizer"),
)
SAVES_NOTHING = "It saves no checkpoint unless you add --save FOLDER --save-interval STEPS."
_OPTIMIZERS = {"adamw": "adam", "adamw-bf16": "adam", "muon": "muon", "sgd": "sgd"}


def job_faults(job: Job) -> Iterator[str]:
    yield from model_faults(job)
    yield from offload_faults(job)


def offload_faults(job: Job) -> Iterator[str]:
    """Those that its forks have too."""
    if job.optimizer != "adamw" and "optimizer" in job.offload:
        yield f"--offload optimizer with --optimizer {job.optimizer}"


def layout_faults(run: Run) -> Iterator[str]:
    job, layout = run.job, run.layout
    if _is_precision_aware(job) and run.shards == 1 < run.replicas:
        yield "an offloaded or 16-bit optimizer without ZeRO (give --zero 1)"
    expert_copies = run.replicas * layout.tp // (layout.ep * run.expert_tp)
    if job.experts and expert_copies % _instances(run):
        yield (
            f"experts with state sharded over only {run.shards} ranks "
            f"(give --fsdp-group {run.replicas})"
        )


def launch(run: Run) -> Launch:
    job, layout = run.job, run.layout
    settings = {
        **model_settings(job, layout.tp),
        "seq-length": job.seq_len,
        "global-batch-size": job.batch,
        "micro-batch-size": layout.micro_batch,
        **_degrees(run),
        **_state(run),
        **_recomputation(run),
        **_kernels(run),
        "no-create-attention-mask-in-dataloader": job.stack.attention == "flash",
        "tokenizer-type": "HuggingFaceTokenizer",
        "split": "99,1,0",
        "eval-interval": 1000,
        "eval-iters": 10,
    }
    yours = ('--data-path "$DATA"', '--tokenizer-model "$TOKENIZER"', '--lr "$LR"')
    # One queue keeps an exchange ahead of the matmul that hides it. FSDP needs several.
    connections = "32" if layout.zero > 1 or _overlaps_ep(run) else "1"
    return Launch(
        program='"$MEGATRON/pretrain_gpt.py"',
        arguments=(*options(settings), *yours, '--train-iters "$STEPS"'),
        needs=(Need("MEGATRON", "the checkout of Megatron-LM"), *DATA_NEEDS, *run.schedule_needs),
        environment={"CUDA_DEVICE_MAX_CONNECTIONS": connections},
        notes=(*model_notes(job), *_notes(run), SAVES_NOTHING),
    )


def _degrees(run: Run) -> dict[str, object]:
    job, layout = run.job, run.layout
    shape = shape_of(job.model)
    settings: dict[str, object] = {
        "tensor-model-parallel-size": layout.tp,
        "sequence-parallel": layout.sequence_parallel and layout.tp > 1,
        "tp-comm-overlap": run.overlaps_tp,
        "context-parallel-size": layout.cp,
        "pipeline-model-parallel-size": layout.pp,
    }
    if layout.cp > 1 and shape.window and shape.window < job.seq_len:
        settings["cp-comm-type"] = (
            "a2a" if _has_sinks(job) else "all_gather"
        )  # the ring has neither
    stages = layers_per_stage(job, layout.pp * layout.vpp)
    if len(set(stages)) > 1:
        cuts = "|".join(f"t*{layers}" * bool(layers) for layers in stages)
        settings["pipeline-model-parallel-layout"] = f"E{cuts}L"
    elif layout.vpp > 1:
        settings["num-virtual-stages-per-pipeline-rank"] = layout.vpp
    # Without the overlap, it refuses to interleave on two ranks.
    blocks = layout.vpp > 1 and layout.pp > 2 and not job.overlaps("pp")
    settings["no-overlap-p2p-communication"] = blocks
    if job.experts:
        settings |= {
            "expert-model-parallel-size": layout.ep,
            "expert-tensor-parallel-size": run.expert_tp,
            "moe-token-dispatcher-type": "flex" if _deduplicates(run) else "alltoall",
            "overlap-moe-expert-parallel-comm": _overlaps_ep(run),
        }
    return settings


def _state(run: Run) -> dict[str, object]:
    job, layout = run.job, run.layout
    offloads, fsdp = "optimizer" in job.offload, layout.zero > 1
    distributed = layout.zero > 0 or _is_precision_aware(job)
    return {
        "bf16": job.wide_precision == "bf16",
        "fp16": job.wide_precision == "fp16",
        "fp8-format": job.is_8_bit and "hybrid",
        "fp8-recipe": job.is_8_bit and "tensorwise",
        "fp8-param-gather": _gathers_8_bit(run),
        "grad-reduce-in-bf16": job.wide_precision == "bf16" and job.reduce_bytes == 2,
        "accumulate-allreduce-grads-in-fp32": job.activation_bytes < job.reduce_bytes,
        "optimizer": _OPTIMIZERS[job.optimizer],
        "use-distributed-optimizer": distributed,
        "use-megatron-fsdp": fsdp,
        "data-parallel-sharding-strategy": fsdp and "optim_grads" + "_params" * (layout.zero == 3),
        "init-model-with-meta-device": layout.zero == 3,
        "ckpt-format": fsdp and "fsdp_dtensor",
        "num-distributed-optimizer-instances": _instances(run) > 1 and _instances(run),
        "overlap-grad-reduce": job.overlaps("dp"),
        "overlap-param-gather": job.overlaps("dp") and distributed,
        "optimizer-cpu-offload": offloads,
        "use-precision-aware-optimizer": _is_precision_aware(job),
        "exp-avg-dtype": job.optimizer == "adamw-bf16" and "bf16",
        "exp-avg-sq-dtype": job.optimizer == "adamw-bf16" and "bf16",
    }


def _recomputation(run: Run) -> dict[str, object]:
    job, policy = run.job, run.layout.recompute
    if policy == "full":
        return {
            "recompute-granularity": "full",
            "recompute-method": "uniform",
            "recompute-num-layers": 1,
        }
    if policy == "none":
        # It keeps the last layer's, which the backward pass needs at once.
        return {"cpu-offloading-num-layers": job.offloads_activations and job.depth - 1}
    modules = {
        "layernorm": True,
        "moe_act": bool(job.experts) and job.stack.grouped_experts,
        "mla_up_proj": isinstance(job.attentions[0], LatentAttention),
    }
    chosen = ["core_attn"] if job.stack.attention == "standard" else filter(modules.get, modules)
    return {"recompute-granularity": "selective", "recompute-modules": list(chosen)}


def _kernels(run: Run) -> dict[str, object]:
    job, stack = run.job, run.job.stack
    shape, routed = shape_of(job.model), bool(job.experts)
    fuses_activation = stack.fuses("activation") and shape.mlp.activation != "relu2"
    return {
        "attention-backend": stack.attention == "standard" and "unfused",
        "no-rope-fusion": bool(shape.rotary) and not stack.fuses("rotary"),
        "no-bias-gelu-fusion": not fuses_activation or (shape.mlp.gated and shape.mlp.bias),
        "no-gradient-accumulation-fusion": not stack.fuses("accumulation"),
        "cross-entropy-loss-fusion": stack.fuses("loss"),
        "moe-grouped-gemm": routed and stack.grouped_experts,
        "moe-permute-fusion": routed and stack.fuses("permute"),
        "moe-router-fusion": routed and stack.fuses("route"),
    }


def _notes(run: Run) -> Iterator[str]:
    job, layout = run.job, run.layout
    if _deduplicates(run):
        yield "The flex dispatcher needs DeepEP. Or else add --moe-token-dispatcher-type alltoall."
    if job.overlaps("ep") and layout.ep > 1 and not _overlaps_ep(run):
        yield (
            "Megatron-LM hides the experts' exchange only in 16 bits, without full recomputation, "
            "and in a pipeline only with vpp above 1. This launch does not, and so is slower."
        )
    if job.is_8_bit and job.stack.gathers_8_bit and not _gathers_8_bit(run):
        yield "The weights stay in 16 bits too, as fp8 alone needs AdamW sharded on the chips."


def _instances(run: Run) -> int:
    return run.replicas // run.shards if run.layout.zero else 1


def _is_precision_aware(job: Job) -> bool:
    """A path of its distributed optimizer, which offloading uses too."""
    return "optimizer" in job.offload or job.optimizer == "adamw-bf16"


def _has_sinks(job: Job) -> bool:
    return getattr(job.attentions[0], "sinks", False)


def _gathers_8_bit(run: Run) -> bool:
    job = run.job
    sharded_adam = run.layout.zero > 0 and "adamw" in job.optimizer and not job.steps_on_host
    return job.is_8_bit and job.stack.gathers_8_bit and sharded_adam


def _deduplicates(run: Run) -> bool:
    """Within one fast domain, no token crosses the network."""
    spans = run.layout.ep * run.expert_tp > run.job.cluster.fast_domain
    return run.job.stack.deduplicates_dispatch and run.layout.ep > 1 and spans


def _overlaps_ep(run: Run) -> bool:
    job, layout = run.job, run.layout
    allowed = layout.recompute != "full" and (layout.pp == 1 or layout.vpp > 1)
    return job.overlaps("ep") and layout.ep > 1 and allowed and job.activation_bytes == 2
