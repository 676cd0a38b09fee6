"""A plan of any workload, written for the framework that launches it."""

import json

from podwright.base.errors import InputError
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

TRAINING_TARGETS = (*TARGETS, "perfetto")
EXPORT_TARGETS = tuple(
    dict.fromkeys((*TARGETS, *SERVING_TARGETS, *RL_TARGETS, *GENERATION_TARGETS, "perfetto"))
)


def export_of(
    plan: Estimate | SavedServingPlan | SavedRlPlan | SavedGenerationPlan,
    target: str | None,
    *,
    slurm: bool,
) -> Export:
    if isinstance(plan, SavedGenerationPlan):
        return generation_export(plan, target, slurm=slurm)
    if target in GENERATION_TARGETS:
        raise InputError(
            f"The {target} export generates with a diffusion model, and this is another kind of "
            "plan. Save one with `podwright serving`."
        )
    if isinstance(plan, SavedRlPlan):
        return rl_export(plan, target, slurm=slurm)
    if not isinstance(plan, Estimate):
        return serving_export(plan, target, slurm=slurm)
    if target in RL_TARGETS and target not in TARGETS:
        raise InputError(
            f"{target} takes a plan of reinforcement learning, and this is a training plan. "
            f"Give --to {', '.join(TARGETS)} or perfetto, or save one with `podwright rl`."
        )
    if target in SERVING_TARGETS:
        raise InputError(
            f"{target} takes a serving plan, and this is a training plan. "
            f"Give --to {', '.join(TARGETS)} or perfetto, or save one with `podwright serving`."
        )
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
