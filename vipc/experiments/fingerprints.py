"""What decides a row's numbers, as a short key. A stored run is reused only under the same key."""

import ast
import hashlib
import inspect
import json
import os
import platform
import sys
import sysconfig
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import machinery, metadata, util
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import vipc
from vipc.controllers import registry
from vipc.descriptions import map_files
from vipc.envs.imperfections import KINDS
from vipc.experiments import environments
from vipc.experiments.cases import Case
from vipc.plugins import installed

LIBRARIES = ("numpy", "scipy", "numba", "gymnasium", "pybullet")
OPAQUE = "python-object"  # the key of a table that stands for a value which no file can hold
_PACKAGE = Path(vipc.__file__).parent
_as_imported: dict[Path, str] = {}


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


def fingerprints(cases: Sequence[Case]) -> list[str]:
    """A case that holds a Python object gets a new key every time: nothing shows whether it changed."""
    content, code = cache(_content), cache(_code)
    common = json.dumps(versions(), sort_keys=True)
    keys = []
    for case in cases:
        env, controller = storable(case.scenario.env), storable(case.controller)
        parts = [
            env,
            storable(case.scenario.arguments),
            case.scenario.start,
            controller,
            storable(case.settings),
        ]
        text = json.dumps(map_files(parts, content), sort_keys=True)
        if OPAQUE in text:
            text = uuid.uuid4().hex
        else:
            text += code(env, environments.ENTRY_POINTS) + code(controller, registry.ENTRY_POINTS)
        keys.append(_digest((common + text).encode()))
    return keys


def _content(path: str | Path) -> str:
    return _digest(Path(path).read_bytes()) if os.path.isfile(path) else ""


def _code(name: str, group: str) -> str:
    """A plug-in's file, the user's other modules that it imports, and the files that these name."""
    if name in registry.BUILT_IN or name in environments.BUILT_IN:
        return ""
    extra = ""
    if spec := gym.registry.get(name):
        point, extra = spec.entry_point, repr(spec.kwargs)
        name = point if isinstance(point, str) else f"{getattr(inspect.getmodule(point), '__name__', '')}:"
    source = installed(group).get(name, name).rpartition(":")[0]
    files = (
        [Path(source).resolve()]
        if source.endswith(".py")
        else _module_files(source, [*sys.path, os.getcwd()])
    )
    if source == "__main__" or not files:
        return uuid.uuid4().hex
    digests = []
    for path in files:  # grows as it is read
        digests.append(_content(path))
        files += [each for each in dict.fromkeys(_used_by(path)) if each not in files]
    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    for path, digest in zip(files, digests, strict=True):
        # Python keeps running a module as it first imported it, whatever its file says now.
        reloads = source.endswith(".py") and path == files[0]
        if not reloads and _as_imported.setdefault(path, digest) != digest and str(path) in loaded:
            return uuid.uuid4().hex
    return extra + "".join(digests)


def _module_files(name: str, search: Sequence[str]) -> list[Path]:
    """The files that importing a module runs, found without running them."""
    files = []
    for depth, part in enumerate(filter(None, name.split("."))):
        spec = machinery.PathFinder.find_spec(part, search)
        with suppress(ValueError):
            spec = spec or (None if depth else util.find_spec(part))  # an editable install is not on the path
        if spec is None:
            break
        files += [Path(spec.origin)] if spec.origin and spec.has_location else []
        location = Path(spec.origin).parent if spec.origin and spec.origin.endswith("__init__.py") else None
        search = [str(location)] if location else [os.path.join(each, part) for each in search]
    return files


def _used_by(path: Path) -> list[Path]:
    try:
        tree = ast.parse(path.read_bytes() if path.suffix == ".py" else "")
    except (OSError, SyntaxError, ValueError):  # loading it will say what is wrong
        return []
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found += [each for each in (Path(node.value), path.parent / node.value) if os.path.isfile(each)]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            base, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            search = [str(path.parents[level - 1])] if level else [str(path.parent), *sys.path]
            for alias in node.names:
                files = _module_files(f"{base}.{alias.name}".lstrip("."), search)
                found += [each for each in files if not _is_library(each, path)]
    return found


def _is_library(path: Path, importer: Path) -> bool:
    """Installed code counts only inside the plug-in's own package."""
    roots = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib", "stdlib")]
    root = next((each for each in roots if path.is_relative_to(each)), None)
    return path.is_relative_to(_PACKAGE) or bool(
        root and not importer.is_relative_to(root / path.relative_to(root).parts[0])
    )
