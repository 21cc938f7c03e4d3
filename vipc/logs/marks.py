"""Whether a log's points and commas can be taken for decimal marks."""

import re

from vipc.errors import InputError
from vipc.logs.cells import ungrouped

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Marks:
    """Looks at the columns of numbers, a block at a time."""

    def __init__(self, delimiter: str) -> None:
        self._unusual = "." if delimiter == ";" else ","  # as a decimal mark, beside that delimiter
        self._examples: dict[str, str] = {}
        self._decimal: set[str] = set()  # those that stood where no mark of thousands can
        self._hundreds = False  # whether they were also seen without a mark

    def note(self, lines: list[int], cells: list[str]) -> None:
        text = "\n".join(cells)
        if ":" in text or re.search(r"\.\d\d?\.", cells[0]):  # a date
            return
        for mark in filter(text.__contains__, {".", ","} - self._decimal):
            self._hundreds |= bool(re.search(r"(?m)^-?\d{3}$", text))
            for line, cell in zip(lines, cells, strict=True):
                if mark in ungrouped(cell):
                    self._examples.setdefault(mark, f"{cell!r} on line {line}")
                    if not _THOUSANDS.fullmatch(cell):
                        self._decimal.add(mark)
                        break

    def check(self) -> None:
        if len(examples := self._examples) > 1:
            raise InputError(
                f"it mixes decimal marks: {examples['.']} and {examples[',']}. "
                "Use one, and no thousands separators."
            )
        for mark in examples.keys() - self._decimal:
            if self._hundreds or mark == self._unusual:
                raise InputError(
                    f"{examples[mark]} may count thousands. Save the numbers without that mark, "
                    "or with another number of decimals."
                )
