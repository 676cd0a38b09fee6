"""Data parallelism and mixed precision. One mechanism, FSDP2, gives every ZeRO stage.

A rank keeps an fp32 shard of each weight, and gathers the rest in the precision of the arithmetic.
The stages differ in how long it holds what it gathered:

    zero  gathers        reduces
    0     nothing        once a step, to every rank
    1     once a step    once a step
    2     once a step    after each micro-batch
    3     for each pass  after each micro-batch

A pipeline's stages always do as zero 1 does, since they run many micro-batches at once.
Frozen weights are held in the precision of the arithmetic. Below zero 3 they stay whole, and FSDP
leaves them alone.
"""

import warnings

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from podwright.engine.parallel.meshes import Meshes
from podwright.engine.parallel.stage import Stage
from podwright.engine.transformer.experts import Bank
from podwright.training.layout import Layout


def shard_state(stage: Stage, layout: Layout, meshes: Meshes, dtype: torch.dtype) -> None:
    holders = (meshes.dense_state, meshes.expert_state)
    frozen = {weight for weight in stage.model.parameters() if not weight.requires_grad}
    for weight in frozen:
        weight.data = weight.data.to(dtype)
    if dtype == torch.float32 and all(mesh is None or mesh.size() == 1 for mesh in holders):
        return
    # An exchange's result is a view, which is safe: no layer changes its input in place.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")
    policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)

    def shard(module: nn.Module, mesh: DeviceMesh) -> None:
        frees = layout.zero == 3 and layout.pp == 1
        whole = set() if frees and mesh.shape[-1] > 1 else frozen
        unit = fully_shard(
            module, mesh=mesh, reshard_after_forward=frees, mp_policy=policy, ignored_params=whole
        )
        # The loss is scaled for the whole batch already, so gradients are summed, not averaged.
        if mesh.size() > 1:  # a lone rank would spend a pass over them on dividing by 1
            unit.set_gradient_divide_factor(1)
        unit.set_force_sum_reduction_for_comms(True)

    model = stage.model
    if meshes.expert_state is not None:
        for _, bank in stage.find(Bank):
            shard(bank, meshes.expert_state)
    ends = [end for end in (model.embedding, model.head) if end]
    # A table that both ends use stays with the root.
    apart = [] if len(ends) == 2 and model.tower.head.tied else ends
    for module in (*model.encoder, *model.blocks.values(), *apart, model):
        shard(module, meshes.dense_state)


def before_micro_batch(model: nn.Module, zero: int, *, last: bool) -> None:
    if isinstance(model, FSDPModule):
        model.set_requires_gradient_sync(last or zero >= 2)
        model.set_requires_all_reduce(last)
        model.set_reshard_after_backward(last or zero == 3)


def accumulate_gradients(model: nn.Module) -> None:
    """Add gradients made outside a backward pass to the fp32 sums. FSDP has no public way."""
    for module in model.modules():
        if isinstance(module, FSDPModule) and (group := module._get_fsdp_state()._fsdp_param_group):
            for parameter in group.fsdp_params:
                parameter.accumulate_unsharded_grad_if_needed()
                parameter.to_accumulated_grad_if_needed()


def release_gathered(model: nn.Module) -> None:
    """After a forward pass that no backward pass follows."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
