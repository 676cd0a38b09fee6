"""Pieces to and from folders of safetensors, through PyTorch's distributed checkpoints.

Safetensors hold their own index, where the default format would need a pickle.
"""

import errno
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from safetensors import SafetensorError, safe_open
from torch.distributed import ProcessGroup
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from podwright.base.errors import InputError
from podwright.engine.weights.boxes import Box, Piece


def write_pieces(folder: Path, pieces: Sequence[Piece], group: ProcessGroup) -> None:
    """Every rank of `group` calls this, and writes one file with the pieces that it brings."""
    writer = dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True)
    writer.per_thread_copy_ahead = 0  # or every rank's writing thread would open the first GPU
    dcp.save({}, storage_writer=writer, planner=_Saving(pieces), process_group=group)


def read_back(folder: Path, pieces: Sequence[Piece]) -> list[Path]:
    """The files that this rank wrote. Raises `OSError` unless they hold its pieces, bit for bit."""
    files = list(folder.glob(f"shard-{torch.distributed.get_rank() + 1:05d}-*.safetensors"))
    unseen = {box.name: values for box, values in pieces}
    with suppress(SafetensorError):
        for file in files:
            with safe_open(file, "pt") as stored:
                for name in unseen.keys() & stored.keys():
                    if torch.equal(stored.get_tensor(name), unseen[name]):
                        del unseen[name]
    if unseen:
        raise OSError(errno.EIO, "the disk gave back other bytes than were written")
    return files


def read_pieces(folder: Path, pieces: Sequence[Piece]) -> None:
    """Fill each piece from the files that overlap it, however they were split. No rank waits."""
    reader, index = _index(folder)
    requests = []
    for number, (box, _) in enumerate(pieces):
        stored = index.state_dict_metadata.get(box.name)
        if not isinstance(stored, dcp.TensorStorageMetadata):
            raise InputError(f"{folder} lacks the tensor {box.name}. Check that it is complete.")
        own = create_read_items_for_chunk_list(box.name, stored, [_chunk(box)])
        found = sum(math.prod(request.lengths) for request in own)
        if tuple(stored.size) != box.whole or found != math.prod(box.shape):
            raise InputError(
                f"{folder} does not hold {box.name} whole, in the shape {list(box.whole)}. "
                "Check that its files are complete and belong to this model."
            )
        requests += [replace(request, dest_index=MetadataIndex(str(number))) for request in own]
    reader.set_up_storage_reader(index, is_coordinator=False)
    reader.read_data(dcp.LoadPlan(requests), _Loading(pieces)).wait()


def _index(folder: Path) -> tuple[dcp.HuggingFaceStorageReader, dcp.Metadata]:
    reader = dcp.HuggingFaceStorageReader(str(folder))
    try:
        return reader, reader.read_metadata()
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the safetensors in {folder}: {error}. Check that they are complete."
        ) from None


def _chunk(box: Box) -> dcp.ChunkStorageMetadata:
    return dcp.ChunkStorageMetadata(torch.Size(box.offsets), torch.Size(box.shape))


class _Saving(dcp.DefaultSavePlanner):
    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__(flatten_state_dict=False)
        self._pieces = {piece.box.name: piece for piece in pieces}

    def create_local_plan(self) -> dcp.SavePlan:
        items = [
            dcp.WriteItem(
                MetadataIndex(box.name, box.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(
                    _chunk(box), TensorProperties(values.dtype), torch.Size(box.whole)
                ),
            )
            for box, values in self._pieces.values()
        ]
        self.plan = dcp.SavePlan(items)
        return self.plan

    def lookup_object(self, index: MetadataIndex) -> Any:
        return self._pieces[index.fqn].values


class _Loading(dcp.DefaultLoadPlanner):
    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__()
        self._pieces = pieces

    def lookup_tensor(self, index: MetadataIndex) -> torch.Tensor:
        return self._pieces[int(index.fqn)].values
