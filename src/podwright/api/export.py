"""`export`: what launches a plan."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from podwright.api.training import estimate
from podwright.base.errors import InputError, one_of, quoted
from podwright.base.files import Source, read_json, write_whole
from podwright.frameworks.export_serving import serving_export
from podwright.frameworks.export_training import training_export
from podwright.frameworks.write.script import Written
from podwright.frameworks.write.targets import TARGETS
from podwright.serving.answer.result import ServingPlan
from podwright.serving.plan_file import PLAN_KIND, SavedServingPlan, read_serving_plan
from podwright.training.estimate import Estimate
from podwright.training.search.plans import Search

EXPORT_TARGETS = (*TARGETS, "vllm", "perfetto")


@dataclass(frozen=True, kw_only=True)
class Export:
    """One file that launches a plan, or shows its step."""

    to: str
    written_for: str  # the framework's release or commit
    file_name: str  # a suggestion; where the text names its own file, this is that name
    text: str
    notes: tuple[str, ...]
    _plan_file: Path | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        public = {name: value for name, value in asdict(self).items() if name != "_plan_file"}
        return public | {"notes": list(self.notes)}

    def save(self, path: Source) -> None:
        """Write the text, but never over the plan that it came from."""
        if self._plan_file and _is_same(self._plan_file, path):
            raise InputError(f"{path} is the plan itself. Give --out another name.")
        write_whole(Path(path), self.text)


def export(
    plan: Source | Estimate | Search | ServingPlan, to: str | None = None, *, slurm: bool = False
) -> Export:
    """Write what launches a plan: a saved one, or what `plan`, `estimate` or `plan_serving` gave.

    `to` is a framework or `perfetto`, and by default the plan's own stack. `slurm` gives a batch
    script. Raises `InputError` for anything that the framework cannot express.
    """
    target = None if to is None else one_of("export target", to, EXPORT_TARGETS)
    answer = _opened(plan)
    if isinstance(answer, Estimate):
        if target == "vllm":
            raise InputError(
                "vllm takes a serving plan, and this is a training plan. "
                f"Give --to {', '.join(TARGETS)} or perfetto, or save one with `podwright serving`."
            )
        written = (
            _trace(answer, slurm)
            if target == "perfetto"
            else training_export(answer, target, slurm=slurm)
        )
    else:
        written = serving_export(answer, target, slurm=slurm)
    exported = Export(**written._asdict())
    if isinstance(plan, str | os.PathLike):
        return replace(exported, _plan_file=Path(os.path.realpath(_expanded(plan))))
    return exported


def _opened(plan: Source | Estimate | Search | ServingPlan) -> Estimate | SavedServingPlan:
    if isinstance(plan, Estimate):
        return plan
    if isinstance(plan, Search):
        return plan.best
    if isinstance(plan, ServingPlan):
        return plan._as_saved()
    if not isinstance(plan, str | os.PathLike):
        raise InputError(f"{quoted(plan)} is no plan. Give a saved plan's path, or an answer.")
    if read_json(Path(plan)).get("format") == f"podwright-{PLAN_KIND}":
        return read_serving_plan(Path(plan))
    return estimate(plan=plan)


def _trace(answer: Estimate, slurm: bool) -> Written:
    from podwright.training.timeline.trace import step_trace

    if slurm:
        raise InputError("A trace launches nothing. Leave --slurm out.")
    return Written(
        to="perfetto",
        written_for="the Chrome trace format, which ui.perfetto.dev opens",
        file_name="step.json",
        text=json.dumps(step_trace(answer), allow_nan=False) + "\n",
        notes=(),
    )


def _expanded(path: Source) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path's raises for an unknown user)


def _is_same(plan: Path, path: Source) -> bool:
    return os.path.exists(_expanded(path)) and plan.exists() and plan.samefile(_expanded(path))  # noqa: PTH110
