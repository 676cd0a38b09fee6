"""`Order`: all that the ranks need to know. It is settled before they start."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podwright.engine.adapter_config import SavedAdapter
from podwright.engine.run.recipe import Recipe
from podwright.engine.tasks.task import Task
from podwright.engine.text.batches import Split
from podwright.engine.text.corpus import Corpus
from podwright.training.job import Job
from podwright.training.layout import Layout


@dataclass(frozen=True, kw_only=True)
class Order:
    job: Job
    layout: Layout
    recipe: Recipe
    steps: int
    save_every: int
    validate_every: int
    task: Task
    stored: Path  # the file of its rows
    corpus: Corpus
    split: Split
    folder: Path
    weights: Path | None  # to start from
    new_head: bool  # though the rest starts from `weights`
    config: dict[str, Any]  # for transformers
    beside: dict[str, str]  # other files for transformers, by name
    adapter: SavedAdapter | None = None  # to write at the end

    @property
    def writes_weights(self) -> bool:
        """Merged ones take the folder, and their adapter moves aside."""
        return self.adapter is None or self.adapter.folder != self.folder


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How the ranks left off."""

    step: int  # which is saved
    signal: int  # that stopped them early, or 0
    peak_bytes: int  # on the fullest rank, while it was not saving; 0 if unknown
