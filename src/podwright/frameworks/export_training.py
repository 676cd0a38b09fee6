"""A training plan for a framework: refused with its cure, or written with what to know about it."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

from podwright.base.errors import InputError
from podwright.base.words import listed
from podwright.frameworks.write.launch import PlannedRun
from podwright.frameworks.write.script import Export, Heading, file_alone, shell_script
from podwright.frameworks.write.targets import (
    TARGETS,
    Target,
    able_to_launch,
    on_target,
    target_of,
    unsupported_in_any_layout,
    unsupported_in_layout,
)
from podwright.profile.stack import find_stack
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import Job
from podwright.training.search.ranking import complete


def training_export(answer: Estimate, to: str | None, *, slurm: bool) -> Export:
    planned = answer.job
    if planned.model.pipeline:
        raise InputError(
            f"No export trains a diffusion model like {answer.model}. Write the launch from the "
            "plan's layout, or give --to perfetto for a trace of its step."
        )
    target = TARGETS[to] if to else _own_target(planned)
    if unsupported := unsupported_in_any_layout(planned, target):
        raise _refusal(target, unsupported, _other_stacks(planned))
    job = on_target(planned, target)
    steps = answer.steps
    run = PlannedRun(job=job, layout=answer.layout, expert_tp=answer.expert_tp or 1, steps=steps)
    if unsupported := unsupported_in_layout(run):
        own = target.owns(planned.stack)
        cure = "`podwright plan` finds" if own else f"Plan with --stack {target.name} for"
        raise _refusal(target, unsupported, f"{cure} a layout that it can.")
    as_priced = replace(job.stack, launch=planned.stack.launch) == planned.stack
    as_priced &= (job.optimizer, job.lora) == (planned.optimizer, planned.lora)
    here = answer if as_priced else _repriced(answer, job)
    launch = target.writer.launch(replace(run, expert_tp=here.expert_tp or 1))
    if slurm and not launch.program:
        raise InputError(
            f"--slurm needs a trainer to start, and {launch.notes[0]} Leave --slurm out, or plan "
            "with --stack transformers."
        )
    if slurm and not (launch.torchrun and job.cluster.chip.kind == "gpu"):
        why = (
            f"this plan is for {job.cluster.chip.key}" if launch.torchrun else "MaxText runs on JAX"
        )
        raise InputError(f"--slurm starts torchrun on GPUs, and {why}. Leave --slurm out.")

    notes = (*_notes(answer, here, target), *launch.notes)
    written_for = target.writer.VERSION.format(release=version("podwright"))
    lines = (
        *_summary(answer),
        f"Written for {written_for}.",
        *(f"Note: {n}" for n in notes),
    )
    heading = Heading(model=answer.model, lines=lines)
    if launch.file and launch.file.is_the_export and not slurm:
        name, text = launch.file.name, file_alone(launch, launch.file, heading, job.cluster)
    else:
        name = f"{target.name}.{'sbatch' if slurm else 'sh'}"
        text = shell_script(
            launch, heading, job.cluster, slurm=slurm, offloaded_gib=here.host_memory_gib
        )
    return Export(to=target.name, written_for=written_for, file_name=name, text=text, notes=notes)


def _own_target(job: Job) -> Target:
    if target := target_of(job):
        return target
    raise InputError(
        f"The plan is for {job.stack}, which has no export. Give --to {', '.join(TARGETS)} or "
        "perfetto."
    )


def _refusal(target: Target, unsupported: list[str], cure: str) -> InputError:
    return InputError(
        f"The {target.name} export cannot express {'; nor '.join(unsupported)}. {cure}"
    )


def _other_stacks(job: Job) -> str:
    able = able_to_launch(job)
    if not able:
        return (
            f"No other --stack exports it on {job.cluster.chip.key}, so write its launch yourself."
        )
    return f"Change that, or plan with --stack {listed(able, 'or')}."


def _repriced(answer: Estimate, job: Job) -> Estimate:
    """The same layout under another stack."""
    profile = answer.profile
    pins = answer.layout.pins() | ({"axis_order": answer.axis_order} if answer.axis_order else {})
    return estimates(*complete(job, pins, profile), None, profile)[0]


def _summary(answer: Estimate) -> Iterator[str]:
    tower, layout = answer.job.model.decoder, answer.layout
    yield (
        f"Trains {answer.model} ({answer.parameters:,} parameters, {answer.job.depth} layers of "
        f"width {tower.width:,}) on {answer.cluster}, {answer.inputs} a step."
    )
    yield f"Layout: dp {layout.dp}, {' '.join(layout.flags())}, in {answer.precision}."
    yield (
        f"Planned under {answer.stack}: {answer.step_time_s:,.3g} s a step, and "
        f"{answer.peak_memory_gib:,.1f} of {answer.capacity_gib:,.1f} GiB a chip."
    )


def _notes(answer: Estimate, here: Estimate, target: Target) -> Iterator[str]:
    stack = answer.job.stack
    if here is not answer:
        yield (
            f"The plan's time was priced for {answer.stack}. As this runs, the layout takes "
            f"{here.step_time_s:,.3g} s a step, not {answer.step_time_s:,.3g}, and "
            f"{here.peak_memory_gib:,.1f} GiB a chip. Plan with --stack {target.name} "
            "to find its best."
        )
    elif stack.year < find_stack(stack.name).year:
        yield f"The plan's time was priced for {answer.stack}, and this is for a newer release."
    if not here.fits:
        yield (
            f"This does not fit: it needs {here.peak_memory_gib:,.1f} GiB of a chip's "
            f"{here.capacity_gib:,.1f}. Expect it to run out of memory."
        )
    yield from answer.job.model.notes
