"""Predicted against measured, as a page."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from podwright.api.sources import measured_runs
from podwright.report.pages.citations import cited
from podwright.report.pages.columns import Cells, percent, table_of
from podwright.report.pages.page import Chart, KeyFigure, Page
from podwright.report.pages.plots import Bar, Trace, band, bars, guide, log_axis
from podwright.report.pages.style import BLUE, PALETTE, figure, plain
from podwright.report.validation import SCORE_NAMES, SERVING_SCORE_NAMES
from podwright.training.measured.validated import Validation

Row = Mapping[str, Any]

_CLOSE = 0.1
_MOST_SOURCES_COLOURED = 7
_MOST_SOURCES_RANKED = 20
_MOST_SKIPPED_NAMED = 10


class _Figure(NamedTuple):
    name: str
    key: str
    error: str
    unit: str


_OF_TRAINING = (
    _Figure("Step time", "step_time_s", "step_time_error", "s"),
    _Figure("Peak memory", "peak_memory_gib", "peak_memory_error", "GiB"),
)
_OF_SERVING = (
    _Figure("Throughput", "output_tokens_per_s", "throughput_error", "tokens/s"),
    _Figure("TTFT", "ttft_ms", "ttft_error", "ms"),
    _Figure("TPOT", "tpot_ms", "tpot_error", "ms"),
)


def validation_page(result: Validation) -> Page:
    summary, serving = result.summary, "throughput_error" in result.summary
    kinds, figures = (
        (["serving"], _OF_SERVING) if serving else (["training", "finetuning"], _OF_TRAINING)
    )
    names = SERVING_SCORE_NAMES if serving else SCORE_NAMES
    unseen = summary.get("source_left_out") or {}  # only the packaged runs, which were fitted
    scores = {key: unseen.get(key, summary.get(key)) for key in names}
    known = {key: score for key, score in scores.items() if score is not None}
    key_figures = [
        KeyFigure(names[key], f"{score:.1%}", _beside(summary, key)) for key, score in known.items()
    ]
    predicted = f"Predicted {summary['predicted']:,} of {summary['rows']:,} rows"
    skipped = [f"Skipped {row['id']}: {row['skipped']}" for row in result.rows if "skipped" in row]
    if (more := len(skipped) - _MOST_SKIPPED_NAMED) > 0:
        skipped[-more:] = [f"{more:,} more were skipped. The table says why."]
    how = "Each source is predicted by constants that were fitted without it." * bool(unseen)
    fitted = "The pictures and the table show the constants that ship, fitted on all these runs."
    sources = {kind: list(measured_runs(kind, summary["by_source"])) for kind in kinds}
    is_tuning = sources.get("finetuning") and not sources["training"]
    return Page(
        title=f"Predicted against measured: {'fine-tuning' if is_tuning else kinds[0]}",
        question=f"{predicted}, on {', '.join(summary['chips'])}",
        answer=_headline({names[key]: score for key, score in known.items()})
        if known
        else predicted,
        answer_range=how if known else "No row has a measurement to set against it.",
        key_figures=key_figures,
        warnings=skipped,
        draw=lambda: _charts(result, figures, fitted * bool(unseen)),
        table=table_of("Every run", (_cells(row, figures) for row in result.rows)),
        assumptions=[
            "A row's error is the predicted over the measured, less 1. In a score, each source "
            "counts alike.",
            *[fitted] * bool(unseen),
            *result.notes,
        ],
        sources=cited(each for of_kind in sources.values() for each in of_kind),
    )


def _headline(scores: Mapping[str, float]) -> str:
    """The first score, over all the kinds of run that have it, and not just the best of them."""
    name = next(iter(scores)).partition(",")[0]
    alike = sorted(score for label, score in scores.items() if label.startswith(name))
    ends = dict.fromkeys(f"{score:.1%}" for score in (alike[0], alike[-1]))
    return f"{name}: {' to '.join(ends)}" + ", by the kind of run" * (len(ends) > 1)


def _beside(summary: Row, key: str) -> str:
    others = {
        "fitted on all": summary if "source_left_out" in summary else {},
        "by the rule of 40% MFU": summary.get("rule_of_thumb", {}),
    }
    return "; ".join(
        f"{by[key]:.1%} {how}" for how, by in others.items() if by.get(key) is not None
    )


def _cells(row: Row, figures: Sequence[_Figure]) -> Cells:
    predicted, measured = row.get("predicted", {}), row.get("measured", {})
    cells: Cells = {"Id": row["id"], "Source": row.get("source")}
    for name, key, error, unit in figures:
        cells[f"{name}, predicted ({unit})"] = predicted.get(key)
        cells[f"{name}, measured ({unit})"] = measured.get(key)
        cells[f"{name}, error (%)"] = percent(row.get(error))
    cells["Fits, predicted"] = predicted.get("fits")
    if figures is _OF_TRAINING:
        cells["Fits, measured"] = measured.get("fits")
    return cells | {"Skipped": row.get("skipped")}


def _charts(result: Validation, figures: Sequence[_Figure], remark: str) -> Iterator[Chart]:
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
        cut = f" These are the worst {_MOST_SOURCES_RANKED}." * (len(ranked) > _MOST_SOURCES_RANKED)
        yield Chart(
            f"{first.name} error by source",
            f"It runs from {best.words} for {best.name} to {worst.words} for {worst.name}.",
            bars(ranked[:_MOST_SOURCES_RANKED], "Error (%)"),
            (remark + cut).strip(),
        )


def _scatter(each: _Figure, rows: Sequence[Row], sources: Sequence[str], remark: str) -> Chart:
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


def _dots(each: _Figure, name: str, rows: Sequence[Row], colour: str) -> Trace:
    return {
        "x": [row["measured"][each.key] for row in rows],
        "y": [row["predicted"][each.key] for row in rows],
        "name": plain(name),
        "mode": "markers",
        "marker": {"color": colour, "size": 8 if len(rows) < 100 else 5, "opacity": 0.65},
        "hovertext": [plain(f"{row['id']}: {row[each.error]:+.1%}") for row in rows],
        "hoverinfo": "text",
    }
