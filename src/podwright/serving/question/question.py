"""`Question`: the arguments of `plan_serving`, read and checked."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.economics.options import CostOptions
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.model.load import load_model
from podwright.profile.profile import load_profile, profile_with
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.question.demand import Demand, demand_from
from podwright.serving.question.family import check_options, useless_options
from podwright.serving.question.options import (
    MAX_DEGREE,
    ServingOptions,
    pins_from,
    setup_from,
    size_of,
)
from podwright.serving.question.sites import site_for
from podwright.serving.search.space import MAX_CHUNKS, Pins, Setup, Site

MAX_SITES = 16
OF_HOSTING = ("busy_hours", "private", "api_input_price", "api_output_price")
_OF_POOLS = ("prefill_chips", "decode_chips", "prefill_tp")
_OF_TRAFFIC = ("percentile", "headroom", "length_spread", "prefix_tokens", "seed", "disaggregate")


@dataclass(frozen=True, kw_only=True)
class Question:
    setup: Setup
    sites: tuple[Site, ...]
    demand: Demand | None
    options: ServingOptions
    prefill_pins: Pins | None  # None: one pool does both
    notes: tuple[str, ...]

    def pools_on(self, site: Site) -> tuple[Site, Site]:
        """The prefill pool's chips and the decode pool's."""
        first, second = (size_of(self.options, name, MAX_CHIPS) for name in _OF_POOLS[:2])
        if site.chips and (first or 1) + (second or 1) > site.chips:
            raise InputError(
                f"The two pools need at least {(first or 1) + (second or 1)} chips, and {site} has "
                f"{site.chips}. Give more chips, or smaller pools."
            )
        prefill = replace(site, role="prefill", chips=first, pins=self.prefill_pins or site.pins)
        return prefill, replace(site, role="decode", chips=second)


def question_from(
    model: Source | None,
    on: Source | Sequence[Source] | None,
    saved: SavedServingPlan | None,
    profile: Source | None,
    typed: ServingOptions,
) -> Question:
    places = [on] if isinstance(on, str | os.PathLike) else list(on or ())
    constants = profile_with(saved.profile) if saved and profile is None else load_profile(profile)
    if saved:
        replica = saved.pool.replica
        spec = replica.model if model is None else load_model(model)
        check_options(spec, typed)
        options = saved.options(typed, new_chips=bool(places), without=useless_options(spec))
        draft = replica.speculation.draft if replica.speculation else None
        setup = setup_from(spec, options, constants, replica.stack, draft)
    elif model is None or not places:
        raise InputError(
            f"The {'model' if model is None else 'chip'} is missing. Give MODEL and --on CHIP, "
            "or a saved --plan."
        )
    else:
        spec, options = load_model(model), typed
        check_options(spec, typed)
        setup = setup_from(spec, options, constants)
    sites = _saved_site(saved, options) if saved and not places else _sites(places, options)
    demand = demand_from(options, setup.model)
    if demand:
        _check_budget(sites[0].pins, demand)
    notes = list(_without_effect(typed, sites, demand))
    if saved and saved.from_log and "trace" not in options:
        notes.append("The plan was sized on a log, and holds only its means. --trace replays it.")
    return Question(
        setup=setup,
        sites=sites,
        demand=demand,
        options=options,
        prefill_pins=_prefill_pins(options, saved, demand),
        notes=tuple(notes),
    )


def _sites(places: Sequence[Source], options: ServingOptions) -> tuple[Site, ...]:
    if len(places) > MAX_SITES:
        raise InputError(f"--on is given {len(places)} times. Compare at most {MAX_SITES}.")
    sites = tuple(dict.fromkeys(site_for(place, options) for place in places))
    if len({site.chips is None for site in sites}) > 1:
        raise InputError(
            "Some --on have a count and others do not. Give counts to compare clusters, or bare "
            "chips to size a fleet of each."
        )
    return sites


def _saved_site(saved: SavedServingPlan, options: ServingOptions) -> tuple[Site, ...]:
    if options.keys() & {"network", "chips_per_node", "memory"}:
        raise InputError("--network, --chips-per-node and --memory adjust --on. Give that as well.")
    return (Site(cluster=saved.pool.replica.cluster, chips=saved.chips, pins=pins_from(options)),)


def _check_budget(pins: Pins, demand: Demand) -> None:
    least = math.ceil(demand.traffic.load.input_tokens / MAX_CHUNKS)
    if (pins.max_batch_tokens or least) < least:
        raise InputError(
            f"--max-batch-tokens {pins.max_batch_tokens} cuts a prompt into over {MAX_CHUNKS:,} "
            f"steps, too many to simulate. Give {least:,} or more."
        )


def _prefill_pins(
    options: ServingOptions, saved: SavedServingPlan | None, demand: Demand | None
) -> Pins | None:
    if not options.get("disaggregate"):
        if needing := [flag(name) for name in _OF_POOLS if name in options]:
            raise InputError(f"{needing[0]} describes separate pools. Give --disaggregate as well.")
        return None
    if demand is None:
        return None
    if not demand.traffic.load.requests_per_s:
        raise InputError(
            "--disaggregate needs requests that arrive by themselves. Give --rate or --trace."
        )
    if demand.traffic.mix.output == 1:
        raise InputError("An answer of one token needs no decode pool. Leave --disaggregate out.")
    pins = saved.prefill.pins if saved and saved.prefill else pins_from(options)
    tp = size_of(options, "prefill_tp", MAX_DEGREE)
    return replace(pins, tp=tp, pp=None, ep=None) if tp else pins


def _without_effect(
    typed: ServingOptions, sites: Sequence[Site], demand: Demand | None
) -> Iterator[str]:
    def idle(names: Sequence[str], why: str) -> Iterator[str]:
        if flags := [flag(name) for name in names if name in typed]:
            yield f"{' and '.join(flags)} {'has' if len(flags) == 1 else 'have'} no effect {why}."

    if demand is None:
        names = (*_OF_TRAFFIC, *_OF_POOLS, *OF_HOSTING, *CostOptions.__annotations__)
        yield from idle(names, "without traffic")
        return
    if demand.traffic.mix.output == 1:
        yield from idle(["tpot"], "on answers of one token")
    if sites[0].chips:
        yield from idle(["headroom"], "where the number of chips is given")
    if demand.traffic.load.requests:
        yield from idle(["percentile", *OF_HOSTING], "on a job")
        if not (sites[0].chips or demand.traffic.load.deadline_s):
            raise InputError("A job's fleet is sized by its time. Give a --deadline, like 12h.")
