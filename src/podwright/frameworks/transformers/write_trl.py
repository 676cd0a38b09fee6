"""A command for one of TRL's own scripts."""

import json
from collections.abc import Iterator
from dataclasses import replace

from podwright.frameworks.deepspeed import write_config as zero
from podwright.frameworks.transformers import write as trainer
from podwright.frameworks.write.launch import DTYPES, Launch, Need, PlannedRun, options
from podwright.training.job import Job
from podwright.training.layout import Layouts, Rule

VERSION = f"TRL 1.21.0, with {zero.VERSION} for ZeRO"
# ORPO and SimPO have no script, and its distillation generates.
TUNING = ("dpo", "ipo", "kto", "reward", "packing")
_DATA = {"sft": "texts or messages", "kto": "prompts, completions and labels"}


def as_run(job: Job) -> Job:
    """Its ZeRO is DeepSpeed's, whose context parallelism exchanges heads.

    A quantized base computes in the format that it is loaded in, so that has 16 bits. Over one,
    TRL narrows the adapters to bf16.
    """
    narrows = job.uses_bitsandbytes and (job.optimizer, job.precision) == ("adamw", "bf16")
    optimizer = "adamw-bf16" if narrows else job.optimizer
    loads_fp32 = job.stack.loads_fp32 and not (job.uses_bitsandbytes or optimizer == "adamw-bf16")
    stack = replace(job.stack, exchanges_heads=True, loads_fp32=loads_fp32)
    return replace(job, stack=stack, optimizer=optimizer)


def unsupported_in_job(job: Job) -> Iterator[str]:
    yield from trainer.unsupported_in_recipe(job)
    if job.method in ("sft", "dpo", "kto") and not job.stack.chunks_loss:
        yield "--loss full, as it always takes the loss in chunks"
    if job.lora and job.optimizer == "adamw-bf16" and not job.uses_bitsandbytes:
        yield "--optimizer adamw-bf16 with adapters, which PEFT makes in fp32"


def layout_rules(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield from trainer.recipe_rules(job, rows)


def settings_of(run: PlannedRun) -> dict[str, object]:
    job, layout = run.job, run.layout
    settings = {
        "dtype": _dtype(run),
        "attn_implementation": trainer.attention_kernel(run),
        "max_length": job.seq_len,
        "packing": job.packing,
        "loss_type": job.variant,
        # Its loss is chunked without Liger.
        **{k: v for k, v in trainer.training_of(run).items() if "liger" not in k},
        **_adapters(run),
    }
    if zero.zero_stage(run):
        settings["deepspeed"] = trainer.deepspeed_of(run)
    if layout.cp > 1:
        settings["pad_to_multiple_of"] = layout.cp
    settings |= {
        name: json.dumps(each) for name, each in settings.items() if isinstance(each, dict)
    }
    # These are on unless they are turned off.
    switches = ("bf16", "activation_checkpointing")
    return settings | {name: str(settings[name]).lower() for name in switches}


def launch(run: PlannedRun) -> Launch:
    job, settings = run.job, settings_of(run)
    needs = {
        "model_name_or_path": trainer.checkpoint_of(job),
        "dataset_name": Need(
            "DATA", f"the hub id or folder of a data set of {_DATA.get(job.method, 'pairs')}"
        ),
        "output_dir": Need("OUT", "the folder for the result"),
        **dict(zip(("learning_rate", "max_steps"), run.schedule_needs, strict=True)),
    }
    return Launch(
        program=f"-m trl.scripts.{job.method}",
        arguments=(*(f'--{key} "${need.name}"' for key, need in needs.items()), *options(settings)),
        needs=tuple(needs.values()),
        environment=_context_parallelism(run),
        notes=tuple(trainer.recipe_notes(run, "TRL", needs_liger=False)),
    )


def _dtype(run: PlannedRun) -> str:
    """DeepSpeed casts whatever was loaded."""
    job = run.job
    is_wide = job.frozen_bytes == 4 if job.lora else trainer.keeps_fp32(job)
    return "float32" if is_wide and not zero.zero_stage(run) else DTYPES[job.precision]


def _adapters(run: PlannedRun) -> dict[str, object]:
    job, lora = run.job, run.job.lora
    if not lora:
        return {}
    config = trainer.lora_config(job.model, lora)
    settings: dict[str, object] = {
        "use_peft": True,
        "lora_r": lora.rank,
        "lora_alpha": config["lora_alpha"],
        "lora_dropout": 0.05 if job.stack.adapter_dropout else 0,
        "lora_target_modules": config["target_modules"],
        "lora_modules_to_save": config.get("modules_to_save"),
        "lora_task_type": "SEQ_CLS" if job.method == "reward" else None,
    }
    if not job.uses_bitsandbytes:
        return settings
    if lora.base_precision == "int8":
        return settings | {"load_in_8bit": True}
    return settings | {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": lora.base_precision,
        "use_bnb_nested_quant": True,
        "bnb_4bit_quant_storage": DTYPES[job.precision] if zero.zero_stage(run) == 3 else None,
    }


def _context_parallelism(run: PlannedRun) -> dict[str, str]:
    """What `accelerate launch` sets from its YAML."""
    if run.layout.cp == 1:
        return {}
    return {
        "ACCELERATE_USE_PARALLELISM_CONFIG": "true",
        "PARALLELISM_CONFIG_SP_SIZE": str(run.layout.cp),
        "PARALLELISM_CONFIG_DP_SHARD_SIZE": str(run.layout.dp),
        "PARALLELISM_CONFIG_SP_ATTN_IMPLEMENTATION": trainer.attention_kernel(run),
    }
