"""What an experiment or a study hands to its reader: tables, figures and notes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vipc.outputs.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Progress = Callable[[int, int], None]  # called with the amount done and the total


@dataclass(frozen=True)
class Document:
    """The first table is the main one. A figure is a function that draws it, so none is drawn unasked."""

    title: str
    tables: Sequence[Table]
    figures: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def _repr_html_(self) -> str:
        from vipc.outputs.page import notebook_html

        return notebook_html(self.tables, self.notes, self.figures)
