"""The records of a data set's files: JSON, a table, Parquet, Arrow, or lines of text."""

import ast
import csv
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from podwright.base.errors import InputError, quoted
from podwright.base.files import read_text
from podwright.base.table import Scan, scan_table
from podwright.base.units import MIB
from podwright.dataset.samples import COUNT, LENGTH_KEYS, TEXT_KEYS
from podwright.engine.text.sources import (
    MAX_LINE_CHARS,
    checked_path,
    json_object,
    numbered_lines,
    reading,
    refuse_packed,
    walk,
)

MAX_WHOLE_BYTES = 512 * MIB  # of a JSON list or a table. Lines are read one at a time.
MAX_TABLE_ROWS = 5_000_000
_TABLES, _COLUMNAR = (".csv", ".tsv"), (".parquet", ".arrow")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".txt", *_TABLES, *_COLUMNAR)
_AS_RECORDS = 'Write one object a line, like {"messages": [...]} or {"text": "..."}'
# What the library datasets and LLaMA-Factory keep beside the samples.
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_HELD_OUT = re.compile(r"(?<![a-z])(test|val|valid|validation|eval|dev)(?![a-z])")
_NUMBER = re.compile(r"\d{1,18}(\.\d{1,20})?([eE]\+?\d{1,2})?")
_FIGURES = re.compile(r"\d[\d.,'\s]*([eE]\+?\d+)?")
_SPACE = re.compile(r"\s*")


class Record(NamedTuple):
    where: str
    size: int  # in characters
    content: Any  # a line of JSON is parsed only if it is counted

    def fields(self) -> dict[str, Any]:
        if isinstance(self.content, str):
            return json_object(self.content, self.where, _AS_RECORDS, whole_numbers=True)
        if type(self.content) in (int, float):
            return {"tokens": self.content}
        if isinstance(self.content, list):
            return {"messages": self.content}
        if not isinstance(self.content, dict):
            raise InputError(f"{self.where} is not a JSON object. {_AS_RECORDS}.")
        return self.content


def files_in(source: Path) -> tuple[list[Path], list[Path]]:
    """Those that are trained on, and those of a folder that are named as held out."""
    source = checked_path(source)
    if not source.is_dir():
        if source.suffix.lower() not in SUFFIXES:
            refuse_packed(source, "Save it as CSV.")
        return [source], []
    with reading(source):
        found = [file for file in walk(source, above=()) if file.name not in _DESCRIPTIONS]
    files = [checked_path(file) for file in found if file.suffix.lower() in SUFFIXES]
    if not files:
        for file in found:
            refuse_packed(file, "Save it as CSV.")
        raise InputError(f"{source} holds no {', '.join(SUFFIXES)} file. Name the data's file.")
    held = {file for file in files if _HELD_OUT.search(str(file.relative_to(source)).lower())}
    trained = [file for file in files if file not in held]
    return (trained, sorted(held)) if trained else (files, [])


def records_in(file: Path, columns: Collection[str] = ()) -> Iterator[Record]:
    """`columns` are names that a table's header may have, beside the usual ones."""
    suffix = file.suffix.lower()
    if suffix in _TABLES:
        return _rows(file, columns)
    if suffix in _COLUMNAR:
        return _columnar(file)
    with reading(file), file.open(encoding="utf-8-sig") as stream:
        opening = stream.read(2**12).lstrip()
    is_json = suffix in SUFFIXES and suffix != ".txt"
    if not (is_json or re.match(r'(\[\s*)?\{\s*"' if suffix == ".txt" else r"[\[{]", opening)):
        return _lines_of_text(file)
    if re.match(r"\[|\{\s*\n", opening):
        return _listed(file)
    return (
        Record(f"{file}, line {number}", len(line), line) for number, line in numbered_lines(file)
    )


def _lines_of_text(file: Path) -> Iterator[Record]:
    """As Hugging Face's loader takes them. Numbers, under any one heading, are lengths."""
    are_numbers = (bool(_NUMBER.fullmatch(line.strip())) for _, line in numbered_lines(file))
    start = list(islice(are_numbers, 2))
    are_lengths = any(start[-1:]) and all(are_numbers)
    for number, line in islice(numbered_lines(file), int(are_lengths and not start[0]), None):
        content = float(line) if are_lengths else {"text": line.rstrip("\n")}
        yield Record(f"{file}, line {number}", len(line), content)


def _listed(file: Path) -> Iterator[Record]:
    """A list, an object around one, or several values in a row."""
    text, decoder, values, place = (
        read_text(file, MAX_WHOLE_BYTES).strip(),
        json.JSONDecoder(),
        [],
        0,
    )
    try:
        while place < len(text):
            value, end = decoder.raw_decode(text, place)
            values.append(value)
            place = next(_SPACE.finditer(text, end)).end()
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a valid JSON list: {error}. Mend it there.") from None
    if len(values) == 1 and isinstance(whole := values[0], dict) and not whole.keys() & TEXT_KEYS:
        lists = [each for each in whole.values() if isinstance(each, list)]
        values = lists if len(lists) == 1 else values
    listed = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    for number, each in enumerate(listed, 1):
        content = {"text": each} if isinstance(each, str) else each
        yield Record(f"{file}, item {number}", len(str(each)), content)


def _columnar(file: Path) -> Iterator[Record]:
    if not find_spec("pyarrow"):
        raise InputError(
            f"{file} needs the pyarrow library: pip install pyarrow. Or save it as JSON Lines, as "
            "Dataset.to_json does."
        )
    import pyarrow as pa
    from pyarrow import parquet

    try:
        if file.suffix.lower() == ".parquet":
            batches = parquet.ParquetFile(file).iter_batches(1024)
        else:  # as Dataset.save_to_disk writes it
            batches = pa.ipc.open_stream(pa.memory_map(str(file)))
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield Record(f"{file}, row {number}", len(str(row)), row)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read: {error}. Save it again.") from None


def _rows(file: Path, columns: Collection[str]) -> Iterator[Record]:
    """Read whole, since the limit on a cell is the process's, and must not stay raised."""
    usual_limit = csv.field_size_limit(MAX_LINE_CHARS)
    try:
        return iter(list(_long_rows(file, columns)))
    finally:
        csv.field_size_limit(usual_limit)


def _long_rows(file: Path, columns: Collection[str]) -> Iterator[Record]:
    numeric, text = [*LENGTH_KEYS, COUNT], read_text(file, MAX_WHOLE_BYTES)

    def scanned(*more: str) -> Scan:
        known = (*TEXT_KEYS, *numeric, *columns, *more)
        return scan_table(
            file, text, known=known, required=(), numeric=numeric, most_rows=MAX_TABLE_ROWS
        )

    table = scanned()
    if not set(table.columns) - {COUNT}:
        found = ", ".join(map(quoted, table.other_columns[:5])) or "none"
        raise InputError(
            f"{file} has no column of lengths or of text; it has {found}. Name a column tokens or "
            "text, or give those that are trained on as --columns."
        )
    if table.other_columns and not columns and set(table.columns) & set(TEXT_KEYS):
        table = scanned(*dict.fromkeys(table.other_columns))  # they may hold text too
    elif columns:  # they are lengths if most of their first cells are numbers
        start = [row.cells.get(name) for row in islice(table.rows, 100) for name in columns]
        figures = [bool(_FIGURES.fullmatch(cell)) for cell in start if cell]
        numeric += columns if sum(figures) > 0.6 * len(figures) else ()
        table = scanned()
    blank = {name: "" for name in table.columns if name == COUNT or name not in numeric}
    for row in table.rows:
        try:
            row.refuse_surplus()
            cells = {
                name: row.whole(name) if name in numeric else _decoded(cell)
                for name, cell in row.cells.items()
            }
        except InputError as error:
            raise InputError(f"{file}, {error}") from None
        size = sum(map(len, row.cells.values()))
        yield Record(f"{file}, row {row.number_in_file}", size, blank | cells)


def _decoded(cell: str) -> Any:
    """Messages in a cell are JSON, or Python's own spelling where pandas wrote them."""
    for parse in (json.loads, ast.literal_eval) if re.match(r"\[\s*\{", cell) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(cell)
            if all(isinstance(each, dict) and each.keys() & {"role", "from"} for each in value):
                return json.loads(json.dumps(value))
    return cell
