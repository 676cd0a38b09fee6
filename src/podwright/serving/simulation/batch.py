"""`Batch`: the running requests. All gain tokens at one pace, so one counter moves them all."""

from functools import cache
from heapq import heappop, heappush
from operator import mul


@cache
def _slacks(block: int) -> list[list[int]]:
    """[progress, offset], both modulo a block: the unused places in a request's last block."""
    return [[-(p + o) % block for o in range(block)] for p in range(block)]


# The progress at which it has all its tokens, the request, and its length less the progress.
_Member = tuple[int, int, int]
_NEVER = 2**62


class Batch:
    __slots__ = (
        "_block",
        "_ends",
        "_members",
        "_residues",
        "next_end",
        "offsets",
        "progress",
        "size",
    )

    def __init__(self, block_tokens: int) -> None:
        self._block = block_tokens
        self.size = self.progress = self.offsets = 0
        self.next_end = _NEVER  # the progress at which one ends
        self._members: dict[int, _Member] = {}  # the newest last
        self._ends: list[_Member] = []  # a heap, whose first is never an evicted member
        self._residues = [0] * block_tokens  # how many offsets leave each, modulo a block

    def add(self, request: int, length: int, final_length: int) -> None:
        offset = length - self.progress
        member = self._members[request] = (final_length - offset, request, offset)
        heappush(self._ends, member)
        self.next_end = self._ends[0][0]
        self.size += 1
        self.offsets += offset
        self._residues[offset % self._block] += 1

    def evict_newest(self) -> tuple[int, int]:
        """The request, and its length."""
        request = next(reversed(self._members))
        return request, self._remove(request) + self.progress

    def pop_next(self) -> int:
        """The request that ends at `next_end`."""
        request = heappop(self._ends)[1]
        self._remove(request)
        return request

    def blocks_after(self, tokens: int) -> int:
        """That all hold, once each has gained this many tokens."""
        progress: int = self.progress + tokens
        slack: int = sum(map(mul, self._residues, _slacks(self._block)[progress % self._block]))
        return (self.offsets + self.size * progress + slack) // self._block

    def _remove(self, request: int) -> int:
        members, ends = self._members, self._ends
        offset = members.pop(request)[2]
        self.size -= 1
        self.offsets -= offset
        self._residues[offset % self._block] -= 1
        while ends:
            if members.get((first := ends[0])[1]) is first:
                self.next_end = first[0]
                return offset
            heappop(ends)
        self.next_end = _NEVER
        return offset
