"""Making a claimed folder ready: the same run goes on in it, and another is refused."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from podwright.base.errors import InputError
from podwright.engine.run import checkpoints
from podwright.engine.run.folder import RunManifest, has_begun, has_result, read_run, write_run
from podwright.engine.run.names import RUN
from podwright.engine.text.corpus import Corpus
from podwright.engine.text.sources import reading


def earlier_run(folder: Path) -> RunManifest | None:
    """One that never took a step has nothing to lose, and does not count."""
    run = read_run(folder)
    return run if has_begun(folder) else None


def steps_saved(folder: Path) -> int:
    found = checkpoints.saved(folder)
    return checkpoints.step_of(found[-1]) if found else 0


def prepare(stored: Path, run: RunManifest, steps: int, store: Callable[[], Corpus]) -> Corpus:
    """`store` writes the data to `stored`, in the run's folder, unless it is there already."""
    folder = stored.parent
    earlier = earlier_run(folder)
    if earlier is None:
        write_run(folder, run)
    elif differences := earlier.differences(run):
        raise InputError(
            f"{folder} holds another run, with {' and '.join(differences)}. To resume it, give "
            f"what {folder / RUN} records; for this one, give another --out."
        )
    elif (done := steps_saved(folder)) > steps:
        raise InputError(
            f"{folder} holds this run after {done:,} steps already. Give --steps {done} or more, "
            "or another --out."
        )
    elif not done and has_result(folder):
        raise InputError(
            f"{folder} holds this run's final model, and no checkpoint to go on from. To train it "
            "further, give it as MODEL, with another --out."
        )
    elif earlier.corpus and _sha256(stored) == earlier.corpus_sha256 is not None:
        return earlier.corpus
    was_damaged = earlier and earlier.corpus_sha256 and stored.exists()
    corpus = store()
    write_run(folder, replace(run, corpus=corpus, corpus_sha256=_sha256(stored)))
    note = f"{stored} did not match its checksum, so it was made again from the data."
    return replace(corpus, notes=(*corpus.notes, note)) if was_damaged else corpus


def _sha256(stored: Path) -> str | None:
    with reading(stored):
        return checkpoints.sha256_of(stored) if stored.exists() else None
