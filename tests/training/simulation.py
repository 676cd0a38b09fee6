"""Pipeline schedules played event by event, from each rank's order of work."""

from collections import deque
from itertools import accumulate


def step_s(ranks, forward_s, backward_s, weight_s, scales=None):
    """When the last rank ends. The times are lists by stage; `weight_s` is part of `backward_s`.

    `scales` are factors on them, one for each micro-batch.
    """
    last = len(forward_s) - 1
    input_s = [whole - weight for whole, weight in zip(backward_s, weight_s, strict=True)]
    takes_s = {"F": forward_s, "B": backward_s, "I": input_s, "W": weight_s}

    def source(kind, stage, item):
        if kind == "F":
            return "F", stage - 1, item
        if kind == "W":
            return "I", stage, item
        return ("F", last, item) if stage == last else ("I", stage + 1, item)

    queues, clocks = [deque(order) for order in ranks], [0.0] * len(ranks)
    done = {("F", -1, item): 0.0 for order in ranks for bundle in order for *_, item in bundle}
    while any(queues):
        known = len(done)
        for rank, queue in enumerate(queues):
            while queue and all(source(*task) in done for task in queue[0]):
                bundle = queue.popleft()
                start = max(clocks[rank], *(done[source(*task)] for task in bundle))
                clocks[rank] = start + sum(
                    takes_s[kind][stage] * (1 if scales is None else scales[item])
                    for kind, stage, item in bundle
                )
                for kind, stage, item in bundle:
                    done["I" if kind == "B" else kind, stage, item] = clocks[rank]
        assert len(done) > known, "the schedule deadlocks"
    return max(clocks)


def most_in_flight(order):
    """A forward pass's activations live until its weight gradients are made."""
    change = {"F": 1, "I": 0, "B": -1, "W": -1}
    return max(accumulate(change[kind] for bundle in order for kind, _, _ in bundle))
