"""From a data set's files to its `Lengths`."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from podwright.base.errors import InputError
from podwright.base.files import Source
from podwright.base.table import column_name
from podwright.base.units import MIB
from podwright.base.words import listed, plural
from podwright.dataset.files import Record, files_in, records_in
from podwright.dataset.samples import (
    COUNT,
    Sample,
    check_all_is_read,
    in_usual_keys,
    samples_in,
    stated_lengths,
    whole_number,
)
from podwright.dataset.tokens import LARGE_VOCABULARY, counting, has_template, tokenizer_for
from podwright.engine.text.template import Conversation
from podwright.training.data.lengths import Lengths, histogram_of

# A larger data set is counted on a sample of each band of sizes, in a few seconds.
COUNTED_WHOLE_CHARS = 8 * MIB
_BAND = 1.1
_BAND_CHARS, _LEAST_IN_BAND = 2**17, 8
_INSPECTED = 100  # samples, for their script and their other keys
_FOREIGN_SHARE = 0.05  # of the characters
_READ_BY_TRAINERS = {"text", "messages", "prompt", "completion", "chosen", "rejected"}


def read_lengths(
    source: Source,
    model: object,
    tokenizer: Source | None,
    *,
    vocabulary: int,
    needs_pairs: bool,
    columns: str | None = None,
) -> Lengths:
    """`model` is the question's, as it was given, and may lead to a tokenizer."""
    path = Path(source)
    files, held_out = files_in(path)
    keys = [column_name(key) for key in re.split("[+,]", str(columns or "")) if key.strip()]
    records = chain.from_iterable(records_in(file, keys) for file in files)
    if (first := next(records, None)) is None:
        raise InputError(f"{path} holds no samples. Check that it is the right file.")
    records, name = chain([first], records), path.name or str(path)

    def usual(record: Record) -> Record:
        return record._replace(content=in_usual_keys(record.fields(), keys, record.where))

    first = usual(first)
    opening = samples_in(first.fields(), first.where)
    notes = [f"The data are the {len(files):,} files in {path}."] if files[1:] else []
    if held_out:
        named = held_out[0].relative_to(path)
        notes.append(f"{plural(len(held_out), 'file')} for evaluation, as {named}, did not count.")
    if stated_lengths(first.fields(), first.where) is not None:
        if tokenizer is not None:
            raise InputError(f"{path} gives its lengths, so --tokenizer has no use. Leave it out.")
        return _lengths(name, _stated(map(usual, records)), _known, notes)
    if needs_pairs and len(opening) == 1:
        raise InputError(
            f'{first.where} has no "chosen" and "rejected", and the method takes pairs. Give '
            "other --data, or another --method."
        )
    weighted = [(usual(record), weight) for record, weight in _whole_or_sampled(records)]
    some = [record for record, _ in weighted[:: len(weighted) // _INSPECTED + 1]]
    if not keys:
        check_all_is_read(((record.fields(), record.where) for record in some), str(path))
    elif set(keys) - _READ_BY_TRAINERS:
        notes.append(
            f"An export does not pass --columns on. Before you launch, rewrite {listed(keys)} as "
            'keys that its trainer reads, like "messages" or "text".'
        )
    if (total := sum(weight for _, weight in weighted)) > len(weighted):
        notes.append(
            f"The lengths rest on {len(weighted):,} of the {total:,} samples, drawn from every "
            "size. The others were not checked."
        )
    found = tokenizer_for(model, tokenizer)
    if found is None and vocabulary < LARGE_VOCABULARY and _is_foreign(some):
        raise InputError(
            f"Much of {path} is not in Latin script, where a vocabulary of {vocabulary:,} may take "
            "twice the usual tokens, so they are not estimated. Give --tokenizer."
        )
    if found and isinstance(opening[0], Conversation) and not has_template(found):
        notes.append(f"The tokenizer of {found.name} has no chat template, so ChatML's is assumed.")
    with counting(found) as count:
        lengths = _lengths(name, weighted, count, notes)
    return replace(lengths, tokenizer=found.name if found else None, is_estimated=found is None)


def _whole_or_sampled(records: Iterator[Record]) -> list[tuple[Record, int]]:
    start, size = [], 0
    for record in records:
        start.append(record)
        if (size := size + record.size) > COUNTED_WHOLE_CHARS:
            return _sampled(chain(start, records))
    return [(record, 1) for record in start]


def _is_foreign(records: list[Record]) -> bool:
    text = "".join(str(record.fields()) for record in records)
    return sum(letter > "\u036f" for letter in text) > _FOREIGN_SHARE * len(text)


def _stated(records: Iterable[Record]) -> Iterator[tuple[Record, int]]:
    for record in records:
        fields = record.fields()
        if stated_lengths(fields, record.where) is None:
            raise InputError(f"{record.where} has no length, as those before it do. Give it one.")
        count = whole_number(fields.get(COUNT, 1), COUNT, record.where)
        yield record._replace(content=fields), count


def _known(sample: Sample) -> int:
    assert isinstance(sample, int)
    return sample


def _sampled(records: Iterable[Record]) -> list[tuple[Record, int]]:
    """A reservoir for each band, so that the few longest are all counted."""
    kept: defaultdict[int, list[Record]] = defaultdict(list)
    seen, draw = Counter[int](), random.Random(0)
    for record in records:
        band = int(math.log(record.size + 1, _BAND))
        seen[band] += 1
        if len(kept[band]) < max(_BAND_CHARS / _BAND**band, _LEAST_IN_BAND):
            kept[band].append(record)
        elif (place := draw.randrange(seen[band])) < len(kept[band]):
            kept[band][place] = record
    return [
        (record, seen[band] // len(some) + (place < seen[band] % len(some)))
        for band, some in kept.items()
        for place, record in enumerate(some)
    ]


def _lengths(
    name: str,
    weighted: Iterable[tuple[Record, int]],
    count: Callable[[Sample], int],
    notes: list[str],
) -> Lengths:
    longer, shorter, sequences = Counter[int](), Counter[int](), 0
    for record, weight in weighted:
        sizes = list(map(count, samples_in(record.fields(), record.where)))
        if len(sizes) != (sequences := sequences or len(sizes)):
            raise InputError(f"{record.where} mixes pairs with single samples. Keep one kind.")
        if not min(sizes):
            raise InputError(f"{record.where} has no tokens. Remove it.")
        longer[max(sizes)] += weight
        shorter[min(sizes)] += weight
    if not +longer:
        raise InputError(f"{name} holds no samples: every count is 0. Check it.")
    return Lengths(
        name=name,
        samples=histogram_of(+longer, name),
        shorter=histogram_of(+shorter, name) if sequences == 2 else (),
        notes=tuple(notes),
    )
