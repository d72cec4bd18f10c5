"""What a person sees: notices and progress on standard error, results on standard output."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from time import monotonic
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

Item = TypeVar("Item")

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_FRAMES = 0.5

# Markup is off because questions and "[MASK]" are text.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def silence() -> None:
    """Print nothing from now on. This leaves the console to the first process of a distributed job."""
    _console.quiet = True


@contextmanager
def silenced() -> Iterator[None]:
    """Print nothing inside the block."""
    was_quiet = _console.quiet
    _console.quiet = True
    try:
        yield
    finally:
        _console.quiet = was_quiet


def notice(message: str) -> None:
    """Print a line on standard error."""
    _console.print(message, soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()) -> None:
    """Print a table on standard output, with `notes` under it."""
    table = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    # MMF points sys.stdout at its log file.
    stdout = Console(file=sys.__stdout__, markup=False, emoji=False, highlight=False, quiet=_console.quiet)
    stdout.print(table)
    for note in notes:
        stdout.print(note, soft_wrap=True)


class ProgressBar:
    """A bar with the time left on a terminal; a line now and then in a log file."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self.title = title
        self.total = total
        self.done = done
        self._done_at_start = done
        self._start_time = monotonic()
        self._last_shown = self._start_time
        self._bar = Progress(
            TextColumn(title, markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.description}", markup=False),
            console=_console,
            refresh_per_second=1 / SECONDS_BETWEEN_FRAMES,
            speed_estimate_period=300,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not _console.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, steps: int = 1, describe: Callable[[], str] = str) -> None:
        """Count `steps` more as done. `describe` gives what follows the count, and is called only if that is shown."""
        self.done += steps
        self._bar.update(self._task, completed=self.done)
        now = monotonic()
        if self._bar.disable and now - self._last_shown >= SECONDS_BETWEEN_LINES:
            self._last_shown = now
            notice(f"{self.title}: {self._describe_progress(now)} {describe()}".rstrip())
        elif not self._bar.disable and (now - self._last_shown >= SECONDS_BETWEEN_FRAMES or self.done == self.total):
            self._last_shown = now
            self._bar.update(self._task, description=describe())

    def _describe_progress(self, now: float) -> str:
        if self.total is None:
            return f"{self.done:,}"
        elapsed = now - self._start_time
        steps_timed = max(self.done - self._done_at_start, 1)
        seconds_left = elapsed * (self.total - self.done) / steps_timed
        return f"{self.done:,}/{self.total:,}, {timedelta(seconds=round(seconds_left))} left"


@cache
def notice_once(text: str) -> None:
    """A notice that many rows or calls may give."""
    notice(text)


def track(items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    """Yield the items, with a progress bar."""
    with ProgressBar(title, total) as bar:
        for item in items:
            yield item
            bar.advance()
