"""What users' plug-ins have read in this process: files, folders and environment variables.

Python's audit events tell of each file and folder. A read counts for every source file of a plug-in that is
on the stack, and for as long as the process lives, because a module may keep what it has read.
"""

import importlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Any

from vipc.reads.libraries import OBSERVABLE, installed_package, real_path
from vipc.reads.states import UNKNOWN, Read, state_of
from vipc.sharing import Shared

_OUTSIDE = {
    "subprocess.Popen",
    "os.system",
    "os.posix_spawn",
    "socket.connect",
    "socket.bind",
    "builtins.input",
}
_EVENTS = {
    "open": "file",
    "os.listdir": "folder",
    "os.scandir": "folder",
    "exec": "source",
    "pickle.find_class": "class",
} | dict.fromkeys(_OUTSIDE, "outside")
# What these read for themselves has no bearing on a result.
_HOUSEKEEPING = re.compile(
    r"_frozen_importlib|importlib\.(_bootstrap|metadata)|linecache|tempfile|sysconfig"
    r"|casadi|llvmlite|threadpoolctl|matplotlib|vipc\.(numerics|envs\.physics|plugins|reads)"
)
_EXISTENCE_TESTS = [
    *((os.path, name) for name in ("exists", "lexists", "isfile", "isdir")),
    *((Path, name) for name in ("exists", "is_file", "is_dir")),
]


_seen: dict[str, dict[Read, str]] = {}  # by source file: each read, and the state that it last found
_imported: set[str] = set()  # those of the source files whose modules are still loaded
_loading = threading.local()


def reads_of(sources: Iterable[Path]) -> list[tuple[Read, str]]:
    """All that these files have read so far. Of a module that was imported unobserved, that is unknown."""
    names, found = list(map(str, sources)), set[tuple[Read, str]]()
    for name in names:  # grows as it is read
        reads = _seen.get(name, {}).copy()
        found |= reads.items()
        names += [read.name for read in reads if read.kind == "source" and read.name not in names]
    if unobserved := set(names) - _imported:
        loaded = unobserved & set(_loaded_files().values())
        found |= {(Read("outside", os.path.basename(each)), UNKNOWN) for each in loaded}
    return sorted(found)


def _loaded_files() -> dict[str, str]:
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    return {name: real_path(file) for name, file in files.items() if isinstance(file, str)}


def unload_if_changed() -> None:
    """After a change to a plug-in's modules or to what they have read, let all of them be imported afresh."""
    reads = {item for source in _imported for item in _seen[source].copy().items()}
    if any(state not in (UNKNOWN, state_of(read)) for read, state in reads):
        for name, file in _loaded_files().items():
            if file in _imported:
                del sys.modules[name]
        _imported.clear()
        importlib.invalidate_caches()


@contextmanager
def importing(package: str) -> Iterator[None]:
    """Observe the modules that get imported: the user's own, and those of one installed package."""
    _install_hook()
    outer, _loading.package = getattr(_loading, "package", None), package
    # Cached bytecode is trusted by size and time, which miss a small edit within the same second.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with observing():
            yield
    finally:
        sys.dont_write_bytecode = writes_none
        _loading.package = outer


@Shared
@contextmanager
def observing() -> Iterator[None]:
    """Also observe variables, and whether files exist. Python has no audit events for these."""

    class Environment(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            _note("variable", name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            _note("variable", "")
            return super().__iter__()

    with ExitStack() as stack:
        changes = [(owner, name, _noting(getattr(owner, name))) for owner, name in _EXISTENCE_TESTS]
        for owner, name, value in [*changes, (os.environ, "__class__", Environment)]:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _noting(test: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(test)
    def noted(*arguments: Any, **keywords: Any) -> bool:
        _note("existence", [*arguments, *keywords.values()][0])
        return test(*arguments, **keywords)

    return noted


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (kind := _EVENTS.get(event)) is None:
        return
    if kind == "source":
        code = arguments[0]
        if getattr(code, "co_name", "") == "<module>" and not code.co_filename.startswith("<"):
            _register(code.co_filename)
    elif kind == "class":  # of a pickled object, whose module may have been imported long ago
        module = sys.modules.get(arguments[0])
        if (top := arguments[0].partition(".")[0]) not in OBSERVABLE and _owners():
            file = getattr(module, "__file__", None) if module else getattr(find_spec(top), "origin", None)
            if module or (file and installed_package(Path(real_path(file)))):
                _note_module(file or "")
    elif not (event == "open" and arguments[2] & os.O_WRONLY):
        _note(kind, event if kind == "outside" else arguments[0] or ".")


def _register(filename: str) -> None:
    package = getattr(_loading, "package", None)
    if package is None and not _owners():
        return
    if installed_package(Path(source := real_path(filename))) in (None, package or None):
        _seen[source] = {Read("source", source): state_of(Read("source", source))}
        _imported.add(source)
        _note_module(source)


def _note_module(file: str) -> None:
    """That the plug-ins on the stack use a module which their source need not name."""
    library = installed_package(Path(real_path(file)))
    is_own = file and (library is None or real_path(file) in _imported)
    read = Read("source", real_path(file)) if is_own else Read("outside", library or "a pickled class")
    for owner in _owners():
        _seen[owner].setdefault(read, _seen.get(read.name, {}).get(read, UNKNOWN))


def _note(kind: str, name: Any) -> None:
    if not isinstance(name, str | bytes | os.PathLike):
        return
    owners: list[str] = []
    for frame in _stack(3):
        if (source := real_path(frame.f_code.co_filename)) in _seen:
            owners.append(source)
        elif (
            not owners
            and _HOUSEKEEPING.match(str(frame.f_globals.get("__name__")))
            and frame.f_code.co_name != "noted"
        ):
            return
    if owners:
        read = Read(
            kind, os.fsdecode(name) if kind in ("variable", "outside") else os.path.abspath(os.fsdecode(name))
        )
        state = state_of(read)
        for source in owners:
            _seen[source][read] = state


def _owners() -> set[str]:
    """The plug-ins' source files that are on the stack."""
    return {real_path(frame.f_code.co_filename) for frame in _stack(1)} & _seen.keys()


def _stack(skipped: int) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(skipped - 1):
        frame = frame and frame.f_back
    while frame:
        yield frame
        frame = frame.f_back
