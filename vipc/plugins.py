"""Finding users' code: `module:name`, `file.py:name`, or an entry point of an installed package."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, reduce
from importlib import import_module, machinery, metadata, util
from pathlib import Path
from typing import Any, NoReturn

from vipc.errors import InputError
from vipc.reads.observer import importing, unload_if_changed

_loading = threading.RLock()


@cache
def installed(group: str) -> dict[str, str]:
    """The `module:name` behind each entry point of a group."""
    return {point.name: point.value for point in metadata.entry_points(group=group)}


def load_plugin(name: str, group: str) -> Any:
    target = installed(group).get(name, name) if ":" not in name else name
    source, _, attribute = target.rpartition(":")
    with _naming_faults(name):
        return reduce(getattr, attribute.split("."), _import(source))


def load_module(source: str) -> Any:
    """`source` is a module's name or a file."""
    with _naming_faults(source):
        return _import(source)


def _import(source: str) -> Any:
    if source.partition(".")[0] == "vipc" and not source.endswith(".py"):
        return import_module(source)
    if not source.endswith(".py") and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # which `python -m` does, and the `vipc` command does not
    with _loading, importing(source.partition(".")[0]):
        unload_if_changed()
        return _load_file(Path(source).resolve()) if source.endswith(".py") else import_module(source)


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"Cannot load the plug-in {name!r}: {type(error).__name__}: {error}. "
            "Write module:name for an installed module, or file.py:name."
        ) from error


class _SourceOnly(machinery.SourceFileLoader):
    """Cached bytecode is trusted by size and time, which miss a small edit within the same second."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


def _load_file(path: Path) -> Any:
    """Import a file under a name that changes with its text."""
    source = path.read_bytes()
    name = f"vipc_plugin_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, path, loader=_SourceOnly(name, str(path)))
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = util.module_from_spec(spec)
        if (folder := str(path.parent)) not in sys.path:
            sys.path.append(folder)  # as for a script, so that it can import the files beside it
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
