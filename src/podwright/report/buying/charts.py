"""The pictures of a purchase."""

from collections.abc import Iterator, Sequence

from podwright.base.words import listed, plural
from podwright.buying.result import BuyPlan, Way
from podwright.report.buying.words import WAYS, in_brief, kind_of
from podwright.report.charts.plots import Bar, Trace, bars
from podwright.report.charts.style import BLUE, GREEN, GREY, INK, MUTED, ORANGE, figure, plain
from podwright.report.costing import usd
from podwright.report.document import Chart
from podwright.report.text import sentence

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
            remarks.append(f"No chip that can run it all has a price for {name}.")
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
    best = {"x": months, "y": plan.best.cumulative_usd, "name": "Recommended"}
    traces.append(
        best | {"line": {"color": INK, "width": 3, "dash": "dash"}, "hovertemplate": hover}
    )
    traces += _break_even(plan.break_even_month, plan.best.cumulative_usd, INK)
    if plan.break_even_month:
        said.insert(0, f"the recommendation pays back in month {plan.break_even_month}")
    drawn = figure(
        *traces,
        x="Month",
        height=290,
        xaxis={"dtick": 6 if plan.years < 6 else 12, "range": [0, months[-1]], "color": MUTED},
        yaxis={"tickprefix": "$", "rangemode": "tozero"},
        showlegend=True,
    )
    takeaway = sentence(f"Against renting, {listed(said)}") if said else ""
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
