"""From a question to its plan: the replicas that each kind of chip can form, and the best."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from podwright.base.errors import InputError, NoPlanError
from podwright.base.options import flag
from podwright.base.units import GIB
from podwright.base.words import plural
from podwright.diffusion.fleet import replicas_needed
from podwright.diffusion.job import (
    DEGREES,
    MAX_REPLICA_CHIPS,
    GenerationJob,
    GenerationLayout,
    launch_keys,
    runs_on,
    splits_in,
    usual_attention,
    usual_precision,
)
from podwright.diffusion.measured.doubts import is_measured
from podwright.diffusion.question import Question
from podwright.diffusion.result import GenerationOption, GenerationPlan, option_of, video_s_of
from podwright.diffusion.search import Replica, best_replica, can_offload, divisors, layouts_of
from podwright.diffusion.work import multiplied_in
from podwright.economics.costing import Costing
from podwright.economics.from_options import costing_for
from podwright.hardware.build import resized
from podwright.hardware.cluster import Cluster
from podwright.model.counts import forward_flops, parameters
from podwright.model.pipeline import pipeline_of
from podwright.profile.diffusion import find_diffusion_stack
from podwright.profile.releases import GENERIC
from podwright.serving.search.catalog import cheapest_sites
from podwright.serving.search.space import Site

_MOST_CHOSEN_CHIPS = 64  # of a replica, unless its degrees are given
_NOTED_GAIN = 0.1
_LEAST_GAIN = 0.95  # twice the chips must take at most this share of the time


@dataclass
class _Search:
    question: Question
    costings: dict[str, Costing]
    priced: list[Replica] = field(default_factory=list)

    def replica(self, site: Site, chips: int) -> Replica | None:
        """Under the first stack that can launch it in a layout that fits."""
        try:
            cluster = site.cluster if chips == site.cluster.chips else resized(site.cluster, chips)
        except InputError:  # no such slice
            return None
        found: list[Replica] = []
        for job in _jobs(self.question, cluster):
            if job.stack_name == GENERIC and found:
                break
            if layouts := _launchable(job, self.question):
                found.append(best_replica(job, layouts, self.question.profile))
                self.priced.append(found[-1])
                if found[-1].fits:
                    return found[-1]
        return min(found, key=lambda each: each.peak_bytes, default=None)

    def option(self, replica: Replica, replicas: int, *, is_sized: bool) -> GenerationOption:
        asked, costing = self.question, self.costings[replica.job.cluster.chip.key]
        return option_of(replica, replicas, asked.demand, costing, asked.profile, is_sized=is_sized)

    def on_given(self, site: Site) -> list[GenerationOption]:
        """For each size of replica that divides the chips."""
        chips, spares = site.chips or 0, self.question.demand.spare_replicas
        sizes = [size for size in divisors(chips) if size <= _most_chips(self.question)]
        replicas = (self.replica(site, size) for size in sizes if chips // size > spares)
        found = [
            self.option(each, chips // each.layout.chips - spares, is_sized=False)
            for each in replicas
            if each
        ]
        if not found:
            raise _no_layout(self.question, f"{chips}x{site.cluster.chip.key}")
        return found

    def on_chosen(self, site: Site, most_amount: float = math.inf) -> list[GenerationOption]:
        """Ever larger replicas, while one could be cheaper."""
        asked, demand, found = self.question, self.question.demand, list[GenerationOption]()
        chips, most = _pinned_chips(asked), min(_most_chips(asked), _most_on(site, asked))
        last_s, is_any_valid = math.inf, False
        while chips <= most:
            replica, chips = self.replica(site, chips), 2 * chips
            if replica is None:
                continue
            is_any_valid = True
            if not replica.fits:
                continue
            latency_s, busy_chips = replica.latency_s, replica.layout.chips * replica.latency_s
            least = busy_chips / asked.batch * (demand.rate_per_s or 1)
            # Further chips only add exchanges, unless they let the weights come off the host.
            is_dearer = least >= min([most_amount, *map(self.amount, found)])
            if replica.layout.offload == "none" and (is_dearer or latency_s > last_s * _LEAST_GAIN):
                break
            last_s = latency_s if replica.layout.offload == "none" else math.inf
            if latency_s <= (demand.latency_s or math.inf):
                count = replicas_needed(latency_s, asked.batch, demand) if demand.rate_per_s else 1
                found += [self.option(replica, count, is_sized=True)] if count else []
        if not is_any_valid:
            raise _no_layout(asked, site.cluster.chip.key)
        return sorted(found, key=self.amount)

    def amount(self, option: GenerationOption) -> float:
        """What a chip's price multiplies: a fleet's chips, or an output's chip-seconds."""
        return option.chips / (1 if self.question.demand.rate_per_s else option.outputs_per_s)

    def in_catalog(self) -> list[GenerationOption]:
        asked = self.question
        prices = {
            site: price
            for site in asked.catalog
            if (price := self.costings[site.cluster.chip.key].usd_per_chip_hour)
        }
        pipeline = pipeline_of(asked.model)
        flops = forward_flops(asked.model, 1) * pipeline.steps * (1 + pipeline.guided)

        def bounds(site: Site) -> Iterator[float]:
            job = next(_jobs(asked, site.cluster))
            narrow = job.attention == "sage" or job.is_narrow
            peak = site.cluster.chip.peak_flops_per_s(usual_precision(site.cluster.chip)) or 1
            yield flops / (peak * (4 if narrow else 1)) * (asked.demand.rate_per_s or 1)

        def attempt(site: Site, most: float) -> tuple[float, GenerationOption] | None:
            found = self.on_chosen(site, most)
            return (self.amount(found[0]), found[0]) if found else None

        measured = {site for site in prices if _is_measured(asked, site)}
        return list(cheapest_sites(prices, bounds, attempt, measured).values()) if prices else []

    def is_guess(self, option: GenerationOption) -> bool:
        """On a chip that nobody named, and on which no run was measured."""
        asked = self.question
        is_named = any(site.cluster.chip.key == option.chip for site in asked.sites)
        return not (is_named or is_measured(option.replica.job, asked.profile))


def generation_plan(asked: Question) -> GenerationPlan:
    chips = {site.cluster.chip.key: site.cluster.chip for site in (*asked.sites, *asked.catalog)}
    costings = costing_for([*chips.values()], asked.costs, always_on=True)
    search, demand = _Search(asked, dict(zip(chips, costings, strict=True))), asked.demand
    is_given = bool(asked.sites and asked.sites[0].chips)
    options, unmet = search.in_catalog(), []
    for site in asked.sites:
        found = search.on_given(site) if is_given else search.on_chosen(site)
        options += found
        unmet += [] if found else [_why_none(search, site.cluster.chip.key)]
    if not options:
        raise NoPlanError(" ".join(unmet) or _why_none(search, None))
    ranked_by, options = _ranked(search, options, is_given=is_given)
    best, pipeline = options[0], pipeline_of(asked.model)
    return GenerationPlan(
        question="fit" if not demand.rate_per_s else "load" if is_given else "fleet",
        model=asked.model.name,
        parameters=parameters(asked.model),
        width_pixels=pipeline.width,
        height_pixels=pipeline.height,
        frames=pipeline.frames,
        video_s=video_s_of(best.replica),
        tokens=asked.model.decoder.length or 0,
        steps=pipeline.steps,
        guidance="cfg" if pipeline.guided else "none",
        batch=asked.batch,
        demand=demand,
        options=tuple(options),
        ranked_by=ranked_by,
        chips_searched=len(chips) if asked.catalog else None,
        layouts_evaluated=sum(each.layouts_priced for each in search.priced),
        unmet=tuple(unmet),
        notes=(*asked.model.notes, *_catalog_notes(search, options), *_notes(asked, best)),
        calibration=asked.profile.calibration,
    )


def _ranked(
    search: _Search, options: list[GenerationOption], *, is_given: bool
) -> tuple[Literal["latency", "response", "cost", "chips"], list[GenerationOption]]:
    demand, fitting = search.question.demand, [each for each in options if each.fits]
    if not fitting:
        return "latency", sorted(options, key=lambda o: o.peak_memory_gib / o.capacity_gib)
    if is_given and demand.rate_per_s:
        return "response", sorted(fitting, key=lambda o: (o.response_s or math.inf, o.utilization))
    if is_given and not any(each.meets_latency for each in fitting):
        return "latency", sorted(fitting, key=lambda o: o.latency_s)

    def cost(option: GenerationOption) -> tuple[float, ...]:
        usd, misses = option.usd_per_output or math.inf, option.meets_latency is False
        return misses, search.is_guess(option), usd, search.amount(option), option.latency_s

    return "cost" if any(o.price for o in fitting) else "chips", sorted(fitting, key=cost)


def _jobs(asked: Question, cluster: Cluster) -> Iterator[GenerationJob]:
    """Under the stack that was named, or else under each that runs there, the usual one first."""
    chip = cluster.chip
    if asked.pins.get("offload", "none") != "none" and not can_offload(chip):
        raise InputError(f"Nothing can be offloaded from {chip.key}. Leave --offload out.")
    usual = ("diffusers",) if cluster.chips == 1 else ("xdit", "diffusers")
    known = (n for n in (*usual, "maxdiffusion", GENERIC) if runs_on(find_diffusion_stack(n), chip))
    for name in [asked.stack] if asked.stack else known:
        stack = find_diffusion_stack(name)
        if stack.is_makers and asked.model.family not in stack.splits:
            raise InputError(f"{name} runs only its own models. Leave --stack out.")
        if stack.whole_graph and asked.compile is False:
            raise InputError(f"{name} always compiles. Leave --no-compile out.")
        yield GenerationJob(
            model=asked.model,
            cluster=cluster,
            stack_name=name,
            precision=asked.precision or usual_precision(chip),
            attention=asked.attention or usual_attention(stack, chip),
            compile=bool(asked.compile),
            batch=asked.batch,
        )


def _is_measured(asked: Question, site: Site) -> bool:
    try:
        return is_measured(next(_jobs(asked, site.cluster)), asked.profile)
    except InputError:  # it cannot run the question
        return False


def _launchable(job: GenerationJob, asked: Question) -> list[GenerationLayout]:
    chips, splits = job.cluster.chips, job.splits
    if any(name not in splits for name in splits_in(asked.pins)):
        return []
    layouts = layouts_of(job, chips, splits, asked.pins)
    return [each for each in layouts if not (each.shard_weights and each.tp == chips)]


def _pinned_chips(asked: Question) -> int:
    return math.prod(asked.pins.get(name, 1) for name in DEGREES)


def _most_chips(asked: Question) -> int:
    return min(max(_MOST_CHOSEN_CHIPS, _pinned_chips(asked)), MAX_REPLICA_CHIPS)


def _most_on(site: Site, asked: Question) -> int:
    """The catalog's replicas stay within a node or a slice, as all published runs do."""
    chip = site.cluster.chip
    if site in asked.sites or chip.torus_axes:
        return MAX_REPLICA_CHIPS
    return max(chip.fabric_domain or 0, site.cluster.chips_per_node, _pinned_chips(asked))


def _no_layout(asked: Question, on: str) -> InputError:
    offered = find_diffusion_stack(asked.stack or GENERIC).splits_for(*launch_keys(asked.model))
    for name in (name for name in splits_in(asked.pins) if name not in offered):
        return InputError(
            f"{asked.stack} cannot launch {asked.model.name} with {flag(name)}. Leave out that or "
            "--stack."
        )
    spares = asked.demand.spare_replicas
    beside = f", beside {plural(spares, 'spare replica')}" if spares else ""
    return InputError(
        f"No replica of {on} has the degrees and the sharding that were given{beside}. Their "
        "product must divide the chips."
    )


def _why_none(search: _Search, chip: str | None) -> str:
    tried = [each for each in search.priced if chip in (None, each.job.cluster.chip.key)]
    on, demand = chip or "any chip with a price", search.question.demand
    if not tried:
        return f"No replica can be formed on {on}. Name a chip, or give --prices."
    if not (fitting := [each for each in tried if each.fits]):
        least = min(each.peak_bytes for each in tried) / GIB
        return (
            f"It does not fit on {on}: a chip needs at least {least:,.1f} GiB. Lower --image-size "
            "or --batch, or take a larger chip."
        )
    best = min(fitting, key=lambda each: each.latency_s)
    fills = ", and its batch must fill first" if best.job.batch > 1 and demand.rate_per_s else ""
    return (
        f"No replica on {on} meets --latency {demand.latency_s:g}s. The fastest, of "
        f"{best.layout.chips}x{best.job.cluster.chip.key}, takes {best.latency_s:,.2f} s{fills}. "
        "Raise --latency, lower --steps, or try --compile and --precision fp8."
    )


def _catalog_notes(search: _Search, options: list[GenerationOption]) -> Iterator[str]:
    asked, usd = search.question, options[0].usd_per_output or 0
    guesses = (each for each in options if search.is_guess(each))
    if cheaper := next((each for each in guesses if (each.usd_per_output or usd) < usd), None):
        yield (
            f"{cheaper.chip} may be cheaper, but no run was measured on it. "
            f"--on {cheaper.chip} takes it."
        )
    if asked.catalog and not any(site.cluster.chip.kind == "tpu" for site in asked.catalog):
        yield "TPUs always compile, so they are searched only with --compile."


def _notes(asked: Question, best: GenerationOption) -> Iterator[str]:
    job, site = best.replica.job, asked.profile.calibration
    if job.stack_name == GENERIC and not asked.stack:
        yield "No stack that is known launches this, so it is priced as a plain PyTorch port."
    if job.is_eager and asked.compile is None and best.fits:
        compiled = best_replica(replace(job, compile=True), [best.layout], asked.profile)
        if (gain := 1 - compiled.latency_s / best.latency_s) >= _NOTED_GAIN:
            yield f"--compile would take {gain:.0%} off the latency."
    if job.precision != multiplied_in(job):
        yield f"{best.chip} has no {job.precision} arithmetic, so only the weights are held so."
    if job.compile and job.stack.fuses:
        yield f"--compile has no effect: {job.stack_name} fuses that work already."
    if job.stack.encodes_on_host and job.pipeline.encoders:
        yield f"{job.stack_name} keeps the text encoders on the host."
    if site and not site.diffusion:
        yield "The profile holds no runs of generation, and changes nothing here."
