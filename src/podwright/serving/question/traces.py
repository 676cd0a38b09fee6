"""A log of requests: a table as Azure publishes them, or JSON Lines as Mooncake does."""

import json
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from podwright.base.columns import Floats, Ints
from podwright.base.errors import InputError, quoted
from podwright.base.files import read_text
from podwright.base.table import CellError, Row, column_name, scan_table, text_lines
from podwright.base.times import UNITS_S, TimeColumn
from podwright.base.units import MIB
from podwright.serving.simulation.requests import Requests

MAX_TRACE_ROWS = 2_000_000
MAX_TRACE_BYTES = 256 * MIB
MAX_TOKENS = 2**26
PIECE_TOKENS = 512  # that one of Mooncake's hash_ids names

_TIME_STEMS = (
    *("timestamp", "time_stamp", "arrival", "arrival_time", "arrived_at", "datetime", "date_time"),
    *("start_time", "created_at", "created", "ts", "time", "date"),
)
_LENGTHS = ("tokens", "length", "len")
# The names of each column. Where a log has several, the first counts.
_NAMES = {
    "time": [
        stem + end for stem in _TIME_STEMS for end in ("", "_utc", *(f"_{u}" for u in UNITS_S))
    ],
    "input": [
        *(
            f"{stem}_{end}"
            for stem in ("context", "input", "prompt", "request")
            for end in _LENGTHS
        ),
        *("contexttokens", "num_prefill_tokens", "isl"),
    ],
    "output": [
        *(
            f"{s}_{end}"
            for s in ("generated", "output", "completion", "response")
            for end in _LENGTHS
        ),
        *("generatedtokens", "num_decode_tokens", "osl"),
    ],
}
_KNOWN = frozenset(chain(*_NAMES.values()))
_JSON_LINE = re.compile(r'^\s{0,80}\{\s{0,80}"', re.MULTILINE)
_WHOLE = re.compile(r"-?[0-9]{1,80}(\.0)?")
_PLAIN_TOKENS = r"[1-9][0-9]{0,6}"
_PLAIN_TIME = r"(?:[0-9]{1,13}(?:\.[0-9]{1,18})?|[0-9-]{10}[ T][0-9:.+Z-]{8,24})"
_NAMED_WITHIN_LINES = 50
# Mooncake counts milliseconds, and others borrow its names for seconds. Nobody sizes a fleet for a
# request every 100 s. With its hash_ids too, a log is surely made after it.
_MS_FROM_GAP = {False: 100, True: 10}

# A row, and its hash_ids as they were written.
_Entry = tuple[Row, Any]


class Unreadable(NamedTuple):
    row: int  # as a spreadsheet or an editor counts, from 1
    cause: str  # it begins with the row's number


@dataclass(frozen=True, kw_only=True)
class Trace:
    requests: Requests  # by arrival, from 0
    rows: Ints  # of each request in the file
    start_s: float  # from midnight; 0 without a clock
    unreadable: tuple[Unreadable, ...]  # left out
    notes: tuple[str, ...]


class _Cells(NamedTuple):
    names: list[str]  # of all columns
    used: set[str]
    clock: TimeColumn
    numbers: Ints  # [the number in the file, the input or the output, row]
    prefixes: list[tuple[int, ...]]


def read_trace(
    path: Path, *, reads_text: bool = True, writes: bool = True, time_unit: str | None = None
) -> Trace:
    """A bad row is left out and named. A log that is mostly such rows is refused.

    A length that the model has no use for is not read, and counts as 1.
    """
    text, unreadable = read_text(path, MAX_TRACE_BYTES), list[Unreadable]()
    wanted = ("time", "input" if reads_text else None, "output" if writes else None)
    cells = _plain_cells(text, wanted) or _any_cells(path, text, wanted, unreadable)
    names, used, clock, numbers, prefixes = cells
    time = clock.name
    _check_mostly_readable(path, len(prefixes), unreadable)
    as_mooncakes = time == "timestamp" and "input_length" in names
    try:
        least_gap = _MS_FROM_GAP[any(prefixes)] if as_mooncakes else None
        times = clock.times(time_unit, ms_from_gap=least_gap)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    rows, inputs, outputs = numbers
    unlike = np.isnan(times.seconds)
    cause = f"column {time}: it is not {times.kind}, as in most rows. Write all times alike."
    unreadable += [Unreadable(row, f"row {row}, {cause}") for row in rows[unlike].tolist()]
    _check_mostly_readable(path, len(rows) - int(unlike.sum()), unreadable)

    requests = Requests(arrival_s=times.seconds, input_tokens=inputs, output_tokens=outputs)
    notes = list(times.notes)
    if any(prefixes):
        used.add("hash_ids")
        if np.any(np.fromiter(map(len, prefixes), int) > -(-inputs // PIECE_TOKENS)):
            notes.append(f"hash_ids are not of {PIECE_TOKENS} tokens each, so no prefix is reused.")
        else:
            requests = replace(requests, prefixes=tuple(prefixes), prefix_piece_tokens=PIECE_TOKENS)
    if unused := [quoted(name) for name in names if name not in used]:
        notes.append(f"Not read: {', '.join(unused[:8])}{', ...' if len(unused) > 8 else ''}.")
    # Ties fall in an order that depends neither on the file's nor on length. NaNs come last.
    keys = zip(inputs.tolist(), outputs.tolist(), prefixes, strict=True)
    order = np.lexsort((np.fromiter(map(hash, keys), np.int64), times.seconds))
    order = order[: len(order) - int(unlike.sum())]
    return Trace(
        requests=requests.take(order),
        rows=rows[order],
        start_s=times.start_s,
        unreadable=tuple(sorted(unreadable)),
        notes=(*notes, *_arrival_notes(times.seconds[order], rows[order])),
    )


def _plain_cells(text: str, wanted: Sequence[str | None]) -> _Cells | None:
    """A table as programs write it, read by the column. None if any row needs a closer look."""
    header, _, body = text.replace("\r\n", "\n").rstrip("\n").partition("\n")
    names = list(map(column_name, header[: 2**12].split(",")))
    time, *lengths = found = [
        next((name for name in _NAMES[meaning] if name in names), "") if meaning else None
        for meaning in wanted
    ]
    is_odd = not text.isascii() or '"' in text or len({*names}) < len(names) or "date" in names
    if is_odd or not time or "" in (*found, *names) or names[0] not in found:
        return None
    if (count := body.count("\n") + 1) > MAX_TRACE_ROWS:
        return None
    forms = {time: _PLAIN_TIME, **dict.fromkeys(lengths, _PLAIN_TOKENS)}
    line = ",".join(forms.get(name, r"[^,\r\n]*") for name in names)
    if re.subn(f"^{line}$", "", body, flags=re.MULTILINE)[1] != count:
        return None
    cells, clock = body.replace("\n", ",").split(","), TimeColumn(time)
    times = cells[names.index(time) :: len(names)]
    try:
        if ":" in times[0]:
            for number, cell in enumerate(times, 2):
                clock.add(Row(number, {time: cell}, "."))
        else:
            clock.add_numbers(list(map(float, times)))
    except (CellError, ValueError):
        return None
    columns = (
        list(map(int, cells[names.index(name) :: len(names)])) if name else [1] * count
        for name in lengths
    )
    numbers = np.array([np.arange(2, count + 2), *columns])
    return _Cells(names, set(filter(None, found)), clock, numbers, [()] * count)


def _any_cells(
    path: Path, text: str, wanted: Sequence[str | None], unreadable: list[Unreadable]
) -> _Cells:
    entries: Iterator[_Entry]
    if _JSON_LINE.search(text, 0, 2**16):
        names, entries = _json_lines(path, text, unreadable)
    else:
        scan = scan_table(
            path, text, known=_KNOWN, required=(), numeric=_KNOWN, most_rows=MAX_TRACE_ROWS
        )
        names, entries = [*scan.columns, *scan.other_columns], ((row, None) for row in scan.rows)
    time = _column(path, names, "time")
    prompt, answer = (meaning and _column(path, names, meaning) for meaning in wanted[1:])
    needed = tuple(filter(None, (time, prompt, answer)))
    used = set(needed)
    if time == "time" and "date" in names:
        used.add("date")
        entries = ((_with_date(row), ids) for row, ids in entries)

    clock, numbers, prefixes = TimeColumn(time), array("q"), []
    for row, ids in entries:
        try:
            _check_complete(path, row, needed)
            found = (row.number_in_file, _tokens(row, prompt), _tokens(row, answer))
            prefix = _prefix(row, ids) if prompt else ()
            clock.add(row)
        except CellError as error:
            unreadable.append(Unreadable(row.number_in_file, str(error)))
        else:
            numbers.extend(found)
            prefixes.append(prefix)
    return _Cells(names, used, clock, np.array(numbers).reshape(-1, 3).T, prefixes)


def _json_lines(
    path: Path, text: str, unreadable: list[Unreadable]
) -> tuple[list[str], Iterator[_Entry]]:
    """The keys of the first lines, and each line as a table's row."""
    if text.count("\n") > MAX_TRACE_ROWS:
        raise InputError(f"{path} has more than {MAX_TRACE_ROWS:,} lines. Split it.")

    def entries() -> Iterator[_Entry]:
        for number, line in enumerate(text_lines(text), 1):
            if (found := _json_object(line)) is not None:
                ids = found.pop("hash_ids", None)
                cells = {
                    name: str(value).strip() for name, value in found.items() if value is not None
                }
                yield Row(number, cells, "."), ids
            elif line.strip():
                cause = f"row {number}: it is not one whole JSON object. Write one on each line."
                unreadable.append(Unreadable(number, cause))

    rest = entries()
    first = list(islice(rest, _NAMED_WITHIN_LINES))
    if not first:
        _check_mostly_readable(path, 0, unreadable)
    names = dict.fromkeys(name for row, _ in first for name in row.cells)
    return list(names), chain(first, rest)


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return {column_name(k): v for k, v in found.items()} if isinstance(found, dict) else None


def _column(path: Path, names: Collection[str], meaning: str) -> str:
    if name := next((name for name in _NAMES[meaning] if name in names), None):
        return name
    has = f" It has {quoted(', '.join(names))}." if names else ""
    what = "arrival times" if meaning == "time" else f"{meaning} tokens"
    raise InputError(
        f"{path} has no column of {what}.{has} Name the columns TIMESTAMP, ContextTokens and "
        "GeneratedTokens, or the keys timestamp, input_length and output_length."
    )


def _with_date(row: Row) -> Row:
    cells = row.cells
    if "date" not in cells or "time" not in cells:
        return row
    return replace(row, cells=cells | {"time": f"{cells['date']} {cells['time']}"})


def _check_complete(path: Path, row: Row, columns: tuple[str, ...]) -> None:
    for column in columns:
        if "\n" in row.cells.get(column, ""):
            raise InputError(
                f"{path}: a quote in row {row.number_in_file} is not closed, and swallows the "
                "rows below it. Close or remove it."
            )
    row.refuse_surplus()
    for column in columns:
        if column not in row.cells:
            raise row.problem(column, "it has no value. Fill it in, or remove the row.")


def _tokens(row: Row, column: str | None) -> int:
    if column is None:
        return 1
    tokens = row.whole(column) or 0
    if not 1 <= tokens <= MAX_TOKENS:
        raise row.problem(
            column, f"{tokens:,.12g} tokens are no request. Give 1 to {MAX_TOKENS:,}."
        )
    return tokens


def _prefix(row: Row, ids: Any) -> tuple[int, ...]:
    if ids is None or (isinstance(ids, list) and {*map(type, ids)} <= {int}):
        return tuple(ids or ())
    if isinstance(ids, list) and all(_WHOLE.fullmatch(str(name)) for name in ids):
        return tuple(int(str(name).removesuffix(".0")) for name in ids)
    raise row.problem("hash_ids", f"{quoted(ids)} is not a list of whole numbers.")


def _check_mostly_readable(path: Path, good: int, unreadable: list[Unreadable]) -> None:
    if len(unreadable) > good:
        raise InputError(
            f"{path}: {len(unreadable):,} of {len(unreadable) + good:,} rows cannot be read. "
            f"The first is {min(unreadable).cause}"
        )
    if not good:
        raise InputError(f"{path} has no requests. Add a row for each under its header.")


def _arrival_notes(arrival_s: Floats, rows: Ints) -> Iterator[str]:
    gaps_s, count = np.diff(arrival_s), len(arrival_s)
    steps_s = gaps_s[gaps_s > 0]
    if count > 1 and not steps_s.size:
        yield f"All {count:,} requests have the same time, so they arrive at once."
    elif count > 1.25 * (steps_s.size + 1):
        yield (
            f"The times are coarser than the traffic: {count / (steps_s.size + 1):,.1f} requests "
            f"share each, typically {np.median(steps_s):,.6g} s apart. They arrive as bursts, "
            "so TTFT may be too high."
        )
    if steps_s.size >= 20 and gaps_s.max() > arrival_s[-1] / 2:
        before = int(gaps_s.argmax())
        yield (
            f"Most of the log's time is one gap of {gaps_s.max():,.0f} s, between rows "
            f"{rows[before]} and {rows[before + 1]}. It lowers the mean rate: check those times."
        )
