"""`Question`: the arguments of `plan_serving`, read and checked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.economics.options import CostOptions
from podwright.hardware.accelerator import MAX_CHIPS
from podwright.hardware.bare_chip import is_any
from podwright.model.load import ModelSource, load_model
from podwright.model.spec import ModelSpec
from podwright.profile.profile import ProfileSource, load_profile, profile_with
from podwright.serving.options import ServingOptions
from podwright.serving.plan_file import SavedServingPlan
from podwright.serving.question.demand import Demand, demand_from
from podwright.serving.question.family import check_options, for_task, useless_options
from podwright.serving.question.setup import MAX_DEGREE, pins_from, setup_from, size_of
from podwright.serving.question.sites import catalog_sites, site_for
from podwright.serving.search.space import MAX_CHUNKS, Pins, Setup, Site

MAX_SITES = 16
OF_HOSTING = ("busy_hours", "private", "api_input_price", "api_output_price", "api_cached_price")
_OF_POOLS = ("prefill_chips", "decode_chips", "prefill_tp")
_OF_TRAFFIC = (
    *("percentile", "headroom", "length_spread", "lengths", "prefix_tokens", "seed"),
    *("disaggregate", "spare_replicas", "kv_offload", "chance"),
)


@dataclass(frozen=True, kw_only=True)
class Question:
    setup: Setup
    sites: tuple[Site, ...]
    is_open: bool = False  # the sites are the catalog's, and only the best are wanted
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
    model: ModelSource | ModelSpec | None,
    places: Sequence[Source],
    saved: SavedServingPlan | None,
    profile: ProfileSource | None,
    typed: ServingOptions,
) -> Question:
    constants = profile_with(saved.profile) if saved and profile is None else load_profile(profile)
    if saved:
        replica = saved.pool.replica
        spec = for_task(replica.model if model is None else load_model(model), typed)
        check_options(spec, typed)
        moot = [
            *useless_options(spec),
            *(["precision"] if saved.keeps_checkpoint and not model else []),
        ]
        options = saved.options(typed, new_chips=bool(places), without=moot)
        draft = replica.speculation.draft if replica.speculation else None
        setup = setup_from(spec, options, constants, replica.stack, draft)
    elif model is None or not places:
        raise InputError(
            f"The {'model' if model is None else 'chip'} is missing. Give MODEL and --on CHIP, "
            "or a saved --plan."
        )
    else:
        spec, options = for_task(load_model(model), typed), typed
        check_options(spec, typed)
        setup = setup_from(spec, options, constants)
    sites = _saved_site(saved, options) if saved and not places else _sites(places, options)
    demand = demand_from(options, setup.model)
    if demand:
        _check_budget(sites[0].pins, demand)
    is_open = any(map(is_any, places))
    _check_sites(options, setup, sites, is_open=is_open)
    notes = list(_without_effect(typed, sites, demand, is_open=is_open))
    if saved and saved.from_log and "trace" not in options:
        notes.append("The plan was sized on a log, and holds only its means. --trace replays it.")
    return Question(
        setup=setup,
        sites=sites,
        is_open=is_open,
        demand=demand,
        options=options,
        prefill_pins=_prefill_pins(options, saved, demand),
        notes=tuple(notes),
    )


def _sites(places: Sequence[Source], options: ServingOptions) -> tuple[Site, ...]:
    if len(places) > MAX_SITES:
        raise InputError(f"--on is given {len(places)} times. Compare at most {MAX_SITES}.")
    named = [site_for(place, options) for place in places if not is_any(place)]
    others = catalog_sites(options, named) if any(map(is_any, places)) else []
    sites = tuple(dict.fromkeys([*named, *others]))
    if len({site.chips is None for site in sites}) > 1:
        raise InputError(
            "Some --on have a count and others do not. Give counts to compare clusters, or bare "
            "chips to size a fleet of each."
        )
    return sites


def _check_sites(
    options: ServingOptions, setup: Setup, sites: Sequence[Site], *, is_open: bool
) -> None:
    if is_open and options.get("disaggregate"):
        raise InputError("--on any searches single pools. Name the chips for --disaggregate.")
    if setup.cache_tokens and (sites[1:] or options.get("disaggregate")):
        raise InputError("--cache-tokens is that of one deployment. Give one --on, and one pool.")
    chips = [site.cluster.chip for site in sites]
    hostless = [chip.key for chip in chips if not chip.host_gb_per_s]
    wanted = {
        "--kv-offload": setup.kv_offload_gib,
        "--offload": setup.offload_layers or setup.offload in ("experts", "layers"),
    }
    for name, value in wanted.items():
        if value and hostless and not is_open:
            raise InputError(f"{hostless[0]} has no link to a host's memory. Leave {name} out.")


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
    if demand.traffic.load.requests:
        raise InputError(
            "A job has no latency for separate pools to protect. Leave --disaggregate out, or "
            "give the --requests a --rate or a --concurrency."
        )
    if demand.traffic.mix.output == 1:
        raise InputError("An answer of one token needs no decode pool. Leave --disaggregate out.")
    pins = saved.prefill.pins if saved and saved.prefill else pins_from(options)
    tp = size_of(options, "prefill_tp", MAX_DEGREE)
    own = Pins(tp=tp, max_batch=pins.max_batch, max_batch_tokens=pins.max_batch_tokens)
    return own if tp else pins


def _without_effect(
    typed: ServingOptions, sites: Sequence[Site], demand: Demand | None, *, is_open: bool
) -> Iterator[str]:
    def idle(names: Sequence[str], why: str) -> Iterator[str]:
        if flags := [flag(name) for name in names if name in typed]:
            yield f"{' and '.join(flags)} {'has' if len(flags) == 1 else 'have'} no effect {why}."

    if all(site.cluster.chip.kind != "gpu" for site in sites):
        yield from idle(["eager"], "where there are no CUDA graphs")
    if demand is None:
        money = () if is_open else CostOptions.__annotations__
        yield from idle((*_OF_TRAFFIC, *_OF_POOLS, *OF_HOSTING, *money), "without traffic")
        return
    traffic = demand.traffic
    if traffic.load.turns == 1 and not (traffic.log and traffic.log.requests.prefixes):
        yield from idle(["routing", "kv_offload"], "where no conversation comes back")
    if traffic.mix.computed == traffic.mix.input:
        yield from idle(["api_cached_price"], "where no prompt repeats another")
    if demand.traffic.mix.output == 1:
        yield from idle(["tpot"], "on answers of one token")
    if sites[0].chips:
        yield from idle(["headroom", "chance"], "where the number of chips is given")
    elif not traffic.targets and (traffic.load.users or traffic.load.sent):
        yield from idle(["chance"], "without a target, where no queue can grow without end")
    if demand.traffic.load.requests:
        yield from idle(["percentile", *OF_HOSTING], "on a job")
        if not (sites[0].chips or demand.traffic.load.deadline_s):
            raise InputError("A job's fleet is sized by its time. Give a --deadline, like 12h.")
