"""What a step of reinforcement learning takes at least, on any number of a chip."""

import numpy as np

from podwright.model.counts import (
    active_parameters,
    forward_flops,
    reread_bytes_per_token,
    training_flops,
    weights_by_part,
)
from podwright.rl.job import RlJob


def least_chip_s(job: RlJob) -> float:
    """Its matmuls at the chip's peak, and its cache at the memory's. A critic is left out."""
    model, chip, parts = job.model, job.cluster.chip, weights_by_part(job.model)
    wide = max(chip.peak_flops_per_s(name) or 0 for name in ("bf16", "fp16", "fp32"))
    narrow = max(wide, chip.peak_flops_per_s("fp8") or 0)
    # Attention is convex in the length, so samples of the mean length cost least.
    length = max(int(job.episodes.mean_tokens), 1)
    flops = training_flops(model, length, job.lora)
    flops += (job.needs_logprobs + job.reference) * forward_flops(model, length)
    training_s = flops / (narrow if job.precision == "fp8" else wide)
    weights = max(active_parameters(model) - parts["embedding"] - parts["head"], 0)
    is_narrow = job.rollout_precision == "fp8"
    matmuls_s = 2 * weights * job.episodes.output_tokens / (narrow if is_narrow else wide)
    # Each written token reads the cache of those before it. A group may share its prompt's.
    pairs = float(np.mean(np.square(job.episodes.output_quantiles, dtype=float))) / 2
    read_bytes = pairs * (reread_bytes_per_token(model) or 0) / (1 + is_narrow)
    reading_s = read_bytes / ((chip.memory_gb_per_s or np.inf) * 1e9)
    return job.samples * (training_s + max(matmuls_s, reading_s))
