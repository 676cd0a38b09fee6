"""A bar on the terminal, while a long answer is worked out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from podwright.report.terminal import console
from podwright.report.text import printable


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[float, str], None]]:
    """What comes back takes the share that is done, and its subject. A pipe gets no bar."""
    screen = console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(doing, total=1)
        yield lambda share, subject: bar.update(
            task, completed=share, description=f"{doing} {printable(subject)}"
        )
