"""The job that a question means: under which stack, and whether its optimizer pages out."""

from contextlib import suppress
from dataclasses import replace

from podwright.base.errors import InputError
from podwright.frameworks.write.targets import (
    TARGETS,
    bound_to_export,
    target_of,
    unsupported_in_any_layout,
)
from podwright.hardware.cluster import Cluster
from podwright.model.counts import parameters
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.profile.stack import find_stack
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import Job
from podwright.training.layout import DEGREES
from podwright.training.measured.machine import job_on
from podwright.training.options import Options
from podwright.training.question import FINETUNING_STACK, in_tokens, pins_from, tokens_from
from podwright.training.search.launch_rules import unsupported_in_job
from podwright.training.search.ranking import UNASKED_MARGIN, complete, price_space

# Where the usual stack cannot launch a job. Only the first takes any model of transformers.
_OTHER_STACKS = (FINETUNING_STACK, "maxtext", "podwright")
_MOST_GATHERED_PARAMETERS = 150e9


def job_to_plan(
    model: ModelSpec, cluster: Cluster, options: Options, profile: Profile
) -> tuple[Job, list[str]]:
    job, notes = on_able_stack(model, cluster, options, profile, for_options=True)
    if can_page_out(job) and not _has_a_fit(job, options, profile):
        job = replace(job, pages_out=True)
    return job, notes


def can_page_out(job: Job) -> bool:
    """A paged optimizer leaves the chip only when that is full."""
    return job.optimizer.startswith("paged") and bool(job.cluster.chip.host_gb_per_s)


def on_able_stack(
    model: ModelSpec,
    cluster: Cluster,
    options: Options,
    profile: Profile,
    *,
    for_options: bool,
) -> tuple[Job, list[str]]:
    """Unless a stack is named, the first whose export launches the job, and a note on why.

    Without `for_options`, only the model is a reason to leave the usual stack.
    """
    job = bound_to_export(job_on(model, cluster, options, profile))
    target = target_of(job)
    if target is None or "stack" in options or profile.machine:
        return _as_run(job)
    unsupported = [*job.unsupported_in_export, *(unsupported_in_job(job) if for_options else ())]
    if not unsupported and target.drops_scaling(job):
        unsupported = ["the model's rotary scaling"]
    axes = {
        degree for degree, size in pins_from(options).items() if degree in DEGREES and size != 1
    }
    able = []
    for name in _OTHER_STACKS if unsupported and cluster.chip.kind != "tpu" else ():
        with suppress(InputError):  # such as --no-compile under XLA
            other = bound_to_export(job_on(model, cluster, options | {"stack": name}, profile))
            splits = axes - {"vpp"} <= {*other.stack.launch.axes}
            splits &= "ep" in other.stack.launch.axes or not _needs_expert_parallelism(job)
            if splits and not unsupported_in_any_layout(other, TARGETS[name]):
                why = f"the {target.name} export cannot express {'; nor '.join(unsupported)}"
                other, notes = _as_run(other)
                able.append((other, [f"This is for --stack {name}: {why}.", *notes]))
    # A port that fits is a better answer than a launch that does not.
    choices = [*able, _as_run(job)]
    fitting = (each for each in choices if _has_a_fit(each[0], options, profile))
    return next(fitting, choices[0]) if able and for_options else choices[0]


def _needs_expert_parallelism(job: Job) -> bool:
    """Nobody trains all of so many experts by gathering them over the network."""
    large = bool(job.experts) and parameters(job.model) > _MOST_GATHERED_PARAMETERS
    return large and not job.lora and job.cluster.chips > job.node_chips


def _has_a_fit(job: Job, options: Options, profile: Profile) -> bool:
    try:
        return len(price_space(job, pins_from(options), profile).fitting(UNASKED_MARGIN)) > 0
    except InputError:
        return False


def _as_run(job: Job) -> tuple[Job, list[str]]:
    """The newest release is priced as its export runs."""
    target, stack = target_of(job), job.stack
    if not target or stack.year < find_stack(stack.name).year:
        return job, []
    run = target.as_run(job)
    note = f"--compile has no effect: {target.writer.VERSION} cannot compile whole blocks."
    return run, [note] if run.stack.compile != stack.compile else []


def estimate_of(model: ModelSpec, cluster: Cluster, options: Options, profile: Profile) -> Estimate:
    """Of the layout that the options give. An optimizer that can page out does, if it must."""
    job, notes = on_able_stack(model, cluster, options, profile, for_options=False)

    def priced(job: Job) -> Estimate:
        pricer, row = complete(job, pins_from(options), profile)
        return estimates(pricer, row, tokens_from(in_tokens(model, options)), profile)[0]

    found = priced(job)
    if not found.fits and can_page_out(job):
        found = priced(replace(job, pages_out=True))
    return replace(found, notes=(*notes, *found.notes))
