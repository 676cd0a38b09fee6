"""What to say when a recommender does not fit."""

from dataclasses import replace

from podwright.base.errors import InputError
from podwright.base.units import GIB
from podwright.hardware.build import buildable_counts, resized
from podwright.recommender.cuts import stored_bytes
from podwright.recommender.dense import price_dense
from podwright.recommender.job import MAX_CHIPS, Job
from podwright.recommender.step import price_step
from podwright.recommender.store import Embeddings, chip_bytes, dense_bytes, places_for, store_for

_MOST_TRIES = 10
_LEAST_GROWTH = 1.1


def does_not_fit(job: Job, embeddings: Embeddings) -> InputError:
    dense = price_dense(job)
    store, cluster = store_for(job, embeddings, dense), job.cluster
    if dense_bytes(job, dense) > chip_bytes(job):
        return InputError(
            f"The dense layers need {dense_bytes(job, dense) / GIB:,.1f} GiB of a chip's "
            f"{chip_bytes(job) / GIB:,.1f} at {job.local_batch:,} samples a chip. Lower --batch, "
            "add chips, or make the layers smaller."
        )
    need_bytes = sum(
        t.count * float(stored_bytes(store, t.rows, t.width)) for t in job.model.tables
    )
    cures = []
    if chips := _enough_chips(job, embeddings, need_bytes / (store.owners * store.capacity_bytes)):
        cures.append(f"--on {chips}x{cluster.chip.key}")
    if embeddings != "host" and "host" in places_for(cluster.chip) and price_step(job, "host"):
        cures.append("--embeddings host")
    if job.model.optimizer in ("adagrad", "adam"):
        lighter = replace(job, model=replace(job.model, optimizer="rowwise-adagrad"))
        if price_step(lighter, embeddings):
            cures.append('optimizer = "rowwise-adagrad" in a TOML file')
    cure = f"They fit with {', or '.join(cures)}." if cures else "Shrink the tables or the batch."
    where = f"the hosts of {cluster}" if store.on_hosts else str(cluster)
    return InputError(
        f"The tables do not fit on {where}: with the optimizer's state they take "
        f"{need_bytes / GIB:,.0f} GiB, and the batch's buffers come on top; "
        f"{store.owners * store.free_bytes / GIB:,.0f} GiB are free. {cure}"
    )


def _enough_chips(job: Job, embeddings: Embeddings, least_growth: float) -> int | None:
    """The first count to fit, going up in steps of a tenth or more from where the bytes would."""
    least, tries = max(job.cluster.chips + 1, job.cluster.chips * least_growth), 0
    for chips in buildable_counts(job.cluster):
        if chips > min(MAX_CHIPS, job.batch) or tries == _MOST_TRIES:
            break
        if chips >= least:
            if price_step(replace(job, cluster=resized(job.cluster, chips)), embeddings):
                return chips
            least, tries = chips * _LEAST_GROWTH, tries + 1
    return None
