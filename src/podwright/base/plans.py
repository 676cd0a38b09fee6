"""The file of a saved plan, for every workload."""

import json
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

from podwright.base.errors import InputError
from podwright.base.files import Source, read_json, unversioned, versioned, write_whole
from podwright.base.records import Record, from_data, to_data


class Kind(NamedTuple):
    words: str
    saved_by: str  # a command, as is the next
    opened_by: str


KINDS = {
    "plan": Kind("a training plan", "plan", "estimate --plan"),
    "serving-plan": Kind("a serving plan", "serving", "serving --plan"),
    "generation-plan": Kind("a plan for images or video", "serving", "serving --plan"),
    "rl-plan": Kind("a plan of reinforcement learning", "rl", "export"),
}


class PlanFile(Record):
    KIND: ClassVar[str]
    VERSION: ClassVar = 1

    def write(self, path: Source) -> None:
        content = versioned(self.KIND, self.VERSION, to_data(self))
        write_whole(Path(path), json.dumps(content, indent=1) + "\n")


Plan = TypeVar("Plan", bound=PlanFile)


def read_plan(path: Source, *kinds: type[Plan]) -> Plan:
    """As whichever of these kinds the file says that it is."""
    content, origin = read_json(Path(path)), str(Path(path))
    stated = str(content.get("format")).removeprefix("podwright-")
    kind = next((each for each in kinds if stated == each.KIND), kinds[0])
    if stated != kind.KIND and (other := KINDS.get(stated)):
        raise InputError(
            f"{origin} is {other.words}, and this takes {KINDS[kind.KIND].words}. "
            f"`podwright {other.opened_by}` opens it."
        )
    return from_data(kind, unversioned(kind.KIND, kind.VERSION, content, origin), origin)
