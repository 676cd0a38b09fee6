"""The file of a saved plan, for every workload."""

import json
from pathlib import Path
from typing import ClassVar, TypeVar

from podwright.base.errors import InputError
from podwright.base.files import Source, read_json, unversioned, versioned, write_whole
from podwright.base.records import Record, from_data, to_data

# Each kind in words, and the command that opens it.
_KINDS = {
    "plan": ("a training plan", "estimate --plan"),
    "serving-plan": ("a serving plan", "serving --plan"),
    "generation-plan": ("a plan for images or video", "serving --plan"),
    "rl-plan": ("a plan of reinforcement learning", "export"),
}


class PlanFile(Record):
    KIND: ClassVar[str]
    VERSION: ClassVar = 1

    @classmethod
    def in_words(cls) -> str:
        return _KINDS[cls.KIND][0]

    def write(self, path: Source) -> None:
        content = versioned(self.KIND, self.VERSION, to_data(self))
        write_whole(Path(path), json.dumps(content, indent=1) + "\n")


Plan = TypeVar("Plan", bound=PlanFile)


def read_plan(path: Source, *kinds: type[Plan]) -> Plan:
    """As whichever of these kinds the file says that it is."""
    content, origin = read_json(Path(path)), str(Path(path))
    stated = str(content.get("format")).removeprefix("podwright-")
    kind = next((each for each in kinds if stated == each.KIND), kinds[0])
    if stated != kind.KIND and stated in _KINDS:
        words, command = _KINDS[stated]
        raise InputError(
            f"{origin} is {words}, and this takes {kind.in_words()}. "
            f"`podwright {command}` opens it."
        )
    return from_data(kind, unversioned(kind.KIND, kind.VERSION, content, origin), origin)
