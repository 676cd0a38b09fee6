"""A plan of any workload, written for the framework that launches it."""

import json

from podwright.base.errors import InputError
from podwright.base.plans import KINDS, PlanFile
from podwright.base.words import listed
from podwright.diffusion.plan_file import SavedGenerationPlan
from podwright.frameworks.diffusion.export import GENERATION_TARGETS, generation_export
from podwright.frameworks.export_training import training_export
from podwright.frameworks.rl.export import RL_TARGETS, rl_export
from podwright.frameworks.serving.export import SERVING_TARGETS, serving_export
from podwright.frameworks.write.script import Export
from podwright.frameworks.write.targets import TARGETS
from podwright.rl.plan_file import SavedRlPlan
from podwright.serving.plan_file import SavedServingPlan
from podwright.training.estimate import Estimate
from podwright.training.plan_file import SavedPlan

TRAINING_TARGETS = (*TARGETS, "perfetto")
# Each kind of plan, and what it can be written for.
PLANS: dict[type[PlanFile], tuple[str, ...]] = {
    SavedPlan: TRAINING_TARGETS,
    SavedServingPlan: SERVING_TARGETS,
    SavedRlPlan: RL_TARGETS,
    SavedGenerationPlan: GENERATION_TARGETS,
}
EXPORT_TARGETS = tuple(dict.fromkeys(target for targets in PLANS.values() for target in targets))


def export_of(plan: Estimate | PlanFile, target: str | None, *, slurm: bool) -> Export:
    kind = SavedPlan if isinstance(plan, Estimate) else type(plan)
    if target and target not in PLANS[kind]:
        takes = next(KINDS[each.KIND] for each in PLANS if target in PLANS[each])
        # A plan of reinforcement learning is written only for the stack that it was made for.
        others = "" if kind is SavedRlPlan else f", or give {listed(PLANS[kind], 'or')}"
        raise InputError(
            f"{target} takes {takes.words}, which `podwright {takes.saved_by}` saves, and this is "
            f"{KINDS[kind.KIND].words}. Leave --to out{others}."
        )
    if isinstance(plan, SavedGenerationPlan):
        return generation_export(plan, target, slurm=slurm)
    if isinstance(plan, SavedRlPlan):
        return rl_export(plan, target, slurm=slurm)
    if isinstance(plan, SavedServingPlan):
        return serving_export(plan, target, slurm=slurm)
    assert isinstance(plan, Estimate)
    return (
        _trace(plan, slurm) if target == "perfetto" else training_export(plan, target, slurm=slurm)
    )


def _trace(answer: Estimate, slurm: bool) -> Export:
    from podwright.training.timeline.trace import step_trace

    if slurm:
        raise InputError("A trace launches nothing. Leave --slurm out.")
    return Export(
        to="perfetto",
        written_for="the Chrome trace format, which ui.perfetto.dev opens",
        file_name="step.json",
        text=json.dumps(step_trace(answer), allow_nan=False) + "\n",
        notes=(),
    )
