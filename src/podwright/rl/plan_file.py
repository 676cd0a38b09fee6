"""A saved plan of reinforcement learning."""

from dataclasses import dataclass
from typing import Any

from podwright.base.errors import InputError
from podwright.base.plans import PlanFile
from podwright.base.records import Count
from podwright.hardware.load import check_plannable
from podwright.profile.profile import Calibration
from podwright.rl.job import RlJob, RlLayout


@dataclass(frozen=True, kw_only=True)
class SavedRlPlan(PlanFile):
    KIND = "rl-plan"

    answer: dict[str, Any]  # for people and other programs
    job: RlJob
    layout: RlLayout
    steps: Count | None = None
    profile: Calibration | None = None

    def __post_init__(self) -> None:
        check_plannable(self.job.cluster.chip)
        own, chips = self.layout.trainer, self.job.cluster.chips
        if own.dp * own.tp * own.cp * own.pp + (self.layout.rollout_chips or 0) != chips:
            raise InputError(f"Its pools do not add up to its {chips} chips. Plan again.")
