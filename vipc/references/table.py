"""Read times and positions from a CSV file as people and spreadsheets save it."""

import csv
import io
import math
import re
import reprlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.errors import InputError
from vipc.files import read_bytes

Row = tuple[int, list[str]]  # its line number and its cells

_DELIMITERS = ";\t,| "
_TIME_NAME = re.compile(r"[\W_]*(t|time|timestamp|stamp|seconds?|secs?|elapsed)(?![a-z0-9])", re.IGNORECASE)
_TIME_UNITS = {
    "ms": 1e-3,
    "msec": 1e-3,
    "milliseconds": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "ns": 1e-9,
    "min": 60.0,
}
_POSITION_UNITS = {"mm": 1e-3, "cm": 1e-2} | dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)


def read_table(path: Any, joints: Sequence[str] = ()) -> tuple[Array, Array]:
    """Increasing times in seconds from the first row, and positions in SI units, one column per joint.

    If the header names all of `joints`, those columns are taken in that order. Otherwise all are.
    """
    content = read_bytes("recording", path, limits.FILE_BYTES)
    try:
        return _table(content.decode("utf-8-sig"), joints)
    except UnicodeDecodeError:
        raise InputError(f"The recording {path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot use the recording {path}: {error}") from None


def _table(text: str, joints: Sequence[str]) -> tuple[Array, Array]:
    rows = _rows(text, max(_DELIMITERS, key=lambda delimiter: _numeric_rows(text[:100_000], delimiter)))
    header, first = _header(rows)
    # Spreadsheets leave columns without a name or a value, and data frames an unnamed index.
    names = header + [""] * (len(first[1]) - len(header))
    if header and len(first[1]) > len(header):
        raise _too_many_values(first, len(header))
    columns = [i for i, name in enumerate(names) if (name if header else first[1][i])]
    if header:
        columns += [i for i, cell in enumerate(first[1]) if i and cell and not names[i]]
    clock = next((i for i in sorted(columns) if _TIME_NAME.match(names[i])), None)
    if clock is None:
        clock = next(i for i, cell in enumerate(first[1]) if cell)
    named = {re.split(r"\s*[(\[]|\s+\S+$", name.lower())[0]: i for i, name in enumerate(names)}
    named |= {name.lower(): i for i, name in enumerate(names)}
    if joints and all(joint.lower() in named for joint in joints):
        wanted = [clock, *(named[joint.lower()] for joint in joints)]
    else:
        wanted = [clock, *sorted(set(columns) - {clock})]
    lines, values = _values(chain([first], rows), wanted, {clock, *columns}, names)
    if min(values.shape) < 2:
        raise InputError("it needs two or more rows, each with a time and one position per joint.")
    times, unit = values[:, 0], _unit(names[clock], _TIME_UNITS)
    if (np.diff(times) <= 0).any():
        row = int(np.argmax(np.diff(times) <= 0)) + 1
        fault = "runs backwards" if times[row] < times[row - 1] else "repeats"
        raise InputError(
            f"time {fault} on line {lines[row]}: {times[row]:.15g} follows {times[row - 1]:.15g}. "
            "Sort the rows by time, and keep one row per time."
        )
    if times[0] * unit > 1e11:
        raise InputError(
            f"the time {times[0]:.15g} on line {lines[0]} cannot be in seconds. "
            "Name its unit in the header, as in time_ms or time_ns."
        )
    return (times - times[0]) * unit, values[:, 1:] * [_unit(names[i], _POSITION_UNITS) for i in wanted[1:]]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _numeric_rows(text: str, delimiter: str) -> tuple[int, int]:
    """How well a delimiter fits: the rows that it splits into numbers alone, then into anything."""
    rows = [list(filter(None, cells)) for _, cells in islice(_rows(text, delimiter), 200)]
    split = [cells for cells in rows if len(cells) > 1]
    return sum(None not in map(_number, cells) for cells in split), len(split)


def _header(rows: Iterator[Row]) -> tuple[list[str], Row]:
    """Skip any titles. Give the column names, or none, and the first row of data."""
    header: list[str] = []
    previous: list[str] = []
    for line, cells in rows:
        filled = list(filter(None, cells))
        numeric = [_number(cell) is not None for cell in filled]
        if len(filled) > 1 and any(map(_TIME_NAME.match, filled)):
            header = cells[1:] if cells[0] == "#" else cells
        elif (header and any(numeric)) or (len(filled) > 1 and numeric[0]):
            return header or (previous if len(previous) == len(cells) else []), (line, cells)
        elif header and len(cells) == len(header):  # a row of units
            header = [f"{name} {unit}".strip() for name, unit in zip(header, cells, strict=True)]
        previous = cells
    raise InputError("no row holds a time in seconds followed by one position per joint, such as 0.01,0.5")


def _values(
    rows: Iterable[Row], wanted: list[int], columns: set[int], names: list[str]
) -> tuple["array[int]", Array]:
    lines, values = array("q"), array("d")
    width = max(columns) + 1
    unused = set(range(1, width)) - columns
    marks: dict[str, str] = {}
    for line, cells in rows:
        if re.match(r"#(?![A-Z/0]+[!?]?$)", cells[0]):  # a comment, but no spreadsheet error such as #N/A
            continue
        cells += [""] * (width - len(cells))
        if len(cells) > width or any(cells[i] for i in unused):
            raise _too_many_values((line, cells), len(columns))
        for column in wanted:
            cell = cells[column]
            value = _number(cell)
            if value is None or not abs(value) < 1e30:
                name = repr(names[column]) if names[column] else column + 1
                fault = f"holds {reprlib.repr(cell)}, which is not a finite number" if cell else "has a gap"
                raise InputError(
                    f"line {line}, column {name} {fault}. Put a number there, or delete the row or column."
                )
            values.append(value)
            mark = "," if "," in cell else "."
            if mark not in marks and mark in cell:
                marks[mark] = f"{cell!r} on line {line}"
        lines.append(line)
    if len(marks) > 1:
        raise InputError(
            f"it mixes decimal marks: {marks['.']} and {marks[',']}. Use one, and no thousands separators."
        )
    return lines, np.reshape(values, (-1, len(wanted)))


def _too_many_values(row: Row, expected: int) -> InputError:
    return InputError(
        f"line {row[0]} has a value outside the table's {expected} columns: {reprlib.repr(row[1])}. "
        "Remove it, or fill its column; with decimal commas, separate the columns by semicolons."
    )


def _unit(name: str, units: dict[str, float]) -> float:
    """The factor to SI for a column name that ends in a unit, such as `time_ms` or `elbow (deg)`."""
    words = re.findall(r"[a-zµ°]+", name.lower())
    return units.get(words[-1], 1.0) if words else 1.0
