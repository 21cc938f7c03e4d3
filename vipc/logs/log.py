"""A log's columns by name, in SI units, against its time in seconds."""

import csv
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.errors import InputError, unknown
from vipc.files import read_bytes
from vipc.logs.bunches import spread_bunches
from vipc.logs.cells import is_remark, numbers_in
from vipc.logs.clock import counts_rows, find_clock, guessed_unit, readings, tells_time
from vipc.logs.marks import Marks
from vipc.logs.ros import check_same_joints, with_joint_names
from vipc.logs.table import find_table
from vipc.logs.units import UNITS, Unit, unit_of, words_of

LARGEST = 1e30
_AT_ONCE = 10_000  # rows whose text is held


class Series(NamedTuple):
    """One column's values in SI units, at increasing seconds from the log's first row."""

    times: Array
    values: Array


class Column(NamedTuple):
    """`detail` is what its name says beyond the name that it was asked for by, such as its unit."""

    place: int
    name: str
    detail: str


class Log:
    """The layout of a file. `read` then takes the columns that are asked for, and looks at no others.

    Attributes:
        columns: those that may hold measurements: all but times, counters and remarks.
    """

    def __init__(self, path: Any) -> None:
        self.path, content = path, read_bytes("log", path, limits.FILE_BYTES)
        with self.naming_faults():
            self._table, self._joint_names = with_joint_names(find_table(content.decode("utf-8-sig")))
            if len(self._table.sample) < 2:
                raise InputError("it needs two or more rows, each with a time and one position per joint.")
            self._clock = find_clock(self._table)
        self.columns = [
            Column(place, name, name) for place, name in enumerate(self._table.names) if self._measures(place)
        ]

    @property
    def states_time_unit(self) -> bool:
        return self._clock.unit is not None

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError:
            raise InputError(f"The log {self.path} is not UTF-8 text. Save it as CSV UTF-8.") from None
        except (InputError, csv.Error) as error:
            raise InputError(f"Cannot use the log {self.path}: {error}") from None

    def _measures(self, place: int) -> bool:
        table, cells = self._table, list(filter(None, self._table.cells(place)))
        if place in self._clock.columns or tells_time(table, place) or counts_rows(table, place):
            return False
        if not cells:
            return not re.search(
                r"^$|remark|comment|note|event|label|frame", table.names[place], re.IGNORECASE
            )
        return 2 * sum(map(is_remark, cells)) < len(cells)

    def named(self, name: str) -> list[Column]:
        """The columns that have this name among their words, as "/arm/elbow/position" has "elbow"."""
        found = []
        pattern = r"[\W_]*".join(map(re.escape, words_of(name)))
        # The name may end where a capital begins, as in elbowDeg.
        inside = re.compile(rf"(?<![^\W_])(?i:{pattern})(?:(?![^\W_])|(?<=[a-z\d])(?=[A-Z])|(?<=\d)(?!\d))")
        for column in self.columns if pattern else ():
            if match := inside.search(column.name):
                found.append(
                    column._replace(detail=f"{column.name[: match.start()]} {column.name[match.end() :]}")
                )
        return found

    def column(self, name: str) -> Column:
        """The one column of this name, which may be given with its unit or without."""
        exact = [column for column in self.columns if column.name.casefold() == name.strip().casefold()]
        found = exact or self.named(name)
        found = [column for column in found if _says_no_more(column)] or found
        if not found:
            raise unknown("column", name, [column.name for column in self.columns])
        if len(found) > 1:
            raise InputError(f"{name!r} may be any of {[each.name for each in found]}. Give the whole name.")
        return found[0]._replace(detail=found[0].name)

    def unit(self, column: Column) -> Unit | None:
        try:
            if (unit := unit_of(column.detail.strip())) is None:
                self._check_titles()
            return unit
        except InputError as error:
            raise InputError(f"column {column.name!r}: {error}") from None

    def _check_titles(self) -> None:
        """A unit in the lines above the table may or may not be meant for a column that has none."""
        for line, cells in self._table.titles:
            words = words_of(" ".join(cells))
            units = [UNITS[word] for word in words if word in UNITS and len(word) > 1 and word != "in"]
            scaled = [unit for unit in units if unit.kind in ("length", "angle") and unit.factor != 1]
            if scaled and {"unit", "units", "in"} & set(words) and words[-1] != "no":
                raise InputError(
                    f"line {line} speaks of {scaled[0].symbol}. Put the unit in the column's name."
                )

    def read(self, columns: Sequence[Column]) -> list[Series]:
        """All have the same times, except in PlotJuggler's files, where an empty cell is no sample."""
        factors = [unit.factor if (unit := self.unit(column)) else 1.0 for column in columns]
        sparse = "__time" in self._table.names
        lines, stamps, values = self._cells(columns, sparse)
        times, values = self._seconds(lines, stamps), values * factors
        if not sparse:
            return _series(lines, times, values)
        present = ~np.isnan(values.T)
        found = [
            _series(lines[rows], times[rows], values[rows, i : i + 1])[0] for i, rows in enumerate(present)
        ]
        start = min(each.times[0] for each in found)
        return [Series(each.times - start, each.values) for each in found]

    def _cells(self, columns: Sequence[Column], sparse: bool) -> tuple[Array, list[list[str]], Array]:
        """Each row's line, the clock's cells, and the columns' numbers."""
        table, rows = self._table, self._table.rows()
        lines, blocks, marks = list[int](), [], Marks(table.delimiter)
        stamps: list[list[str]] = [[] for _ in self._clock.columns]
        numeric = [*self._clock.columns, *(column.place for column in columns)]
        if sparse:
            rows = (row for row in rows if any(row[1][column.place] for column in columns))
        while block := list(islice(rows, _AT_ONCE)):
            places = [line for line, _ in block]
            cells = {place: [row[place] for _, row in block] for place in (*numeric, *self._joint_names)}
            for holder in self._joint_names:
                check_same_joints(places, cells[holder], table.sample[0][1][holder])
            for stamp, place in zip(stamps, self._clock.columns, strict=True):
                stamp += cells[place]
            blocks.append(np.column_stack([numbers_in(cells[column.place]) for column in columns]))
            for column, values in zip(columns, blocks[-1].T, strict=True):
                self._check(column.place, places, cells[column.place], values, sparse)
            for place in numeric:
                marks.note(places, cells[place])
            lines += places
        marks.check()
        if len(lines) < 2:
            raise InputError(f"the columns {[column.name for column in columns]} need two or more values.")
        return np.array(lines), stamps, np.concatenate(blocks)

    def _check(self, place: int, lines: Any, cells: list[str], values: Array, sparse: bool = False) -> None:
        for row in np.flatnonzero(~(np.abs(values) < LARGEST)).tolist():
            if cells[row] or not sparse:
                name, held = self._table.names[place], reprlib.repr(cells[row])
                fault = f"holds {held}, which is not a finite number" if cells[row] else "has a gap"
                raise InputError(
                    f"line {lines[row]}, column {repr(name) if name else place + 1} {fault}. "
                    "Put a number there, or delete the row or column."
                )

    def _seconds(self, lines: Array, stamps: list[list[str]]) -> Array:
        times = readings(self._clock, stamps)
        self._check(self._clock.columns[-1], lines, stamps[-1], times)
        if (backwards := np.diff(times) < 0).any():
            row = int(backwards.argmax()) + 1
            before, after = (" ".join(cells[each] for cells in stamps) for each in (row - 1, row))
            raise InputError(
                f"time runs backwards on line {lines[row]}: {after} follows {before}. Sort the rows by time."
            )
        unit = self._clock.unit or guessed_unit(times[0], float(np.diff(times).mean()))
        return (times - times[0]) * unit.factor


def _says_no_more(column: Column) -> bool:
    return not words_of(re.sub(r"[(\[].*?[)\]]", "", column.detail))


def _series(lines: Array, times: Array, values: Array) -> list[Series]:
    if len(times) < 2 or times[-1] == times[0]:
        raise InputError(
            "each column needs values at two or more times. Save the times with all their digits."
        )
    spread = spread_bunches(times, values)
    spread += times[0] - spread[0]
    repeats = np.append(False, np.diff(spread) == 0)
    if (differing := repeats & np.append(False, np.diff(values, axis=0).any(axis=1))).any():
        raise InputError(
            f"time repeats on line {lines[differing.argmax()]}, with other values. Keep one row per time, "
            "or save the times with more digits."
        )
    return [Series(spread[~repeats], column[~repeats]) for column in values.T]
