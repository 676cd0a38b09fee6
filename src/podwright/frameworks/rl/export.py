"""A plan of reinforcement learning for a framework: refused with its cure, or written."""

from collections.abc import Iterator

from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.base.words import listed
from podwright.frameworks.rl import write_nemo, write_trl, write_verl
from podwright.frameworks.rl.planned import PlannedRl
from podwright.frameworks.write.script import Export, Heading, shell_script
from podwright.profile.profile import profile_with
from podwright.profile.rl import find_rl_stack
from podwright.rl.plan_file import SavedRlPlan
from podwright.rl.pricing import Priced, price

_WRITERS = {"verl": write_verl, "nemo-rl": write_nemo, "trl": write_trl}
RL_TARGETS = tuple(_WRITERS)


def rl_export(plan: SavedRlPlan, to: str | None, *, slurm: bool) -> Export:
    job, own = plan.job, plan.job.stack.name
    target = to or own
    if target not in _WRITERS:
        raise InputError(f"{own} has no export. Plan with --stack {listed(RL_TARGETS, 'or')}.")
    if target != own:
        raise InputError(
            f"The plan is for {own}, and {target} packs, offloads and splits in its own way. "
            f"Plan with --stack {target}."
        )
    priced, writer = price(job, plan.layout, profile_with(plan.profile)), _WRITERS[target]
    run = PlannedRl(
        job=job, layout=plan.layout, server=priced.server, steps=plan.steps, slurm=slurm
    )
    if unsupported := list(writer.unsupported(run)):
        raise InputError(
            f"The {target} export cannot express {'; nor '.join(unsupported)}. "
            "Change that, or plan with another --stack."
        )
    launch = writer.launch(run)
    notes = (*_notes(priced), *launch.notes)
    lines = (*_summary(priced), f"Written for {writer.VERSION}.", *(f"Note: {n}" for n in notes))
    host_gib = priced.host_bytes * job.cluster.chips / GIB
    heading = Heading(model=job.model.name, lines=lines)
    return Export(
        to=target,
        written_for=writer.VERSION,
        file_name=f"{target}.{'sbatch' if slurm else 'sh'}",
        text=shell_script(launch, heading, job.cluster, slurm=slurm, offloaded_gib=host_gib),
        notes=notes,
    )


def _summary(priced: Priced) -> Iterator[str]:
    job, episodes = priced.job, priced.job.episodes
    capacity_gib = priced.server.memory.capacity_bytes / GIB
    yield (
        f"Trains {job.model.name} under {job.method.upper()} on {job.cluster}, with "
        f"{job.prompts:,} prompts × {job.group} a step."
    )
    yield (
        f"Planned for prompts of {episodes.input_tokens:,} tokens and answers of "
        f"{episodes.output_tokens:,.0f} in the mean: {priced.step_s:,.0f} s a step, and "
        f"{priced.peak_bytes / GIB:,.1f} of {capacity_gib:,.1f} GiB a chip."
    )


def _notes(priced: Priced) -> Iterator[str]:
    job = priced.job
    if job.stack.year < find_rl_stack(job.stack.name).year:
        yield f"The plan's time was priced for {job.stack}, and this is for a newer release."
    if not priced.fits:
        yield "This does not fit. Expect it to run out of memory."
    if job.method == "dapo":
        yield "It sets DAPO's clipping. Dynamic sampling stays off, as the plan does not count it."
    if job.model.quantization:
        yield "The published checkpoint is quantized. Name a 16-bit copy."
    yield from job.model.notes
