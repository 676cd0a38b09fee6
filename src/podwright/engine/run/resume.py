"""Loading the newest checkpoint that is sound."""

from collections.abc import Sequence
from pathlib import Path

import torch

from podwright.base.errors import InputError
from podwright.engine.launch.world import World
from podwright.engine.optimizer import AdamW
from podwright.engine.run import checkpoints
from podwright.engine.run.checkpoints import DamagedError, Position
from podwright.engine.weights.boxes import Piece
from podwright.engine.weights.fresh import is_adapter
from podwright.engine.weights.storage import read_pieces

_SECTOR_VALUES = 128  # of fp32 in 512 bytes, the least that a disk loses
_NO_UNDERFLOW = 1e-12  # a mean gradient above this has a square that fp32 can hold


def load_newest(world: World, found: Sequence[Path], optimizer: AdamW) -> Position:
    """Every rank calls this. Damaged ones are set aside only once a sound one is loaded."""
    causes: dict[Path, str] = {}
    for checkpoint in reversed(found):
        try:
            position = world.together(lambda: _load(world, checkpoint, optimizer))  # noqa: B023
        except DamagedError as error:
            causes[checkpoint] = f"The checkpoint {checkpoint} is damaged: {error}."
            continue
        world.on_first(lambda: checkpoints.set_aside(causes))
        for cause in causes.values():
            words = f"{cause} It is set aside, and the run goes back to step {position.step:,}."
            world.tell({"event": "damaged", "step": position.step, "cause": words})
        return position
    raise InputError(
        f"{' '.join(causes.values())} No sound one is left, and nothing was changed. Restore one "
        "from a backup, or train in a new --out."
    )


def _load(world: World, checkpoint: Path, optimizer: AdamW) -> Position:
    position = checkpoints.read_position(checkpoint)
    pieces = list(optimizer.state(own=False))
    if position.sha256:
        checkpoints.check_files(checkpoint, position.sha256, world.rank, world.ranks)
    try:
        read_pieces(checkpoint, pieces)
    except InputError:
        raise DamagedError("its files are cut short, or lack a tensor") from None
    if not position.sha256 and (name := _implausible(pieces)):
        raise DamagedError(f"{name} holds values that no step of training leaves")
    return position


def _implausible(pieces: Sequence[Piece]) -> str | None:
    """Version 1 has no checksums, but lost bytes break what AdamW keeps true of its state.

    A matrix is not all zeros, a weight that has had a gradient is not zero for a sector on end, and
    a mean gradient comes with a mean square.
    """
    by_name: dict[str, list[Piece]] = {}
    for piece in pieces:
        by_name.setdefault(piece.box.name, []).append(piece)
    for name, own in by_name.items():
        moments = (by_name.get(f"{moment}.{name}", ()) for moment in ("mean", "square"))
        for piece, (_, mean), (_, square) in zip(own, *moments, strict=False):
            weight = piece.values
            blank = weight.ndim == 2 and weight.shape == piece.box.whole and not weight.any()
            if (
                not all(each.isfinite().all() for each in (weight, mean, square))
                or (blank and not is_adapter(piece))
                or _fills_a_sector((weight == 0) & (square > 0))
                or _fills_a_sector((square == 0) & (mean.abs() > _NO_UNDERFLOW))
                or _fills_a_sector((mean == 0) & (square > _NO_UNDERFLOW))
            ):
                return name
    return None


def _fills_a_sector(flags: torch.Tensor) -> bool:
    """Half a sector, so that any alignment shows."""
    flat, size = flags.flatten(), _SECTOR_VALUES // 2
    return bool(flat[: len(flat) // size * size].view(-1, size).all(dim=1).any())
