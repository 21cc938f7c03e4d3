"""Which of the rows above a table's data name its columns."""

import re
from contextlib import suppress

import numpy as np

from vipc.errors import InputError
from vipc.logs.cells import Row, is_value, numbers_in
from vipc.logs.units import names_time, unit_of, unit_spelled


def is_header(cells: list[str]) -> bool:
    """Numbers may stand for names only if they count, as in time,1,2."""
    values = [cell for cell in cells if is_value(cell)]
    counting = any(values == list(map(str, range(start, start + len(values)))) for start in (0, 1))
    return len(cells) > 1 and counting


def find_header(rows: list[Row], key: int, width: int) -> tuple[list[str], int, int]:
    """The names, with any row of units joined to them, and the range of the rows that they came from.

    Data rows have `width` cells, and their first value in column `key`.
    """
    above = [_names(cells, width) for _, cells in rows]
    found = [place for place, cells in enumerate(above) if is_header(cells)]
    candidates = [place for place in found if len(above[place]) >= width]
    candidates = candidates or [place for place in found if any(map(names_time, above[place]))]
    if not candidates:
        return [], len(rows), len(rows)
    place = max(reversed(candidates), key=lambda place: _evidence(above[place]))
    if place - 1 in found and _is_units(above[place], above[place - 1], key):
        place -= 1
    names, below = above[place], above[place + 1 : place + 2]
    if not (below and _is_units(below[0], names, key)):
        return names, place, place + 1
    units = [unit.strip("()[]") for unit in below[0]] + [""] * len(names)
    names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=False)]
    return names, place, place + 2


def _evidence(cells: list[str]) -> int:
    """How many of them name a time or a unit, as a title or a device's message does not."""
    count = 0
    for cell in cells:
        with suppress(InputError):
            count += bool(names_time(cell) or unit_of(cell))
    return count


def _names(cells: list[str], width: int) -> list[str]:
    """A header may be a comment, and then have another delimiter than the data."""
    if not cells[0].startswith(("#", "//")):
        return cells
    first = cells[0].lstrip("#/ ")
    cells = [first] * bool(first) + cells[1:]
    text = " ".join(cells)
    readings = re.split(r" *[,;\t|] *", text), re.split(r" +(?![ (\[])", text), cells, ["row", *cells]
    return next((each for each in readings if len(each) == width), cells)


def _is_units(cells: list[str], names: list[str], key: int) -> bool:
    if len(cells) > len(names) or any(map(is_value, cells)):
        return False
    units = [unit_spelled(cell.strip("()[]")) for cell in cells if cell]
    timed = "" in cells[key : key + 1] or any(unit and unit.kind == "time" for unit in units)
    stamped = any(map(names_time, names[key : key + 1])) and any(unit and unit.factor != 1 for unit in units)
    return (timed or stamped) and (any(map(names_time, names)) or all(units))


def numbers_the_columns(rows: list[Row]) -> bool:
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
