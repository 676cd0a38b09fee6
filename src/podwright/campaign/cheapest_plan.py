"""`plan` where the cluster is to be chosen: the layouts of the cheapest that is in time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.notes import on_method
from podwright.base.options import stated
from podwright.campaign.phases import Planner
from podwright.campaign.planning import contest_for
from podwright.campaign.scenario import AskedPhase, Question
from podwright.frameworks.stack_choice import job_to_plan
from podwright.hardware.bare_chip import is_any, is_bare, smallest
from podwright.model.spec import ModelSpec
from podwright.profile.profile import Profile
from podwright.training.options import Options, TuningOptions
from podwright.training.question import pins_from, tokens_from
from podwright.training.search.best_plan import compact
from podwright.training.search.plans import Search, search_plans

_USUAL_STEPS = 1000  # by which chips are compared where the run's length is not given


def cheapest_plans(
    model: ModelSpec,
    on: Sequence[Source],
    options: TuningOptions,
    deadline: str | None,
    profile: Profile,
    *,
    margin: float,
    count: int,
) -> Search:
    for name in (name for name in on if not (is_any(name) or is_bare(name))):
        raise InputError(
            f"With --deadline or a second --on, the number of chips is chosen, and {name} has one. "
            "Give a bare chip or any. `podwright campaign` and `compare` take given clusters."
        )
    own = cast(Options, {name: value for name, value in options.items() if name != "tokens"})
    phase = AskedPhase(name="", on=None, tokens=1, step_time=None, options=own)
    limits = stated({"deadline": deadline})
    question = Question(model=model.name, on=tuple(on), phases=(phase,), options=limits, notes=())
    planner = Planner(
        question=question, model=model, site=profile.calibration, memory_margin=margin
    )
    # A step's tokens, and the steps of a data set, are the same on any chip. This has every format.
    one = planner.job(phase, "1xb200" if is_any(on[0]) else smallest(on[0]))[0]
    tokens = tokens_from(options) or (one.steps and one.steps * one.tokens)
    if deadline is not None and not tokens:
        raise InputError(
            "--deadline needs the run's length. Give --tokens, or --data and --epochs."
        )
    phase = replace(phase, tokens=tokens or _USUAL_STEPS * one.tokens)
    planner = replace(planner, question=replace(question, phases=(phase,)))
    contest, notes = contest_for(planner)
    if not tokens:
        notes += (f"Without --tokens, times and costs are those of {_USUAL_STEPS:,} steps.",)
    if deadline is None:
        notes += ("This size costs least, however long it takes. --deadline bounds the time.",)
    notes += tuple(
        on_method("Costs are at hourly rent, with failures, as `podwright campaign` has.")
    )
    cluster, constants = planner.setting(phase, contest.options[0].cluster)
    job, on_stack = job_to_plan(model, cluster, options, constants)
    found = search_plans(
        compact(job),
        pins_from(options),
        constants,
        margin=margin,
        count=count,
        tokens=tokens_from(options),
        notes=[*on_stack, *notes],
    )
    return replace(found, options=contest.options)
