"""What to buy for a site's workloads: first for those who decide, then for the engineers."""

import math
from collections.abc import Iterator, Sequence

from podwright.base.words import listed, plural, rounded_up
from podwright.buying.result import BuyOption, BuyPlan
from podwright.buying.risk import Turn
from podwright.report.buying import tables
from podwright.report.buying.charts import against_renting, charts_of
from podwright.report.buying.words import (
    WAYS,
    baseline,
    chance,
    flip_line,
    limits,
    power,
    recommendation,
    risk_line,
)
from podwright.report.costing import usd
from podwright.report.document import (
    Block,
    Brief,
    Cells,
    Citation,
    Document,
    KeyFigure,
    Row,
    percent,
    ranged,
    table_of,
    under,
    with_range,
)
from podwright.report.sources import chip_figures, price_citations
from podwright.report.text import sentence

_RISKS_SHOWN, _FLIPS_SHOWN, _WARNINGS_SHOWN = 3, 3, 4
_SURE = 0.5


def document(plan: BuyPlan) -> Document:
    best, within = plan.best, f", within {limits(plan)}" if limits(plan) else ""
    risks = [risk_line(turn, plan) for turn in plan.risks]
    flips = [flip_line(turn, plan) for turn in _nearest_first(plan.flips)]
    is_sure = all(each is None or each >= _SURE for each in (plan.chance, best.chance_cheapest))
    held = [*tables.materials(best.pools), *([tables.pools_table(best)] if best.pools else [])]
    money, binding, ways = list(tables.money_rows(best)), [*_binding(plan)], [*_ways(plan)]
    work, options = tables.workload_rows(best), tables.options_table(plan)
    turns = [*under("Flips", flips[:2]), *under("Risks", risks[:_RISKS_SHOWN])]
    printed, unprinted = plan.warnings[:_WARNINGS_SHOWN], plan.warnings[_WARNINGS_SHOWN:]
    owning = plan.ways[0].option if not best.capex_usd else None
    basis: list[Block] = [
        *tables.materials(owning.pools if owning else (), "What owning it all would take"),
        list(tables.planner_rows(best)),
        tables.catalog_rows(plan.chips_compared, plan.left_out),
    ]
    return Document(
        title="What to buy",
        question=f"{plural(len(best.workloads), 'workload')} over {plural(plan.years, 'year')}"
        f"{within}, on {plural(len(plan.chips_compared), 'kind')} of chip",
        answer=recommendation(best, plan.years),
        tone="plain" if is_sure else "doubtful",
        how_sure=[" ".join(_how_sure(plan))],
        figures=lambda: _key_figures(plan),
        summary=[[*binding, *work, *ways, *turns]],
        details=[*held, money, options, _more(flips[2:], risks), *basis],
        brief=Brief(
            risks=risks[:_RISKS_SHOWN] or ["None that was priced changes the cost."],
            blocks=[*held, [*money, *binding, *ways, *under("Flips", flips[:_FLIPS_SHOWN])]],
            warnings=[*printed, *["The engineers' part has more."] * bool(unprinted)],
            rest=[
                [*work, *under("Beware", unprinted)],
                options,
                _more(flips[_FLIPS_SHOWN:], risks),
                *basis,
            ],
        ),
        warnings=plan.warnings,
        next_step="--report board.html writes it up, and --out plans saves each workload's plan.",
        draw=lambda: charts_of(plan),
        table=lambda: table_of("The pools of each way", _rows(plan)),
        notes=plan.notes,
        sources=lambda: _sources(plan),
    )


def _how_sure(plan: BuyPlan) -> Iterator[str]:
    best = plan.best
    if best.total_usd_range and usd(best.total_usd_range[0]) != usd(best.total_usd_range[1]):
        yield f"The 80% range is {' to '.join(map(usd, best.total_usd_range))}."
    if best.chance_cheapest is not None:
        among = f"the {len(plan.options)} best ways"
        yield f"Its chance to be the cheapest of {among} is {chance(best.chance_cheapest)}."
    if plan.chance is not None:
        on_api = any(each.chip is None for each in best.workloads)
        whose = (
            "the targets that no API takes over" if on_api else "every target without further chips"
        )
        yield f"Its chance to meet {whose} is {chance(plan.chance)}."


def _key_figures(plan: BuyPlan) -> Iterator[KeyFigure]:
    best = plan.best
    yield ranged("Cost in all", best.total_usd, best.total_usd_range, usd)
    of = "" if plan.most_capex_usd is None else f"of {usd(plan.most_capex_usd)}"
    yield KeyFigure("Capital", usd(best.capex_usd) if best.capex_usd else "none", of)
    running_usd = (best.total_usd - best.capex_usd) / plan.years
    yield KeyFigure("Running cost", usd(running_usd), "a year, in the mean")
    if best.peak_mw:
        yield KeyFigure(
            "Power", power(best.peak_mw), f"of {power(plan.most_mw)}" if plan.most_mw else ""
        )
    if plan.baseline and plan.break_even_month is not None:
        when = f"from month {plan.break_even_month}" if plan.break_even_month else "from the start"
        saved_usd = plan.baseline.total_usd - best.total_usd
        yield KeyFigure("Saved", usd(saved_usd), f"against {baseline(plan)}, {when}")


def _ways(plan: BuyPlan) -> Iterator[Row]:
    said: list[str] = []
    for way in plan.ways:
        if way.option:
            cost = ("" if said else "it all costs ") + usd(way.option.total_usd)
            remark = "over the limits" if way.exceeds else against_renting(way, plan)
            remark = "at an old survey's price" if way.has_old_price else remark
            name = WAYS[way.place] + " to" * (way.place == "committed" and not said)
            said.append(f"{name} {cost}" + (f" ({remark})" if remark else ""))
    others = [way.option for way in plan.ways if way.option and way.option.pools != plan.best.pools]
    kept = any(way.option and way.option.capex_usd for way in plan.ways[1:])
    if others:
        yield "Instead", sentence(listed(said)) + " Each buys what must be owned." * kept


def _binding(plan: BuyPlan) -> Iterator[Row]:
    if binding := plan.binding:
        needs = {
            "capex": f"{usd(rounded_up(binding.capex_usd))} of capital",
            "max_power": power(rounded_up(binding.peak_mw)),
        }
        more = listed([needs[name] for name in binding.limits])
        yield "Limit", f"With {more}, it would cost {usd(binding.saves_usd)} less in all."


def _nearest_first(flips: Sequence[Turn]) -> list[Turn]:
    """The nearest of each cause, and then the rest."""

    def distance(turn: Turn) -> float:
        if turn.cause == "life":
            return 2 / turn.value
        return 2 * abs(turn.value) if turn.cause == "growth" else abs(math.log(turn.value))

    ranked = sorted(flips, key=distance)
    firsts = {turn.cause: turn for turn in reversed(ranked)}
    return sorted(ranked, key=lambda turn: firsts[turn.cause] is not turn)


def _more(flips: Sequence[str], risks: Sequence[str]) -> list[Row]:
    return [*under("More flips", flips), *under("More risks", risks[_RISKS_SHOWN:])]


def _rows(plan: BuyPlan) -> Iterator[Cells]:
    for rank, option in enumerate(plan.options, 1):
        shared: Cells = {
            "Way": rank,
            **with_range("Total", "$", option.total_usd, option.total_usd_range),
        }
        yield from (shared | cells for cells in _pools(option))


def _pools(option: BuyOption) -> Iterator[Cells]:
    for pool in option.pools:
        yield {
            "Terms": pool.terms,
            "Cost ($)": pool.total_usd,
            "Chip": pool.chip,
            "Chips": pool.chips,
            "Servers": pool.servers,
            "Capital ($)": pool.capex_usd,
            "Peak (MW)": pool.peak_mw,
            "In use (%)": percent(pool.utilization),
            "Energy (MWh)": pool.energy_mwh,
            "CO2e (t)": pool.co2e_tonnes,
        }
    if "api" in option.usd_by_part:
        yield {"Terms": "api", "Cost ($)": option.usd_by_part["api"]}


def _sources(plan: BuyPlan) -> Iterator[Citation]:
    options = (plan.best, *(way.option for way in plan.ways if way.option))
    pools = [pool for option in options for pool in option.pools]
    yield from price_citations(pool.price for pool in pools)
    yield from chip_figures(dict.fromkeys(pool.chip for pool in pools))
