"""What some money buys of each chip, and what that can do."""

from collections.abc import Iterator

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

_SERVED = "llama-3-70b"
_CLOSE = 0.75  # speeds err by about a fifth, and list prices by as much


def document(result: BuyingPower) -> Document:
    best, pools = result.options[0], [each.pools[0] for each in result.options]
    pool, years = best.pools[0], plural(result.years, "year")
    does_most = "does the most: " if best.score and pools[1:] else ""
    return Document(
        title=f"What {limits(result)} buys",
        question=f"Whole servers within {limits(result)}, on three reference jobs",
        answer=f"{'This ' if does_most else 'It buys '}{does_most}{in_servers(pool)}, for "
        f"{usd(best.capex_usd)} and {power(best.peak_mw)}.",
        how_sure=[_can_do(best), *_how_clear(result)],
        figures=lambda: (
            KeyFigure("Capital", usd(best.capex_usd)),
            KeyFigure("Power", power(best.peak_mw), "rated, at the meter"),
            KeyFigure("Cost in all", usd(best.total_usd), f"over {years}"),
        ),
        summary=[_overview(result)],
        warnings=result.warnings,
        next_step="For your own workloads, write a scenario like examples/site.toml.",
        details=[
            *tables.materials([pool]),
            list(tables.catalog_rows(result.chips_compared, result.left_out)),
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
    rate, done = haul.requests_per_s, haul.tokens_per_day.items()
    jobs = [f"serve {count(rate)} requests a second of {_SERVED}"] if rate else []
    jobs += [f"train {model} on {count(tokens)} tokens a day" for model, tokens in done if tokens]
    return f"They can {listed(jobs, 'or')}." if jobs else "They run none of the reference jobs."


def _how_clear(result: BuyingPower) -> Iterator[str]:
    best, *others = result.options
    if not best.can_win:
        yield "Not all of that rests on measured runs."
    if close := [each for each in others if each.can_win and each.score > _CLOSE * best.score]:
        kinds = listed([kind_of(each.pools[0].chip) for each in close])
        yield f"{kinds} come within the error of these speeds and prices, so get quotes."


def _overview(result: BuyingPower) -> Listing:
    models = list(result.options[0].tokens_per_day)
    jobs = [f"{_SERVED}\nrequests/s", *(f"{model}\ntokens/day" for model in models)]
    starred = "* No run was measured for one of these jobs, so it cannot win."
    legend = "" if all(each.can_win for each in result.options) else starred
    costs = "capital", "power", f"cost in\n{plural(result.years, 'year')}"
    table = listing("chip", "chips", *costs, *jobs, left=1, legend=legend, is_charted=True)
    for haul in result.options:
        done = haul.requests_per_s, *haul.tokens_per_day.values()
        table.add_row(
            haul.pools[0].chip + ("" if haul.can_win else " *"),
            f"{haul.pools[0].chips:,}",
            usd(haul.capex_usd),
            power(haul.peak_mw),
            usd(haul.total_usd),
            *(count(figure) if figure else "cannot" for figure in done),
            style="bold" if haul is result.options[0] else None,
        )
    return table


def _charts(result: BuyingPower) -> Iterator[Chart]:
    hauls = result.options
    jobs = {(f"Serving {_SERVED}", "requests a second"): [each.requests_per_s for each in hauls]}
    for model in hauls[0].tokens_per_day:
        jobs[f"Training {model}", "tokens a day"] = [each.tokens_per_day[model] for each in hauls]
    for (title, unit), figures in jobs.items():
        rows = [
            Bar(f"{h.pools[0].chips:,}x{h.pools[0].chip}", n, count(n), BLUE if h.can_win else GREY)
            for h, n in zip(hauls, figures, strict=True)
            if n
        ]
        if rows := sorted(rows, key=lambda row: -row.value):
            takeaway = f"{rows[0].name} does the most: {rows[0].words} {unit}."
            remark = "Grey chips lack a measured run of serving or of training."
            is_grey = any(row.colour == GREY for row in rows)
            yield Chart(title, takeaway, bars(rows, unit.capitalize()), remark if is_grey else "")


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
        f"Serving {_SERVED} (requests/s)": haul.requests_per_s,
        **{f"Training {model} (tokens/day)": n for model, n in haul.tokens_per_day.items()},
        "Can win": haul.can_win,
    }
