"""Step one of the cost model: all the work of a step, before any constant of a training run."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.kernels.device import Device
from podwright.network.collectives import send_s
from podwright.network.fabric import Fabric
from podwright.network.groups import group_at
from podwright.training.cost.layer_work import LayerWork, derive_layers
from podwright.training.cost.optimizers import on_deepspeed
from podwright.training.cost.plain_pipeline import messages
from podwright.training.cost.sharding import stream_bytes, token_shares
from podwright.training.cost.stages import uneven_places
from podwright.training.cost.state_bytes import bucket_bytes
from podwright.training.cost.state_work import StateWork, derive_state
from podwright.training.job import Job
from podwright.training.layout import Layouts, distinct


@dataclass(frozen=True, kw_only=True)
class Work:
    """Layouts share rows of `layers` and `state`. Every other array ends in [layout]."""

    layouts: Layouts
    layers: LayerWork
    layer_row: Ints
    state: StateWork
    state_row: Ints
    repeats: Floats  # [layer, layout]: how often each layer occurs in the model
    micro_batches: Ints
    uneven_places: Ints
    send_s: Floats  # one micro-batch from a stage to the next
    launches_sends: Floats  # 1 where the host launches each
    sends: Floats  # by the busiest rank, for each micro-batch
    sent_bytes: Floats  # what a stage still holds of each micro-batch that it has sent on
    buffer_bytes: Floats  # of one message, in a plain pipeline; zero in any other
    keeps_logits: Floats  # 1 where they wait for the backward pass
    plain_loop: Floats  # 1 or 0, as the stack is
    freed_gradients: Floats  # the share of their bytes that does not exist while the loss is taken
    fast_domains: Floats
    overlaps_dp: Floats  # 1 or 0, as the stack does
    overlaps_pp: Floats
    offloads_activations: Floats
    caches_blocks: Floats  # PyTorch's allocator does; XLA lays all buffers out in advance
    expands_segments: Floats
    capacity_bytes: Floats
    has_runtime: Floats  # a TPU's stated memory is net of its runtime

    def part(self, rows: slice) -> "Work":
        """Of those layouts, with the stretches of `layers` and `state` that they use."""
        layer_row, state_row = self.layer_row[rows], self.state_row[rows]
        layers, state = (slice(used.min(), used.max() + 1) for used in (layer_row, state_row))
        shared = {"layers": layers, "state": state}
        parts = {name: _cut(tree, shared.get(name, rows)) for name, tree in vars(self).items()}
        parts |= {"layer_row": layer_row - layers.start, "state_row": state_row - state.start}
        return Work(**parts)


def _cut(tree: Any, rows: slice) -> Any:
    """`tree` is an array, or a dataclass of trees. Nothing is copied."""
    if isinstance(tree, np.ndarray):
        return tree[..., rows]
    return type(tree)(**{name: _cut(part, rows) for name, part in vars(tree).items()})


def derive(
    job: Job, layouts: Layouts, device: Device, fabric: Fabric, micro_batches: Ints | None = None
) -> Work:
    """`micro_batches` are a rank's, where a budget of tokens sets them and not the job's batch."""
    if micro_batches is None:
        micro_batches = job.batch // (layouts.dp * layouts.micro_batch)
    overlaps_dp = np.broadcast_to(float(job.overlaps("dp")), len(layouts))
    if job.stack.always_fsdp:
        layouts = replace(layouts, zero=_fsdp_zero(layouts, micro_batches))
        # A pipeline stage reduces its gradients only after its last backward pass.
        overlaps_dp = overlaps_dp * (layouts.pp == 1)
    layers, layer_row = derive_layers(job, layouts, device, fabric)
    state, state_row = derive_state(job, layouts, device, fabric)
    repeats = np.bincount(job.layer_order).astype(float)
    stack, output_bytes = job.stack, stream_bytes(job, layouts) * (layouts.pp > 1)
    sends = 2.0 * layouts.vpp
    if stack.plain_pipeline:
        sends = messages(layouts, state.ranks.take(state_row)).max(axis=0)

    def everywhere(value: float) -> Floats:
        return np.broadcast_to(float(value), len(layouts))

    return Work(
        layouts=layouts,
        layers=layers,
        layer_row=layer_row,
        state=state,
        state_row=state_row,
        repeats=np.broadcast_to(repeats[:, None], (len(repeats), len(layouts))),
        micro_batches=micro_batches,
        uneven_places=uneven_places(job, layouts.pp * layouts.vpp),
        send_s=_send_s(job, layouts, fabric),
        launches_sends=(layouts.pp > 1) * float(not (stack.whole_graph or job.on_cpu)),
        sends=sends,
        sent_bytes=output_bytes * (not (stack.frees_stage_outputs or stack.plain_pipeline)),
        buffer_bytes=output_bytes * stack.plain_pipeline,
        keeps_logits=everywhere(not stack.fuses_head),
        plain_loop=everywhere(stack.plain_loop),
        freed_gradients=_freed_gradients(job, layouts, micro_batches),
        fast_domains=everywhere(job.cluster.chips / job.cluster.fast_domain),
        overlaps_dp=overlaps_dp,
        overlaps_pp=everywhere(job.overlaps("pp")),
        caches_blocks=everywhere(not job.stack.whole_graph),
        expands_segments=everywhere(stack.expands_segments),
        capacity_bytes=everywhere(job.capacity_bytes),
        has_runtime=everywhere(job.cluster.chip.kind != "tpu"),
        offloads_activations=everywhere(job.offloads_activations),
    )


def _freed_gradients(job: Job, layouts: Layouts, micro_batches: Ints) -> Floats:
    """A plain loop frees them after each step, but for DDP's buckets, which are as large."""
    if not job.stack.plain_loop:
        return np.zeros(len(layouts))
    frees = (micro_batches == 1) & ~on_deepspeed(job, layouts)
    return np.asarray(np.where(bucket_bytes(job, layouts) > 0, 0.5, 1) * frees)


def _fsdp_zero(layouts: Layouts, micro_batches: Ints) -> Ints:
    """The ZeRO stage that FSDP amounts to.

    A pipeline gathers and reduces once a step. A lone micro-batch leaves no gradient to add to.
    """
    lone = (layouts.zero == 1) & (micro_batches == 1)
    return np.where(layouts.pp > 1, np.minimum(layouts.zero, 1), layouts.zero + lone)


def _send_s(job: Job, layouts: Layouts, fabric: Fabric) -> Floats:
    """Each tensor-parallel rank sends its own share, unless the pipeline is a plain one."""
    ranks = layouts.tp * layouts.cp
    shares = token_shares(layouts) if job.stack.plain_pipeline else ranks
    first, index = distinct(ranks, shares, layouts.pp, layouts.micro_batch, layouts.placement)
    rows = layouts.take(first)
    stages = group_at(
        fabric, stride=ranks[first] * rows.dp, ranks=rows.pp, placement=rows.placement
    )
    size_bytes = rows.micro_batch * job.stream_elements / shares[first] * job.activation_bytes
    return np.asarray(send_s(size_bytes, stages))[index]
