"""A result as JSON can hold it."""

from dataclasses import fields, is_dataclass
from datetime import date
from typing import Any


class Printed:
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return _public(self)


def _public(result: Any) -> dict[str, Any]:
    names = (field.name for field in fields(result) if not field.name.startswith("_"))
    return {name: _plain(getattr(result, name)) for name in names}


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return _public(value)
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value.isoformat() if isinstance(value, date) else value
