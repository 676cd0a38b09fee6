"""The ways in which a replica lies outside the published serving runs."""

from collections.abc import Iterator
from functools import cache

from podwright.evidence.gaps import Gap, unmeasured_kind
from podwright.evidence.tables import packaged_rows
from podwright.hardware.catalog import find_chip
from podwright.model.spec import LatentAttention
from podwright.serving.replica import Replica

_SLACK = 2  # a size within this factor of the measured ones counts as inside


def serving_gaps(replica: Replica, context: int = 0, *, calibrated: bool = False) -> Iterator[Gap]:
    """`calibrated`: the user's own runs cover this engine on this kind of chip."""
    rows, chip, layout = _rows(), replica.cluster.chip, replica.layout
    keys = {row["accelerator"] for row in rows}
    if not (calibrated or is_measured(chip.key)):
        kin = chip.architecture and chip.architecture in {find_chip(k).architecture for k in keys}
        yield Gap(f"on {chip.key}", far=not kin and chip.kind not in ("gpu", "tpu"))
    if unmeasured := unmeasured_kind(replica.model):
        yield Gap(f"of {unmeasured}", far=True)
    narrow = replica.precisions.narrow
    if narrow and narrow.weights.startswith("int"):
        yield Gap(f"with {narrow.weights} weights on today's engines")
    if replica.speculation:
        yield Gap("with speculative decoding")
    if layout.pp > 1 or layout.chips > replica.cluster.fast_domain:
        yield Gap("across nodes or stages on today's engines")
    elif layout.ep > _SLACK * (most := max(int(row["ep"]) for row in rows)):
        yield Gap(f"with experts on more than {most} chips")
    if any(isinstance(m, LatentAttention) and m.top_keys for m in replica.model.mixers):
        yield Gap("with sparse attention")
    longest = max(int(row["input_tokens"]) + int(row["output_tokens"]) for row in rows)
    if context > _SLACK * longest:
        yield Gap(f"with contexts past {longest:,} tokens")


def is_measured(chip: str) -> bool:
    return any(row["accelerator"] == chip for row in _rows())


@cache
def _rows() -> list[dict[str, str]]:
    return packaged_rows("serving/runs.csv")
