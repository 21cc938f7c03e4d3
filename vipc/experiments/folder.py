"""A folder for results, in which no file is ever lost or left half written."""

import hashlib
import itertools
import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from vipc.errors import InputError

log = logging.getLogger("vipc")


def file_name(text: str) -> str:
    """Safe on every system, and different for different texts."""
    safe = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:100]
    return (
        safe if safe == text else f"{safe}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}".lstrip("-")
    )


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot use {path} as a folder: {error.strerror}. Choose another.") from None

    def write(self, files: Mapping[str, bytes]) -> None:
        """Files that exist with other contents are set aside first."""
        changed = {
            name: data
            for name, data in files.items()
            if not (self.path / name).is_file() or (self.path / name).read_bytes() != data
        }
        self.set_aside(changed)
        for name, data in changed.items():
            path = self.path / name
            path.parent.mkdir(exist_ok=True)
            partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
            try:
                partial.write_bytes(data)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def set_aside(self, names: Iterable[str]) -> Path | None:
        """Move those that exist to a new folder `earlier/N`, say so, and return that folder."""
        present = [name for name in names if (self.path / name).exists()]
        if not present:
            return None
        places = (self.path / "earlier" / str(number) for number in itertools.count(1))
        place = next(each for each in places if not each.exists())
        for name in present:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(place / name)
        log.warning("Earlier results were moved to %s.", place)
        return place
