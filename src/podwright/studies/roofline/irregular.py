"""Work that the matrix units were not made for: pruned matrices, and a graph's messages.

Each chip runs it with other kernels. No timing stands behind those, so their times are bounds.
"""

import math
from dataclasses import dataclass, replace

from podwright.base.columns import Column
from podwright.base.errors import InputError
from podwright.base.units import ELEMENT_BYTES, MIB, Precision, parse_share
from podwright.kernels.device import Device
from podwright.kernels.of_operations import Matmul, Stream, stored_bytes
from podwright.profile.constants import packaged_constants
from podwright.studies.roofline.dims import Dims, read_dims
from podwright.studies.roofline.work import Step, Workload, check_elements

TWO_OF_FOUR = "2:4"
_POSITION_BYTES = 2 / 8  # of a kept weight among its four
_COLUMN_BYTES = 4  # of an index in compressed rows
_NODE_BYTES = 8  # of an edge's end, as PyTorch indexes
_BOUNDS = "These are lower bounds on the time: no {} was timed, and real ones are slower."


@dataclass(frozen=True, kw_only=True)
class Pruned(Matmul):
    """Only products with a kept weight count as work. Zeros that are multiplied are padding."""

    kept: float
    skips_zeros: bool = False

    @property
    def flops(self) -> Column:
        return super().flops * self.kept

    def time_s(
        self, device: Device, precision: Precision, weight_bytes: float | None = None
    ) -> Column:
        ran = Matmul(rows=self.rows, inner=self.inner, columns=self.columns, groups=self.groups)
        if not self.skips_zeros:
            return ran.time_s(device, precision)
        # Half the inner dimension is multiplied, and all of the input is still read.
        half = replace(ran, inner=self.inner / 2, overlap=0.5)
        return half.time_s(device, precision, ELEMENT_BYTES[precision] + _POSITION_BYTES)


@dataclass(frozen=True, kw_only=True)
class Rows(Stream):
    """Rows at scattered places. `mask_bytes` are its indices, and what whole lines add."""

    handling: float  # the vector units' FLOPs in the time that the chip takes to issue the rows

    def time_s(self, device: Device, precision: Precision) -> Column:
        moved = stored_bytes(self.operands, self.results, precision) + self.mask_bytes
        vector_flops = max(self.handling, float(self.flops))
        return device.kernel_s(vector_flops / device.vector_flops_per_s, moved)


def pruned(workload: Workload, sparsity: str | float) -> Workload:
    is_structured = "".join(str(sparsity).split()) == TWO_OF_FOUR
    zeros = 0.5 if is_structured else parse_share(sparsity, "--sparsity", "2:4 or 90%")
    if not zeros or not any(step.is_prunable for step in workload.steps):
        raise InputError(f"--sparsity {sparsity} prunes nothing of {workload.name}. Leave it out.")
    how = TWO_OF_FOUR if is_structured else f"by {zeros * 100:g}% without structure"
    return replace(
        workload,
        understood=f"{workload.understood}, its blocks' matrices pruned {how}",
        kept=1 - zeros,
        is_two_of_four=is_structured,
        notes=(_BOUNDS.format("sparse kernel"), *workload.notes),
    )


def graph_workload(dims: Dims | None) -> Workload:
    """Each node sums its neighbours' features, and a matrix and an activation follow."""
    if not dims:
        raise InputError("A graph needs its sizes. Write --dims nodes=1M,edges=16M,width=128.")
    sizes = read_dims(dims, ("nodes", "edges", "width"), {})
    nodes, edges, width = sizes["nodes"], sizes["edges"], sizes["width"]
    check_elements("The graph's largest tensor", max(nodes, edges, width) * width)
    return Workload(
        kind="graph",
        name="graph",
        understood=f"one message-passing layer, {nodes:,} nodes, {edges:,} edges, width {width:,}",
        sizes=sizes,
        steps=(
            Step("update", "matmul", Matmul(rows=nodes, inner=width, columns=width)),
            Step("activation", "elementwise", Stream(results=2 * nodes * width)),
        ),
        held_operands=(nodes + width) * width,
        held_results=(edges + nodes) * width,
        notes=(_BOUNDS.format("graph kernel"), "Edges join nodes at random, in no order."),
    )


def as_run(workload: Workload, device: Device, precision: Precision) -> tuple[Workload, str | None]:
    """With the kernels that this chip has for it, and those in words."""
    if workload.kind == "graph":
        return _messages(workload, device, precision)
    if workload.kept == 1:
        return workload, None
    steps, saved, ways = [], 0.0, dict[str, None]()
    for step in workload.steps:
        if step.is_prunable and isinstance(dense := step.work, Matmul):
            work, weight_bytes, way = _sparse(dense, workload, device, precision)
            weights = float(step.repeats * dense.groups * dense.inner * dense.columns)
            saved += weights * (1 - weight_bytes / ELEMENT_BYTES[precision])
            step, ways[way] = replace(step, work=work), None
        steps.append(step)
    held = workload.held_operands - saved
    return replace(workload, steps=tuple(steps), held_operands=held), ", or ".join(ways)


def _sparse(
    dense: Matmul, workload: Workload, device: Device, precision: Precision
) -> tuple[Pruned | Stream, float, str]:
    """The fastest kernel, and the bytes that it stores for each weight of the whole matrix."""
    chip, kept, size = device.chip, workload.kept, ELEMENT_BYTES[precision]
    whole = Pruned(kept=kept, **vars(dense))
    has_units = packaged_constants("roofline")["sparse_units"].value_for(chip.architecture)
    if workload.is_two_of_four and has_units and size < 4:
        way = "its sparse units skip the zeros"
        return replace(whole, skips_zeros=True), (size + _POSITION_BYTES) / 2, way
    if not chip.array_side and chip.memory_gb_per_s:  # a TPU's vector lanes cannot gather
        weights = dense.groups * dense.inner * dense.columns * kept
        rows = Stream(
            operands=dense.groups * dense.rows * dense.inner + weights,
            results=dense.groups * dense.rows * dense.columns,
            mask_bytes=(weights + dense.groups * (dense.columns + 1)) * _COLUMN_BYTES,
            flops=whole.flops,
        )
        if rows.time_s(device, precision) < whole.time_s(device, precision):
            return rows, kept * (size + _COLUMN_BYTES), "its vector units multiply compressed rows"
    return whole, size, "its matrix units multiply the zeros too"


def _messages(workload: Workload, device: Device, precision: Precision) -> tuple[Workload, str]:
    """A gather reads a row for each edge. A scatter reads one, adds to it and writes it back."""
    nodes, edges, width = (workload.sizes[name] for name in ("nodes", "edges", "width"))
    line, row_bytes = _of_tables("access_bytes"), float(stored_bytes(0, width, precision))
    fetched_bytes = math.ceil(row_bytes / line) * line
    # Features that fit on the chip are fetched once.
    is_cached = nodes * row_bytes <= (device.chip.onchip_mib or 0) * MIB
    fetched = min(nodes, edges) if is_cached else edges
    row_s, way = _row_s(device, width, 0 if is_cached else fetched_bytes / line)

    def rows(visits: int, flops: int) -> Rows:
        return Rows(
            results=(edges + visits * fetched) * width,
            mask_bytes=edges * _NODE_BYTES + visits * fetched * (fetched_bytes - row_bytes),
            flops=flops,
            handling=visits * edges * row_s * device.vector_flops_per_s,
        )

    gather = Step("gather", "lookup", rows(1, 0))
    scatter = Step("scatter-add", "sum", rows(2, edges * width))
    return replace(workload, steps=(gather, scatter, *workload.steps)), way


def _row_s(device: Device, width: int, lines: float) -> tuple[float, str]:
    """The least time for each row, whatever the bandwidth, and why. TPUs' are the recommender's."""
    chip, own = device.chip, packaged_constants("roofline")
    copies = math.ceil(width / _of_tables("benchmark_row_width")) * 1e-9
    if chip.sparse_cores and chip.sparse_core_tiles:
        tiles = chip.sparse_cores * chip.sparse_core_tiles
        way = f"each of its {tiles} SparseCore tiles copies one row at a time"
        return copies * _of_tables("sparsecore_row_ns") / tiles, way
    if chip.kind in ("tpu", "asic"):
        row_ns = _of_tables("tensorcore_row_ns", chip.architecture)
        return copies * row_ns, "its cores copy one row at a time"
    if chip.kind == "cpu":  # Little's law
        in_flight = device.units * own["lines_in_flight"].value
        way = f"its cores wait for {in_flight:,.0f} cache lines at a time"
        return lines * own["memory_latency_ns"].value * 1e-9 / in_flight, way
    return 0, "its threads hide the waits, which leaves the bandwidth"


def _of_tables(name: str, *keys: str) -> float:
    return packaged_constants("recommender")[name].value_for(*keys)
