"""Sharing the cores, and keeping threads out of each other's way."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from gymnasium import Env
from threadpoolctl import ThreadpoolController

from vipc.controllers.policy import is_controller
from vipc.controllers.translated import untranslated
from vipc.sharing import Shared

P = ParamSpec("P")
T = TypeVar("T")

_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_handing_out = threading.Lock()


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """Threads that pass the same environment or controller take turns, as each has the state of one run."""

    @wraps(function)
    def in_turn(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = [getattr(each, "unwrapped", untranslated(each)) for each in (*arguments, *keywords.values())]
        stateful = sorted({id(each) for each in given if isinstance(each, Env) or is_controller(each)})
        with _handing_out:
            locks = [_locks.setdefault(identity, threading.RLock()) for identity in stateful]
        with ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            return function(*arguments, **keywords)

    return in_turn


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
    """Compiled steps release the GIL. Threads, unlike OpenMP, leave the process safe to fork."""
    if min(cores(), len(items)) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, items))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@Shared
@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS threads gain nothing on small matrices, spin on cores that we need, and change the rounding."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield
