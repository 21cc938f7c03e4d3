"""Results go to standard output; progress and messages go to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, TextIO

from vipc.outputs.document import Document, Progress

INTERRUPTED = 130  # the exit status after Ctrl-C
LOG_INTERVAL = 10.0  # seconds between lines of progress where no terminal can redraw a bar

log = logging.getLogger("vipc")
_result_stream: ContextVar[TextIO] = ContextVar("result_stream")


def diverting_prints(command: Callable[..., None]) -> Callable[..., None]:
    """What a plug-in prints goes to standard error, so that standard output holds only the result."""

    @wraps(command)
    def diverted(**arguments: Any) -> None:
        _result_stream.set(sys.stdout)
        with redirect_stdout(sys.stderr):
            command(**arguments)

    return diverted


def show(report: Document, format_name: str) -> None:
    from vipc.outputs.text import FORMATS

    stream = _result_stream.get()
    stream.write(FORMATS[format_name](report).encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()
    if format_name == "csv" and len(report.tables) > 1:
        log.info("CSV holds the first of %d tables. --out DIR saves all.", len(report.tables))


def save(report: Document, out: Path | None) -> None:
    if out is not None:
        from vipc.outputs.save import save_report

        save_report(report, out)
        log.info("Saved. Open %s.", out / "report.html")
    elif report.figures:
        log.info("Add --out DIR to save the figures.")


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """A function to call with the amount done and the total. It shows the time left."""
    if not sys.stderr.isatty():
        yield _Lines(label)
        return
    from rich import progress as bars
    from rich.console import Console

    parts = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(
        *parts, bars.TimeRemainingColumn(), "left", console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _Lines:
    def __init__(self, label: str) -> None:
        self._label, self._first = label, -1
        self._began = self._logged = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._first < 0:  # what was resumed says nothing about the speed
            self._first, self._began = done, now
        if now - self._logged >= LOG_INTERVAL and done > self._first:
            self._logged, left = now, (now - self._began) * (total - done) / (done - self._first)
            log.info("%s: %d of %d, about %.0f s left", self._label, done, total, left)
