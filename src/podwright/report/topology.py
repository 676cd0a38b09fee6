"""A slice's topology on one screen."""

from collections.abc import Callable, Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.api.topology import SliceFigures, Topology
from podwright.report.text import digits, labelled, listing, seconds, under

_ROWS: dict[str, Callable[[SliceFigures], str]] = {
    "diameter, hops": lambda form: str(form.diameter),
    "mean hops": lambda form: f"{form.mean_hops:.4f}",
    "busiest link, pairs": lambda form: load(form.max_link_load),
    "  best routing": lambda form: load(form.best_link_load),
    "bisection, links": lambda form: f"{form.bisection_links:,} across {form.bisection_axis}",
    "  one way, GB/s": lambda form: digits(form.bisection_gb_per_s),
    "all-reduce": lambda form: seconds(form.all_reduce_s),
    "all-to-all": lambda form: seconds(form.all_to_all_s),
    "  GB/s a chip": lambda form: digits(form.all_to_all_gb_per_s),
}


def topology_report(topology: Topology) -> Group:
    question, answer = question_line(topology), answer_line(topology)
    if topology.chips == 1:
        return Group(labelled([("Slice", question), ("Answer", answer)]))
    head = labelled(
        [("Slice", question), ("Answer", Text(answer, style="bold")), ("", takeaway(topology))]
    )
    return Group(head, "", _table(topology), "", labelled(under("Notes ", notes_on(topology))))


def question_line(topology: Topology) -> str:
    return (
        f"{topology.chip}:{topology.slice}, a {topology.kind} of {topology.chips:,} "
        f"chip{'s' * (topology.chips > 1)} with links of {topology.link_gb_per_s:g} GB/s each way"
    )


def answer_line(topology: Topology) -> str:
    if topology.chips == 1:
        return "One chip sends nothing."
    return (
        f"Diameter {topology.diameter}, {topology.mean_hops:.2f} hops on average; all-to-all load "
        f"{load(topology.max_link_load)} on the busiest link."
    )


def load(pairs: float) -> str:
    return f"{pairs:,.2f}".removesuffix(".00")


def forms_of(topology: Topology) -> tuple[SliceFigures, ...]:
    return (topology.twist.regular, topology.twist.twisted) if topology.twist else (topology,)


def _routing_matters(topology: Topology) -> bool:
    return load(topology.max_link_load) != load(topology.best_link_load)


def takeaway(topology: Topology) -> str:
    if twist := topology.twist:
        measured = twist.measured_gain
        beside = f"; measured {measured.value:g}× ({measured.source})" if measured else ""
        return f"The twist makes an all-to-all ideally {twist.ideal_gain:.3f}× as fast{beside}."
    if _routing_matters(topology):
        return (
            "An even split crowds the middle of a mesh. Routing one axis after another lowers the "
            f"load to {load(topology.best_link_load)}, which is the best possible and sets the "
            "times."
        )
    return f"The links across the middle of {topology.bisection_axis} limit an all-to-all."


def _table(topology: Topology) -> Table:
    forms = forms_of(topology)
    table = listing("", *(form.slice for form in forms), left=1)
    for label, cell in _ROWS.items():
        if label != "  best routing" or _routing_matters(topology):
            table.add_row(label, *map(cell, forms))
    rates = [form.measured_all_to_all_gb_per_s for form in forms]
    for source in {rate.source for rate in rates if rate}:
        table.add_row(f"  measured ({source})", *(f"{r.value:g}" if r else "-" for r in rates))
    return table


def notes_on(topology: Topology) -> Iterator[str]:
    yield f"Times are the planner's, for {topology.size_bytes:,} bytes on each chip."
    yield "Load: each ordered pair of chips sends one unit, split evenly over its shortest paths."
    yield "Bisection: the narrowest cut that halves the chips straight across an axis."
    if topology.twist:
        yield "The twist doubles that cut, but the gain follows the load."
    if topology.wrapped_axes and topology.kind.endswith("mesh"):
        yield f"Only {' and '.join(topology.wrapped_axes)} wraps around."
