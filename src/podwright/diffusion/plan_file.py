"""A saved plan for generating images or clips."""

from dataclasses import dataclass
from typing import Any

from podwright.base.errors import InputError
from podwright.base.plans import PlanFile
from podwright.base.records import Count
from podwright.diffusion.fleet import Demand
from podwright.diffusion.job import GenerationJob, GenerationLayout
from podwright.hardware.load import check_plannable
from podwright.profile.profile import Calibration


@dataclass(frozen=True, kw_only=True)
class SavedGenerationPlan(PlanFile):
    KIND = "generation-plan"

    answer: dict[str, Any]  # for people and other programs; reading a plan prices it afresh
    layout: GenerationLayout
    replicas: Count
    demand: Demand
    profile: Calibration | None = None
    job: GenerationJob

    def __post_init__(self) -> None:
        check_plannable(self.job.cluster.chip)
        if self.layout.chips != (chips := self.job.cluster.chips):
            raise InputError(
                f"Its degrees make {self.layout.chips} chips, and a replica has {chips}. Undo the "
                "edit, and give the change as a flag."
            )
