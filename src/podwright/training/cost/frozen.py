"""A frozen model's forward passes, alone and beside a model that trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.kernels.device import Device
from podwright.model.operations import Elementwise
from podwright.network.fabric import Fabric
from podwright.profile.training import TrainingConstants
from podwright.training.cost.activations import loss_chunks
from podwright.training.cost.encoders import Encoding, encoding_of
from podwright.training.cost.sharding import operations
from podwright.training.cost.step_time import price_time
from podwright.training.cost.work import Work, derive
from podwright.training.job import Job
from podwright.training.layout import SCHEDULES, Layouts

# At its peak a reference holds logits and their log-softmax in fp32. The trained model then holds
# one fp32 copy less than in its backward pass.
_REFERENCE_LOGIT_BYTES = 4
# A KL divergence holds five fp32 copies, where a cross-entropy holds three.
_TEACHER_LOGIT_BYTES = 8


class ForwardPass(NamedTuple):
    """Of one batch, for each layout. Bytes are those of the fullest chip."""

    time_s: Floats
    weight_bytes: Floats
    host_bytes: Floats  # of offloaded weights
    scratch_bytes: Floats  # a block's tensors, and the weights that are gathered for it


def forward_pass(
    job: Job,
    layouts: Layouts,
    device: Device,
    fabric: Fabric,
    constants: TrainingConstants,
    micro_batches: Ints | None = None,
) -> ForwardPass:
    """The job's batch through its model, without gradients. `Job.frozen` makes such a job.

    Only ZeRO-3 shards the weights. The time is half that of a step whose backward pass repeats
    the forward one: each half has the same kernels, gathers, sends and pipeline ramp.
    """
    experts = int(np.gcd.reduce([mixer.count for mixer in job.experts] or [1]))
    one = np.ones_like(layouts.tp)
    plain = replace(
        layouts,
        ep=np.gcd(layouts.ep, experts),
        vpp=one,
        schedule=one * SCHEDULES.index("1f1b"),
    )
    work = derive(job, plain, device, fabric, micro_batches)
    layers, state = work.layers, work.state
    mirrored = replace(layers, backward=layers.forward, rerun=np.zeros_like(layers.rerun))
    time = price_time(replace(work, layers=mirrored), constants)
    twice_s = time.total_s - time.optimizer_s - time.swap_s - time.overhead_s
    return ForwardPass(
        time_s=twice_s / 2,
        weight_bytes=state.weight_bytes.max(axis=0)[work.state_row],
        host_bytes=state.host_bytes.max(axis=0)[work.state_row],
        scratch_bytes=layers.churn_bytes[:-1].max(axis=0)[work.layer_row]
        + state.gathered_bytes.max(axis=0)[work.state_row],
    )


def beside_frozen(
    job: Job, layouts: Layouts, device: Device, fabric: Fabric, constants: TrainingConstants
) -> tuple[Work, ForwardPass]:
    """The trained model's work, and all that a step's reference or teacher adds to it.

    Trainers run the frozen model after the trained one's forward pass. So its tensors are alive
    beside the activations, and the work holds them with the head's.
    """
    work, nothing = derive(job, layouts, device, fabric), np.zeros(len(layouts))
    if job.encodes and job.model.pipeline:
        return _beside_encoders(work, job.batch, encoding_of(job.model.pipeline, device))
    if (other := job.frozen_companion) is None:
        return work, ForwardPass(nothing, nothing, nothing, nothing)
    once = forward_pass(other, layouts, device, fabric, constants)
    first, layers = np.unique(work.layer_row, return_index=True)[1], work.layers
    more_bytes, scratch_bytes = np.zeros_like(layers.logit_bytes), layers.scratch_bytes.copy()
    if job.stack.chunks_loss and job.stack.reruns_logits and not job.teacher:
        # No logits wait, so its blocks have the room of the trained model's tile.
        in_block = once.scratch_bytes[first] - layers.logit_bytes[-1]
    else:
        each_bytes = _TEACHER_LOGIT_BYTES if job.teacher else _REFERENCE_LOGIT_BYTES
        more_bytes[-1] = each_bytes * _logits_at_once(job, layouts.take(first))
        # Its blocks run while the trained model's logits wait.
        in_block = layers.forward_logit_bytes[-1] + once.scratch_bytes[first]
    scratch_bytes[-1] = np.maximum(scratch_bytes[-1], in_block)
    layers = replace(
        layers,
        logit_bytes=layers.logit_bytes + more_bytes,
        forward_logit_bytes=layers.forward_logit_bytes + more_bytes,
        scratch_bytes=scratch_bytes,
    )
    # Under LoRA the reference is the base itself, with the adapters switched off.
    is_copy = bool(job.teacher or not job.lora)
    return replace(work, layers=layers), ForwardPass(
        time_s=once.time_s * job.frozen_passes,
        weight_bytes=once.weight_bytes * is_copy,
        host_bytes=once.host_bytes * is_copy,
        scratch_bytes=nothing,
    )


def _beside_encoders(work: Work, batch: int, encoding: Encoding) -> tuple[Work, ForwardPass]:
    """Every rank of a replica encodes that replica's samples."""
    layers, nothing = work.layers, np.zeros(len(work.layouts))
    scratch_bytes = layers.scratch_bytes.copy()
    scratch_bytes[0] = np.maximum(scratch_bytes[0], encoding.scratch_bytes)
    return replace(work, layers=replace(layers, scratch_bytes=scratch_bytes)), ForwardPass(
        time_s=encoding.sample_s * batch / work.layouts.dp,
        weight_bytes=nothing + encoding.weight_bytes,
        host_bytes=nothing,
        scratch_bytes=nothing,
    )


def _logits_at_once(job: Job, layouts: Layouts) -> Floats:
    head = operations(job, layouts)[-1]
    loss = next(op for op in head if isinstance(op, Elementwise) and op.kind == "loss")
    return np.asarray(loss.read / loss_chunks(loss.output, job))
