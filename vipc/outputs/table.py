"""A table, and its cells as people read them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Row = Mapping[str, Any]
NUMBER = re.compile(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`rows` map column names to numbers and text, and go to JSON and CSV as they are.

    Attributes:
        name: of its files.
        shown: what people read in place of `rows`, where that differs.
    """

    name: str
    title: str
    rows: Sequence[Row]
    shown: Sequence[Row] | None = None


class Layout(NamedTuple):
    """A table as people read it. `numeric` says which columns to align on the right."""

    header: list[str]
    cells: list[list[str]]
    numeric: list[bool]


def cell(value: Any) -> str:
    """Three significant digits for a number, and one line of printable characters for anything else."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        plain = 0.01 <= abs(float(value)) < 999.5
        return (
            ""
            if math.isnan(value)
            else f"{value:#.3g}".rstrip(".")
            if plain
            else f"{value:.2e}"
            if value
            else "0"
        )
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def layout(table: Table) -> Layout:
    rows = table.rows if table.shown is None else table.shown
    names = columns(rows)
    cells = [[cell(row.get(name)) for name in names] for row in rows]
    numeric = [
        any(NUMBER.fullmatch(text.split(" ±")[0]) for text in column) for column in zip(*cells, strict=True)
    ]
    return Layout([cell(name) for name in names], cells, numeric)
