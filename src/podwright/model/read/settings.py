"""A file's keys, read as checked settings under the names that `assemble` uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from podwright.base.errors import InputError, quoted, suggestion

MAX_SIZE = 2**26
TOML_WAY_OUT = (
    "Describe the model in a TOML spec instead, as the manual's reference of models shows."
)

_Choice = TypeVar("_Choice")
_ABSENT = object()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A setting is what the file holds under one of its `keys`, or else its default.

    A setting with no keys is therefore fixed. Every message names the key as the file spells it.
    """

    content: Mapping[str, Any]
    keys: Mapping[str, Sequence[str]]  # a dot reaches into a table
    defaults: Mapping[str, Any]
    origin: str
    prefix: str = ""  # where `content` sits in the file
    consulted: set[str] = field(default_factory=set)  # the keys read so far

    def fixing(self, **values: object) -> "Settings":
        keys = {**self.keys, **dict.fromkeys(values, ())}
        return replace(self, keys=keys, defaults={**self.defaults, **values})

    def stated(self, setting: str) -> dict[str, Any]:
        """The setting's keys that the file holds, with their values."""
        found = {key: self.under(key) for key in self.keys.get(setting, ())}
        return {key: value for key, value in found.items() if value is not _ABSENT}

    def under(self, key: str, otherwise: object = _ABSENT) -> Any:
        table, _, name = key.rpartition(".")
        content = self.content.get(table) if table else self.content
        if content is not None and not isinstance(content, Mapping):
            raise self.error(f"{self.prefix}{table} is {quoted(content)}. Give a table of keys.")
        return (content or {}).get(name, otherwise)

    def value(self, setting: str) -> Any:
        stated = self.stated(setting)
        self.consulted.update(stated)
        first, *others = stated.values() or [self.defaults.get(setting)]
        if any(other != first for other in others):
            keys = " and ".join(self.prefix + key for key in stated)
            raise self.error(f"{keys} mean the same and differ. Keep one.")
        return first

    def size(self, setting: str, least: int = 1, most: int = MAX_SIZE) -> int:
        value = self.value(setting)
        if not (is_number(value) and least <= value <= most and value == int(value)):
            raise self.wrong(setting, f"a whole number from {least} to {most:,}")
        return int(value)

    def optional_size(self, setting: str, least: int = 1, most: int = MAX_SIZE) -> int | None:
        return None if self.value(setting) is None else self.size(setting, least, most)

    def flag(self, setting: str) -> bool:
        value = self.value(setting)
        if not isinstance(value, bool | None):
            raise self.wrong(setting, "true or false")
        return bool(value)

    def share(self, setting: str, most: int = 1) -> float:
        value = self.value(setting)
        if value is not None and not (is_number(value) and 0 <= value <= most):
            raise self.wrong(setting, f"a number from 0 to {most:,}")
        return float(value or 0)

    def positive(self, setting: str) -> float:
        value = self.value(setting)
        if not (is_number(value) and 0 < value <= 1e15):
            raise self.wrong(setting, "a positive number up to 1e15")
        return float(value)

    def choice(self, setting: str, choices: Sequence[_Choice]) -> _Choice:
        value = self.value(setting)
        if value not in choices:
            names = [str(choice) for choice in choices]
            hint = suggestion(value, names) if isinstance(value, str) else ""
            raise self.wrong(setting, f"one of {', '.join(names)}", hint)
        return choices[choices.index(value)]

    def per_layer(self, setting: str, choices: Sequence[_Choice]) -> list[_Choice] | None:
        values, layers = self.value(setting), self.size("layers")
        if values is None:
            return None
        wanted = f"{' or '.join(map(str, choices))} for each of the {layers} layers"
        # A list may go on to the layers of multi-token prediction.
        lengths = (layers, layers + self.multi_token_layers())
        if not isinstance(values, list) or len(values) not in lengths:
            raise self.wrong(setting, wanted)
        for value in values:
            if value not in choices:
                raise self.error(f"{self.key(setting)} holds {quoted(value)}. Give {wanted}.")
        return list(values[:layers])

    def by_layer(self, setting: str) -> list[int] | None:
        """A size that the file gives for each layer in turn, if it does."""
        values, layers = self.value(setting), self.size("layers")
        if not isinstance(values, list):
            return None
        if len(values) < layers or any(type(n) is not int or not 0 < n <= MAX_SIZE for n in values):
            raise self.wrong(setting, f"a size, or one for each of the {layers} layers")
        return values[:layers]

    def multi_token_layers(self) -> int:
        """Where a file has several keys for it, the first counts those that it ships."""
        stated = self.stated("multi_token_layers") or {"": self.defaults.get("multi_token_layers")}
        self.consulted.update(stated)
        keys = {**self.keys, "multi_token_layers": list(stated)[:1]}
        return replace(self, keys=keys).optional_size("multi_token_layers", 0, 15) or 0

    def layer_numbers(self, setting: str) -> frozenset[int] | None:
        values = self.value(setting)
        if values is None:
            return None
        if not isinstance(values, list) or any(type(n) is not int or n < 0 for n in values):
            raise self.wrong(setting, "a list of layer numbers, counted from 0")
        return frozenset(values)

    def table(self, setting: str) -> "Settings":
        """The table that a setting holds, each key a setting of its own. Null reads as empty."""
        content = self.value(setting)
        if not isinstance(content, dict | None):
            raise self.wrong(setting, "a table of keys")
        return Settings(
            content=content or {},
            keys={key: (key,) for key in content or ()},
            defaults={},
            origin=self.origin,
            prefix=f"{self.key(setting)}.",
        )

    def key(self, setting: str) -> str:
        return self.prefix + next(iter(self.stated(setting) or self.keys.get(setting, ())), setting)

    def shown(self, setting: str) -> str:
        default = "" if self.stated(setting) else " by default"
        return f"{self.key(setting)} ({quoted(self.value(setting))}{default})"

    def wrong(self, setting: str, wanted: str, hint: str = "") -> InputError:
        value = self.value(setting)
        found = "null" if self.stated(setting) else "missing"
        return self.error(
            f"{self.key(setting)} is {found if value is None else quoted(value)}.{hint} "
            f"Give {wanted}."
        )

    def error(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")


def is_number(value: Any) -> bool:
    """Not a flag, a NaN or anything that a float cannot hold."""
    return type(value) in (int, float) and bool(abs(value) < 1e300)
