"""What an experiment returns, and what a results folder is read as."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vipc.errors import InputError, unknown
from vipc.experiments import store
from vipc.experiments.fingerprints import storable
from vipc.experiments.presentation import present
from vipc.experiments.summary import Summary
from vipc.outputs.document import Document
from vipc.outputs.folder import Folder, writing
from vipc.outputs.table import Table
from vipc.outputs.text import as_csv, as_terminal

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Results(Summary):
    """An experiment's rows, to read, show or save. A run that failed scores infinity."""

    def frame(self, per: str = "case") -> DataFrame:
        """A pandas frame with one row per "case", "run" or "joint"."""
        from vipc.outputs.frames import ResultFrame

        if per not in ("case", "run", "joint"):
            raise unknown("kind of row", per, ["case", "run", "joint"])
        return ResultFrame(
            self.rows if per == "case" else self.run_rows() if per == "run" else self.joint_rows
        )

    def report(self, *, per_joint: bool = False) -> Document:
        return present(self, per_joint)

    def save(self, out: str | Path | None = None, report: Document | None = None) -> None:
        """Write tables, plots, report, each run's scores and the settings in use; by default to `folder`."""
        from vipc.outputs.save import save_report

        if (out := out or self.folder) is None:
            raise InputError("These results have no folder. Name one: save(out).")
        runs = as_csv(Document(self.name, [Table("runs", self.name, self.run_rows())]))
        used = [labels | self.facts(index) for index, labels in enumerate(self.labels)]
        settings = json.dumps(used, indent=1, default=storable)
        with writing(out):
            store.check_belongs(Path(out), self.keys, self.seeds)
            Folder(out).write({"runs.csv": runs.encode(), "settings.json": settings.encode()})
            save_report(report or self.report(), out)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def __repr__(self) -> str:
        return as_terminal(self.report())


def load_results(folder: str | Path) -> Results:
    """Read a results folder. This simulates nothing and runs no plug-in."""
    manifest, stored = store.read_manifest(Path(folder)), store.read_journal(Path(folder))
    records = [stored.get(key, {}) for key in manifest.keys]
    if missing := sum(seed not in each for each in records for seed in manifest.seeds):
        raise InputError(f"{folder} still lacks {missing:,} runs. Finish them with: vipc run {folder}")
    return Results(
        manifest.name,
        manifest.cases,
        manifest.seeds,
        manifest.baseline,
        records,
        manifest.keys,
        Path(folder),
        True,
    )
