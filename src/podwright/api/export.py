"""`export`, for every kind of plan."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from podwright.api.public import (
    public,
)
from podwright.api.training import estimate
from podwright.base.errors import InputError, one_of, quoted
from podwright.base.files import Source
from podwright.base.options import Option

if TYPE_CHECKING:
    from podwright.diffusion.result import GenerationPlan
    from podwright.frameworks.write.script import Export
    from podwright.rl.result import RlPlans
    from podwright.serving.answer.result import ServingPlan
    from podwright.training.estimate import Estimate
    from podwright.training.search.plans import Search


@public()
def export(
    plan: Annotated[
        "Source | Estimate | Search | ServingPlan | GenerationPlan | RlPlans",
        Option("PLAN", "A plan of training, serving or RL that --out saved.", is_argument=True),
    ],
    to: Annotated[
        str | None,
        Option(
            "TARGET",
            "megatron, torchtitan, deepspeed, transformers, trl, axolotl, maxtext, podwright or "
            "perfetto; for serving, vllm, sglang, tensorrt-llm, llama.cpp, mlx or dynamo; for RL, "
            "verl, nemo-rl or trl; for a diffusion model, diffusers or xdit.",
            default="the plan's own stack",
            choices="frameworks.export:EXPORT_TARGETS",
        ),
    ] = None,
    *,
    slurm: Annotated[
        bool, Option(None, "A Slurm batch script that starts torchrun or Ray.")
    ] = False,
) -> "Export":
    """Write what launches a plan: a saved one, or what a planner or `estimate` returned.

    `to` is a framework or `perfetto`, and by default the plan's own stack. `slurm` gives a batch
    script. Raises `InputError` for anything that the framework cannot express.
    """
    from podwright.base.paths import expanded
    from podwright.base.plans import read_plan
    from podwright.diffusion.result import GenerationPlan
    from podwright.frameworks.export import EXPORT_TARGETS, PLANS, export_of
    from podwright.rl.result import RlPlans
    from podwright.serving.answer.result import ServingPlan
    from podwright.training.estimate import Estimate
    from podwright.training.plan_file import SavedPlan
    from podwright.training.search.plans import Search

    target = None if to is None else one_of("export target", to, EXPORT_TARGETS)
    if isinstance(plan, Estimate | Search):
        return export_of(plan.best if isinstance(plan, Search) else plan, target, slurm=slurm)
    if isinstance(plan, ServingPlan | GenerationPlan | RlPlans):
        return export_of(plan.as_saved(), target, slurm=slurm)
    if not isinstance(plan, str | os.PathLike):
        raise InputError(
            f"{quoted(plan)} is no plan. Give a saved plan's path, or what `plan`, `estimate`, "
            "`plan_serving` or `plan_rl` returned."
        )
    saved = read_plan(plan, *PLANS)
    opened = estimate(plan=plan) if isinstance(saved, SavedPlan) else saved
    return replace(export_of(opened, target, slurm=slurm), plan_file=expanded(plan).resolve())
