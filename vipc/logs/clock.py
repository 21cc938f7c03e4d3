"""Which columns of a log tell the time, and their seconds."""

import re
import reprlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.logs.cells import DATE, TIME_OF_DAY, is_stamp, is_value, numbers_in, typical
from vipc.logs.table import Table
from vipc.logs.units import UNITS, Unit, names_time, unit_of, words_of

DAY = 86_400.0
UNIX_TIMES = (1e9, 4e9)  # in seconds: the years 2001 to 2096
SPREADSHEET_DATES = (36_526, 73_050)  # in days: the years 2000 to 2099
_COUNTER_WORDS = {
    "index",
    "idx",
    "seq",
    "sequence",
    "sample",
    "frame",
    "row",
    "id",
    "no",
    "nr",
    "iteration",
    "n",
    "i",
    "k",
}


class Clock(NamedTuple):
    """The time is the sum of these columns. `unit` is None where the log does not state it."""

    columns: tuple[int, ...]
    unit: Unit | None
    fraction: Unit | None = None  # of the second column, as in sec,nanosec


def time_unit(name: str) -> Unit | None:
    with suppress(InputError):
        if (unit := unit_of(name)) and unit.kind == "time":
            return unit
    return None


def tells_time(table: Table, column: int) -> bool:
    name, cells = table.names[column], list(filter(None, table.cells(column)))
    if cells and is_stamp(typical(cells)):
        return True
    if words_of(name)[:1] == ["t"] and not time_unit(name):  # beside a time, T is a temperature
        return names_time(name) and _advances(table, Clock((column,), None))
    return names_time(name) or name == "dt" or time_unit(name) is not None


def counts_rows(table: Table, column: int) -> bool:
    """Whether it is a data frame's index, or a sequence number."""
    words, steps = words_of(table.names[column]), np.diff(numbers_in(table.cells(column)))
    whole = all(cell.isdigit() for cell in table.cells(column) if cell)
    unnamed = (column == 0 and any(table.names) and not words) or words[:1] == ["unnamed"]
    is_counter = bool(_COUNTER_WORDS & set(words[-1:])) or words in (["step"], ["count"], ["counter"])
    rising = (steps > 0).mean() > 0.9  # an index starts over where two frames were joined
    return whole and (
        words[-1:] == ["seq"] or "layout" in words or ((unnamed or is_counter) and bool(rising))
    )


def find_clock(table: Table) -> Clock:
    """Of several, the first that advances. A sender's stamp comes before the time of arrival."""
    names, columns = table.names, range(len(table.names))
    timed = [column for column in columns if tells_time(table, column)]
    timed.sort(key=lambda column: _rank(table, column))
    if not timed:
        filled = [column for column in columns if is_value(typical(table.cells(column)))]
        timed = [column for column in filled if not counts_rows(table, column)][:1]
        if not timed or (timed[0] != filled[0] and not _advances(table, Clock((timed[0],), None))):
            raise InputError(f"no column holds the time; it has {reprlib.repr(names)}. Add one named time.")
    clocks = [_clock(table, column) for column in timed]
    clock = next((each for each in clocks if _advances(table, each)), clocks[0])
    name = names[clock.columns[0]]
    if not is_stamp(typical(table.cells(clock.columns[0]))):
        try:
            stated = unit_of(name)
        except InputError as error:
            raise InputError(f"column {name!r}: {error}") from None
        if stated and stated.kind != "time":
            raise InputError(
                f"the time would be column {name!r}, which is in {stated.symbol}. Add one named time."
            )
    return clock


def _rank(table: Table, column: int) -> tuple[bool, ...]:
    words, stamped = words_of(table.names[column]), is_stamp(typical(table.cells(column)))
    is_date = stamped and not re.search(r"\d:\d|T\d", typical(table.cells(column)))
    named = names_time(table.names[column]) or "sec" in words
    return (
        is_date,
        not {"header", "stamp"} <= set(words),
        not (named or stamped),
        words == ["t"],
        "arrival" in words,
    )


def _clock(table: Table, column: int) -> Clock:
    name, cells = table.names[column], table.cells(column)
    by_rostopic = any(each.startswith("field") for each in table.names)
    unit = UNITS["ns"] if by_rostopic and name.endswith(("%time", ".stamp")) else time_unit(name)
    if TIME_OF_DAY.fullmatch(typical(cells)) and column and DATE.fullmatch(typical(table.cells(column - 1))):
        return Clock((column - 1, column), UNITS["s"])
    if is_stamp(typical(cells)):
        return Clock((column,), UNITS["s"])
    if unit == UNITS["s"] and column + 1 < len(table.names) and all(cell.isdigit() for cell in cells):
        fraction = time_unit(table.names[column + 1])
        same_stem = words_of(name)[:-1] == words_of(table.names[column + 1])[:-1]
        if fraction and same_stem and (numbers_in(table.cells(column + 1)) * fraction.factor < 1).all():
            return Clock((column, column + 1), unit, fraction)
    return Clock((column,), unit)


def _advances(table: Table, clock: Clock) -> bool:
    try:
        times = readings(clock, [table.cells(column) for column in clock.columns])
    except InputError:
        return False
    return bool(times[-1] > times[0] and (np.diff(times) >= 0).all())


def readings(clock: Clock, columns: Sequence[list[str]]) -> Array:
    """In the clock's unit, and NaN where a cell cannot be read."""
    if clock.fraction:
        whole, part = map(numbers_in, columns)
        return whole - whole[0] + part * clock.fraction.factor
    if is_stamp(typical(columns[0])):
        return _stamped_seconds([" ".join(cells) for cells in zip(*columns, strict=True)])
    return _started_over(numbers_in(columns[0]), 2.0**32)  # as micros() does after 71 minutes


def guessed_unit(first: float, spacing: float) -> Unit:
    """Seconds, unless the first stamp is a Unix time in a smaller unit."""
    for unit in (UNITS[symbol] for symbol in ("ms", "us", "ns")):
        if UNIX_TIMES[0] < first * unit.factor < UNIX_TIMES[1] and spacing * unit.factor < 60:
            return unit
    if SPREADSHEET_DATES[0] < first < SPREADSHEET_DATES[1] and spacing < 60 / DAY:
        raise InputError(
            f"the time {first:.15g} may be a spreadsheet's date, in days. Name the time's unit, as in "
            "time (days) or time (s)."
        )
    if first > UNIX_TIMES[1]:
        raise InputError(
            f"the time {first:.15g} cannot be in seconds. Name its unit in the header, as in time_ms."
        )
    return UNITS["s"]


def _stamped_seconds(cells: list[str]) -> Array:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    stamps = pd.Series(cells).str.replace(r"(?<=:\d\d),", ".", regex=True)
    example = stamps.iloc[middle := len(cells) // 2]
    if re.fullmatch(r"\d+:\d\d( ?[AP]M)?", example, re.IGNORECASE):
        raise InputError(
            f"the time {example!r} may be hours and minutes, or minutes and seconds. Write h:mm:ss."
        )
    if TIME_OF_DAY.fullmatch(example) and not example[-1].isdigit():
        dates = pd.to_datetime("2000-01-01 " + stamps, format="mixed", errors="coerce")
        return _started_over((dates - dates.iloc[middle]).dt.total_seconds().to_numpy(), DAY)
    if not DATE.fullmatch(example):
        in_minutes = example.count(":") == 1  # as a spreadsheet shows a time with tenths
        seconds = pd.to_timedelta("00:" * in_minutes + stamps, errors="coerce") / pd.Timedelta(seconds=1)
        return _started_over(seconds.to_numpy(), 3600 if in_minutes else DAY)
    formats: set[str | None] = {"ISO8601"}
    if not re.match(r"\d{4}", example):
        stamps = stamps.str.replace(
            r"(\d:\d\d:\d\d)(?![.\d])", r"\1.0", regex=True
        )  # a whole second has none
        with warnings.catch_warnings(action="ignore"):  # of the order that a date rules out
            formats = {guess_datetime_format(stamps.iloc[middle], dayfirst=each) for each in (False, True)}
    found = []
    for form in formats:
        dates = pd.to_datetime(stamps, format=form or "mixed", utc=True, errors="coerce")
        found.append(((dates - dates.iloc[middle]) / pd.Timedelta(seconds=1)).to_numpy())
    ordered = [seconds for seconds in found if (np.diff(seconds) >= 0).all()] or found[:1]
    if len(ordered) > 1 and not np.array_equal(*ordered):
        raise InputError(
            f"in the date {example!r}, day and month may be either way round. Write it as YYYY-MM-DD."
        )
    return ordered[0]


def _started_over(times: Array, period: float) -> Array:
    """A clock that falls by nearly its whole period has started over."""
    fall = -np.diff(times, prepend=times[0]) / period
    return times + period * np.cumsum((fall > 0.9) & (fall < 1))
