"""A cluster and a batch for a budget, where the question leaves them open."""

import math
from itertools import takewhile

from podwright.campaign.sizing import odd_part
from podwright.hardware.build import buildable_counts
from podwright.hardware.cluster import Cluster
from podwright.scaling.rules import rule
from podwright.training.job import MAX_BATCH
from podwright.training.search.sizing import MOST_CHIPS


def round_counts(cluster: Cluster, batch: int | None) -> list[int]:
    """Chip counts that layouts divide well: 1 or 3 times a power of two, of chips or of nodes."""
    node = 1 if cluster.is_torus else odd_part(cluster.chips_per_node)
    buildable = takewhile(lambda chips: chips <= MOST_CHIPS, buildable_counts(cluster))
    counts = [n for n in buildable if odd_part(n) in (1, 3, node, 3 * node)]
    if batch is None:
        return counts
    return [n for n in counts if odd_part(n) in (1, node) or batch % odd_part(n) == 0]


def best_batch_tokens(flops: float) -> float:
    """DeepSeek's rule."""
    return float(rule("batch_tokens_at_one_flop") * flops ** rule("batch_exponent"))


def usual_batch(flops: float, seq_len: int, chips: int) -> int:
    """Sequences a step: the nearest to the rule that the chips divide well."""
    odd = odd_part(chips)
    doublings = max(round(math.log2(best_batch_tokens(flops) / seq_len / odd)), 0)
    return odd << min(doublings, (MAX_BATCH // odd).bit_length() - 1)
