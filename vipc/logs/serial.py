"""What a serial monitor and a sketch put around the numbers: arrival times and labels."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from vipc.errors import InputError
from vipc.logs.cells import Row, is_value

ARRIVAL = "arrival time"

_ARRIVED = re.compile(r"(\d\d:\d\d:\d\d)[.:](\d+) -> ?")
_LABELED = re.compile(r"([^\W\d][^:=,;|\t]{0,80}?) ?[:=]\s*([-+]?[\d.]+(?:e[-+]?\d+)?|nan|inf|ovf)[\s,;|]*")


class _Line(NamedTuple):
    number: int
    arrival: list[str]  # one time, or none
    labels: list[str]
    cells: list[str]


def is_serial(text: str) -> bool:
    lines = list(islice(_lines(text), 200))[-50:]
    return 2 * sum(bool(line.arrival or line.labels) for line in lines) > len(lines)


def serial_rows(text: str) -> Iterator[Row]:
    """A header, and then the lines that hold values. Those with text alone are the sketch's messages."""
    data = [line for line in islice(_lines(text), 200) if any(map(is_value, line.cells))]
    if not data:
        return
    typical = data[len(data) // 2]
    first = next(
        line for line in data if (line.labels, len(line.cells)) == (typical.labels, len(typical.cells))
    )
    above = [line.cells for line in islice(_lines(text), 200) if line.number < first.number]
    headers = [cells for cells in above if len(cells) == len(first.cells) and not any(map(is_value, cells))]
    # As in any table without a header, the first of several columns is the time.
    unnamed = ["time"] * (len(first.cells) > 1) + [f"column {place + 2}" for place in range(len(first.cells))]
    yield 0, [ARRIVAL] * len(first.arrival) + (first.labels or [unnamed[: len(first.cells)], *headers][-1])
    lines = (line for line in _lines(text) if line.number >= first.number and any(map(is_value, line.cells)))
    for line in lines:
        if line.labels != first.labels[: len(line.cells)]:
            raise InputError(
                f"line {line.number} has the labels {line.labels}, and line {first.number} has "
                f"{first.labels}. Print the same values on every line."
            )
        yield line.number, line.arrival + line.cells


def _lines(text: str) -> Iterator[_Line]:
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        arrived = _ARRIVED.match(line)
        arrival = [".".join(arrived.groups())] if arrived else []
        rest, pairs, place = line[arrived.end() if arrived else 0 :].strip(), [], 0
        while found := _LABELED.match(rest, place):
            pairs.append(found.groups())
            place = found.end()
        if pairs and place == len(rest):
            yield _Line(number, arrival, *map(list, zip(*pairs, strict=True)))
        elif rest:
            cells = re.split(r"[,;|\t]", rest.rstrip(",;|")) if re.search(r"[,;|\t]", rest) else rest.split()
            yield _Line(number, arrival, [], [cell.strip() for cell in cells])
