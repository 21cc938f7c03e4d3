"""The source files behind a plug-in, found without running it."""

import ast
import inspect
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import machinery, util
from pathlib import Path
from typing import Any, NamedTuple

from vipc.controllers import registry
from vipc.experiments import environments
from vipc.experiments.cases import Case
from vipc.plugins import installed
from vipc.reads.libraries import OBSERVABLE, installed_package


class Sources(NamedTuple):
    """`named` are the files whose names stand in the source. `unseen` may read without our knowing."""

    files: tuple[Path, ...] = ()
    named: tuple[Path, ...] = ()
    unseen: tuple[str, ...] = ()


def sources_of(cases: Sequence[Case]) -> list[Sources]:
    """Of each case's environment and controller together."""
    known: dict[tuple[Any, ...], Sources] = {}
    found = []
    for case in cases:
        names = tuple(
            each if isinstance(each, str) else None for each in (case.scenario.env, case.controller)
        )
        if names not in known:
            parts = map(_plug_in, names, (environments.ENTRY_POINTS, registry.ENTRY_POINTS))
            known[names] = Sources(*(env + controller for env, controller in zip(*parts, strict=True)))
        found.append(known[names])
    return found


def _plug_in(name: str | None, group: str) -> Sources:
    """A plug-in's file, and the user's other modules that it imports."""
    if name is None or name in registry.BUILT_IN or name in environments.BUILT_IN:
        return Sources()
    modules = [installed(group).get(name, name).rpartition(":")[0]]
    if group == environments.ENTRY_POINTS and (spec := environments.spec_of(name)):
        modules += map(
            _module_of, [spec.entry_point, *(each.entry_point for each in spec.additional_wrappers)]
        )
    files, named, unseen = list[Path](), list[Path](), list[str]()
    for module in filter(None, modules):
        if module.partition(".")[0] != "vipc" and not module.startswith("gymnasium."):
            own = (
                [Path(module).resolve()]
                if module.endswith(".py")
                else _module_files(module, [*sys.path, os.getcwd()])
            )
            files += own
            unseen += ["your script"] * (module == "__main__" or not own)
    for path in files:  # grows as it is read
        used = _used_by(path)
        files += [each for each in dict.fromkeys(used.files) if each not in files]
        named += used.named
        unseen += used.unseen
    return Sources(tuple(files), tuple(named), tuple(dict.fromkeys(unseen)))


def _module_of(point: Any) -> str:
    return (
        point.rpartition(":")[0]
        if isinstance(point, str)
        else getattr(inspect.getmodule(point), "__name__", "__main__")
    )


def _module_files(name: str, search: Sequence[str]) -> list[Path]:
    """The files that importing a module runs."""
    files = []
    for depth, part in enumerate(filter(None, name.split("."))):
        spec = machinery.PathFinder.find_spec(part, search)
        with suppress(ValueError):
            spec = spec or (None if depth else util.find_spec(part))  # an editable install is not on the path
        if spec is None:
            break
        files += [Path(spec.origin).resolve()] if spec.origin and spec.has_location else []
        location = Path(spec.origin).parent if spec.origin and spec.origin.endswith("__init__.py") else None
        search = [str(location)] if location else [os.path.join(each, part) for each in search]
    return files


def _used_by(path: Path) -> Sources:
    if path.suffix != ".py":
        return Sources(unseen=(path.name,))
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # loading it will say what is wrong
        return Sources()
    files, named, unseen = [], [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            named += [each for each in (Path(node.value), path.parent / node.value) if os.path.isfile(each)]
        elif isinstance(node, ast.Name) and node.id == "__import__":
            unseen.append(node.id)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            base, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            search = [str(path.parents[level - 1])] if level else [str(path.parent), *sys.path]
            for name in (f"{base}.{alias.name}".lstrip(".") for alias in node.names):
                found, top = _module_files(name, search), name.partition(".")[0]
                own = [each for each in found if installed_package(each) in (None, installed_package(path))]
                files += own
                unseen += [top] * (not (own or level or top in OBSERVABLE))
    return Sources(tuple(files), tuple(named), tuple(unseen))
