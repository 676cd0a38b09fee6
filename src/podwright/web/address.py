"""A question as the query of the page's address, and back."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from podwright.base.errors import InputError, one_of, quoted, unknown
from podwright.base.units import MIB
from podwright.web.forms import FORMS, UPLOADS
from podwright.web.question import Question, default_question

MOST_CONFIG_BYTES = MIB
# Browsers and proxies take addresses up to 64 KiB. A config with 1,000 labels packs to about half.
MOST_PACKED_CHARACTERS = 48_000

_TOO_LARGE = (
    f"The config is too large for an address, which carries up to {MOST_CONFIG_BYTES // MIB} MiB "
    f"packed into {MOST_PACKED_CHARACTERS:,} characters. Give it to the command line."
)


def to_query(question: Question) -> dict[str, str]:
    """A default is written too, so that the address outlives a change of it."""
    query = {"page": question.page}
    query |= {field.name: text for field, text in question.entries.items() if text or field.default}
    if question.config is not None and (field := question.form.upload):
        query.pop(field.name, None)
        query["config"] = packed(question.config)
    return query


def address_of(question: Question) -> str:
    return f"/?{urlencode(to_query(question))}"


def from_query(query: Mapping[str, Sequence[str]]) -> tuple[Question, list[str]]:
    """As much of the question as can be read, and a message for each part that cannot."""
    repeated = [quoted(name) for name in query if query[name][1:]]
    problems = [f"The address has {name} twice. Keep one." for name in repeated]
    given = {name: values[-1] for name, values in query.items()}
    try:
        page = one_of("page", given.pop("page", "plan"), FORMS)
    except InputError as error:
        return default_question("plan"), [str(error)]
    fields, config = FORMS[page].fields, None
    names = [field.name for field in fields]
    if (upload := FORMS[page].upload) and "config" in given:
        if given.get(upload.name, UPLOADS[upload.kind]) != UPLOADS[upload.kind]:
            problems.append(f"The address has both a {upload.name} and a config. Keep one.")
        try:
            config, given[upload.name] = _unpacked(given.pop("config")), UPLOADS[upload.kind]
        except InputError as error:
            problems.append(str(error))
    cure = "This page has no such field; the command line may."
    problems += [str(unknown("key", name, names, cure)) for name in given if name not in names]
    typed = tuple(given.get(field.name, field.default) for field in fields)
    return Question(page, typed, config), problems


def packed(config: bytes) -> str:
    text = base64.urlsafe_b64encode(zlib.compress(config, 9)).decode().rstrip("=")
    if len(config) > MOST_CONFIG_BYTES or len(text) > MOST_PACKED_CHARACTERS:
        raise InputError(_TOO_LARGE)
    return text


def _unpacked(text: str) -> bytes:
    damaged = InputError(
        "The config in the address is damaged or cut short. Copy the whole address again, or "
        "upload the file."
    )
    stream = zlib.decompressobj()
    try:
        config = stream.decompress(base64.urlsafe_b64decode(text + "=="), MOST_CONFIG_BYTES + 1)
    except (ValueError, zlib.error):
        raise damaged from None
    packed(config)  # within the limits, so that it can be written again
    if not stream.eof or stream.unused_data:
        raise damaged
    return config
