"""What some money buys of each chip, and what that can do."""

from collections.abc import Iterator

from podwright.base.ranges import Figure
from podwright.base.words import listed, plural
from podwright.buying.result import BuyingPower, Haul
from podwright.report.buying import tables
from podwright.report.buying.words import in_servers, kind_of, limits, power
from podwright.report.charts.plots import Bar, bars
from podwright.report.charts.style import BLUE, GREY
from podwright.report.costing import usd
from podwright.report.document import Cells, Chart, Document, KeyFigure, Listing, listing, table_of
from podwright.report.sources import chip_figures, price_citations
from podwright.report.text import count

_DOING = {"serve": "Serving", "train": "Training"}
_UNITS = {"serve": "requests/s", "train": "tokens/day"}
_CLOSE = 0.75  # speeds err by about a fifth, and list prices by as much


def document(result: BuyingPower) -> Document:
    best, pools = result.options[0], [each.pools[0] for each in result.options]
    pool, years = best.pools[0], plural(result.years, "year")
    cost = f"for {usd(best.capex_usd)} and {power(best.peak_mw)}"
    answer = f"{in_servers(pool)} do the most work, {cost}."
    return Document(
        title=f"What {limits(result)} buys",
        question=f"Whole servers within {limits(result)}, on three reference jobs",
        answer=answer if best.score and pools[1:] else f"It buys {in_servers(pool)}, {cost}.",
        how_sure=[_can_do(best), *_how_clear(result)],
        figures=lambda: (
            KeyFigure("Capital", usd(best.capex_usd)),
            KeyFigure("Power", power(best.peak_mw), "rated, at the meter"),
            KeyFigure("Cost in all", usd(best.total_usd), f"over {years}"),
        ),
        summary=[_overview(result)],
        warnings=result.warnings,
        next_step="For your own workloads, give a TOML file with a [[serve]], [[train]] or [[rl]] "
        "table for each, whose keys are that command's flags.",
        details=[
            *tables.materials([pool]),
            tables.catalog_rows(result.chips_compared, result.left_out),
        ],
        draw=lambda: _charts(result),
        table=lambda: table_of("What it buys of each chip", map(_cells, result.options)),
        notes=result.notes,
        sources=lambda: (
            *price_citations(each.price for each in pools),
            *chip_figures(each.chip for each in pools),
        ),
    )


def _can_do(haul: Haul) -> str:
    jobs = [
        f"serve {count(work.value)} requests a second of {name} ({_span(work)})"
        if kind == "serve"
        else f"train {name} on {count(work.value)} tokens a day ({_span(work)})"
        for (kind, name), work in haul.work.items()
        if work
    ]
    return f"They can {listed(jobs, 'or')}." if jobs else "They run none of the reference jobs."


def _span(work: Figure) -> str:
    return " to ".join(map(count, work.range))


def _how_clear(result: BuyingPower) -> Iterator[str]:
    best, *others = result.options
    if not best.can_win:
        yield "Not all of that rests on measured runs."
    if close := [each for each in others if each.can_win and each.score > _CLOSE * best.score]:
        kinds = listed([kind_of(each.pools[0].chip) for each in close])
        yield f"{kinds} come within the error of these speeds and prices, so get quotes."


def _overview(result: BuyingPower) -> Listing:
    jobs = [f"{name}\n{_UNITS[kind]}" for kind, name in result.options[0].work]
    starred = "* No run was measured for one of these jobs, so it cannot win."
    legend = "" if all(each.can_win for each in result.options) else starred
    costs = "capital", "power", f"cost in\n{plural(result.years, 'year')}"
    table = listing("chip", "chips", *costs, *jobs, left=1, legend=legend, is_charted=True)
    for haul in result.options:
        table.add_row(
            haul.pools[0].chip + ("" if haul.can_win else " *"),
            f"{haul.pools[0].chips:,}",
            usd(haul.capex_usd),
            power(haul.peak_mw),
            usd(haul.total_usd),
            *(count(work.value) if work else "cannot" for work in haul.work.values()),
            style="bold" if haul is result.options[0] else None,
        )
    return table


def _charts(result: BuyingPower) -> Iterator[Chart]:
    for kind, name in result.options[0].work:
        rows = [
            Bar(
                f"{haul.pools[0].chips:,}x{haul.pools[0].chip}",
                work.value,
                count(work.value),
                BLUE if haul.can_win else GREY,
                work.range,
            )
            for haul in result.options
            if (work := haul.work[kind, name])
        ]
        if rows := sorted(rows, key=lambda row: -row.value):
            title, unit = f"{_DOING[kind]} {name}", _UNITS[kind]
            takeaway = f"{rows[0].name} does the most: {rows[0].words} {unit}."
            remark = "Whiskers are 80% ranges. A grey chip lacks measured runs, and cannot win."
            yield Chart(title, takeaway, bars(rows, unit.capitalize()), remark)


def _cells(haul: Haul) -> Cells:
    pool = haul.pools[0]
    return {
        "Chip": pool.chip,
        "Chips": pool.chips,
        "Servers": pool.servers,
        "Racks": pool.racks.racks if pool.racks else None,
        "Capital ($)": haul.capex_usd,
        "Peak (MW)": haul.peak_mw,
        "Total ($)": haul.total_usd,
        "Energy (MWh)": pool.energy_mwh,
        "CO2e (t)": pool.co2e_tonnes,
        **{
            f"{_DOING[kind]} {name} ({_UNITS[kind]})": work.value if work else None
            for (kind, name), work in haul.work.items()
        },
        "Can win": haul.can_win,
    }
