"""The job and the pins that a training question's options mean."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar, cast, get_args

from podwright.base.errors import InputError, one_of, quoted
from podwright.base.options import flag
from podwright.base.units import parse_memory_gib, parse_share, parse_size
from podwright.hardware.accelerator import MAX_CHIPS, Accelerator
from podwright.hardware.cluster import Cluster
from podwright.model.adapters import (
    MAX_RANK,
    QUANTIZED_BITS,
    Lora,
    parse_base,
    parse_targets,
    parse_trained,
    stored_base,
)
from podwright.model.counts import trainable_parameters
from podwright.model.inputs import meaningless, with_inputs
from podwright.model.spec import ModelSpec
from podwright.model.towers import sequence_tokens
from podwright.profile.options import AttentionStyle, Loss, Optimizer, TrainingPrecision
from podwright.profile.stack import Stack, find_stack
from podwright.training.data.question import (
    needs_trainer,
    seq_len_from,
    sequences_per_sample,
    with_tuning,
)
from podwright.training.job import MAX_BATCH, Job, training_precisions
from podwright.training.layout import DEGREES, RECOMPUTES, SCHEDULES
from podwright.training.options import Offload, Options

_Options = TypeVar("_Options", bound=Options)

MAX_TOKENS = 10**18
FINETUNING_STACK = "transformers"
DIFFUSION_STACK = "diffusers"
_TRAINERS_STACK = "trl"
# As Hugging Face's tools spell them. Their adamw_torch is as wide as the weights that were loaded.
_OPTIMIZERS = {
    "adamw_bnb_8bit": "adamw-8bit",
    "paged_adamw_8bit": "paged-adamw-8bit",
    "paged_adamw_32bit": "paged-adamw",
}


def job_from(model: ModelSpec, cluster: Cluster, options: Options) -> Job:
    """Also of `TuningOptions`."""
    model = shaped_by(model, options)
    seq_len = seq_len_from(model, options)
    name = default_stack(cluster, lora="lora" in options, trainer=needs_trainer(options))
    if model.pipeline and cluster.chip.kind != "tpu":
        name = DIFFUSION_STACK
    stack = find_stack(str(options.get("stack", name)))
    if model.pipeline and stack.plain_loop:
        stack = _around_diffusers(stack)
    for option in options.keys() & {"loss", "lora_trains"} if model.pipeline else ():
        raise meaningless(model, flag(option), "has no vocabulary")
    if "encode" in options and not model.pipeline:
        raise meaningless(model, "--encode", "is no diffusion model")
    precision = options.get("precision", _default_precision(stack, cluster.chip))
    parts = options.get("offload", default_offload(stack, cluster.chip, options))
    offload = set(re.split(r" *[+,] *", _word(parts))) - {"none"}
    optimizer = _word(options.get("optimizer", usual_optimizer(stack, options)))
    if optimizer == "adamw" and stack.steps_narrow and _word(precision) != "fp32":
        optimizer = "adamw-bf16"
    job = Job(
        model=model,
        cluster=cluster,
        seq_len=seq_len,
        batch=_batch(options, sequence_tokens(model, seq_len) * sequences_per_sample(options)),
        precision=one_of("precision", precision, get_args(TrainingPrecision)),
        offload=tuple(sorted({one_of("offload", part, get_args(Offload)) for part in offload})),
        stack=with_overrides(as_run_on(stack, cluster.chip), options, cluster.chip),
        optimizer=one_of("optimizer", _OPTIMIZERS.get(optimizer, optimizer), get_args(Optimizer)),
        lora=_lora(model, options),
        host_memory_gib=_host_memory_gib(options),
        encodes=_switch("encode", options.get("encode", False)),
    )
    if "stack" not in options and job.lora and not job.lora.base_precision and stack.loads_fp32:
        # A trainer that nobody named brings no fp32 copy of a 16-bit checkpoint.
        job = replace(job, lora=replace(job.lora, base_precision=job.loaded_precision))
    return with_tuning(job, options)


def shaped_by(model: ModelSpec, options: Options) -> ModelSpec:
    return with_inputs(
        model,
        target_len=options.get("target_len"),
        images=options.get("images"),
        image_size=options.get("image_size"),
        frames=options.get("frames"),
        prompt_tokens=options.get("prompt_tokens"),
        mtp=options.get("mtp"),
    )


def default_stack(cluster: Cluster, *, lora: bool = False, trainer: bool = False) -> str:
    if cluster.chip.kind == "tpu":
        return "maxtext"
    return _TRAINERS_STACK if trainer else FINETUNING_STACK if lora else "megatron"


def _around_diffusers(trainer: Stack) -> Stack:
    """A trainer's own kernels are for language models. A denoiser's modules are diffusers'."""
    theirs = find_stack(DIFFUSION_STACK)
    return replace(
        trainer,
        fused=tuple(kind for kind in trainer.fused if kind in theirs.fused),
        flash_kernel=theirs.flash_kernel,
        native_on=theirs.native_on,
    )


def as_run_on(stack: Stack, chip: Accelerator) -> Stack:
    """On a CPU, only a stack that cannot run otherwise compiles unasked.

    Our engine has the kernels that PyTorch has for the chip.
    """
    if stack.name == "podwright":
        flashes = chip.architecture.startswith(("ampere", "ada", "hopper", "blackwell", "rubin"))
        groups = chip.kind == "cpu" or chip.architecture in ("hopper", "blackwell", "rubin")
        stack = replace(
            stack, masks_windows=chip.kind == "cpu" or not flashes, grouped_experts=groups
        )
    return replace(stack, compile=stack.whole_graph) if chip.kind == "cpu" else stack


def has_flash(stack: Stack, chip: Accelerator, precision: object) -> bool:
    """Its kernels need 16 bits and Ampere, but for the first, which ran on Turing too.

    PyTorch's own attention falls back to another kernel that keeps no scores.
    """
    if stack.plain_loop or stack.launch.attention == ("flash",):
        return True
    lacking = ("pascal", "volta", *(["turing"] if stack.flash_kernel != "flash-1" else []))
    in_fp32 = chip.kind == "gpu" and _word(precision) == "fp32"
    return chip.architecture not in lacking and not in_fp32


def with_overrides(stack: Stack, options: Options, chip: Accelerator) -> Stack:
    if "attention" in options:
        style = one_of("attention", options["attention"], get_args(AttentionStyle))
        stack = replace(stack, attention=style)
    if not has_flash(stack, chip, options.get("precision")):
        stack = replace(stack, attention="standard")
    if "compile" in options:
        stack = stack.compiled(_switch("compile", options["compile"]))
        if stack.whole_graph and not stack.compile:
            raise InputError(f"{stack.name} always compiles. Leave --no-compile out.")
    if "loss" in options:
        loss = one_of("loss", options["loss"], get_args(Loss))
        stack = replace(stack, chunks_loss=loss == "chunked")
    if "tp_overlap" in options:
        others = tuple(overlap for overlap in stack.overlaps if overlap != "tp")
        wanted = _switch("tp-overlap", options["tp_overlap"])
        stack = replace(stack, overlaps=("tp", *others) if wanted else others)
    return stack


def pins_from(options: Options) -> dict[str, int | str]:
    values: Mapping[str, object] = options
    pins: dict[str, int | str] = {
        name: parse_size(str(values[name]), flag(name), most=most, binary=True)
        for name, most in (
            *((degree, MAX_CHIPS) for degree in (*DEGREES, "fsdp_group")),
            ("micro_batch", MAX_BATCH),
        )
        if name in values
    }
    if "zero" in options:
        pins["zero"] = int(one_of("ZeRO stage", options["zero"], "0123"))
    if "sequence_parallel" in options:
        pins["sequence_parallel"] = _switch("sequence-parallel", options["sequence_parallel"])
    if "recompute" in options:
        pins["recompute"] = one_of("recompute policy", options["recompute"], RECOMPUTES)
    if "schedule" in options:
        pins["schedule"] = one_of("schedule", options["schedule"], SCHEDULES)
    if "axis_order" in options:
        pins["axis_order"] = str(options["axis_order"]).strip().lower()
    return pins


def margin_from(value: float | str | None) -> float:
    return parse_share("5%" if value is None else value, "--memory-margin")


def tokens_from(options: Options) -> int | None:
    tokens = options.get("tokens")
    return None if tokens is None else parse_size(tokens, "--tokens", most=MAX_TOKENS)


def in_tokens(model: ModelSpec, options: _Options) -> _Options:
    """With the run's length in tokens, where it was given in samples."""
    if "samples" not in options:
        return options
    if "tokens" in options:
        raise InputError("--samples and --tokens both set the length of the run. Give only one.")
    if options.keys() & {"lengths", "epochs"}:
        raise InputError("The samples of a data set are counted by --epochs. Leave --samples out.")
    model = shaped_by(model, options)
    each = sequence_tokens(model, seq_len_from(model, options)) * sequences_per_sample(options)
    samples = parse_size(options["samples"] or 0, "--samples", most=MAX_TOKENS // each)
    rest = {name: value for name, value in options.items() if name != "samples"}
    return cast(_Options, rest | {"tokens": samples * each})


def _lora(model: ModelSpec, options: Options) -> Lora | None:
    base = parse_base(options["base_precision"]) if "base_precision" in options else None
    targets = parse_targets(str(options.get("lora_targets", "all")))
    if "lora" not in options:
        if base in QUANTIZED_BITS:
            raise InputError(
                f"Weights in {base} cannot be trained, only adapted. Add --lora RANK, as in "
                "--lora 16, or do not quantize the base."
            )
        for name in options.keys() & {"lora_targets", "base_precision", "lora_trains"}:
            raise InputError(f"{flag(name)} needs LoRA. Add --lora RANK, as in --lora 16.")
        return None
    rank = parse_size(str(options["lora"]), "The LoRA rank (--lora)", most=MAX_RANK)
    lora = Lora(rank=rank, targets=targets, base_precision=base or stored_base(model))
    if not trainable_parameters(model, lora):
        raise InputError(
            f"{model.name} has no {' or '.join(targets)} matrix. Give --lora-targets all."
        )
    return replace(lora, trains=parse_trained(options.get("lora_trains") or ""))


def _host_memory_gib(options: Options) -> float | None:
    size = options.get("host_memory")
    return None if size is None else parse_memory_gib(size, "--host-memory")


def usual_optimizer(stack: Stack, options: Options) -> Optimizer:
    return stack.adapter_optimizer if "lora" in options else stack.optimizer


def default_offload(stack: Stack, chip: Accelerator, options: Options) -> str:
    has_checkpoints = _word(options.get("recompute", "full")) == "full"
    offloads = stack.offloads_checkpoints and has_checkpoints and chip.host_gb_per_s
    return "activations" if offloads else "none"


def _default_precision(stack: Stack, chip: Accelerator) -> TrainingPrecision:
    offered = training_precisions(chip)
    wanted = ("fp32",) if chip.kind == "cpu" and stack.fp32_on_cpu else stack.launch.precisions
    return next((name for name in offered if name in wanted), offered[0])


def _batch(options: Options, seq_len: int) -> int:
    batch, batch_tokens = options.get("batch"), options.get("batch_tokens")
    if batch is not None and batch_tokens is not None:
        raise InputError("--batch and --batch-tokens both set the batch. Give only one.")
    if batch is not None:
        return parse_size(batch, "--batch", most=MAX_BATCH, binary=True)
    if batch_tokens is None:
        raise InputError("The batch is missing. Give it like --batch 512 or --batch-tokens 4M.")
    tokens = parse_size(batch_tokens, "--batch-tokens", most=MAX_BATCH * seq_len, binary=True)
    sequences, rest = divmod(tokens, seq_len)
    if rest:
        nearest = " or ".join(str(count) for count in (sequences, sequences + 1) if count)
        raise InputError(
            f"--batch-tokens {batch_tokens} is {tokens:,} tokens, which is no whole number of "
            f"sequences of {seq_len:,}. Give --batch {nearest}."
        )
    return sequences


def _word(value: object) -> str:
    return str(value).strip().lower()


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} is {quoted(value)}. Give True or False.")
    return value
