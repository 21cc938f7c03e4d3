"""The files from which a results folder is resumed, loaded and rerun."""

import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vipc.descriptions import beside, map_files
from vipc.errors import InputError
from vipc.experiments.cases import Case, Scenario
from vipc.experiments.fingerprints import storable, versions
from vipc.experiments.worker import Trajectory
from vipc.files import relative
from vipc.outputs.folder import UNLISTED, Folder, file_name

FORMAT = 1
MANIFEST, JOURNAL = "experiment.json", "runs.jsonl"
DERIVED = ("report.html", "settings.json", "runs.csv")
_DRAWN = re.compile(r"plots/\d+-(response|error|action|effort)\.(png|pdf)|animations/\d+-[\w-]+\.gif")
TABLES = [f"{name}.{suffix}" for name in ("table", "joints") for suffix in ("csv", "json", "md", "tex")]
_WITH_PATHS = ("env", "arguments", "controller", "settings")

Records = dict[str, dict[int, dict[str, Any]]]  # by key and seed


class Manifest(NamedTuple):
    name: str
    cases: Sequence[Case]
    seeds: Sequence[int]
    baseline: str | None
    keys: Sequence[str]
    versions: dict[str, str]


def write_manifest(
    folder: Folder,
    name: str,
    cases: Sequence[Case],
    seeds: Sequence[int],
    baseline: str | None,
    keys: Sequence[str],
) -> None:
    """Make the folder this experiment's. Another's results move to `earlier/`, and still load from there."""

    start = home(folder.path)

    def stored(part: Case | Scenario) -> dict[str, Any]:
        values = {
            each.name: getattr(part, each.name)
            for each in fields(part)
            if each.name not in ("scenario", "source")
        }
        return {
            key: map_files(value, lambda path: relative(path, start)) if key in _WITH_PATHS else value
            for key, value in storable(values).items()
        }

    scenarios = {id(case.scenario): case.scenario for case in cases}
    places = {identity: place for place, identity in enumerate(scenarios)}
    contents = {
        "format": FORMAT,
        "name": name,
        "versions": versions(),
        "seeds": list(seeds),
        "baseline": baseline,
        "scenarios": [stored(each) for each in scenarios.values()],
        "cases": [
            {"key": key, "scenario": places[id(case.scenario)], **stored(case)}
            for case, key in zip(cases, keys, strict=True)
        ],
    }
    data, path = json.dumps(contents, indent=1).encode(), folder.path / MANIFEST
    folder.check_free([*TABLES[:4], *DERIVED])  # before any run is spent
    folder.claim([MANIFEST, JOURNAL])
    if path.is_file() and path.read_bytes() != data:
        place = folder.set_aside([MANIFEST, *_outputs(folder)])
        if place and (folder.path / JOURNAL).exists():
            shutil.copy(folder.path / JOURNAL, place)
    folder.write({MANIFEST: data})


def _outputs(folder: Folder) -> list[str]:
    """Our files that show an experiment's results. Others in the same subfolders are the user's."""
    inside = (
        f"{each.parent.name}/{each.name}"
        for name in ("plots", "animations")
        for each in (folder.path / name).glob("*")
    )
    written = folder.written()
    usual = [*TABLES, *DERIVED]
    return [
        name
        for name in (*usual, *inside)
        if name in written or (UNLISTED in written and (name in usual or _DRAWN.fullmatch(name)))
    ]


def check_belongs(folder: Path, keys: Sequence[str], seeds: Sequence[int]) -> None:
    """Refuse to put tables beside the runs of another experiment."""
    if (folder / MANIFEST).exists():
        stored = read_manifest(folder)
        if (list(stored.keys), list(stored.seeds)) != (list(keys), list(seeds)):
            raise InputError(f"{folder} holds another experiment. Save these results in another folder.")


def home(folder: Path) -> Path:
    """The folder in which results were made: their paths and trajectories start there."""
    return (
        folder.parents[1]
        if folder.parent.name == "earlier" and (folder.parents[1] / MANIFEST).exists()
        else folder
    )


def read_manifest(folder: Path) -> Manifest:
    def located(values: dict[str, Any]) -> dict[str, Any]:
        return {
            key: beside(home(folder), value) if key in _WITH_PATHS else value for key, value in values.items()
        }

    try:
        contents = json.loads((folder / MANIFEST).read_bytes())
        if (version := contents["format"]) == FORMAT:
            scenarios = [Scenario(**located(each)) for each in contents["scenarios"]]
            keys = [each.pop("key") for each in contents["cases"]]
            cases = [Case(scenarios[each.pop("scenario")], **located(each)) for each in contents["cases"]]
            return Manifest(
                contents["name"], cases, contents["seeds"], contents["baseline"], keys, contents["versions"]
            )
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder} is not a results folder: its {MANIFEST} cannot be read ({error})."
        ) from None
    raise InputError(f"{folder} has format {version!r}, and this vipc reads format {FORMAT}. Update vipc.")


def read_journal(folder: Path) -> Records:
    """A line that a crash cut short is skipped, and its run counts as not done."""
    records: Records = {}
    if (folder / JOURNAL).exists():
        with (folder / JOURNAL).open("rb") as file:
            for line in file:
                try:
                    record = json.loads(line)
                    records.setdefault(record.pop("key"), {})[record["seed"]] = record
                except (ValueError, KeyError, TypeError, AttributeError):
                    continue
    return records


class Journal:
    """Appends each run as it finishes. Nothing that is written is ever changed."""

    def __init__(self, folder: Folder) -> None:
        folder.claim([JOURNAL])
        self._file = (folder.path / JOURNAL).open("a+b")
        if self._file.tell():
            self._file.seek(-1, os.SEEK_END)
            self._file.write(b"" if self._file.read() == b"\n" else b"\n")  # ends a line that was cut short

    def add(self, records: Iterable[tuple[str, dict[str, Any]]]) -> None:
        lines = [json.dumps({"key": key} | record, default=storable) + "\n" for key, record in records]
        self._file.write("".join(lines).encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def trajectory_name(case: Case, key: str, seed: int) -> str:
    words = file_name(" ".join([*case.scenario.labels, case.label]) + " ").rpartition("-")[0]
    return f"trajectories/{words}-seed-{seed}-{key[:10]}.npz"


def write_trajectory(folder: Folder, name: str, trajectory: Trajectory) -> None:
    file = io.BytesIO()
    np.savez(file, **trajectory)  # type: ignore[arg-type]
    folder.write({name: file.getvalue()})


def read_trajectory(path: Path) -> Trajectory:
    with np.load(path) as file:
        return dict(file)
