"""What a budget buys, as a page."""

from collections.abc import Iterator

from podwright.report.pages.columns import Cells, percent, table_of
from podwright.report.pages.page import Chart, Citation, KeyFigure, Page
from podwright.report.pages.plots import guide, log_axis
from podwright.report.pages.screen_rows import by_label, details, ranged
from podwright.report.pages.style import BLUE, GREY, ORANGE, figure
from podwright.report.scaling_budget import answer_rows, basis_rows, notes_on
from podwright.report.text import count, digits
from podwright.scaling.result import ScaleBudget, SizeOption

_SIZE, _LOSS = "Size (parameters)", "Loss (nats a token)"
_BUDGETS = (
    ("a tenth of the FLOPs", 0.1, "dot"),
    ("your FLOPs", 1, "solid"),
    ("ten times", 10, "dash"),
)


def budget_page(answer: ScaleBudget) -> Page:
    first, *more = by_label(answer_rows(answer))["Answer"]
    ranges = [line for line in more if line.startswith("Ranges")]
    run, basis = answer.run, by_label(basis_rows(answer))
    return Page(
        title="What the budget buys",
        question=basis["On" if run else "Budget"][0],
        answer=first.partition(" · ")[0],
        answer_range="".join(ranges),
        key_figures=[
            KeyFigure("Parameters", count(answer.parameters)),
            ranged("Tokens", answer.tokens, answer.tokens_range, count),
            ranged("Loss", answer.loss, answer.loss_range, "{:.3f}".format),
            KeyFigure("Tokens a parameter", digits(answer.tokens_per_parameter)),
            KeyFigure("FLOPs", f"{answer.flops:.3g}"),
        ],
        details=[
            *(("Size", line) for line in more if line not in ranges),
            *(row for row in details(basis_rows(answer)) if row[0] not in ("On", "Budget")),
            *([("Next", run.command)] if run and run.model_saved else []),
        ],
        warnings=answer.warnings,
        draw=lambda: _charts(answer),
        table=table_of("Sizes under the same budget", (_cells(answer, s) for s in answer.sizes)),
        assumptions=notes_on(answer),
        sources=[
            Citation(f"The law: {answer.law_source}", answer.law_url or ""),
            *([Citation(f"The price: {run.price}")] if run and run.price else []),
        ],
    )


def _cells(answer: ScaleBudget, size: SizeOption) -> Cells:
    planned: Cells = {"Layers": size.layers, "Width": size.width, "MFU (%)": percent(size.mfu)}
    return {
        "Chosen": size.chosen,
        "Parameters": size.parameters,
        **(planned if answer.run else {}),
        "Tokens": size.tokens,
        "Tokens a parameter": size.tokens_per_parameter,
        "Loss (nats a token)": size.loss,
        "Over the chosen (nats a token)": size.loss_over_chosen,
    }


def _charts(answer: ScaleBudget) -> Iterator[Chart]:
    chosen = {
        "x": [answer.parameters],
        "y": [answer.loss],
        "name": "chosen",
        "mode": "markers",
        "marker": {"color": ORANGE, "size": 13},
        "hovertemplate": "%{y:.4f}<extra></extra>",
    }
    curves = [answer.losses_by_size(times) for _, times, _ in _BUDGETS]
    lines = [
        guide([p.parameters for p in curve], [p.loss for p in curve], name, GREY, dash)
        | ({"line": {"color": BLUE, "width": 2.5}} if times == 1 else {})
        for curve, (name, times, dash) in zip(curves, _BUDGETS, strict=True)
    ]
    less, own, more = (min(curve, key=lambda point: point.loss) for curve in curves)
    yield Chart(
        "Loss against size, at three budgets",
        f"The law's lowest loss is {own.loss:.3f} with your FLOPs, {less.loss:.3f} with a tenth, "
        f"and {more.loss:.3f} with ten times as many.",
        figure(
            *lines,
            chosen,
            x=_SIZE,
            y=_LOSS,
            height=400,
            xaxis=log_axis(point.parameters for curve in curves for point in curve),
        ),
        "Along a curve, a larger model gets fewer tokens."
        + " Serving moves the choice towards a smaller model." * bool(answer.serving),
    )
    planned = [(size, size.loss) for size in answer.sizes if size.loss]
    if answer.run and len(planned) > 1:
        sizes, losses = [size.parameters for size, _ in planned], [loss for _, loss in planned]
        real = {
            "x": sizes,
            "y": losses,
            "name": "shapes, each under its best plan",
            "mode": "lines+markers",
            "line": {"color": BLUE},
            "hovertext": [
                f"{size.layers} × {size.width:,}, {size.mfu:.1%} MFU: {loss:.4f}"
                for size, loss in planned
            ],
            "hoverinfo": "text",
        }
        yield Chart(
            f"The budget's optimum on {answer.run.cluster}",
            f"From {count(sizes[0])} to {count(sizes[-1])} parameters, the loss stays between "
            f"{min(losses):.3f} and {max(losses):.3f}.",
            figure(real, chosen, x=_SIZE, y=_LOSS, xaxis=log_axis(sizes)),
            "Each shape trains at its own speed, so the same budget buys each its own FLOPs.",
        )
