"""Write a report's files."""

from pathlib import Path

from vipc.outputs.document import Document
from vipc.outputs.figures import render
from vipc.outputs.folder import Folder, file_name
from vipc.outputs.page import page_html
from vipc.outputs.text import FORMATS

SUFFIXES = {"csv": "csv", "json": "json", "markdown": "md", "latex": "tex"}


def save_report(report: Document, out: str | Path) -> None:
    """Each table in four formats, each figure as PNG and PDF, and `report.html` with all of them."""
    files, images = {}, {}
    for table in report.tables:
        alone = Document(report.title, [table], notes=report.notes)
        for kind, suffix in SUFFIXES.items():
            files[f"{file_name(table.name)}.{suffix}"] = FORMATS[kind](alone).encode()
    for name, draw in report.figures.items():
        figure = draw()
        files[f"plots/{file_name(name)}.png"] = images[name] = render(figure, "png")
        files[f"plots/{file_name(name)}.pdf"] = render(figure, "pdf")
    page = page_html(report.title, report.tables, report.notes, images)
    Folder(out).write(files | {"report.html": page.encode()})
