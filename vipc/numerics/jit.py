"""How vipc compiles: one decorator, one disk cache, and dispatch on the type of a kernel's data.

A kernel's data is a `NamedTuple` of arrays that Python owns. Kernels allocate nothing, which
lets Numba leave out reference counting, and they check no bounds, so callers check shapes.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event, types
from numba.experimental import structref
from numba.extending import overload
from platformdirs import user_cache_path

from vipc.numerics.cache import SafeCache

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy"}


def _cache_folder() -> str:
    """Numba notices a change only in a kernel's own file, so name the folder after all such files."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if re.search(rb"@(kernel|internal|inlined|intrinsic)", source):
            digest.update(source)
    return str(Path(numba.config.CACHE_DIR or user_cache_path("vipc")) / digest.hexdigest()[:16])


_CACHE = _cache_folder()


def _compile(function: F, **options: Any) -> F:
    compiled = numba.njit(no_cfunc_wrapper=True, **options)(function)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE
    try:
        compiled._cache = SafeCache(function)
    except RuntimeError:  # no folder is writable: compile in each process
        pass
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and keep the result on disk."""
    return _compile(function, nogil=True, **OPTIONS)


def internal(function: F) -> F:
    """A kernel that only kernels call. Without the code that converts Python's arguments,
    it compiles much faster.
    """
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def inlined(function: F) -> F:
    """An internal kernel that becomes part of its caller, so that sizes known there unroll its loops."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)(function)


def sized(size: int, fixed: bool) -> int | tuple[int, ...]:
    """A size for `size_of`. A fixed one is the length of a tuple, which Numba knows when it compiles."""
    return (0,) * size if fixed else size


def size_of(size: Any) -> int:
    return size if isinstance(size, int) else len(size)


@overload(size_of, jit_options=OPTIONS | {"forceinline": True})
def _size_of(size):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambdas
    return (lambda size: size) if isinstance(size, types.Integer) else (lambda size: len(size))


def entry(function: F) -> F:
    """A kernel that may read `handle.data`. It keeps the GIL: its calls are too short to gain by it."""
    return _compile(function, _nrt=True, error_model="numpy")


_implementations: dict[Any, dict[type, Any]] = {}


def generic(declaration: F) -> F:
    """Declare a function for kernels that is chosen by the class of its first argument."""
    choices = _implementations[declaration] = {}

    @overload(declaration, jit_options=OPTIONS | {"forceinline": True}, strict=False)
    def choose(*arguments: Any) -> Any:
        return choices[arguments[0].instance_class].py_func

    return declaration


def implements(declaration: Callable[..., Any], data: type) -> Callable[[F], F]:
    """Make a kernel the version of a `generic` function for one class of data."""

    def register(function: F) -> F:
        _implementations[declaration][data] = function
        return function

    return register


@structref.register
class _HandleType(types.StructRef):
    pass


class Handle(structref.StructRefProxy):
    """A kernel's data, converted once. Converting its arrays on every call costs microseconds."""


structref.define_proxy(Handle, _HandleType, ["data"])


@entry
def handle_of(data: Any) -> Any:
    return Handle(data)


def bind(function: Any, *arguments: Any) -> Callable[..., Any]:
    """The machine code of a kernel for these argument types. It skips Numba's type check."""
    return function.compile(tuple(numba.typeof(argument) for argument in arguments))


class _Notice(event.Listener):
    """Explains the pause when compiling starts, once per process."""

    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and str(started.data["dispatcher"].py_func.__module__).startswith("vipc."):
            self.shown = True
            print("vipc: compiling on first use; later runs start at once.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
