"""How long work reports on itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

Progress = Callable[[str, int, int], None]
"""Called with a task's label, its bytes done and its bytes in all."""


def silent(label: str, done: int, total: int) -> None:
    """The Progress that shows nothing."""


def printable(text: str) -> str:
    """Spells out whatever a terminal would obey rather than show."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on standard error. Nothing is imported or drawn until there is work to show."""
    bars: rich.progress.Progress | None = None
    tasks: dict[str, rich.progress.TaskID] = {}

    def report(label: str, done: int, total: int) -> None:
        nonlocal bars
        if bars is None:
            bars = _start_bars()
        if label not in tasks:
            tasks[label] = bars.add_task(printable(label), total=total or None, completed=done)
            if not bars.console.is_terminal:  # a log gets the bars only when they are finished
                bars.console.out(f"{printable(label)}...", highlight=False)
        bars.update(tasks[label], completed=done, total=total or None)

    try:
        yield report
    finally:
        if bars is not None:
            bars.stop()


def _start_bars() -> "rich.progress.Progress":
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        redirect_stdout=False,
    )
    bars.start()
    return bars
