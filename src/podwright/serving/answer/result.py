"""`ServingPlan`: what `plan_serving` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.results import Result, shown_fields
from podwright.economics.costing import Costing
from podwright.economics.hosting import Hosting
from podwright.model.spec import Kind
from podwright.serving.answer.benchmarks import SuggestedBenchmark
from podwright.serving.answer.day import DayPlan
from podwright.serving.answer.fleet import FleetOption
from podwright.serving.answer.replica_fit import ReplicaFit
from podwright.serving.answer.saving import Saving
from podwright.serving.answer.unmet import Unmet
from podwright.serving.plan_file import SavedPool, SavedServingPlan
from podwright.serving.question.demand import LeftOut
from podwright.serving.traffic import Load, Targets


@dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """Full replicas in the steady state, without headroom."""

    chip: str
    replica_chips: int
    layout: dict[str, int]
    batch: float
    tokens_per_s_per_user: float
    output_tokens_per_s_per_chip: float
    usd_per_million_tokens: float | None  # of output
    joules_per_token: float | None


@dataclass(frozen=True, kw_only=True)
class ServingPlan(Result, shown_by="serving.plan"):
    """Without traffic, or where nothing fits, there are `fitted` replicas and no `options`."""

    question: Literal["fit", "load", "fleet"]
    model: str
    kind: Kind
    parameters: int
    active_parameters: int
    stack: str  # of the best option
    on: tuple[str, ...]
    fitted: tuple[ReplicaFit, ...] = field(default=(), repr=False)  # for each --on, best first
    options: tuple[FleetOption, ...] = ()  # best first
    traffic: Load | None = None
    logged_requests: int | None = None
    peak_requests_per_s: float | None = None  # of a log
    targets: Targets = field(default_factory=Targets)
    headroom: float | None = None
    ranked_by: str | None = None
    provisos: tuple[str, ...] = ()  # on choosing the best among several --on, for its own line
    unmet: tuple[Unmet, ...] = ()  # the chips that have no option
    frontier: tuple[FrontierPoint, ...] = ()
    day: DayPlan | None = None
    saving: Saving | None = None
    benchmarks: tuple[SuggestedBenchmark, ...] = ()  # of one replica, to calibrate on
    chips_searched: int | None = None  # the kinds, with --on any
    hosting: Hosting | None = None
    costings: tuple[Costing, ...] = field(default=(), repr=False)
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def replica(self) -> ReplicaFit:
        return self.options[0].replica if self.options else self.fitted[0]

    @property
    def fits(self) -> bool:
        return self.replica.fits

    @property
    def cache_tokens(self) -> int | None:
        return self.replica.cache_tokens

    def _printed(self) -> dict[str, Any]:
        """The best option's keys also stand at the top."""
        options = self.options or self.fitted
        prices = {each.chip.key: each.quote for each in self.costings}
        return options[0].to_dict() | shown_fields(self) | {"options": options, "prices": prices}

    def save(self, path: Source) -> None:
        """The best option, for `plan_serving(plan=path)`."""
        if not self.fits:
            why = f"start ({self.replica.refusal})" if self.replica.refusal else "fit"
            raise InputError(f"{self.model} does not {why}, so there is no plan to save.")
        self.as_saved().write(path)

    def as_saved(self) -> SavedServingPlan:
        fit, best = self.replica, next(iter(self.options), None)
        prefill = best.prefill if best else None
        contexts = [each.max_context for each in (fit, prefill) if each and each.max_context]
        return SavedServingPlan(
            answer=(best or fit).to_dict(),
            max_context=min(contexts, default=None),
            load=self.traffic,
            from_log=self.logged_requests is not None,
            targets=self.targets,
            profile=fit.server.profile.calibration,
            pool=_saved(fit),
            prefill=_saved(prefill) if prefill else None,
        )


def _saved(fit: ReplicaFit) -> SavedPool:
    return SavedPool(replicas=fit.replicas, replica=fit.server.replica)
