"""`describe_model`, `chips` and `prices`."""

from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    Chip,
    Model,
    chip_name,
    public,
)
from podwright.base.options import Option, here
from podwright.economics.options import CostOptions
from podwright.model.options import Frames, Images, ImageSize, PromptTokens

if TYPE_CHECKING:
    from podwright.economics.prices import Prices
    from podwright.hardware.summary import ChipSummary
    from podwright.model.summary import ModelSummary


@public()
def describe_model(
    model: Model,
    *,
    images: Images = None,
    image_size: ImageSize = None,
    frames: Frames = None,
    prompt_tokens: PromptTokens = None,
) -> "ModelSummary":
    """The shape and exact counts of a preset, a config.json or its folder, a hub id or a spec.

    A vision-language model counts its vision tower only with `images`.
    """
    from podwright.model.inputs import with_inputs
    from podwright.model.load import load_model
    from podwright.model.summary import model_summary

    sizes = {"image_size": image_size, "frames": frames, "prompt_tokens": prompt_tokens}
    return model_summary(with_inputs(load_model(model), images=images, **sizes))


@public()
def chips(
    *names: Annotated[str, Option("CHIP", "One chip, in full.", is_argument=True)],
) -> list["ChipSummary"]:
    """The named chips of the catalog, or all of them."""
    from podwright.hardware.catalog import all_chips
    from podwright.hardware.summary import chip_summary

    return [chip_summary(name) for name in names or [chip.key for chip in all_chips()]]


@public()
def prices(
    chip: Annotated[Chip | None, here(default="all", is_argument=True)] = None,
    **options: Unpack[CostOptions],
) -> "Prices":
    """What a chip, or each of the catalog, costs to rent and to own, and what it draws."""
    from podwright.economics.prices import prices_of
    from podwright.hardware.catalog import all_chips
    from podwright.hardware.load import load_chip

    return prices_of(all_chips() if chip is None else [load_chip(chip_name(chip))], options)
