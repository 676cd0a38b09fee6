"""The parts of a step and of a chip's memory, in words."""

from collections.abc import Mapping

from podwright.training.estimate import Estimate

PART_NAMES = {
    "elementwise": "element-wise",
    "tensor_parallel": "tp traffic",
    "context_parallel": "cp traffic",
    "expert_parallel": "ep traffic",
    "data_parallel": "dp traffic",
    "pipeline_transfers": "pp traffic",
    "pipeline_bubble": "pipeline bubble",
    "launches": "kernel launches",
    "offload": "host link",
    "overhead": "fixed overhead",
    "uneven_ranks": "uneven ranks",
}


def part_names(best: Estimate) -> Mapping[str, str]:
    """With one rank to shard over, sharding sends nothing, and only its bookkeeping is left."""
    alone = best.layout.dp * best.layout.cp == 1
    return PART_NAMES | ({"data_parallel": "sharding overhead"} if alone else {})
