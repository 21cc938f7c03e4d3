"""Read a user's file, or say why it cannot be read."""

import os
import reprlib
from typing import Any

from vipc.errors import InputError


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
