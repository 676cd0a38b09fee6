"""`plan` and `estimate`."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.units import parse_share, parse_size
from podwright.engine.measure.local import setting_for, setting_on
from podwright.frameworks.stack_choice import can_page_out, job_to_plan, on_able_stack
from podwright.hardware.cluster import Cluster
from podwright.model.load import load_model
from podwright.profile.profile import Calibration, Profile, load_profile, profile_with
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import Job
from podwright.training.measured.machine import machine_profile
from podwright.training.options import (
    Options,
    given,
    pins_from,
    tokens_from,
)
from podwright.training.plan_file import SavedPlan, read_plan
from podwright.training.search.plans import Search, search_plans
from podwright.training.search.ranking import complete

MAX_PLANS = 100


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
    return search_plans(
        job, pins, constants, margin=margin, count=count, tokens=tokens, notes=notes
    )


def estimate(
    model: Source | None = None,
    on: Source | None = None,
    *,
    plan: Source | Estimate | Search | None = None,
    profile: Source | None = None,
    **options: Unpack[Options],
) -> Estimate:
    """Price one layout, whether it fits or not.

    An omitted degree is 1, and any other omitted layout option takes the fastest value that fits.
    `plan` is an earlier answer or the path of a saved one, and supplies whatever is not given.
    """
    options, site = given(options), load_profile(profile).calibration
    if plan is not None:
        earlier = plan.best if isinstance(plan, Search) else plan
        saved = earlier._as_saved() if isinstance(earlier, Estimate) else read_plan(Path(earlier))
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
    job, notes = on_able_stack(spec, cluster, options, constants, for_options=False)

    def priced(job: Job) -> Estimate:
        pricer, row = complete(job, pins_from(options), constants)
        return estimates(pricer, row, tokens_from(options), constants)[0]

    found = priced(job)
    if not found.fits and can_page_out(job):
        found = priced(replace(job, pages_out=True))
    return replace(found, notes=(*notes, *found.notes))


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
