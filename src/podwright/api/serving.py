"""`plan_serving`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    SAVED_PLAN,
    Chips,
    Model,
    chip_names,
    public,
)
from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.options import here
from podwright.diffusion.options import DiffusionOptions
from podwright.profile.options import ProfileOption
from podwright.serving.options import ServingOptions

if TYPE_CHECKING:
    from podwright.diffusion.result import GenerationPlan
    from podwright.serving.answer.result import ServingPlan

_ON = (
    "A cluster like 8xh100, a bare chip to have the count chosen, or any to search the catalog. "
    "Repeat it to compare."
)


class AnyServingOptions(ServingOptions, DiffusionOptions):
    """Those of language models and of diffusion models. Each kind refuses the other's."""


@public()
def plan_serving(
    model: Model | None = None,
    on: Annotated[Chips | None, here(help=_ON)] = None,
    *,
    plan: Annotated["Source | ServingPlan | GenerationPlan | None", SAVED_PLAN] = None,
    profile: ProfileOption = None,
    **options: Unpack[AnyServingOptions],
) -> "ServingPlan | GenerationPlan":
    """Without traffic: does it fit. With it: how given chips fare, or a bare chip's cheapest fleet.

    `plan` is an earlier answer or the path of a saved one, and supplies whatever is not given.
    Raises `NoPlanError` if no fleet meets the targets. Not fitting, overload and a miss on given
    chips are answers. A diffusion model gives a `GenerationPlan`.
    """
    from podwright.diffusion import question as diffusion
    from podwright.diffusion.plan_file import (
        SavedGenerationPlan,
        is_generation_plan,
        read_generation_plan,
    )
    from podwright.diffusion.planning import generation_plan
    from podwright.diffusion.result import GenerationPlan
    from podwright.model.load import load_model
    from podwright.serving.answer.planning import serving_plan
    from podwright.serving.answer.result import ServingPlan
    from podwright.serving.plan_file import SavedServingPlan, read_serving_plan
    from podwright.serving.question.question import question_from

    saved: SavedServingPlan | SavedGenerationPlan | None = None
    if isinstance(plan, ServingPlan | GenerationPlan):
        saved = plan.as_saved()
    elif plan is not None:
        read = read_generation_plan if is_generation_plan(Path(plan)) else read_serving_plan
        saved = read(Path(plan))
    spec = None if model is None else load_model(model)
    if spec and saved and bool(spec.pipeline) != isinstance(saved, SavedGenerationPlan):
        raise InputError(f"The plan is for another kind of model than {spec.name}. Leave one out.")
    if isinstance(saved, SavedGenerationPlan):
        asked = diffusion.question_from(
            spec or saved.job.model, chip_names(on), saved, profile, options
        )
        return generation_plan(asked)
    if spec and spec.pipeline:
        return generation_plan(
            diffusion.question_from(spec, chip_names(on), None, profile, options)
        )
    if language := spec or (saved and saved.pool.replica.model):
        diffusion.refuse_diffusion_options(language, options)
    return serving_plan(question_from(spec, chip_names(on), saved, profile, options))
