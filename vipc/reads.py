"""What users' plug-ins have read in this process: files, folders and environment variables.

Python's audit events tell of each file and folder. A read counts for every source file of a plug-in that is
on the stack, and for as long as the process lives, because a module may keep what it has read.
"""

import hashlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from vipc.sharing import Shared

UNKNOWN = "unknown"  # the state of what may have changed without our seeing it

_OUTSIDE = {
    "subprocess.Popen",
    "os.system",
    "os.posix_spawn",
    "socket.connect",
    "socket.bind",
    "builtins.input",
}
_EVENTS = {"open": "file", "os.listdir": "folder", "os.scandir": "folder", "exec": "source"} | dict.fromkeys(
    _OUTSIDE, "outside"
)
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
    kind: str  # "file", "folder", "existence", "variable" or "outside"
    name: str


_seen: dict[str, dict[Read, str]] = {}  # by source file: each read, and the state that it last found
_loading = threading.local()


def state_of(read: Read) -> str:
    kind, name = read
    if kind == "outside":
        return UNKNOWN
    if kind == "variable":
        return _digest(repr(os.environ.get(name) if name else sorted(os.environ.items())))
    try:
        if kind == "existence":
            return str(os.stat(name).st_mode >> 12)
        if kind == "folder":  # with times, by which the newest of several files may be chosen
            with os.scandir(name) as entries:
                return _digest(repr(sorted((each.name, each.stat().st_mtime_ns) for each in entries)))
        if os.stat(name).st_mode >> 12 != 8:  # a device or a pipe
            return UNKNOWN
        with open(name, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return "missing"


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def reads_of(sources: Iterable[Path]) -> list[tuple[Read, str]]:
    """All that these files have read so far. Of a module that was imported unobserved, that is unknown."""
    names, found = set(map(str, sources)), set[tuple[Read, str]]()
    for name in names:
        found |= _seen.get(name, {}).copy().items()
    if unobserved := names - _seen.keys():
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        loaded = unobserved & {_real(file) for file in files if isinstance(file, str)}
        found |= {(Read("outside", os.path.basename(each)), UNKNOWN) for each in loaded}
    return sorted(found)


def has_changed(source: Path) -> bool:
    """Whether a file that it has read is another one now."""
    return any(
        state not in (UNKNOWN, state_of(read)) for read, state in _seen.get(str(source), {}).copy().items()
    )


@contextmanager
def importing(package: str) -> Iterator[None]:
    """Observe the modules that get imported: the user's own, and those of one installed package."""
    _install_hook()
    outer, _loading.package = getattr(_loading, "package", None), package
    try:
        with observing():
            yield
    finally:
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
    elif not (event == "open" and arguments[2] & os.O_WRONLY):
        _note(kind, event if kind == "outside" else arguments[0] or ".")


def _register(filename: str) -> None:
    package = getattr(_loading, "package", None)
    if package is None and not any(_real(frame.f_code.co_filename) in _seen for frame in _stack(1)):
        return
    if installed_package(Path(source := _real(filename))) in (None, package or None):
        _seen[source] = {Read("file", source): state_of(Read("file", source))}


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
