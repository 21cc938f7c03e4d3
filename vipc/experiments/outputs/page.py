"""A report as HTML that needs no other file."""

from base64 import b64encode
from collections.abc import Mapping

import jinja2

from vipc.experiments.outputs.figures import render
from vipc.experiments.outputs.text import layout
from vipc.experiments.report import Report

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vipc.experiments.outputs", "."), autoescape=True, trim_blocks=True
)
_TEMPLATES.globals["layout"] = layout
_TEMPLATES.filters["base64"] = lambda data: b64encode(data).decode()


def page_html(report: Report, images: Mapping[str, bytes]) -> str:
    """`images` holds the PNG of each figure."""
    return _TEMPLATES.get_template("page.html").render(report=report, images=images)


def notebook_html(report: Report) -> str:
    images = {name: render(draw(), "png") for name, draw in report.figures.items()}
    return _TEMPLATES.get_template("contents.html").render(report=report, images=images)
