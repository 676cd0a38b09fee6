"""A simulation of both kinds of pod on one terminal screen."""

from collections.abc import Callable, Iterator

from rich.console import Group
from rich.table import Table
from rich.text import Text

from podwright.api.simulation import Simulation
from podwright.base.units import SECONDS_PER_DAY
from podwright.pod.events import Account
from podwright.pod.outcome import Outcome, SizeWait
from podwright.report.text import count, digits, labelled, listing, under

ACCOUNT_NAMES: dict[Account, str] = {
    "useful": "useful work",
    "checkpoints": "checkpoints",
    "setup": "restore, reconfigure",
    "lost": "lost work",
    "idle_queued": "idle while jobs wait",
    "idle_empty": "idle, queue empty",
    "down": "hosts down",
}


def simulation_report(simulation: Simulation) -> Group:
    offered = f", of {simulation.offered_load:.1%} offered"
    head: list[tuple[str, Text | str]] = [
        ("Answer", Text.assemble((answer_line(simulation), "bold"), offered)),
        ("", takeaway(simulation)),
    ]
    details = Table.grid(padding=(0, 6))
    details.add_row(_accounts(simulation), _waits(simulation))
    foot = [
        *setting_rows(simulation),
        *under("Beware", simulation.warnings),
        *under("Notes", notes_on(simulation)),
    ]
    return Group(labelled(head), "", _measures(simulation), "", details, "", labelled(foot))


def answer_line(simulation: Simulation) -> str:
    return (
        f"{simulation.with_ocs.useful_work:.1%} useful work with optical switches, "
        f"{simulation.static.useful_work:.1%} static"
    )


def chips_in(size: SizeWait) -> str:
    upto = f" to {size.most_chips:,}" * (size.most_chips > size.least_chips)
    return f"{size.least_chips:,}{upto}"


def takeaway(simulation: Simulation) -> str:
    low, high = simulation.useful_work_gain_range
    gain = f"Switches change it by {simulation.useful_work_gain * 100:+.1f} points"
    if simulation.repeats > 1:
        gain += f" ({low * 100:+.1f} to {high * 100:+.1f} over {simulation.repeats} runs"
        gain += ", so no clear winner)" if low < 0 < high else ")"
    before, after = simulation.static.mean_wait_h, simulation.with_ocs.mean_wait_h
    return f"{gain}, and the mean wait from {hours(before)} to {hours(after)}."


def _measures(simulation: Simulation) -> Table:
    def ranged(value: float, extremes: tuple[float, float], form: Callable[[float], str]) -> str:
        low, high = map(form, extremes)
        return form(value) + f" ({low} to {high})" * (simulation.repeats > 1)

    def column(pod: Outcome) -> dict[str, str]:
        return {
            "utilization": ranged(pod.utilization, pod.utilization_range, "{:.1%}".format),
            "useful work": ranged(pod.useful_work, pod.useful_work_range, "{:.1%}".format),
            "mean wait": ranged(pod.mean_wait_h, pod.mean_wait_h_range, hours),
            "95% of jobs wait under": hours(pod.p95_wait_h),
            "lost chip-hours": ranged(
                pod.lost_work_chip_hours, pod.lost_work_chip_hours_range, count
            ),
            "jobs": f"{_mean(pod.jobs_finished)} done, {_mean(pod.jobs_interrupted)} interrupted",
        }

    title = "mean (lowest to highest run)" * (simulation.repeats > 1)
    table = listing(title, "switches", "static", left=3)
    static = column(simulation.static)
    for name, cell in column(simulation.with_ocs).items():
        table.add_row(name, cell, static[name])
    return table


def _accounts(simulation: Simulation) -> Table:
    table = listing("chip time", "switches", "static", left=1)
    for account, name in ACCOUNT_NAMES.items():
        pods = simulation.with_ocs, simulation.static
        table.add_row(name, *(f"{pod.chip_time_shares[account]:.2%}" for pod in pods))
    return table


def _waits(simulation: Simulation) -> Table:
    table = listing("mean wait by chips", "jobs", "switches", "static", left=1)
    sizes = zip(simulation.with_ocs.wait_by_size, simulation.static.wait_by_size, strict=True)
    for size, static in sizes:
        waits = hours(size.mean_wait_h), hours(static.mean_wait_h)
        table.add_row(chips_in(size), _mean(size.jobs), *waits)
    return table


def setting_rows(simulation: Simulation) -> Iterator[tuple[str, str]]:
    yield (
        "Pod   ",
        f"{simulation.chip}, {simulation.pod_chips:,} chips · {simulation.days:g} days from empty"
        f" · seed {simulation.seed} · {_mean(simulation.jobs)} jobs and "
        f"{_mean(simulation.host_failures)} host failures a run",
    )
    if simulation.load and simulation.mean_duration_s:
        yield (
            "Jobs",
            f"TPU v4's published mix, counting {simulation.shares} · assumed: load "
            f"{simulation.load * 100:g}%, mean duration {_time(simulation.mean_duration_s)}",
        )
    else:
        yield "Jobs", f"{simulation.jobs_file}, the same in every run"
    if simulation.host_failures_per_day:
        yield (
            "Hosts",
            f"{simulation.host_failures_per_day * 100:.3g}% fail a day · repairs take "
            f"{_time(simulation.repair_s)} · {simulation.availability * 100:.5g}% available",
        )
    else:
        yield "Hosts", "never fail"
    interval_s = simulation.checkpoint_interval_s
    when = f"every {_time(interval_s)}" if interval_s else "at Daly's interval"
    yield (
        "Costs",
        f"checkpoint {_time(simulation.checkpoint_s)} {when} · restore "
        f"{_time(simulation.restore_s)} · reconfigure {_time(simulation.reconfigure_s)}",
    )


def notes_on(simulation: Simulation) -> Iterator[str]:
    yield from simulation.notes
    if simulation.shares == "slices":
        yield (
            "The gap turns on the largest slices and on repairs, and neither is well known: try "
            "--shares chips and --availability 99.9%."
        )
    yield (
        f"The static pod is a {simulation.static_shape} torus, and a job takes any healthy "
        "contiguous block of it. Such a block has no twist and seldom wraps around; that is not "
        "priced."
    )
    if simulation.reshaped:
        pairs = ", ".join(f"{shape} as {block}" for shape, block in simulation.reshaped.items())
        yield f"It cannot hold some shapes, and runs them at no penalty: {pairs}."


def _mean(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def hours(value_h: float) -> str:
    return f"{digits(value_h)} h"


def _time(value_s: float) -> str:
    for unit, size_s in (("d", SECONDS_PER_DAY), ("h", 3600), ("min", 60)):
        if value_s >= 2 * size_s:
            return f"{value_s / size_s:,.4g} {unit}"
    return f"{value_s:g} s"
