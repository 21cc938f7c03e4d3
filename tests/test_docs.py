"""The code in the README and the docs runs, and their links lead somewhere."""

import re
import runpy
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


@PAGES
def test_code_runs(page, tmp_path, monkeypatch):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
    if not code or (re.search("Panda|Iiwa|panda|urdf", code) and not find_spec("pybullet")):
        pytest.skip("no code, or no PyBullet")
    for folder in ("envs", "controllers", "experiments"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(code, "utf-8")
    runpy.run_path("page.py", run_name="__main__")


@PAGES
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
