"""A table of runs of reinforcement learning: each row's question, and what was measured."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import get_args

from podwright.base.columns import round_up
from podwright.base.files import data_folder
from podwright.base.table import Row, read_table
from podwright.base.units import parse_share, parse_size
from podwright.evidence.rows import ModelFinder, Skipped, read_rows, require, year_of
from podwright.evidence.tables import with_series
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import load_cluster
from podwright.model.adapters import MAX_RANK
from podwright.model.inputs import MAX_SEQ_LEN
from podwright.model.spec import ModelSpec
from podwright.profile.constants import packaged_constants
from podwright.profile.options import Recompute, TrainingPrecision
from podwright.profile.releases import GENERIC
from podwright.profile.rl import find_rl_stack, rl_stack_name, rl_stack_of_year
from podwright.profile.serving import serving_stack_name
from podwright.rl.episodes import Episodes, long_tailed
from podwright.rl.job import MAX_SAMPLES, MAX_STALENESS, RlJob, adapters_of
from podwright.rl.measured.pairs import PairsRun, pairs_run
from podwright.rl.options import Method, Placement
from podwright.rl.passes import micro_tokens_of
from podwright.rl.search import Pins
from podwright.training.job import training_precisions

PHASES = (
    *("generation_s", "sync_s", "logprob_s", "ref_logprob_s", "all_logprob_s"),
    *("value_s", "update_s", "critic_update_s"),
)
FIGURES = ("step_time_s", *PHASES)
REQUIRED = ("model", "accelerator", "chips")
_OF_BATCH = ("prompts", "samples_per_prompt")
_DEGREES = ("tp", "pp", "vpp", "cp", "ep", "fsdp_group")
_MEANS = ("prompt_len", "response_len", "total_len")
_MOST = {
    **dict.fromkeys(("chips", "rollout_chips", "rollout_tp", "rollout_ep", *_DEGREES), 2**17),
    **dict.fromkeys(("prompts", "samples_per_prompt", "minibatch", "micro_batch"), MAX_SAMPLES),
    **dict.fromkeys((*(f"max_{name}" for name in _MEANS), "micro_tokens"), MAX_SEQ_LEN),
    "lora_rank": MAX_RANK,
}
_MEASURED = (*FIGURES, "tokens_per_s_per_chip", "peak_memory_gib")
_NUMBERS = (*_MOST, *_MEANS, *_MEASURED, "year", "chips_per_node", "scale_out_gbps", "staleness")
_LABELS = ("id", "source", "series", "length_basis", "outcome", "memory_kind", "reported", "notes")
_COLUMNS = (
    *(*_NUMBERS, *_LABELS, "framework", "framework_version", "algorithm", "model", "critic"),
    *("accelerator", "placement", "reference", "trainer", "zero", "packing", "recompute"),
    *("offload", "precision", "engine", "rollout_precision", "rollout_memory_fraction"),
    "cuda_graphs",
)
_TELLING = {"prompts", "samples_per_prompt", "response_len", "generation_s", "rollout_tp"}
# Where a row does not say: a prompt of the usual sets of mathematics, and a limit over a mean.
USUAL_PROMPT, _LIMIT_OVER_MEAN = 128, 5
_USUAL_LIMIT, _USUAL_SAMPLES_A_CHIP = 8192, 64  # only for a fit and for the phases' shares
_IN_PYTHON = ("hf", "huggingface", "transformers")  # `generate`, which captures no graph


@dataclass(frozen=True, kw_only=True)
class RlRun:
    id: str
    source: str
    series: str
    job: RlJob
    pins: Pins
    worst_micro_tokens: int | None  # of the micro-batch whose memory is judged, if it is another
    knows_lengths: bool  # or only shares of the step and the fit mean anything
    measured: dict[str, float | None]
    length_is_from_update: bool
    outcome: str | None
    row: int


@dataclass(frozen=True)
class RlTable:
    runs: tuple[RlRun, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    pairs: tuple[PairsRun, ...] = ()


def is_rl_table(path: Path) -> bool:
    columns = read_table(path, known={*_TELLING, *REQUIRED}, required=(), numeric=()).columns
    return bool(_TELLING & set(columns))


@cache
def packaged_rl_runs() -> RlTable:
    table = read_rl_runs(data_folder("podwright.evidence") / "rl/runs.csv")
    return replace(table, runs=with_series(table.runs, "rl"))


def read_rl_runs(path: Path) -> RlTable:
    found, skipped, notes = read_rows(
        path,
        partial(_run, models=ModelFinder(path.parent)),
        known=_COLUMNS,
        required=(*REQUIRED, *_OF_BATCH),
        numeric=_NUMBERS,
        labels=(*_LABELS, *_MEASURED),
    )
    pairs = tuple(run for run in found if isinstance(run, PairsRun))
    return RlTable(tuple(run for run in found if isinstance(run, RlRun)), skipped, notes, pairs)


def _run(row: Row, name: str, models: ModelFinder) -> RlRun | PairsRun:
    require(row, REQUIRED)
    sizes = {}
    for column, most in _MOST.items():
        if (value := row.whole(column)) is not None:
            with row.blaming(column):
                sizes[column] = parse_size(value, column, most=most)
    with row.blaming("model"):
        model = models.find(row.cells["model"])
    with row.blaming("accelerator"):
        cluster = load_cluster(
            f"{sizes['chips']}x{row.cells['accelerator']}",
            chips_per_node=row.whole("chips_per_node"),
            network_gbps=row.positive("scale_out_gbps"),
        )
    if (row.text("algorithm") or "").lower() == "dpo":
        return pairs_run(row, name, sizes, model, cluster)
    has_batch, source = sizes.keys() >= {*_OF_BATCH}, row.text("source") or "unnamed"
    group = sizes.setdefault("samples_per_prompt", 1)
    sizes.setdefault("prompts", math.ceil(_USUAL_SAMPLES_A_CHIP * cluster.chips / group))
    job = _job(row, sizes, model, cluster, models)
    pins, worst = _pins(row, sizes, job)
    return RlRun(
        id=name,
        source=source,
        series=row.text("series") or source,
        job=job,
        pins=pins,
        worst_micro_tokens=worst,
        knows_lengths=has_batch and bool(row.text("response_len") or row.text("total_len")),
        measured={column: row.positive(column) for column in _MEASURED},
        length_is_from_update=(row.text("length_basis") or "").lower() == "mfu",
        outcome=row.choice("outcome", ("ok", "oom")),
        row=row.number_in_file,
    )


def _job(
    row: Row, sizes: dict[str, int], model: ModelSpec, cluster: Cluster, models: ModelFinder
) -> RlJob:
    name = rl_stack_name(row.text("framework") or "verl") or GENERIC
    stack = rl_stack_of_year(name, year_of(row) or find_rl_stack(name).year)
    if row.switch("packing") is False and sizes.get("micro_batch", 1) > 1:
        stack = replace(stack, packs=False)
    method: Method = row.choice("algorithm", get_args(Method)) or "grpo"
    with row.blaming("critic"):
        usual = model if method == "ppo" else None
        critic = models.find(row.cells["critic"]) if row.text("critic") else usual
    if not 0 <= (staleness := row.whole("staleness") or 0) <= MAX_STALENESS:
        raise row.problem("staleness", f"give a number of steps from 0 to {MAX_STALENESS}.")
    reference, graphs = row.switch("reference"), row.switch("cuda_graphs")
    is_megatron = (row.text("trainer") or "").lower() == "megatron" and "megatron" in stack.trainers
    engine, episodes = (row.text("engine") or "vllm").lower(), _episodes(row, sizes)
    graphs = stack.cuda_graphs and engine not in _IN_PYTHON if graphs is None else graphs
    usual_precision = training_precisions(cluster.chip)[0]
    samples = sizes["prompts"] * sizes["samples_per_prompt"]
    # It ran, so its framework made a last, shorter update. Equal ones stand for those.
    updates = math.ceil(samples / sizes.get("minibatch", samples))
    updates = next(count for count in range(updates, 0, -1) if not samples % count)
    with row.blaming("prompts"):
        return RlJob(
            model=model,
            cluster=cluster,
            stack=stack,
            trainer="megatron" if is_megatron else "fsdp",
            engine=serving_stack_name(engine) or GENERIC,
            method=method,
            prompts=sizes["prompts"],
            group=sizes["samples_per_prompt"],
            minibatch=samples // updates,
            shares_evenly=False,
            episodes=episodes,
            reference=method != "dapo" if reference is None else reference,
            critic=critic,
            staleness=staleness,
            precision=row.choice("precision", get_args(TrainingPrecision)) or usual_precision,
            rollout_precision=(row.text("rollout_precision") or usual_precision).lower(),
            lora=adapters_of(sizes.get("lora_rank"), stack),
            cuda_graphs=graphs,
        )


def _episodes(row: Row, sizes: dict[str, int]) -> Episodes:
    prompt, response, total = map(row.positive, _MEANS)
    if max(prompt or 0, response or 0, total or 0) > MAX_SEQ_LEN // _LIMIT_OVER_MEAN:
        raise row.problem("total_len", "no run has samples that long. Check the lengths.")
    if total and total <= max(prompt or 0, response or 0):
        raise row.problem("total_len", "it is the prompt and the response together, so it is more.")
    usual = min(USUAL_PROMPT, sizes.get("max_prompt_len", USUAL_PROMPT), (total or 1e9) / 3)
    if total and (limit := sizes.get("max_response_len")):  # what answers cannot hold is prompt
        usual = max(usual, total - limit)
    if response and (whole := sizes.get("max_total_len", 0)) > response:
        usual = min(usual, whole - math.ceil(response))
    prompt = prompt or (total - response if total and response else usual)
    inputs, response = max(round(prompt), 1), response or (total and total - prompt)
    whole = sizes.get("max_total_len", 0)
    limit = sizes.get("max_response_len") or (whole and whole - inputs)
    limit = limit or math.ceil(_LIMIT_OVER_MEAN * (response or 0)) or _USUAL_LIMIT
    if limit < 1:
        raise row.problem("max_total_len", "it leaves no room for a response.")
    if response and response > limit + 1:  # means are rounded
        raise row.problem("response_len", f"it is above its limit of {limit:,}.")
    spread = packaged_constants("rl")["length_spread"].value
    return Episodes(
        input_tokens=inputs,
        max_input_tokens=max(sizes.get("max_prompt_len", inputs), inputs),
        max_output_tokens=limit,
        output_quantiles=long_tailed(
            min(response or limit / _LIMIT_OVER_MEAN, limit), limit, spread
        ),
    )


def _pins(row: Row, sizes: dict[str, int], job: RlJob) -> tuple[Pins, int | None]:
    stack, episodes = job.stack, job.episodes
    is_apart = job.staleness or sizes.get("rollout_chips", sizes["chips"]) < sizes["chips"]
    placement = row.choice("placement", get_args(Placement))
    is_separate = placement == "separate" if placement else bool(is_apart)
    if is_separate and sizes.get("rollout_chips", 1) >= sizes["chips"]:
        raise row.problem(
            "rollout_chips", "it leaves none to train, since chips counts both pools."
        )
    # Megatron cannot run a large model unsplit, so there an empty degree is searched.
    usual = ("vpp", "cp") if job.trainer == "megatron" else _DEGREES[:-1]
    trainer: dict[str, int | str] = dict.fromkeys(usual, 1)
    trainer |= {name: sizes[name] for name in _DEGREES if name in sizes}
    if zero := row.choice("zero", ("0", "1", "2", "3")):
        trainer["zero"] = int(zero)
    if recompute := row.choice("recompute", get_args(Recompute)):
        trainer["recompute"] = recompute
    elif job.trainer == "fsdp":
        trainer["recompute"] = "full"
    cp, worst = sizes.get("cp", 1), None
    budget = sizes.get("micro_tokens", stack.micro_tokens) * (cp if stack.budget_is_per_chip else 1)
    has_budget = "micro_tokens" in sizes and row.switch("packing") is not False
    if (samples := sizes.get("micro_batch")) and not has_budget:
        budget, worst = micro_tokens_of(job, samples)
    elif not has_budget:
        # Whoever ran it chose a micro-batch that fits, so the least one is judged.
        budget, worst = max(budget, episodes.most_tokens), episodes.most_tokens
    offload = (row.text("offload") or "none").lower().replace(" ", "").split("+")
    for word in set(offload) - {"none", "idle", "optimizer"}:
        raise row.problem("offload", f"{word} is not none, idle or optimizer.")
    share = row.text("rollout_memory_fraction")
    with row.blaming("rollout_memory_fraction"):
        share_given = share and parse_share(share.replace(",", "."), "it", "60% or 0.6", most=1)
    if share and not share_given:
        raise row.problem("rollout_memory_fraction", "the engine needs a share above 0.")
    is_idle = "idle" in offload or stack.idle_offload == "always"
    pins = Pins(
        placement="separate" if is_separate else "colocated",
        rollout_chips=sizes.get("rollout_chips") if is_separate else None,
        rollout_tp=sizes.get("rollout_tp"),
        rollout_ep=sizes.get("rollout_ep", 1),
        memory_share=share_given or None,
        trainer=trainer,
        micro_tokens=int(round_up(budget, 2 * cp * sizes.get("tp", 8))),
        idle_offload=is_idle and not is_separate,
        steps_on_host="optimizer" in offload,
    )
    return pins, worst
