"""A campaign's question, from flags, a scenario file, or both."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from podwright.base.errors import InputError, quoted, suggestion
from podwright.base.files import Source, read_toml
from podwright.base.options import flag, short_name
from podwright.base.paths import existing_path, expanded
from podwright.campaign.options import CampaignOptions
from podwright.model.load import ModelSource, is_preset, load_model
from podwright.model.summary import ModelSummary
from podwright.training.options import Options
from podwright.training.question import in_tokens, tokens_from

VERSION = 1
MAX_PHASES = 16


_OPTIONS = tuple(CampaignOptions.__annotations__)
_OF_A_PHASE = (*Options.__annotations__, "on", "step_time")
_OF_A_MODEL = {"base", "layers", "width"}
_PER_CHIP = ("price", "buy_price", "watts")
_MODELS = ("model", "draft", "critic", "reward_model")
_NAMES = (*_MODELS, "on", "profile", "prices", "name", "trace", "lengths")
# Two ways to say one thing: whoever gives one overrides both.
_TWINS = {"batch": "batch_tokens", "batch_tokens": "batch", "region": "carbon", "carbon": "region"}
_TWINS |= {"tokens": "samples", "samples": "tokens"}
_OF_THE_JOB = {
    "tokens",
    "seq_len",
    "target_len",
    "images",
    "image_size",
    "frames",
    "prompt_tokens",
    "samples",
    "batch",
    "batch_tokens",
    "precision",
    "chips_per_node",
}
FOR_THE_PLANNER = {*Options.__annotations__, "profile", "memory_margin"} - _OF_THE_JOB
_CHANGE_A_STEP = {"on", *Options.__annotations__} - {"tokens", "samples"}
_CLUSTER_FILE = re.compile(r"(\d+k?\s*x\s*)?(.*\.toml)(\s*:.*)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class AskedPhase:
    name: str
    on: Source | None  # None: the question's cluster
    tokens: int
    step_time: str | None
    options: Options


@dataclass(frozen=True, kw_only=True)
class Question:
    model: ModelSource
    on: tuple[Source, ...]
    phases: tuple[AskedPhase, ...]
    options: dict[str, Any]  # those that no phase can have
    notes: tuple[str, ...]


def question_from(model: ModelSource, on: Sequence[Source], options: Mapping[str, Any]) -> Question:
    """A flag wins over the file, in every phase; `--tokens` scales the phases alike."""
    flags = dict(options)
    flags |= {"on": list(on)} if on else {}
    top, tables = _read(model)
    notes = list(_overrides(flags, top, tables))
    stale = {"step_time"} if flags.keys() & _CHANGE_A_STEP else set()
    stale |= FOR_THE_PLANNER if "step_time" in flags else set()
    beaten = {*flags, *(_TWINS[name] for name in flags if name in _TWINS), *stale}
    top = _without(top, beaten) | flags
    tables = [_without(table, beaten - {"tokens", "samples"}) for table in tables]
    if "step_time" in top and len(tables) > 1:
        raise InputError("A step's time belongs to one phase. Give step_time under its [[phases]].")
    clusters = top.get("on", [])
    return Question(
        model=top["model"],
        on=tuple(clusters) if isinstance(clusters, list) else (clusters,),
        phases=_phases(top, tables),
        options=_without(top, {*_OF_A_PHASE, "model"}),
        notes=tuple(notes),
    )


def _phases(top: dict[str, Any], tables: list[dict[str, Any]]) -> tuple[AskedPhase, ...]:
    shared = {name: value for name, value in top.items() if name in _OF_A_PHASE and name != "on"}
    merged = [
        _without(shared, {_TWINS[name] for name in table if name in _TWINS}) | table
        for table in tables or [{}]
    ]
    if tables and "samples" in top:
        raise InputError(
            "Each phase has its own samples. Give them there, or scale all by --tokens."
        )
    counts = [_tokens(_in_tokens(top["model"], table)) for table in merged]
    if tables and "tokens" in top:
        counts = [max(count * _tokens(top) // sum(counts), 1) for count in counts]
    return tuple(
        AskedPhase(
            name=table.get("name", ""),
            on=table.get("on"),
            tokens=count,
            step_time=table.get("step_time"),
            options=cast(
                Options, _without(table, {"name", "on", "tokens", "samples", "step_time"})
            ),
        )
        for table, count in zip(merged, counts, strict=True)
    )


def _in_tokens(model: ModelSource, table: dict[str, Any]) -> Mapping[str, Any]:
    return in_tokens(load_model(model), cast(Options, table)) if "samples" in table else table


def _tokens(table: Mapping[str, Any]) -> int:
    tokens = tokens_from({"tokens": table.get("tokens")})
    if tokens is None:
        raise InputError("The length of the run is missing. Give --tokens 15T, or --samples.")
    return tokens


def _overrides(
    flags: Mapping[str, Any], top: Mapping[str, Any], tables: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    """Whatever of the file has no effect, or less than it seems to."""
    for name in flags:
        own = [table["name"] for table in tables if name in table or _TWINS.get(name) in table]
        if own and name == "tokens":
            yield "--tokens scales every phase alike."
        elif own:
            yield f"{flag(name)} also overrides the phase {' and the phase '.join(own)}."
    measured = any("step_time" in table for table in (top, *tables))
    if measured and flags.keys() & _CHANGE_A_STEP and "step_time" not in flags:
        yield "The flags change the step, so the file's step_time is set aside."
    if "step_time" in flags and any(table.keys() & FOR_THE_PLANNER for table in (top, *tables)):
        yield "--step-time replaces the planner, so the file's layout and software are set aside."
    for name in top:
        if tables and name not in flags and all({name, _TWINS.get(name)} & {*t} for t in tables):
            yield f"The file's top-level {name} has no effect: every phase has its own."


def _read(model: ModelSource) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The top-level keys and the phases. Anything but a scenario is just the model."""
    path = None if isinstance(model, ModelSummary) or is_preset(model) else existing_path(model)
    if not (path and path.suffix.lower() == ".toml" and path.is_file()):
        return {"model": model}, []
    content = read_toml(path)
    if content.keys() & {"serve", "train", "rl"}:
        raise InputError(f"{path} lists a site's workloads. Run `podwright buy {path}`.")
    if "model" not in content and content.keys() & _OF_A_MODEL:
        return {"model": model}, []
    check_version(content.pop("version", VERSION), path)
    tables = content.pop("phases", [])
    top = checked_keys(
        content, (*_OPTIONS, "model", "on", "version", "phases"), path.parent, str(path)
    )
    if "model" not in top:
        raise InputError(
            f"{path} is neither a scenario nor a model's spec. A scenario has a key like "
            'model = "llama-3-70b", and a spec has layers and width, or base.'
        )
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{path}: phases is {quoted(tables)}. Start each with [[phases]].")
    if len(tables) > MAX_PHASES:
        raise InputError(f"{path} has {len(tables)} phases. Give at most {MAX_PHASES}.")
    if tables and "tokens" in top:
        raise InputError(f"{path}: the phases' tokens add up to the run's. Remove tokens on top.")
    return top, [_phase(table, path, place) for place, table in enumerate(tables, 1)]


def check_version(version: object, origin: Path | str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{origin}: version is {quoted(version)}. Write version = {VERSION}.")
    if version > VERSION:
        raise InputError(
            f"{origin} is a scenario of version {quoted(version)}, and this release reads up to "
            f"version {VERSION}. Upgrade Podwright."
        )


def key_name(key: object) -> str:
    """A key may be typed as its flag is, and in any letter case."""
    return short_name(re.sub(r"[\s-]+", "_", str(key).strip(" -").lower()))


def _phase(table: dict[str, Any], path: Path, place: int) -> dict[str, Any]:
    origin = f"{path}, phase {place}"
    for name in table.keys() & {*_OPTIONS, "model"} - {*_OF_A_PHASE}:
        raise InputError(f"{origin}: {name} is for the whole run. Move it above [[phases]].")
    if isinstance(table.get("on"), list):
        raise InputError(f"{origin}: on is a list. Give one cluster.")
    checked = checked_keys(table, (*_OF_A_PHASE, "name"), path.parent, origin)
    if not checked.keys() & {"tokens", "samples"}:
        raise InputError(f'{origin}: the key tokens is missing. Add it like tokens = "800B".')
    return {"name": str(place)} | checked


def checked_keys(
    table: Mapping[str, Any], known: Sequence[str], folder: Path, origin: str
) -> dict[str, Any]:
    """Known keys with plain values, and paths taken from the file's folder."""
    checked: dict[str, Any] = {}
    for key, value in table.items():
        name = key_name(key)
        if name in checked:
            raise InputError(f"{origin}: {key} and another key both mean {name}. Keep one.")
        if name not in known:
            cure = suggestion(name, known) or " Remove it; the keys are the flags' names."
            raise InputError(f"{origin}: unknown key {quoted(key)}.{cure}")
        several = isinstance(value, list) and name in ("on", *_PER_CHIP)
        if isinstance(value, list | dict) and not (several or name in _PER_CHIP):
            raise InputError(f"{origin}: {name} is {quoted(value)}. Give one value.")
        checked[name] = value
        if name in _NAMES:
            texts = value if several else [value]
            if not all(isinstance(text, str) and text.strip() for text in texts):
                raise InputError(f"{origin}: {name} is {quoted(value)}. Give text in quotes.")
            found = [_beside(folder, name, text) for text in texts]
            checked[name] = found if several else found[0]
    return checked


def _beside(folder: Path, key: str, text: str) -> str:
    def joined(name: str) -> str:
        return str(folder / expanded(name))

    if key == "on":
        file = _CLUSTER_FILE.fullmatch(text)
        if file is None or existing_path(joined(text)):  # it may be called 8xh100.toml
            return joined(text) if file else text
        return f"{file[1] or ''}{joined(file[2])}{file[3] or ''}"
    if key in (*_MODELS, "lengths"):  # a name, or else a file
        is_path = text.lower().endswith((".json", ".toml", ".csv")) or text.startswith(".")
        found = not is_preset(text) and (is_path or existing_path(joined(text)))
        return joined(text) if found else text
    return text if key == "name" else joined(text)


def _without(table: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}
