"""The layouts and limits that are worth trying on some chips."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace

from podwright.base.errors import InputError
from podwright.hardware.build import full_domain, resized
from podwright.hardware.cluster import Cluster
from podwright.model.spec import Experts, ModelSpec
from podwright.profile.profile import Profile
from podwright.profile.serving import ServingStack
from podwright.serving.cost.precision import precisions_for
from podwright.serving.cost.startup import layout_refusal, splits_heads
from podwright.serving.replica import Replica, ReplicaLayout, Speculation
from podwright.serving.simulation.server import Role, Server, server_of
from podwright.serving.traffic import Traffic

DEFAULT_STACK = "vllm"
MOST_STAGE_CHIPS = 64
MOST_STAGES = 32
TOKEN_BUDGETS = (512, 2048, 8192, 32768)
LEAST_BATCH = 16
MAX_CHUNKS = 1024  # steps for the mean prompt, each of which is simulated
_SEARCHED_CHUNKS = 128
_BATCH_MARGIN = 1.25  # over what the cache holds of mean requests, for times when they are short


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What is never searched."""

    model: ModelSpec
    stack: ServingStack
    profile: Profile
    precision: str | None = None
    kv_precision: str | None = None
    memory_utilization: float | None = None
    speculation: Speculation | None = None


@dataclass(frozen=True, kw_only=True)
class Pins:
    tp: int | None = None
    pp: int | None = None
    ep: int | None = None
    max_batch: int | None = None
    max_batch_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class Site:
    """Chips for replicas. These need no network between them, so any count will do."""

    cluster: Cluster  # of their kind; the whole, where it can be built
    chips: int | None  # None: as many as it takes
    pins: Pins = Pins()
    role: Role = "both"

    def __str__(self) -> str:
        if self.chips == self.cluster.chips:
            return str(self.cluster)
        return f"{self.chips}x{self.cluster.chip.key}" if self.chips else self.cluster.chip.key


def servers_on(site: Site, setup: Setup, longest: int = 0) -> list[Server]:
    """Each valid layout with the engine's own limits, whether it fits or not.

    A pipeline is priced without bubbles, and hardly measured. So it is tried only where engines
    advise one: past the widest tp, without a fast fabric, or to use an uneven number of chips.
    It grows while the weights outweigh the cache, or the `longest` request has no room.
    """
    pins, found, faults = site.pins, list[Server](), list[InputError]()
    if site.chips and pins.tp:  # it describes a deployment, and the rest are replicas
        pins = replace(pins, pp=pins.pp or 1, ep=pins.ep or 1)
    _check_divides(site, pins)
    stages = list(_stages(site, setup.model, pins))
    widest = max(tp for tp, _ in stages)
    depths = _sizes(site, min(len(setup.model.decoder.blocks), MOST_STAGES))
    anywhere = site.cluster.chip.fabric in ("pcie", "none") or bool((site.chips or 0) % widest)
    for tp, ep in stages:
        cramped, stage = True, max(tp, ep)
        for pp in [pins.pp] if pins.pp else depths if anywhere or stage >= widest else [1]:
            if site.chips and stage * pp > site.chips:
                break
            if not (cramped or stage * pp == site.chips):
                continue
            try:
                found.append(server := _server(site, setup, ReplicaLayout(tp=tp, pp=pp, ep=ep)))
            except InputError as error:
                faults.append(error)
                continue
            memory = server.memory
            if layout_refusal(server.replica):
                break  # no pipeline cures that
            cramped = memory.cache_bytes < memory.weight_bytes or server.longest_request < longest
    if not found:
        raise faults[0]
    return [server for server in found if not layout_refusal(server.replica)] or found


def leanest(server: Server, pins: Pins) -> Server:
    """With the limits that leave the most cache."""
    return server.with_limits(
        pins.max_batch or min(LEAST_BATCH, server.limits.batch),
        pins.max_batch_tokens or TOKEN_BUDGETS[0],
    )


def limits_for(server: Server, pins: Pins, traffic: Traffic) -> list[Server]:
    """Each token budget that leaves room for the longest request, ascending.

    A batch limit far above what the cache holds only takes memory from it, so it is halved.
    """
    lean, tokens = leanest(server, pins), math.ceil(traffic.mix.context)
    if lean.longest_request < traffic.longest:
        return []
    sensible = (size for size in TOKEN_BUDGETS if size * _SEARCHED_CHUNKS >= traffic.mix.input)
    budgets = sorted({*sensible, TOKEN_BUDGETS[-1], server.replica.max_batch_tokens})
    found, batch = [], server.replica.max_batch
    for budget in [pins.max_batch_tokens] if pins.max_batch_tokens else budgets:
        own = server.with_limits(batch, budget)
        while not pins.max_batch and own.limits.batch // 2 >= LEAST_BATCH:
            half, held = own.limits.batch // 2, own.memory.cache.requests(tokens)
            margin = _BATCH_MARGIN * (2 if traffic.log else 1)
            if own.longest_request >= traffic.longest and half < held * margin:
                break
            own = own.with_limits(half, budget)
        if own.longest_request >= traffic.longest:
            found.append(own)
    return found


def _server(site: Site, setup: Setup, layout: ReplicaLayout) -> Server:
    cluster, stack = site.cluster, setup.stack
    if cluster.chips % layout.chips or site.chips != cluster.chips:
        cluster = cluster if cluster.chips == layout.chips else resized(cluster, layout.chips)
    batch, batch_tokens = stack.limits_on(cluster.chip.architecture, cluster.chip.memory_gib)
    replica = Replica(
        model=setup.model,
        cluster=cluster,
        layout=layout,
        precisions=precisions_for(
            setup.model, cluster.chip, stack, setup.precision, setup.kv_precision
        ),
        stack=stack,
        max_batch=site.pins.max_batch or batch,
        max_batch_tokens=site.pins.max_batch_tokens or batch_tokens,
        memory_utilization=setup.memory_utilization or stack.utilization_on(cluster.chip.kind),
        speculation=setup.speculation,
    )
    server = server_of(replica, setup.profile, site.role)
    return server if site.pins.max_batch else _within_states(server)


def _within_states(server: Server) -> Server:
    """With the largest batch limit that has room for its states. A lower one leaves more room."""
    batch, tokens = server.limits

    def overflows(limit: int) -> bool:
        states = server.with_limits(limit, tokens).most_states
        return states is not None and limit > states

    if not overflows(batch):
        return server
    return server.with_limits(bisect_left(range(1, batch), True, key=overflows) or batch, tokens)


def _check_divides(site: Site, pins: Pins) -> None:
    tp, ep, pp = pins.tp or 1, pins.ep or 1, pins.pp or 1
    if site.chips and site.chips % (chips := max(tp, ep) * pp):
        raise InputError(
            f"A replica has max(tp {tp}, ep {ep}) × pp {pp} = {chips} chips, which does not divide "
            f"the {site.chips} of {site}. Change a degree, or give --on "
            f"{math.ceil(site.chips / chips) * chips}x{site.cluster.chip.key}."
        )


def _sizes(site: Site, most: int) -> list[int]:
    """Powers of two, and the divisors of a given count."""
    return [n for n in range(1, most + 1) if n & (n - 1) == 0 or (site.chips or 1) % n == 0]


def _stages(site: Site, model: ModelSpec, pins: Pins) -> Iterator[tuple[int, int]]:
    """tp stays inside the fast fabric. Experts take a whole stage, or are split as attention is."""
    chip = site.cluster.chip
    domain = site.cluster.fast_domain if site.chips == site.cluster.chips else full_domain(chip)
    sizes = _sizes(site, min(site.chips or MOST_STAGE_CHIPS, MOST_STAGE_CHIPS))
    experts = [mixer.count for mixer in model.mixers if isinstance(mixer, Experts)]
    spreads = [n for n in sizes if n == 1 or (experts and not any(e % n for e in experts))]
    tps = [n for n in sizes if n <= domain and splits_heads(model, n)]
    for tp in [pins.tp] if pins.tp else tps:
        for ep in [pins.ep] if pins.ep else [n for n in spreads if n == 1 or n % tp == 0]:
            yield tp, ep
