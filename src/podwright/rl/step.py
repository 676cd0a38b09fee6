"""A step by phase, and its memory in each: generation and the trainer's passes, put together."""

from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column
from podwright.base.units import ELEMENT_BYTES, GIB
from podwright.model.counts import parameters, trainable_parameters
from podwright.profile.constants import resolve
from podwright.profile.profile import Profile
from podwright.profile.rl import RlConstants, trainer_stack
from podwright.rl.job import RlJob
from podwright.rl.passes import Passes
from podwright.rl.rollout import Generation


class Work(NamedTuple):
    """What the two cost models give, before any constant of a framework. Each may be a column."""

    generation_s: Column
    graphed_s: Column
    output_tokens: Column
    logprobs_s: Column
    reference_s: Column
    values_s: Column
    reward_model_s: Column
    update_s: Column
    critic_update_s: Column
    reward_s: Column
    samples: Column
    padded_tokens: Column  # that the driver sends out for each phase
    micro_batches: Column
    sync_gb: Column  # that each rank hands to the engine on its chip
    link_s: Column  # of the weights, over the slowest link between the pools' chips
    swap_s: Column  # at the rate of the host's link
    has_adapter: Column
    serves_adapter: Column
    has_experts: Column
    sleeps: Column
    runs_ahead: Column


class Phases(NamedTuple):
    """Seconds, in their order."""

    generation: Column
    rewards: Column
    logprobs: Column
    reference: Column
    values: Column
    critic_update: Column
    update: Column
    offload: Column
    sync: Column

    @property
    def rollout_s(self) -> Column:
        return self.generation + self.rewards

    @property
    def training_s(self) -> Column:
        return sum(self[2:-1])

    def step_s(self, runs_ahead: Column) -> Column:
        """Both pools stop while the weights move."""
        hidden_s = runs_ahead * np.minimum(self.rollout_s, self.training_s)
        return self.rollout_s + self.training_s - hidden_s + self.sync


class Memory(NamedTuple):
    """Bytes of the fullest chip in each phase, beside the engine's share while that is awake."""

    beside_engine: Column
    sync: Column  # beside the engine's weights
    training: Column
    host: Column  # for one chip
    engine_on_host: Column  # so that its weights come on top of that
    engine_stays: Column  # so that its share comes on top of every phase


def constant_keys(job: RlJob) -> tuple[str, ...]:
    """A site's runs speak for their framework on their kind of chip."""
    chip = job.cluster.chip
    return f"{job.stack.name} on {chip.architecture or chip.key}", job.stack.name, job.trainer


def constants_for(job: RlJob, profile: Profile) -> RlConstants:
    return resolve(RlConstants, profile.rl, *constant_keys(job))


def work_of(
    job: RlJob, passes: Passes, generation: Generation, *, idle_offload: bool, is_colocated: bool
) -> Work:
    cluster, (policy, critic, reference, reward_model, micro_batches) = job.cluster, passes
    sent = (
        trainable_parameters(job.model, job.lora) if job.serves_adapter else parameters(job.model)
    )
    sync_bytes = sent * ELEMENT_BYTES["bf16"]
    link_gb_per_s = cluster.chip.fabric_gb_per_s if cluster.chips > 1 else None
    if cluster.chips > cluster.fast_domain:
        link_gb_per_s = (cluster.scale_out_gbps or 0) / 8
    # Trained state goes out and comes back. Frozen weights need no way back.
    moved_bytes = idle_offload * (2 * (policy.resting_bytes + critic.resting_bytes))
    if idle_offload or job.keeps_reference_on_host:
        moved_bytes = moved_bytes + reference.weight_bytes + reward_model.weight_bytes
    if (
        job.serves_adapter and is_colocated and job.engine_sleeps
    ):  # a sleeping engine keeps the base on the host
        moved_bytes = moved_bytes + 2 * policy.weight_bytes
    return Work(
        generation_s=generation.engine_s,
        graphed_s=generation.graphed_s,
        output_tokens=generation.output_tokens,
        logprobs_s=policy.forward_s * job.needs_logprobs,
        reference_s=reference.forward_s,
        values_s=critic.forward_s,
        reward_model_s=reward_model.forward_s,
        update_s=policy.updates_s * job.epochs,
        critic_update_s=critic.updates_s * job.epochs,
        reward_s=job.reward_s,
        samples=job.samples,
        padded_tokens=job.stack.ships_padded * job.samples * job.episodes.most_tokens,
        micro_batches=micro_batches * 1.0,
        sync_gb=sync_bytes / 1e9 * is_colocated,
        link_s=sync_bytes / 1e9 / link_gb_per_s if link_gb_per_s else 0,
        swap_s=moved_bytes / ((cluster.chip.host_gb_per_s or np.inf) * 1e9),
        # A fine-tuning loop's own constants were measured with adapters.
        has_adapter=job.lora is not None and not trainer_stack(job.stack, job.trainer).plain_loop,
        serves_adapter=job.serves_adapter,
        has_experts=job.has_experts,
        sleeps=is_colocated and job.engine_sleeps,
        runs_ahead=job.staleness > 0 and not is_colocated,
    )


def engine_s(work: Work, constants: RlConstants) -> Column:
    """Without graphs the host launches kernels beside the chip's work, and the slower one counts.

    The two have their own constants, and meet in the smooth maximum of a step of serving.
    """
    launching_s = np.maximum(work.generation_s**4 - work.graphed_s**4, 0) ** 0.25
    launches = constants.eager_slowdown * constants.eager_adapter_slowdown**work.serves_adapter
    chip_s = work.graphed_s * constants.adapter_slowdown**work.serves_adapter
    slower_s: Column = (chip_s**4 + (launching_s * launches) ** 4) ** 0.25
    return slower_s * constants.generation_slowdown


def phases_of(work: Work, constants: RlConstants) -> Phases:
    driver_s = constants.phase_s + work.padded_tokens * constants.padded_token_s

    def phase(own_s: Column, slowdown: Column) -> Column:
        own_s = own_s * slowdown * constants.expert_slowdown**work.has_experts
        return own_s + (own_s > 0) * (driver_s + work.micro_batches * constants.micro_batch_s)

    around_s = work.output_tokens * constants.output_token_s + work.sleeps * constants.sleep_s
    forward, update = constants.forward_slowdown, constants.update_slowdown
    adapted = constants.adapter_pass_slowdown**work.has_adapter
    return Phases(
        generation=engine_s(work, constants) + around_s + driver_s,
        rewards=work.reward_s + work.samples * constants.sample_s,
        logprobs=phase(work.logprobs_s, forward * adapted),
        reference=phase(work.reference_s, forward),
        values=phase(work.values_s, forward) + phase(work.reward_model_s, forward),
        critic_update=phase(work.critic_update_s, update),
        update=phase(work.update_s, update * adapted),
        offload=work.swap_s * constants.swap_slowdown,
        sync=constants.sync_s + np.maximum(work.sync_gb * constants.sync_gb_s, work.link_s),
    )


def memory_of(
    job: RlJob, passes: Passes, constants: RlConstants, *, idle_offload: bool, is_colocated: bool
) -> Memory:
    policy, critic, reference, reward_model, _ = passes
    frozen_bytes = reference.weight_bytes + reward_model.weight_bytes
    keeps_frozen = not (idle_offload or job.keeps_reference_on_host)
    stays, frozen_stays = not idle_offload, frozen_bytes * keeps_frozen
    trained_bytes = policy.resting_bytes + critic.resting_bytes
    resting = trained_bytes * stays + frozen_stays + policy.runtime_bytes
    training = np.maximum(
        policy.peak_bytes + critic.resting_bytes * stays,
        critic.peak_bytes + policy.resting_bytes * stays,
    )
    sleeps = is_colocated and job.engine_sleeps
    offloaded_bytes = policy.host_bytes + critic.host_bytes
    return Memory(
        beside_engine=resting * is_colocated,
        sync=resting + policy.weight_bytes * idle_offload + constants.sync_buffer_gib * GIB,
        training=training + frozen_stays + sleeps * constants.asleep_gib * GIB,
        host=trained_bytes * idle_offload + frozen_bytes - frozen_stays + offloaded_bytes,
        engine_on_host=sleeps and (job.serves_adapter or job.stack.sleeps_on_host),
        engine_stays=is_colocated and not sleeps,
    )
