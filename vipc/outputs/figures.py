"""Figures in one style. They never touch pyplot, so they need no display and leave no state behind."""

import io
import textwrap
from typing import Any

from matplotlib.figure import Figure

from vipc.outputs.table import cell

# Okabe and Ito's colors, which readers with color blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
DASHES = ("-", "--", "-.", ":")


def literal(text: str) -> str:
    """Text that Matplotlib neither typesets as mathematics nor hides from a legend."""
    return (" " if text.startswith("_") else "") + cell(text).replace("$", r"\$")


def line_style(index: int) -> dict[str, Any]:
    """Good trackers lie on top of each other, so lines differ in dashes as well as color."""
    return {"color": COLORS[index % len(COLORS)], "linestyle": DASHES[index % len(DASHES)], "linewidth": 1.4}


def new_figure(title: str, panels: int = 1) -> tuple[Figure, list[Any]]:
    """A figure and its axes, which share their horizontal axis."""
    columns = 1 if panels < 4 else 2
    rows = -(-panels // columns)
    figure = Figure(figsize=(7, 2.4 + 1.5 * rows), layout="constrained")
    figure.suptitle(textwrap.fill(literal(title), 80), fontsize=11)
    axes: list[Any] = []
    for index in range(panels):
        axes.append(figure.add_subplot(rows, columns, index + 1, sharex=axes[0] if axes else None))
        axes[-1].grid(alpha=0.25)
        axes[-1].spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure) -> Figure:
    """Below the axes, where it covers no data."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if labels:
        columns = max(1, min(4, 90 // (max(map(len, labels)) + 8)))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
        figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
    return figure


def render(figure: Figure, suffix: str) -> bytes:
    """Without a date, so that the same results give the same file."""
    file = io.BytesIO()
    figure.savefig(file, format=suffix, dpi=150, metadata={"CreationDate": None} if suffix == "pdf" else None)
    figure.set_layout_engine("none")  # the layout is the slow part, and holds for the next format
    return file.getvalue()
