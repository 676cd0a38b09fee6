"""The trainer's passes over a step's samples, priced by training's cost model for many layouts."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Flags, Floats, Ints, round_up
from podwright.hardware.build import build_cluster, resized, with_node
from podwright.hardware.cluster import Cluster
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.profile.rl import trainer_stack
from podwright.profile.stack import stack_of_year
from podwright.rl.episodes import LONGEST_PROMPT
from podwright.rl.job import RlJob
from podwright.training.cost.frozen import forward_pass
from podwright.training.cost.memory import price_memory
from podwright.training.cost.pricing import Pricer, pricer_for
from podwright.training.cost.step_time import price_time, shares_of
from podwright.training.cost.work import derive
from podwright.training.job import Job
from podwright.training.layout import Layouts
from podwright.training.methods import scoring
from podwright.training.options import Offload
from podwright.training.search.rules import validity

# FSDP steps the optimizer where the parameters are.
_ON_HOST: dict[str, tuple[Offload, ...]] = {
    "fsdp": ("optimizer", "parameters"),
    "megatron": ("optimizer",),
}


class Trained(NamedTuple):
    """The policy or the critic, for each layout. Bytes are those of the fullest chip."""

    updates_s: Floats  # all of a step's
    forward_s: Floats  # over all its samples
    peak_bytes: Floats
    weight_bytes: Floats
    resting_bytes: Floats  # between updates, with the weights
    runtime_bytes: Floats
    host_bytes: Floats  # of an optimizer that is stepped there


class Frozen(NamedTuple):
    forward_s: Floats
    weight_bytes: Floats


class Passes(NamedTuple):
    """What a run lacks takes no time and no memory."""

    policy: Trained
    critic: Trained
    reference: Frozen
    reward_model: Frozen
    micro_batches: Ints  # of each rank, in one pass over the samples


class _Tokens(NamedTuple):
    allotted: float  # which make the count of micro-batches
    computed: float


def trainer_job(job: RlJob, chips: int, micro_tokens: int, *, steps_on_host: bool = False) -> Job:
    """A row is a whole micro-batch. The batch only says how many ranks can share an update."""
    episodes = job.episodes
    document_len = episodes.attended_tokens if job.stack.packs else padded_tokens(job)
    batch = job.minibatch if job.shares_evenly else math.lcm(job.minibatch, chips)
    step: dict[str, Any] = {
        "cluster": _pool(job.cluster, chips),
        "seq_len": micro_tokens,
        "batch": batch,
        "packing": True,
        "document_len": min(document_len, micro_tokens),
    }
    if job.loop:
        return replace(job.loop, **step)
    is_tpu = job.cluster.chip.kind == "tpu"  # as only a table's row can be
    return Job(
        model=job.model,
        precision=job.precision,
        offload=_ON_HOST[job.trainer] if steps_on_host else (),
        stack=stack_of_year("maxtext", job.stack.year)
        if is_tpu
        else trainer_stack(job.stack, job.trainer),
        lora=job.lora,
        **step,
    )


def _pool(cluster: Cluster, chips: int) -> Cluster:
    """One that is no whole number of nodes takes equally many chips of each."""
    if chips == cluster.chips:
        return cluster
    if chips < cluster.chips_per_node or not chips % cluster.chips_per_node:
        return resized(cluster, chips)
    each = max(count for count in range(1, cluster.chips_per_node) if not chips % count)
    chip = replace(cluster.chip, scale_out_gbps=cluster.scale_out_gbps)
    return build_cluster(with_node(chip, each), chips)


def padded_tokens(job: RlJob) -> int:
    """Of a sample, where a stack pads each to the longest of the step."""
    episodes = job.episodes
    unwritten = episodes.max_output_tokens - int(episodes.outputs(1, job.samples)[0])
    return row_tokens(job) - unwritten


def row_tokens(job: RlJob) -> int:
    """The least micro-batch that lasts a run, in which some answer reaches the limit."""
    episodes = job.episodes
    if job.stack.packs:
        return episodes.most_tokens
    unused = max(episodes.max_input_tokens - LONGEST_PROMPT * episodes.input_tokens, 0)
    return episodes.most_tokens - unused


def micro_tokens_of(job: RlJob, samples: int) -> tuple[int, int]:
    """Of a micro-batch of so many samples: the usual one, and one that has the longest."""
    if not job.stack.packs:
        return samples * row_tokens(job), samples * row_tokens(job)
    mean, longest = job.episodes.mean_tokens, job.episodes.most_tokens
    return round(samples * mean), int(round_up((samples - 1) * mean + longest, 128))


def suits_others(job: RlJob, policy: Job, layouts: Layouts) -> Flags:
    """A critic and a reward model are split as the policy is."""
    keep = np.ones(len(layouts), bool)
    for model in filter(None, (job.critic, job.reward_model)):
        for flag in ("tp", "cp", "pp", "vpp"):
            for holds, _ in validity(flag, replace(policy, model=model), layouts):
                keep &= holds
    return keep


def price_passes(job: RlJob, policy: Job, layouts: Layouts, profile: Profile) -> Passes:
    tokens = _Tokens(job.tokens, job.tokens)
    if not job.stack.packs:
        tokens = _Tokens(job.samples * row_tokens(job), job.samples * padded_tokens(job))
    nothing = np.zeros(len(layouts))

    def scorer(model: ModelSpec) -> Job:
        return replace(policy, model=scoring(model))

    own, frozen = _trained(pricer_for(policy, profile, ()), layouts, tokens, job)
    critic, reward_model = Trained(*[nothing] * len(Trained._fields)), Frozen(nothing, nothing)
    if job.critic:
        pricer = pricer_for(scorer(job.critic), profile, ())
        critic = _trained(pricer, _with_its_experts(pricer.job, layouts), tokens, job)[0]
    if job.reward_model:
        reward_model = _frozen(pricer_for(scorer(job.reward_model), profile, ()), layouts, tokens)
    # Under LoRA the reference is the base itself, with the adapters switched off.
    copies = job.reference and not job.lora
    # A plain loop has master weights only from ZeRO, or else by loading both models in fp32.
    is_wide = (policy.stack.plain_loop and not job.loop) & (layouts.zero == 0)
    reference = Frozen(
        frozen.forward_s * job.reference, frozen.weight_bytes * copies * (1 + is_wide)
    )
    return Passes(own, critic, reference, reward_model, _micro_batches(policy, layouts, tokens)[0])


def _trained(
    pricer: Pricer, layouts: Layouts, tokens: _Tokens, run: RlJob
) -> tuple[Trained, Frozen]:
    job, constants, updates = pricer.job, pricer.constants, run.updates
    keeps_gradients = run.trainer == "megatron"  # in its buffers. The others free them
    count, fill = _micro_batches(job, layouts, _Tokens(*(each / updates for each in tokens)))
    work = derive(job, layouts, pricer.device, pricer.fabric, count)
    time, (memory, _, host_bytes) = price_time(work, constants), price_memory(work, constants)
    # A pack that is not full takes as many launches, and as long to gather its weights.
    by_tokens_s = time.layers_s + time.bubble_s + time.stragglers_s
    by_tokens_s = by_tokens_s * (1 - shares_of(work, time).launches * time.total_s / time.layers_s)
    frozen = _frozen(pricer, layouts, tokens)
    trained = Trained(
        updates_s=updates * (time.total_s - (1 - fill) * by_tokens_s),
        forward_s=frozen.forward_s,
        peak_bytes=memory.total,
        weight_bytes=memory.weights,
        resting_bytes=memory.weights + memory.optimizer + memory.gradients * keeps_gradients,
        runtime_bytes=memory.runtime,
        host_bytes=host_bytes,
    )
    return trained, frozen


def _frozen(pricer: Pricer, layouts: Layouts, tokens: _Tokens) -> Frozen:
    job = pricer.job.frozen(pricer.job.model)
    count, fill = _micro_batches(job, layouts, tokens)
    found = forward_pass(job, layouts, pricer.device, pricer.fabric, pricer.constants, count)
    return Frozen(found.time_s * fill, found.weight_bytes)


def _micro_batches(job: Job, layouts: Layouts, tokens: _Tokens) -> tuple[Ints, Floats]:
    """Of each rank, and how full they are. Frameworks make them equally full."""
    needed, used = (each / (layouts.dp * job.seq_len) for each in tokens)
    count = np.ceil(needed - 1e-9).astype(np.int64)
    count += -count % layouts.pp * (layouts.vpp > 1)  # interleaving takes whole rounds
    return count, used / count


def _with_its_experts(job: Job, layouts: Layouts) -> Layouts:
    return replace(layouts, ep=np.gcd(layouts.ep, math.gcd(*(e.count for e in job.experts)) or 1))
