"""A YAML for Axolotl."""

from collections.abc import Iterator
from dataclasses import replace

from podwright.frameworks.deepspeed import write_config as zero
from podwright.frameworks.transformers import write as trainer
from podwright.frameworks.write.launch import File, Launch, PlannedRun
from podwright.model.adapters import parse_targets
from podwright.training.job import Job
from podwright.training.layout import Layouts, Rule

VERSION = f"Axolotl 0.21.0, with {zero.VERSION} for ZeRO"
TUNING = ("dpo", "ipo", "orpo", "simpo", "kto", "reward", "packing", "fp8")
_FILE = "axolotl.yaml"
# How it reads each method's rows, by default in the chat format of the model's tokenizer.
_DATA_TYPES = {
    "sft": "chat_template",
    "dpo": "chat_template.default",
    "simpo": "chat_template.default",
    "orpo": "chat_template.argilla",
    "kto": "chatml.ultra",
    "reward": "bradley_terry.chat_template",
}


def as_run(job: Job) -> Job:
    """Its ZeRO is DeepSpeed's, whose context parallelism exchanges heads.

    Its LoRA kernels stay off for preferences, and over an 8-bit base. Its own list of all
    linear modules misses joined experts, and `quantize_moe_experts` refuses it, so they are named.
    """
    in_8_bits = job.lora is not None and job.lora.base_precision == "int8"
    unfused = in_8_bits or job.method not in ("sft", "reward")
    fused = tuple(work for work in job.stack.fused if not (unfused and work == "adapter"))
    is_wide = job.precision == "fp32" and job.optimizer == "adamw-bf16"  # as its weights are
    stack = replace(job.stack, exchanges_heads=True, fused=fused)
    lora = job.lora
    if lora and job.experts and "all" in lora.targets:
        lora = replace(lora, targets=parse_targets("attention+mlp"))
    return replace(job, stack=stack, lora=lora, optimizer="adamw" if is_wide else job.optimizer)


def unsupported_in_job(job: Job) -> Iterator[str]:
    yield from trainer.unsupported_in_recipe(job)
    if job.lora and job.base_precision == "fp32" != job.precision:
        yield "--base-precision fp32, as it loads the model in the run's precision"
    if job.stack.chunks_loss and job.method != "sft":
        yield f"--loss chunked with --method {job.method}"
    if _needs_master(job) and job.cluster.chips == 1 and not job.offload:
        yield "fp32 weights on one chip (give --optimizer adamw-bf16)"


def layout_rules(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield from trainer.recipe_rules(job, rows)
    if job.is_narrow:
        yield Rule(rows.zero == 0, lambda r: "fp8 under ZeRO, which it documents only for FSDP2")
    if _needs_master(job) and job.cluster.chips > 1:
        yield Rule(rows.zero > 0, lambda r: "fp32 weights without ZeRO (give --zero 1)")


def launch(run: PlannedRun) -> Launch:
    import yaml

    job, layout, training = run.job, run.layout, trainer.training_of(run)
    checkpoint = trainer.checkpoint_of(job)
    settings = {
        "base_model": checkpoint.default or (job.checkpoint or job.model).name,
        "datasets": [{"path": "train.jsonl", "ds_type": "json", "type": _DATA_TYPES[job.method]}],
        "output_dir": "outputs",
        "learning_rate": 2e-4 if job.lora and job.method == "sft" else 1e-5,
        "max_steps": run.steps,
        **_method(job),
        "sequence_len": job.seq_len,
        "sample_packing": job.packing or None,
        "micro_batch_size": layout.micro_batch,
        "gradient_accumulation_steps": run.micro_batches,
        "bf16": job.precision in ("bf16", "fp8"),
        "fp16": job.precision == "fp16",
        "fp8": job.precision == "fp8" or None,
        "optimizer": training["optim"],
        "optim_args": training.get("optim_args"),
        "attn_implementation": trainer.attention_kernel(run),
        "torch_compile": job.stack.compile,
        "gradient_checkpointing": layout.recompute == "full",
        "activation_offloading": "hidden_states" if job.offloads_activations else None,
        "context_parallel_size": layout.cp if layout.cp > 1 else None,
        **_adapters(job),
    }
    if job.stack.chunks_loss:  # Liger's other kernels are not priced
        settings["plugins"] = ["axolotl.integrations.liger.LigerPlugin"]
        settings["liger_fused_linear_cross_entropy"] = True
    if zero.zero_stage(run):
        settings["deepspeed"] = trainer.deepspeed_of(run)
    stated = {key: value for key, value in settings.items() if value is not None}
    yours = [*([] if checkpoint.default else ["base_model"]), "datasets", "learning_rate"]
    return Launch(
        program=f'-m axolotl.cli.train "$files/{_FILE}"',
        file=File(name=_FILE, content=yaml.safe_dump(stated, sort_keys=False)),
        notes=(
            f"A plan does not hold {', '.join(yours)} or output_dir. Put your own in their place.",
            *trainer.recipe_notes(run, "Axolotl", needs_liger=job.stack.chunks_loss),
        ),
    )


def _needs_master(job: Job) -> bool:
    """It loads the model in the run's precision, so only DeepSpeed keeps an fp32 copy."""
    return not job.lora and job.precision != "fp32" and trainer.keeps_fp32(job)


def _method(job: Job) -> dict[str, object]:
    if job.method == "reward":
        scoring = {"model_type": "AutoModelForSequenceClassification", "num_labels": 1}
        return {"reward_model": True, **scoring, "remove_unused_columns": False}
    if job.method == "sft":
        return {}
    return {"rl": job.variant or job.method, "remove_unused_columns": False}


def _adapters(job: Job) -> dict[str, object]:
    if not (lora := job.lora):
        return {}
    config = trainer.lora_config(job.model, lora)
    in_4_bits = job.uses_bitsandbytes and lora.base_precision != "int8"
    is_fp4 = lora.base_precision == "fp4"
    reaches_experts = bool(job.experts) and job.uses_bitsandbytes
    kernels = (f"lora_{part}_kernel" for part in ("mlp", "qkv", "o"))
    return {
        "adapter": "qlora" if in_4_bits else "lora",
        "load_in_4bit": in_4_bits or None,
        "load_in_8bit": (job.uses_bitsandbytes and not in_4_bits) or None,
        "gptq": lora.base_precision == "int4" or None,
        "bnb_config_kwargs": {"bnb_4bit_quant_type": "fp4"} if is_fp4 else None,
        "quantize_moe_experts": (reaches_experts and job.quantizes_experts) or None,
        "lora_r": lora.rank,
        "lora_alpha": config["lora_alpha"],
        "lora_dropout": 0.05 if job.stack.adapter_dropout else 0.0,
        "lora_target_linear": "all" in lora.targets or None,
        "lora_target_modules": None if "all" in lora.targets else config["target_modules"],
        "lora_modules_to_save": config.get("modules_to_save"),
        "peft_autocast_adapter_dtype": None if trainer.keeps_fp32(job) else False,
        # Unless they are named, it turns them on where the model has them.
        **({} if job.stack.fuses("adapter") else dict.fromkeys(kernels, False)),
    }
