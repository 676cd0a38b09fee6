"""From each phase's step to the days, dollars and megawatts of the whole run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache, partial
from typing import Any

from podwright.base.errors import NoPlanError
from podwright.base.ranges import Range, combined, factors_of
from podwright.base.units import GIB, JOULES_PER_MWH, SECONDS_PER_DAY, SECONDS_PER_HOUR
from podwright.campaign.assumptions import Assumptions
from podwright.campaign.finish import CampaignRun
from podwright.campaign.notes import notes_on, warnings_on
from podwright.campaign.phases import Stepped
from podwright.campaign.recovery import checkpoint_bytes, nodes
from podwright.campaign.result import Campaign, Holding, Phase
from podwright.campaign.schedule import Schedule, Work, added, schedule_of
from podwright.campaign.spares import Spares, spares_for
from podwright.economics.bill import Usage, bill_by_terms
from podwright.economics.costing import Costing
from podwright.economics.footprint import footprint
from podwright.economics.options import Terms
from podwright.hardware.cluster import Cluster
from podwright.model.counts import parameters, trainable_parameters, training_flops
from podwright.model.inputs import inputs_in_words, samples_name

MOST_STRETCH = 1000  # of a run by its stops; past it, the run is said never to end


@dataclass(frozen=True, kw_only=True)
class Conditions:
    assumed: Assumptions
    costings: Mapping[str, Costing]  # by chip
    start: date


def campaign_of(stepped: Sequence[Stepped], conditions: Conditions) -> Campaign:
    """Raises `NoPlanError` if the run is stopped so often that it never ends."""
    model, assumed = stepped[0].job.model, conditions.assumed
    count, tokens = parameters(model), sum(phase.tokens for phase in stepped)
    saved = max(trainable_parameters(s.job.model, s.job.lora) for s in stepped)
    works = [
        Work(cluster=s.job.cluster, steps=s.steps, step_s=s.step_s, step_s_range=s.step_s_range)
        for s in stepped
    ]
    schedule_under = cache(partial(schedule_of, saved, works))
    schedule = schedule_under(assumed)
    pairs = list(zip(stepped, schedule.runs, strict=True))
    for phase, run in pairs:
        _check_ends(phase, run)
    holdings = tuple(
        holding_of(cluster, conditions.costings[cluster.chip.key], assumed, schedule_under)
        for cluster in dict.fromkeys(schedule.clusters)
    )
    longest = max(pairs, key=lambda pair: pair[1].mean_s)[0]
    days, high_days = schedule.median_s / SECONDS_PER_DAY, schedule.range_s[1] / SECONDS_PER_DAY
    time_s = added(run.time_s() for run in schedule.runs)
    return Campaign(
        model=model.name,
        parameters=count,
        cluster=_name(longest),
        chips=longest.job.cluster.chips,
        tokens=tokens,
        images_name=samples_name(stepped[0].job.model),
        images=sum(phase.steps * (phase.job.images or 0) for phase in stepped) or None,
        flops=sum(
            training_flops(s.job.model, s.job.seq_len, s.job.lora) * s.job.batch * s.steps
            for s in stepped
        ),
        days=days,
        days_range=(schedule.range_s[0] / SECONDS_PER_DAY, high_days),
        days_p90=high_days,
        days_p90_failures_only=schedule.failures_range_s[1] / SECONDS_PER_DAY,
        compute_days=time_s["compute"] / SECONDS_PER_DAY,
        start=conditions.start,
        finish=_after(conditions.start, days),
        finish_p90=_after(conditions.start, high_days),
        goodput=schedule.goodput,
        goodput_range=schedule.goodput_range,
        mean_days={part: seconds / SECONDS_PER_DAY for part, seconds in time_s.items()},
        interruptions=schedule.stops,
        interruptions_range=schedule.stops_range,
        interruptions_by_cause=added(run.interruptions() for run in schedule.runs),
        checkpoint_gib=checkpoint_bytes(saved) / GIB,
        checkpoint="async" if assumed.asynchronous else "blocking",
        chip_hours=sum(holding.bill.chip_hours for holding in holdings),
        **_money_and_power(holdings, tokens, factors_of(schedule.median_s, schedule.range_s)),
        phases=tuple(_phase(phase, run) for phase, run in pairs),
        holdings=holdings,
        warnings=tuple(dict.fromkeys(warnings_on(stepped, holdings, schedule, assumed))),
        notes=tuple(dict.fromkeys(notes_on(pairs, assumed))),
    )


def _money_and_power(holdings: Sequence[Holding], tokens: int, time: Range) -> dict[str, Any]:
    """Each total is a rate times the hours, whose errors are independent."""
    bills, prints = [h.bill for h in holdings], [h.footprint for h in holdings]
    cost, cost_range = _total([(b.cost_usd, b.cost_usd_range) for b in bills], time)
    energy, energy_range = _total([(f.energy_mwh, f.energy_mwh_range) for f in prints], time)
    co2e, co2e_range = _total([(f.co2e_tonnes, f.co2e_tonnes_range) for f in prints], time)
    largest = max(prints, key=lambda one: (one.peak_mw is None, one.peak_mw))
    per_mwh = tokens / JOULES_PER_MWH
    return {
        "cost_usd": cost,
        "cost_usd_range": cost_range,
        "cost_usd_range_at_quoted_price": cost and combined(cost, time),
        "cost_usd_by_part": cost and added(h.cost_usd_by_part or {} for h in holdings),
        "bound_usd": sum(b.bound_usd or 0 for b in bills) or None,
        "tokens_per_usd": cost and tokens / cost,
        "tokens_per_usd_range": cost_range and (tokens / cost_range[1], tokens / cost_range[0]),
        "energy_mwh": energy,
        "energy_mwh_range": energy_range,
        "tokens_per_joule": energy and per_mwh / energy,
        "tokens_per_joule_range": energy_range
        and (per_mwh / energy_range[1], per_mwh / energy_range[0]),
        "co2e_tonnes": co2e,
        "co2e_tonnes_range": co2e_range,
        "peak_mw": largest.peak_mw,
        "peak_mw_range": largest.peak_mw_range,
    }


def _total(
    parts: Sequence[tuple[float | None, Range | None]], time: Range
) -> tuple[float | None, Range | None]:
    known = [(value, *ends) for value, ends in parts if value is not None and ends]
    if len(known) < len(parts):
        return None, None
    value, low, high = map(sum, zip(*known, strict=True))
    if not value:  # a grid without carbon
        return 0.0, (0.0, 0.0)
    return value, combined(value, time, factors_of(value, (low, high)))


def _phase(phase: Stepped, run: CampaignRun) -> Phase:
    job, recovery = phase.job, run.recovery
    return Phase(
        name=phase.name,
        cluster=_name(phase),
        tokens=phase.tokens,
        seq_len=job.seq_len,
        batch=job.batch,
        inputs=inputs_in_words(job.model, job.batch, job.seq_len),
        steps=phase.steps,
        step_time_s=phase.step_s,
        step_time_s_range=phase.step_s_range,
        mfu=job.peak_step_s / phase.step_s,
        mean_days=run.mean_s / SECONDS_PER_DAY,
        goodput=run.compute_s / run.mean_s,
        failures_per_node_day=recovery.failures_per_s * SECONDS_PER_DAY / nodes(job.cluster),
        hours_between_stops=1 / recovery.stops_per_s / SECONDS_PER_HOUR
        if recovery.stops_per_s
        else None,
        checkpoint_interval_steps=run.interval_steps,
        checkpoint_interval_s=run.interval_s,
        checkpoint_pause_s=recovery.pause_s,
        checkpoint_lag_s=recovery.lag_s,
        detection_s=recovery.detection_s,
        restart_s=recovery.restart_s,
        plan=phase.plan,
    )


def _check_ends(phase: Stepped, run: CampaignRun) -> None:
    recovery = run.recovery
    if run.mean_s > MOST_STRETCH * run.unbroken_s:
        needed_s = recovery.restart_s + run.interval_s + recovery.pause_s + recovery.lag_s
        rates = "--failure-rate"
        rates += ", --preemption-rate, --preemption-wait" if recovery.preemptions_per_s else ""
        raise NoPlanError(
            f"The run would never end: {phase.job.cluster} is stopped every "
            f"{1 / recovery.stops_per_s:,.0f} s, stands still after each stop, and then needs "
            f"{needed_s:,.0f} s to restart and reach a checkpoint. Use fewer chips, or lower "
            f"{rates}, the recovery times or the time between checkpoints.",
            {"days": None},
        )


def _name(phase: Stepped) -> str:
    return phase.plan.cluster if phase.plan else str(phase.job.cluster)


def _after(start: date, days: float) -> date | None:
    return start + timedelta(days=int(days)) if days <= (date.max - start).days else None


def holding_of(
    cluster: Cluster,
    costing: Costing,
    assumed: Assumptions,
    schedule_under: Callable[[Assumptions], Schedule],
) -> Holding:
    """Each way to pay is billed as if it had been chosen."""

    def held(terms: Terms) -> tuple[Usage, Spares]:
        schedule = schedule_under(replace(assumed, spot=terms == "spot"))
        runs = schedule.runs_on(cluster)
        spares = spares_for(runs, cluster, assumed, owned=terms == "owned")
        return _usage(cluster.chips, runs, schedule), spares

    def billed(terms: Terms) -> Usage:
        job, spares = held(terms)
        chips = costing.paid_chips(job.chips + spares.billed_chips, terms)
        return Usage(chips, job.hours, job.busy * job.chips / chips)

    job, spares = held(costing.terms)
    bill, runs = bill_by_terms(costing, billed), schedule_under(assumed).runs_on(cluster)
    spare_share = 1 - cluster.chips / bill.chips
    return Holding(
        cluster=str(cluster),
        chip=cluster.chip.key,
        chips=cluster.chips,
        spares=spares,
        bill=bill,
        cost_usd_by_part=_by_part(bill.cost_usd, spare_share, runs) if bill.cost_usd else None,
        footprint=footprint(costing, *job),
    )


def _held_s(runs: list[CampaignRun]) -> dict[str, float]:
    """Nobody pays for chips that were taken away."""
    time_s = added(run.time_s() for run in runs)
    return {part: part_s for part, part_s in time_s.items() if part != "waiting"}


def _by_part(cost_usd: float, spare_share: float, runs: list[CampaignRun]) -> dict[str, float]:
    time_s = _held_s(runs)
    usd_per_s = cost_usd * (1 - spare_share) / sum(time_s.values())
    parts = {part: part_s * usd_per_s for part, part_s in time_s.items()}
    return parts | {"spares": cost_usd * spare_share}


def _usage(chips: int, runs: list[CampaignRun], schedule: Schedule) -> Usage:
    """Work that is lost later still draws power."""
    time_s = _held_s(runs)
    held_s = sum(time_s.values())
    hours = held_s * schedule.median_s / schedule.mean_s / SECONDS_PER_HOUR
    return Usage(chips, hours, (time_s["compute"] + time_s["lost_work"]) / held_s)
