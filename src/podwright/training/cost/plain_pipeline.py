"""What a rank holds under torch.distributed.pipelining. Results are [rank, layout]."""

import numpy as np

from podwright.base.columns import Flags, Floats, Ints
from podwright.training.cost.stages import Ranks
from podwright.training.layout import Layouts


def puts_off_weights(layouts: Layouts) -> Flags:
    return layouts.runs("zero-bubble") | layouts.runs("dualpipe")


def messages(layouts: Layouts, ranks: Ranks) -> Floats:
    """Sent for each micro-batch, and received.

    Each stage passes on an output and a gradient, but for the model's two ends and a V's tip.
    """
    count: Floats = 2 * layouts.vpp - ranks.held[0] - ranks.held[-1] - 2 * _at_tip(layouts, ranks)
    return count


def message_buffers(layouts: Layouts, micro_batches: Ints, ranks: Ranks) -> Floats:
    """A step's receive buffers are made up front. What is sent may stay until its end, too."""
    # At a V's tip, the output and the gradient that need not travel become the receive buffers.
    each = messages(layouts, ranks) * (1 + _keeps_sent(layouts)) + 2 * _at_tip(layouts, ranks)
    count: Floats = each * micro_batches
    return count


def waiting_bytes(
    layouts: Layouts,
    micro_batches: Ints,
    ranks: Ranks,
    passes: Ints,
    *,
    kept: Floats,
    operands: Floats,
    message_bytes: Floats,
) -> Floats:
    """The most that `passes` through a stage leave for later, the head and the messages aside.

    Of each layer, `kept` waits for its backward pass and `operands` for its weight gradients.
    """
    pp, vpp, position = layouts.pp, layouts.vpp, ranks.position
    folded = layouts.runs("dualpipe")

    def of_stages(per_layer: Floats, message_bytes: Floats) -> tuple[Floats, Floats, Floats]:
        """The first stage's, or the mean if that is more; the fullest other one's; and all's."""
        first, other, whole = (
            np.einsum("lkr,lr->kr", held[:-1], per_layer[:-1])
            for held in (ranks.first, ranks.other, ranks.held)
        )
        # Every stage but the model's last has a message for its output.
        first, other = (np.maximum(size - message_bytes, 0) for size in (first, other))
        whole = whole - message_bytes * (vpp - ranks.held[-1])
        return np.maximum(first, whole / vpp), other, whole

    first, other, whole = of_stages(kept, message_bytes * _keeps_sent(layouts))
    # A rank's first stage is the first to start and the last to end, so it holds up to two rounds.
    two_rounds = 2 * -(-micro_batches // np.maximum(micro_batches // pp, 1))
    on_first = np.where(folded, 2 * pp - position, two_rounds)
    on_first = np.minimum(np.minimum(on_first, micro_batches), passes)
    saved = np.minimum(on_first * first + (passes - on_first) * other, micro_batches * whole)
    saved = np.where(layouts.runs("gpipe"), micro_batches * whole, saved)

    # Putting a stage's weight gradients off trades what it kept for their operands, which no
    # recomputation shrinks. Each later rank puts off one more: under DualPipe, only as it drains.
    first_operands, other_operands, _ = of_stages(operands, 0 * message_bytes)
    put_off = np.minimum(position + 1, micro_batches)
    steady = saved + np.where(folded, 1, put_off) * (first_operands - first)
    draining = put_off * (first_operands + other_operands) / 2 + (pp - put_off) * first
    most: Floats = np.maximum(
        saved, np.maximum(steady, folded * draining) * puts_off_weights(layouts)
    )
    return most


def _at_tip(layouts: Layouts, ranks: Ranks) -> Flags:
    at_tip: Flags = (layouts.vpp == 2) & (ranks.position == layouts.pp - 1)
    return at_tip & layouts.runs("dualpipe")


def _keeps_sent(layouts: Layouts) -> Flags:
    """The runtime of the looped schedules waits for its sends only when the step ends."""
    return (layouts.vpp > 1) | layouts.runs("zero-bubble")
