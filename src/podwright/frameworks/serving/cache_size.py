"""A cache's size as an engine counts it: llama.cpp in cells, and the others as vLLM logs it."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial

from podwright.frameworks.serving.engine import Engine
from podwright.serving.simulation.cache import logged_tokens
from podwright.serving.simulation.server import UNLIMITED, Server, server_of

CELL_STEP = 256  # to which llama.cpp rounds its cache, and each slot's part of it


def size_of(engine: Engine, server: Server) -> int:
    cache = server.memory.cache
    if not engine.counts_cells:
        return logged_tokens(cache, server.replica)
    return max(bisect_right(range(UNLIMITED), cache.blocks, key=partial(_blocks, server)) - 1, 0)


def holding(engine: Engine, server: Server, size: int) -> Server:
    """With a cache of that size, whether it fits or not."""
    if engine.counts_cells:
        cache = replace(server.memory.cache, blocks=_blocks(server, size))
        size = logged_tokens(cache, server.replica) or size
    return server_of(replace(server.replica, cache_tokens=max(size, 1)), server.profile)


def slot_tokens(cells: int, slots: int) -> int:
    """Of each of the slots that share those cells out (llama-context.cpp)."""
    return _padded(_padded(cells) // slots)


def _padded(cells: int) -> int:
    return -(-cells // CELL_STEP) * CELL_STEP


def _blocks(server: Server, cells: int) -> int:
    cache, idle_slots = server.memory.cache, server.limits.batch - 1
    return cache.request_blocks(cells, cache.in_flight_tokens) + idle_slots * cache.state_blocks
