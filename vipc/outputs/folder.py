"""A folder for results. It has one writer at a time, and no file in it is ever lost or left half written."""

import hashlib
import itertools
import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from vipc.errors import InputError

LOCK, LEDGER = ".vipc-lock", ".vipc-files"  # the ledger lists the files that vipc wrote, one to a line
UNLISTED = "*"  # in a ledger: the folder is older than it, so any file with a name that we write is ours
_SIGNATURES = {  # by which a folder without a ledger is known as ours
    "experiment.json": b'{\n "format": 1,\n "name": ',
    "runs.jsonl": b'{"key": "',
    "report.html": b"<style>\nbody { font: 15px/1.45 system-ui",
}

log = logging.getLogger("vipc")


class _Held(threading.local):
    def __init__(self) -> None:
        self.folders: set[Path] = set()


_held = _Held()


def file_name(text: str) -> str:
    """Safe on every system, and different for different texts."""
    safe = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:100]
    return (
        safe if safe == text else f"{safe}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}".lstrip("-")
    )


@contextmanager
def writing(path: str | Path | None) -> Iterator[None]:
    """Be the only writer of a folder, if one is given. The system ends the lock if the process dies."""
    if path is None or (place := Path(path).resolve()) in _held.folders:
        yield
        return
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(Folder(path).path / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another command is writing to {path}. Wait for it, or choose another folder."
        ) from None
    with lock:
        _held.folders.add(place)
        try:
            yield
        finally:
            _held.folders.remove(place)


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot use {path} as a folder: {error.strerror}. Choose another.") from None

    def written(self) -> set[str]:
        """The names in the ledger."""
        if (self.path / LEDGER).exists():
            return set((self.path / LEDGER).read_text(encoding="utf-8").splitlines())
        for name, signature in _SIGNATURES.items():
            if (self.path / name).is_file() and signature in (self.path / name).read_bytes():
                return {UNLISTED}
        return set()

    def check_free(self, names: Iterable[str]) -> None:
        """Refuse if a file that we did not write has one of these names."""
        present = {name for name in names if (self.path / name).exists()}
        written = self.written() if present else set()
        if (foreign := present - written) and UNLISTED not in written:
            raise InputError(
                f"{self.path / min(foreign)} was not written by vipc, and is in the way. "
                "Move it, or choose another folder."
            )

    def claim(self, names: Iterable[str]) -> None:
        """Enter files that are about to be written in the ledger."""
        names = list(names)
        self.check_free(names)
        lines = [] if (self.path / LEDGER).exists() else list(self.written())
        with (self.path / LEDGER).open("a", encoding="utf-8") as ledger:
            ledger.writelines(f"{name}\n" for name in (*lines, *names))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Files of ours that exist with other contents are set aside first."""
        with writing(self.path):
            changed = self._changed(files)
            self.claim(changed)
            self._put(changed)

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Like `write`, for files that the caller knows to be ours."""
        self._put(self._changed(files))

    def _changed(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        return {
            name: data
            for name, data in files.items()
            if not (self.path / name).is_file() or (self.path / name).read_bytes() != data
        }

    def _put(self, changed: Mapping[str, bytes]) -> None:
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
