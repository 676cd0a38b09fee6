"""`Roofline`: a subject's operations on each chip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from podwright.base.errors import InputError, one_of
from podwright.base.results import Result
from podwright.base.units import ELEMENT_BYTES, Precision
from podwright.hardware.accelerator import Accelerator
from podwright.kernels.device import device_for
from podwright.profile.constants import packaged_constants
from podwright.studies.roofline.costs import ChipCost, cost_on
from podwright.studies.roofline.irregular import as_run
from podwright.studies.roofline.leads import Lead, leads
from podwright.studies.roofline.trust import KernelTrust, figure_notes, kernel_trust
from podwright.studies.roofline.work import TensorLayout, Workload

_DEFAULT_FIRST: tuple[Precision, ...] = ("bf16", "fp16", "fp32", "int8", "fp8", "fp4")


@dataclass(frozen=True, kw_only=True)
class Roofline(Result, shown_by="studies.roofline"):
    """Every chip lists the same operations, in the same order."""

    subject: str
    kind: str  # model, convolution, einsum or graph
    understood: str
    sizes: dict[str, int]
    fastest: str | None  # None where no chip has a time
    leads: tuple[Lead, ...]
    chips: tuple[ChipCost, ...]  # in the order given
    trust: dict[str, KernelTrust]  # by chip
    layouts: tuple[TensorLayout, ...]  # of the tensors of an einsum's matmuls
    irregular: dict[str, str]  # by chip: how it runs pruned matrices or a graph's rows
    notes: tuple[str, ...]

    def on(self, chip: str) -> ChipCost:
        """By the name that the result gives it."""
        return {cost.chip: cost for cost in self.chips}[chip]


def roofline_of(
    workload: Workload, chips: dict[str, Accelerator], precision: str | None
) -> Roofline:
    precisions = _precisions(chips, precision)
    kernels, constants = packaged_constants("kernels"), packaged_constants("roofline")
    devices = {label: device_for(chip, kernels) for label, chip in chips.items()}
    runs = {label: as_run(workload, device, precisions[label]) for label, device in devices.items()}
    costs = tuple(
        cost_on(runs[label][0], label, device, precisions[label], constants)
        for label, device in devices.items()
    )
    fastest, ahead = leads(costs)
    return Roofline(
        subject=workload.name,
        kind=workload.kind,
        understood=workload.understood,
        sizes=workload.sizes,
        fastest=fastest,
        leads=ahead,
        chips=costs,
        trust={key: kernel_trust(chip, precisions[key], kernels) for key, chip in chips.items()},
        layouts=workload.layouts,
        irregular={label: way for label, (_, way) in runs.items() if way},
        notes=(*workload.notes, *_notes(chips, costs)),
    )


def _precisions(chips: dict[str, Accelerator], wanted: str | None) -> dict[str, Precision]:
    chosen: Precision | None = None
    if wanted is not None:
        chosen = one_of("precision", wanted, get_args(Precision))
    has = {
        label: [name for name in _DEFAULT_FIRST if chip.peak_flops_per_s(name)]
        for label, chip in chips.items()
    }
    for label, own in has.items():
        if not own:
            raise InputError(f"{label} has no peak rate. Give one, such as bf16_tflops.")
        if chosen and chosen not in own:
            shared = [name for name in own if all(name in other for other in has.values())]
            cure = f"Give --precision {' or '.join(shared)}, or leave" if shared else "Leave"
            raise InputError(
                f"{label} has no {chosen} arithmetic. {cure} it out for each chip's own."
            )
    return {label: chosen or own[0] for label, own in has.items()}


def _notes(chips: dict[str, Accelerator], costs: Sequence[ChipCost]) -> Iterator[str]:
    for cost in costs:
        yield from figure_notes(cost.chip, chips[cost.chip], cost.precision)
        matmuls = [
            op for op in cost.operations if op.kind == "matmul" and op.padding_share is not None
        ]
        if cost.onchip_mib and not all(op.tiling for op in matmuls):
            yield f"Not even the smallest tiles fit the {cost.onchip_mib:g} MiB on {cost.chip}."
    if any(ELEMENT_BYTES[cost.precision] < 2 for cost in costs):
        yield "Below 16 bits, all operands are narrow, results have 16 bits, and casts are free."
