"""A receipt lists what a row's plug-ins read, so that a later command can tell if it has changed."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vipc.experiments.sources import Sources
from vipc.files import relative
from vipc.reads.states import UNKNOWN, Read, state_of

Receipt = dict[str, Any]
_PATHS = ("source", "file", "folder", "existence")


def receipt(reads: Sequence[tuple[Read, str]], sources: Sources, folder: Path) -> Receipt:
    """Paths start at `folder`. One digest stands for all states, so that no variable's value is stored."""
    folder = folder.resolve()
    listed = sorted(
        (kind, relative(name, folder) if kind in _PATHS else name, state) for (kind, name), state in reads
    )
    # From another place, the same code may compute other paths.
    reads_data = any(read.kind != "source" for read, _ in reads)
    places = [relative(each, folder) for each in (os.getcwd(), *sources.files)] * reads_data
    known = all(state != UNKNOWN for _, state in reads)
    digest = hashlib.sha256(ascii((listed, places)).encode()).hexdigest()[:20] if known else UNKNOWN
    return {"of": [f"{kind}:{name}" for kind, name, _ in listed], "digest": digest}


def still_holds(stored: Mapping[str, Any] | None, sources: Sources, folder: Path) -> bool:
    if not sources.files:
        return True
    if not stored or stored["digest"] == UNKNOWN:
        return False
    reads = [
        Read(kind, os.path.normpath(folder.resolve() / name) if kind in _PATHS else name)
        for kind, _, name in (text.partition(":") for text in stored["of"])
    ]
    return receipt([(read, state_of(read)) for read in reads], sources, folder) == stored
