"""What a serial monitor and a sketch put around the numbers: arrival times, labels and units."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from vipc.errors import InputError
from vipc.logs.cells import Row, is_value, numbers_in
from vipc.logs.units import UNITS, unit_spelled

ARRIVAL = "arrival time"
SAMPLE = 200  # lines

_ARRIVED = re.compile(r"(\d\d:\d\d:\d\d)[.:](\d+) -> ?")
_LABELED = re.compile(r"([^\W\d][^:=,;|\t]{0,80}?) ?[:=]\s*([-+]?[\d.]+(?:e[-+]?\d+)?|nan|inf|ovf)")
_WORD = re.compile(r" ?([^\s\d,;|:=][^\s,;|:=]*)(?:(\s*(?:[,;|]|$))|(?=\s+[^\s:=]))")
_SEPARATOR = re.compile(r"[\s,;|]*")


class _Line(NamedTuple):
    number: int
    arrival: list[str]  # one time, or none
    labels: list[str]
    cells: list[str]

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


def is_serial(text: str) -> bool:
    lines = list(islice(_lines(text), SAMPLE))
    return 2 * sum(bool(line.arrival or line.labels) for line in lines) > len(lines)


def serial_rows(text: str) -> Iterator[Row]:
    """A header, and then the lines that hold values. Those with text alone are the sketch's messages."""
    sample = list(islice(_lines(text), SAMPLE))
    if not (data := [line for line in sample if line.has_values]):
        return
    usual = data[len(data) // 2]
    data = [line for line in data if (line.labels, len(line.cells)) == (usual.labels, len(usual.cells))]
    first = data[0]
    above = [line for line in sample if line.number < first.number and not line.has_values]
    headers = [line.cells for line in above if len(line.cells) == len(first.cells)]
    yield 0, [ARRIVAL] * len(first.arrival) + (first.labels or (headers[-1] if headers else _names(data)))
    for line in _lines(text):
        if line.number < first.number or not line.has_values:
            continue
        if line.labels[:-1] != first.labels[: len(line.cells) - 1] or (
            len(line.cells) >= len(first.cells) and line.labels != first.labels
        ):
            raise InputError(
                f"line {line.number} has the labels {line.labels}, and line {first.number} has "
                f"{first.labels}. Print the same values on every line."
            )
        yield line.number, line.arrival + line.cells


def _names(lines: list[_Line]) -> list[str]:
    """The first of several values is the sketch's own clock if it keeps pace with the times of arrival."""
    names = [f"value {place + 1}" for place in range(len(lines[0].cells))]
    if len(names) > 1 and all(line.arrival for line in lines):
        arrivals = np.array([line.arrival[0].split(":") for line in lines], float) @ [3600, 60, 1]
        passed, steps = (
            (arrivals[-1] - arrivals[0]) % 86_400,
            np.diff(numbers_in([each.cells[0] for each in lines])),
        )
        for unit in ("s", "ms", "us"):
            if (steps >= 0).all() and abs(steps.sum() * UNITS[unit].factor - passed) < 0.2 * passed:
                names[0] = f"time ({unit})"
    return names


def _lines(text: str) -> Iterator[_Line]:
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        arrived = _ARRIVED.match(line)
        arrival = [".".join(arrived.groups())] if arrived else []
        rest = line[arrived.end() if arrived else 0 :].strip()
        if pairs := _pairs(rest):
            yield _Line(number, arrival, *map(list, zip(*pairs, strict=True)))
        elif rest:
            cells = re.split(r"[,;|\t]", rest.rstrip(",;|")) if re.search(r"[,;|\t]", rest) else rest.split()
            yield _Line(number, arrival, [], [cell.strip() for cell in cells])


def _pairs(text: str) -> list[tuple[str, str]]:
    """Each label, with any unit that follows its value, and that value. None unless the text is all such."""
    pairs, place = [], 0
    while found := _LABELED.match(text, place):
        label, place = found[1], found.end()
        if (word := _WORD.match(text, place)) and (word[2] is not None or unit_spelled(word[1])):
            label, place = f"{label} ({word[1]})", word.end()
        pairs.append((label, found[2]))
        place = _SEPARATOR.match(text, place).end()  # type: ignore[union-attr]
    return pairs if place == len(text) else []
