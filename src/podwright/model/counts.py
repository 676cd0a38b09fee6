"""Parameters, cache bytes and FLOPs of a whole model, summed from its operations."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from podwright.base.columns import Column
from podwright.model.adapters import Lora, adapter_weights, copied_weights
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Computation,
    Contraction,
    Lookup,
    Scan,
    Sharding,
    carried_bytes,
)
from podwright.model.spec import ModelSpec, Part
from podwright.model.towers import Unit, unit_operations, unit_runs, whole_passes


def parameters(model: ModelSpec) -> int:
    return round(sum(repeats * float(op.weights) for repeats, op in _computations(model)))


def active_parameters(model: ModelSpec) -> int:
    """All parameters but the routed experts that one token does not visit."""
    return round(
        sum(
            repeats * float(op.weights) * (op.active_share if isinstance(op, Contraction) else 1)
            for repeats, op in _computations(model)
        )
    )


def trainable_parameters(model: ModelSpec, lora: Lora | None) -> int:
    if lora is None:
        return parameters(model)
    return round(
        sum(
            repeats * float(adapter_weights(op, lora, model) + copied_weights(op, lora))
            for repeats, op in _computations(model)
        )
    )


def weights_by_part(model: ModelSpec) -> Counter[Part]:
    """Of the matrices and tables that can be narrow."""
    found = Counter[Part]()
    for repeats, op in _computations(model):
        if isinstance(op, Contraction) and op.part:
            found[op.part] += round(repeats * float(replace(op, bias=False).weights))
        elif isinstance(op, Lookup):
            found["embedding"] += round(repeats * float(op.weights))
    return +found


def kv_bytes_per_token(model: ModelSpec) -> int | None:
    """At 16 bits, in a context shorter than any window, and without an indexer's keys."""
    return _cached_bytes(
        model, lambda core: 0 if core.indexes else core.cached_per_token + core.pooled_per_token
    )


def reread_bytes_per_token(model: ModelSpec) -> int | None:
    """Of a token's cache at 16 bits, what every later token reads, however far on."""

    def elements(core: AttentionCore) -> Column:
        is_cut = core.cache_window or core.indexes or core.chooses_keys or core.narrow_cache
        return 0 if is_cut else core.cached_per_token

    return _cached_bytes(model, elements)


def source_bytes_per_token(model: ModelSpec) -> int | None:
    """What cross-attention caches for each position of the source, at 16 bits."""
    return _cached_bytes(model, lambda core: core.cached_per_source_token)


def state_bytes(model: ModelSpec) -> int | None:
    """What recurrent layers keep for any one sequence: scans in fp32, the rest in 16 bits."""
    sizes = (repeats * carried_bytes(op, 2) for repeats, op in _computations(model))
    return round(sum(sizes)) or None


def forward_flops(model: ModelSpec, seq_len: int) -> float:
    """Of one sequence: matmuls, scans, and attention over the pairs that the mask leaves."""
    return sum(
        repeats * float(op.flops)
        for repeats, op in _computations(model, seq_len)
        if isinstance(op, Contraction | AttentionCore | Scan)
    )


def training_flops(model: ModelSpec, seq_len: int, lora: Lora | None) -> float:
    """Backward costs twice the forward pass, and half of that is for the weights' gradients."""
    total = 3 * forward_flops(model, seq_len)
    for repeats, op in _computations(model, seq_len) if lora else ():
        if isinstance(op, Contraction):
            frozen_flops = 0 if copied_weights(op, lora) else op.flops
            total += repeats * float(6 * op.rows * adapter_weights(op, lora, model) - frozen_flops)
    return total


def _cached_bytes(model: ModelSpec, elements: Callable[[AttentionCore], Column]) -> int | None:
    cores = ((repeats, op) for repeats, op in _computations(model) if isinstance(op, AttentionCore))
    return round(2 * sum(repeats * float(elements(op)) for repeats, op in cores)) or None


def _computations(model: ModelSpec, seq_len: int = 1) -> Iterator[tuple[int, Computation]]:
    runs, counts = whole_passes(model, 1, seq_len), Counter[Unit]()
    for unit, repeats in unit_runs(model):
        counts[unit] += repeats
    for unit, repeats in counts.items():
        for op in unit_operations(model, unit, runs, Sharding()):
            if not isinstance(op, Collective):
                yield repeats, op
