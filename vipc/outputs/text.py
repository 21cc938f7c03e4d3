"""A report's tables in each format. Whatever users named stays text in all of them."""

import csv
import io
import json
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vipc.outputs.document import Document
from vipc.outputs.table import NUMBER, Table, cell, columns, layout

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # else read as part of the \\ before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def _aligned(header: list[str], cells: list[list[str]], numeric: list[bool]) -> list[list[str]]:
    """The header, a rule and the cells, padded to equal width."""
    widths = [max(3, *map(len, column)) for column in zip(header, *cells, strict=True)]
    return [
        [
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ]
        for line in [header, ["-" * width for width in widths], *cells]
    ]


def _escaped(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    header, cells, numeric = layout(table)
    return _aligned(list(map(escape, header)), [list(map(escape, line)) for line in cells], numeric)


def as_terminal(report: Document) -> str:
    """Never cut to the terminal's width: a shortened number would be a wrong one."""
    parts = [
        "\n".join([cell(table.title), "", *("  ".join(line).rstrip() for line in _escaped(table, str))])
        for table in report.tables
    ]
    notes = [
        textwrap.fill(cell(note), 100, subsequent_indent="  ", break_long_words=False)
        for note in report.notes
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)])) + "\n"


def _markdown(text: str) -> str:
    return (
        re.sub(r"([\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", cell(text))
        .replace("&", "&amp;")
        .replace("<", "&lt;")
    )


def as_markdown(report: Document) -> str:
    parts = []
    for table in report.tables:
        lines = _escaped(table, _markdown)
        lines[1] = [
            rule[1:] + "-:"[right] for rule, right in zip(lines[1], layout(table).numeric, strict=True)
        ]
        parts += [f"**{_markdown(table.title)}**", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join([*parts, *(f"- {_markdown(note)}" for note in report.notes)]) + "\n"


def _latex(text: str) -> str:
    escaped = "".join(
        _LATEX.get(each, each if _typeset(each) else f"U+{ord(each):04X}") for each in cell(text)
    )
    return re.sub(r"-(?=-)", "-{}", escaped)


def _typeset(character: str) -> bool:
    """pdfLaTeX stops at a character that its default fonts lack, so any other shows as its code."""
    return (
        unicodedata.normalize("NFD", character)[0].isascii()
        and ord(character) < 0x180
        and character not in "ĄąĘęĮįŲų"
    ) or character in "ßØøÆæŁłµ°"


def as_latex(report: Document) -> str:
    """One booktabs `tabular` per table, to `\\input` inside a `table`. Titles and notes are comments."""
    parts = []
    for table in report.tables:
        header, _, *body = (" & ".join(line) + r" \\" for line in _escaped(table, _latex))
        alignment = "".join("lr"[right] for right in layout(table).numeric)
        parts += [f"% {cell(table.title)}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
        parts += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*parts, *(f"% {cell(note)}" for note in report.notes)]) + "\n"


def strict(value: Any) -> Any:
    """Plain Python values, with None for a number that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: strict(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(report: Document) -> str:
    contents = {
        "title": report.title,
        "rows": report.tables[0].rows if report.tables else [],
        "tables": {table.name: table.rows for table in report.tables[1:]},
        "notes": report.notes,
    }
    return json.dumps(strict(contents), indent=1, allow_nan=False, default=str) + "\n"


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula and not NUMBER.fullmatch(value) else value


def as_csv(report: Document) -> str:
    """The main table, with every digit."""
    rows, text = report.tables[0].rows if report.tables else [], io.StringIO()
    names, writer = columns(rows), csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(strict(row.get(name))) for name in names] for row in rows)
    return text.getvalue()


FORMATS: dict[str, Callable[[Document], str]] = {
    "table": as_terminal,
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
