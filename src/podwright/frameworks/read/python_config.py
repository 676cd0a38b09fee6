"""A torchtitan config function, read from its syntax tree. Nothing in it is imported or run."""

import ast
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podwright.base.errors import InputError, unknown
from podwright.base.files import MAX_NESTING, read_text
from podwright.base.units import MIB
from podwright.frameworks.read.arithmetic import whole_number
from podwright.frameworks.read.nearby import file_near
from podwright.frameworks.read.unknown import mark
from podwright.frameworks.read.values import flattened

# A call is a table of its arguments, with these beside them.
CALLED, FIRST = "called", "first"
_MAX_STEPS = 100_000


def read_config_function(path: Path, name: str | None) -> dict[str, Any]:
    """Flat keys, as a TOML file would have them. Empty if the file builds no Trainer.Config."""
    module = _module(path, [0])
    names = [
        function.name
        for function in module.functions.values()
        if not function.name.startswith("_") and not function.args.args
    ]
    if not names or "torchtitan" not in " ".join(module.imports.values()):
        return {}
    if name is None and len(names) > 1:
        raise InputError(
            f"{path} holds {len(names)} configurations. Name one, as in {path}:{names[-1]}."
        )
    if name is not None and name not in names:
        raise unknown(f"function in {path}:", name, names)
    try:
        config = module.call(name or names[0], 0)
        return _flat(config) if isinstance(config, dict) else {}
    except RecursionError:
        raise InputError(f"{path} nests too deep. Check that it is the right file.") from None


def module_near(path: Path, module: str) -> Path | None:
    """The file that torchtitan's --module means, if its tree is around `path`."""
    source = module.replace(".", "/")
    registry = f"{source}/config_registry.py"
    names = (f"torchtitan/models/{registry}", registry, f"{source}.py")
    return next(filter(None, (file_near(path, name, beside=False) for name in names)), None)


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    """A section that is None is a choice: no activation checkpointing."""
    flat = flattened({key: "none" if value is None else value for key, value in config.items()})
    return {key: value for key, value in flat.items() if value is not None}


@dataclass(frozen=True)
class _Module:
    path: Path
    functions: dict[str, ast.FunctionDef]
    imports: dict[str, str]  # the module of each imported name
    constants: dict[str, ast.expr]
    steps: list[int]  # shared by all the modules of one reading

    def call(self, name: str, depth: int) -> Any:
        names: dict[str, Any] = {}
        for statement in self.functions[name].body:
            match statement:
                case ast.Return(value=ast.expr() as value):
                    return self.value(value, names, depth)
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    _store(target, self.value(value, names, depth), names)
                case _:
                    for node in ast.walk(statement):
                        if isinstance(getattr(node, "ctx", None), ast.Store):
                            _store(node, mark(f"the code at line {statement.lineno}"), names)
        return None

    def value(self, node: ast.expr, names: dict[str, Any], depth: int) -> Any:
        self.steps[0] += 1
        if depth > MAX_NESTING or self.steps[0] > _MAX_STEPS:
            raise InputError(f"{self.path} nests too deep. Check that it is the right file.")

        def inner(part: ast.expr) -> Any:
            return self.value(part, names, depth + 1)

        unknown_value = mark(f"the code at line {node.lineno}")
        match node:
            case ast.Constant(value=str() | bool() | None as constant):
                return constant
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.Name(id=name) if name in self.constants:
                return self.value(self.constants[name], {}, depth + 1)
            case ast.Attribute(value=owner, attr=field):
                table = inner(owner)
                return table.get(field, unknown_value) if isinstance(table, dict) else unknown_value
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return {str(place): inner(part) for place, part in enumerate(parts)}
            case ast.Call(func, arguments, keywords):
                stated = {word.arg: inner(word.value) for word in keywords if word.arg}
                first = inner(arguments[0]) if arguments else None
                called = ast.unparse(func)
                if called.endswith("replace") and isinstance(first, dict):
                    return first | stated
                owner_module = None if arguments or keywords else self._defining(called)
                if owner_module:
                    return owner_module.call(called, depth + 1)
                return {CALLED: called.removesuffix(".Config"), FIRST: first, **stated}
            case ast.Name():
                return unknown_value
        number = whole_number(node, inner)
        return unknown_value if number is None else number

    def _defining(self, name: str) -> "_Module | None":
        source = self.imports.get(name, "")
        if name in self.functions or not source.endswith("config_registry"):
            return self if name in self.functions else None
        file = module_near(self.path, source)
        other = _module(file, self.steps) if file and not file.samefile(self.path) else None
        return other if other and name in other.functions else None


def _module(path: Path, steps: list[int]) -> _Module:
    text = read_text(path, MIB)
    steps[0] += len(text) // 100
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{path} is not valid Python: {error}. Mend it there.") from None
    return _Module(
        path,
        {node.name: node for node in body if isinstance(node, ast.FunctionDef)},
        {
            alias.asname or alias.name: node.module or ""
            for node in body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        },
        {ast.unparse(node.targets[0]): node.value for node in body if isinstance(node, ast.Assign)},
        steps,
    )


def _store(target: ast.AST, value: Any, names: dict[str, Any]) -> None:
    """Tables are copied on the way, so that none comes to hold itself."""
    match target:
        case ast.Name(id=name):
            names[name] = value
        case ast.Attribute(value=owner, attr=field):
            _store(owner, _table_at(owner, names) | {field: value}, names)


def _table_at(node: ast.expr, names: dict[str, Any]) -> dict[str, Any]:
    found = None
    if isinstance(node, ast.Name):
        found = names.get(node.id)
    elif isinstance(node, ast.Attribute):
        found = _table_at(node.value, names).get(node.attr)
    return found if isinstance(found, dict) else {}
