"""A roofline on the terminal: who wins and why, then the operations, tiles and fusions."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from podwright.api.roofline import Roofline
from podwright.report.roofline_tables import (
    amount,
    chips_table,
    fusion_tables,
    operation_tables,
    percent,
    tiling_tables,
)
from podwright.report.text import digits, labelled, printable, under
from podwright.studies.roofline.costs import ChipCost
from podwright.studies.roofline.leads import Lead
from podwright.studies.roofline.trust import KernelTrust

_NOTABLE_PADDING = 0.2
_BINDS = {"compute": "Compute binds", "memory": "Memory binds", "launch": "Kernel launches bind"}
_TRUST = {
    "related": "untested in this precision; efficiencies come from related measurements.",
    "untested": "no timings of a like chip; with the GPUs' mean efficiencies, times are rough.",
}
_KEY = (
    "Rows add up their repeats. By: the longest part is Compute, Memory or Launch. Pad: arithmetic "
    "lost to partial folds, tiles and waves; it costs under C. Ideal: at the peaks."
)
_TILE_KEY = "Tiles are rows×inner×columns; their traffic is over the bytes that the times assume."


def roofline_report(answer: Roofline) -> Group:
    costs = answer.chips
    question = ("Subject", f"{answer.subject}: {answer.understood}")
    parts: list[RenderableType] = [
        labelled([question, ("", ""), *answer_rows(answer)]),
        chips_table(costs),
        *operation_tables(costs),
        *tiling_tables(costs),
        *fusion_tables(costs),
        labelled([*_key(answer), *small_print(answer)]),
    ]
    return Group(*[line for part in parts for line in ("", part)][1:])


def answer_rows(answer: Roofline) -> Iterator[tuple[str, Text | str]]:
    if answer.fastest is None:
        yield "Answer", Text("No time can be given without a memory bandwidth.", "bold")
    else:
        best = answer.on(answer.fastest)
        verb = "is fastest, at" if answer.leads else "takes"
        headline = printable(f"{best.chip} {verb} {amount(best.time_s, 's')}")
        yield "Answer", Text(f"{headline}.", "bold")
        yield "", _standing(best)
        yield from under("Why", (_why(lead, best, answer.on(lead.over)) for lead in answer.leads))
    for cost in answer.chips:
        if cost.time_s is None and cost.ideal_s:
            yield "", f"{cost.chip} needs at least {amount(cost.ideal_s, 's')} for the arithmetic."
    if short := [cost for cost in answer.chips if cost.fits is False]:
        needs = " or ".join(
            f"{cost.chip} ({digits(cost.needed_gib)} of {digits(cost.memory_gib or 0)} GiB)"
            for cost in short
        )
        line = f"It does not fit {needs}. The times are as if it did."
        yield "Memory", Text(printable(line), "bold red")
    yield from under("Layout", _layouts(answer))


def _standing(cost: ChipCost) -> str:
    assert cost.bound
    assert cost.ridge_flops_per_byte
    share = cost.bound_shares[cost.bound]
    line = f"{_BINDS[cost.bound]} {'it' if share == 1 else f'{percent(share)} of that'}"
    if cost.bound == "compute" and (cost.padding_share or 0) >= _NOTABLE_PADDING:
        line += f", and {percent(cost.padding_share)} of the arithmetic is padding"
    elif cost.bound == "compute" and cost.flops_per_byte < cost.ridge_flops_per_byte:
        line += f", at {percent(cost.peak_share)} of the peak"
    return (
        f"{line}. It does {digits(cost.flops_per_byte)} FLOP/B, against a ridge of "
        f"{digits(cost.ridge_flops_per_byte)}."
    )


def _why(lead: Lead, best: ChipCost, other: ChipCost) -> str:
    if lead.bound == "compute":
        reason = (
            f"{digits(lead.peak_ratio)}× the peak rate, of which it reaches "
            f"{percent(best.peak_share)} against {percent(other.peak_share)}"
        )
        if (other.padding_share or 0) >= _NOTABLE_PADDING:
            reason += f"; {other.chip} loses {percent(other.padding_share)} to padding"
    elif lead.bound == "memory":
        reason = (
            f"{digits(lead.bandwidth_ratio)}× the bandwidth, of which it reaches "
            f"{percent(best.bandwidth_share)} against {percent(other.bandwidth_share)}"
        )
        if lead.bytes_ratio != 1:
            reason += f", with {digits(lead.bytes_ratio)}× the bytes"
    else:
        reason = "at this size, launching the kernels takes longer than their work"
    return f"{digits(lead.speedup)}× over {lead.over}: {reason}."


def _layouts(answer: Roofline) -> Iterator[str]:
    copied = [layout for layout in answer.layouts if layout.verdict == "copy"]
    for layout in copied:
        yield f"In {layout.step}, {layout.indices} needs a copy: {layout.reason}."
    costs = [f"{amount(cost.copy_s, 's')} on {cost.chip}" for cost in answer.chips if cost.copy_s]
    if copied and costs:
        yield f"Copies take {', '.join(costs)}, unless a compiler fuses them away."
    if answer.layouts and not copied:
        yield "No copy is needed: every tensor reshapes to matrices as it lies."
    if flipped := [layout.indices for layout in answer.layouts if layout.verdict == "transposed"]:
        yield f"The matmul takes {' and '.join(flipped)} transposed, which is free."


def _key(answer: Roofline) -> list[tuple[str, str]]:
    tiled = any(op.tiling for cost in answer.chips for op in cost.operations)
    return under("Key", [_KEY, _TILE_KEY] if tiled else [_KEY])


def small_print(answer: Roofline) -> list[tuple[str, str]]:
    timed = [cost.chip for cost in answer.chips if cost.time_s]
    by_words: dict[str, list[str]] = {}
    for chip in timed:
        by_words.setdefault(_trust(answer.trust[chip]), []).append(chip)
    trust = [f"{', '.join(chips)}: {words}" for words, chips in by_words.items()]
    if timed:
        trust.append("These are kernels timed alone; a real run adds the host and throttling.")
    return [
        ("Energy", " ".join(_energy(answer))),
        *under("Trust", trust),
        *under("Notes", answer.notes),
    ]


def _trust(trust: KernelTrust) -> str:
    if trust.level != "measured":
        return _TRUST[trust.level]
    errors = " and ".join(
        f"{error:.1%} on {trust.timings[table]:,} {table}"
        for table, error in trust.median_error.items()
    )
    return f"median error {errors} timings (fitted)."


def _energy(answer: Roofline) -> Iterator[str]:
    yield "The chip's rated power × time, without its host."
    for cost in answer.chips:
        if cost.power_basis == "measured":
            yield f"{cost.chip} has no rating; its measured mean stands in, which favours it."
    if unknown := [cost.chip for cost in answer.chips if cost.power_basis is None]:
        yield f"No power is known for {', '.join(unknown)}; a chip file can give tdp_w."
