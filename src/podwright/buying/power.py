"""Without workloads: what the money buys of each chip, and what that does on reference jobs."""

import math
from dataclasses import replace
from typing import cast

from podwright.base.errors import InputError, PodwrightError
from podwright.base.notes import on_method
from podwright.base.options import flag
from podwright.base.ranges import Figure
from podwright.buying.market import Supply
from podwright.buying.no_mix import misfit_of, over_limits
from podwright.buying.option import held_pool
from podwright.buying.planning import Progress, shared_keys, unused_quotes
from podwright.buying.question import Question, question_of
from podwright.buying.result import BuyingPower, Haul
from podwright.buying.scenario import Scenario, scenario_from
from podwright.buying.workloads.learning import Training
from podwright.buying.workloads.serving import Service
from podwright.hardware.accelerator import MAX_CHIPS

_TRAINING = {"seq_len": "8k", "batch": 512, "tokens": "1T"}
_REFERENCES = {
    "serve": {
        "model": "llama-3-70b",
        "rate": 50,
        "input_tokens": 2048,
        "output_tokens": 256,
        "ttft": "1s",
        "tpot": "50ms",
    },
    "train": [{"model": "llama-3-8b", **_TRAINING}, {"model": "llama-3-70b", **_TRAINING}],
}
_MOST_JOB_CHIPS = 512  # a chip for each sequence
_NOT_SOLD = "it is not sold, or has no current purchase price"
_METHOD = (
    "Serving is llama-3-70b in bf16, with 2,048 tokens in and 256 out. Nine requests in ten get "
    "their first token within 1 s and each next within 50 ms, also with 20% more traffic.",
    "Training has 512 sequences of 8,192 tokens a step, and counts failures. It is planned on the "
    f"largest power of two of the chips, up to {_MOST_JOB_CHIPS}; the rest work at that rate.",
    "The total holds the purchase, interest, upkeep, space and electricity, with the chips always "
    "at work.",
)


def buying_power(scenario: Scenario, on_progress: Progress | None = None) -> BuyingPower:
    if not scenario.options.keys() & {"capex", "max_power"}:
        raise InputError(
            "There is nothing to decide. Give a scenario with [[serve]], [[train]] or [[rl]] "
            "tables, or ask what some money buys, like --capex 5M."
        )
    for name in scenario.options.keys() & {"terms", "price", "provider", "second_chip_saves"}:
        raise InputError(f"{flag(name)} has no effect without workloads. Leave it out.")
    question = question_of(replace(scenario, tables=scenario_from(_REFERENCES, [], {}).tables))
    supplies = question.market.supplies.values()
    for supply in supplies:
        if supply.is_asked and not (supply.misfit or supply.is_sold):
            raise InputError(
                "TPUs can only be rented. Give a scenario with workloads, or another --on."
                if supply.costing.chip.kind == "tpu"
                else supply.costing.ownership_missing or ""
            )
    sold, hauls = [each for each in supplies if each.is_sold], []
    trusted = set.intersection(*({*each.chips} for each in question.workloads))
    for place, supply in enumerate(sold):
        if on_progress:
            on_progress(place / len(sold), supply.key)
        if haul := _haul(question, supply, can_win=supply.key in trusted):
            hauls.append(haul)
    if not hauls:
        raise misfit_of([] if sold else [*supplies]) or _too_little(question, sold)
    figures = zip(*(each.work.values() for each in hauls), strict=True)
    done = [[work.value if work else 0 for work in job] for job in figures if any(job)]
    hauls = [
        replace(haul, score=sum(job[at] / max(job) for job in done) / (len(done) or 1))
        for at, haul in enumerate(hauls)
    ]
    keys = shared_keys(question, sold)
    keys["left_out"] |= {e.key: e.misfit or _NOT_SOLD for e in supplies if not e.is_sold}
    return BuyingPower(
        **keys,
        options=tuple(sorted(hauls, key=lambda each: (not each.can_win, -each.score))),
        warnings=tuple(unused_quotes(question, [e for e in supplies if e.is_sold or e.misfit])),
        notes=(*question.site_notes, *on_method(*_METHOD)),
    )


def _haul(question: Question, supply: Supply, *, can_win: bool) -> Haul | None:
    lot, rules = supply.first_purchase, question.rules
    by_capex, by_power = rules.capex_usd / lot.capex_usd, rules.peak_w / lot.peak_w
    if not (count := math.floor(round(min(by_capex, by_power), 9))):
        return None
    if count * lot.chips > MAX_CHIPS:
        raise InputError(
            f"That is over {MAX_CHIPS:,} {supply.key}, the most that is planned. Give a lower "
            "--capex or --max-power."
        )
    pool = held_pool(question.market, {lot: count}, question.years, 1)
    work = {
        (table.kind, table.keys["model"]): each.most_requests_per_s(supply, pool.chips)
        if isinstance(each, Service)
        else _tokens_per_day(cast(Training, each), supply, pool.chips)
        for table, each in zip(question.tables, question.workloads, strict=True)
    }
    return Haul(
        capex_usd=lot.capex_usd * count,
        peak_mw=pool.peak_mw,
        total_usd=pool.total_usd,
        binds="capex" if by_capex <= by_power else "max_power",
        pools=(pool,),
        work=work,
        score=0,
        can_win=can_win,
    )


def _tokens_per_day(job: Training, supply: Supply, chips: int) -> Figure | None:
    run = job.sizes_on(supply).at(min(1 << (chips.bit_length() - 1), _MOST_JOB_CHIPS))
    if run is None:
        return None
    return Figure(run.days, *run.days_range).inverse() * (run.tokens * chips / run.chips)


def _too_little(question: Question, sold: list[Supply]) -> PodwrightError:
    if not sold:
        return InputError("No chip has a current purchase price. Give --buy-price CHIP=USD.")
    rules, lots = question.rules, [each.first_purchase for each in sold]
    lot = min(
        lots, key=lambda e: max(e.capex_usd / max(rules.capex_usd, 1), e.peak_w / rules.peak_w)
    )
    usd = lot.capex_usd if lot.capex_usd > rules.capex_usd else None
    watts = lot.peak_w if lot.peak_w > rules.peak_w else None
    return over_limits(f"The smallest purchase, {lot.chips}x{lot.chip},", usd, watts, " with ")
