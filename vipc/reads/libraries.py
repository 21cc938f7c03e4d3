"""Tell a user's own code from installed libraries, and those whose reads can be seen from the others."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

_READING_UNSEEN = {"ctypes", "dbm", "importlib", "multiprocessing", "pkgutil", "runpy", "shelve", "sqlite3"}
# Their versions are in every key, and their reads go through Python.
OBSERVABLE = {
    "vipc",
    "numpy",
    "scipy",
    "casadi",
    "llvmlite",
    "gymnasium",
    "control",
} | sys.stdlib_module_names - _READING_UNSEEN

real_path = cache(os.path.realpath)


def installed_package(path: Path) -> str | None:
    """The name of the library that a file is part of, or None if it is the user's own."""
    for root in _library_folders():
        if path.is_relative_to(root):
            return path.relative_to(root).parts[0].partition(".")[0]
    return "vipc" if path.is_relative_to(Path(real_path(__file__)).parents[1]) else None


@cache
def _library_folders() -> list[Path]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return [Path(real_path(folder)) for folder in folders]
