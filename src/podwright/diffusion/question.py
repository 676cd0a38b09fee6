"""The question that the options of `plan_serving` mean for a diffusion model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

from podwright.base.errors import InputError, one_of, quoted
from podwright.base.files import Source
from podwright.base.options import checked_whole, flag, stated
from podwright.base.units import parse_duration_s, parse_size
from podwright.diffusion.fleet import Demand
from podwright.diffusion.job import (
    DEGREES,
    MAX_BATCH,
    MAX_REPLICA_CHIPS,
    MAX_STEPS,
    GenerationOffload,
    GenerationPrecision,
)
from podwright.diffusion.options import SHARED, DiffusionOptions
from podwright.diffusion.plan_file import SavedGenerationPlan
from podwright.diffusion.search import Pins
from podwright.economics.options import CostOptions
from podwright.hardware.bare_chip import is_any
from podwright.model.inputs import inputs_kept
from podwright.model.pipeline import pipeline_of, sized
from podwright.model.spec import ModelSpec
from podwright.model.towers import common_heads
from podwright.profile.diffusion import DiffusionAttention, find_diffusion_stack
from podwright.profile.profile import Profile, ProfileSource, load_profile, profile_with
from podwright.serving.options import ServingOptions
from podwright.serving.question.setup import headroom_from, pins_from, read_rate, targets_from
from podwright.serving.question.sites import catalog_sites, site_for
from podwright.serving.search.space import Site

MAX_SPARES = 1024

_OF_CLUSTER = ("chips_per_node", "network", "memory")
_OF_RATE = ("percentile", "headroom", "spare_replicas")
_INSTEAD = {
    "ttft": "--latency",
    "tpot": "--latency",
    "input_tokens": "--prompt-tokens",
    "output_tokens": "--image-size",
    "max_batch": "--batch",
    "eager": "--no-compile",
    **dict.fromkeys(("concurrency", "users", "sessions", "trace", "requests"), "--rate"),
}
_MAKERS = ("NVIDIA", "AMD", "Google")  # for whose chips a known stack is written


@dataclass(frozen=True, kw_only=True)
class Question:
    model: ModelSpec
    sites: tuple[Site, ...]  # that were named
    catalog: tuple[Site, ...]  # with --on any
    demand: Demand
    pins: Pins
    batch: int
    # None: the usual one for each chip.
    stack: str | None
    precision: GenerationPrecision | None
    attention: DiffusionAttention | None
    compile: bool | None
    costs: CostOptions
    profile: Profile


def question_from(
    model: ModelSpec,
    on: Sequence[Source],
    saved: SavedGenerationPlan | None,
    profile: ProfileSource | None,
    typed: Mapping[str, Any],
) -> Question:
    known = {*SHARED, *DiffusionOptions.__annotations__, *CostOptions.__annotations__}
    for name in (name for name in typed if name not in known):
        cure = f"Give {_INSTEAD[name]}." if name in _INSTEAD else "Leave it out."
        raise InputError(
            f"{flag(name)} is for language models, and {model.name} is a diffusion model. {cure}"
        )
    options = _saved_options(saved, model, typed, is_moved=bool(on)) if saved else dict(typed)
    model = _with_sampling(model, options)
    costs = {name: options[name] for name in options.keys() & CostOptions.__annotations__}
    where = cast(ServingOptions, costs | {n: options[n] for n in _OF_CLUSTER if n in options})
    sites = [site_for(each, where) for each in on if not is_any(each)]
    if saved and not on:
        for name in typed.keys() & _OF_CLUSTER:
            raise InputError(f"{flag(name)} adjusts --on. Give that as well.")
        chips = saved.job.cluster.chips * saved.replicas
        sites = [Site(cluster=saved.job.cluster, chips=chips, pins=pins_from(where))]
    if not (sites or on):
        raise InputError("The chip is missing. Give it like --on h100, --on 8xh100 or --on any.")
    catalog = catalog_sites(where, sites) if any(map(is_any, on)) else []
    if len({site.chips is None for site in (*sites, *catalog)}) > 1:
        raise InputError("Some of --on have a count and some have none. Give each one, or none.")
    if "headroom" in typed and sites and sites[0].chips:
        raise InputError("--headroom has no effect where the number of chips is given. Remove it.")

    def chosen(name: str, kind: Any) -> Any:
        return one_of(name, options[name], get_args(kind)) if name in options else None

    # TPUs always compile, so they are only set against chips that do too.
    compile = _switch("compile", options) if "compile" in options else None
    catalog = [site for site in catalog if site.cluster.chip.vendor in _MAKERS]
    if not (compile or "stack" in options or any(map(_is_tpu, sites))):
        catalog = [site for site in catalog if not _is_tpu(site)]
    if compile is None and "stack" not in options and len({*map(_is_tpu, (*sites, *catalog))}) > 1:
        compile = True
    return Question(
        model=model,
        sites=tuple(sites),
        catalog=tuple(catalog),
        demand=_demand(options),
        pins=_pins(model, options),
        batch=parse_size(options.get("batch", 1), "--batch", most=MAX_BATCH),
        stack=_stack(options["stack"]) if "stack" in options else None,
        precision=chosen("precision", GenerationPrecision),
        attention=chosen("attention", DiffusionAttention),
        compile=compile,
        costs=cast(CostOptions, costs),
        profile=profile_with(saved.profile) if saved and not profile else load_profile(profile),
    )


def _is_tpu(site: Site) -> bool:
    return site.cluster.chip.kind == "tpu"


def _saved_options(
    saved: SavedGenerationPlan, model: ModelSpec, typed: Mapping[str, Any], *, is_moved: bool
) -> dict[str, Any]:
    """The saved question under what was typed. Its layout stands if only the demand changes."""
    job, demand = saved.job, saved.demand
    options = stated(
        {
            "batch": job.batch,
            "compile": job.compile or None,
            "rate": demand.rate_per_s,
            "latency": demand.latency_s and f"{demand.latency_s}s",
            **({name: getattr(demand, name) for name in _OF_RATE} if demand.rate_per_s else {}),
            **({} if model is job.model else inputs_kept(job.model, model)),
        }
    )
    if not is_moved or job.is_narrow:
        options["precision"] = job.precision
    if not (is_moved or "stack" in typed):
        options["attention"] = job.attention
    of_demand = {"rate", "latency", *_OF_RATE, *CostOptions.__annotations__}
    if model is job.model and not is_moved and typed.keys() <= of_demand:
        options |= vars(saved.layout) | {"stack": job.stack_name}
    return options | dict(typed)


def _with_sampling(model: ModelSpec, options: Mapping[str, Any]) -> ModelSpec:
    model = sized(model, *map(options.get, ("image_size", "frames", "prompt_tokens")))
    pipeline = pipeline_of(model)
    steps = parse_size(options.get("steps", pipeline.steps), "--steps", most=MAX_STEPS)
    usual = "cfg" if pipeline.guided else "none"
    guided = one_of("guidance", options.get("guidance", usual), ("cfg", "none")) == "cfg"
    return replace(model, pipeline=replace(pipeline, steps=steps, guided=guided))


def _demand(options: Mapping[str, Any]) -> Demand:
    for name in () if "rate" in options else options.keys() & _OF_RATE:
        raise InputError(f"{flag(name)} needs traffic. Give --rate as well.")
    shared, target = cast(ServingOptions, options), options.get("latency")
    return Demand(
        rate_per_s=read_rate(options["rate"]) if "rate" in options else None,
        latency_s=None
        if target is None
        else parse_duration_s(target, "--latency", least_s=0.001, most_days=1),
        percentile=targets_from(shared).percentile,
        headroom=headroom_from(shared),
        spare_replicas=checked_whole(
            options.get("spare_replicas", 0), "--spare-replicas", 0, MAX_SPARES
        ),
    )


def _pins(model: ModelSpec, options: Mapping[str, Any]) -> Pins:
    pins: dict[str, Any] = {
        name: parse_size(options[name], flag(name), most=MAX_REPLICA_CHIPS)
        for name in DEGREES
        if name in options
    }
    heads, by_heads = common_heads(model), pins.get("ulysses", 1) * pins.get("tp", 1)
    if heads % by_heads:
        named = " × ".join(
            f"{flag(name)} {pins[name]}" for name in ("ulysses", "tp") if name in pins
        )
        raise InputError(
            f"{named} does not divide the {heads} heads of {model.name}. Give a divisor, and the "
            "rest as --ring."
        )
    if pins.get("cfg_parallel", 1) > 1 + pipeline_of(model).guided:
        passes = "two passes" if pipeline_of(model).guided else "one pass without --guidance cfg"
        raise InputError(f"--cfg-parallel is {pins['cfg_parallel']}, and a step has {passes}.")
    if math.prod(pins.values()) > MAX_REPLICA_CHIPS:
        raise InputError(f"The degrees make more than {MAX_REPLICA_CHIPS} chips. Lower them.")
    pins |= {n: _switch(n, options) for n in ("shard_weights", "tiled_vae") if n in options}
    if "offload" in options:
        pins["offload"] = one_of("offload", options["offload"], get_args(GenerationOffload))
    if pins.get("shard_weights") and pins.get("offload", "none") != "none":
        raise InputError("Sharded weights stay on their chips. Leave out --offload.")
    return pins


def _stack(given: object) -> str:
    if ":" in str(given):
        raise InputError(
            f"Only today's release is priced. Give --stack {str(given).split(':')[0]}."
        )
    return find_diffusion_stack(str(given)).name


def _switch(name: str, options: Mapping[str, Any]) -> bool:
    if not isinstance(value := options[name], bool):
        raise InputError(f"{flag(name)} is {quoted(value)}. Give True or False.")
    return value
