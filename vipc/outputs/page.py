"""A report as HTML that needs no other file."""

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence

import jinja2
from matplotlib.figure import Figure

from vipc.outputs.figures import render
from vipc.outputs.table import Table, layout

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vipc.outputs", "."), autoescape=True, trim_blocks=True
)
_TEMPLATES.globals["layout"] = layout
_TEMPLATES.filters["base64"] = lambda data: b64encode(data).decode()


def page_html(title: str, tables: Sequence[Table], notes: Sequence[str], images: Mapping[str, bytes]) -> str:
    """`images` holds the PNG of each figure."""
    return _TEMPLATES.get_template("page.html").render(title=title, tables=tables, notes=notes, images=images)


def notebook_html(
    tables: Sequence[Table], notes: Sequence[str], figures: Mapping[str, Callable[[], Figure]]
) -> str:
    images = {name: render(draw(), "png") for name, draw in figures.items()}
    return _TEMPLATES.get_template("contents.html").render(tables=tables, notes=notes, images=images)
