"""Scores, and what a calibration changed."""

from collections.abc import Mapping, Sequence
from typing import Any

from podwright.base.notes import on_method
from podwright.base.words import listed, plural
from podwright.evidence.results import Calibrated, Validation
from podwright.profile.machine import LOCAL
from podwright.report.accuracy.charts import (
    OF_CACHES,
    OF_DIFFUSION,
    OF_RL,
    OF_SERVING,
    OF_TRAINING,
    Scored,
    row_cells,
    score_charts,
)
from podwright.report.document import (
    Document,
    KeyFigure,
    Listing,
    listing,
    table_of,
    under,
)
from podwright.report.sources import measured_runs
from podwright.report.text import (
    digits,
    printable,
    seconds,
)

_SHOWN = 8
_MOST_SKIPPED_NAMED = 3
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
    "step_time_inside": "Step time inside its 80% range",
    "peak_memory_inside": "Peak memory inside its 80% range",
}
_SERVING_SCORE_NAMES = {
    "throughput_error": "Throughput error",
    "ttft_error": "TTFT error, median",
    "tpot_error": "TPOT error",
    "cache_error": "Cache size error",
    "weights_error": "Weights' size error",
    "power_error": "Power error",
    "throughput_inside": "Throughput inside its 80% range",
    "ttft_inside": "TTFT inside its 80% range",
    "tpot_inside": "TPOT inside its 80% range",
    "cache_inside": "Cache size inside its 80% range",
}
_RL_SCORE_NAMES = {
    "rl_step_error": "Step time error",
    "generation_error": "Generation error",
    "logprob_error": "Log-probabilities' error",
    "update_error": "Update error",
    "sync_error": "Weight transfer error",
    "rl_step_inside": "Step time inside its 80% range",
    "generation_inside": "Generation inside its 80% range",
}
_DIFFUSION_SCORE_NAMES = {
    "latency_error": "Latency error",
    "diffusion_step_error": "Step time error",
    "rate_error": "Training's TFLOP/s error",
    "latency_inside": "Latency inside its 80% range",
}
_KINDS = {OF_SERVING: "serving", OF_CACHES: "serving", OF_RL: "rl", OF_DIFFUSION: "diffusion"}
_NAMES = _DIFFUSION_SCORE_NAMES | _RL_SCORE_NAMES | SCORE_NAMES | _SERVING_SCORE_NAMES
_STEP_TIMES = {key for key in SCORE_NAMES if key.startswith("step_time_error")}
_ERRORS = dict.fromkeys(_STEP_TIMES, "error in step time") | {
    "rl_step_error": "error in step time",
    "diffusion_step_error": "error in step time",
    "latency_error": "error in latency",
    "peak_memory_error": "error in peak memory",
    "throughput_error": "error in throughput",
    "ttft_error": "error in the first token's time",
    "tpot_error": "error in a token's time",
    "cache_error": "error in the cache's size",
}


def document(result: Validation) -> Document:
    summary = result.summary
    served = next((each for each in _KINDS if each[0].error in summary), ())
    kinds = [_KINDS[served]] if served else ["training", "finetuning"]
    unseen = summary.get("series_left_out") or {}  # of the packaged runs, which were fitted
    known = {
        key: score for key in _NAMES if (score := unseen.get(key, summary.get(key))) is not None
    }
    columns = {
        "fitted on all" if unseen else "Podwright": summary,
        "series left out": unseen,
        "40% MFU": summary.get("rule_of_thumb"),
    }
    predicted = f"Predicted {summary['predicted']:,} of {summary['rows']:,} rows."
    how = " Each series is predicted by constants fitted without it." if unseen else ""
    fitted = "The pictures and the rows show the constants that ship, fitted on all these runs."
    figures, skipped, sources = served or OF_TRAINING, _skipped(result.rows), summary["by_source"]
    rows = _serving_rows(result.rows, served) if served else _rows(result.rows)
    by_source = _serving_sources(sources, served) if served else _sources(sources)
    by_source.title = rows.title = "With the constants fitted on all these runs" if unseen else ""
    is_tuning = known.keys() & _STEP_TIMES == {"step_time_error_finetuning"}
    return Document(
        title=f"Predicted against measured: {'fine-tuning' if is_tuning else kinds[0]}",
        question=f"{plural(summary['rows'], 'run')} on {', '.join(summary['chips'])}",
        answer=_headline(known) if known else predicted,
        how_sure=[predicted + how if known else "No row has a measurement to set against it."],
        figures=lambda: (
            KeyFigure(_NAMES[key], f"{score:.1%}", _beside(summary, key))
            for key, score in known.items()
        ),
        summary=[
            *([_scores(columns, summary["chips"])] if known else []),
            *([] if unseen else [rows]),
        ],
        warnings=_few_of(skipped),
        next_step=""
        if unseen or result.has_profile or not known
        else "`podwright calibrate` fits a profile to these runs.",
        details=[
            *([by_source] if len(summary["by_source"]) > 1 else []),
            *([rows] if unseen else []),
            under("Skipped", skipped[_MOST_SKIPPED_NAMED:]),
        ],
        draw=lambda: score_charts(result, figures, fitted if unseen else ""),
        table=lambda: table_of("Every run", (row_cells(row, figures) for row in result.rows)),
        notes=[
            *result.notes,
            *on_method(
                "A row's error is the predicted over the measured, less 1. In a score, each "
                "source counts alike.",
                *([fitted] if unseen else []),
            ),
        ],
        sources=lambda: (
            each for kind in kinds for each in measured_runs(kind, summary["by_source"])
        ),
    )


def calibration(result: Calibrated) -> Document:
    columns = {
        "before": result.before,
        "after, left out": result.left_out,
        "after, fitted": result.fitted,
    }
    scores, skipped = _scores(columns, result.chips), _skipped(result.skipped)
    scores.legend = (
        "Left out: each run is predicted by a calibration that did not see it. Go by that column."
    )
    changes = listing("largest changes", "for", "default", "now", left=2, is_charted=True)
    for change in result.changes[:_SHOWN]:
        changes.add_row(
            change["constant"],
            change["scope"],
            *(f"{change[key]:.3g}" for key in ("default", "value")),
        )
    key = next(
        (key for key in ("tpot_error", *_NAMES) if result.left_out.get(key) is not None), None
    )
    gain = (
        f": the {_ERRORS.get(key, 'error')} goes from {signed(result.before[key])} to "
        f"{signed(result.left_out[key])}"
        if key
        else ""
    )
    return Document(
        title="A profile of your own runs",
        question=f"{plural(result.runs, 'run')} on {listed(result.chips)}",
        answer=f"Calibrated on {result.runs} runs{gain}.",
        summary=[scores],
        warnings=[*_few_of(skipped), *result.notes],
        next_step="`plan`, `serving`, `rl` and `buy` take the saved profile as --profile FILE.",
        details=[
            changes if result.changes else [("Changes", "No constant moved.")],
            under("Skipped", skipped[_MOST_SKIPPED_NAMED:]),
        ],
        table=lambda: table_of("The constants that moved", result.changes),
    )


def _headline(scores: Mapping[str, float]) -> str:
    """The first score, over all the kinds of run that have it, and not just the best of them."""
    first = "tpot_error" if "tpot_error" in scores else next(iter(scores))
    alike = sorted(scores[key] for key in (scores.keys() & _STEP_TIMES or {first}))
    ends = dict.fromkeys(f"{score:.1%}" for score in (alike[0], alike[-1]))
    if first not in _ERRORS:
        return f"{_NAMES[first]}: {scores[first]:.1%}."
    return (
        f"The {_ERRORS[first]} is "
        f"{' to '.join(ends)}{', by the kind of run' if len(ends) > 1 else ''}."
    )


def _beside(summary: Mapping[str, Any], key: str) -> str:
    others = {
        "fitted on all": summary if "series_left_out" in summary else {},
        "by the rule of 40% MFU": summary.get("rule_of_thumb", {}),
    }
    return "; ".join(
        f"{by[key]:.1%} {how}" for how, by in others.items() if by.get(key) is not None
    )


def _skipped(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    reasons = ((row["id"], row["skipped"]) for row in rows if "skipped" in row)
    return [why if why.startswith(name) else f"{name}, {why}" for name, why in reasons]


def _few_of(skipped: Sequence[str]) -> list[str]:
    more = len(skipped) - _MOST_SKIPPED_NAMED
    rest = [f"{more:,} more were skipped. The details say why."] if more > 0 else []
    return [*(f"Skipped {line}" for line in skipped[:_MOST_SKIPPED_NAMED]), *rest]


def signed(share: float | None, sign: str = "") -> str:
    return "-" if share is None else f"{share:{sign}.1%}"


def _scores(named: Mapping[str, Mapping[str, Any] | None], chips: Sequence[str]) -> Listing:
    columns = {name: scores for name, scores in named.items() if scores}
    table = listing("", *columns, left=1)
    for key, name in _NAMES.items():
        if any(scores.get(key) is not None for scores in columns.values()):
            label = name.removesuffix(" on GPUs") if LOCAL in chips else name
            table.add_row(label, *(signed(scores.get(key)) for scores in columns.values()))
    return table


def _sources(sources: Mapping[str, Mapping[str, Any]]) -> Listing:
    table = listing("source", "rows", "time error", "bias", "memory error", "wrong fits", left=1)
    for name, source in sources.items():
        table.add_row(
            printable(name),
            str(source["rows"]),
            signed(source["step_time_error"]),
            signed(source["step_time_bias"], "+"),
            signed(source["peak_memory_error"]),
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


def _rows(rows: Sequence[Mapping[str, Any]]) -> Listing:
    shown, title = _shown(rows, ("step_time_error", "peak_memory_error"))
    table = listing(
        title,
        "step",
        "measured",
        "error",
        "GiB",
        "measured",
        "error",
        "fits",
        left=1,
        is_charted=True,
    )
    for row in shown:
        predicted, measured = row["predicted"], row["measured"]
        wrong = measured["fits"] not in (None, predicted["fits"])
        table.add_row(
            printable(row["id"]),
            seconds(predicted["step_time_s"]),
            seconds(measured["step_time_s"]) if measured["step_time_s"] else "-",
            signed(row["step_time_error"], "+"),
            f"{predicted['peak_memory_gib']:,.1f}",
            f"{measured['peak_memory_gib']:,.1f}" if measured["peak_memory_gib"] else "-",
            signed(row["peak_memory_error"], "+"),
            ("yes" if predicted["fits"] else "no") + (", wrong" if wrong else ""),
        )
    return table


def _serving_sources(
    sources: Mapping[str, Mapping[str, Any]], figures: Sequence[Scored]
) -> Listing:
    table = listing("source", "rows", *(each.name for each in figures), left=1)
    for name, source in sources.items():
        errors = (signed(source[each.error]) for each in figures)
        table.add_row(printable(name), str(source["rows"]), *errors)
    return table


def _serving_rows(rows: Sequence[Mapping[str, Any]], figures: Sequence[Scored]) -> Listing:
    shown, title = _shown(rows, [each.error for each in figures])
    names = (each.unit if "tokens" in each.unit else f"{each.name} {each.unit}" for each in figures)
    is_scored = any(row[each.error] is not None for row in shown for each in figures)
    beside = ["error"] if is_scored else []
    headers = (header for name in names for header in (f"predicted\n{name}", *beside))
    table = listing(title, *headers, "fits", left=1, is_charted=True)
    for row in shown:
        cells, predicted = [], row["predicted"]
        for each in figures:
            cells.append("-" if predicted[each.key] is None else digits(predicted[each.key]))
            cells += [signed(row[each.error], "+")] if is_scored else []
        fits = "yes" if predicted.get("within_context", True) else "too long"
        table.add_row(printable(row["id"]), *cells, fits if predicted["fits"] else "no")
    return table
