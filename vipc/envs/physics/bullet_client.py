"""Use PyBullet without disturbing the rest of the process: its own clients, its output or other threads."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vipc.errors import MissingExtraError

_process = threading.RLock()  # over its file descriptors, and PyBullet's numbering of clients


def import_pybullet(purpose: str = 'An arm with physics="bullet", or a picture of any arm,') -> Any:
    try:
        if "pybullet" not in sys.modules:
            with (
                open(os.devnull, "wb") as nowhere,
                _diverted(2, nowhere.fileno()),
            ):  # it prints its build time
                import pybullet
        import pybullet
    except ImportError:
        raise MissingExtraError.naming(purpose, "PyBullet", "arm") from None
    return pybullet


def connect(api: Any, window: bool) -> int:
    """Never client 0, which gets every call that a user's script makes without an id."""
    with _process:
        placeholder = None if api.isConnected(0) else api.connect(api.DIRECT)
        try:
            return api.connect(api.GUI if window else api.DIRECT)
        finally:
            if placeholder is not None:
                api.disconnect(placeholder)


def disconnect(api: Any, client: int, visible: bool, owner: int) -> None:
    if os.getpid() == owner and api.isConnected(client):  # a forked worker must not close its parent's window
        with quiet(visible):
            api.disconnect(client)


@contextmanager
def quiet(needed: bool = True) -> Iterator[None]:
    """Send what PyBullet's graphics code prints to standard error: standard output belongs to results."""
    if needed:
        with _diverted(1, 2):
            yield
    else:
        yield


@contextmanager
def _diverted(descriptor: int, target: int) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    flush = ctypes.CDLL(None).fflush
    with _process:
        flush(None)
        kept = os.dup(descriptor)
        os.dup2(target, descriptor)
        try:
            yield
        finally:
            flush(None)
            os.dup2(kept, descriptor)
            os.close(kept)
