"""`plan_campaign` and `compare`."""

from typing import TYPE_CHECKING, Annotated, Unpack

from podwright.api.public import (
    MODEL_HELP,
    Chips,
    Model,
    chip_names,
    public,
)
from podwright.base.options import here
from podwright.campaign.options import CampaignOptions

if TYPE_CHECKING:
    from podwright.campaign.comparison import Comparison
    from podwright.campaign.result import Campaign

_ON = "512xh100, tpu-v5p:8x8x8 or a TOML file; a bare chip or any, with a limit to size it."
ModelOrScenario = Annotated[Model, here(help=f"{MODEL_HELP} Or a scenario file.")]


@public()
def plan_campaign(
    model: ModelOrScenario,
    on: Annotated[Chips | None, here(help=_ON)] = None,
    **options: Unpack[CampaignOptions],
) -> "Campaign":
    """The days, dollars and megawatts of a whole run. `model` may be a scenario file.

    With a bare chip, `deadline`, `budget` or `max_power` choose the count, and with "any" the
    chip too. Raises `NoPlanError` if no layout fits, or no count meets those limits.
    """
    from podwright.campaign.planning import campaign_for
    from podwright.campaign.scenario import question_from

    return campaign_for(question_from(model, chip_names(on), options))


@public()
def compare(
    model: ModelOrScenario,
    on: Annotated[Chips | None, here(help=f"Once for each: {_ON}")] = None,
    **options: Unpack[CampaignOptions],
) -> "Comparison":
    """The same run on each cluster, under its own best plan. `model` may be a scenario file.

    A cluster that cannot run it is listed with the reason. Raises `NoPlanError` if none can.
    """
    from podwright.campaign.comparison import comparison_for
    from podwright.campaign.scenario import question_from

    return comparison_for(question_from(model, chip_names(on), options))
