"""`Workload`: the kernels that a subject runs, whatever the chip and the precision."""

from dataclasses import dataclass
from typing import Literal

from podwright.base.errors import InputError
from podwright.kernels.of_operations import Attend, Kernel, Matmul, Recur, Stream

MAX_TENSOR_ELEMENTS = 2**50  # sizes are floats, which count exactly up to 2**53

Kind = Literal["matmul", "convolution", "attention", "scan", "elementwise", "lookup", "sum", "copy"]
Verdict = Literal["view", "transposed", "copy"]


@dataclass(frozen=True)
class Step:
    name: str
    kind: Kind
    work: Kernel
    repeats: int = 1
    is_prunable: bool = False  # a matrix of a model's blocks


@dataclass(frozen=True)
class Fusion:
    """Two ways to the same result."""

    name: str
    fused: tuple[Step, ...]
    unfused: tuple[Step, ...]


@dataclass(frozen=True, kw_only=True)
class TensorLayout:
    """How a tensor of an einsum becomes a batch of matrices."""

    step: str
    role: Literal["left", "right", "output"]
    indices: str
    axes: tuple[str, str, str]  # the indices that merge into the batch and the matrices' two sides
    verdict: Verdict
    reason: str  # for a copy


@dataclass(frozen=True, kw_only=True)
class Workload:
    kind: Literal["model", "convolution", "einsum", "graph"]
    name: str
    understood: str  # the question in words
    sizes: dict[str, int]
    steps: tuple[Step, ...]
    # The elements that memory must hold at once, sized as those of a `Stream`.
    held_operands: float
    held_results: float
    fusions: tuple[Fusion, ...] = ()
    layouts: tuple[TensorLayout, ...] = ()
    notes: tuple[str, ...] = ()
    kept: float = 1  # of the prunable weights
    is_two_of_four: bool = False


def check_elements(name: str, elements: int) -> None:
    if elements > MAX_TENSOR_ELEMENTS:
        raise InputError(
            f"{name} has about 2^{elements.bit_length() - 1} elements, and the limit is "
            f"2^{MAX_TENSOR_ELEMENTS.bit_length() - 1}. Give smaller --dims."
        )


def in_words(kernel: Kernel) -> str:
    match kernel:
        case Matmul():
            sides = (kernel.rows, kernel.inner, kernel.columns)
            product, groups = (
                "×".join(f"{side:.1f}".removesuffix(".0") for side in sides),
                kernel.groups,
            )
            return product if groups == 1 else f"{round(float(groups), 1):.15g} of {product}"
        case Attend(core):
            return (
                f"{core.sequences * core.heads:.0f} heads of {core.key_dim:.0f}, "
                f"{core.query_len:.0f} queries on {core.keys_per_query:.0f} keys each"
            )
        case Recur(scan):
            state = f"{scan.key_dim:.0f}×{scan.value_dim:.0f}"
            return f"{scan.sequences * scan.heads:.0f} states of {state}, {scan.length:.0f} steps"
        case Stream():
            return f"{kernel.elements:.0f} elements moved"
