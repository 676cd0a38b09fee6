"""A user's jobs, from a table with the columns arrival_h, slice and duration_h."""

from pathlib import Path

from podwright.base.errors import InputError
from podwright.base.table import CellError, Row, read_table
from podwright.base.units import MAX_DAYS
from podwright.hardware.slices import Shape
from podwright.pod.jobs import Job
from podwright.pod.pod import Pod
from podwright.pod.settings import MS_PER_HOUR
from podwright.pod.shapes import is_shape, read_slice

_COLUMNS = ("arrival_h", "slice", "duration_h")


def read_jobs(pod: Pod, path: Path) -> tuple[list[Job], list[str]]:
    """The jobs in order of arrival, and notes. A bad row stops it: each job affects the others."""
    table = read_table(path, known=_COLUMNS, required=_COLUMNS, numeric=_COLUMNS)
    if not table.rows:
        raise InputError(f"{path} has no jobs. Add a row like 0,4x4x8,2.5 under its header.")
    try:
        jobs = [_job(pod, row) for row in table.rows]
    except CellError as error:
        raise InputError(f"{path}, {error}") from None
    notes = [f"The column {name} is not used." for name in table.other_columns]
    return sorted(jobs, key=lambda job: job.arrival_ms), notes


def _job(pod: Pod, row: Row) -> Job:
    row.refuse_surplus()
    for column in _COLUMNS:
        if row.text(column) is None:
            raise row.fault(column, "the cell has no value. Fill it in, or remove the row.")
    arrival_ms, work_ms = _time_ms(row, "arrival_h"), _time_ms(row, "duration_h")
    if not work_ms:
        raise row.fault("duration_h", "the job takes no time. Give its hours, or remove the row.")
    return Job(arrival_ms, _shape(pod, row), work_ms)


def _shape(pod: Pod, row: Row) -> Shape:
    text = row.cells["slice"]
    with row.blaming("slice"):
        return read_slice(pod, text if is_shape(text) else row.whole("slice") or 0).shape


def _time_ms(row: Row, column: str) -> int:
    hours = row.non_negative(column) or 0
    if hours > 24 * MAX_DAYS:
        raise row.fault(column, f"{hours:,.0f} is too long. Give hours, up to {24 * MAX_DAYS:,}.")
    return round(hours * MS_PER_HOUR)
