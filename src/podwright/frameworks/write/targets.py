"""The frameworks that a training plan can be written for, and why one cannot take a plan."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np

from podwright.frameworks.write import (
    deepspeed,
    engine,
    maxtext,
    megatron,
    torchtitan,
    transformers,
)
from podwright.frameworks.write.launch import Launch, Run
from podwright.profile.stack import Stack, find_stack, stack_of_year
from podwright.training import launch_rules
from podwright.training.job import Job
from podwright.training.layout import Layout, Layouts, encode
from podwright.training.options import Options, as_run_on, with_overrides
from podwright.training.space import launch_faults


class Writer(Protocol):
    """A module of this package. Its faults are those that a stack's launch limits do not hold."""

    VERSION: str

    def job_faults(self, job: Job) -> Iterable[str]: ...
    def layout_faults(self, run: Run) -> Iterable[str]: ...
    def launch(self, run: Run) -> Launch: ...


@dataclass(frozen=True)
class Target:
    name: str  # a stack's
    writer: Writer
    chips: tuple[str, ...] = ("gpu",)  # the kinds that it runs on
    relatives: tuple[str, ...] = ()  # stacks that are this framework, set up in another way

    def owns(self, stack: Stack) -> bool:
        return stack.name in (self.name, *self.relatives)


TARGETS = {
    target.name: target
    for target in (
        Target("megatron", megatron, relatives=("nemo",)),
        Target("torchtitan", torchtitan),
        Target("deepspeed", deepspeed),
        Target("transformers", transformers, chips=("gpu", "cpu"), relatives=("swift",)),
        Target("maxtext", maxtext, chips=("tpu", "gpu")),
        Target("podwright", engine, chips=("gpu", "cpu")),
    )
}


def on_target(job: Job, target: Target) -> Job:
    """The job as the target would run it. Of another stack, only the overrides carry over."""
    theirs, planned = as_run_on(find_stack(target.name), job.cluster.chip), job.stack
    if target.owns(planned):
        return replace(job, stack=replace(planned, launch=theirs.launch))
    usual = as_run_on(stack_of_year(planned.name, planned.year), job.cluster.chip)
    asked = Options()
    if planned.attention != usual.attention:
        asked["attention"] = planned.attention
    if planned.compile != usual.compile and not theirs.whole_graph:
        asked["compile"] = planned.compile
    if planned.loss != usual.loss:
        asked["loss"] = planned.loss
    if ("tp" in planned.overlaps) != ("tp" in usual.overlaps):
        asked["tp_overlap"] = "tp" in planned.overlaps
    return replace(job, stack=with_overrides(theirs, asked))


def lasting_faults(job: Job, target: Target) -> list[str]:
    """What no other layout would cure."""
    chip = job.cluster.chip
    if chip.kind not in target.chips:
        return [f"a run on {chip.key}"]
    job = on_target(job, target)
    return [*target.writer.job_faults(job), *launch_rules.job_faults(job)]


def able_to_launch(job: Job) -> list[str]:
    """The targets that give a whole launch, which DeepSpeed's JSON alone is not."""
    return [
        name
        for name, target in TARGETS.items()
        if not lasting_faults(job, target)
        and not (target.writer is deepspeed and deepspeed.model_fault(job))
    ]


def layout_faults(run: Run, target: Target) -> list[str]:
    return launch_faults(run.job, _as_row(run.layout)) or list(target.writer.layout_faults(run))


def _as_row(layout: Layout) -> Layouts:
    columns = (field.name for field in fields(Layouts))
    return Layouts(**{name: np.array([encode(name, getattr(layout, name, 0))]) for name in columns})
