"""Settings files, such as those in `controllers/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from vipc.controllers.settings import plain
from vipc.descriptions import FORMAT, read_description
from vipc.errors import InputError, unknown

KEYS = ("controller", "settings", "tuning")


def read_settings(path: str | Path) -> tuple[str, dict[str, Any]]:
    """The controller's name and its settings. The table `tuning` only says where they came from."""
    contents = read_description(path)
    for key in contents.keys() - set(KEYS):
        raise unknown(f"key in {path}:", key, KEYS)
    name, settings = contents.get("controller"), contents.get("settings", {})
    if not isinstance(name, str) or name.lower().endswith(".toml") or not isinstance(settings, dict):
        raise InputError(
            f'{path} needs a line such as controller = "reactive", and may have a table [settings].'
        )
    file, separator, factory = name.rpartition(":")
    return (f"{Path(path).parent / file}:{factory}" if separator and file.endswith(".py") else name), settings


def settings_text(name: str, settings: Mapping[str, Any], tuning: Mapping[str, Any] | None = None) -> str:
    contents = {"format": FORMAT, "controller": name, "settings": plain(settings)}
    try:
        return tomli_w.dumps(contents | ({"tuning": plain(tuning)} if tuning else {}))
    except TypeError as error:
        raise InputError(f"A settings file holds numbers, lists and text, not functions: {error}.") from None


def save_controller(controller: Any, path: str | Path) -> None:
    """Write the settings that a controller was given, and what it has learned, for `make_controller` to load."""
    if not hasattr(controller, "given"):
        raise InputError(f"Only a controller from make_controller or tune can be saved, got {controller!r}.")
    settings = controller.given | getattr(controller, "learned", {})
    summary = controller.tuning.summary() if hasattr(controller, "tuning") else None
    Path(path).write_text(settings_text(controller.name, settings, summary), encoding="utf-8")
