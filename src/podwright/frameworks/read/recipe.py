"""A run's keys, gathered from its command, its launcher's, its YAML and its environment."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, quoted
from podwright.base.files import read_json, read_text
from podwright.base.units import MIB
from podwright.frameworks.read.key_table import KeyTable, key_tables
from podwright.frameworks.read.nearby import file_near
from podwright.frameworks.read.values import Values, flattened
from podwright.frameworks.read.yaml_text import parse_yaml
from podwright.frameworks.shell.command_line import FLAG, lost_flags, script_notes, unseen_files
from podwright.frameworks.shell.follow import Script, Started
from podwright.frameworks.shell.unknown import cause_in, is_mark, mark

COMMAND = "command"  # the key of a tool's subcommand or script
FILE = "file"  # and of its YAML's name, with its folder's

_PAIR = re.compile(r"\+{0,2}([A-Za-z_][\w.]*)=(.*)")
_REDIRECTION = re.compile(r"(?<!\S)[\d&]?(?:>>?&?|<(?=\s))\s*\S+")
_CONFIG = re.compile(r"\S+\.(ya?ml|json)")
_LAUNCHER = re.compile(
    r"\b(torchrun|accelerate[ .-](commands\.)?launch|deepspeed|torch\.distributed\.\w+)(?!\S)"
)
_MANY_TASKS = re.compile(r"\b(srun|mpirun|mpiexec)\b")
_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_ENVIRONMENTS = ("env.", "ENV.")  # TRL's and ms-swift's
# Where accelerate's YAML keeps what its flags say.
_ACCELERATE_TABLES = {
    "fsdp_config": re.compile(r"fsdp_(?!config).*"),
    "deepspeed_config": re.compile(r"zero.*|offload_.*|deepspeed_.*|gradient_.*"),
    "dynamo_config": re.compile("dynamo_.*"),
    "parallelism_config": re.compile("parallelism_config_.*"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    tool: KeyTable
    values: Values
    by_flags: bool = False  # it has no YAML
    one_process: bool = False  # no launcher starts it on each chip
    hidden: tuple[str, ...] = ()  # what else might hold settings
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    written: Mapping[str, str] = field(default_factory=dict)  # by its script, as heredocs

    def table_named(self, name: str) -> dict[Any, Any] | None:
        """Of a JSON or YAML file that it names."""
        if name in self.written:
            return parse_yaml(self.written[name], name)
        file = file_near(self.values.path, name)
        return table_at(file) if file else None


@dataclass
class _Arguments:
    keys: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)  # as each was typed
    config: str = ""
    strays: list[str] = field(default_factory=list)


def recipe_in_table(path: Path, table: Mapping[Any, Any]) -> Recipe | None:
    values = Values(path=path, content=flattened(table), joint=": ")
    tool = next((tool for tool in key_tables().values() if tool.recognizes(values)), None)
    if tool is None:
        return None
    _check_read(tool, path)
    content = _resolved(tool, _from_table(tool, path, table))
    return Recipe(tool=tool, values=replace(values, content=content))


def recipes_in_script(path: Path, script: Script) -> Iterator[tuple[int, Recipe]]:
    """Each with the line that starts it."""
    loose = [each for each in script.commands if each.text.startswith("--")]
    for place, command in enumerate(script.commands):
        if command not in loose and (found := _program_in(command.text)):
            rest = script.commands[place + 1 :]
            lost = rest[: next((n for n, each in enumerate(rest) if each not in loose), len(rest))]
            yield command.line, _started(path, script, *found, lost)


def table_at(path: Path) -> dict[Any, Any]:
    if path.suffix.lower() == ".json":
        return read_json(path)
    return parse_yaml(read_text(path, MIB), str(path))


def _program_in(text: str) -> tuple[KeyTable, re.Match[str]] | None:
    for tool in key_tables().values():
        for program in tool.programs:
            if found := re.search(rf"(?<!\S){program}(?!\S)", " ".join(text.split())):
                return tool, found
    return None


def _check_read(tool: KeyTable, path: Path) -> None:
    if tool.refused:
        raise InputError(f"{path} is for {tool.title}, which is not read. {tool.refused}")


def _started(
    path: Path, script: Script, tool: KeyTable, program: re.Match[str], lost: list[Started]
) -> Recipe:
    _check_read(tool, path)
    before, groups = program.string[: program.start()], program.groupdict()
    given = _arguments(" ".join([program.string[program.end() :], *(e.text for e in lost)]), tool)
    launcher = _LAUNCHER.search(before)
    launching = groups.get("launcher") or (before[launcher.end() :] if launcher else "")
    own = _arguments(launching, key_tables()["launchers"])
    name = str(given.keys.pop(tool.config_flag, "")) if tool.config_flag else given.config
    variables = script.scope.variables | dict(re.findall(r"(?<!\S)(\w+)=(\S*)", before))
    content = {key: value for key, value in variables.items() if key.isupper() and tool.names(key)}
    content |= {_as_in_yaml(key): value for key, value in own.keys.items()}
    if name in script.written:
        content |= _from_table(tool, path, parse_yaml(script.written[name], name))
    elif name:
        content |= _from_config(tool, path, name)
    content |= given.keys | ({COMMAND: groups[COMMAND]} if groups.get(COMMAND) else {})
    flags = {_as_in_yaml(key): flag for key, flag in own.flags.items()} | given.flags
    values = Values(path=path, content=_resolved(tool, content), joint=": ", typed=flags)
    spawns = tool.starts_ranks and not program[0].endswith(".py")
    launched = launcher or _MANY_TASKS.search(before) or spawns
    return Recipe(
        tool=tool,
        values=values,
        by_flags=not name,
        one_process=not (launched or values.has("nproc_per_node", "NPROC_PER_NODE")),
        hidden=(*own.strays, *given.strays),
        cautions=(lost_flags(lost[0]),) if lost else (),
        notes=tuple(script_notes(script, unseen_files(script))),
        written=script.written,
    )


def _arguments(text: str, tool: KeyTable) -> _Arguments:
    found, key = _Arguments(), ""
    for word in _REDIRECTION.sub("", text).split():
        waits = bool(key) and found.keys[key] is True
        if flag := FLAG.fullmatch(word):
            key = flag[1].replace("-", "_")
            is_off = key.startswith("no_") and not tool.names(key)  # as --no_bf16 and --no-bf16
            key = key.removeprefix("no_") if is_off else key
            found.keys[key] = False if is_off else True if flag[2] is None else flag[2]
            found.flags[key], key = f"--{flag[1]}", "" if is_off else key
        elif word in ("--", "-m", "-u"):
            key = ""
        elif tool.takes_pairs and not waits and (pair := _PAIR.fullmatch(word)):
            key = pair[1]
            found.keys[key] = None if pair[2] == "null" else pair[2]
        elif waits:
            found.keys[key] = word
        elif not (found.config or tool.config_flag) and _is_config(word, found):
            found.config, key = word, ""
        elif key and not is_mark(word):
            found.keys[key] = f"{found.keys[key]} {word}"
        else:
            found.strays.append(cause_in(word) or word)
    for key, value in list(found.keys.items()):
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError, RecursionError):
                found.keys |= flattened({key: json.loads(value)})
    return found


def _is_config(word: str, found: _Arguments) -> bool:
    if found.keys:  # as in `axolotl train --launcher torchrun a.yml`
        return word.endswith((".yml", ".yaml"))
    return bool(_CONFIG.fullmatch(word) or cause_in(word))


def _as_in_yaml(key: str) -> str:
    table = next((name for name, keys in _ACCELERATE_TABLES.items() if keys.fullmatch(key)), None)
    return f"{table}.{key}" if table else key


def _from_config(tool: KeyTable, path: Path, name: str, depth: int = 0) -> dict[str, Any]:
    if (shipped := tool.shipped(f"config/{Path(name).name}")) is not None:
        return flattened(shipped)
    # torchtune finds its own recipes by a short name.
    file = file_near(path, name) or file_near(path, f"recipes/configs/{name}.yaml", beside=False)
    if file is None or depth > 8:
        cause = f"that {cause_in(name)} names" if is_mark(name) else quoted(name)
        raise InputError(
            f"{path} takes its settings from the file {cause}, which is not here. Put it beside "
            "this one, or diagnose that file itself."
            + (" `tune cp` copies one of torchtune's own." if tool.name == "torchtune" else "")
        )
    return _from_table(tool, file, table_at(file), depth)


def _from_table(
    tool: KeyTable, path: Path, table: Mapping[Any, Any], depth: int = 0
) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in flattened(table).items():
        section, _, inner = key.partition(".")
        if key.startswith(_ENVIRONMENTS):
            content |= {inner: value} if tool.names(inner) else {}
        elif f"{key}." not in _ENVIRONMENTS and key not in tool.sections:
            content[inner if section in tool.sections else key] = value
    if tool.names("base_config") and (base := content.get("base_config")):
        content = _from_config(tool, path, str(base), depth + 1) | content
    return content | {FILE: "/".join(path.absolute().parts[-2:])}


def _resolved(tool: KeyTable, content: dict[str, Any]) -> dict[str, Any]:
    """OmegaConf lets a value stand for another, as ${batch_size}."""

    def meant(reference: re.Match[str]) -> str:
        value = content.get(reference[1])
        return mark(reference[0]) if value is None or "${" in str(value) else str(value)[:200]

    return {
        key: _REFERENCE.sub(meant, value) if tool.takes_pairs and isinstance(value, str) else value
        for key, value in content.items()
    }
