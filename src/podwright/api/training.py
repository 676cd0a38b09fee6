"""`plan` and `estimate`."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from podwright.api.estimate import Estimate, estimates
from podwright.api.local import local_machine, setting_on
from podwright.api.no_fit import no_plans, nothing_fits
from podwright.api.plan_file import SavedPlan, read_plan
from podwright.base.errors import InputError, NoPlanError
from podwright.base.files import Source
from podwright.base.units import parse_share, parse_size
from podwright.evidence.machine import local_options, machine_profile
from podwright.frameworks.write.targets import TARGETS, bound_to_export, lasting_faults, target_of
from podwright.hardware.cluster import Cluster
from podwright.hardware.load import is_local, load_cluster, local_ranks
from podwright.model.load import load_model
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Calibration, Profile, load_profile, profile_with
from podwright.profile.stack import find_stack
from podwright.training.job import Job
from podwright.training.launch_rules import job_faults
from podwright.training.layout import DEGREES
from podwright.training.options import (
    FINETUNING_STACK,
    Options,
    given,
    job_from,
    pins_from,
    tokens_from,
)
from podwright.training.search import UNASKED_MARGIN, Priced, complete, price_space, shortlist
from podwright.training.space import NoLayoutError

MAX_PLANS = 100
# Where the usual stack cannot launch a job. Only the first takes any model of transformers.
_OTHER_STACKS = (FINETUNING_STACK, "maxtext", "podwright")


@dataclass(frozen=True, kw_only=True)
class Search:
    """The best layout, and the best of each really different kind."""

    plans: tuple[Estimate, ...]  # best first
    layouts_evaluated: int
    layouts_fitting: int
    search_s: float
    memory_margin: float
    fastest_step_time_s: float  # a little below the best plan's, where that one is simpler
    _priced: Priced = field(repr=False, compare=False)  # every layout, for pictures

    @property
    def best(self) -> Estimate:
        return self.plans[0]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        public = {name: value for name, value in vars(self).items() if name != "_priced"}
        return public | {"plans": [plan.to_dict() for plan in self.plans]}


def plan(
    model: Source,
    on: Source,
    *,
    memory_margin: float | str = 0.05,
    top: int = 5,
    profile: Source | None = None,
    **options: Unpack[Options],
) -> Search:
    """Find the best layouts that the stack can launch. A layout option that is given is pinned.

    Raises `NoPlanError` if none leaves `memory_margin` of a chip's memory free.
    """
    options = given(options)
    margin = parse_share(memory_margin, "--memory-margin")
    count = parse_size(top, "--top", most=MAX_PLANS)
    pins, tokens, constants = pins_from(options), tokens_from(options), load_profile(profile)
    spec = load_model(model)
    cluster, constants = setting_for(on, options, constants.calibration)
    job, notes = job_to_plan(spec, cluster, options, constants)

    start_s = time.perf_counter()
    try:
        priced = price_space(job, pins, constants)
    except NoLayoutError as error:
        if pins:
            raise
        details = no_plans(0, time.perf_counter() - start_s)
        raise NoPlanError(
            f"No layout that {job.stack} can launch shares a batch of {job.batch:,} among "
            f"{job.cluster.chips:,} chips. Change the batch or the chips. "
            f"The last one tried: {error}",
            details,
        ) from None
    fitting = priced.fitting(margin)
    if not len(fitting):
        raise nothing_fits(priced, pins, constants, margin, time.perf_counter() - start_s)
    rows = priced.layouts.take(np.array(shortlist(priced, fitting, count)))
    search_s = time.perf_counter() - start_s
    plans = estimates(priced.pricer, rows, tokens, constants)
    return Search(
        plans=tuple(replace(each, notes=(*notes, *each.notes)) for each in plans),
        layouts_evaluated=len(priced.layouts),
        layouts_fitting=len(fitting),
        search_s=search_s,
        memory_margin=margin,
        fastest_step_time_s=float(priced.step_s[fitting[0]]),
        _priced=priced,
    )


def estimate(
    model: Source | None = None,
    on: Source | None = None,
    *,
    plan: Source | None = None,
    profile: Source | None = None,
    **options: Unpack[Options],
) -> Estimate:
    """Price one layout, whether it fits or not.

    An omitted degree is 1, and any other omitted layout option takes the fastest value that fits.
    `plan` names a saved plan, which supplies whatever is not given.
    """
    options, site = given(options), load_profile(profile).calibration
    if plan is not None:
        saved = read_plan(Path(plan))
        if on is None and options.keys() & {"network", "chips_per_node"}:
            raise InputError("--network and --chips-per-node adjust --on. Give that as well.")
        spec = saved.model if model is None else load_model(model)
        if on is None:
            cluster, constants = _saved_setting(saved, site)
        else:
            cluster, constants = setting_for(on, options, site or saved.profile)
        new_model = None if model is None else spec
        options = given(saved.options(options, new_cluster=on is not None, new_model=new_model))
    elif model is None or on is None:
        raise InputError(
            f"The {'model' if model is None else 'cluster'} is missing. "
            "Give MODEL and --on CLUSTER, or a saved --plan."
        )
    else:
        spec = load_model(model)
        cluster, constants = setting_for(on, options, site)
    job, notes = _on_able_stack(spec, cluster, options, constants, for_options=False)
    for each in (job, *_paged_out(job)):
        pricer, row = complete(each, pins_from(options), constants)
        (found,) = estimates(pricer, row, tokens_from(options), constants)
        if found.fits:
            break
    return replace(found, notes=(*notes, *found.notes))


def setting_for(on: Source, options: Options, site: Calibration | None) -> tuple[Cluster, Profile]:
    node, network = options.get("chips_per_node"), options.get("network")
    if is_local(on):
        ranks = local_ranks(str(on))
        return setting_on(local_machine(site), site, ranks, node, network)
    return load_cluster(on, chips_per_node=node, network_gbps=network), profile_with(site)


def job_to_plan(
    model: ModelSpec, cluster: Cluster, options: Options, profile: Profile
) -> tuple[Job, list[str]]:
    job, notes = _on_able_stack(model, cluster, options, profile, for_options=True)
    for paged in _paged_out(job):
        return job if _has_a_fit(job, options, profile) else paged, notes
    return job, notes


def _paged_out(job: Job) -> list[Job]:
    """A paged optimizer leaves the chip only when that is full."""
    pages = job.optimizer.startswith("paged") and job.cluster.chip.host_gb_per_s
    return [replace(job, pages_out=True)] if pages else []


def _on_able_stack(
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
    target = target_of(job.stack)
    if target is None or "stack" in options or profile.machine:
        return _as_run(job)
    faults = [*job.export_faults, *(job_faults(job) if for_options else ())]
    if not faults and target.drops_scaling(job):
        faults = ["the model's rotary scaling"]
    axes = {
        degree for degree, size in pins_from(options).items() if degree in DEGREES and size != 1
    }
    able = []
    for name in _OTHER_STACKS if faults and cluster.chip.kind != "tpu" else ():
        with suppress(InputError):  # such as --no-compile under XLA
            other = bound_to_export(job_on(model, cluster, options | {"stack": name}, profile))
            splits = axes - {"vpp"} <= {*other.stack.launch.axes}
            if splits and not lasting_faults(other, TARGETS[name]):
                why = f"the {target.name} export cannot express {'; nor '.join(faults)}"
                other, notes = _as_run(other)
                able.append((other, [f"This is for --stack {name}: {why}.", *notes]))
    # A port that fits is a better answer than a launch that does not.
    choices = [*able, (job, [])]
    fitting = (each for each in choices if _has_a_fit(each[0], options, profile))
    return next(fitting, choices[0]) if able and for_options else choices[0]


def _has_a_fit(job: Job, options: Options, profile: Profile) -> bool:
    try:
        return len(price_space(job, pins_from(options), profile).fitting(UNASKED_MARGIN)) > 0
    except InputError:
        return False


def _as_run(job: Job) -> tuple[Job, list[str]]:
    """The newest release is priced as its export runs."""
    target, stack = target_of(job.stack), job.stack
    if not target or stack.year < find_stack(stack.name).year or target.as_run(stack) == stack:
        return job, []
    note = f"--compile has no effect: {target.writer.VERSION} cannot compile whole blocks."
    return replace(job, stack=target.as_run(stack)), [note]


def _saved_setting(saved: SavedPlan, site: Calibration | None) -> tuple[Cluster, Profile]:
    """A plan for `local` stays on its machine, unless another profile brings its own."""
    cluster, machine = saved.cluster, saved.profile and saved.profile.machine
    if site is None:
        return cluster, saved.constants()
    if not machine:
        return cluster, profile_with(site)
    if site.machine:
        sizes = cluster.chips, cluster.chips_per_node, cluster.scale_out_gbps
        return setting_on(site.machine, site, *sizes)
    return cluster, machine_profile(machine, cluster, site)


def job_on(model: ModelSpec, cluster: Cluster, options: Options, profile: Profile) -> Job:
    usual = local_options(cluster) if profile.machine else Options()
    return job_from(model, cluster, usual | options)
