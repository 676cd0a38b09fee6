"""A saved plan for generating images or clips."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError
from podwright.base.files import read_json, unversioned, versioned, write_whole
from podwright.base.records import Count, Record, from_data, to_data
from podwright.diffusion.fleet import Demand
from podwright.diffusion.job import GenerationJob, GenerationLayout
from podwright.hardware.load import check_plannable
from podwright.profile.profile import Calibration

PLAN_KIND, PLAN_VERSION = "generation-plan", 1


@dataclass(frozen=True, kw_only=True)
class SavedGenerationPlan(Record):
    answer: dict[str, Any]  # for people and other programs; reading a plan prices it afresh
    layout: GenerationLayout
    replicas: Count
    demand: Demand
    profile: Calibration | None = None
    job: GenerationJob

    def __post_init__(self) -> None:
        if self.layout.chips != (chips := self.job.cluster.chips):
            raise InputError(
                f"Its degrees make {self.layout.chips} chips, and a replica has {chips}. Undo the "
                "edit, and give the change as a flag."
            )


def write_generation_plan(path: Path, plan: SavedGenerationPlan) -> None:
    write_whole(path, json.dumps(versioned(PLAN_KIND, PLAN_VERSION, to_data(plan))) + "\n")


def read_generation_plan(path: Path) -> SavedGenerationPlan:
    body = unversioned(PLAN_KIND, PLAN_VERSION, read_json(path), str(path))
    plan = from_data(SavedGenerationPlan, body, str(path))
    check_plannable(plan.job.cluster.chip)
    return plan


def is_generation_plan(path: Path) -> bool:
    return read_json(path).get("format") == f"podwright-{PLAN_KIND}"
