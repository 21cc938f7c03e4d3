"""Calling one function on many items, in worker processes or on a Dask cluster."""

import gc
import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout, suppress
from typing import Any

LOST = "the process that ran it died"

log = logging.getLogger("vipc")


def distribute(
    function: Callable[[Any], Any], items: Sequence[Any], jobs: int, scheduler: str | None
) -> Iterator[tuple[int, Any]]:
    """Each item's place and result, as they finish. The result is None if the item kills its workers."""
    if scheduler is not None:
        from vipc.experiments.cluster import on_cluster

        return on_cluster(function, items, scheduler)
    return _in_processes(function, items, jobs) if jobs != 1 else enumerate(map(function, items))


def _start_worker(lifeline: Any) -> None:
    """The other end of the `lifeline` closes when the parent ends, however it does."""

    def follow_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its workers
    threading.Thread(target=follow_parent, daemon=True).start()


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    if not gc.get_freeze_count():
        gc.freeze()  # loky collects between items, and need not search all that was imported
    with redirect_stdout(sys.stderr):  # a worker shares our standard output, which is for the result
        return function(item)


def _in_processes(
    function: Callable[[Any], Any], items: Sequence[Any], jobs: int
) -> Iterator[tuple[int, Any]]:
    """The pool is ours alone: joblib's shared one may be the user's, and would keep an old plug-in."""
    from joblib import effective_n_jobs
    from joblib.externals.loky import ProcessPoolExecutor

    workers = min(effective_n_jobs(jobs), len(items))
    waiting, suspects = iter(range(len(items))), list[int]()
    lifeline, _held_end = multiprocessing.Pipe(duplex=False)
    while workers:
        pool = ProcessPoolExecutor(
            workers, initializer=_start_worker, initargs=(lifeline,), env={"OPENBLAS_NUM_THREADS": "1"}
        )
        running: dict[Any, int] = {}
        try:
            while True:
                alone = bool(suspects)  # one of the items that were under way may be the cause of a loss
                for place in (
                    [suspects.pop(0)] if alone else itertools.islice(waiting, 2 * workers - len(running))
                ):
                    running[_submit(pool, function, items[place])] = place
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running[future], future.result()
                    del running[future]
        except BrokenProcessPool:
            if alone:
                yield running.popitem()[1], None
            else:
                log.warning("A worker was lost. Its runs start again.")
                suspects = list(running.values())
        finally:
            pool.shutdown(kill_workers=True)


def _submit(pool: Any, function: Callable[[Any], Any], item: Any) -> Future[Any]:
    """A pool that broke since its last result gives a failed future too."""
    try:
        return pool.submit(_call, function, item)
    except BrokenProcessPool as error:
        failed = Future[Any]()
        failed.set_exception(error)
        return failed
