"""Step two of the cost model, for time: the work of a step, priced under a profile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podwright.base.columns import Column, Floats, Ints
from podwright.kernels.device import held_clock
from podwright.profile.training import TrainingConstants
from podwright.training.cost.accounts import PassWork
from podwright.training.cost.layer_work import LayerWork
from podwright.training.cost.schedules import bubble_s, copies, lockstep_s
from podwright.training.cost.stages import of_rank
from podwright.training.cost.work import Work


class PassTime(NamedTuple):
    """Seconds of one pass through a layer. Exchanges count only for what stays exposed."""

    matmuls: Floats
    attention: Floats
    elementwise: Floats
    tensor_parallel: Floats
    context_parallel: Floats
    expert_parallel: Floats
    offload: Floats
    launches: Floats

    @property
    def total(self) -> Floats:
        return sum(self[1:], self[0])


@dataclass(frozen=True, kw_only=True)
class StepTime:
    forward: PassTime  # [layer, row of LayerWork]
    rerun: PassTime
    backward: PassTime
    weight_s: Floats  # the part of `backward` that makes weight gradients
    passes: Floats  # [layer, layout]: of each layer, on the slowest rank, in one step
    # Seconds of the step, for each layout.
    layers_s: Floats
    bubble_s: Floats
    transfers_s: Floats
    data_parallel_s: Floats
    optimizer_s: Floats
    swap_s: Floats
    overhead_s: Floats
    stragglers_s: Floats
    state_traffic_s: Floats  # no part of the step: weights and gradients in transit, hidden or not

    @property
    def total_s(self) -> Floats:
        pipeline_s = self.layers_s + self.bubble_s + self.transfers_s
        update_s = self.data_parallel_s + self.optimizer_s + self.swap_s + self.overhead_s
        return pipeline_s + update_s + self.stragglers_s


class Shares(NamedTuple):
    """Of a step, for each layout: the parts that are known less well than its matmuls."""

    overhead: Floats
    launches: Floats
    layer_exchanges: Floats
    state_exchanges: Floats
    offload: Floats
    attention: Floats
    state_traffic: Floats  # all of those exchanges, as hiding them is a guess too


def shares_of(work: Work, time: StepTime) -> Shares:
    def of_passes(*parts: str) -> Floats:
        passes = time.forward, time.rerun, time.backward
        return np.asarray(sum(getattr(each, part) for each in passes for part in parts))

    exchanges = of_passes("tensor_parallel", "context_parallel", "expert_parallel")
    by_layer = np.stack([exchanges, *map(of_passes, ("launches", "offload", "attention"))])
    exchanges_s, launches_s, offload_s, attention_s = np.einsum(
        "lr,plr->pr", time.passes, by_layer.take(work.layer_row, axis=-1)
    )
    total_s = time.total_s
    parts_s = Shares(
        overhead=time.overhead_s,
        launches=launches_s,
        layer_exchanges=exchanges_s + time.transfers_s,
        state_exchanges=time.data_parallel_s,
        offload=offload_s + time.swap_s,
        attention=attention_s,
        state_traffic=np.minimum(time.state_traffic_s, total_s),
    )
    return Shares(*np.stack(parts_s) / total_s)


def exposed_s(exchange_s: Floats, compute_s: Column, hidden_share: Column) -> Floats:
    """An exchange hides behind compute while that lasts, though it slows it by taking its cores."""
    return exchange_s - hidden_share * np.minimum(exchange_s, compute_s)


def price_time(work: Work, constants: TrainingConstants) -> StepTime:
    layers, layouts, micro_batches = work.layers, work.layouts, work.micro_batches
    forward = _price_pass(layers.forward, layers, constants)
    rerun = _price_pass(layers.rerun, layers, constants, repeats=True)
    rerun_s = rerun.total
    backward = _price_pass(layers.backward, layers, constants, beside_s=rerun_s)
    weight_s = PassWork(*layers.backward).weight_gradient_s / _matmul_rate(layers, constants)
    layer_s = np.stack([forward.total, rerun_s + backward.total, weight_s])
    layer_s = layer_s.take(work.layer_row, axis=-1)

    # [layer, rank, layout]. With two copies of the model, each runs half the micro-batches.
    held = work.state.ranks.held.take(work.state_row, axis=-1)
    passes: Floats = held * (1 / copies(layouts))
    forward_s, backward_s = np.einsum("lkr,plr->pkr", passes, layer_s[:2])
    slowest = np.argmax(forward_s + backward_s, axis=0)
    passes = of_rank(passes, slowest)
    slow_forward_s, slow_backward_s, slow_weight_s = np.einsum("lr,plr->pr", passes, layer_s)
    rank_s = slow_forward_s + slow_backward_s
    layers_s = micro_batches * rank_s
    model_s, head_s = np.einsum("lr,plr->pr", work.repeats, layer_s), layer_s[:, -1]
    idle_s = bubble_s(
        layouts,
        micro_batches,
        forward_s=slow_forward_s,
        backward_s=slow_backward_s,
        weight_s=slow_weight_s,
        whole_model_s=model_s[0] + model_s[1],
    )
    if (uneven := np.flatnonzero(work.uneven_places * (layouts.vpp > 1))).size:
        places = work.uneven_places[uneven]
        idle_s[uneven] += lockstep_s(
            layouts.take(uneven),
            micro_batches[uneven],
            places=places,
            block_s=(model_s - head_s)[:, uneven] / (places - 2),
            head_s=(head_s[0] + head_s[1])[uneven],
        )
    # The slowest of n chips lags the mean by sqrt(2 ln n) standard deviations.
    chips = layouts.dp * layouts.tp * layouts.cp * layouts.pp
    lag = constants.chip_spread * np.sqrt(2 * np.log(chips))
    depth = held.sum(axis=0)
    data_parallel_s, traffic_s = _data_parallel_s(work, depth, forward_s, backward_s, constants)
    # On a CPU those loops are part of the measured kernels.
    looped_layers = work.repeats.sum(axis=0) * (1 - layers.host_computes[work.layer_row])
    return StepTime(
        forward=forward,
        rerun=rerun,
        backward=backward,
        weight_s=weight_s,
        passes=passes * micro_batches,
        layers_s=layers_s,
        bubble_s=idle_s,
        transfers_s=_transfers_s(work, rank_s, constants),
        data_parallel_s=data_parallel_s,
        optimizer_s=work.state.optimizer_s[work.state_row]
        + work.state.host_step_bytes[work.state_row] / (constants.host_step_gb_per_s * 1e9),
        swap_s=work.state.swap_s[work.state_row] / constants.offload_efficiency,
        overhead_s=constants.step_overhead_s + constants.layer_overhead_s * looped_layers,
        stragglers_s=lag * (layers_s + idle_s),
        state_traffic_s=traffic_s,
    )


def _pace(layers: LayerWork, constants: TrainingConstants) -> Floats:
    """Of the matrix units: the clock that the power limit allows, under this stack and chip."""
    needed = constants.full_clock_w_per_tflops
    clock = held_clock(layers.w_per_tflops, needed, constants.power_exponent)
    return np.asarray(clock / _slowdown(constants))


def _slowdown(constants: TrainingConstants) -> float:
    return constants.stack_slowdown * constants.chip_slowdown


def _matmul_rate(layers: LayerWork, constants: TrainingConstants) -> Floats:
    narrow = 1 + layers.narrow * (constants.narrow_sustained - 1)
    return constants.matmul_sustained * narrow * _pace(layers, constants)


def _price_pass(
    accounts: Floats,
    layers: LayerWork,
    constants: TrainingConstants,
    *,
    repeats: bool = False,
    beside_s: Column = 0,
) -> PassTime:
    """`beside_s` is other work during which offloaded activations can travel."""
    offload_s, hooks = (0, 0) if repeats else (layers.offload_s, layers.hooks)
    work, matmul_rate = PassWork(*accounts), _matmul_rate(layers, constants)
    matmuls = (work.dense_s + work.expert_s * constants.expert_slowdown) / matmul_rate
    attention = work.attention_s / (constants.attention_sustained * _pace(layers, constants))
    streamed_s = work.elementwise_s + work.counted_s * constants.counted_factor
    streamed_s = (streamed_s + work.cast_s * constants.cast_passes) * _slowdown(constants)
    elementwise = streamed_s * constants.elementwise_slowdown + work.accumulate_s
    compute_s = matmuls + attention + elementwise
    tensor = work.tp_s * constants.tp_slowdown
    tensor += exposed_s(work.tp_overlapped_s * constants.tp_slowdown, matmuls, constants.tp_hidden)
    hidden = constants.cp_hidden * layers.overlaps_cp
    context = exposed_s(work.cp_s * constants.tp_slowdown, attention, hidden)
    hidden = constants.ep_hidden * layers.overlaps_ep
    expert = exposed_s(work.ep_s * constants.ep_slowdown, compute_s, hidden)
    device_s = compute_s + tensor + context + expert
    offload = np.maximum(offload_s / constants.offload_efficiency - device_s - beside_s, 0)
    # The host runs ahead of the chip, which waits only where kernels are shorter than their launch.
    # Kernels vary in length, so the wait sets in gradually, not at one threshold.
    device_s = device_s + offload
    host_s = work.launches * constants.dispatch_s
    queued = work.exchanges * (1 - layers.host_computes)  # a CPU waits for each, further down
    host_s += hooks * constants.hook_s + queued * constants.exchange_dispatch_s
    host_s *= constants.stack_slowdown
    cubes = device_s**2 * device_s + host_s**2 * host_s  # NumPy squares far faster than it cubes
    launches = np.maximum(np.cbrt(cubes) - device_s, 0)
    launches = np.where(layers.host_computes, host_s, launches)
    # It cannot run ahead of the experts, whose sizes it must first read from the chip.
    launches += work.routings * constants.routing_wait_s
    launches += work.expert_launches * constants.expert_dispatch_s
    launches += work.exchanges * constants.exchange_wait_s
    return PassTime(matmuls, attention, elementwise, tensor, context, expert, offload, launches)


def _transfers_s(work: Work, rank_s: Floats, constants: TrainingConstants) -> Floats:
    """Each stage sends a micro-batch on and its gradient back. Plain 1F1B waits for both."""
    layouts = work.layouts
    launch_s = work.launches_sends * constants.exchange_dispatch_s
    trip_s: Floats = 2 * (work.send_s * constants.dp_slowdown + launch_s)
    has_other_work = (layouts.vpp > 1) | layouts.runs("dualpipe")
    hidden = constants.pp_hidden * work.overlaps_pp * has_other_work
    steady_s = work.micro_batches * exposed_s(trip_s * (work.sends / 2), rank_s, hidden)
    return steady_s + (layouts.pp - 1) * trip_s


def _reductions(work: Work) -> Ints:
    """How often in a step gradients are reduced into their shards."""
    layouts = work.layouts
    # Under ZeRO-2 a pipeline rank reduces a stage's gradients when it turns to its next stage.
    turns = np.where(
        (layouts.zero == 2) & (layouts.vpp > 1), -(-work.micro_batches // layouts.pp), 1
    )
    return np.where((layouts.zero >= 2) & (layouts.pp == 1), work.micro_batches, turns)


def _data_parallel_s(
    work: Work, depth: Floats, forward_s: Floats, backward_s: Floats, constants: TrainingConstants
) -> tuple[Floats, Floats]:
    """Gathering weights and reducing gradients, on the worst rank: what stays exposed, and all."""
    layouts, state, micro_batches = work.layouts, work.state, work.micro_batches
    gather_s, reduce_s, sync_s = (
        (column * constants.dp_slowdown).take(work.state_row, axis=-1)
        for column in (state.gather_s, state.reduce_s, state.sync_s)
    )
    chips = layouts.dp * layouts.tp * layouts.cp * layouts.pp
    spanned = np.maximum(work.fast_domains * layouts.fsdp_group * layouts.tp / chips, 1)
    crowding = spanned**constants.contention
    gather_s, reduce_s = gather_s * crowding, reduce_s * crowding
    gather_s += (state.fetch_s / constants.offload_efficiency).take(work.state_row, axis=-1)
    reduce_s += (state.store_s / constants.offload_efficiency).take(work.state_row, axis=-1)
    # The first layer's weights and the last one's gradients have nothing to hide behind.
    hideable = work.overlaps_dp * (1 - 1 / np.maximum(depth, 2))
    hidden = constants.dp_hidden * hideable
    # One exchange can span a micro-batch, or the run of them in which a rank's other stages work.
    span = np.maximum(np.minimum(micro_batches, layouts.pp) * (1 - 1 / layouts.vpp), 1)
    resharded = (layouts.zero == 3) & (layouts.pp == 1)
    gathers, reductions = np.where(resharded, micro_batches, 1.0), _reductions(work) * 1.0
    backward_s = backward_s * span
    total_s = gathers * exposed_s(gather_s, forward_s * span, hidden)
    beside_backward_s = reduce_s + resharded * gather_s
    total_s += reductions * exposed_s(beside_backward_s, backward_s, hidden)
    total_s += exposed_s(
        sync_s * work.fast_domains**constants.contention,
        np.maximum(backward_s - beside_backward_s, 0),
        constants.sync_hidden * hideable,
    )
    # Around each gather and each reduction, FSDP packs and unpacks every layer's weights.
    packing_s = state.fsdp_units * constants.fsdp_unit_s + state.fsdp_copy_s * constants.fsdp_copies
    total_s += packing_s.take(work.state_row, axis=-1) * (gathers + reductions * (1 + resharded))
    total_s += state.tp_sum_s.take(work.state_row, axis=-1)
    traffic_s = gathers * gather_s + reductions * beside_backward_s + sync_s
    return total_s.max(axis=0) + state.tie_s[work.state_row], traffic_s.max(axis=0)
