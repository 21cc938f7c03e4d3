"""Calling one function on many items, in worker processes or on a Dask cluster."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, closing, redirect_stdout
from functools import partial
from typing import Any

from vipc.errors import InputError, MissingExtraError

LOST = "the process that ran it died"
CONNECTION_TIMEOUT = 10  # seconds

log = logging.getLogger("vipc")
_alone = threading.Lock()


def distribute(
    function: Callable[[Any], Any], items: Sequence[Any], jobs: int, scheduler: str | None
) -> Iterator[tuple[int, Any]]:
    """Each item's place and result, as they finish. The result is None if the item kills its workers."""
    if scheduler is not None:
        return _on_cluster(function, items, scheduler)
    return _in_processes(function, items, jobs) if jobs != 1 else enumerate(map(function, items))


def _placed(function: Callable[[Any], Any], place: int, item: Any, parent: int) -> tuple[int, Any]:
    if os.getpid() != parent:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its workers
        if not gc.get_freeze_count():
            gc.freeze()  # joblib collects between items, and need not search all that was imported
    with redirect_stdout(sys.stderr):  # a worker shares our standard output, which is for the result
        return place, function(item)


def _in_processes(
    function: Callable[[Any], Any], items: Sequence[Any], jobs: int
) -> Iterator[tuple[int, Any]]:
    import joblib
    from joblib.externals.loky import get_reusable_executor

    workers = max(2, min(joblib.effective_n_jobs(jobs), len(items)))
    left, suspects = dict(enumerate(items)), list[int]()
    try:
        while left:
            batch = [suspects.pop(0)] if suspects else list(left)
            parallel = joblib.Parallel(
                workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
            )
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".*tasks (have been|which were)")  # cancelled by Ctrl-C
                    with closing(
                        parallel(joblib.delayed(_placed)(function, i, left[i], os.getpid()) for i in batch)
                    ) as results:
                        for place, result in results:
                            del left[place]
                            yield place, result
            except BrokenProcessPool:
                if len(batch) == 1:
                    del left[batch[0]]
                    yield batch[0], None
                else:  # one of the items under way may be the cause, so try each alone
                    log.warning("A worker was lost. Its runs start again.")
                    suspects = list(left)[: 2 * workers]
    finally:
        # Idle workers would keep this version of a plug-in for the next experiment.
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def _in_folder(function: Callable[[Any], Any], item: Any, folder: str) -> Any:
    """One at a time in each worker: its threads share the working folder and PyBullet's output."""
    with _alone, chdir(folder if os.path.isdir(folder) else "."):
        return function(item)


def _on_cluster(
    function: Callable[[Any], Any], items: Sequence[Any], address: str
) -> Iterator[tuple[int, Any]]:
    try:
        import distributed
    except ImportError:
        raise MissingExtraError.naming("A cluster", "Dask", "cluster") from None
    try:
        client = distributed.Client(address, timeout=CONNECTION_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from None
    with client:
        if not client.nthreads():
            log.warning("Waiting for a worker. Start one with `dask worker %s`.", address)
        # Wrapped, so that Dask does not search the items for tasks of its own.
        places = {
            client.submit(partial(_in_folder, function, item, os.getcwd()), pure=False): place
            for place, item in enumerate(items)
        }
        for future in distributed.as_completed(places, loop=client.loop):
            try:
                result = future.result()
            except distributed.KilledWorker:
                result = None
            except CancelledError:
                raise ConnectionError(f"The scheduler at {address} was lost.") from None
            future.release()
            yield places.pop(future), result
