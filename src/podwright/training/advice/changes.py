"""Changes to a job that a search never makes on its own, because they are the user's to choose."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from podwright.base.options import flag
from podwright.model.adapters import Lora, stored_base
from podwright.profile.options import Optimizer
from podwright.training.cost.optimizers import MOMENT_BYTES
from podwright.training.job import Job
from podwright.training.layout import Pins
from podwright.training.options import Offload

KNOBS = ("loss", "optimizer", "offload", "base_precision", "lora")
NOTABLE_GAIN = 0.03  # a smaller one is not worth a change of plan
_USUAL_RANK = 16
_LEANER: dict[Optimizer, str] = {
    "adamw-8bit": "the optimizer's state is rounded to 8 bits",
    "adafactor": "another update rule, with its own learning rate",
}


class Change(NamedTuple):
    knob: str  # two changes of one knob exclude each other; the gentler one comes first
    options: Mapping[str, int | str]  # as `Options` names them
    job: Job
    learning: str | None = None  # how it changes what is learned; None if it does not
    pins: Pins | None = None  # the layout that goes with it, where that changes too
    words: str = ""  # where no option says it

    def __str__(self) -> str:
        return self.words or as_flags(self.options)


def as_flags(options: Mapping[str, int | str]) -> str:
    return " ".join(
        flag(name) if value is True else f"{flag(name)} {value}" for name, value in options.items()
    )


def memory_savers(job: Job) -> Iterator[Change]:
    """Each on its own, whether the job's stack can launch it or not."""
    if not job.stack.chunks_loss:
        chunked = replace(job, stack=replace(job.stack, chunks_loss=True))
        yield Change("loss", {"loss": "chunked"}, chunked, None)
    yield from _leaner_optimizers(job)
    yield from _offloads(job)
    lora = job.lora or Lora(rank=_USUAL_RANK, base_precision=stored_base(job.model))
    adapted, halved = replace(job, lora=lora), {}
    if adapted.base_precision == "fp32" != job.precision:  # checkpoints are published in 16 bits
        halved = {"base_precision": job.loaded_precision}
        adapted = replace(job, lora=replace(lora, base_precision=job.loaded_precision))
    if job.lora is None:
        yield Change("lora", {"lora": lora.rank, **halved}, adapted, "only adapters are trained")
    elif halved:
        yield Change("base_precision", halved, adapted, None)
    if lora.base_precision not in ("nf4", "fp4", "int4"):
        narrow = replace(lora, base_precision="nf4")
        options = {"lora": narrow.rank} if job.lora is None else {}
        learning = "only adapters are trained, on" if job.lora is None else "the base has"
        yield Change(
            "lora",
            {**options, "base_precision": "nf4"},
            replace(job, lora=narrow),
            f"{learning} weights rounded to 4 bits",
        )


def less_offload(job: Job) -> Iterator[Change]:
    """Recipes are often copied with an offload that the chips have no need of."""
    dropped = ({"activations"}, {"parameters"}, {"optimizer", "parameters"})
    for parts in dict.fromkeys(tuple(sorted({*job.offload} - gone)) for gone in dropped):
        if parts != job.offload:
            options = {"offload": "+".join(parts) or "none"}
            yield Change("offload", options, replace(job, offload=parts), None)


def _leaner_optimizers(job: Job) -> Iterator[Change]:
    for optimizer, learning in _LEANER.items():
        if MOMENT_BYTES[optimizer] < MOMENT_BYTES[job.optimizer]:
            leaner = replace(job, optimizer=optimizer)
            yield Change("optimizer", {"optimizer": optimizer}, leaner, learning)


def _offloads(job: Job) -> Iterator[Change]:
    more: tuple[tuple[Offload, ...], ...] = (
        ("activations",),
        ("optimizer",),
        ("optimizer", "parameters"),
        ("activations", "optimizer", "parameters"),
    )
    if not job.cluster.chip.host_gb_per_s or job.on_cpu:
        return
    for parts in dict.fromkeys(tuple(sorted({*job.offload, *added})) for added in more):
        if parts != job.offload:
            yield Change("offload", {"offload": "+".join(parts)}, replace(job, offload=parts), None)
