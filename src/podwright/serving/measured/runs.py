"""A table of serving runs: each row's question, and what was measured."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from podwright.base.errors import suggestion
from podwright.base.files import data_folder
from podwright.base.table import Row, read_table
from podwright.base.units import parse_share, parse_size
from podwright.evidence.rows import ModelFinder, Skipped, read_rows, require, year_of
from podwright.hardware.load import load_cluster
from podwright.model.spec import ModelSpec
from podwright.profile.releases import GENERIC
from podwright.profile.serving import (
    ServingStack,
    find_serving_stack,
    serving_stack_name,
    serving_stack_names,
    serving_stack_of_year,
)
from podwright.serving.cost.precision import precisions_for
from podwright.serving.lengths import lengths_of
from podwright.serving.replica import Replica, ReplicaLayout

Load = Literal["max", "concurrency", "batch"]

FIGURES = ("output_tokens_per_s", "ttft_ms", "tpot_ms")
REQUIRED = ("model", "accelerator", "chips", "input_tokens", "output_tokens")
_MOST = {
    **dict.fromkeys(("chips", "tp", "pp", "ep", "concurrency", "max_batch"), 2**14),
    **dict.fromkeys(("input_tokens", "output_tokens", "max_batch_tokens"), 2**21),
}
_NUMBERS = (*_MOST, "year", "chips_per_node", "scale_out_gbps", *FIGURES)
COLUMNS = (
    *("id", "source", "framework", "model", "accelerator", "precision", "kv_precision", "load"),
    *(*_NUMBERS, "gpu_memory_utilization", "reported", "notes"),
)
# Whoever measures the most throughput lifts the limit on the batch out of the way.
_LIFTED_BATCH = 2048
_MAX_CHUNKS = 50_000


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """All that a prediction may depend on."""

    replica: Replica
    input_tokens: int
    output_tokens: int
    load: Load
    concurrency: int | None  # over all replicas


@dataclass(frozen=True, kw_only=True)
class ServingRun:
    id: str
    source: str
    benchmark: Benchmark
    measured: tuple[float | None, ...]  # the FIGURES
    row: int


@dataclass(frozen=True)
class ServingTable:
    runs: tuple[ServingRun, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


def is_serving_table(path: Path) -> bool:
    """By the columns that only one kind of table has, so that a missing one is named rightly."""
    ours = {"input_tokens", "output_tokens", "kv_precision", "concurrency", *FIGURES}
    theirs = {"seq_len", "global_batch", "micro_batch", "step_time_s", "peak_memory_gib"}
    known = {*ours, *theirs, *REQUIRED}
    columns = set(read_table(path, known=known, required=(), numeric=()).columns)
    return len(columns & ours) > len(columns & theirs)


@cache
def packaged_serving_runs() -> ServingTable:
    return read_serving_runs(data_folder("podwright.evidence") / "serving/runs.csv")


def read_serving_runs(path: Path) -> ServingTable:
    models, notes = ModelFinder(path.parent), list[str]()

    def run(row: Row, name: str) -> ServingRun:
        return ServingRun(
            id=name,
            source=row.text("source") or "unnamed",
            benchmark=_benchmark(row, models, notes),
            measured=tuple(map(row.positive, FIGURES)),
            row=row.number_in_file,
        )

    runs, skipped, unused = read_rows(
        path,
        run,
        known=COLUMNS,
        required=REQUIRED,
        numeric=_NUMBERS,
        labels=("id", "source", "reported", "notes", *FIGURES),
    )
    return ServingTable(runs, skipped, (*unused, *dict.fromkeys(notes)))


def _benchmark(row: Row, models: ModelFinder, notes: list[str]) -> Benchmark:
    require(row, REQUIRED)
    sizes = {}
    for column, most in _MOST.items():
        if (value := row.whole(column)) is not None:
            with row.blaming(column):
                sizes[column] = parse_size(value, column, most=most)
    users = sizes.get("concurrency")
    load: Load = row.choice("load", get_args(Load)) or ("concurrency" if users else "max")
    if load != "max" and users is None:
        raise row.fault("concurrency", f"it is empty, and a load of {load} needs it.")

    with row.blaming("model"):
        model = models.find(row.cells["model"])
    _check_lengths(row, model, sizes["input_tokens"], sizes["output_tokens"])
    with row.blaming("accelerator"):
        cluster = load_cluster(
            f"{sizes['chips']}x{row.cells['accelerator']}",
            chips_per_node=row.whole("chips_per_node"),
            network_gbps=row.positive("scale_out_gbps"),
        )
    stack = _stack(row, notes, on_tpu=cluster.chip.kind == "tpu")
    with row.blaming("precision"):
        precisions_for(model, cluster.chip, stack, row.text("precision"))
    with row.blaming("kv_precision"):
        named = row.text("precision"), row.text("kv_precision")
        precisions = precisions_for(model, cluster.chip, stack, *named)
    with row.blaming("gpu_memory_utilization"):
        share = row.text("gpu_memory_utilization") or stack.utilization_on(cluster.chip.kind)
        utilization = parse_share(str(share).replace(",", "."), "it", "90% or 0.9", most=1)
    batch = sizes.get("max_batch", users or _LIFTED_BATCH)
    _, usual_tokens = stack.limits_on(cluster.chip.architecture, cluster.chip.memory_gib)
    with row.blaming("tp"):
        pp, ep = sizes.get("pp", 1), sizes.get("ep", 1)
        layout = ReplicaLayout(tp=sizes.get("tp", max(cluster.chips // pp, 1)), pp=pp, ep=ep)
        replica = Replica(
            model=model,
            cluster=cluster,
            layout=layout,
            precisions=precisions,
            stack=stack,
            max_batch=batch,
            max_batch_tokens=sizes.get("max_batch_tokens", max(usual_tokens, batch)),
            memory_utilization=utilization,
        )
    if (users or 1) * (sizes["input_tokens"] // replica.max_batch_tokens) > _MAX_CHUNKS:
        raise row.fault("input_tokens", f"its prompts take over {_MAX_CHUNKS:,} steps. Check it.")
    return Benchmark(
        replica=replica,
        input_tokens=sizes["input_tokens"],
        output_tokens=sizes["output_tokens"],
        load=load,
        concurrency=users,
    )


def _check_lengths(row: Row, model: ModelSpec, inputs: int, outputs: int) -> None:
    lengths = lengths_of(model)
    if not lengths.writes and outputs > 1:
        raise row.fault("output_tokens", f"{model.name} writes no text. Give 1, for its answer.")
    if not lengths.reads_text and inputs != lengths.fixed_tokens:
        fixed = lengths.fixed_tokens
        raise row.fault("input_tokens", f"{model.name} reads {fixed} positions. Give that.")


def _stack(row: Row, notes: list[str], *, on_tpu: bool) -> ServingStack:
    given, year = row.text("framework") or "vllm", year_of(row)
    name = serving_stack_name(given)
    if name is None or (on_tpu and not find_serving_stack(name).runs_on_tpu):
        if given.lower() != "other":
            near = "" if name else suggestion(given, serving_stack_names())
            notes.append(f"{given} is priced as {GENERIC} in its year.{near}")
        name = GENERIC
    return find_serving_stack(name) if year is None else serving_stack_of_year(name, year)
