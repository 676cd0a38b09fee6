"""A plan for generating images or clips, written for diffusers or for xDiT."""

from podwright.base.errors import InputError
from podwright.base.options import flag
from podwright.base.words import listed, plural
from podwright.diffusion.job import launch_keys, splits_in
from podwright.diffusion.plan_file import SavedGenerationPlan
from podwright.frameworks.diffusion import diffusers, xdit
from podwright.frameworks.diffusion.script import check_inputs
from podwright.frameworks.write.script import Export, comments
from podwright.model.pipeline import output_in_words
from podwright.profile.diffusion import find_diffusion_stack

_WRITERS = {"diffusers": diffusers, "xdit": xdit}
GENERATION_TARGETS = tuple(_WRITERS)


def generation_export(plan: SavedGenerationPlan, to: str | None, *, slurm: bool) -> Export:
    job, layout, name = plan.job, plan.layout, to or plan.job.stack_name
    if name not in _WRITERS:
        raise InputError(
            f"The plan is for {name}, which has no export. Give --to {' or '.join(_WRITERS)}."
        )
    if slurm:
        raise InputError(
            "--slurm is for plans of training, and this one generates. Leave --slurm out."
        )
    stack, writer, chip = find_diffusion_stack(name), _WRITERS[name], job.cluster.chip
    if chip.vendor not in stack.vendors or chip.kind != "gpu":
        raise InputError(f"The {name} export is for NVIDIA's and AMD's GPUs, not {chip.key}.")
    check_inputs(job)
    offered = stack.splits_for(*launch_keys(job.model))
    unsupported = [flag(each) for each in splits_in(vars(layout)) if each not in offered]
    if job.precision in ("int8", "fp4"):
        unsupported.append(f"--precision {job.precision}")
    if unsupported := [*unsupported, *writer.unsupported(job, layout)]:
        raise InputError(
            f"The {name} export cannot express {listed(unsupported)} for {job.model.name}. Plan "
            f"with --stack {name} and without that, or give the other --to."
        )
    notes = [f"It starts one of the {plan.replicas:,} replicas."] if plan.replicas > 1 else []
    if name != job.stack_name:
        notes.append(f"The plan's time was priced for {job.stack_name}.")
    if not job.pipeline.source:
        notes.append("Set MODEL to the pipeline's folder or hub id.")
    file_name, usage, body = writer.launch(job, layout)
    heading = [
        f"Generates {output_in_words(job.pipeline, job.batch)} with {job.model.name}, in "
        f"{plural(job.pipeline.steps, 'step')}, on {job.cluster.chips}x{chip.key}.",
        f"Written for {writer.VERSION}.",
        *(f"Note: {note}" for note in notes),
    ]
    # Python reads an encoding from the first two lines, so no name stands there.
    first = "#!/usr/bin/env bash" if file_name.endswith(".sh") else "#"
    lines = [first, "# Written by podwright export.", *comments(heading), f"# Run: {usage}", ""]
    return Export(
        to=name,
        written_for=writer.VERSION,
        file_name=file_name,
        text="\n".join([*lines, *body]) + "\n",
        notes=tuple(notes),
    )
