"""The options that commands share."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from vipc.errors import InputError

if TYPE_CHECKING:
    from vipc.experiments.cases import Case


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
        help="Such as mass=2, nominal.mass=1 or reactive.tau=0.5; `vipc list` has the keys. Repeatable.",
    ),
]
Seeds = Annotated[int, Option("--seeds", metavar="N", min=1, help="Runs per row, each with other noise.")]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, help="The first seed.")]
Start = Annotated[float, Option("--start", metavar="SECONDS", help="Score from this time on.")]
Budget = Annotated[
    int | None, Option("--budget", metavar="N", min=1, help="Evaluations per tuned controller.")
]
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


def chosen_cases(
    envs: Sequence[str] | None,
    controllers: Sequence[str] | None,
    references: Sequence[str] | None,
    changes: Sequence[str] | None,
    start: float = 0.0,
) -> list["Case"]:
    """The rows that these options ask for. The paper's plant has the paper's references by default."""
    from vipc.experiments.combinations import cross
    from vipc.studies import paper

    names = [name.strip() for each in controllers or () for name in each.split(",") if name.strip()]
    settings, cases = assignments(changes), []
    for env in envs or [paper.PLANT]:
        rows = partial(cross, [env], names or [*paper.CONTROLLERS, "lqg"], settings=settings, start=start)
        found = rows(references or ())
        bare = found[0].scenario.env == paper.PLANT and "reference" not in found[0].scenario.arguments
        cases += rows(paper.REFERENCES) if bare else found
    return cases
