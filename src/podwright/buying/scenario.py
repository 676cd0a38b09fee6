"""A site's scenario: its limits and prices on top, and a table for each workload."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from podwright.base.errors import InputError, PodwrightError, quoted, suggestion
from podwright.base.files import Source, read_toml
from podwright.base.mentions import in_keywords
from podwright.base.options import Option, option_in
from podwright.base.paths import expanded
from podwright.buying.options import BuyOptions
from podwright.campaign.options import CampaignOptions
from podwright.campaign.scenario import check_version, checked_keys, key_name
from podwright.diffusion.options import DiffusionOptions
from podwright.economics.options import CostOptions
from podwright.rl.options import RlOptions
from podwright.serving.options import ServingOptions

Kind = Literal["serve", "train", "rl"]

MAX_WORKLOADS = 16
_LONGEST_NAME = 60
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("serve", "serving"), "serve"),
    **dict.fromkeys(("train", "training", "campaign", "finetune", "fine_tune"), "train"),
    "rl": "rl",
}
_FLAGS: dict[Kind, Mapping[str, Any]] = {
    "serve": ServingOptions.__annotations__ | DiffusionOptions.__annotations__,
    "train": CampaignOptions.__annotations__,
    "rl": RlOptions.__annotations__,
}
_OF_THE_SITE = tuple(name for name in BuyOptions.__annotations__ if name != "utilization")
_OWN_KEYS = ("model", "name", "on", "private", "terms", "every", "start", "deadline")
_OF_ONE_CHIP = "describes one chip. Remove it, or put it in a chip file and name that under on"
_REFUSED = {
    "utilization": "follows from the workloads. Remove it",
    "budget": "is no limit here, since the cheapest way is sought. Give capex above the tables",
    "step_time": "holds for one cluster. Remove it, and give a profile from `podwright calibrate`",
    "cache_tokens": "holds for one deployment. Remove it",
    "memory": _OF_ONE_CHIP,
    "chips_per_node": _OF_ONE_CHIP,
}


@dataclass(frozen=True, kw_only=True)
class Table:
    """One workload, as it was written."""

    kind: Kind
    name: str
    origin: str  # for messages
    keys: dict[str, Any]

    @contextmanager
    def named(self) -> Iterator[None]:
        """Say in which table an error arose, with its flags as keys."""
        try:
            yield
        except PodwrightError as error:
            raise InputError(f"{self.origin}: {self.in_keys(error.message)}") from None

    def in_keys(self, message: str) -> str:
        options = {name: o for name, o in flags_of(self.kind).items() if name not in _OF_THE_SITE}
        return in_keywords(message, options)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    on: tuple[Source, ...]
    options: dict[str, Any]
    tables: tuple[Table, ...]


def scenario_from(
    source: Source | Mapping[str, Any] | None, on: Sequence[Source], flags: Mapping[str, Any]
) -> Scenario:
    """A flag wins over the file."""
    if "utilization" in flags:
        raise InputError(f"--utilization {_REFUSED['utilization']}.")
    top, tables = ({}, []) if source is None else _read(source)
    if flags.keys() & {"region", "carbon"}:
        top = {name: value for name, value in top.items() if name not in ("region", "carbon")}
    chips = top.pop("on", [])
    return Scenario(
        on=tuple(on or (chips if isinstance(chips, list) else [chips])),
        options=top | dict(flags),
        tables=tuple(tables),
    )


def _read(source: Source | Mapping[str, Any]) -> tuple[dict[str, Any], list[Table]]:
    if isinstance(source, Mapping):
        content, folder, origin = dict(source), Path(), "The scenario"
    else:
        path = expanded(source)
        content, folder, origin = read_toml(path), path.parent, str(source)
    names = {key: key_name(key) for key in content}
    for key in [key for key in content if names[key] == "version"]:
        check_version(content.pop(key), origin)
    lists = {key: content.pop(key) for key in [*content] if names[key] in _KINDS}
    if "model" in content and not (lists or isinstance(source, Mapping)):
        # A campaign's scenario is one run of training.
        own = {key: value for key, value in content.items() if names[key] in _OF_THE_SITE}
        content, lists = own, {"train": [{"model": f"./{Path(source).name}"}]}
    for key, value in content.items():
        _check_on_top(names[key], value, origin)
    top = checked_keys(content, (*_OF_THE_SITE, "on"), folder, origin)
    return top, _tables(lists, folder, origin)


def _check_on_top(name: str, value: object, origin: str) -> None:
    if name in (*_OF_THE_SITE, "on"):
        return
    if name in _REFUSED:
        raise InputError(f"{origin}: {name} {_REFUSED[name]}.")
    if isinstance(value, list | dict):
        raise InputError(
            f"{origin}: unknown table {quoted(name)}.{suggestion(name, _FLAGS)} A workload starts "
            "with [[serve]], [[train]] or [[rl]]; the site's keys stand above the first, bare."
        )
    if name in (*_OWN_KEYS, "growth") or any(name in flags for flags in _FLAGS.values()):
        raise InputError(
            f"{origin}: {name} belongs to one workload. Move it under its [[serve]], [[train]] "
            "or [[rl]]."
        )


def _tables(lists: Mapping[str, Any], folder: Path, origin: str) -> list[Table]:
    found: list[Table] = []
    for key, value in lists.items():
        tables = [value] if isinstance(value, Mapping) else value
        if not (isinstance(tables, list) and all(isinstance(each, Mapping) for each in tables)):
            raise InputError(f"{origin}: {key} is {quoted(value)}. Start each with [[{key}]].")
        if len(found) + len(tables) > MAX_WORKLOADS:
            raise InputError(f"{origin} has over {MAX_WORKLOADS} workloads. Join some of them.")
        for place, table in enumerate(tables, 1):
            where, taken = f"{origin}, [[{key}]] {place}", [each.name for each in found]
            found.append(_table(_KINDS[key_name(key)], table, folder, where, taken))
    return found


def _table(
    kind: Kind, table: Mapping[str, Any], folder: Path, origin: str, taken: Sequence[str]
) -> Table:
    for name in map(key_name, table):
        if name in _REFUSED:
            raise InputError(f"{origin}: {name} {_REFUSED[name]}.")
        if name in (*_OF_THE_SITE, "version") and name != "terms":
            raise InputError(f"{origin}: {name} is for the whole site. Move it above the tables.")
    flags = [name for name in _FLAGS[kind] if name not in (*CostOptions.__annotations__, *_REFUSED)]
    known = (*_OWN_KEYS, *flags, *(["growth"] if kind == "serve" else []))
    keys = checked_keys(table, known, folder, origin)
    if "model" not in keys:
        raise InputError(f'{origin}: the key model is missing. Add it like model = "llama-3-70b".')
    for name, value in keys.items():
        wanted = flags_of(kind)[name].kind if name in flags_of(kind) else str
        if (wanted is bool) != isinstance(value, bool) or (
            wanted is int and type(value) is not int
        ):
            cure = {bool: "true or false", int: "a whole number"}.get(wanted, "a value")
            bare = ", without quotes" if wanted in (bool, int) else " in place of true or false"
            raise InputError(f"{origin}: {name} is {quoted(value)}. Give {cure}{bare}.")
    name = keys.pop("name", None)
    if name in taken or len(name or "") > _LONGEST_NAME:
        raise InputError(
            f"{origin}: name is {quoted(name)}. Give each workload one of its own, of up to "
            f"{_LONGEST_NAME} characters."
        )
    return Table(kind=kind, name=name or _name(kind, keys, taken), origin=origin, keys=keys)


def _name(kind: Kind, keys: Mapping[str, Any], taken: Sequence[str]) -> str:
    doing = {"serve": "serving", "rl": "RL on"}.get(kind, "training")
    doing = "fine-tuning" if kind == "train" and "lora" in keys else doing
    model = re.sub(r"([/\\]config)?\.(json|toml)$", "", keys["model"])
    name = f"{doing} {Path(model).name[: _LONGEST_NAME // 3 * 2]}"
    numbered = (f"{name} ({number})" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


@cache
def flags_of(kind: Kind) -> dict[str, Option]:
    flags = {"private": _FLAGS["serve"]["private"], "deadline": _FLAGS["serve"]["deadline"]}
    declared = (flags | dict(_FLAGS[kind])).items()
    return {name: option for name, each in declared if (option := option_in(each))}
