"""One chip's share of a pass, and the operations that all kinds of layer have in common."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from podwright.base.columns import Column
from podwright.model.operations import Collective, Elementwise, Pass, Sharding
from podwright.model.spec import Norm


@dataclass(frozen=True)
class Shard:
    width: int
    run: Pass
    split: Sharding

    @cached_property
    def tokens(self) -> Column:
        """Tokens that a tensor-parallel matmul sees."""
        return self.run.sequences * self.run.query_len / self.split.cp

    @cached_property
    def own_tokens(self) -> Column:
        """Tokens between the matmuls, where sequence parallelism splits them over tp."""
        return self.tokens / np.where(self.split.sequence_parallel, self.split.tp, 1)

    @property
    def of_text(self) -> "Shard":
        """A denoiser's text, as a sequence of its own."""
        return self._of_length(self.run.source_len)

    @property
    def with_text(self) -> "Shard":
        return self._of_length(self.run.query_len + self.run.source_len)

    def _of_length(self, length: Column) -> "Shard":
        return replace(self, run=replace(self.run, query_len=length, context_len=length))

    def norm(
        self,
        name: str,
        norm: Norm | None,
        *,
        width: Column | None = None,
        feeds_matmul: bool = False,
    ) -> Iterator[Elementwise]:
        """Every tensor-parallel rank holds the whole of a norm's weights."""
        if norm is None:
            return
        width = self.width if width is None else width
        yield Elementwise(
            name=name,
            kind="norm",
            function=norm.kind,
            read=self.own_tokens * width,
            output=self.own_tokens * width,
            weights=width * (norm.weight + norm.bias),
            kept=True,  # stands for the input, of the same size, where no matmul follows
            feeds_matmul=feeds_matmul,
        )

    def enter_tp(self, width: Column) -> Iterator[Collective]:
        """Before a matmul that is split by columns, every rank needs every token."""
        scattered, whole = self._by_sequence_parallelism(width)
        yield Collective(
            name="gather tokens",
            axis="tp",
            elements=scattered,
            forward="all_gather",
            backward="reduce_scatter",
            feeds_backward=True,
        )
        yield Collective(
            name="sum gradients", axis="tp", elements=whole, forward=None, backward="all_reduce"
        )

    def leave_tp(self, width: Column) -> Iterator[Collective]:
        """After a matmul that is split by rows, the ranks' partial sums are added."""
        scattered, whole = self._by_sequence_parallelism(width)
        yield Collective(
            name="scatter sums",
            axis="tp",
            elements=scattered,
            forward="reduce_scatter",
            backward="all_gather",
        )
        yield Collective(
            name="sum outputs", axis="tp", elements=whole, forward="all_reduce", backward=None
        )

    def _by_sequence_parallelism(self, width: Column) -> tuple[Column, Column]:
        elements = self.tokens * width * (self.split.tp > 1)
        scattered = elements * self.split.sequence_parallel
        return scattered, elements - scattered


def gate(name: str, elements: Column) -> Elementwise:
    """A product of two tensors on its way into a matmul."""
    return Elementwise(
        name=name,
        kind="activation",
        read=2 * elements,
        output=elements,
        kept=True,
        feeds_matmul=True,
    )
