"""What one cell of a log holds."""

import re

import numpy as np

from vipc.checks import Array

Row = tuple[int, list[str]]  # its line number and its cells

TIME_OF_DAY = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?", re.IGNORECASE)
DURATION = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(\.\d+)?")
DATE = re.compile(
    r"(\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4}|\d{8}(?=T)|\d\d? [a-z]{3,9} \d{4}|[a-z]{3,9} \d\d?, \d{4})"
    r"(,?[ T_]\d\d?:?\d\d[\d:.,]*( ?[AP]M)? ?(Z|UTC|[-+]\d\d:?\d\d)?)?",
    re.IGNORECASE,
)
# Thousands that are set apart by a space, or by one mark where the other follows.
_GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?\d{1,3}([\s']|,(?=.*\.)|\.(?=.*,))\d{3}(\1\d{3})*([.,]\d+)?")


def typical(cells: list[str]) -> str:
    """One that is neither a title nor a total."""
    return cells[len(cells) // 2]


def ungrouped(cell: str) -> str:
    grouped = _GROUPED.fullmatch(cell)
    return cell.replace(grouped[1], "") if grouped else cell


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return number_in(ungrouped(cell)) if _GROUPED.fullmatch(cell) else None


def numbers_in(cells: list[str]) -> Array:
    """NaN where a cell holds no number."""
    try:
        return np.array(cells, float)
    except ValueError:
        return np.array([number_in(cell) for cell in cells], float)


def is_stamp(cell: str) -> bool:
    """Whether it is a date, a time of day or a duration."""
    return any(form.fullmatch(cell) for form in (TIME_OF_DAY, DURATION, DATE))


def is_value(cell: str) -> bool:
    return number_in(cell) is not None or is_stamp(cell)


def is_remark(cell: str) -> bool:
    """Whether it is plain text, and not a number that went wrong, such as "1.2x" or "#N/A"."""
    return bool(cell) and not is_value(cell) and not re.match(r"[-+.#\N{MINUS SIGN}]|\d", cell)
