"""A table of serving runs: each row's question, and what was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal, get_args

from podwright.base.errors import InputError, suggestion
from podwright.base.files import data_folder
from podwright.base.table import Row, read_table
from podwright.base.units import parse_share, parse_size
from podwright.evidence.rows import ModelFinder, Skipped, read_mappings, read_rows, require, year_of
from podwright.evidence.tables import with_series
from podwright.hardware.load import load_cluster
from podwright.model.spec import ModelSpec
from podwright.profile.releases import GENERIC
from podwright.profile.serving import (
    ServingStack,
    find_serving_stack,
    serving_stack_name,
    serving_stack_names,
    serving_stack_of_version,
    serving_stack_of_year,
)
from podwright.serving.cost.precision import is_mxfp4, precisions_for, sized_to
from podwright.serving.lengths import lengths_of
from podwright.serving.replica import (
    MAX_DRAFT_TOKENS,
    USUAL_DRAFT_TOKENS,
    Replica,
    ReplicaLayout,
    Speculation,
    least_redundant,
)
from podwright.serving.simulation.requests import LENGTH_SPREAD, SPREADS
from podwright.serving.traffic import RATES_PER_S, Load

Kind = Literal["max", "concurrency", "rate", "batch"]
FIGURES = ("output_tokens_per_s", "ttft_ms", "tpot_ms")
REQUIRED = ("model", "accelerator", "chips", "input_tokens", "output_tokens")
_MOST = {
    **dict.fromkeys(("chips", "tp", "pp", "ep", "prefill_chips"), 2**14),
    **dict.fromkeys(("concurrency", "max_batch"), 2**15),
    **dict.fromkeys(("input_tokens", "output_tokens", "max_batch_tokens"), 2**21),
    "requests": 10**7,
    "cache_tokens": 2**40,
}
OF_REPLICA = (
    *("id", "source", "framework", "framework_version", "year", "model", "accelerator", "chips"),
    *("tp", "pp", "ep", "dp_attention", "precision", "kv_precision", "max_batch", "cuda_graphs"),
    *("max_batch_tokens", "gpu_memory_utilization", "chips_per_node", "scale_out_gbps", "draft"),
    *("reported", "notes"),
)
NUMBERS = (
    *(*_MOST, *FIGURES, "year", "chips_per_node", "scale_out_gbps", "rate_per_s"),
    *("prefix_tokens", "power_w", "weights_gib"),
)
COLUMNS = tuple(
    dict.fromkeys(
        (
            *OF_REPLICA,
            *NUMBERS,
            "series",
            "load",
            "lengths",
            "arrivals",
            "latency_stat",
            "acceptance",
        )
    )
)
_OF_LOAD = {"input_tokens", "output_tokens", "concurrency", *FIGURES}
_OF_START_UP = {"kv_precision", "cache_tokens", "kv_gib", "max_model_len"}
_OF_TRAINING = {"seq_len", "global_batch", "micro_batch", "step_time_s", "peak_memory_gib"}
# Whoever measures the most throughput lifts the limit on the batch out of the way.
_LIFTED_BATCH = 2048
_MAX_CHUNKS = 200_000
_USUAL_MONTH = 6  # of a run whose release is not known
_USUAL_WORKER = 8  # chips, where only the split of the experts would tell


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """All that a prediction may depend on."""

    replica: Replica
    replicas: int
    prefill_chips: int | None  # beside those replicas, which then only decode
    kind: Kind
    load: Load  # without a count, where none is stated
    is_median: bool
    guesses_acceptance: bool


@dataclass(frozen=True, kw_only=True)
class ServingRun:
    id: str
    source: str
    series: str
    benchmark: Benchmark
    measured: tuple[float | None, ...]  # the FIGURES
    power_w: float | None
    row: int


@dataclass(frozen=True)
class ServingTable:
    runs: tuple[ServingRun, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


def is_serving_table(path: Path) -> bool:
    """By the columns that only one kind of table has, so that a missing one is named rightly."""
    columns = _telling_columns(path)
    return len(columns & (_OF_LOAD | _OF_START_UP)) > len(columns & _OF_TRAINING)


def is_cache_table(path: Path) -> bool:
    columns = _telling_columns(path)
    return not columns & _OF_LOAD and bool(columns & _OF_START_UP - {"kv_precision"})


def _telling_columns(path: Path) -> set[str]:
    known = {*_OF_LOAD, *_OF_START_UP, *_OF_TRAINING, *REQUIRED}
    return set(read_table(path, known=known, required=(), numeric=()).columns)


@cache
def packaged_serving_runs() -> ServingTable:
    table = read_serving_runs(data_folder("podwright.evidence") / "serving/runs.csv")
    return replace(table, runs=with_series(table.runs, "serving"))


def read_serving_runs(path: Path) -> ServingTable:
    notes: list[str] = []
    runs, skipped, unused = read_rows(
        path,
        partial(_run, models=ModelFinder(path.parent), notes=notes),
        known=COLUMNS,
        required=REQUIRED,
        numeric=NUMBERS,
        labels=("id", "source", "series", "power_w", "reported", "notes", *FIGURES),
    )
    return ServingTable(runs, skipped, (*unused, *dict.fromkeys(notes)))


def table_of(rows: Sequence[Mapping[str, object]], folder: Path) -> ServingTable:
    """Of rows in a table's columns. Models are sought from `folder`."""
    notes: list[str] = []
    found = read_mappings(rows, partial(_run, models=ModelFinder(folder), notes=notes))
    return ServingTable(*found, tuple(dict.fromkeys(notes)))


def _run(row: Row, name: str, models: ModelFinder, notes: list[str]) -> ServingRun:
    source = row.text("source") or "unnamed"
    return ServingRun(
        id=name,
        source=source,
        series=row.text("series") or source,
        benchmark=_benchmark(row, models, notes),
        measured=tuple(map(row.positive, FIGURES)),
        power_w=row.positive("power_w"),
        row=row.number_in_file,
    )


def _benchmark(row: Row, models: ModelFinder, notes: list[str]) -> Benchmark:
    require(row, REQUIRED)
    sizes = _sizes(row)
    users, rate = sizes.get("concurrency"), row.positive("rate_per_s")
    usual: Kind = "rate" if rate else "concurrency" if users else "max"
    kind = row.choice("load", get_args(Kind)) or usual
    if kind == "rate" and not (rate and RATES_PER_S[0] <= rate <= RATES_PER_S[1]):
        raise row.problem("rate_per_s", "a load of rate needs it, above 0 and up to a million.")
    if kind in ("concurrency", "batch") and users is None:
        raise row.problem("concurrency", f"it is empty, and a load of {kind} needs it.")
    replica = replica_of(row, models, notes, kind)
    if tokens := sizes.get("cache_tokens"):
        replica = replace(replica, cache_tokens=tokens)
    if weights_gib := row.positive("weights_gib"):
        with row.blaming("weights_gib"):
            replica = replace(
                replica, precisions=sized_to(replica.precisions, replica.model, weights_gib)
            )
    inputs, outputs = sizes["input_tokens"], sizes["output_tokens"]
    _check_lengths(row, replica.model, inputs, outputs)
    if (users or 1) * (inputs // replica.max_batch_tokens) > _MAX_CHUNKS:
        raise row.problem("input_tokens", f"its prompts take over {_MAX_CHUNKS:,} steps. Check it.")
    prefix = row.whole("prefix_tokens") or 0
    if not 0 <= prefix < inputs:
        raise row.problem("prefix_tokens", "it is a part of input_tokens, so it must be fewer.")
    lengths = row.choice("lengths", SPREADS)
    # Tools send fixed lengths. Users stay in waves only where prompts stall the others' tokens.
    drifts = kind == "concurrency" and replica.stack.mixes_prefill
    load = Load(
        input_tokens=inputs,
        output_tokens=outputs,
        requests_per_s=rate if kind == "rate" else None,
        users=users if kind in ("concurrency", "batch") else None,
        sent=sizes.get("requests"),
        length_spread=SPREADS[lengths] if lengths else LENGTH_SPREAD if drifts else 0,
        wide_lengths=lengths == "wide",
        even_arrivals=row.choice("arrivals", ("poisson", "even")) == "even",
        prefix_tokens=prefix if replica.model.kind == "decoder" else 0,
    )
    return Benchmark(
        replica=replica,
        replicas=(sizes["chips"] - sizes.get("prefill_chips", 0)) // replica.layout.chips,
        prefill_chips=sizes.get("prefill_chips"),
        kind=kind,
        load=load,
        is_median=row.choice("latency_stat", ("mean", "median")) == "median",
        guesses_acceptance=replica.speculation is not None and not row.text("acceptance"),
    )


def _sizes(row: Row) -> dict[str, int]:
    sizes = {}
    for column, most in _MOST.items():
        if (value := row.whole(column)) is not None and (value or column != "prefill_chips"):
            with row.blaming(column):
                sizes[column] = parse_size(value, column, most=most)
    return sizes


def replica_of(
    row: Row, models: ModelFinder, notes: list[str], kind: Kind | None = None
) -> Replica:
    """Under a load of some `kind`, a limit that is not stated lets that load run."""
    sizes = _sizes(row)
    chips = sizes["chips"] - sizes.get("prefill_chips", 0)
    if chips < 1:
        raise row.problem("prefill_chips", "chips counts both pools, so it must be fewer.")
    with row.blaming("model"):
        model = models.find(row.cells["model"])
    with row.blaming("tp"):
        layout = _layout(row, sizes, chips)
        if chips % layout.chips:
            raise InputError(f"a replica has {layout.chips} chips, which does not divide {chips}.")
    with row.blaming("accelerator"):
        cluster = load_cluster(
            f"{layout.chips}x{row.cells['accelerator']}",
            chips_per_node=row.whole("chips_per_node"),
            network_gbps=row.positive("scale_out_gbps"),
        )
    chip = cluster.chip
    stack = _stack(row, notes, on_tpu=chip.kind == "tpu")
    with row.blaming("precision"):
        precisions_for(model, chip, stack, row.text("precision"))
    with row.blaming("kv_precision"):
        weights, kept = row.text("precision"), row.text("kv_precision")
        precisions = precisions_for(model, chip, stack, weights, kept)
    narrow = precisions.narrow
    if not kept and narrow and narrow.operands == "fp4" and not is_mxfp4(narrow):
        precisions = replace(precisions, cache="fp8")  # as NVIDIA's checkpoints in NVFP4 ask
    with row.blaming("gpu_memory_utilization"):
        share = row.text("gpu_memory_utilization") or stack.utilization_on(chip.kind)
        utilization = parse_share(str(share).replace(",", "."), "it", "90% or 0.9", most=1)
    batch, tokens = stack.limits_on(chip.architecture, chip.memory_gib)
    if kind == "max" and "requests" not in sizes:
        batch = _LIFTED_BATCH
    elif kind == "batch" or (kind == "concurrency" and stack.runtime == "desktop"):
        batch = -(-sizes["concurrency"] * layout.tp * layout.pp // chips)
    batch = sizes.get("max_batch", batch)
    with row.blaming("draft"):
        speculation = _speculation(row, model)
    with row.blaming("tp"):
        return Replica(
            model=model,
            cluster=cluster,
            layout=layout,
            precisions=precisions,
            stack=stack,
            max_batch=batch,
            max_batch_tokens=sizes.get("max_batch_tokens", max(tokens, batch)),
            memory_utilization=utilization,
            speculation=speculation,
            cuda_graphs=row.switch("cuda_graphs") is not False,
            redundant_experts=least_redundant(model, layout.ep),
        )


def _layout(row: Row, sizes: dict[str, int], chips: int) -> ReplicaLayout:
    pp, ep = sizes.get("pp", 1), sizes.get("ep", 1)
    if not row.switch("dp_attention"):
        return ReplicaLayout(tp=sizes.get("tp", max(chips // pp, 1)), pp=pp, ep=ep)
    stage = max(sizes.get("tp", 1), ep)
    if stage == 1:
        is_pool = "prefill_chips" in sizes and not chips % _USUAL_WORKER
        stage = _USUAL_WORKER if is_pool else max(chips // pp, 1)
    return ReplicaLayout(pp=pp, ep=ep, expert_tp=max(stage // ep, 1))


def _speculation(row: Row, model: ModelSpec) -> Speculation | None:
    """METHOD or METHOD:DEPTH. Every method is priced as one more layer and the head."""
    method, _, depth = (row.text("draft") or "none").lower().partition(":")
    if method.strip() in ("none", "no", "false", "off", "0"):
        return None
    known = row.text("acceptance")
    return Speculation(
        tokens=parse_size(depth or USUAL_DRAFT_TOKENS, "its depth", most=MAX_DRAFT_TOKENS),
        acceptance=parse_share(known.replace(",", "."), "acceptance", "70% or 0.7", most=1)
        if known
        else 0,
    )


def _check_lengths(row: Row, model: ModelSpec, inputs: int, outputs: int) -> None:
    lengths = lengths_of(model)
    if not lengths.writes and outputs > 1:
        raise row.problem("output_tokens", f"{model.name} writes no text. Give 1, for its answer.")
    if not lengths.reads_text and inputs != lengths.fixed_tokens:
        fixed = lengths.fixed_tokens
        raise row.problem("input_tokens", f"{model.name} reads {fixed} positions. Give that.")


def _stack(row: Row, notes: list[str], *, on_tpu: bool) -> ServingStack:
    given, year = row.text("framework") or "vllm", year_of(row)
    name = serving_stack_name(given)
    if name is None or (on_tpu and not find_serving_stack(name).runs_on_tpu):
        if given.lower() != "other":
            near = "" if name else suggestion(given, serving_stack_names())
            notes.append(f"{given} is priced as {GENERIC} in its year.{near}")
        name = GENERIC
    if dated := serving_stack_of_version(name, row.text("framework_version") or ""):
        return dated
    return serving_stack_of_year(name, year or find_serving_stack(name).year, _USUAL_MONTH)
