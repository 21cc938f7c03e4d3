"""Finding users' code: `module:name`, `file.py:name`, or an entry point of an installed package."""

import hashlib
import os
import pkgutil
import sys
from functools import cache
from importlib import machinery, metadata, util
from pathlib import Path
from typing import Any, NoReturn

from vipc.errors import InputError


@cache
def installed(group: str) -> dict[str, str]:
    """The `module:name` behind each entry point of a group."""
    return {point.name: point.value for point in metadata.entry_points(group=group)}


def load_plugin(name: str, group: str) -> Any:
    target = installed(group).get(name, name) if ":" not in name else name
    source, _, attribute = target.rpartition(":")
    if not source.endswith(".py") and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # which `python -m` does, and the `vipc` command does not
    try:
        return (
            getattr(_load_file(Path(source)), attribute)
            if source.endswith(".py")
            else pkgutil.resolve_name(target)
        )
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"Cannot load the plug-in {name!r}: {type(error).__name__}: {error}. "
            "Write module:name for an installed module, or file.py:name."
        ) from error


class _SourceOnly(machinery.SourceFileLoader):
    """Cached bytecode is trusted by size and time, which miss a small edit within the same second."""

    def path_stats(self, path: str) -> NoReturn:
        raise OSError


def _load_file(path: Path) -> Any:
    """Import a file under a name that changes with its text, so that an edit is never missed."""
    source = path.read_bytes()
    name = f"vipc_plugin_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, path, loader=_SourceOnly(name, str(path)))
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = util.module_from_spec(spec)
        if (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)  # as for a script, so that it can import the files beside it
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
