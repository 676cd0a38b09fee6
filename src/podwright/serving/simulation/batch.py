"""`Batch`: the running requests. All gain tokens at one pace, so one counter moves them all."""

import heapq
from collections.abc import Callable, Iterator
from functools import cache
from operator import add, sub
from typing import NamedTuple


@cache
def _slacks(block: int) -> list[list[int]]:
    """[offset, progress], both modulo a block: the unused places in a request's last block."""
    return [[-(p + o) % block for o in range(block)] for p in range(block)]


class _Member(NamedTuple):
    end: int  # the progress at which it has all its tokens
    request: int
    offset: int  # its length, less the progress


class Batch:
    def __init__(self, block_tokens: int) -> None:
        self._block, self._slacks = block_tokens, _slacks(block_tokens)
        self.progress = 0
        self._members: dict[int, _Member] = {}  # the newest last
        self._ends: list[_Member] = []  # a heap, which may still hold evicted members
        self._offsets = 0
        self._slack = [0] * self._block  # of all, by the progress modulo a block

    def __len__(self) -> int:
        return len(self._members)

    def add(self, request: int, length: int, final_length: int) -> None:
        offset = length - self.progress
        member = self._members[request] = _Member(final_length - offset, request, offset)
        heapq.heappush(self._ends, member)
        self._count(offset, add)

    def evict_newest(self) -> tuple[int, int]:
        """The request, and its length."""
        _, member = self._members.popitem()
        self._count(member.offset, sub)
        return member.request, member.offset + self.progress

    def finished(self) -> Iterator[int]:
        while self._members and self.tokens_to_next_end() <= 0:
            member = heapq.heappop(self._ends)
            del self._members[member.request]
            self._count(member.offset, sub)
            yield member.request

    def tokens_to_next_end(self) -> int:
        while self._members.get(self._ends[0].request) is not self._ends[0]:
            heapq.heappop(self._ends)
        return self._ends[0].end - self.progress

    def mean_length(self) -> float:
        return self._offsets / len(self._members) + self.progress

    def blocks_after(self, tokens: int) -> int:
        """That all hold, once each has gained this many tokens."""
        progress = self.progress + tokens
        slack = self._slack[progress % self._block]
        return (self._offsets + len(self._members) * progress + slack) // self._block

    def _count(self, offset: int, change: Callable[[int, int], int]) -> None:
        self._offsets = change(self._offsets, offset)
        self._slack = list(map(change, self._slack, self._slacks[offset % self._block]))
