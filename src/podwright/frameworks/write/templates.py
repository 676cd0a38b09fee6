"""The Python files that an export fills in."""

from importlib.resources import files


def filled(name: str, **values: object) -> str:
    """The template's `py` filter writes a value as Python's literal, which keeps text as text."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["py"] = _literal
    text = (files("podwright.frameworks.write") / "data" / f"{name}.py.jinja").read_text("utf-8")
    return environment.from_string(text).render(values)


def _literal(value: object, indent: int = 0) -> str:
    """A dictionary takes a line an entry, and so does a list of lists."""
    inner, outer = " " * (indent + 4), " " * indent
    if isinstance(value, dict) and value:
        entries = (
            f"{inner}{key!a}: {_literal(each, indent + 4)},\n" for key, each in value.items()
        )
        return "{\n" + "".join(entries) + outer + "}"
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + "".join(f"{inner}{each!a},\n" for each in value) + outer + "]"
    return ascii(value)
