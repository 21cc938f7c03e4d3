"""Sharing the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def in_threads(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
    """Kernels release the GIL. Threads, unlike OpenMP, leave the process safe to fork."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if min(cores, len(items)) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(function, items))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS threads gain nothing on small matrices, spin on cores that we need, and change the rounding."""
    return _thread_pools().limit(limits=1, user_api="blas")
