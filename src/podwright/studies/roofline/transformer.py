"""The kernels of a model's forward pass or of one decode step, whole on one chip."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from podwright.kernels.of_operations import Attend, Matmul, Recur, stream_of, visited_matmul
from podwright.model.adapters import is_quantized
from podwright.model.attention import keys_per_query
from podwright.model.counts import parameters
from podwright.model.inputs import inputs_in_words, length_notes
from podwright.model.operations import (
    AttentionCore,
    Collective,
    Computation,
    Contraction,
    Elementwise,
    Lookup,
    Pass,
    Scan,
    Sharding,
)
from podwright.model.spec import Experts, ModelSpec
from podwright.model.towers import unit_operations, units, whole_passes
from podwright.profile.releases import GENERIC
from podwright.profile.stack import find_stack
from podwright.studies.roofline.work import Fusion, Kind, Step, Workload
from podwright.training.cost.eager import fusing

_IN_AN_ENGINE = (
    "`podwright serving` gives a longer step: it prices the same kernels, and adds sampling and "
    "what real engines lose against them."
)


def model_workload(model: ModelSpec, seq_len: int, batch: int, *, decode: bool) -> Workload:
    runs = whole_passes(model, batch, seq_len)
    if decode:
        runs[-1] = replace(runs[-1], query_len=1, decoding=True)
    ops = list(_computations(model, runs, decode))
    steps = _merged([_step(op, repeats, decode) for op, repeats in ops])
    attention = tuple(step for step in steps if step.kind == "attention")
    standard = tuple(
        replace(step, work=Attend(step.work.core, "standard"))
        for step in steps
        if isinstance(step.work, Attend)
    )
    elementwise = tuple(step for step in steps if step.kind == "elementwise")
    eager = _merged([_eager(op, repeats) for op, repeats in ops if isinstance(op, Elementwise)])
    cache = sum(repeats * _cached(op) for op, repeats in ops if decode)
    fusions = (
        Fusion("flash attention", attention, standard),
        Fusion("element-wise chains", elementwise, eager),
    )
    sequences = f"{inputs_in_words(model, batch, seq_len)} tokens"
    return Workload(
        kind="model",
        name=model.name,
        understood=f"{'one decode step' if decode else 'forward pass'}, {sequences}",
        sizes={"seq_len": seq_len, "batch": batch, "query_len": int(runs[-1].query_len)},
        steps=steps,
        held_operands=parameters(model) + float(cache),
        held_results=max(float(op.output) for op, _ in ops),
        fusions=tuple(fusion for fusion in fusions if fusion.fused),
        notes=(*_notes(model, seq_len), *([_IN_AN_ENGINE] if decode else [])),
    )


def _computations(
    model: ModelSpec, runs: list[Pass], decode: bool
) -> Iterator[tuple[Computation, int]]:
    """A decode step runs the last tower alone."""
    last = len(runs) - 1
    for placed, repeats in Counter(placed for unit in units(model) for placed in unit).items():
        if decode and placed.tower < last:
            continue
        for op in unit_operations(model, (placed,), runs, Sharding()):
            if isinstance(op, Collective) or not op.output:
                continue
            if not decode:
                tower = "vision " if model.images else "encoder "
                yield from _turn_by_turn(_named(op, tower * (placed.tower < last)), repeats)
            elif op.name not in ("loss", "dropout"):
                yield _without_dropout(op), repeats


def _named(op: Computation, tower: str) -> Computation:
    """So that the rows of two towers, and of convolutions, can be told apart."""
    if isinstance(op, Contraction) and op.name == "convolution":
        channels = f"{op.inner / op.taps:.0f}→{op.columns:.0f}"
        return replace(
            op, name=f"{tower}conv {channels}" + (f", {op.taps} taps" if op.taps > 1 else "")
        )
    return replace(op, name=tower + op.name)


def _turn_by_turn(op: Computation, repeats: int) -> Iterator[tuple[Computation, int]]:
    """A recurrence is a small kernel, once for each token."""
    if isinstance(op, Contraction):
        yield replace(op, rows=op.rows / op.steps), repeats * int(op.steps)
    elif isinstance(op, Elementwise):
        turn = replace(op, read=op.read / op.steps, output=op.output / op.steps)
        yield turn, repeats * int(op.steps)
    else:
        yield op, repeats


def _cached(op: Computation) -> float:
    if isinstance(op, AttentionCore):
        each = op.cached_per_token + op.cached_per_source_token
        return float(op.sequences * op.keys_per_query * each)
    return float(op.sequences * op.state) if isinstance(op, Scan) else 0


def _without_dropout(op: Computation) -> Computation:
    if isinstance(op, AttentionCore):
        return replace(op, dropout=False)
    return replace(op, dropout_mask=0) if isinstance(op, Elementwise) else op


def _step(op: Computation, repeats: int, decode: bool) -> Step:
    match op:
        case Contraction():
            kind: Kind = "convolution" if op.taps > 1 else "matmul"
            return Step(op.name, kind, _matmul(op), repeats, is_prunable=is_quantized(op))
        case AttentionCore():
            run = Pass(sequences=1, query_len=op.query_len, context_len=op.key_len)
            local = op.name != "cross-attention" and op.keys_per_query < keys_per_query(run, None)
            # A table of biases takes no time, so the layer that holds it is like the others.
            work = Attend(replace(op, weights=0), "paged" if decode else "native")
            return Step(op.name + (" (masked)" if local else ""), "attention", work, repeats)
        case Scan():
            return Step(op.name, "scan", Recur(op), repeats)
        case Elementwise():
            return Step(op.name, "elementwise", stream_of(op), repeats)
        case Lookup():
            return Step(op.name, "lookup", stream_of(op), repeats)


def _matmul(op: Contraction) -> Matmul:
    """Rounded, so that equal kernels are one row of the table."""
    ran = visited_matmul(op)
    return replace(ran, rows=round(float(ran.rows), 9), groups=round(float(ran.groups), 9))


def _eager(op: Elementwise, repeats: int) -> Step:
    apart, fused = fusing(op, replace(find_stack(GENERIC), fused=(), compile=False)), stream_of(op)
    work = replace(fused, results=fused.results * apart.traffic, kernels=apart.kernels)
    return Step(op.name, "elementwise", work, repeats)


def _merged(steps: list[Step]) -> tuple[Step, ...]:
    repeats: Counter[Step] = Counter()
    for step in steps:
        repeats[replace(step, repeats=1)] += step.repeats
    return tuple(replace(step, repeats=count) for step, count in repeats.items())


def _notes(model: ModelSpec, seq_len: int) -> Iterator[str]:
    yield from model.notes
    yield from length_notes(model, seq_len)
    if any(isinstance(mixer, Experts) for mixer in model.mixers):
        yield "Tokens choose experts evenly at random, and only the experts chosen are read."
