"""Fitted scaling laws, as a page."""

from collections.abc import Iterator

from podwright.api.scaling_fit import ScalingFit, ScalingFits
from podwright.report.pages.columns import Cells, table_of
from podwright.report.pages.page import Chart, Citation, KeyFigure, Page
from podwright.report.pages.plots import guide, log_axis, power_of_ten, whiskers
from podwright.report.pages.screen_rows import by_label, details_without, ranged
from podwright.report.pages.style import BLUE, INK, ORANGE, RED, figure
from podwright.report.scaling_fit import fit_rows, notes_on
from podwright.report.text import count, digits

_FORM = Citation(
    "Hoffmann et al. 2022: the law's form, and its fit to the logarithm of the loss",
    "https://arxiv.org/abs/2203.15556",
)


def fits_page(answer: ScalingFits) -> Page:
    first, alone = answer.fits[0], len(answer.fits) == 1
    law, growth = by_label(fit_rows(first))["Law"]
    hidden = ("Beware", *["Law", "Ranges"] * alone)
    return Page(
        title="A scaling law from your runs" if alone else "Scaling laws from your runs",
        question=f"{sum(fit.runs for fit in answer.fits):,} runs, fitted to "
        "L = E + A / N^alpha + B / D^beta",
        answer=law if alone else f"{len(answer.fits)} laws, one for each source",
        answer_range=growth * alone,
        key_figures=list(_constants(first) if alone else map(_growth, answer.fits)),
        details=[row for fit in answer.fits for row in details_without(fit_rows(fit), *hidden)],
        warnings=[
            *(f"No law for {source}. {why}" for source, why in answer.refused.items()),
            *(
                f"{fit.source}: " * (not alone) + line
                for fit in answer.fits
                for line in by_label(fit_rows(fit)).get("Beware", ())
            ),
        ],
        draw=lambda: (chart for fit in answer.fits for chart in _charts(fit)),
        table=table_of("The laws", map(_cells, answer.fits)),
        assumptions=notes_on(answer),
        sources=[_FORM],
    )


def _constants(fit: ScalingFit) -> Iterator[KeyFigure]:
    for name in ("E", "A", "alpha", "B", "beta"):
        shown = digits if name in ("A", "B") else "{:.3f}".format
        yield ranged(name, getattr(fit, name), getattr(fit, f"{name}_range"), shown)


def _growth(fit: ScalingFit) -> KeyFigure:
    remark = f"how the best size grows; {fit.runs:,} runs"
    return KeyFigure(fit.source or "", f"FLOPs^{fit.size_exponent:.2f}", remark)


def _cells(fit: ScalingFit) -> Cells:
    cells: Cells = {"Source": fit.source or "", "Runs": fit.runs}
    for name in ("E", "A", "B", "alpha", "beta"):
        low, high = getattr(fit, f"{name}_range")
        cells |= {name: getattr(fit, name), f"{name}, low": low, f"{name}, high": high}
    return cells | {"Size exponent": fit.size_exponent, "Scatter (%)": 100 * fit.scatter}


def _charts(fit: ScalingFit) -> Iterator[Chart]:
    runs, best, of = fit.fitted_runs(), fit.best_losses(), f": {fit.source}" * bool(fit.source)
    far = {outlier.row for outlier in fit.outliers}
    dots = {
        "name": "your runs",
        "mode": "markers",
        "marker": {"color": [RED if run.row in far else BLUE for run in runs], "opacity": 0.6},
        "hovertext": [
            f"row {run.row}: {count(run.parameters)} on {count(run.tokens)} tokens, {run.loss:.3f}"
            for run in runs
        ],
        "hoverinfo": "text",
    }
    red = " Red runs lie far from the law." * bool(far)
    losses = [each.loss for each in fit.predictions]
    predicted = {
        "x": [each.flops for each in fit.predictions],
        "y": losses,
        "name": "predicted, with its 80% range",
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 10, "symbol": "diamond"},
        "error_y": whiskers(losses, [each.loss_range for each in fit.predictions], ORANGE),
        "hovertemplate": "%{y:.3f}<extra></extra>",
    }
    flops = [point.flops for point in best]
    yield Chart(
        f"Loss against compute{of}",
        f"At the best size for each budget, the law falls from {best[0].loss:.3f} to "
        f"{best[-1].loss:.3f}, towards a floor of {fit.E:.3f}.",
        figure(
            dots | {"x": [run.flops for run in runs], "y": [run.loss for run in runs]},
            guide(flops, [point.loss for point in best], "the law, at the best size", INK, "solid"),
            *[predicted] * bool(losses),
            x="Training compute, 6 × parameters × tokens (FLOPs)",
            y="Loss (nats a token)",
            height=400,
            xaxis=log_axis(flops, power_of_ten),
        ),
        f"A run lies above the line if its model is too large or too small for its budget.{red}",
    )
    ends = [pick(run.loss for run in runs) for pick in (min, max)]
    yield Chart(
        f"Fitted against measured{of}",
        f"The runs scatter by {fit.scatter:.1%} about the law.",
        figure(
            guide(ends, ends, "exact"),
            dots | {"x": [run.loss for run in runs], "y": [run.fitted_loss for run in runs]},
            x="Measured loss (nats a token)",
            y="The law's loss (nats a token)",
        ),
        f"These runs were fitted, so new ones will miss by more.{red}",
    )
