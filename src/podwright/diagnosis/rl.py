"""`diagnose` for reinforcement learning: a file's step, its memory, and what would help."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, NoPlanError
from podwright.base.files import Source
from podwright.base.paths import expanded
from podwright.base.results import Result
from podwright.diagnosis.diagnosis import seconds_measured
from podwright.diagnosis.rl_changes import RlSuggestion, fit_of, suggestions_for
from podwright.diagnosis.verdict import Diagnosed, Withheld
from podwright.economics.from_options import costing_for
from podwright.frameworks.logs.read import read_log_text
from podwright.frameworks.read.recipe import Recipe
from podwright.frameworks.read.settle import Settings, stated
from podwright.frameworks.read.setup import Doubt, Setup
from podwright.frameworks.read.values import Setting
from podwright.frameworks.rl.read import rl_setup
from podwright.frameworks.rl.read_log import RL_LOGS, RlLog, rl_log_in
from podwright.frameworks.rl.settle import chips_asked, cluster_and_flags, open_doubts, settled_run
from podwright.profile.profile import Profile
from podwright.rl.measured.doubts import ranges_for
from podwright.rl.measured.pool import RlPool, as_run
from podwright.rl.measured.runs import FIGURES, RlRun
from podwright.rl.planning import rl_plans
from podwright.rl.pricing import Priced
from podwright.rl.question import Question
from podwright.rl.result import RlPlan, RlPlans, plan_of
from podwright.rl.rollout import Rollouts
from podwright.rl.search import Pins
from podwright.training.question import margin_from

_QUICK_REWARDS = "Rewards are priced as a quick rule. Give a slower one's wait as --reward-time."


@dataclass(frozen=True, kw_only=True)
class RlDiagnosis(Diagnosed, Result, shown_by="diagnosis.rl"):
    estimate: RlPlan | None = None  # the file's own layout
    suggestions: tuple[RlSuggestion, ...] = ()  # single changes, best first
    planned: RlPlans | None = None  # what `plan_rl` finds for the same step
    measured_s: float | None = None
    phases: tuple[dict[str, Any], ...] = ()  # of a log: `name`, `measured_s` and `predicted_s`
    warnings: tuple[str, ...]


def rl_diagnosis(
    recipe: Recipe, on: Source, given: Mapping[str, Any], profile: Profile
) -> RlDiagnosis:
    """`given` has the model, the log and the options that the user stated."""
    name, (cluster, flags) = str(recipe.values.path), cluster_and_flags(on, given)
    launcher, log = (flags.pop(key, None) for key in ("accelerate", "log"))
    measured_s = seconds_measured(flags.pop("measured", None))
    setup = rl_setup(recipe, cluster, launcher and expanded(launcher))
    doubts = open_doubts(setup, flags)
    capacity_gib = cluster.chip.memory_gib or 0

    def read(settings: Settings, reasons: Sequence[Doubt]) -> RlDiagnosis:
        texts = tuple(doubt.text for doubt in reasons)
        unknown = Withheld(
            reasons=texts, at_least_gib=None, at_most_gib=None, capacity_gib=capacity_gib
        )
        return RlDiagnosis(
            file=name,
            framework=setup.framework,
            model=settings["model"].value.name if "model" in settings else "a model",
            cluster=str(cluster),
            withheld=unknown if reasons else None,
            understood=tuple(map(_plain, settings.values())),
            unmodelled=tuple(doubt.text for doubt in doubts),
            warnings=setup.cautions,
            notes=setup.notes,
        )

    if reasons := [doubt for doubt in doubts if doubt.needs]:
        return read(stated(setup, flags), reasons)
    run, settings = settled_run(setup, flags, cluster, log and _log(expanded(log)), profile, name)
    rollouts = Rollouts(run.job, profile)
    try:
        priced = as_run(run, profile, rollouts)
    except InputError as error:
        raise InputError(f"{name} cannot run on {cluster}: {error}") from None
    if reasons := [doubt for doubt in doubts if _could_overturn(doubt, priced)]:
        return read(settings, reasons)
    question = Question(
        job=run.job,
        pins=run.pins,
        margin=margin_from(None),
        steps=None,
        costing=costing_for([cluster.chip], {})[0],
        profile=profile,
    )
    return replace(
        read(settings, ()),
        fit=fit_of(priced),
        estimate=plan_of(priced, question, rollouts),
        suggestions=tuple(suggestions_for(run, priced, setup.words, profile, rollouts)),
        planned=_planned(question),
        measured_s=measured_s or run.measured["step_time_s"],
        notes=(*setup.notes, *([] if "reward_time" in settings else [_QUICK_REWARDS])),
        phases=tuple(_phases(run, priced, profile)),
        warnings=(*_warnings(setup, settings, run), *ranges_for(run.job, profile)[1]),
    )


def _log(path: Path) -> RlLog:
    if log := rl_log_in(path, read_log_text(path)):
        return log
    raise InputError(f"{path} holds no step of reinforcement learning. Give --log {RL_LOGS}.")


def _plain(setting: Setting) -> Setting:
    return replace(setting, value=getattr(setting.value, "name", setting.value))


def _could_overturn(doubt: Doubt, priced: Priced) -> bool:
    """A share of some part of the memory is at most that share of the whole."""
    capacity = priced.server.memory.capacity_bytes
    if not priced.fits:
        return (
            priced.holds
            and priced.fits_host
            and priced.peak_bytes * (1 - max(doubt.saves.values(), default=0)) <= capacity
        )
    return bool(priced.peaks.training * (1 + max(doubt.adds.values(), default=0)) > capacity)


def _planned(question: Question) -> RlPlans | None:
    job = question.job
    free = replace(job, engine_sleeps=True, max_batch=None, loop=None, cuda_graphs=True)
    pins = Pins(placement="separate" if job.staleness else None)
    try:
        return rl_plans(replace(question, job=free, pins=pins), shown=1)
    except (InputError, NoPlanError):
        return None


def _phases(run: RlRun, priced: Priced, profile: Profile) -> Iterator[dict[str, Any]]:
    pool = RlPool([run], [priced])
    predicted = pool.comparable(pool.predict(profile.rl))[:, 0].tolist()
    for name, predicted_s in zip(FIGURES, predicted, strict=True):
        if run.measured[name] and predicted_s > 0:
            yield {"name": name, "measured_s": run.measured[name], "predicted_s": predicted_s}


def _warnings(setup: Setup, settings: Settings, run: RlRun) -> Iterator[str]:
    yield from setup.cautions
    chips, asked = run.job.cluster.chips, chips_asked(settings, run.job.stack.name)
    if asked not in (None, chips):
        yield f"The file asks for {asked:,} chips, and this prices the {chips:,} of --on."
    for each in (each for each in settings.values() if each.origin == "assumed"):
        yield f"This assumes {each.name.replace('_', ' ')} {_plain(each).value}: {each.words}."
