"""Predicted against measured, as pictures and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from podwright.evidence.results import Validation
from podwright.report.charts.plots import Bar, Trace, band, bars, guide, log_axis
from podwright.report.charts.style import BLUE, PALETTE, figure, plain
from podwright.report.document import Cells, Chart, percent

Row = Mapping[str, Any]

_CLOSE = 0.1
_MOST_SOURCES_COLOURED = 7
_MOST_SOURCES_RANKED = 20


class Scored(NamedTuple):
    name: str
    key: str
    error: str
    unit: str


OF_TRAINING = (
    Scored("Step time", "step_time_s", "step_time_error", "s"),
    Scored("Peak memory", "peak_memory_gib", "peak_memory_error", "GiB"),
)
OF_SERVING = (
    Scored("Throughput", "output_tokens_per_s", "throughput_error", "tokens/s"),
    Scored("TTFT", "ttft_ms", "ttft_error", "ms"),
    Scored("TPOT", "tpot_ms", "tpot_error", "ms"),
)
OF_RL = (
    Scored("Step", "step_time_s", "rl_step_error", "s"),
    Scored("Generation", "generation_s", "generation_error", "s"),
    Scored("Update", "update_s", "update_error", "s"),
)
OF_DIFFUSION = (
    Scored("Latency", "latency_s", "latency_error", "s"),
    Scored("Step", "step_time_s", "diffusion_step_error", "s"),
    Scored("Memory", "peak_memory_gib", "peak_memory_error", "GiB"),
)
OF_CACHES = (
    Scored("Cache", "cache_tokens", "cache_error", "tokens"),
    Scored("Weights", "weights_gib", "weights_error", "GiB"),
)


def row_cells(row: Row, figures: Sequence[Scored]) -> Cells:
    predicted, measured = row.get("predicted", {}), row.get("measured", {})
    cells: Cells = {"Id": row["id"], "Source": row.get("source")}
    for name, key, error, unit in figures:
        cells[f"{name}, predicted ({unit})"] = predicted.get(key)
        cells[f"{name}, measured ({unit})"] = measured.get(key)
        cells[f"{name}, error (%)"] = percent(row.get(error))
    cells["Fits, predicted"] = predicted.get("fits")
    if figures is OF_TRAINING:
        cells["Fits, measured"] = measured.get("fits")
    return cells | {"Skipped": row.get("skipped")}


def score_charts(result: Validation, figures: Sequence[Scored], remark: str) -> Iterator[Chart]:
    measured = (row for row in result.rows if any(row.get(f.error) is not None for f in figures))
    sources = list(dict.fromkeys(row["source"] for row in measured))
    for each in figures:
        if rows := [row for row in result.rows if row.get(each.error) is not None]:
            yield _scatter(each, rows, sources, remark)
    first = figures[0]
    errors = {name: by[first.error] for name, by in result.summary["by_source"].items()}
    ranked = [Bar(name, 100 * e, f"{e:.1%}") for name, e in errors.items() if e is not None]
    ranked.sort(key=lambda bar: -bar.value)
    if len(ranked) > 1:
        worst, best = ranked[0], ranked[-1]
        cut = (
            f" These are the worst {_MOST_SOURCES_RANKED}."
            if len(ranked) > _MOST_SOURCES_RANKED
            else ""
        )
        yield Chart(
            f"{first.name} error by source",
            f"It runs from {best.words} for {best.name} to {worst.words} for {worst.name}.",
            bars(ranked[:_MOST_SOURCES_RANKED], "Error (%)"),
            (remark + cut).strip(),
        )


def _scatter(each: Scored, rows: Sequence[Row], sources: Sequence[str], remark: str) -> Chart:
    """`sources` are those of the whole page, so that each has one colour in every picture."""
    values = [row[side][each.key] for row in rows for side in ("measured", "predicted")]
    axis = log_axis(values, "{:,.7g}".format)
    ends = [10**end for end in axis["range"]]
    groups = {"runs": list(rows)}
    if 1 < len(sources) <= _MOST_SOURCES_COLOURED:
        groups = {name: [row for row in rows if row["source"] == name] for name in sources}
    close = sum(abs(row[each.error]) <= _CLOSE for row in rows)
    worst = max(rows, key=lambda row: abs(row[each.error]))
    return Chart(
        each.name,
        f"Within {_CLOSE:.0%}: {close:,} of {len(rows):,} runs; the furthest off is "
        f"{worst['id']}, by {worst[each.error]:+.1%}.",
        figure(
            band(
                ends, [(e * (1 - _CLOSE), e * (1 + _CLOSE)) for e in ends], f"within {_CLOSE:.0%}"
            ),
            guide(ends, ends, "exact"),
            *(
                _dots(each, name, group, colour if len(groups) > 1 else BLUE)
                for (name, group), colour in zip(groups.items(), cycle(PALETTE), strict=False)
                if group
            ),
            x=f"Measured ({each.unit})",
            y=f"Predicted ({each.unit})",
            height=440,
            xaxis=axis,
            yaxis=axis,
        ),
        remark,
    )


def _dots(each: Scored, name: str, rows: Sequence[Row], colour: str) -> Trace:
    return {
        "x": [row["measured"][each.key] for row in rows],
        "y": [row["predicted"][each.key] for row in rows],
        "name": plain(name),
        "mode": "markers",
        "marker": {"color": colour, "size": 8 if len(rows) < 100 else 5, "opacity": 0.65},
        "hovertext": [plain(f"{row['id']}: {row[each.error]:+.1%}") for row in rows],
        "hoverinfo": "text",
    }
