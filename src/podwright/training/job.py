"""`Job`: everything about a training run that is never searched."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Annotated, NamedTuple, cast, get_args

import numpy as np
from annotated_types import Ge, Le

from podwright.base.columns import Column
from podwright.base.errors import InputError
from podwright.base.records import Record
from podwright.base.units import ELEMENT_BYTES, GIB, Precision
from podwright.hardware.accelerator import Accelerator
from podwright.hardware.cluster import Cluster
from podwright.model.adapters import (
    QUANTIZED_BITS,
    Adapter,
    Lora,
    adapter_weights,
    adapters_on,
    copied_weights,
    is_quantized,
    stored_base,
)
from podwright.model.counts import forward_flops, training_flops
from podwright.model.inputs import MAX_SEQ_LEN
from podwright.model.operations import Computation, Contraction, Operation
from podwright.model.options import BasePrecision
from podwright.model.spec import AnyAttention, Experts, ModelSpec
from podwright.model.towers import Unit, lengths, sequence_tokens, stream_elements, unit_runs
from podwright.profile.options import Optimizer, TrainingPrecision
from podwright.profile.stack import Overlap, Stack
from podwright.training.data.lengths import Lengths
from podwright.training.data.rows import Rows, rows_of
from podwright.training.layout import Layouts, Rule
from podwright.training.methods import NEEDS, Teacher, Variant
from podwright.training.options import Method, Offload

HOST_MARGIN = 0.05  # of a node's memory, for its system
MAX_BATCH = 2**24
MAX_EPOCHS = 10_000

# The formats with an 8-bit scale for a small block: their elements, and how many share it.
_SCALED: dict[str, tuple[Precision, int]] = {"mxfp8": ("fp8", 32), "nvfp4": ("fp4", 16)}


def training_precisions(chip: Accelerator) -> list[TrainingPrecision]:
    """What the chip can train in, its default first."""
    # Chips that scale small blocks in their matrix units came with 4-bit ones.
    scales = {"mxfp8": chip.fp4_tflops, "nvfp4": chip.fp4_tflops and chip.vendor == "NVIDIA"}
    names = get_args(TrainingPrecision)
    return [
        name
        for name in names
        if chip.peak_flops_per_s(_multiplied_in(name, chip)) and scales.get(name, True)
    ]


def _multiplied_in(precision: str, chip: Accelerator) -> Precision:
    """By default, XLA rounds fp32 operands to bf16 on their way into a TPU's matrix unit."""
    return "bf16" if chip.kind == "tpu" and precision == "fp32" else operands_of(precision)


def operands_of(precision: str) -> Precision:
    return _SCALED[precision][0] if precision in _SCALED else cast(Precision, precision)


class ExportLimits(NamedTuple):
    """What the export of a job's stack cannot write, beyond what the stack cannot launch."""

    unsupported: Callable[["Job"], list[str]]
    rules: Callable[["Job", Layouts], Iterable[Rule]]
    unwritten: Callable[["Job"], list[str]]  # the stack runs it as it is, but no export writes it


@dataclass(frozen=True, kw_only=True)
class Job(Record):
    model: ModelSpec
    cluster: Cluster
    seq_len: Annotated[int, Ge(1), Le(MAX_SEQ_LEN)]
    batch: Annotated[int, Ge(1), Le(MAX_BATCH)]  # rows a step: sequences, pairs or packs
    precision: TrainingPrecision
    offload: tuple[Offload, ...] = ()
    stack: Stack
    optimizer: Optimizer = "adamw"
    lora: Lora | None = None
    host_memory_gib: float | None = None  # of one node, where the user says
    pages_out: bool = False  # a paged optimizer's state has no room on the chip
    method: Method = "sft"
    variant: Variant | None = None  # of the method's loss, which only an export needs
    checkpoint: ModelSpec | None = None  # where the method gives `model` another head
    teacher: Teacher | None = None
    data: Lengths | None = None  # without, every row is `seq_len` long
    packing: bool = False
    document_len: int = 0  # where every row is packed with documents of one length
    epochs: float | None = None
    encodes: bool = False  # a diffusion model's frozen encoders and VAE run in each step
    export: ExportLimits | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        chip = self.cluster.chip
        if self.precision not in training_precisions(chip):
            raise InputError(
                f"{chip.key} has no {self.precision} arithmetic. "
                f"Give --precision {' or '.join(training_precisions(chip))}."
            )
        if chip.kind == "tpu" and not self.stack.runs_on_tpu:
            raise InputError(f"{self.stack.name} does not run on TPUs. Give --stack maxtext.")
        if self.offload and chip.shared_memory_gib:
            raise InputError(
                f"--offload frees nothing on {chip.key}, which shares its memory with its host. "
                "Remove it."
            )
        if self.offload and not chip.host_gb_per_s:
            raise InputError(
                f"--offload needs the speed of {chip.key}'s link to its host, which is not known. "
                "Set host_gb_per_s in a cluster file."
            )

    @cached_property
    def unsupported_in_export(self) -> list[str]:
        return self.export.unsupported(self) if self.export else []

    @property
    def unwritten_in_export(self) -> list[str]:
        if self.model.pipeline:
            return ["a diffusion model"]
        return self.export.unwritten(self) if self.export else []

    def export_rules(self, rows: Layouts) -> Iterable[Rule]:
        return self.export.rules(self, rows) if self.export else ()

    @property
    def tokens(self) -> int:
        """In one step. Of a data set, in the mean and without padding."""
        if self.rows:
            return round(self.batch * self.rows.tokens / self.rows.count)
        return self.batch * self.row_sequences * sequence_tokens(self.model, self.seq_len)

    @property
    def is_plain(self) -> bool:
        """It predicts the next token of rows of one length, as pre-training does."""
        return self.method == "sft" and not (self.teacher or self.data or self.packing)

    @property
    def row_sequences(self) -> int:
        """Both of a pair go through the model together."""
        return NEEDS[self.method].sequences

    @cached_property
    def rows(self) -> Rows | None:
        if self.data is None:
            return None
        return rows_of(self.data, self.seq_len, paired=self.row_sequences == 2, packed=self.packing)

    @property
    def steps(self) -> int | None:
        """Of all epochs. The last batch of each may be short, and is a step all the same."""
        if not (self.rows and self.epochs):
            return None
        return math.ceil(round(self.epochs * math.ceil(self.rows.count / self.batch), 6))

    def full_steps(self, micro_rows: int) -> float | None:
        """As long as all epochs take. A short batch runs fewer rounds of `micro_rows`."""
        if not (self.rows and self.epochs):
            return None
        return self.epochs * math.ceil(self.rows.count / micro_rows) * micro_rows / self.batch

    def frozen(self, model: ModelSpec, precision: BasePrecision | None = None) -> "Job":
        """The same batches for a model that only runs forward, with its weights in `precision`."""
        return replace(
            self,
            model=model,
            precision=cast(TrainingPrecision, self.wide_precision),
            # A chunked head would make its gradients in the forward pass.
            stack=replace(self.stack, chunks_loss=False, widens_ends=False),
            lora=Lora(rank=1, targets=(), base_precision=precision),  # no matrix is adapted
            offload=("parameters",) if "parameters" in self.offload else (),
            pages_out=False,
            teacher=None,
        )

    @cached_property
    def frozen_companion(self) -> "Job | None":
        """That of the teacher, or of the reference."""
        if self.teacher:
            return self.frozen(self.teacher.model, self.teacher.precision or self.loaded_precision)
        base = self.lora.base_precision if self.lora else None
        return self.frozen(self.model, base) if self.frozen_passes else None

    @property
    def frozen_passes(self) -> int:
        return 1 if self.teacher else NEEDS[self.method].frozen_passes

    @property
    def images(self) -> int | None:
        """In one step of a vision or diffusion model, whose work is counted in those, or clips."""
        return self.batch if self.model.kind in ("vision model", "diffusion model") else None

    @property
    def depth(self) -> int:
        return sum(len(tower.blocks) for tower in self.model.towers)

    @property
    def capacity_bytes(self) -> float:
        """Of one chip."""
        return (self.cluster.chip.memory_gib or 0) * GIB

    @cached_property
    def peak_step_s(self) -> float:
        """A step at 100% MFU. Recomputation is no work."""
        length = self.rows.attended_len if self.rows else self.document_len or self.seq_len
        flops = training_flops(self.model, length, self.lora)
        if self.frozen_companion:
            flops += self.frozen_passes * forward_flops(self.frozen_companion.model, length)
        flops *= self.tokens / sequence_tokens(self.model, length)
        chip = self.cluster.chip
        peak = chip.peak_flops_per_s(_multiplied_in(self.precision, chip)) or 0
        return flops / (self.cluster.chips * peak)

    @property
    def on_cpu(self) -> bool:
        """The same cores then compute, launch kernels and move messages, so nothing overlaps."""
        return self.cluster.chip.kind == "cpu"

    def overlaps(self, exchange: Overlap) -> bool:
        return exchange in self.stack.overlaps and not self.on_cpu

    @property
    def offloads_activations(self) -> bool:
        return "activations" in self.offload

    @property
    def host_bytes_per_s(self) -> float:
        return (self.cluster.chip.host_gb_per_s or math.inf) * 1e9

    @property
    def host_capacity_bytes(self) -> float:
        """One chip's share of its node's memory, less the margin."""
        return (self.host_memory_gib or math.inf) * (1 - HOST_MARGIN) * GIB / self.node_chips

    @property
    def node_chips(self) -> int:
        return min(self.cluster.chips, self.cluster.chips_per_node)

    @property
    def held_by_host(self) -> set[Offload]:
        return {*self.offload, "optimizer"} if self.pages_out else {*self.offload}

    @property
    def steps_on_host(self) -> bool:
        """XLA brings offloaded state back to the chip instead."""
        return "optimizer" in self.offload and not self.stack.whole_graph

    def adapters_on(self, op: Operation) -> list[Adapter]:
        return adapters_on(op, self.lora, self.model)

    def trained_weights(self, op: Computation) -> Column:
        if not self.lora:
            return op.weights
        return adapter_weights(op, self.lora, self.model) + copied_weights(op, self.lora)

    def freezes(self, op: Computation) -> bool:
        return self.lora is not None and not np.count_nonzero(copied_weights(op, self.lora))

    def quantizes(self, op: Operation) -> bool:
        if not (self.quantized_bytes and is_quantized(op)):
            return False
        return self.quantizes_experts or not (isinstance(op, Contraction) and op.role == "expert")

    @property
    def uses_bitsandbytes(self) -> bool:
        """For its frozen weights."""
        base = self.lora and self.lora.base_precision
        return base in ("nf4", "fp4", "int8") and base != stored_base(self.model)

    @property
    def quantizes_experts(self) -> bool:
        return self.stack.quantizes_experts or not self.uses_bitsandbytes

    @property
    def base_precision(self) -> str | None:
        """Of the frozen weights."""
        if not self.lora:
            return None
        return self.lora.base_precision or (
            "fp32" if self.frozen_bytes == 4 else self.wide_precision
        )

    @property
    def loaded_precision(self) -> BasePrecision:
        """Of weights that are loaded in the format that the run computes in."""
        return cast(BasePrecision, self.wide_precision)

    @property
    def frozen_bytes(self) -> float:
        """Of a frozen weight that is not quantized."""
        base = self.lora and self.lora.base_precision
        if base in ("bf16", "fp16"):
            return 2
        return 4 if base == "fp32" or self.stack.loads_fp32 else self.activation_bytes

    @property
    def quantized_bytes(self) -> float | None:
        """Of one that is."""
        base = self.lora.base_precision if self.lora else None
        return QUANTIZED_BITS[base] / 8 if base in QUANTIZED_BITS else None

    @property
    def is_narrow(self) -> bool:
        return self.operand_bytes < 2

    @property
    def operand_bytes(self) -> float:
        """Of an element that a matmul reads, with its share of a scale."""
        scale_bytes = 1 / _SCALED[self.precision][1] if self.precision in _SCALED else 0
        return ELEMENT_BYTES[operands_of(self.precision)] + scale_bytes

    @cached_property
    def wide_precision(self) -> Precision:
        """Of activations, and of the matmuls that a narrow run leaves wide."""
        chip = self.cluster.chip
        return _multiplied_in(
            training_precisions(chip)[0] if self.is_narrow else self.precision, chip
        )

    @property
    def activation_bytes(self) -> float:
        return max(ELEMENT_BYTES[self.wide_precision], self.operand_bytes)

    @property
    def gradient_bytes(self) -> float:
        return max(self.stack.gradient_bytes, self.activation_bytes)

    @property
    def reduce_bytes(self) -> float:
        """Of a gradient on the wire."""
        return max(self.stack.reduce_bytes, self.activation_bytes)

    @cached_property
    def layers(self) -> tuple[Unit, ...]:
        """The distinct layers: the embedding first, the head last. Each is priced once."""
        return tuple(dict.fromkeys(layer for layer, _ in unit_runs(self.model)))

    @cached_property
    def layer_order(self) -> tuple[int, ...]:
        """The whole model, as indices into `layers`."""
        index = {layer: position for position, layer in enumerate(self.layers)}
        runs = ([index[layer]] * repeats for layer, repeats in unit_runs(self.model))
        return tuple(chain.from_iterable(runs))

    @cached_property
    def common_length(self) -> int:
        """What divides this divides the positions of every tower."""
        return math.gcd(*lengths(self.model, self.seq_len))

    @cached_property
    def stream_elements(self) -> float:
        """Of one row between two blocks."""
        return self.row_sequences * stream_elements(self.model, self.seq_len)

    @cached_property
    def attentions(self) -> tuple[AnyAttention, ...]:
        return tuple(m for m in self.model.mixers if isinstance(m, AnyAttention))

    @cached_property
    def experts(self) -> tuple[Experts, ...]:
        return tuple(mixer for mixer in self.model.mixers if isinstance(mixer, Experts))
