"""What decides a row's numbers, as a short key. A stored run is reused only under the same key."""

import hashlib
import json
import os
import platform
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import vipc
from vipc.descriptions import map_files
from vipc.envs.imperfections import KINDS
from vipc.experiments import environments
from vipc.experiments.cases import Case
from vipc.experiments.sources import Sources
from vipc.reads.states import Read, state_of

LIBRARIES = ("numpy", "scipy", "casadi", "llvmlite", "gymnasium", "pybullet", "python-flint", "control")
OPAQUE = "python-object"  # the key of a table that stands for a value which no file can hold
_PACKAGE = Path(vipc.__file__).parent


def storable(value: Any) -> Any:
    """Plain values for JSON. Of any other object, only a description is kept."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [storable(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind = next((name for name, each in KINDS.items() if type(value) is each), None)
    return {"kind": kind} | storable(asdict(value)) if kind else {OPAQUE: repr(value)}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


@cache
def versions() -> dict[str, str]:
    """Of everything that computes a run. "source" tells apart two edits of one vipc version."""
    outside = {"cli", "studies", "outputs"}
    files = [path for path in sorted(_PACKAGE.rglob("*.py")) if path.parent.name not in outside]
    found = {"vipc": vipc.__version__, "source": _digest(b"".join(path.read_bytes() for path in files))}
    found["python"] = platform.python_version()
    return found | {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}


def fingerprints(cases: Sequence[Case], sources: Sequence[Sources]) -> list[str]:
    """A case gets a new key every time if it holds a Python object, or its plug-ins read unobserved."""
    content = cache(lambda path: state_of(Read("file", os.fspath(path))))
    registered = cache(_registration)
    common = json.dumps(versions(), sort_keys=True)
    keys = []
    for case, code in zip(cases, sources, strict=True):
        scenario = case.scenario
        parts = [scenario.env, scenario.arguments, scenario.start, case.controller, case.settings]
        parts += registered(scenario.env) if isinstance(scenario.env, str) else []
        text = json.dumps(map_files(storable(parts), content), sort_keys=True)
        text += "".join(map(content, (*code.files, *code.named)))
        keys.append(_digest((uuid.uuid4().hex if OPAQUE in text or code.unseen else common + text).encode()))
    return keys


def successor(key: str) -> str:
    """The key of the same row once something that its plug-ins read has changed."""
    return _digest(f"{key} again".encode())


def _registration(env: str) -> list[Any]:
    """What a Gymnasium id adds to a scenario's own arguments."""
    if (spec := environments.spec_of(env)) is None:
        return []
    wrappers = [(each.name, each.kwargs) for each in spec.additional_wrappers]
    return [
        spec.kwargs,
        spec.max_episode_steps,
        wrappers,
        getattr(spec.entry_point, "__qualname__", spec.entry_point),
    ]
