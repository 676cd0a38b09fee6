"""What each page asks: a few fields in view, and in folds every other option that has a label.

A visitor can set only these fields, so no option for a file is one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import podwright
from podwright.api.public import options_of
from podwright.base.options import Option, flag
from podwright.hardware.catalog import all_chips
from podwright.model.load import CONFIG

SWITCH = {"yes": True, "no": False}
_JOINED = ("offload", "lora_targets")  # in training, by +, which a list to choose from cannot do
_LONGEST_HINT = 18
UPLOADS = {"model": CONFIG, "scenario": "site.toml"}  # what each is called in a worker's folder


@dataclass(frozen=True)
class Field:
    name: str  # in the address
    label: str
    default: str = ""
    hint: str = ""  # in the empty box
    help: str = ""
    choices: tuple[str, ...] = ()  # offered; the API judges any other
    kind: Literal[
        "text", "model", "preset", "scenario", "hardware", "chips", "whole", "switch", "words"
    ] = "text"
    stands_for: str = ""  # the API's option, where several fields fill it

    @property
    def option(self) -> str:
        return self.stands_for or self.name

    @property
    def flag(self) -> str:
        return flag(self.option)


Rows = tuple[tuple[Field, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Form:
    command: str
    function: str  # of the public API
    in_view: tuple[
        tuple[Field | tuple[str, str], ...], ...
    ]  # rows of fields, or options and defaults
    also: tuple[Field, ...] = ()  # in a fold of their own
    groups: tuple[str, ...] | None = None  # of the options in folds; None for all

    @cached_property
    def options(self) -> dict[str, Option]:
        return options_of(getattr(podwright, self.function))

    @property
    def argument(self) -> str | None:
        """The field that the command takes without a flag."""
        return next((name for name, option in self.options.items() if option.is_argument), None)

    @property
    def upload(self) -> Field | None:
        """The field that an uploaded file fills."""
        return next((field for field in self.fields if field.kind in UPLOADS), None)

    @cached_property
    def rows(self) -> Rows:
        return tuple(
            tuple(each if isinstance(each, Field) else self._field(*each) for each in row)
            for row in self.in_view
        )

    @cached_property
    def folds(self) -> tuple[tuple[str, Rows], ...]:
        """Closed until they are wanted."""
        shown = {field.option for row in self.rows for field in row}
        groups: dict[str, list[Field]] = {"Compare with": list(self.also)} if self.also else {}
        for name, option in self.options.items():
            is_wanted = self.groups is None or option.group in self.groups
            if option.label and option.group and is_wanted and name not in shown:
                groups.setdefault(option.group, []).append(self._field(name))
        return tuple(
            (title, tuple(tuple(fields[at : at + 2]) for at in range(0, len(fields), 2)))
            for title, fields in groups.items()
        )

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        rows = (*self.rows, *(row for _, fold in self.folds for row in fold))
        return tuple(field for row in rows for field in row)

    def _field(self, name: str, default: str = "") -> Field:
        option = self.options[name]
        hint = option.default if 0 < len(option.default) <= _LONGEST_HINT else "automatic"
        choices = (
            () if name in _JOINED and self.command not in ("serving", "rl") else option.offered()
        )
        field = Field(
            name,
            option.label,
            default,
            hint if option.default or choices else "",
            option.help,
            choices,
        )
        if name == "model":
            return replace(field, choices=tuple(sorted(choices)), kind="model")
        if name == "teacher":
            return replace(field, choices=tuple(sorted(choices)), kind="preset")
        if option.kind is bool:
            return replace(field, hint="automatic", choices=tuple(SWITCH), kind="switch")
        return replace(
            field, kind="words" if option.repeats else "whole" if option.kind is int else "text"
        )


def _cluster(name: str, label: str, default: str = "", *, like: str) -> Field:
    chips = ", ".join(chip.key for chip in all_chips())
    hint = "" if default else "optional"
    return Field(name, label, default, hint, f"{like} Chips: {chips}.", (), "hardware", "on")


_CLUSTERS = "Like 512xh100, 256xtpu-v5p, tpu-v5p:8x8x8 or v5p-128."
_FLEETS = "A bare chip like h100 has its count chosen, 8xh100 is taken as given, and any tries all."
_CHIPS = "Like h200 b200. With any among them, the whole catalog takes part too."
_POD_CHIPS = tuple(chip.key for chip in all_chips() if chip.cube_side and chip.torus_axes == 3)
_TORUS_CHIPS = tuple(chip.key for chip in all_chips() if chip.torus_axes)
_SLICE = Field(
    "shape", "Slice", "4x4x8:twisted", help="Like 4x4x8, 4x4x8:twisted or 16x16.", kind="hardware"
)

FORMS = {
    "plan": Form(
        command="plan",
        function="plan",
        in_view=(
            (("model", "llama-3-70b"),),
            (_cluster("on", "Cluster", "256xh100", like=_CLUSTERS),),
            (("seq_len", "8k"), ("batch", "512")),
            (("tokens", ""), ("stack", "")),
        ),
    ),
    "compare": Form(
        command="compare",
        function="compare",
        in_view=(
            (("model", "llama-3-70b"),),
            (
                _cluster("gpu", "GPU cluster", "512xh100", like=_CLUSTERS),
                _cluster("tpu", "TPU cluster", "1024xtpu-v5p", like=_CLUSTERS),
            ),
            (("seq_len", "8k"), ("batch", "1024")),
            (("tokens", "2T"), _cluster("third", "A third cluster", like=_CLUSTERS)),
        ),
    ),
    "serving": Form(
        command="serving",
        function="plan_serving",
        in_view=(
            (("model", "qwen3-32b"),),
            (_cluster("on", "Chip or cluster", "h100", like=_FLEETS), ("rate", "20")),
            (("input_tokens", "2k"), ("output_tokens", "256")),
            (("ttft", "1s"), ("tpot", "50ms")),
        ),
        also=(_cluster("against", "Another chip or cluster", like=_FLEETS),),
    ),
    "fit": Form(
        command="serving",
        function="plan_serving",
        in_view=(
            (("model", "qwen3-32b"),),
            (_cluster("on", "Chips", "1xh100", like="Like 1xrtx-4090 or 8xh100."),),
            (("precision", ""), ("kv_precision", "")),
            (("input_tokens", ""), ("output_tokens", "")),
        ),
        groups=("Engine", "Layout", "Cluster", "Other inputs"),
    ),
    "diffusion": Form(
        command="serving",
        function="plan_serving",
        in_view=(
            (("model", "flux.1-dev"),),
            (_cluster("on", "Chip or cluster", "h100", like=_FLEETS), ("rate", "2")),
            (("image_size", ""), ("frames", "")),
            (("steps", ""), ("latency", "10s")),
            (
                Field("precision", "Precision", "", "automatic", choices=("bf16", "fp16", "fp8")),
                Field(
                    "offload", "Offload", "", "automatic", choices=("none", "idle", "parameters")
                ),
            ),
        ),
        also=(_cluster("against", "Another chip or cluster", like=_FLEETS),),
        groups=("Images and video", "Cluster"),
    ),
    "rl": Form(
        command="rl",
        function="plan_rl",
        in_view=(
            (("model", "qwen2.5-7b"),),
            (_cluster("on", "Cluster", "8xh100", like="Like 8xh100 or 1xrtx-4090."), ("stack", "")),
            (("prompts", "128"), ("group", "")),
            (("input_tokens", "200"), ("output_tokens", "1k")),
            (("max_output_tokens", "4k"), ("steps", "500")),
        ),
    ),
    "buy": Form(
        command="buy",
        function="buy",
        in_view=(
            (Field("scenario", "Workloads", hint="none: show what it buys", kind="scenario"),),
            (("capex", "5M"), ("max_power", "")),
            (Field("on", "Chips", "h200 b200", "the catalog", _CHIPS, kind="chips"), ("years", "")),
        ),
    ),
    "topology": Form(
        command="pod topology",
        function="pod_topology",
        in_view=(
            (_SLICE,),
            (
                Field("on", "Chip", "tpu-v4", choices=_TORUS_CHIPS, kind="hardware"),
                ("size", "1GiB"),
            ),
        ),
    ),
    "goodput": Form(
        command="pod goodput",
        function="pod_goodput",
        in_view=(
            (("slice", "1024"),),
            (
                Field("on", "Chip", "tpu-v4", choices=_POD_CHIPS, kind="hardware"),
                ("availability", "99%"),
            ),
        ),
    ),
}
