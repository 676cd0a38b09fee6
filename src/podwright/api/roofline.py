"""`roofline`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from podwright.base.errors import InputError, one_of, quoted, suggestion
from podwright.base.files import Source
from podwright.base.options import flag
from podwright.base.paths import existing_path
from podwright.base.units import ELEMENT_BYTES, Precision, parse_size
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.catalog import chip_key
from podwright.hardware.load import is_local, load_chip
from podwright.kernels.device import device_for
from podwright.model.inputs import fixed_length, kind_of, meaningless, seq_len_for, with_inputs
from podwright.model.load import is_hub_id, is_preset, load_model
from podwright.profile.constants import packaged_constants
from podwright.recommender.load import is_recommender
from podwright.studies.roofline.convolution import convolution_workload
from podwright.studies.roofline.costs import ChipCost, cost_on
from podwright.studies.roofline.dims import Dims
from podwright.studies.roofline.einsum import einsum_workload
from podwright.studies.roofline.leads import Lead, leads
from podwright.studies.roofline.transformer import model_workload
from podwright.studies.roofline.trust import KernelTrust, figure_notes, kernel_trust
from podwright.studies.roofline.work import TensorLayout, Workload
from podwright.training.job import MAX_BATCH

MAX_CHIPS = 12
DEFAULT_SEQ_LEN = 2048

_CONVOLUTIONS = ("conv", "conv2d", "convolution")
_DEFAULT_FIRST: tuple[Precision, ...] = ("bf16", "fp16", "fp32", "int8", "fp8", "fp4")
_CLUSTER = re.compile(r"(?:\d+k?\s*[x×]\s*)?(.+?)(?::.*|-\d+)?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Roofline:
    """Every chip lists the same operations, in the same order."""

    subject: str
    kind: str  # model, convolution or einsum
    understood: str
    sizes: dict[str, int]
    fastest: str | None  # None where no chip has a time
    leads: tuple[Lead, ...]
    chips: tuple[ChipCost, ...]  # in the order given
    trust: dict[str, KernelTrust]  # by chip
    layouts: tuple[TensorLayout, ...]  # of the tensors of an einsum's matmuls
    notes: tuple[str, ...]

    def on(self, chip: str) -> ChipCost:
        """By the name that the result gives it."""
        return {cost.chip: cost for cost in self.chips}[chip]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)


def roofline(
    subject: Source,
    on: Source | Sequence[Source],
    *,
    seq_len: int | str | None = None,
    batch: int | str | None = None,
    decode: bool = False,
    dims: Dims | None = None,
    precision: str | None = None,
    target_len: int | str | None = None,
    images: int | str | None = None,
    image_size: int | str | None = None,
) -> Roofline:
    """Each operation of a model, of `"conv"` or of an einsum, on each chip, side by side.

    A model takes the sizes that `plan` does, and `decode`; the others take `dims`. Without
    `precision`, each chip runs in bf16, or in the nearest that it has.
    """
    chips = _chips([on] if isinstance(on, str | os.PathLike) else list(on or ()))
    precisions = _precisions(chips, precision)
    inputs = {"target_len": target_len, "images": images, "image_size": image_size}
    workload = _workload(subject, seq_len, batch, decode, dims, inputs)
    kernels, constants = packaged_constants("kernels"), packaged_constants("roofline")
    costs = tuple(
        cost_on(workload, label, device_for(chip, kernels), precisions[label], constants)
        for label, chip in chips.items()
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
        notes=(*workload.notes, *_notes(chips, costs)),
    )


def _workload(
    subject: Source,
    seq_len: int | str | None,
    batch: int | str | None,
    decode: bool,
    dims: Dims | None,
    inputs: dict[str, int | str | None],
) -> Workload:
    text = os.fspath(subject).strip()
    is_convolution = isinstance(subject, str) and text.lower() in _CONVOLUTIONS
    if is_convolution or _is_einsum(subject, dims):
        if not is_convolution and text.isalnum() and suggestion(text, _CONVOLUTIONS):
            raise InputError(
                f"Unknown subject {quoted(text)}. Did you mean conv? It is 2-D; for 1-D, give h=1 "
                "and r=1. If this is an einsum, write its output after ->."
            )
        flags = {"--seq-len": seq_len, "--batch": batch, "--decode": decode or None}
        flags |= {flag(name): value for name, value in inputs.items()}
        if given := [name for name, value in flags.items() if value is not None]:
            what = "a convolution, whose batch is n" if is_convolution else "an einsum"
            raise InputError(
                f"{given[0]} is for models, and this is {what}. Remove it: every size goes in "
                "--dims."
            )
        return convolution_workload(dims) if is_convolution else einsum_workload(text, dims)
    if dims is not None:
        raise InputError(
            f"--dims is for an einsum or conv, and {quoted(text)} is a model. "
            "Give --seq-len and --batch in its place."
        )
    if is_recommender(subject):
        raise InputError(
            f"{quoted(text)} is a recommender, and roofline takes a Transformer, a convolution or "
            "an einsum. `podwright recommender` gives the parts of its step."
        )
    model = with_inputs(load_model(subject), **inputs)
    if decode and "decoder" not in kind_of(model):
        raise meaningless(model, "--decode", "writes no tokens")
    if seq_len is None and not fixed_length(model):
        seq_len = min(DEFAULT_SEQ_LEN, model.context_length or DEFAULT_SEQ_LEN)
    return model_workload(
        model,
        seq_len_for(model, seq_len),
        parse_size(1 if batch is None else batch, "--batch", most=MAX_BATCH, binary=True),
        decode=decode,
    )


def _is_einsum(subject: Source, dims: Dims | None) -> bool:
    if not isinstance(subject, str) or is_preset(subject) or is_hub_id(subject):
        return False
    if dims is not None and subject.isalpha():  # one operand, even if a folder has its name
        return True
    looks_so = any(mark in subject for mark in ",>→") or dims is not None
    return looks_so and not existing_path(subject) and "/" not in subject


def _chips(arguments: list[Source]) -> dict[str, Accelerator]:
    """By the name to show: the catalog's key, or a file's name, as files may share a base."""
    if not 1 <= len(arguments) <= MAX_CHIPS:
        raise InputError(
            f"--on names {len(arguments)} chips. Give 1 to {MAX_CHIPS}, like --on h100 --on tpu-v4."
        )
    chips: dict[str, Accelerator] = {}
    for argument in arguments:
        text = os.fspath(argument).strip()
        is_file = not isinstance(argument, str) or text.lower().endswith(".toml")
        if not is_file:
            _check_bare(text)
        chip = load_chip(argument)
        label = Path(text).name if is_file else chip.key
        if label in chips:
            raise InputError(f"--on names {quoted(label)} twice. Keep one, or rename a file.")
        chips[label] = chip
    return chips


def _check_bare(text: str) -> None:
    if is_local(text):
        raise InputError("roofline has no local. Describe this machine's chip in a TOML file.")
    if "," in text:
        raise InputError(f"{quoted(text)} lists chips. Give each its own --on.")
    cluster = _CLUSTER.fullmatch(text[:80])
    if cluster and not chip_key(text) and chip_key(cluster[1]):
        raise InputError(f"{quoted(text)} is no single chip. Write --on {cluster[1]}.")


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
        matmuls = [op for op in cost.operations if op.kind == "matmul"]
        if cost.onchip_mib and not all(op.tiling for op in matmuls):
            yield f"Not even the smallest tiles fit the {cost.onchip_mib:g} MiB on {cost.chip}."
    if any(ELEMENT_BYTES[cost.precision] < 2 for cost in costs):
        yield "Below 16 bits, all operands are narrow, results have 16 bits, and casts are free."
