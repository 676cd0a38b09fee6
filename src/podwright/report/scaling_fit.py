"""Fitted scaling laws on a terminal screen."""

from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from podwright.api.scaling_fit import ScalingFit, ScalingFits
from podwright.report.text import count, digits, labelled, under

_OUTLIERS_SHOWN = 5
Line = tuple[str, Text | str]


def fits_report(answer: ScalingFits) -> Group:
    lines: list[Line] = []
    for fit in answer.fits:
        lines += [*fit_rows(fit), ("", "")]
    for source, reason in answer.refused.items():
        lines += [("Source", source), ("No law", reason), ("", "")]
    return Group(labelled([*lines, *under("Notes", notes_on(answer))]))


def notes_on(answer: ScalingFits) -> list[str]:
    return [
        *answer.notes,
        f"N counts parameters and D tokens. Ranges hold 80% of {answer.resamples} bootstrap fits.",
        "Losses from different tokenizers or data cannot be compared.",
    ]


def fit_rows(fit: ScalingFit) -> Iterator[Line]:
    if fit.source:
        yield "Source", fit.source
    law = f"{fit.E:.3f} + {digits(fit.A)} / N^{fit.alpha:.3f} + {digits(fit.B)} / D^{fit.beta:.3f}"
    yield "Law", Text(f"L = {law}", style="bold")
    yield "", f"The best size grows as FLOPs^{fit.size_exponent:.2f}, and tokens take the rest."
    spans = (("E", fit.E_range), ("alpha", fit.alpha_range), ("beta", fit.beta_range))
    yield "Ranges", " · ".join(f"{name} {low:.3f} to {high:.3f}" for name, (low, high) in spans)
    scales = (("A", fit.A_range), ("B", fit.B_range))
    yield "", " · ".join(f"{name} {digits(low)} to {digits(high)}" for name, (low, high) in scales)
    sizes, tokens = (" to ".join(map(count, s)) for s in (fit.span.parameters, fit.span.tokens))
    yield "Runs", f"{fit.runs}, of {sizes} parameters on {tokens} tokens; scatter {fit.scatter:.1%}"
    if fit.dropped_rows:
        yield "", f"Dropped as the highest losses: rows {', '.join(map(str, fit.dropped_rows))}."
    yield from under(
        "Predicts",
        (
            f"{p.loss:.3f} (80% range {p.loss_range[0]:.3f} to {p.loss_range[1]:.3f}) for "
            f"{count(p.parameters)} parameters on {count(p.tokens)} tokens. {p.warning or ''}"
            for p in fit.predictions
        ),
    )
    yield from under("Beware", [*fit.warnings, *_outliers(fit)])


def _outliers(fit: ScalingFit) -> Iterator[str]:
    if fit.outliers:
        shown = [f"row {run.row} ({run.miss:+.1%})" for run in fit.outliers[:_OUTLIERS_SHOWN]]
        more = f" and {len(rest)} more" if (rest := fit.outliers[_OUTLIERS_SHOWN:]) else ""
        yield (
            f"Far from the law, yet in the fit: {', '.join(shown)}{more}. If a run went wrong, "
            "remove its row or give --drop-highest."
        )
