"""Finding users' code: `module:name`, `file.py:name`, or an entry point of an installed package."""

import hashlib
import pkgutil
import sys
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from vipc.errors import InputError


@cache
def installed(group: str) -> dict[str, str]:
    """The `module:name` behind each entry point of a group."""
    return {point.name: point.value for point in metadata.entry_points(group=group)}


def load_plugin(name: str, group: str) -> Any:
    target = installed(group).get(name, name) if ":" not in name else name
    source, _, attribute = target.rpartition(":")
    try:
        return (
            getattr(_load_file(Path(source)), attribute)
            if source.endswith(".py")
            else pkgutil.resolve_name(target)
        )
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot load the plug-in {name!r}: {error}. Write module:name for an installed module, or file.py:name."
        ) from error


def _load_file(path: Path) -> Any:
    """Import a file under a name that changes with its text, so that an edit is never missed."""
    source = path.read_bytes()
    name = f"vipc_plugin_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module = util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
