"""The pictures of a purchase."""

from collections.abc import Iterator, Sequence

from podwright.base.words import capitalized, listed, plural
from podwright.buying.result import BuyPlan, Way
from podwright.report.buying.words import WAYS, baseline, in_brief, kind_of
from podwright.report.charts.plots import Bar, Trace, bars
from podwright.report.charts.style import BLUE, GREEN, GREY, INK, MUTED, ORANGE, figure, plain
from podwright.report.costing import usd
from podwright.report.document import Chart

_COLOURS = {"owned": BLUE, "committed": GREEN, "hourly": ORANGE}


def charts_of(plan: BuyPlan) -> Iterator[Chart]:
    yield _cumulative(plan)
    rows = [
        Bar(in_brief(o), o.total_usd, usd(o.total_usd), GREY if at else BLUE, o.total_usd_range)
        for at, o in enumerate(plan.options)
    ]
    if rows[1:]:
        dearer = rows[1].value / rows[0].value - 1
        takeaway = f"The next best way costs {dearer:.1%} more."
        remark = "Whiskers are 80% ranges, over the errors of speed and price."
        yield Chart("The best ways", takeaway, bars(rows, "Dollars in all"), remark)


def against_renting(way: Way, plan: BuyPlan) -> str:
    """What follows the way's name and its cost."""
    if way.place == "hourly" or not plan.ways[-1].option:
        return ""
    if way.break_even_month is None:
        return "never pays back"
    return f"pays back in month {way.break_even_month}" if way.break_even_month else "pays at once"


def _cumulative(plan: BuyPlan) -> Chart:
    traces, said, remarks = list[Trace](), list[str](), list[str]()
    months = list(range(len(plan.best.cumulative_usd)))
    hover = "Month %{x}: %{y:$.3~s}"
    for way in plan.ways:
        name, colour = WAYS[way.place], _COLOURS[way.place]
        if way.option is None:
            remarks.append(f"{name.capitalize()} it all is ruled out, or has no price.")
            continue
        chips = " and ".join(dict.fromkeys(kind_of(pool.chip) for pool in way.option.pools))
        line = {"color": colour, "width": 2, "dash": "dot" if way.has_old_price else "solid"}
        spent, label = way.option.cumulative_usd, plain(f"{name.capitalize()}: {chips}")
        traces.append(
            {"x": months, "y": spent, "name": label, "line": line, "hovertemplate": hover}
        )
        traces += _break_even(way.break_even_month, spent, colour)
        if verdict := against_renting(way, plan):
            said.append(f"{name} {verdict}")
        if way.has_old_price:
            remarks.append("Committing is at an old survey's price, and needs a quote.")
        if way.exceeds:
            over = {"capex": "capital", "max_power": "power"}
            remarks.append(
                f"Owning it all is over the {' and '.join(over[name] for name in way.exceeds)}."
            )
    if plan.baseline and "api" in plan.baseline.usd_by_part and plan.break_even_month is not None:
        line = {"color": ORANGE, "width": 2, "dash": "dashdot"}
        spent, label = plan.baseline.cumulative_usd, capitalized(baseline(plan))
        traces.append(
            {"x": months, "y": spent, "name": label, "line": line, "hovertemplate": hover}
        )
    best = {"x": months, "y": plan.best.cumulative_usd, "name": "Recommended"}
    traces.append(
        best | {"line": {"color": INK, "width": 3, "dash": "dash"}, "hovertemplate": hover}
    )
    traces += _break_even(plan.break_even_month, plan.best.cumulative_usd, INK)
    against = {"renting": said}
    if plan.break_even_month:
        first = f"the recommendation pays back in month {plan.break_even_month}"
        against = {baseline(plan): []} | against
        against[baseline(plan)].insert(0, first)
    drawn = figure(
        *traces,
        x="Month",
        height=290,
        xaxis={"dtick": 6 if plan.years < 6 else 12, "range": [0, months[-1]], "color": MUTED},
        yaxis={"tickprefix": "$", "rangemode": "tozero"},
        showlegend=True,
    )
    takeaway = " ".join(f"Against {what}, {listed(own)}." for what, own in against.items() if own)
    return Chart(
        f"Money spent over {plural(plan.years, 'year')}",
        takeaway or f"The recommendation spends {usd(plan.best.total_usd)}.",
        drawn,
        " ".join(remarks),
    )


def _break_even(month: int | None, spent: Sequence[float], colour: str) -> list[Trace]:
    marker = {"color": colour, "size": 11, "line": {"color": "white", "width": 2}}
    shown = {"mode": "markers", "marker": marker, "showlegend": False, "cliponaxis": False}
    hover = {"hovertemplate": "Breaks even in month %{x}<extra></extra>"}
    return [{"x": [month], "y": [spent[month]], **shown, **hover}] if month else []
