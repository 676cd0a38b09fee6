"""`Cache`: the paged keys and values of one scheduler, counted in blocks."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

_LONGEST = 2**31


@dataclass(frozen=True, kw_only=True)
class Cache:
    """A block holds some tokens of the layers that see the whole context.

    A windowed layer needs no more than its window. Its part is taken whole at admission, and so
    is a recurrent layer's state.
    """

    blocks: int
    block_tokens: int = 16
    grows: bool = True  # some layer sees the whole context
    windows: tuple[tuple[int, float], ...] = ()  # a window, and its layers' bytes over a block's
    state_blocks: int = 0  # for a request of any length
    # A window's old blocks are freed only once the steps under way are done. An engine starts only
    # if its longest request has room for those tokens too.
    in_flight_tokens: int = 0

    def window_blocks(self, final_tokens: int, beyond: int = 0) -> int:
        return self.state_blocks + sum(
            math.ceil(weight * -(-min(final_tokens, window + beyond) // self.block_tokens))
            for window, weight in self.windows
        )

    def request_blocks(self, tokens: int, beyond: int = 0) -> int:
        return self.grows * -(-tokens // self.block_tokens) + self.window_blocks(tokens, beyond)

    @property
    def tokens(self) -> int:
        """In requests shorter than any window. 0 for a model that caches no token."""
        weights = self.grows + sum(weight for _, weight in self.windows)
        return int(self.blocks / weights) * self.block_tokens if weights else 0

    def requests(self, tokens: int) -> int:
        """How many of this length it holds at once."""
        return self.blocks // self.request_blocks(tokens)

    @property
    def longest_request(self) -> int | None:
        """None if windows let a request of any length fit."""
        needed = partial(self.request_blocks, beyond=self.in_flight_tokens)
        longest = bisect_right(range(_LONGEST), self.blocks, key=needed) - 1
        return None if longest == _LONGEST - 1 else max(longest, 0)
