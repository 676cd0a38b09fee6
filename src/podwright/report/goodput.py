"""A pod's goodput on one terminal screen."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.api.goodput import Goodput
from podwright.report.text import bar, labelled, listing, under

_BAR_CELLS = 24
NOTES = (
    "Goodput is the share of the pod in slices with all hosts up, if every job has one size.",
    "Static means fixed blocks that must be wholly healthy. That is harsher than the scheduler of "
    "`pod simulate`, which takes any healthy contiguous block.",
)


def goodput_report(goodput: Goodput) -> Group:
    notes = labelled(under("Notes  ", [*goodput.notes, *NOTES]))
    return Group(labelled(summary_rows(goodput)), "", _curve(goodput), "", notes)


def summary_rows(goodput: Goodput) -> list[tuple[str, Text | str]]:
    drawn = goodput.monte_carlo
    answer = Text.assemble(
        (f"{goodput.with_ocs:.1%} with optical switches, {goodput.static:.1%} static", "bold"),
        f", in {goodput.slice_chips:,}-chip slices",
    )
    return [
        ("Goodput", answer),
        ("", takeaway(goodput)),
        (
            "Pod",
            f"{goodput.chip}, {goodput.pod_chips:,} chips in {goodput.cubes:,} cubes · a host is "
            f"up {goodput.availability * 100:.10g}% of the time, a cube of {goodput.cube_hosts} "
            f"hosts {goodput.cube_availability:.1%}",
        ),
        (
            "Check",
            f"{drawn.trials:,} pods drawn host by host: {drawn.with_ocs:.2%} ± "
            f"{drawn.with_ocs_standard_error:.2%} and {drawn.static:.2%} ± "
            f"{drawn.static_standard_error:.2%} (standard errors)",
        ),
    ]


def takeaway(goodput: Goodput) -> str:
    if goodput.slice_chips <= goodput.cube_chips:
        return "A slice within one cube gains nothing from the switches."
    if goodput.slice_chips == goodput.pod_chips:
        return "A slice of the whole pod leaves no spare cube to switch in."
    if goodput.availability in (0, 1):
        return "Switches help only where some hosts are up and others are down."
    most = f" Whole slices fill at most {goodput.ceiling:.1%}." * (goodput.ceiling < 1)
    return f"Switches join any healthy cubes; a fixed block is lost with one host.{most}"


def _curve(goodput: Goodput) -> Table:
    table = listing("slice chips", "switches", "", "static", "")
    for size in goodput.curve:
        asked = size.slice_chips == goodput.slice_chips
        table.add_row(
            f"{'> ' * asked}{size.slice_chips:,}",
            f"{size.with_ocs:.1%}",
            bar(size.with_ocs, _BAR_CELLS, "blue"),
            f"{size.static:.1%}",
            bar(size.static, _BAR_CELLS, "magenta"),
            style="bold" if asked else None,
        )
    for column in table.columns[2::2]:
        column.justify = "left"
    return table
