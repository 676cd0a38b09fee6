"""A pod's circuits on one screen."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from podwright.api.wiring import Swap, WiredSlice, Wiring
from podwright.report.text import labelled, listing, under

_ARROWS_IN_A_WORD = 16  # a longer ring is cut, so that no line breaks inside a number


def wiring_report(wiring: Wiring) -> Group:
    blocks: list[RenderableType] = [labelled(summary_rows(wiring))]
    if wiring.circuits:
        blocks += ["", _patterns(wiring)]
    if wiring.swaps:
        lines = [line for swap in wiring.swaps for line in swap_lines(swap)]
        blocks += ["", labelled(under("Swaps ", lines))]
    if wiring.dead_switch:
        blocks += ["", _dead_switch(wiring)]
    return Group(*blocks, "", labelled(under("Notes ", notes_on(wiring))))


def summary_rows(wiring: Wiring) -> list[tuple[str, Text | str]]:
    pod = f"{wiring.chip}: {wiring.pod_cubes} cubes, {len(wiring.switches)} optical switches"
    if wiring.failed_hosts:
        pod += (
            f"; out of service: {_named('cube', wiring.failed_cubes)} "
            f"({_named('host', wiring.failed_hosts)})"
        )
    answer = (
        f"{wiring.circuits:,} circuits; cubes in use: {wiring.cubes_used}, "
        f"spare: {len(wiring.spare_cubes)}."
    )
    takeaway = "A slice smaller than a cube is a mesh on the cube's copper, and needs no switch."
    if wiring.dead_switch:
        worst = min(wiring.dead_switch, key=lambda each: each.kept_balanced)
        takeaway = (
            f"With one switch dead, {worst.slice} can keep {worst.kept_balanced:.1%} of its "
            "all-to-all rate."
        )
    return [
        ("Pod", pod),
        ("Answer", Text(answer, style="bold")),
        ("", takeaway),
        *under("Slices", map(_seat, wiring.slices)),
    ]


def _seat(wired: WiredSlice) -> str:
    mesh = "" if wired.corner is None else f", a mesh from chip {wired.corner}"
    return f"{wired.slice} on {_named('cube', wired.cubes)}{mesh}"


def _named(noun: str, numbers: tuple[int, ...]) -> str:
    """In the order given, with runs shortened: cubes 0, 2-4."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    words = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(words)}"


def _patterns(wiring: Wiring) -> Table:
    table = listing("switches", "axis", "circuits in each", left=3)
    for pattern in wiring.patterns:
        numbers = f"{pattern.first_switch}-{pattern.last_switch}"
        table.add_row(numbers, pattern.axis, _arrows(pattern.rings))
    return table


def _arrows(chains: Iterable[tuple[int, ...]]) -> str:
    return "  ".join(
        "→".join(map(str, chain[start : start + _ARROWS_IN_A_WORD + 1]))
        for chain in chains
        for start in range(0, len(chain) - 1, _ARROWS_IN_A_WORD)
    )


def swap_lines(swap: Swap) -> Iterator[str]:
    yield f"Cube {swap.spare} replaces cube {swap.cube}, with {swap.circuits_added} new circuits."
    for axis, removed in swap.removed.items():
        if removed:
            yield f"  {axis}: remove {_arrows(removed)}, add {_arrows(swap.added[axis])}"


def _dead_switch(wiring: Wiring) -> Table:
    table = listing("one z switch dead", "links lost", "even split", "balanced", "measured", left=1)
    for each in wiring.dead_switch:
        measured = "-"
        if rates := each.measured_gb_per_s:
            measured = f"{each.kept_measured:.1%} ({rates[0]} to {rates[1]} GB/s, {each.source})"
        kept = (f"{share:.1%}" for share in (each.kept_even_split, each.kept_balanced))
        table.add_row(each.slice, str(each.links_lost), *kept, measured)
    return table


def notes_on(wiring: Wiring) -> Iterator[str]:
    side = wiring.cube_side
    if wiring.circuits:
        yield (
            f"a→b joins cube a's + face to cube b's − face. An axis's switch number {side}i + j "
            "serves position (i, j) of those faces. --json lists every switch."
        )
        yield (
            "Shares are of the healthy all-to-all rate, over the shortest paths that are left: "
            "split evenly, or balanced away from busy links. No axis loses more than z."
        )
    yield "A cube with a failed host is out of service. Hosts count cube by cube, from 0."
    yield from wiring.notes
