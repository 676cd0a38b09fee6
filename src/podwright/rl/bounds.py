"""What a step of reinforcement learning takes at least, on any number of a chip."""

from podwright.model.counts import active_parameters, weights_by_part
from podwright.rl.job import RlJob


def least_chip_s(job: RlJob) -> float:
    """Its matmuls at the chip's peak. Attention, the tables and a critic are left out."""
    chip, parts = job.cluster.chip, weights_by_part(job.model)
    weights = max(active_parameters(job.model) - parts["embedding"] - parts["head"], 0)
    wide = max(chip.peak_flops_per_s(name) or 0 for name in ("bf16", "fp16", "fp32"))
    narrow = max(wide, chip.peak_flops_per_s("fp8") or 0)
    # Frozen weights get no gradient.
    passes = (2 if job.lora else 3) + job.needs_logprobs + job.reference
    training_s = passes * job.tokens / (narrow if job.precision == "fp8" else wide)
    written = job.samples * job.episodes.output_tokens
    return (
        2 * weights * (training_s + written / (narrow if job.rollout_precision == "fp8" else wide))
    )
