"""`PrefixCache`: the beginnings of earlier prompts that are still in memory."""

from collections import OrderedDict
from itertools import takewhile


class PrefixCache:
    """The least recently used piece goes first. A hit saves compute, and is not shared memory."""

    def __init__(self, pieces: int) -> None:
        self._room = pieces
        self._held: OrderedDict[int, None] = OrderedDict()

    def hits(self, prefix: tuple[int, ...]) -> int:
        return sum(1 for _ in takewhile(self._held.__contains__, prefix))

    def keep(self, prefix: tuple[int, ...]) -> None:
        # A piece is of no use without those before it, so the tail is the first to go.
        for piece in reversed(prefix):
            self._held[piece] = None
            self._held.move_to_end(piece)
        while len(self._held) > self._room:
            self._held.popitem(last=False)
