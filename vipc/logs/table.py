"""Find the table in a text: its delimiter, its header and its first row."""

import csv
import io
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np

from vipc.errors import InputError
from vipc.logs.cells import Row, is_remark, is_value, numbers_in
from vipc.logs.serial import is_serial, serial_rows
from vipc.logs.units import names_time, unit_spelled

SAMPLE = 1000  # lines from which the layout is judged
_DELIMITERS = ";\t,| "
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)|//")  # but no spreadsheet error such as #N/A


@dataclass(frozen=True)
class Table:
    """`names` has one entry per column, which may be empty. `sample` holds the first rows."""

    names: list[str]
    sample: list[Row]
    rows: Callable[[], Iterator[Row]]

    def cells(self, column: int) -> list[str]:
        """Of the sample."""
        return [cells[column] for _, cells in self.sample]


def find_table(text: str) -> Table:
    sample = "".join(list(islice(io.StringIO(text, newline=""), SAMPLE))[-200:])
    delimiter = max(_DELIMITERS, key=partial(_fit, sample))
    source = partial(serial_rows, text) if is_serial(sample) else partial(_rows, text, delimiter)
    rows = list(islice(source(), SAMPLE))
    data = [cells for _, cells in rows if _is_data(cells)]
    if not data:
        raise InputError(
            "no row holds a time in seconds followed by one position per joint, such as 0.01,0.5"
        )
    # The rows above the table may hold numbers too, but not where a typical row has its first.
    typical = data[len(data) // 2 :]
    key = int(np.median([list(map(is_value, cells)).index(True) for cells in typical]))
    width = sorted(map(len, typical))[len(typical) // 2]
    first = next((place for place, (_, cells) in enumerate(rows) if _starts_data(cells, key)), None)
    if first is None:
        raise InputError("it needs two or more rows, each with a time and one position per joint.")
    names, first = _header(rows, first, key, width)
    body = [row for row in rows[first:] if not _COMMENT.match(row[1][0])]
    if not names and len(body) > 1 and _numbers_the_columns(body):
        body = body[1:]
    (start, top), *_ = body or [(0, [])]
    names = names or [""] * len(top)
    unused = [column for column, name in enumerate(names) if not name and not any(top[column : column + 1])]

    def data_rows() -> Iterator[Row]:
        return _squared((row for row in source() if row[0] >= start), len(names), unused, text.endswith("\n"))

    return Table(names, list(islice(data_rows(), SAMPLE)), data_rows)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _fit(text: str, delimiter: str) -> int:
    """The values that a delimiter sets free, less the cells in which it leaves digits stuck."""
    cells = [cell for _, row in _rows(text, delimiter) if len(row) > 1 for cell in row if cell]
    return sum(1 if is_value(cell) else -(not is_remark(cell)) for cell in cells)


def _is_data(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(is_value, cells)) and not _COMMENT.match(cells[0])


def _starts_data(cells: list[str], key: int) -> bool:
    is_header = _is_header(cells) and any(map(names_time, cells))
    return _is_data(cells) and is_value("".join(cells[key : key + 1])) and not is_header


def _is_header(cells: list[str]) -> bool:
    """Numbers may stand for names only if they count, as in time,1,2."""
    values = [cell for cell in cells if is_value(cell)]
    counting = any(values == list(map(str, range(start, start + len(values)))) for start in (0, 1))
    return len(cells) > 1 and counting


def _header(rows: list[Row], first: int, key: int, width: int) -> tuple[list[str], int]:
    """The names, with any row of units joined to them, and the place of the first row of data."""
    above = {place: _uncommented(cells, width) for place, (_, cells) in enumerate(rows[:first])}
    found = [place for place, cells in above.items() if _is_header(cells)]
    fitting = [place for place in found if len(above[place]) >= width]
    timed = [place for place in found if any(map(names_time, above[place]))]
    if not fitting and not timed:
        return [], first
    place = (fitting or timed)[-1]
    if place - 1 in found and _is_units(above[place], above[place - 1], key):
        place -= 1
    names = above[place]
    if place + 1 < first and _is_units(above[place + 1], names, key):
        place += 1
        units = [unit.strip("()[]") for unit in above[place]] + [""] * len(names)
        names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=False)]
    # Below the header, a row with a number is data, and its faults must show.
    return names, next(row for row in range(place + 1, first + 1) if _is_data(rows[row][1]))


def _uncommented(cells: list[str], width: int) -> list[str]:
    if cells[0] == "#":  # a word of its own, unless it heads the rows' numbers
        return cells[1:] if len(cells) != width else ["row", *cells[1:]]
    return [re.sub(r"^(#|//) *", "", cells[0]), *cells[1:]]


def _is_units(cells: list[str], names: list[str], key: int) -> bool:
    if len(cells) > len(names) or any(map(is_value, cells)):
        return False
    units = [unit_spelled(cell.strip("()[]")) for cell in cells if cell]
    timed = "" in cells[key : key + 1] or any(unit and unit.kind == "time" for unit in units)
    return timed and (any(map(names_time, names)) or all(units))


def _numbers_the_columns(rows: list[Row]) -> bool:
    """A data frame without names is headed 0,1,2. That is no sample unless the rows go on from it."""
    first, *others = (cells for _, cells in rows[:30])
    counting = list(map(str, range(len(first))))
    if first == ["", *counting[:-1]]:
        return True
    others = [cells for cells in others if len(cells) == len(first)]
    if first != counting or len(others) < 3:
        return False
    steps = np.diff([numbers_in(cells) for cells in (first, *others)], axis=0)
    return bool(steps[0, 0] <= 0 or (np.abs(steps[0]) > 10 * np.abs(steps[1:]).max(axis=0)).any())


def _squared(rows: Iterable[Row], width: int, unused: list[int], ends_its_line: bool) -> Iterator[Row]:
    """Rows of one width, without comments."""
    for (line, cells), following in pairwise(chain(rows, [(0, [])])):
        cut_short = not following[1] and not ends_its_line and len(cells) < width  # the logger was unplugged
        if cut_short or _COMMENT.match(cells[0]):
            continue
        cells = cells + [""] * (width - len(cells))
        if len(cells) > width or any(cells[column] for column in unused):
            raise InputError(
                f"line {line} has a value outside the table's {width} columns: {reprlib.repr(cells)}. "
                "Remove it, or name its column; with decimal commas, separate the columns by semicolons."
            )
        yield line, cells
