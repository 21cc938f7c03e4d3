"""Calling one function on many items on a Dask cluster."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import chdir
from functools import partial
from typing import Any

import cloudpickle

from vipc.errors import InputError, MissingExtraError

CONNECTION_TIMEOUT = 10  # seconds

log = logging.getLogger("vipc")
_alone = threading.Lock()


def _in_folder(function: Callable[[Any], Any], item: Any, folder: str) -> Any:
    """One at a time in each worker: its threads share the working folder and PyBullet's output."""
    with _alone, chdir(folder if os.path.isdir(folder) else "."):
        return function(item)


def on_cluster(
    function: Callable[[Any], Any], items: Sequence[Any], address: str
) -> Iterator[tuple[int, Any]]:
    """As `distribute`."""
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

    def submit(place: int) -> Any:
        # The scheduler unpacks what it is sent. It sees only bytes here, so it needs no vipc.
        packed = cloudpickle.dumps(partial(_in_folder, function, items[place], os.getcwd()))
        return client.submit(lambda packed: cloudpickle.loads(packed)(), packed, pure=False)

    with client:
        if not client.nthreads():
            log.warning("Waiting for a worker. Start one with `dask worker %s`.", address)
        batches = [list(range(len(items)))]
        for batch in batches:  # grows as it is read
            places = {submit(place): place for place in batch}
            for future in distributed.as_completed(places, loop=client.loop):
                place = places.pop(future)
                try:
                    yield place, future.result()
                except distributed.KilledWorker:
                    if len(batch) == 1:
                        yield place, None
                    else:  # the item in another of the worker's threads may be the cause, so try each alone
                        batches.append([place])
                except CancelledError:
                    raise ConnectionError(f"The scheduler at {address} was lost.") from None
                except ImportError as error:
                    raise InputError(
                        f"A worker lacks a package ({error}). Install vipc and your plug-ins there."
                    ) from None
                future.release()
