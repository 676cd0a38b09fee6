"""Co-design for a recommender: shift work between its sparse and dense sides, and pick the slice.

Two things are held, so that no design wins by being smaller. Its parameters stay within 2%: large
tables give up rows to pay for width. And values looked up for a sample × dense weights never falls:
a side that shrinks by a factor makes the other grow by it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace

from podwright.base.errors import InputError
from podwright.recommender.advice import does_not_fit
from podwright.recommender.dense import dense_weights, price_dense
from podwright.recommender.job import Job
from podwright.recommender.spec import Recommender
from podwright.recommender.step import Step, on_best_slice, on_each_slice, price_step
from podwright.recommender.store import Embeddings

MAX_TABLES = 400  # each design is sharded anew
PARAMETER_TOLERANCE = 0.02
MOST_SHIFT = 2  # the values looked up change by at most this factor, either way
HASHED_ROWS = 100_000  # a smaller table is taken to need every row

_STEPS = 8  # from the start to each bound
_SHARES_BY_WIDTH = (1, 0.5, 0)  # of a shift; lookups make the rest
_WIDTH_MULTIPLE = 8
_LAYER_MULTIPLES = (8, 128)  # the finest, and whole tiles
_LAYER_SCALES = [2 ** (step / 64) for step in range(-6 * 64, 6 * 64)]
_LEAST_GAIN = 1.005


@dataclass(frozen=True, kw_only=True)
class Balance:
    start: Step  # the given model, on the given or the most compact untwisted slice
    resliced: Step  # the same model on the best slice
    designs: list[Step]  # best first; the start alone if nothing beats it
    models_tried: int
    slices_tried: int


def balance(job: Job, embeddings: Embeddings) -> Balance:
    if job.model.table_count > MAX_TABLES:
        raise InputError(
            f"{job.model.name} has {job.model.table_count:,} tables, and co-design takes up to "
            f"{MAX_TABLES}. Merge small tables into one with several features."
        )
    slices, best = on_each_slice(job), on_best_slice(job)
    start = price_step(slices[0], embeddings)
    resliced = start if best.cluster == slices[0].cluster else price_step(best, embeddings)
    if start is None or resliced is None:
        raise does_not_fit(job, embeddings)
    jobs = [replace(best, model=model) for model in dict.fromkeys(_shifted(best))]
    # The dense side alone is quick to price, and rules many out.
    hopeful = [each for each in jobs if price_dense(each).compute_s < resliced.time_s]
    steps = filter(None, (price_step(each, embeddings) for each in hopeful))
    designs = [step for step in steps if step.time_s * _LEAST_GAIN < resliced.time_s]
    return Balance(
        start=start,
        resliced=resliced,
        designs=[
            *sorted(designs, key=lambda step: step.time_s),
            resliced if resliced.time_s < start.time_s else start,
        ],
        models_tried=len(jobs) + 1,
        slices_tried=len(slices),
    )


def parameters(model: Recommender) -> int:
    return model.embedding_parameters + dense_weights(model)


def _shifted(job: Job) -> Iterator[Recommender]:
    """Width and lookups move the same way, or their trade would pass for a gain from balance."""
    start = job.model
    for step in (*range(-_STEPS, 0), *range(1, _STEPS + 1)):
        shift = MOST_SHIFT ** (step / _STEPS)
        for share in _SHARES_BY_WIDTH:
            sparse = _with_tables(start, shift**share, shift ** (1 - share))
            made = sparse.values_per_sample / start.values_per_sample
            if made == 1 or not 1 / MOST_SHIFT <= made <= MOST_SHIFT:
                continue
            owed = dense_weights(start) / made
            paid = filter(None, (_with_weights(sparse, owed, each) for each in _LAYER_MULTIPLES))
            fastest = min(
                paid, key=lambda m: price_dense(replace(job, model=m)).compute_s, default=None
            )
            if fastest and (model := _with_parameters(fastest, parameters(start))):
                yield model


def _with_tables(model: Recommender, wider: float, more_lookups: float) -> Recommender:
    """A feature with a single id keeps it, and none falls below one."""
    tables = tuple(
        replace(
            table,
            width=_scaled(table.width, wider, _WIDTH_MULTIPLE),
            lookups=table.lookups
            if table.lookups <= 1
            else max(round(table.lookups * more_lookups, 2), 1),
        )
        for table in model.tables
    )
    if model.interaction != "dot" or not model.dense_features:
        return replace(model, tables=tables)
    if not model.bottom_mlp and tables[0].width != model.dense_features:
        return model  # the numeric features are a vector themselves, and fix the width
    bottom = (*model.bottom_mlp[:-1], tables[0].width) if model.bottom_mlp else ()
    return replace(model, tables=tables, bottom_mlp=bottom)


def _with_weights(model: Recommender, least: float, multiple: int) -> Recommender | None:
    """Every hidden layer scaled alike, just enough to have `least` dense weights."""

    def scaled(scale: float) -> Recommender:
        def hidden(mlp: tuple[int, ...]) -> tuple[int, ...]:
            return (*(_scaled(width, scale, multiple) for width in mlp[:-1]), *mlp[-1:])

        return replace(
            model,
            bottom_mlp=hidden(model.bottom_mlp),
            top_mlp=hidden(model.top_mlp),
            cross_rank=model.cross_rank and _scaled(model.cross_rank, scale, multiple),
        )

    index = bisect_left(_LAYER_SCALES, least, key=lambda scale: dense_weights(scaled(scale)))
    return scaled(_LAYER_SCALES[index]) if index < len(_LAYER_SCALES) else None


def _with_parameters(model: Recommender, wanted: int) -> Recommender | None:
    hashed = sum(t.count * t.rows * t.width for t in model.tables if t.rows >= HASHED_ROWS)
    if hashed and (scale := 1 + (wanted - parameters(model)) / hashed) >= 1 / (2 * MOST_SHIFT):
        tables = tuple(
            replace(table, rows=round(table.rows * scale)) if table.rows >= HASHED_ROWS else table
            for table in model.tables
        )
        model = replace(model, tables=tables)
    return model if abs(parameters(model) / wanted - 1) <= PARAMETER_TOLERANCE else None


def _scaled(size: int, scale: float, multiple: int) -> int:
    """To the nearest multiple, unless that lies the other way."""
    nearest = max(round(size * scale / multiple), 1) * multiple
    return nearest if (nearest - size) * (scale - 1) > 0 else size
