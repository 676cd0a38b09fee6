"""A table of runs of diffusion models: each row's question, and what was measured."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

from podwright.base.files import data_folder
from podwright.base.options import stated
from podwright.base.table import Row, read_table
from podwright.base.units import parse_size
from podwright.diffusion.job import (
    DEGREES,
    MAX_BATCH,
    MAX_REPLICA_CHIPS,
    MAX_STEPS,
    GenerationJob,
    GenerationPrecision,
    has_attention,
    runs_on,
    usual_attention,
    usual_precision,
)
from podwright.diffusion.search import Pins
from podwright.evidence.rows import ModelFinder, Skipped, read_rows, require, year_of
from podwright.evidence.tables import with_series
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import load_cluster
from podwright.model.adapters import MAX_RANK, QUANTIZED_BITS
from podwright.model.pipeline import (
    MAX_FRAMES,
    MAX_PROMPT_TOKENS,
    MAX_SIDE,
    MAX_TOKENS,
    pipeline_of,
    sized,
    token_side,
)
from podwright.model.read.pipelines import pipeline_sources
from podwright.model.spec import ModelSpec
from podwright.profile.diffusion import (
    DiffusionAttention,
    diffusion_stack_name,
    find_diffusion_stack,
)
from podwright.profile.releases import GENERIC
from podwright.profile.stack import find_stack, stack_name
from podwright.training import layout as training
from podwright.training.job import Job
from podwright.training.measured.questions import MEMORY_KINDS, MemoryKind
from podwright.training.options import Options
from podwright.training.question import DIFFUSION_STACK, job_from, pins_from

MEASURED = ("latency_s", "step_time_s", "tflops_per_chip", "peak_memory_gib")
REQUIRED = ("model", "accelerator", "chips")
_MOST = {
    **dict.fromkeys(("chips", "dp", *DEGREES), MAX_CHIPS),
    **dict.fromkeys(("height", "width"), MAX_SIDE),
    **dict.fromkeys(("tokens", "batch", "micro_batch"), MAX_TOKENS),
    **{"frames": MAX_FRAMES, "steps": MAX_STEPS, "prompt_tokens": MAX_PROMPT_TOKENS},
}
_NUMBERS = (*_MOST, *MEASURED, "year", "chips_per_node", "scale_out_gbps", "zero", "lora_rank")
_LABELS = ("id", "source", "series", "outcome", "reported", "notes")
_OF_TRAINING = ("recompute", "lora_targets", "base_precision", "optimizer")
_COLUMNS = (
    *(*_NUMBERS, *_LABELS, *_OF_TRAINING, "framework", "task", "model", "accelerator", "guidance"),
    *("offload", "precision", "attention", "compile", "tiled_vae", "encode", "memory_kind"),
)
_TELLING = {"height", "frames", "guidance", "ulysses", "cfg_parallel"}
_SCALED: dict[str, Any] = {"mxfp8": "fp8", "nvfp4": "fp4"}
_OFFLOADS = ("none", "idle", "parameters", "optimizer", "activations")


class Generation(NamedTuple):
    job: GenerationJob
    chips: int  # that work on one output
    pins: Pins


class Training(NamedTuple):
    job: Job
    pins: training.Pins
    may_cache: bool  # its latents, where the encoders leave no room


@dataclass(frozen=True, kw_only=True)
class DiffusionRun:
    id: str
    source: str
    series: str
    question: Generation | Training
    memory_kind: MemoryKind
    measured: dict[str, float | None]
    outcome: str | None
    row: int


@dataclass(frozen=True)
class DiffusionTable:
    runs: tuple[DiffusionRun, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


def is_diffusion_table(path: Path) -> bool:
    """By its columns, or else by its first model."""
    table = read_table(path, known={*_TELLING, *REQUIRED}, required=(), numeric=())
    first = table.rows[0].text("model") if table.rows else None
    return bool(_TELLING & set(table.columns)) or (first or "").lower() in pipeline_sources()


@cache
def packaged_diffusion_runs() -> DiffusionTable:
    table = read_diffusion_runs(data_folder("podwright.evidence") / "diffusion/runs.csv")
    return replace(table, runs=with_series(table.runs, "diffusion"))


def read_diffusion_runs(path: Path) -> DiffusionTable:
    notes: list[str] = []
    runs, skipped, unused = read_rows(
        path,
        partial(_run, models=ModelFinder(path.parent), notes=notes),
        known=_COLUMNS,
        required=REQUIRED,
        numeric=_NUMBERS,
        labels=(*_LABELS, *MEASURED),
    )
    return DiffusionTable(runs, skipped, (*unused, *dict.fromkeys(notes)))


def _run(row: Row, name: str, models: ModelFinder, notes: list[str]) -> DiffusionRun:
    require(row, REQUIRED)
    sizes = {}
    for column, most in _MOST.items():
        if (value := row.whole(column)) is not None:
            with row.blaming(column):
                sizes[column] = parse_size(value, column, most=most)
    model = _model(row, sizes, models)
    with row.blaming("accelerator"):
        cluster = load_cluster(
            f"{sizes['chips']}x{row.cells['accelerator']}",
            chips_per_node=row.whole("chips_per_node"),
            network_gbps=row.positive("scale_out_gbps"),
        )
    trains = row.choice("task", ("generate", "train")) == "train"
    source, outcome = row.text("source") or "unnamed", row.choice("outcome", ("ok", "oom"))
    measured = {column: row.positive(column) for column in MEASURED}
    return DiffusionRun(
        id=name,
        source=source,
        series=row.text("series") or source,
        question=(_training if trains else _generation)(row, sizes, model, cluster, notes),
        memory_kind=row.choice("memory_kind", MEMORY_KINDS) or "reserved",
        measured=dict.fromkeys(MEASURED) if outcome == "oom" else measured,
        outcome=outcome or ("ok" if any(measured.values()) else None),
        row=row.number_in_file,
    )


def _model(row: Row, sizes: dict[str, int], models: ModelFinder) -> ModelSpec:
    """A pipeline that is given a size that it cannot take rounds it down."""
    with row.blaming("model"):
        model = models.find(row.cells["model"])
    if not model.pipeline:
        raise row.problem("model", f"{model.name} is no diffusion model. Give it another table.")
    if ("width" in sizes) != ("height" in sizes):
        require(row, ["width", "height"])
    usual, side = model.pipeline, token_side(model.pipeline)
    width, height = sizes.get("width", usual.width), sizes.get("height", usual.height)
    with row.blaming("width"):
        model = sized(model, f"{width - width % side}x{height - height % side}")
    frames = sizes.get("frames", usual.frames)
    with row.blaming("frames"):
        model = sized(model, frames=frames - (frames - 1) % usual.vae.stride)
    with row.blaming("prompt_tokens"):
        model = sized(model, prompt_tokens=sizes.get("prompt_tokens"))
    if "tokens" in sizes and "width" not in sizes:
        # The VAE is given about as many pixels as those tokens stand for.
        scale = math.sqrt(sizes["tokens"] / (model.decoder.length or 1))
        width, height = (max(round(n * scale / side), 1) * side for n in (width, height))
        pipeline = replace(pipeline_of(model), width=width, height=height)
        model = replace(_with_tokens(model, sizes["tokens"]), pipeline=pipeline)
    return model


def _with_tokens(model: ModelSpec, tokens: int) -> ModelSpec:
    return replace(model, towers=(replace(model.decoder, length=tokens),))


def _offload(row: Row) -> set[str]:
    words = set((row.text("offload") or "").lower().replace(" ", "").split("+")) - {""}
    for word in words - set(_OFFLOADS):
        raise row.problem("offload", f"{word} is none of {', '.join(_OFFLOADS)}.")
    return words


def _replicas(row: Row, sizes: dict[str, int]) -> int:
    """Without a dp, as many as have a sample each, and as the stated degrees leave room for."""
    chips, stated_chips = sizes["chips"], math.prod(sizes.get(name, 1) for name in DEGREES)
    dp = sizes.get("dp") or math.gcd(sizes.get("batch", 1), max(chips // stated_chips, 1))
    if chips % (dp * stated_chips):
        raise row.problem(
            "chips", f"its degrees make {dp * stated_chips}, which does not divide it."
        )
    return dp


def _generation(
    row: Row, sizes: dict[str, int], model: ModelSpec, cluster: Cluster, notes: list[str]
) -> Generation:
    chip, dp = cluster.chip, _replicas(row, sizes)
    usual = "maxdiffusion" if chip.kind == "tpu" else "diffusers"
    given = row.text("framework") or "other"
    name = diffusion_stack_name(row.text("framework") or usual)
    if name is None or not runs_on(find_diffusion_stack(name), chip):
        name = usual if chip.kind == "tpu" else GENERIC
        notes += [] if given.lower() == "other" else [f"{given} is priced as {name}."]
    stack, guidance = find_diffusion_stack(name), row.choice("guidance", ("cfg", "none"))
    year_of(row)
    pipeline = replace(pipeline_of(model), **stated({"steps": sizes.get("steps")}))
    usually_guided = pipeline.guided or sizes.get("cfg_parallel", 1) > 1
    pipeline = replace(pipeline, guided=guidance == "cfg" if guidance else usually_guided)
    attention: DiffusionAttention | None = row.choice("attention", get_args(DiffusionAttention))
    if not (attention and has_attention(chip, attention)):
        attention = usual_attention(stack, chip)
    batch = math.ceil(sizes.get("batch", dp) / dp)
    if batch > MAX_BATCH or cluster.chips // dp > MAX_REPLICA_CHIPS:
        raise row.problem("batch" if batch > MAX_BATCH else "chips", "no replica has so many.")
    if sizes.get("cfg_parallel", 1) > 1 + pipeline.guided:
        raise row.problem("cfg_parallel", "it is more than the passes of a step.")
    # On a chip without its arithmetic, fp4 stands for any weights of four bits.
    aliases = _SCALED | ({} if chip.fp4_tflops else dict.fromkeys(("nf4", "int4"), "fp4"))
    precision: Any = row.choice("precision", (*get_args(GenerationPrecision), *aliases))
    with row.blaming("precision"):
        job = GenerationJob(
            model=replace(model, pipeline=pipeline),
            cluster=cluster,
            stack_name=name,
            precision=aliases.get(precision or "", precision) or usual_precision(chip),
            attention=attention,
            compile=bool(row.switch("compile")),
            batch=batch,
        )
    pins: dict[str, Any] = {"tp": 1} | {name: sizes[name] for name in DEGREES if name in sizes}
    zero, offload = row.whole("zero"), _offload(row)
    if zero not in (None, 0, 1, 2, 3):
        raise row.problem("zero", "give a stage from 0 to 3.")
    if not offload and stack.offloads_alone and cluster.chips == 1:
        offload = {"idle"}
    if zero is not None:
        pins["shard_weights"] = zero == 3
    if zero is not None or offload:  # or the source says nothing of where the weights are
        pins["offload"] = next((each for each in ("parameters", "idle") if each in offload), "none")
    return Generation(
        job, cluster.chips // dp, pins | stated({"tiled_vae": row.switch("tiled_vae")})
    )


def _training(
    row: Row, sizes: dict[str, int], model: ModelSpec, cluster: Cluster, notes: list[str]
) -> Training:
    usual = "maxtext" if cluster.chip.kind == "tpu" else DIFFUSION_STACK
    given = row.text("framework") or usual
    name = stack_name(given)
    if name is None or (cluster.chip.kind == "tpu" and not find_stack(name).runs_on_tpu):
        name = usual
        notes += [] if given.lower() == "other" else [f"Training with {given} is priced as {name}."]
    stack, offload, rank = find_stack(name), _offload(row), row.whole("lora_rank")
    cp, tp = sizes.get("ulysses", 1) * sizes.get("ring", 1), sizes.get("tp", 1)
    if sizes.get("dp", cluster.chips // (cp * tp)) * cp * tp != cluster.chips:
        raise row.problem("chips", "it is not the product of dp, ulysses, ring and tp.")
    if rank and not 0 < rank <= MAX_RANK:
        raise row.problem("lora_rank", f"give a rank up to {MAX_RANK:,}.")
    # Ranks without a sample of their own share one, as under MaxDiffusion's fractional batches.
    dp = cluster.chips // (cp * tp)
    if (batch := sizes.get("batch", dp)) < dp and dp % batch == 0:
        cp *= dp // batch
    # Whoever ran it had to pad.
    model = _with_tokens(model, math.ceil((model.decoder.length or 0) / cp) * cp)
    encodes = row.switch("encode")
    if encodes is None:  # diffusers' scripts do unless they are told to cache
        encodes = name == DIFFUSION_STACK and "width" in sizes and "idle" not in offload
    zero = 3 if "parameters" in offload else row.whole("zero")
    cells = {
        "batch": batch,
        "precision": row.text("precision"),
        "lora_rank": rank or None,
        **{column: row.text(column) for column in _OF_TRAINING},
        "offload": "+".join(offload - {"idle"}) or None,
        "compile": None if stack.whole_graph else row.switch("compile"),
        "tp": tp,
        "zero": zero,
        "micro_batch": sizes.get("micro_batch"),
    }
    if rank:  # as diffusers' scripts adapt
        cells["lora_targets"] = cells["lora_targets"] or "attention"
        if stack.plain_loop and str(cells["precision"]).lower() in QUANTIZED_BITS:
            # Those trainers narrow only the frozen weights.
            cells |= {"precision": None, "base_precision": cells["precision"]}
    year = year_of(row) or stack.year
    options = Options(stack=f"{name}:{max(year, 2025)}", encode=encodes, cp=cp)
    # Each cell is tried as it is added, so that an error is laid at the right column.
    for column, value in stated(cells).items():
        options |= cast(Options, {column.removesuffix("_rank"): value})
        with row.blaming(column):
            job, pins = job_from(model, cluster, options), pins_from(options)
    if row.choice("attention", get_args(DiffusionAttention)) == "flash" and not stack.whole_graph:
        job = replace(job, stack=replace(job.stack, flash_kernel="flash-2"))
    pins |= {"fsdp_group": cluster.chips // tp} if zero else {}
    return Training(job, pins, may_cache=encodes and row.switch("encode") is None)
