"""Which columns of a log are the positions of which joints."""

import re
import reprlib
from collections.abc import Sequence
from typing import NamedTuple

from vipc.errors import InputError
from vipc.logs.log import Column, Log
from vipc.logs.units import words_of

_NOT_POSITION = re.compile(
    r"vel(ocity|ocities)?|speed|omega|rpm|rate|dq|qd|v[xyz]?|(x|q|theta)?dot|acc(el|elerations?)?"
    r"|effort|torque|tau|force|current|voltage|pwm|temp(erature)?|error"
)
_ANGLE = {"angle", "theta", "phi", "psi", "yaw", "pitch", "roll", "heading", "azimuth", "bearing"}


class Axis(NamedTuple):
    """What is known of a joint that a reference drives. Its `kind` is "angle", "length" or unknown."""

    name: str = ""
    kind: str = ""


def choose_columns(log: Log, axes: Sequence[Axis]) -> list[Column]:
    """By name if the header has every joint's, and else in order. One column may drive all joints."""
    named = [_by_name(log, axis.name, axes) for axis in axes]
    if axes and all(named):
        for axis, found in zip(axes, named, strict=True):
            if len(found) > 1:
                raise _choose(f"the joint {axis.name!r} may be any of {_shown(found)}")
        return [found[0] for found in named]
    columns = log.columns
    if len(columns) != len(axes) or any(axis.kind for axis in axes):
        columns = list(filter(_may_be_position, columns)) or columns
    if not columns:
        raise InputError("it has no column of numbers beside the time. Add one per joint.")
    for_all = len(log.columns) == 1
    if axes and len(columns) != len(axes) and not for_all:
        raise _choose(f"it has the columns {_shown(columns)}, and the reference needs {len(axes)}")
    for place, (axis, found) in enumerate(zip(axes, named, strict=True)):
        if found and (for_all or columns[place].place not in [each.place for each in found]):
            missing = [each.name for each, found in zip(axes, named, strict=True) if not found]
            raise _choose(f"it names the joint {axis.name!r}, and not {reprlib.repr(missing)}")
    return columns


def is_angle(log: Log, column: Column) -> bool:
    unit = log.unit(column)
    return unit.kind == "angle" if unit else bool(_ANGLE & set(words_of(column.name)))


def _by_name(log: Log, name: str, axes: Sequence[Axis]) -> list[Column]:
    """Of "wrist" and "wrist_roll", a column belongs to the longer name that it has."""
    longer = [each.name for each in axes if name and name in each.name and each.name != name]
    taken = {column.place for other in longer for column in log.named(other)}
    found = [column for column in log.named(name) if column.place not in taken and _may_be_position(column)]
    return [column for column in found if not column.detail.strip()] or found


def _may_be_position(column: Column) -> bool:
    name, _, unit = column.detail.replace("[", "(").partition("(")
    return not any(map(_NOT_POSITION.fullmatch, words_of(name))) and not re.search(r"/s|rpm", unit)


def _shown(columns: Sequence[Column]) -> list[str]:
    return [column.name or str(column.place + 1) for column in columns[:30]]


def _choose(problem: str) -> InputError:
    return InputError(
        f"{problem}. Rename or delete columns, or list the ones to follow: Recording.from_csv(path, "
        'columns=[...]), or in a file { kind = "recording", path = "...", columns = [...] }.'
    )
