"""`plan_serving`."""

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
from podwright.base.options import flag, here
from podwright.diffusion.options import DiffusionOptions
from podwright.profile.options import ProfileOption
from podwright.serving.options import ServingOptions

if TYPE_CHECKING:
    from podwright.diffusion.plan_file import SavedGenerationPlan
    from podwright.diffusion.result import GenerationPlan
    from podwright.serving.answer.result import ServingPlan
    from podwright.serving.plan_file import SavedServingPlan

_ON = (
    "A cluster like 8xh100, a bare chip to have the count chosen, or any to search the catalog. "
    "Repeat it to compare."
)
_INSTEAD = {
    "latency": "Its targets are --ttft and --tpot.",
    "batch": "--max-batch limits its batch.",
}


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
    from podwright.model.inputs import meaningless
    from podwright.model.load import load_model
    from podwright.serving.plan_file import SavedServingPlan

    saved = None if plan is None else _saved(plan)
    of_text, of_pixels = (saved, None) if isinstance(saved, SavedServingPlan) else (None, saved)
    planned = of_text.pool.replica.model if of_text else of_pixels and of_pixels.job.model
    spec = None if model is None else load_model(model)
    if spec and planned and bool(spec.pipeline) != bool(planned.pipeline):
        raise InputError(f"The plan is for another kind of model than {spec.name}. Leave one out.")
    if (served := spec or planned) and served.pipeline:
        from podwright.diffusion import planning, question

        asked = question.question_from(served, chip_names(on), of_pixels, profile, options)
        return planning.generation_plan(asked)

    from podwright.serving.answer.planning import serving_plan
    from podwright.serving.question.question import question_from

    for name in options:
        if served and name in DiffusionOptions.__annotations__:
            error = meaningless(served, flag(name), "is no diffusion model")
            raise InputError(f"{error.message} {_INSTEAD[name]}") if name in _INSTEAD else error
    return serving_plan(question_from(spec, chip_names(on), of_text, profile, options))


def _saved(
    plan: "Source | ServingPlan | GenerationPlan",
) -> "SavedServingPlan | SavedGenerationPlan":
    from podwright.base.plans import read_plan
    from podwright.diffusion.plan_file import SavedGenerationPlan
    from podwright.diffusion.result import GenerationPlan
    from podwright.serving.answer.result import ServingPlan
    from podwright.serving.plan_file import SavedServingPlan

    if isinstance(plan, ServingPlan | GenerationPlan):
        return plan.as_saved()
    kinds: list[type[SavedServingPlan | SavedGenerationPlan]] = [
        SavedServingPlan,
        SavedGenerationPlan,
    ]
    return read_plan(plan, *kinds)
