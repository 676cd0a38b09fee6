"""`Search`: the best layouts of a job, or why none fits."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from podwright.base.errors import NoPlanError
from podwright.base.files import Source
from podwright.base.plans import read_plan
from podwright.base.results import Result
from podwright.economics.contest import ChipOption
from podwright.profile.profile import Profile
from podwright.training.advice.no_fit import no_plans, nothing_fits
from podwright.training.estimate import Estimate, estimates
from podwright.training.job import Job
from podwright.training.layout import Pins
from podwright.training.plan_file import SavedPlan
from podwright.training.search.ranking import Priced, price_space, shortlist
from podwright.training.search.space import NoLayoutError


@dataclass(frozen=True, kw_only=True)
class Search(Result, shown_by="training.plan"):
    """The best layout, and the best of each really different kind."""

    plans: tuple[Estimate, ...]  # best first
    layouts_evaluated: int
    layouts_fitting: int
    search_s: float
    memory_margin: float
    fastest_step_time_s: float  # below the best plan's, where that one is simpler or surer
    options: tuple[ChipOption, ...] = ()  # where the cluster was chosen: the best, this one first
    priced: Priced = field(repr=False, compare=False)  # every layout, for pictures

    @property
    def best(self) -> Estimate:
        return self.plans[0]

    def save(self, path: Source) -> None:
        """Write the best plan."""
        self.best.save(path)


def search_plans(
    job: Job,
    pins: Pins,
    profile: Profile,
    *,
    margin: float,
    count: int = 1,
    tokens: int | None = None,
    notes: Sequence[str] = (),
) -> Search:
    """Raises `NoPlanError` if no layout leaves `margin` of a chip's memory free."""
    start_s = time.perf_counter()
    try:
        priced = price_space(job, pins, profile)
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
        raise nothing_fits(priced, pins, profile, margin, time.perf_counter() - start_s)
    rows = priced.layouts.take(np.array(shortlist(priced, fitting, count)))
    search_s = time.perf_counter() - start_s
    plans = estimates(priced.pricer, rows, tokens, profile)
    return Search(
        plans=tuple(replace(each, notes=(*notes, *each.notes)) for each in plans),
        layouts_evaluated=len(priced.layouts),
        layouts_fitting=len(fitting),
        search_s=search_s,
        memory_margin=margin,
        fastest_step_time_s=float(priced.step_s[fitting[0]]),
        priced=priced,
    )


def saved_plan(plan: Source | Estimate | Search) -> SavedPlan:
    earlier = plan.best if isinstance(plan, Search) else plan
    return earlier.as_saved() if isinstance(earlier, Estimate) else read_plan(earlier, SavedPlan)
