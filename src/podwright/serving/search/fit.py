"""Whether a model fits, in which layout, and what would make it fit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from podwright.base.errors import InputError
from podwright.serving.lengths import caches_tokens
from podwright.serving.search.space import Pins, Setup, Site, leanest, servers_on
from podwright.serving.simulation.server import Server

_HIGH_UTILIZATION = 0.95
_USEFUL_TOKENS = 32768


def usual_layout(site: Site, servers: Sequence[Server], tokens: int) -> Server:
    """Of given chips, all as one replica. Otherwise the fewest that hold a request of `tokens`.

    Without a cache of tokens, a larger replica has nothing more to offer.
    """
    pooled = site.chips and caches_tokens(servers[0].replica.model)

    def order(server: Server) -> tuple[float, ...]:
        layout = server.layout
        size = -layout.chips if pooled else layout.chips
        if not server.memory.fits:
            return 2, -server.memory.cache_bytes
        return server.longest_request < tokens, size, layout.pp, -layout.tp, layout.ep

    return min(servers, key=order)


def smaller_layout(chosen: Server, servers: Sequence[Server], tokens: int) -> Server | None:
    """The smallest replica with a useful cache, if there is room for several."""
    tokens = max(tokens, min(chosen.longest_request, _USEFUL_TOKENS))
    smaller = [
        server
        for server in servers
        if 2 * server.layout.chips <= chosen.layout.chips and server.longest_request >= tokens
    ]
    return min(smaller, key=lambda s: (s.layout.chips, s.layout.pp, -s.layout.tp), default=None)


def cures(site: Site, setup: Setup, failed: Server, tokens: int) -> Iterator[str]:
    """Single changes after which it holds a request of `tokens`, as flags, the mildest first."""

    def holds(site: Site, setup: Setup) -> Server | None:
        with suppress(InputError):
            server = usual_layout(site, servers_on(site, setup, tokens), tokens)
            return server if server.longest_request >= tokens else None
        return None

    lean, states = leanest(failed, Pins()), failed.most_states
    if states and failed.with_limits(states, failed.limits.tokens).longest_request >= tokens:
        yield f"--max-batch {states}"
    elif lean.longest_request >= tokens:
        yield f"--max-batch {lean.limits.batch} --max-batch-tokens {lean.limits.tokens}"
    roomier = replace(setup, memory_utilization=_HIGH_UTILIZATION)
    if failed.replica.memory_utilization < _HIGH_UTILIZATION and holds(site, roomier):
        yield f"--gpu-memory-utilization {_HIGH_UTILIZATION}"
    free = replace(site, pins=replace(site.pins, tp=None, pp=None, ep=None))
    if free != site and site.chips and (server := holds(free, setup)):
        yield layout_flags(server)
    narrow = failed.replica.precisions.narrow
    for name in ("fp8", "int4"):
        if not (narrow and narrow.weights == name) and holds(site, replace(setup, precision=name)):
            yield f"--precision {name}"
            break
    server = holds(replace(free, chips=None), setup)
    if server and (site.chips is None or server.layout.chips > site.chips):
        on = f"--on {server.layout.chips}x{site.cluster.chip.key}"
        yield on if free == site else f"{on} {layout_flags(server)}"


def layout_flags(server: Server) -> str:
    layout = server.layout
    more = (f" --{name} {n}" for name, n in (("pp", layout.pp), ("ep", layout.ep)) if n > 1)
    return f"--tp {layout.tp}{''.join(more)}"
