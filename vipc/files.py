"""Users' files: their paths, and their contents or why those cannot be read."""

import os
import reprlib
from typing import Any

from vipc.errors import InputError


def relative(path: Any, start: Any) -> str:
    """With forward slashes, for every system. No relative path leads to another drive of Windows."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)
    return found.replace(os.path.sep, "/")


def read_bytes(kind: str, path: Any, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes. `kind` names it in errors."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The {kind} must be given as the path of a file, got {reprlib.repr(path)}.")
    try:
        size = os.path.getsize(path)
        if size <= limit:
            with open(path, "rb") as file:
                return file.read(limit)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the {kind} {path}: {getattr(error, 'strerror', error)}.") from None
    raise InputError(f"The {kind} {path} has {size:,} bytes; at most {limit:,} are allowed. Make it smaller.")
