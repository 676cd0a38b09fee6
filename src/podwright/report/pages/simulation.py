"""A simulation of both kinds of pod, as a page."""

from collections.abc import Iterator

from podwright.api.simulation import Simulation
from podwright.api.sources import pod_defaults
from podwright.pod.events import Account
from podwright.pod.outcome import Outcome
from podwright.report.pages.citations import TPU_V4_PAPER, cited
from podwright.report.pages.columns import Cells, table_of, with_range
from podwright.report.pages.page import Chart, Page
from podwright.report.pages.plots import Series, percents, side_by_side, stacks
from podwright.report.pages.screen_rows import by_label, ranged, sentences
from podwright.report.pages.style import BLUE, FAINT, GREEN, INK, ORANGE, PINK, RED
from podwright.report.simulation import (
    ACCOUNT_NAMES,
    answer_line,
    chips_in,
    hours,
    notes_on,
    setting_rows,
    takeaway,
)

_COLOURS: dict[Account, str] = {
    "useful": BLUE,
    "checkpoints": GREEN,
    "setup": PINK,
    "lost": RED,
    "idle_queued": ORANGE,
    "idle_empty": FAINT,
    "down": INK,
}


def simulation_page(s: Simulation) -> Page:
    pods, share = _pods(s), "{:.1%}".format
    ranges = [f"A range is the lowest to the highest of {s.repeats} runs."] * (s.repeats > 1)
    return Page(
        title=f"Jobs and failures on a pod of {s.chip}",
        question=f"{by_label(setting_rows(s))['Pod'][0]} · {s.offered_load:.1%} offered",
        answer=answer_line(s),
        answer_range=takeaway(s),
        key_figures=[
            *(
                ranged(f"Useful work, {name}", pod.useful_work, pod.useful_work_range, share)
                for name, pod in pods.items()
            ),
            *(
                ranged(f"Mean wait, {name}", pod.mean_wait_h, pod.mean_wait_h_range, hours)
                for name, pod in pods.items()
            ),
        ],
        warnings=s.warnings,
        draw=lambda: _charts(s),
        table=table_of("The two pods", ({"Pod": name} | _cells(pod) for name, pod in pods.items())),
        assumptions=[*sentences(setting_rows(s))[1:], *ranges, *notes_on(s)],
        sources=[TPU_V4_PAPER, *cited(pod_defaults())],
    )


def _pods(s: Simulation) -> dict[str, Outcome]:
    return {"switches": s.with_ocs, "static": s.static}


def _cells(pod: Outcome) -> Cells:
    return {
        **with_range("Useful work", "%", pod.useful_work, pod.useful_work_range, 100),
        **with_range("Utilization", "%", pod.utilization, pod.utilization_range, 100),
        **with_range("Mean wait", "h", pod.mean_wait_h, pod.mean_wait_h_range),
        "Wait at p95 (h)": pod.p95_wait_h,
        "Lost work (chip-hours)": pod.lost_work_chip_hours,
        "Jobs done": pod.jobs_finished,
        "Jobs interrupted": pod.jobs_interrupted,
    }


def _charts(s: Simulation) -> Iterator[Chart]:
    pods = _pods(s)
    parts = [
        Series(
            name, percents(p.chip_time_shares[account] for p in pods.values()), _COLOURS[account]
        )
        for account, name in ACCOUNT_NAMES.items()
    ]
    switched, static = (pod.chip_time_shares["idle_queued"] for pod in pods.values())
    yield Chart(
        "Where the chips' time goes",
        f"Chips stand idle while jobs wait for {switched:.1%} of the time with switches, and "
        f"{static:.1%} on the static pod.",
        stacks(list(pods), parts, "Share of the pod's chip time (%)", "%"),
    )
    waits_h = {name: [size.mean_wait_h for size in pod.wait_by_size] for name, pod in pods.items()}
    sizes = [f"{chips_in(size)} chips" for size in s.static.wait_by_size]
    series = [
        Series(name, values, colour, list(map(hours, values)))
        for (name, values), colour in zip(waits_h.items(), (BLUE, ORANGE), strict=True)
    ]
    yield Chart(
        "Waiting, by the size of the job",
        f"The largest jobs, of {sizes[-1]}, wait {hours(waits_h['switches'][-1])} with switches "
        f"and {hours(waits_h['static'][-1])} without.",
        side_by_side(sizes, series, "Mean wait in the queue (hours)", "h"),
    )
