"""Find the table in a text: its delimiter, its first row and its last."""

import csv
import io
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np

from vipc.errors import InputError
from vipc.logs.cells import Row, is_remark, is_value
from vipc.logs.header import find_header, is_header, numbers_the_columns
from vipc.logs.serial import is_serial, serial_rows
from vipc.logs.units import UNITS, names_time

SAMPLE = 1000  # lines from which the layout is judged
_DELIMITERS = ";\t,| "
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)|//")  # but no spreadsheet error such as #N/A


@dataclass(frozen=True)
class Table:
    """`names` has one entry per column, which may be empty. `sample` holds the first rows.

    `titles` are the lines above the data that are not the header.
    """

    names: list[str]
    sample: list[Row]
    rows: Callable[[], Iterator[Row]]
    titles: list[Row]
    delimiter: str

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
    names, head, below = find_header(rows[:first], key, width)
    # Below the header, a row with a number is data, and its faults must show.
    body = [row for row in rows[below:] if _is_data(row[1])]
    if (
        not names
        and len(body) > 1
        and (numbers_the_columns(body) or len(body[0][1]) < min(map(len, typical)))
    ):
        body = body[1:]  # or the end of a line that was sent before the logging began
    (start, top), *_ = body or [(0, [])]
    names = names or [""] * len(top)
    unused = [column for column, name in enumerate(names) if not name and not any(top[column : column + 1])]

    def data_rows() -> Iterator[Row]:
        return _squared((row for row in source() if row[0] >= start), len(names), unused, text.endswith("\n"))

    table = Table(
        names, list(islice(data_rows(), SAMPLE)), data_rows, rows[:head] + rows[below:first], delimiter
    )
    return _with_units_from_cells(table)


def _with_units_from_cells(table: Table) -> Table:
    """A column that repeats one unit, as in 0.5,deg, belongs to the column before it."""
    names = list(table.names)
    for column in range(1, len(names)):
        texts = set(table.cells(column))
        if len(texts) == 1 and len(unit := texts.pop()) > 1 and unit.lower() in UNITS:
            names[column - 1] += f" ({unit})"
    return replace(table, names=names)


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
    heads = is_header(cells) and any(map(names_time, cells))
    return _is_data(cells) and is_value("".join(cells[key : key + 1])) and not heads


def _squared(rows: Iterable[Row], width: int, unused: list[int], ends_its_line: bool) -> Iterator[Row]:
    """Rows of one width, without comments and a device's messages."""
    for (line, cells), following in pairwise(chain(rows, [(0, [])])):
        cut_short = not following[1] and not ends_its_line and len(cells) < width  # the logger was unplugged
        if cut_short or _COMMENT.match(cells[0]) or (len(cells) == 1 and is_remark(cells[0])):
            continue
        cells = cells + [""] * (width - len(cells))
        if len(cells) > width or any(cells[column] for column in unused):
            raise InputError(
                f"line {line} has a value outside the table's {width} columns: {reprlib.repr(cells)}. "
                "Remove it, or name its column; with decimal commas, separate the columns by semicolons."
            )
        yield line, cells
