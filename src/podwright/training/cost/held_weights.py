"""The weights that each pipeline rank holds, and over which ranks ZeRO shards them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats, Ints
from podwright.model.adapters import copied_weights
from podwright.model.operations import Collective, Computation, Contraction, Lookup, Operation
from podwright.network.fabric import Fabric
from podwright.network.groups import Group, group_at
from podwright.training.cost.charges import runs_narrow
from podwright.training.cost.schedules import copies
from podwright.training.cost.sharding import expert_tp
from podwright.training.cost.stages import Ranks, pipeline_ranks
from podwright.training.job import Job
from podwright.training.layout import Layouts

Layers = Sequence[Sequence[Operation]]


class Part(NamedTuple):
    """The dense or the routed parameters, which are sharded over different ranks."""

    elements: Floats  # [layer, row]: those that are trained, on one chip before ZeRO
    frozen_bytes: Floats  # the others
    gathered_frozen_bytes: Floats  # as ZeRO-3 sends those: no wider than the run's precision
    shards: Ints
    shard_group: Group
    replica_group: Group


@dataclass(frozen=True, kw_only=True)
class Weights:
    """Counts of parameters on one chip. The fields are [layer, row], the sums [rank, row]."""

    ranks: Ranks
    parts: list[Part]
    narrow: Floats  # the trained ones of 8-bit matmuls
    largest_matrix: Floats
    beside_adapters: Floats  # the trained ones that are no adapters, under LoRA
    table: Floats  # [row]: the trained ones of the embedding's table
    tied: Column  # [row]: the trained ones of a head's own copy of the embedding

    def on_rank(self, per_layer: Column) -> Floats:
        total: Floats = np.einsum("lkr,lr->kr", self.ranks.held, per_layer)
        return total

    @cached_property
    def whole(self) -> Floats:
        return self.on_rank(sum(part.elements for part in self.parts))

    @cached_property
    def sharded(self) -> Floats:
        return self.on_rank(sum(part.elements / part.shards for part in self.parts))


def held_weights(job: Job, rows: Layouts, layers: Layers, fabric: Fabric) -> Weights:
    tied = _tied_copy(layers[-1], job, rows)

    def narrow(op: Computation) -> Column:
        return op.weights * (isinstance(op, Contraction) and runs_narrow(op, job))

    def table(op: Computation) -> Column:
        return job.trained_weights(op) if isinstance(op, Lookup) and op.name == "tokens" else 0

    return Weights(
        ranks=pipeline_ranks(job, rows),
        parts=_parts(job, rows, layers, tied, fabric),
        narrow=by_layer(layers, rows, narrow) * (not job.lora),
        largest_matrix=_largest_matrix(layers, rows),
        beside_adapters=by_layer(layers, rows, lambda op: copied_weights(op, job.lora)),
        table=by_layer(layers[:1], rows, table)[0],
        tied=tied * (not job.lora),
    )


def by_layer(layers: Layers, rows: Layouts, amount: Callable[[Computation], Column]) -> Floats:
    """[layer, row]: a sum over each layer's operations."""
    total = np.zeros((len(layers), len(rows)))
    for layer, ops in enumerate(layers):
        for op in ops:
            if not isinstance(op, Collective):
                total[layer] += amount(op)
    return total


def module_count(ops: Sequence[Operation], job: Job) -> Column:
    """The modules that hold a layer's weights. An adapter is two, and a looped expert its own."""

    def of(op: Computation) -> Column:
        if not isinstance(op, Contraction):
            return bool(np.count_nonzero(op.weights))
        each = len(op.matrices) + 2 * len(job.adapters_on(op))
        return each * (1 if job.stack.grouped_experts else op.groups)

    return sum(of(op) for op in ops if not isinstance(op, Collective))


def _largest_matrix(layers: Layers, rows: Layouts) -> Floats:
    elements = np.zeros((len(layers), len(rows)))
    for layer, ops in enumerate(layers):
        for op in ops:
            if not isinstance(op, Collective):
                matrices = len(op.matrices) if isinstance(op, Contraction) else 1
                elements[layer] = np.maximum(elements[layer], op.weights / matrices)
    return elements


def _is_routed(op: Operation) -> bool:
    return isinstance(op, Contraction) and op.role == "expert"


def _tied_copy(head: Sequence[Operation], job: Job, rows: Layouts) -> Column:
    """A tied head needs its own copy of the table, unless it shares a rank with the embedding.

    Under FSDP it does even then, as each stage is sharded on its own.
    """
    table = sum(op.inner * op.columns for op in head if isinstance(op, Contraction) and op.tied)
    return np.where((rows.pp > 1) & (~rows.runs("dualpipe") | job.stack.always_fsdp), table, 0.0)


def _parts(job: Job, rows: Layouts, layers: Layers, tied: Column, fabric: Fabric) -> list[Part]:
    stage_chips = rows.tp * rows.cp * rows.dp
    wide_bytes = wide_frozen_bytes(job, rows)

    def frozen(own: Layers, each_bytes: Column, tied: Column) -> Floats:
        def stored_bytes(op: Computation) -> Column:
            return op.weights * ((job.quantizes(op) and job.quantized_bytes) or each_bytes)

        if not job.lora:
            return np.zeros((len(own), len(rows)))
        total = by_layer(own, rows, stored_bytes)
        total[-1] += tied * each_bytes
        return total

    def part(owners: Ints, *, routed: bool) -> Part:
        """`owners` consecutive ranks hold one copy between them, and ZeRO shards across copies."""
        own = [[op for op in ops if _is_routed(op) == routed] for ops in layers]
        elements = by_layer(own, rows, job.trained_weights)
        table = tied * (not routed)
        elements[-1] += table * (not job.lora)
        span = rows.fsdp_group * rows.tp
        shards = np.where(rows.zero > 0, span // np.gcd(span, owners), 1)
        replicas = stage_chips // (owners * shards) * copies(rows)
        return Part(
            elements,
            frozen(own, wide_bytes, table),
            frozen(own, np.minimum(wide_bytes, job.activation_bytes), table),
            shards,
            group_at(fabric, stride=owners, ranks=shards, placement=rows.placement),
            group_at(fabric, stride=owners * shards, ranks=replicas, placement=rows.placement),
        )

    parts = [part(rows.tp, routed=False)]
    if job.experts:
        parts.append(part(rows.ep * expert_tp(job, rows), routed=True))
    return parts


def wide_frozen_bytes(job: Job, rows: Layouts) -> Column:
    """PEFT's prepare_model_for_kbit_training casts them to fp32. ZeRO-3 needs a single format."""
    prepared = (job.uses_bitsandbytes and job.stack.widens_ends) & (rows.zero < 3)
    cast = job.stack.deepspeed_zero & (rows.zero > 0)  # it casts the whole model
    return np.where(cast, job.activation_bytes, np.where(prepared, 4, job.frozen_bytes))
