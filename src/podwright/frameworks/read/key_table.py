"""A tool's keys as data: what each means, which are not priced, and which change nothing.

Each table of data/tools/ is a `KeyTable`. It adds to those that it is `like`.

`settings` gives each setting a list of rules. The first whose `if` holds, and that finds a value,
decides. A rule has one result, or none to leave the setting out:

    is = VALUE             with `assumed = "why"` where the file does not say
    number = "KEY KEY"     a whole number, under the first of the keys that is set
    text, model, optimizer, modules (and `with`, for more), whole: likewise
    times, over            keys by which a number is multiplied, or divided and rounded up
    ask = "why"            the user has to give the flag

A setting whose name starts with @ is a fact, which later rules can ask for as they do for a key.
tabled.py gives the first ones.

`unmodelled` lists conditions under what to say of them, as frameworks.toml describes. `known` lists
the other keys, which bear on neither a step's time nor its memory, or only through the readers'
code. Any key or value that is in none of the three withholds the verdict.

`stops` lists conditions under why the tool then refuses to start. A key of `words` may end in
` if CONDITION`, and then takes the place of the plain one; false says that there are no words.

A condition is terms that must all hold: `key` is on, `!key` is not, `key=a|b` has one of these
values, and `key!=a|b` has none of them. A key that is not set has the empty value, and `null` is
one that is set to nothing. Values, and the keys in `known`, may have the wildcards of a shell.
"""

import math
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase, translate
from functools import cache, cached_property, partial
from typing import Any, Literal, NamedTuple

from podwright.base.files import data_folder
from podwright.base.words import listed
from podwright.frameworks.read.setup import OFF, Doubt
from podwright.frameworks.read.values import FACT, TRUTHS, Assumed, NotKnownError, Reader, Values
from podwright.frameworks.shell.unknown import cause_in

Rule = Mapping[str, Any]
Finder = Callable[..., Any]  # of the values, and the keys that a rule names

_TERM = re.compile(r"(!?)([^!=]+)(?:(!?)=(.*))?")
_NAMING_KEYS = ("number", "text", "model", "optimizer", "modules", "whole")
_MOST_NAMED = 8


class _Term(NamedTuple):
    key: str
    patterns: tuple[str, ...]  # none asks whether it is on
    negated: bool


@dataclass(frozen=True, kw_only=True)
class KeyTable:
    name: str
    title: str = ""
    reader: str = ""  # in formats.py, where there is more to read than the table
    refused: str = ""  # why, for a tool that is recognized and not read
    programs: list[str] = field(default_factory=list)  # expressions; `command` becomes a key
    signs: list[str] = field(default_factory=list)  # conditions, of which its own files meet one
    config_flag: str = ""  # that names its file, which is otherwise its first argument
    takes_pairs: bool = False  # key=value, beside --key value
    starts_ranks: bool = False  # its command starts a process for each chip
    sections: list[str] = field(default_factory=list)  # whose keys count without the section's name
    known: str = ""
    settings: Mapping[str, list[Rule]] = field(default_factory=dict)
    unmodelled: Mapping[str, Any] = field(default_factory=dict)
    stops: Mapping[str, list[str]] = field(default_factory=dict)
    words: Mapping[str, str | Literal[False]] = field(default_factory=dict)
    files: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # that it ships, by name
    models: Mapping[str, str] = field(default_factory=dict)  # hub ids, if it has names of its own

    def readers(self, finders: Mapping[str, Finder]) -> dict[str, Reader]:
        every: dict[str, Finder] = {"number": Values.whole, "text": Values.text, **finders}
        return {name: partial(_decided, rules, every) for name, rules in self.settings.items()}

    def recognizes(self, values: Values) -> bool:
        return any(holds(values, sign) for sign in self.signs)

    def refusals(self, values: Values) -> Iterator[str]:
        for why, conditions in self.stops.items():
            if any(holds(values, each) for each in conditions):
                yield f"{self.title} refuses to start this: {why}."

    def words_for(self, values: Values) -> dict[str, str]:
        entries = sorted((key.partition(" if ")[::2], text) for key, text in self.words.items())
        chosen = {name: text for (name, condition), text in entries if holds(values, condition)}
        return {name: text for name, text in chosen.items() if text is not False}

    def doubts(self, values: Values) -> Iterator[Doubt]:
        is_other_work = False
        for why, entry in self.unmodelled.items():
            reach = dict(entry) if isinstance(entry, dict) else {"if": entry}
            keys = (_terms(each)[0].key for each in reach.pop("if") if holds(values, each))
            if found := dict.fromkeys(keys):
                stated = (key for key in found if values.has(key) and not key.startswith(FACT))
                named = ", ".join(map(values.spelt, stated))
                is_other_work |= reach == {"needs": "unknown"}
                yield Doubt(f"{named}: {why}" if named else f"{why[0].upper()}{why[1:]}", **reach)
        strange = [key for key in values.content if not self._understands(values, key)]
        if strange and not is_other_work:
            shown = [values.spelt(key) for key in strange[:_MOST_NAMED]]
            shown += [f"{len(strange) - _MOST_NAMED} more"] if len(strange) > _MOST_NAMED else []
            why = "not known here. If that changes neither time nor memory, leave it out of a copy"
            yield Doubt(f"{listed(shown)}: {why}", "unknown")

    def names(self, key: str) -> bool:
        return key in self._vocabulary

    def shipped(self, name: str) -> Mapping[str, Any] | None:
        found = (keys for each, keys in self.files.items() if fnmatchcase(name.lower(), each))
        return next(found, None)

    def _understands(self, values: Values, key: str) -> bool:
        value = values.content[key]
        is_table = value is True and any(each.startswith(f"{key}.") for each in values.content)
        if value is None or is_table or key.startswith(FACT) or self._wildcards.match(key):
            return True
        if key not in self._vocabulary:
            return False
        if values.peek(key) in OFF or (cause_in(value) and key in self._deciding):
            return True  # a setting that it leaves unknown is asked for
        items = value if isinstance(value, list) else [value]
        return all(_matches(str(item), self._vocabulary[key]) for item in items)

    @cached_property
    def _wildcards(self) -> re.Pattern[str]:
        return re.compile("|".join(translate(key) for key in self._vocabulary if "*" in key) or "$")

    @cached_property
    def _deciding(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for rule in (rule for rules in self.settings.values() for rule in rules):
            named = " ".join(rule.get(part, "") for part in ("if", *_NAMING_KEYS, "times", "over"))
            for key, patterns, negated in _terms(named):
                truth = ["true"] if negated and patterns == ("false",) else []
                found.setdefault(key, set()).update(patterns or ["*"], truth)
        return found

    @cached_property
    def _vocabulary(self) -> dict[str, set[str]]:
        """The values that are understood of each key."""
        found = {key: set(patterns) for key, patterns in self._deciding.items()}
        terms = list(_terms(self.known))
        for entry in self.unmodelled.values():
            conditions = entry["if"] if isinstance(entry, dict) else entry
            terms += [_terms(each)[0] for each in conditions]
        for key, patterns, negated in terms:
            found.setdefault(key, set()).update(["*"] if negated or not patterns else patterns)
        return found


@cache
def key_tables() -> dict[str, KeyTable]:
    """In the order in which they are tried on a file."""
    raw: dict[str, Any] = {}
    for file in (data_folder("podwright.frameworks.read") / "tools").iterdir():
        raw |= tomllib.loads(file.read_text("utf-8"))

    def whole(name: str) -> dict[str, Any]:
        own = {key: value for key, value in raw[name].items() if key not in ("like", "order")}
        for base in map(whole, raw[name].get("like", ())):
            own["known"] = f"{base.get('known', '')} {own.get('known', '')}"
            own["reader"] = own.get("reader") or base.get("reader", "")
            for part in ("settings", "unmodelled", "words", "files"):
                own[part] = base.get(part, {}) | own.get(part, {})
        return own

    names = sorted(raw, key=lambda name: (raw[name].get("order", 0), name))
    return {name: KeyTable(name=name, **whole(name)) for name in names}


def holds(values: Values, condition: str, *, checked: bool = False) -> bool:
    """If `checked`, a value that is unknown or no truth value raises, and the keys are noted."""
    for key, patterns, negated in _terms(condition):
        if not patterns:
            found = values.on(key) if checked else values.peek(key) not in OFF
        else:
            if checked:
                values.get(key)
            text = values.peek(key)
            is_null = "null" in patterns and key in values.content and text in ("", "none")
            found = is_null or _matches(text, patterns)
        if found == negated:
            return False
    return True


def _matches(text: str, patterns: Collection[str]) -> bool:
    forms = {text.lower(), str(TRUTHS.get(text.lower(), text)).lower()}
    return any(fnmatchcase(form, pattern) for form in forms for pattern in patterns)


@cache
def _terms(condition: str) -> tuple[_Term, ...]:
    found = filter(None, map(_TERM.fullmatch, condition.split()))
    return tuple(
        _Term(key, () if patterns is None else tuple(patterns.split("|")), bool(lacks or differs))
        for lacks, key, differs, patterns in (each.groups() for each in found)
    )


def _decided(rules: list[Rule], finders: Mapping[str, Finder], values: Values) -> Any:
    for rule in rules:
        if not holds(values, rule.get("if", ""), checked=True):
            continue
        if "ask" in rule:
            raise NotKnownError(rule["ask"])
        kind = next((kind for kind in _NAMING_KEYS if kind in rule), None)
        more = {"more": rule["with"]} if "with" in rule else {}
        found = finders[kind](values, *rule[kind].split(), **more) if kind else rule.get("is")
        if found and ("times" in rule or "over" in rule):
            times, over = (
                math.prod(values.whole(key) or 1 for key in rule.get(part, "").split())
                for part in ("times", "over")
            )
            return math.ceil(found * times / over)
        if found or not kind:
            return Assumed(found, rule["assumed"]) if "assumed" in rule else found
    return None
