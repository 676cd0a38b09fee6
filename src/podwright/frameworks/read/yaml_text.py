"""YAML as plain data, within limits."""

from typing import Any

from podwright.base.errors import InputError
from podwright.base.files import MAX_NESTING

# The largest published recipes have some hundreds. An alias counts as all that it stands for.
MAX_VALUES = 20_000


def parse_yaml(text: str, origin: str) -> dict[Any, Any]:
    import yaml

    try:
        _check_size(text, origin)
        data = yaml.safe_load(text)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # as from `!!bool x`
        place = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())[:200]
        where = f" at line {place.line + 1}" if place else ""
        raise InputError(f"{origin} is not valid YAML{where}: {problem}. Mend it there.") from None
    return data if isinstance(data, dict) else {}


def _check_size(text: str, origin: str) -> None:
    import yaml

    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            circular = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES + 1 if circular else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        count += 1
        if count > MAX_VALUES or len(opened) > MAX_NESTING:
            raise InputError(
                f"{origin} holds over {MAX_VALUES:,} values, or nests deeper than {MAX_NESTING} "
                "levels. Check that it is the right file."
            )
