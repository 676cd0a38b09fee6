"""The frameworks that a training plan can be written for, and why one cannot take a plan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from podwright.frameworks.deepspeed import write as deepspeed
from podwright.frameworks.maxtext import write as maxtext
from podwright.frameworks.megatron import write as megatron
from podwright.frameworks.torchtitan import write as torchtitan
from podwright.frameworks.transformers import write as transformers
from podwright.frameworks.transformers import write_axolotl as axolotl
from podwright.frameworks.transformers import write_trl as trl
from podwright.frameworks.write import engine
from podwright.frameworks.write.launch import Launch, PlannedRun
from podwright.profile.stack import Stack, find_stack, stack_of_year
from podwright.training.job import ExportLimits, Job
from podwright.training.layout import Layouts, Rule
from podwright.training.options import Options
from podwright.training.question import as_run_on, has_flash, with_overrides
from podwright.training.search import launch_rules
from podwright.training.search.space import unsupported_in_launch


class Writer(Protocol):
    """A framework's `write` module. It names what is unsupported beyond its stack's limits."""

    VERSION: str

    def unsupported_in_job(self, job: Job) -> Iterable[str]: ...
    def layout_rules(self, job: Job, rows: Layouts) -> Iterable[Rule]: ...
    def launch(self, run: PlannedRun) -> Launch: ...


@dataclass(frozen=True)
class Target:
    name: str  # a stack's
    writer: Writer
    chips: tuple[str, ...] = ("gpu",)  # the kinds that it runs on
    relatives: tuple[str, ...] = ()  # stacks that are this framework, set up in another way
    as_run: Callable[[Job], Job] = lambda job: job  # where its release differs from its stack
    drops_scaling: Callable[[Job], bool] = lambda job: False  # the model's rotary one
    # What its writer expresses beyond plain fine-tuning: methods, teacher, packing and fp8.
    tuning: tuple[str, ...] = ()

    def owns(self, stack: Stack) -> bool:
        return stack.name in (self.name, *self.relatives)


def _with_stack(change: Callable[[Stack], Stack]) -> Callable[[Job], Job]:
    return lambda job: replace(job, stack=change(job.stack))


TARGETS = {
    target.name: target
    for target in (
        Target("megatron", megatron, relatives=("nemo",), drops_scaling=megatron.drops_scaling),
        Target("torchtitan", torchtitan, as_run=_with_stack(torchtitan.as_run)),
        Target("deepspeed", deepspeed, as_run=_with_stack(partial(replace, compile=False))),
        Target("trl", trl, as_run=trl.as_run, tuning=trl.TUNING),
        Target("axolotl", axolotl, as_run=axolotl.as_run, tuning=axolotl.TUNING),
        Target(
            "transformers",
            transformers,
            chips=("gpu", "cpu"),
            relatives=("swift", "trl", "axolotl", "llama-factory"),
        ),
        Target("maxtext", maxtext, chips=("tpu", "gpu")),
        Target("podwright", engine, chips=("gpu", "cpu")),
    )
}


def target_of(job: Job) -> Target | None:
    """That of its stack. What a tool on the Trainer cannot express, the Trainer's script may."""
    own = [target for target in TARGETS.values() if target.owns(job.stack)]
    if len(own) > 1 and _unsupported_by(job, own[0]) and not unsupported_in_any_layout(job, own[1]):
        return own[1]
    return own[0] if own else None


def on_target(job: Job, target: Target) -> Job:
    """The job as the target would run it. Of another stack, only the overrides carry over."""
    theirs, planned = as_run_on(find_stack(target.name), job.cluster.chip), job.stack
    if target.owns(planned):
        return target.as_run(replace(job, stack=replace(planned, launch=theirs.launch)))
    usual = as_run_on(stack_of_year(planned.name, planned.year), job.cluster.chip)
    asked = Options(precision=job.precision)
    if planned.attention != usual.attention and has_flash(usual, job.cluster.chip, job.precision):
        asked["attention"] = planned.attention
    if planned.compile != usual.compile and not theirs.whole_graph:
        asked["compile"] = planned.compile
    if planned.loss != usual.loss:
        asked["loss"] = planned.loss
    if ("tp" in planned.overlaps) != ("tp" in usual.overlaps):
        asked["tp_overlap"] = "tp" in planned.overlaps
    return target.as_run(replace(job, stack=with_overrides(theirs, asked, job.cluster.chip)))


def unsupported_in_any_layout(job: Job, target: Target) -> list[str]:
    """What no other layout would cure."""
    if unsupported := [*_unsupported_at_all(job, target), *_unsupported_tuning(job, target)]:
        return unsupported
    job = on_target(job, target)
    return [*target.writer.unsupported_in_job(job), *launch_rules.unsupported_in_job(job)]


def able_to_launch(job: Job) -> list[str]:
    """The targets that give a whole launch, which DeepSpeed's JSON alone is not."""
    able = [
        name
        for name, target in TARGETS.items()
        if not unsupported_in_any_layout(job, target)
        and not (target.writer is deepspeed and deepspeed.unsupported_model(job))
    ]
    return [name for name in able if not any(name in TARGETS[each].relatives for each in able)]


def unsupported_in_layout(run: PlannedRun) -> list[str]:
    return unsupported_in_launch(bound_to_export(run.job), run.row)


def bound_to_export(job: Job) -> Job:
    """So that a search keeps to what its stack's export can write."""
    return replace(job, export=ExportLimits(_unsupported_in_export, _export_rules, _unwritten))


def _unsupported_in_export(job: Job) -> list[str]:
    return _unsupported_by(job, target) if (target := target_of(job)) else []


def _unwritten(job: Job) -> list[str]:
    return _unsupported_tuning(job, target) if (target := target_of(job)) else []


def _unsupported_by(job: Job, target: Target) -> list[str]:
    return _unsupported_at_all(job, target) or list(target.writer.unsupported_in_job(job))


def _unsupported_at_all(job: Job, target: Target) -> list[str]:
    if job.model.decoder.head.predictions > 1:
        return ["multi-token prediction (--mtp)"]
    chip = job.cluster.chip
    return [] if chip.kind in target.chips else [f"a run on {chip.key}"]


def _unsupported_tuning(job: Job, target: Target) -> list[str]:
    method, is_trainer = job.variant or job.method, find_stack(target.name).plain_loop
    asked = {
        method: f"--method {method}" if method != "sft" else "",
        "teacher": "distillation (--teacher)" if job.teacher else "",
        "packing": "--packing" if job.packing else "",
        "fp8": "--precision fp8" if job.precision == "fp8" and is_trainer else "",
    }
    return [words for name, words in asked.items() if words and name not in target.tuning]


def _export_rules(job: Job, rows: Layouts) -> Iterable[Rule]:
    """A port is not held to them."""
    target = target_of(job)
    return target.writer.layout_rules(job, rows) if target and not job.unsupported_in_export else ()
