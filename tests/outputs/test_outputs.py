import csv
import html
import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from vipc import Case, Experiment, Scenario
from vipc.outputs.document import Document
from vipc.outputs.folder import Folder, file_name
from vipc.outputs.plots import thinned
from vipc.outputs.table import Table, cell
from vipc.outputs.text import as_csv, as_latex, as_markdown

NAMES = ["<b>", "a_b & 50%", "$x$", "../x", "=1+1", "_$\\bad{$", "[a|b]"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scenario = Scenario(arguments={"duration": 1, "dt": 0.01, "position_noise": 1e-3}, name="../$<i>$")
    cases = [Case(scenario, "lqg", {"bandwidth": 3 + index}, name) for index, name in enumerate(NAMES)]
    results = Experiment(cases, 2, baseline="$x$", name="<script>").run(
        out=tmp_path_factory.mktemp("odd") / "out"
    )
    results.save()
    return results


def test_names_stay_text_in_the_page_and_in_a_notebook(saved):
    for page in ((saved.folder / "report.html").read_text("utf-8"), saved.frame()._repr_html_()):
        assert not any(tag in page for tag in ("<b>", "<i>", "<script>", "http"))
        assert all(html.escape(name) in page for name in NAMES)
    assert (saved.folder / "report.html").read_text("utf-8").count("data:image/png") == 4


def test_names_stay_text_in_plots(saved):
    figure = saved.report().figures["1-error"]()
    shown = [text._preprocess_math(text.get_text()) for text in figure.legends[0].get_texts()]
    assert [(text.strip(), is_math) for text, is_math in shown] == [(name, False) for name in NAMES]


def test_names_stay_text_in_csv_markdown_and_file_names(saved):
    rows = list(csv.DictReader(io.StringIO((saved.folder / "table.csv").read_text("utf-8"))))
    assert [row["controller"] for row in rows] == [name.replace("=", "'=") for name in NAMES]
    assert float(rows[0]["mae"]) == saved.rows[0]["mae"]
    assert as_csv(Document("", [Table("", "", [{"a": -1.5, "b": "-2", "c": "-sin(t)"}])])).endswith(
        "-1.5,-2,'-sin(t)\n"
    )
    assert all(text in as_markdown(saved.report()) for text in ("&lt;b>", r"\$x\$", r"\[a\|b\]", "a_b &amp;"))
    assert list(saved.folder.parent.iterdir()) == [saved.folder]
    assert (
        len(list((saved.folder / "trajectories").iterdir()))
        == len({file_name(name) for name in NAMES})
        == len(NAMES)
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_whatever_the_names(saved, tmp_path):
    letters = [{"[name]": "*" + "".join(map(chr, range(first, first + 40)))} for first in range(0, 1000, 40)]
    body = as_latex(saved.report()) + as_latex(Document("", [Table("", "two\nlines", letters)]))
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert finished.returncode == 0, finished.stdout
    assert r"a\_b \& 50\%" in body


def test_a_notebook_shows_small_errors_in_full(saved):
    frame = saved.frame().assign(mae=1.39e-5)
    assert isinstance(frame, pd.DataFrame)
    assert "1.39e-05" in frame._repr_html_()
    assert "overshoot" not in frame._repr_html_()


def test_numbers_keep_three_digits():
    values = [0.1, 999.7, 123.4, -2e-6, 0.0, np.nan, np.inf, 12, True]
    assert list(map(cell, values)) == ["0.100", "1.00e+03", "123", "-2.00e-06", "0", "", "inf", "12", "yes"]


def test_thinning_a_line_keeps_its_peaks():
    values = np.zeros(1_000_003)
    values[[17, -1]] = 5, -4
    _, kept = thinned(np.arange(len(values)), values)
    assert (len(kept) < 2100, kept.max(), kept.min()) == (True, 5, -4)


def test_a_file_is_set_aside_and_never_overwritten(tmp_path, caplog):
    for contents in (b"first", b"first", b"second"):
        Folder(tmp_path).write({"table.csv": contents})
    assert [path.read_bytes() for path in sorted(tmp_path.rglob("*.csv"))] == [b"first", b"second"]
    assert "moved to" in caplog.text
