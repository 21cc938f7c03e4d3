"""What users' plug-ins have read in this process: files, folders and environment variables.

Python's audit events tell of each file and folder. A read counts for every source file of a plug-in that is
on the stack, and for as long as the process lives, because a module may keep what it has read.
"""

import hashlib
import importlib
import os
import site
import stat
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from vipc.sharing import Shared

UNKNOWN = "unknown"  # the state of what may have changed without our seeing it
# Libraries whose versions are in every key, and whose reads go through Python, where they can be seen.
OBSERVABLE = {"vipc", "numpy", "scipy", "numba", "gymnasium", "control"} | sys.stdlib_module_names - {
    *("ctypes", "dbm", "importlib", "multiprocessing", "pkgutil", "runpy", "shelve", "sqlite3")
}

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
_HOUSEKEEPING = (
    *(
        "importlib._bootstrap",
        "_frozen_importlib",
        "importlib.metadata",
        "linecache",
        "tempfile",
        "sysconfig",
    ),
    *("numba", "llvmlite", "threadpoolctl", "matplotlib", "vipc.numerics", "vipc.envs.bullet"),
    *("vipc.plugins", "vipc.reads"),
)
_EXISTENCE_TESTS = [
    *((os.path, name) for name in ("exists", "lexists", "isfile", "isdir")),
    *((Path, name) for name in ("exists", "is_file", "is_dir")),
]


class Read(NamedTuple):
    kind: str  # "source", "file", "folder", "existence", "variable" or "outside"
    name: str


_seen: dict[str, dict[Read, str]] = {}  # by source file: each read, and the state that it last found
_imported: set[str] = set()  # those of the source files whose modules are still loaded
_loading = threading.local()


def state_of(read: Read) -> str:
    kind, name = read
    if kind == "outside":
        return UNKNOWN
    if kind == "variable":
        return _digest(repr(os.environ.get(name) if name else sorted(os.environ.items())))
    try:
        if kind == "existence":
            return str(stat.S_IFMT(os.stat(name).st_mode))
        if kind == "folder":  # with times, by which the newest of several files may be chosen
            with os.scandir(name) as entries:
                return _digest(repr(sorted((each.name, each.stat().st_mtime_ns) for each in entries)))
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):  # a device or a pipe
            return UNKNOWN
        # Its times vouch for a file only once the clock has moved on from them.
        settled = time.time() - max(status.st_mtime, status.st_ctime) > 2
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return (_kept_digest if settled else _file_digest)(name, stamp)
    except (OSError, ValueError):
        return "missing"


def _file_digest(name: str, _stamp: object) -> str:
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_kept_digest = cache(_file_digest)


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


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
    return {name: _real(file) for name, file in files.items() if isinstance(file, str)}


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
        if getattr(arguments[0], "co_name", "") == "<module>" and not arguments[0].co_filename.startswith(
            "<"
        ):
            _register(arguments[0].co_filename)
    elif kind == "class":  # of a pickled object, whose module may have been imported long ago
        module = sys.modules.get(arguments[0])
        if (top := arguments[0].partition(".")[0]) not in OBSERVABLE and _owners():
            file = getattr(module, "__file__", None) if module else getattr(find_spec(top), "origin", None)
            if module or (file and installed_package(Path(_real(file)))):
                _note_module(file or "")
    elif not (event == "open" and arguments[2] & os.O_WRONLY):
        _note(kind, event if kind == "outside" else arguments[0] or ".")


def _register(filename: str) -> None:
    package = getattr(_loading, "package", None)
    if package is None and not _owners():
        return
    if installed_package(Path(source := _real(filename))) in (None, package or None):
        _seen[source] = {Read("source", source): state_of(Read("source", source))}
        _imported.add(source)
        _note_module(source)


def _note_module(file: str) -> None:
    """That the plug-ins on the stack use a module which their source need not name."""
    library = installed_package(Path(_real(file)))
    is_own = file and (library is None or _real(file) in _imported)
    read = Read("source", _real(file)) if is_own else Read("outside", library or "a pickled class")
    for owner in _owners():
        _seen[owner].setdefault(read, _seen.get(read.name, {}).get(read, UNKNOWN))


def _note(kind: str, name: Any) -> None:
    if not isinstance(name, str | bytes | os.PathLike):
        return
    owners: list[str] = []
    for frame in _stack(3):
        module = frame.f_globals.get("__name__")
        if not owners and isinstance(module, str) and module.startswith(_HOUSEKEEPING):
            if frame.f_code.co_name != "noted":
                return
        elif (source := _real(frame.f_code.co_filename)) in _seen:
            owners.append(source)
    if owners:
        read = Read(
            kind, os.fsdecode(name) if kind in ("variable", "outside") else os.path.abspath(os.fsdecode(name))
        )
        state = state_of(read)
        for source in owners:
            _seen[source][read] = state


def _owners() -> set[str]:
    """The plug-ins' source files that are on the stack."""
    return {_real(frame.f_code.co_filename) for frame in _stack(1)} & _seen.keys()


def _stack(skipped: int) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(skipped - 1):
        frame = frame and frame.f_back
    while frame:
        yield frame
        frame = frame.f_back


_real = cache(os.path.realpath)


def installed_package(path: Path) -> str | None:
    """The name of the library that a file is part of, or None if it is the user's own."""
    for root in _library_folders():
        if path.is_relative_to(root):
            return path.relative_to(root).parts[0].partition(".")[0]
    return "vipc" if path.is_relative_to(Path(_real(__file__)).parent) else None


@cache
def _library_folders() -> list[Path]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return [Path(_real(folder)) for folder in folders]
