"""The options that commands share."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from vipc.errors import InputError


class FormatName(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


Env = Annotated[
    list[str] | None,
    Option(
        "--env",
        metavar="NAME_OR_FILE",
        help="mass-spring-damper (the default), panda, iiwa, a TOML description, a URDF, a Gymnasium id "
        "or a plug-in. Repeat for several.",
    ),
]
Controllers = Annotated[
    list[str] | None,
    Option("--controllers", "--controller", metavar="A,B", help="Names, settings files or plug-ins."),
]
References = Annotated[
    list[str] | None,
    Option("--reference", metavar="R", help="Such as 'sin(0.3t)', or a CSV file. Repeat for several."),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Such as mass=2, nominal.mass=1 or reactive.tau=0.5; `vipc list` has the keys. Repeat for several.",
    ),
]
Seeds = Annotated[int, Option("--seeds", metavar="N", help="Runs per row, each with other noise.")]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, help="The first seed.")]
Start = Annotated[float, Option("--start", metavar="SECONDS", help="Score from this time on.")]
Budget = Annotated[int | None, Option("--budget", metavar="N", help="Evaluations per tuned controller.")]
Jobs = Annotated[int, Option("--jobs", metavar="N", help="Processes to run in; -1 is one per core.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
Out = Annotated[Path | None, Option("--out", metavar="DIR", help="Save tables, plots and a report here.")]
Format = Annotated[FormatName, Option("--format", case_sensitive=False, help="Of standard output.")]
PerJoint = Annotated[bool, Option("--per-joint", help="Give each joint its own row.")]
Animate = Annotated[bool, Option("--animate", help="Save a GIF of each row with the results.")]


def assignments(texts: Sequence[str] | None) -> dict[str, Any]:
    """A value is read as TOML, where a list may go without its brackets. Anything else is text."""
    values = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"--set takes KEY=VALUE, such as mass=2, got {text!r}.")
        values[key] = _value(value)
    return values


def _value(text: str) -> Any:
    def toml(spelled: str) -> Any:
        return tomllib.loads(f"value = {spelled}")["value"]

    # The last two take .5 and True, which TOML spells 0.5 and true.
    for read, spelled in ((toml, text), (toml, f"[{text}]"), (float, text), (toml, text.lower())):
        with suppress(ValueError, RecursionError):
            return read(spelled)
    return text
