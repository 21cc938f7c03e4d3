"""Settings files, such as those in `controllers/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from vipc.controllers.settings import plain
from vipc.descriptions import FORMAT, beside, map_files, match_keys, naming, read_description
from vipc.errors import InputError
from vipc.files import relative

KEYS = ("controller", "settings", "tuning")
UNNAMED = "<unnamed>"  # in the place of the module of a declaration that is no module's global
NONE = {"kind": "none"}  # TOML has no such value


def read_settings(path: str | Path) -> tuple[str, dict[str, Any]]:
    """The controller's name and its settings. The table `tuning` only says where they came from."""
    with naming(path):
        contents = match_keys(beside(Path(path).parent, read_description(path)), KEYS, "key")
    name, settings = contents.get("controller"), contents.get("settings", {})
    if not isinstance(name, str) or name.lower().endswith(".toml") or not isinstance(settings, dict):
        raise InputError(
            f'{path} needs a line such as controller = "reactive", and may have a table [settings].'
        )
    return name, _swapped(settings, NONE, None)


def _swapped(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, type(old)) and value == old:
        return new
    if isinstance(value, dict):
        return {key: _swapped(each, old, new) for key, each in value.items()}
    return [_swapped(each, old, new) for each in value] if isinstance(value, list | tuple) else value


def settings_text(
    name: str, settings: Mapping[str, Any], tuning: Mapping[str, Any] | None = None, folder: Path = Path()
) -> str:
    """Paths, such as a plug-in's, become relative to the `folder` that the file is meant for."""
    contents = {"format": FORMAT, "controller": name, "settings": _swapped(plain(settings), None, NONE)}
    contents = map_files(contents, lambda path: relative(path, folder))
    try:
        return tomli_w.dumps(contents | ({"tuning": plain(tuning)} if tuning else {}))
    except TypeError as error:
        raise InputError(f"A settings file holds numbers, lists and text, not functions: {error}.") from None


def save_controller(controller: Any, path: str | Path) -> None:
    """Write a controller's given settings, and what it has learned, for `make_controller` to load."""
    if not hasattr(controller, "given"):
        raise InputError(f"Only a controller from make_controller or tune can be saved, got {controller!r}.")
    if str(controller.name).startswith(UNNAMED):
        raise InputError(
            "A settings file names its controller, and this free energy has no name. Assign it to a name at "
            f"the top level of a file, and make the controller from that. "
            f"Its settings are {plain(controller.given)}."
        )
    settings, learned = controller.given, getattr(controller, "learned", {})
    if learned:  # in the units that they were learned in
        settings = getattr(controller, "units", {}) | settings | learned
    summary = controller.tuning.summary() if hasattr(controller, "tuning") else None
    Path(path).write_text(
        settings_text(controller.name, settings, summary, Path(path).parent), encoding="utf-8"
    )
