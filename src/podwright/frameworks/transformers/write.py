"""Settings for transformers' Trainer, PEFT and bitsandbytes, in a script that trains with them."""

from collections.abc import Iterator
from typing import Any

from podwright.base.words import listed
from podwright.frameworks.deepspeed import write_config as zero
from podwright.frameworks.write.launch import DTYPES, File, Launch, Need, PlannedRun, hub_id
from podwright.frameworks.write.templates import filled
from podwright.model.adapters import Lora
from podwright.model.buildable import DECODERS, transformers_config, why_unbuildable
from podwright.model.counts import trainable_parameters
from podwright.model.spec import LatentAttention, ModelSpec
from podwright.training.cost.optimizers import OF_BITSANDBYTES
from podwright.training.job import Job
from podwright.training.layout import Layouts, Rule

VERSION = f"transformers 5.27.1 and PEFT 0.22.0, with {zero.VERSION} for ZeRO"
OPTIMIZERS = {
    "adamw": "adamw_torch",
    "adamw-bf16": "adamw_torch",
    "adamw-8bit": "adamw_bnb_8bit",
    "paged-adamw": "paged_adamw_32bit",
    "paged-adamw-8bit": "paged_adamw_8bit",
    "adafactor": "adafactor",
    "sgd": "sgd",
}
_PROJECTIONS = ("q", "k", "v", "o", "gate", "up", "down")
_WHOLE = {"embedding": "embed_tokens", "head": "lm_head"}
# The modules of those projections, in families that do not call them q_proj and so on. A dash
# stands for one that the family lacks, and a question mark for one that no name picks out alone.
_MODULES = {
    family: dict(zip(_PROJECTIONS, modules.split(), strict=True))
    for families, modules in {
        "gpt2 gpt_bigcode": "c_attn c_attn c_attn attn.c_proj - c_fc mlp.c_proj",
        "gpt_neox bloom falcon": "query_key_value " * 3 + "dense - dense_h_to_4h dense_4h_to_h",
        "mpt": "Wqkv Wqkv Wqkv out_proj - up_proj down_proj",
        "phi3": "qkv_proj qkv_proj qkv_proj o_proj gate_up_proj gate_up_proj down_proj",
        "phi": "q_proj k_proj v_proj dense - fc1 fc2",
        "opt bart marian whisper": "q_proj k_proj v_proj out_proj - fc1 fc2",
        "mixtral": "q_proj k_proj v_proj o_proj w1 w3 w2",
        "t5 mt5": "q k v o ? ? wo",
        "bert roberta xlm-roberta": "query key value attention.output.dense - intermediate.dense ?",
    }.items()
    for family in families.split()
}


def unsupported_in_job(job: Job) -> Iterator[str]:
    yield from _unsupported_by_trainer(job)
    if job.stack.chunks_loss and not _writes_text(job.model):
        yield "--loss chunked for a model that is no language model"
    if job.experts and job.lora and job.lora.base_precision in ("int8", "nf4", "fp4"):
        yield (
            "quantized experts, which transformers 5 joins into tensors that bitsandbytes leaves "
            "in 16 bits (Axolotl's quantize_moe_experts reaches them)"
        )


def unsupported_in_recipe(job: Job) -> Iterator[str]:
    """Of a tool on the Trainer, which loads a language model's checkpoint by itself."""
    model = job.checkpoint or job.model
    if not _writes_text(model) or model.family in ("custom", "lstm"):
        yield "a model that is no published language model"
    yield from _unsupported_by_trainer(job)


def _unsupported_by_trainer(job: Job) -> Iterator[str]:
    model, lora = job.checkpoint or job.model, job.lora
    if model.family in ("custom", "lstm") and not _config(model):
        yield "a model that no family of transformers describes"
    if job.optimizer not in OPTIMIZERS:
        yield f"--optimizer {job.optimizer}"
    elif "optimizer" in job.offload and job.optimizer not in ("adamw", "adamw-bf16"):
        yield f"--offload optimizer with --optimizer {job.optimizer}"
    if lora and "all" not in lora.targets:
        named = model.kind == "decoder" or model.family in _MODULES
        if not named or "?" in _modules(model, lora):
            yield f"--lora-targets {'+'.join(lora.targets)} for {model.family} (give all)"
        if job.experts and lora.adapts("gate") != lora.adapts("up"):
            yield "--lora-targets with only one of gate and up, which experts hold as one"
    if lora and lora.trains and (model.family in _MODULES or not _writes_text(model)):
        yield f"--lora-trains for {model.family}"
    if lora and lora.base_precision == "fp4" and model.quantization:
        yield "--base-precision fp4 on a checkpoint in MXFP4 or NVFP4 (give --base-precision nf4)"


def layout_rules(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield from zero.zero_rules(job, rows)
    if job.precision == "fp16" and not keeps_fp32(job):
        yield Rule(
            rows.zero > 0,
            lambda r: f"--precision fp16 with --optimizer {job.optimizer} without ZeRO",
        )


def recipe_rules(job: Job, rows: Layouts) -> Iterator[Rule]:
    yield from layout_rules(job, rows)
    yield Rule(rows.tp == 1, lambda r: f"tp {r.tp}")
    has_ulysses = job.method == "sft" and job.stack.attention == "flash"
    yield Rule(
        (rows.cp == 1) | ((rows.zero > 0) & has_ulysses),
        lambda r: "cp but for supervised fine-tuning under ZeRO, with flash attention",
    )


def launch(run: PlannedRun) -> Launch:
    job, model, lora = run.job, run.job.model, run.job.lora
    stored = model.quantization.weights if model.quantization else None
    checkpoint = checkpoint_of(job)
    config = None if hub_id(model) or lora else _config(model)
    quantization = lora and lora.base_precision != stored and _quantization(run, lora)
    content = filled(
        "transformers",
        source=checkpoint.default,
        config=config,
        auto_class=_auto_class(model),
        loading=_loading(run),
        quantization=quantization,
        lora=lora and lora_config(model, lora),
        widens=bool(quantization) and job.stack.widens_ends and not zero.zero_stage(run),
        fp32_adapters=job.optimizer != "adamw-bf16",
        training=training_of(run),
        offloads=job.offloads_activations,
        trained=trainable_parameters(model, lora),
        reads_text=_writes_text(model),
        seq_len=job.seq_len,
        steps=run.steps,
        expects_flash=bool(job.attentions) and job.stack.attention == "flash",
    )
    data = "a JSON Lines file with a text in each line"
    if not _writes_text(model):
        data = "a folder that save_to_disk of datasets wrote, with the inputs and labels"
    return Launch(
        program='"$files/train.py"',
        needs=(
            *(() if config else (checkpoint,)),
            *((Need("TOKENIZER", "the folder or hub id of a tokenizer"),) if config else ()),
            Need("DATA", data),
            Need("OUT", "the folder for the result"),
            *run.schedule_needs,
        ),
        file=File(name="train.py", content=content),
        notes=tuple(_notes(run, from_scratch=bool(config))),
    )


def checkpoint_of(job: Job) -> Need:
    model, lora = job.checkpoint or job.model, job.lora
    stored = model.quantization.weights if model.quantization else None
    ready_made = lora and lora.base_precision == "int4" and stored != "int4"
    weights = "a GPTQ checkpoint" if ready_made else "the weights"
    source = None if ready_made or _needs_wide_copy(job) else hub_id(model)
    return Need("MODEL", f"the folder or hub id of {weights}", source)


def attention_kernel(run: PlannedRun) -> str:
    """SDPA would compute the scores between a row's documents too, under a mask."""
    named = _loading(run).get("attn_implementation")
    has_flash = run.job.cluster.chip.architecture not in ("pascal", "volta", "turing")
    splits = (run.job.packing or run.layout.cp > 1) and has_flash and run.job.precision != "fp32"
    return str(named or ("flash_attention_2" if splits else "sdpa"))


def deepspeed_of(run: PlannedRun) -> dict[str, Any]:
    """The tool counts the batch itself, as it knows which ranks share a sequence."""
    return zero.zero_config(run) | {"train_batch_size": "auto"}


def _needs_wide_copy(job: Job) -> bool:
    """A quantized checkpoint loads in its own format, whatever else is asked for."""
    stored, lora = job.model.quantization, job.lora
    return stored is not None and not (lora and lora.base_precision == stored.weights)


def _config(model: ModelSpec) -> dict[str, Any] | None:
    """Of a language model that can start from random weights."""
    config = None if why_unbuildable(model) else transformers_config(model)
    return config if config and config["model_type"] in DECODERS else None


def _writes_text(model: ModelSpec) -> bool:
    return _auto_class(model) == "AutoModelForCausalLM"


def _auto_class(model: ModelSpec) -> str:
    tower, kind = model.decoder, model.kind
    if kind == "vision model":
        task = "ImageClassification"
    elif kind == "encoder-decoder":
        task = "SpeechSeq2Seq" if model.family == "whisper" else "Seq2SeqLM"
    elif model.images:
        task = "ImageTextToText"
    elif tower.head.vocabulary != tower.embedding.vocabulary:
        task = "SequenceClassification"
    else:
        task = "MaskedLM" if kind == "encoder" else "CausalLM"
    return f"AutoModelFor{task}"


def keeps_fp32(job: Job) -> bool:
    """Whether the tensors that the optimizer steps are in fp32."""
    widens = job.lora or job.stack.widens_weights or job.stack.loads_fp32
    return job.optimizer != "adamw-bf16" if widens else job.optimizer == "adamw"


def _loading(run: PlannedRun) -> dict[str, object]:
    job, lora, usual = run.job, run.job.lora, DTYPES[run.job.wide_precision]
    if lora:
        dtype = DTYPES.get(job.base_precision or "", usual)
    else:  # DeepSpeed makes its own master copy. Without it, autocast narrows the fp32 weights.
        autocasts = keeps_fp32(job) and not zero.zero_stage(run)
        dtype = "float32" if autocasts else usual
    loading: dict[str, object] = {"dtype": dtype}
    sinks = any(getattr(each, "sinks", False) for each in job.attentions)
    if job.stack.attention == "standard":
        loading["attn_implementation"] = "eager"
    elif sinks or job.model.family == "gemma2":  # SDPA, the default, has no sinks and no soft cap
        loading["attn_implementation"] = "flex_attention"
    return loading


def _quantization(run: PlannedRun, lora: Lora) -> dict[str, object] | None:
    dtype = DTYPES[run.job.precision]
    if lora.base_precision == "int8":
        return {"load_in_8bit": True}
    if lora.base_precision not in ("nf4", "fp4"):
        return None
    return {
        "load_in_4bit": True,
        "bnb_4bit_quant_type": lora.base_precision,
        "bnb_4bit_use_double_quant": True,
        "bnb_4bit_compute_dtype": dtype,
        "bnb_4bit_quant_storage": dtype if zero.zero_stage(run) == 3 else "uint8",  # to shard
    }


def _modules(model: ModelSpec, lora: Lora) -> list[str]:
    names = {name: [f"{name}_proj"] for name in _PROJECTIONS}
    if model.family in _MODULES:
        names = {name: [module] for name, module in _MODULES[model.family].items()}
    if any(isinstance(mixer, LatentAttention) for mixer in model.mixers):
        names["q"] += ["q_a_proj", "q_b_proj"]
        names["k"] = names["v"] = ["kv_a_proj_with_mqa", "kv_b_proj"]
    return sorted({module for name in lora.targets for module in names.get(name, ())} - {"-"})


def lora_config(model: ModelSpec, lora: Lora) -> dict[str, object]:
    return {
        "r": lora.rank,
        "lora_alpha": 2 * lora.rank,
        "target_modules": "all-linear" if "all" in lora.targets else _modules(model, lora),
        "task_type": "CAUSAL_LM" if _writes_text(model) else None,
        **({"modules_to_save": [_WHOLE[name] for name in lora.trains]} if lora.trains else {}),
    }


def training_of(run: PlannedRun) -> dict[str, object]:
    job, layout = run.job, run.layout
    optimizer = OPTIMIZERS[job.optimizer]
    fuses = optimizer == "adamw_torch" and job.stack.fuses("optimizer")
    settings: dict[str, object] = {
        "per_device_train_batch_size": layout.micro_batch,
        "gradient_accumulation_steps": run.micro_batches,
        "bf16": job.precision == "bf16",
        "fp16": job.precision == "fp16",
        "optim": optimizer + ("_fused" if fuses else ""),
        "torch_compile": job.stack.compile,
        "activation_checkpointing": layout.recompute == "full",
    }
    if layout.recompute == "full":
        offload = {"offload": True} if job.offloads_activations else {}
        settings["activation_checkpointing_kwargs"] = {"use_reentrant": False, **offload}
    if job.optimizer == "sgd":
        settings["optim_args"] = "momentum=0.9"
    if job.stack.chunks_loss:  # Liger's other kernels are not priced
        others = dict.fromkeys(("rope", "rms_norm", "swiglu", "geglu", "cross_entropy"), False)
        settings["use_liger_kernel"] = True
        settings["liger_kernel_config"] = {"fused_linear_cross_entropy": True, **others}
    if job.on_cpu:
        settings["use_cpu"] = True
    if zero.zero_stage(run):
        settings["deepspeed"] = zero.zero_config(run)
    elif layout.dp > 1:
        settings["ddp_find_unused_parameters"] = False
    return settings


def recipe_notes(run: PlannedRun, tool: str, *, needs_liger: bool) -> Iterator[str]:
    more = {"liger-kernel": needs_liger, "flash-attn": attention_kernel(run) == "flash_attention_2"}
    more["torchao"] = run.job.is_narrow
    yield from _packages(run, tool, more)
    if _needs_wide_copy(run.job):
        yield "The published checkpoint is quantized in another way. Name a 16-bit copy."


def _packages(run: PlannedRun, tool: str, more: dict[str, bool]) -> Iterator[str]:
    job = run.job
    packages = {
        "deepspeed": zero.zero_stage(run),
        **more,
        "bitsandbytes": job.optimizer in OF_BITSANDBYTES
        or (job.lora and job.lora.base_precision in ("int8", "nf4", "fp4")),
    }
    if needed := [name for name, used in packages.items() if used]:
        yield f"This needs {listed(needed)} beside {tool}."


def _notes(run: PlannedRun, *, from_scratch: bool) -> Iterator[str]:
    job = run.job
    yield from _packages(run, "transformers", {"liger-kernel": job.stack.chunks_loss})
    if from_scratch:
        yield "It starts from random weights, unless MODEL names a folder or a hub id."
    if _needs_wide_copy(job) and not from_scratch:
        yield "The published checkpoint is quantized in another way. Give MODEL a 16-bit copy."
