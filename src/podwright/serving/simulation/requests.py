"""`Requests`: the load on a scheduler, as columns."""

from dataclasses import dataclass, replace

import numpy as np

from podwright.base.columns import Floats, Ints

# Users whose answers are all equally long would come back together for ever, as no real ones do.
LENGTH_SPREAD = 0.1


@dataclass(frozen=True, kw_only=True)
class Requests:
    arrival_s: Floats  # ascending
    input_tokens: Ints
    output_tokens: Ints  # at least 1
    # A closed loop: this many arrive at 0, and each further one when an earlier one has finished.
    users: int | None = None
    turn_s: float = 0  # from that end to that arrival
    # Names for the pieces that each prompt begins with. Equal names mean equal text up to there.
    prefixes: tuple[tuple[int, ...], ...] | None = None
    prefix_piece_tokens: int = 512

    def __len__(self) -> int:
        return len(self.input_tokens)

    def take(self, rows: Ints) -> "Requests":
        return replace(
            self,
            arrival_s=self.arrival_s[rows],
            input_tokens=self.input_tokens[rows],
            output_tokens=self.output_tokens[rows],
            prefixes=self.prefixes and tuple(self.prefixes[row] for row in rows.tolist()),
        )


def varied(tokens: int, count: int, spread: float, rng: np.random.Generator) -> Ints:
    """Lengths spread evenly about their mean, in a random order."""
    shares = (rng.permutation(count) + 0.5) / count * 2 - 1
    return np.asarray(np.maximum(np.round(tokens * (1 + spread * shares)), 1), np.int64)


def all_at_once(count: int, input_tokens: int, output_tokens: int) -> Requests:
    return Requests(
        arrival_s=np.zeros(count),
        input_tokens=np.full(count, input_tokens),
        output_tokens=np.full(count, output_tokens),
    )
