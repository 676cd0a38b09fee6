"""Fitting the kernel and network models to one machine's timings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, get_args

import numpy as np

from podwright.base.columns import Floats
from podwright.base.units import Precision
from podwright.evidence import collectives, kernels
from podwright.evidence.fitting import fit_constants
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.cluster import Cluster
from podwright.profile.constants import Constant, Constants
from podwright.profile.machine import LOCAL, Machine, Split
from podwright.profile.probes import Exchange, Probe, Timings
from podwright.training.job import Job
from podwright.training.layout import Layout
from podwright.training.measured.machine import machine_cluster, machine_profile

# What a fit may move, and the least and most factor on the nominal machine's value.
Room = dict[str, tuple[float, float]]
_MATMUL: Room = {
    "matmul_efficiency": (0.1, 1.25),
    "launch_us": (0.1, 30),
    "tile_flops_per_byte": (0.03, 10),
    "tile_edge_depth": (0.03, 10),
}
_ATTENTION: Room = {
    "flash2_efficiency": (0.1, 1.5),
    "backward_efficiency": (0.3, 1.5),
    "softmax_flops": (0.1, 10),
    "attention_launches": (0.2, 10),
}
_NETWORK: Room = {
    "launch_us": (0.01, 30),
    "link_efficiency": (0.01, 100),
    "own_shard_cost": (0.03, 30),
}


@dataclass(frozen=True)
class Trial:
    """One launch of ranks: what it was asked, and what it found."""

    cluster: Cluster
    probes: Sequence[Probe]
    steps: Sequence[tuple[Job, Layout]]
    timings: Timings

    @cached_property
    def probe_s(self) -> dict[Probe, float]:
        return dict(zip(self.probes, np.median(self.timings.probe_s, axis=1).tolist(), strict=True))

    def best_tflops(self, precision: Precision) -> float:
        """A matmul probe runs three products."""
        matmuls = (p for p in self.probes if (p.kind, p.precision) == ("matmul", precision))
        return rounded(max(6 * math.prod(p.sizes) / self.probe_s[p] for p in matmuls) / 1e12)

    @property
    def memory_gb_per_s(self) -> float:
        stream = next(probe for probe in self.probes if probe.kind == "stream")
        return rounded(stream.sizes[0] / self.probe_s[stream] / 1e9)

    def cluster_on(self, machine: Machine) -> Cluster:
        ranks = self.cluster.chips
        return machine_cluster(machine, ranks, ranks, self.cluster.chip.units or 1)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def fit_within(
    room: Room, table: Constants, chip: Accelerator, log_errors: Callable[[Constants], Floats]
) -> Constants:
    """`table`, with those constants moved for this chip."""

    def free(name: str) -> Constant:
        start = table[name].value_for(chip.architecture, chip.fabric, chip.kind)
        bounds = start * room[name][0], start * room[name][1]
        return replace(table[name], value=start, by={}, start=start, bounds=bounds)

    def whole(moved: Constants) -> Constants:
        return table | {n: replace(c, by={chip.architecture: c.value}) for n, c in moved.items()}

    free_ones = {name: free(name) for name in room}
    return whole(fit_constants(free_ones, lambda moved: log_errors(whole(moved))))


def fit_split(nominal: Machine, trial: Trial) -> Split:
    """A chip that the catalog lacks has no published peak, so its best rates stand for that."""
    units = trial.cluster.chip.units or 1
    split = replace(nominal.splits[0], ranks=trial.cluster.chips, units=units)
    if nominal.key == LOCAL:
        split = replace(
            split,
            fp32_tflops=trial.best_tflops("fp32"),
            bf16_tflops=trial.best_tflops("bf16"),
            memory_gb_per_s=trial.memory_gb_per_s,
        )
    reached = rounded(trial.memory_gb_per_s / split.memory_gb_per_s)
    direct = {"memory_efficiency": reached}
    for probe in (probe for probe in trial.probes if probe.kind == "draw"):
        direct["draw_ns"] = rounded(1e9 * trial.probe_s[probe] / (probe.sizes[0] / 4))
    split = replace(split, kernels=split.kernels | direct)
    # Matmuls come first, so that attention's errors cannot bend the chip's rate.
    split = _with_kernels(nominal, split, trial, "matmul", _MATMUL)
    if (excess := split.kernels["matmul_efficiency"]) > 1:  # no probe came near the peak
        split = replace(
            split,
            fp32_tflops=rounded(split.fp32_tflops * excess),
            bf16_tflops=split.bf16_tflops and rounded(split.bf16_tflops * excess),
            kernels=split.kernels | {"matmul_efficiency": 1.0},
        )
    return _with_kernels(nominal, split, trial, "attention", _ATTENTION)


def with_network(machine: Machine, trial: Trial) -> Machine:
    cluster, sweeps = trial.cluster_on(machine), []
    for kind in get_args(Exchange):
        points = [(p.sizes[0], time_s) for p, time_s in trial.probe_s.items() if p.kind == kind]
        sizes, times = np.array(points).T
        sweeps.append(
            collectives.Sweep(LOCAL, cluster, False, kind, cluster.chips, 1, sizes, times)
        )
    table = fit_within(
        _NETWORK,
        machine_profile(machine, cluster, None).network,
        cluster.chip,
        lambda table: np.log1p(np.concatenate([collectives.errors(table, s) for s in sweeps])),
    )
    values = machine.network | {name: table[name].value for name in _NETWORK}
    # The link's rate is the one that was reached.
    link_gb_per_s = rounded(machine.link_gb_per_s * values["link_efficiency"])
    if machine.key != LOCAL:
        return replace(machine, network=values)
    return replace(machine, network=values | {"link_efficiency": 1.0}, link_gb_per_s=link_gb_per_s)


def _with_kernels(nominal: Machine, split: Split, trial: Trial, kind: str, room: Room) -> Split:
    machine, usual = replace(nominal, splits=(split,)), trial.probes[0].precision
    cluster = trial.cluster_on(machine)
    probes = [probe for probe in trial.probes if (probe.kind, probe.precision) == (kind, usual)]
    measured_s = np.array([trial.probe_s[probe] for probe in probes])

    def log_errors(table: Constants) -> Floats:
        return np.asarray(np.log(_kernels_s(probes, table, cluster.chip) / measured_s))

    table = machine_profile(machine, cluster, None).kernels
    table = fit_within(room, table, cluster.chip, log_errors)
    return replace(split, kernels=split.kernels | {name: table[name].value for name in room})


def _kernels_s(probes: Sequence[Probe], table: Constants, chip: Accelerator) -> Floats:
    """Of probes that share a kind and a precision."""
    first, sizes = probes[0], np.array([probe.sizes for probe in probes], float).T

    def series_s(sizes: Floats, phase: str = "") -> Floats:
        series = kernels.Series(
            table=first.kind,
            source=LOCAL,
            kernel="flash-2",
            also_timed="",
            chip=chip.key,
            phase=phase,
            precision=first.precision,
            sizes=sizes,
            time_s=np.empty(0),
        )
        return kernels.predicted_s(series, table, chip)

    if first.kind == "matmul":  # the output, the input's gradient and the weight's
        products = ([0, 1, 2], [0, 2, 1], [1, 2, 0])
        return cast(Floats, sum(series_s(sizes[order]) for order in products))
    backward = [probe.backward for probe in probes]
    return np.where(backward, series_s(sizes, "backward"), series_s(sizes, "forward"))
