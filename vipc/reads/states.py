"""Things that can be read, and their present states."""

import hashlib
import os
import stat
import time
from functools import cache
from typing import NamedTuple

UNKNOWN = "unknown"  # the state of what may have changed without our seeing it


class Read(NamedTuple):
    kind: str  # "source", "file", "folder", "existence", "variable" or "outside"
    name: str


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
