"""Scores, and what a calibration changed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from podwright.profile.machine import LOCAL
from podwright.report.text import digits, labelled, listing, printable, seconds, under
from podwright.training.measured.validated import Calibrated, Validation

_SHOWN = 8
_EVERY_ROW_UP_TO = 30
SCORE_NAMES = {
    "step_time_error_dense_gpu": "Step time error, dense on GPUs",
    "step_time_error_moe_gpu": "Step time error, MoE on GPUs",
    "step_time_error_tpu": "Step time error, TPUs",
    "step_time_error_finetuning": "Step time error, fine-tuning",
    "peak_memory_error": "Peak memory error",
    "ran_called_fitting": "Runs that ran, called fitting",
    "oom_called_not_fitting": "Out-of-memory runs, called not fitting",
    "regret": "Regret of the chosen layout",
}
SERVING_SCORE_NAMES = {
    "throughput_error": "Throughput error",
    "ttft_error": "TTFT error, median",
    "tpot_error": "TPOT error",
}
_NAMES = SCORE_NAMES | SERVING_SCORE_NAMES
_SERVING_FIGURES = {
    "throughput_error": ("output_tokens_per_s", "tokens/s"),
    "ttft_error": ("ttft_ms", "TTFT ms"),
    "tpot_error": ("tpot_ms", "TPOT ms"),
}


def validation_report(result: Validation) -> Group:
    summary = result.summary
    serving = "throughput_error" in summary
    left_out = {
        "source left out": summary.get("source_left_out"),
        "framework left out": summary.get("framework_left_out"),
    }
    columns = {name: scores for name, scores in left_out.items() if scores}
    columns = {"fitted on all" if columns else "Podwright": summary} | columns
    parts: list[RenderableType] = [
        f"Predicted {summary['predicted']:,} of {summary['rows']:,} rows."
    ]
    if not serving:
        columns["40% MFU"] = summary["rule_of_thumb"]
    if any(summary.get(key) is not None for key in _NAMES):
        parts += ["", _scores(columns, summary["chips"])]
    if len(summary["by_source"]) > 1:
        parts += ["", (_serving_sources if serving else _sources)(summary["by_source"])]
    parts += ["", (_serving_rows if serving else _rows)(result.rows)]
    skipped = [row for row in result.rows if "skipped" in row]
    return Group(*parts, *_remarks(skipped, result.notes))


def calibration_report(result: Calibrated) -> Group:
    columns = {
        "before": result.before,
        "after, left out": result.left_out,
        "after, fitted": result.fitted,
    }
    changes = listing("largest changes", "for", "default", "now", left=2)
    for change in result.changes[:_SHOWN]:
        values = (f"{change[key]:.3g}" for key in ("default", "value"))
        changes.add_row(change["constant"], printable(change["scope"]), *values)
    return Group(
        printable(f"Calibrated on {result.runs} runs on {', '.join(result.chips)}."),
        "",
        _scores(columns, result.chips),
        "",
        changes if result.changes else "No constant moved.",
        "",
        "Left out: each run is predicted by a calibration that did not see it. Go by that column.",
        *_remarks(result.skipped, result.notes),
    )


def percent(share: float | None, sign: str = "") -> str:
    return "-" if share is None else f"{share:{sign}.1%}"


def _scores(columns: Mapping[str, Mapping[str, Any]], chips: Sequence[str]) -> Table:
    table = listing("", *columns, left=1)
    for key, name in _NAMES.items():
        if any(scores.get(key) is not None for scores in columns.values()):
            label = name.removesuffix(" on GPUs") if LOCAL in chips else name
            table.add_row(label, *(percent(scores.get(key)) for scores in columns.values()))
    return table


def _sources(sources: Mapping[str, Mapping[str, Any]]) -> Table:
    table = listing("source", "rows", "time error", "bias", "memory error", "wrong fits", left=1)
    for name, source in sources.items():
        table.add_row(
            printable(name),
            str(source["rows"]),
            percent(source["step_time_error"]),
            percent(source["step_time_bias"], "+"),
            percent(source["peak_memory_error"]),
            str(source["wrong_fits"] or "-"),
        )
    return table


def _shown(
    rows: Sequence[Mapping[str, Any]], errors: Sequence[str]
) -> tuple[list[Mapping[str, Any]], str]:
    shown = [row for row in rows if "predicted" in row]
    if len(shown) <= _EVERY_ROW_UP_TO:
        return shown, "row"
    shown.sort(key=lambda row: -max(abs(row[key] or 0) for key in errors))
    return shown[:_SHOWN], "worst rows (--json has all)"


def _rows(rows: Sequence[Mapping[str, Any]]) -> Table:
    shown, title = _shown(rows, ("step_time_error", "peak_memory_error"))
    table = listing(title, "step", "measured", "error", "GiB", "measured", "error", "fits", left=1)
    for row in shown:
        predicted, measured = row["predicted"], row["measured"]
        wrong = measured["fits"] not in (None, predicted["fits"])
        table.add_row(
            printable(row["id"]),
            seconds(predicted["step_time_s"]),
            seconds(measured["step_time_s"]) if measured["step_time_s"] else "-",
            percent(row["step_time_error"], "+"),
            f"{predicted['peak_memory_gib']:,.1f}",
            f"{measured['peak_memory_gib']:,.1f}" if measured["peak_memory_gib"] else "-",
            percent(row["peak_memory_error"], "+"),
            ("yes" if predicted["fits"] else "no") + ", wrong" * wrong,
        )
    return table


def _serving_sources(sources: Mapping[str, Mapping[str, Any]]) -> Table:
    table = listing("source", "rows", "throughput", "TTFT", "TPOT", left=1)
    for name, source in sources.items():
        errors = (percent(source[key]) for key in SERVING_SCORE_NAMES)
        table.add_row(printable(name), str(source["rows"]), *errors)
    return table


def _serving_rows(rows: Sequence[Mapping[str, Any]]) -> Table:
    shown, title = _shown(rows, tuple(_SERVING_FIGURES))
    headers = (header for _, name in _SERVING_FIGURES.values() for header in (name, "error"))
    table = listing(title, *headers, "fits", left=1)
    for row in shown:
        cells = []
        for error, (figure, _) in _SERVING_FIGURES.items():
            value = row["predicted"][figure]
            cells += ["-" if value is None else digits(value), percent(row[error], "+")]
        table.add_row(printable(row["id"]), *cells, "yes" if row["predicted"]["fits"] else "no")
    return table


def _remarks(
    skipped: Sequence[Mapping[str, str]], notes: Sequence[str]
) -> Iterator[RenderableType]:
    def named(row: Mapping[str, str]) -> str:
        why = row["skipped"]
        return why if why.startswith(row["id"]) else f"{row['id']}, {why}"

    lines = under("Skipped", map(named, skipped)) + under("Notes", notes)
    if lines:
        yield ""
        yield labelled(lines)
