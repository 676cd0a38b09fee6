"""Pipeline schedules in closed form: their idle time, and the activations that they hold."""

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.training.layout import Layouts


def copies(layouts: Layouts) -> Ints:
    """DualPipe feeds two copies of the model from opposite ends; its V shape (vpp 2) needs one."""
    return np.asarray(1 + (layouts.runs("dualpipe") & (layouts.vpp == 1)))


def stages_in_flight(layouts: Layouts, micro_batches: Ints, position: Ints) -> Ints:
    """The most forward passes of a stage that the rank at `position` has yet to run backward."""
    pp, vpp = layouts.pp, layouts.vpp
    # A round of micro-batches passes a rank's other stages before the first one turns back. Rounds
    # hold pp each, and share out what is left over.
    earlier_laps = (vpp - 1) * -(-micro_batches // np.maximum(micro_batches // pp, 1))
    # Zero-bubble's later ranks put weight gradients off, until all hold as much as the first.
    splits, folded, gpipe = (
        layouts.runs("zero-bubble"),
        layouts.runs("dualpipe"),
        layouts.runs("gpipe"),
    )
    fewer_by_rank = (1 + (vpp > 1)) * ~(splits | folded | gpipe)
    on_first = earlier_laps + (1 + ((vpp > 1) & ~splits)) * (pp - 1) + 1
    on_first = np.where(gpipe, micro_batches * vpp, np.where(folded, pp * vpp + 1, on_first))
    return np.asarray(np.minimum(on_first - fewer_by_rank * position, micro_batches * vpp))


def bubble_s(
    layouts: Layouts,
    micro_batches: Ints,
    *,
    forward_s: Floats,
    backward_s: Floats,
    weight_s: Floats,
    whole_model_s: Floats,
) -> Floats:
    """How long the slowest rank waits in a step.

    The times are that rank's for one micro-batch. `weight_s` is the part of `backward_s` that makes
    weight gradients, which no other stage waits for. `whole_model_s` sums forward and backward over
    all ranks. The other ranks are taken to be alike and to come before it, as before a heavy head.
    """
    pp, vpp = layouts.pp, layouts.vpp
    splits, folded = layouts.runs("zero-bubble"), layouts.runs("dualpipe")
    rank_s, put_off_s = forward_s + backward_s, weight_s * (splits | folded)
    input_s = backward_s - put_off_s
    pace = (whole_model_s - rank_s) / np.maximum(pp - 1, 1) / rank_s  # another rank's time over it
    excess_s = (1 - pace) * rank_s

    # Before the slowest rank starts and after it ends, a micro-batch crosses one stage of each
    # other. ZB-H1 spends some of that on weight gradients: F + I − W remains of F + I + W.
    wait_s = np.maximum(forward_s + input_s - put_off_s, np.maximum(forward_s, input_s))
    idle_s = (pp - 1) * pace * wait_s / vpp
    # Too few micro-batches never fill the pipeline: the first one's round trip sets the time.
    chain_s = (1 - put_off_s / rank_s) * (whole_model_s + (micro_batches - 1) * rank_s / vpp)
    idle_s = np.maximum(idle_s, chain_s + pace * put_off_s / vpp - micro_batches * rank_s)
    # A slow stage's own weight gradients are longer, and so fill more of its wait.
    own_s = (pp - 1) * (pace * forward_s + np.maximum(pace * input_s - put_off_s, 0))
    filled_s = np.maximum(own_s, idle_s - (micro_batches - 1) * excess_s)
    idle_s = np.where(splits & (vpp == 1), filled_s, idle_s)

    # DualPipe waits (stages/2 − 1)(F + 2B − 3W), with B the whole backward pass. A slow rank works
    # through part of that, as about pp micro-batches pass it while the pipeline fills and drains.
    wait_s = np.maximum(forward_s + 2 * backward_s - 3 * put_off_s, 2 * input_s)
    dualpipe_s = (pp * vpp / 2 - 1) * pace * wait_s / vpp
    return np.where(folded, np.maximum(dualpipe_s - pp * excess_s, dualpipe_s / 3), idle_s)


def lockstep_s(
    layouts: Layouts,
    micro_batches: Ints,
    *,
    places: Ints,
    block_s: Floats,
    head_s: Floats,
) -> Floats:
    """What the slowest rank also waits where it has several stages, and early stages are fuller.

    Ranks then move in step, and each waits for any neighbour that is in a fuller stage. `places`
    are shared out as `stage_slots` does it. `block_s` is [forward, backward, weights].
    """
    pp, stages = layouts.pp, layouts.pp * layouts.vpp
    each, fuller = np.divmod(places, stages)
    forward_s, backward_s, weight_s = block_s
    whole_s = forward_s + backward_s

    def round_s(run: Ints, share: Floats) -> Floats:
        # A round of pp micro-batches takes run + pp − 1 turns to pass a run of fuller stages. Some
        # rank is slow in each, and the slowest rank itself in pp for each of its laps in the run.
        turns = (run - 1) % pp
        hops = pp - turns
        turns = np.minimum(turns, stages - (run - 1 + hops))
        # The delay then has to get back to the run's first rank, and fades by a pass at each hop:
        # directly, or round the ring behind the gradients. Zero-bubble's gradients run ahead.
        back_s = np.minimum(hops * (each + 1) * whole_s, pp * each * forward_s)
        ahead_s = turns * (share + each + (2 * run >= stages)) * weight_s
        fades_s = np.where(layouts.runs("zero-bubble"), ahead_s, back_s * ~layouts.runs("gpipe"))
        return np.where(run > 0, np.maximum(share * turns * whole_s - fades_s, 0), 0)

    # A heavy head joins the run across the ring's seam. Else the embedding's light place starts it.
    heavy = np.clip(head_s / whole_s - 1, 0, 1)
    worst_s = np.maximum(round_s(fuller + 1, heavy), round_s(fuller - 1, 1 - heavy))
    looped = (fuller > 0) & ~layouts.runs("dualpipe")
    # The first and the last round overlap the pipeline's filling and draining.
    return np.where(looped, worst_s * np.maximum(micro_batches / pp - 0.5, 0), 0)
