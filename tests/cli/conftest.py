import json
import sys
from typing import NamedTuple

import pytest

from vipc.cli import app
from vipc.errors import VipcError


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out, parse_constant=pytest.fail)["rows"]


@pytest.fixture
def vipc(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, from a folder with a space and an accent."""
    (tmp_path / "mes données").mkdir()
    monkeypatch.chdir(tmp_path / "mes données")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        try:
            app([str(each) for each in arguments], prog_name="vipc")
        except SystemExit as stop:
            return Result(stop.code, *capsys.readouterr())
        except VipcError as error:  # what `main` turns into status 2, as test_process.py shows
            return Result(2, capsys.readouterr().out, str(error))

    return run
