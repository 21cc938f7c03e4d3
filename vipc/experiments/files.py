"""Experiment files, such as those in `experiments/`."""

from __future__ import annotations

import reprlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vipc import limits
from vipc.checks import integer, number
from vipc.descriptions import beside, match_keys, naming, read_description, take_text
from vipc.errors import InputError
from vipc.experiments.cases import Case, Scenario, describe
from vipc.experiments.combinations import cross
from vipc.experiments.experiment import Experiment
from vipc.experiments.fingerprints import versions
from vipc.experiments.store import read_manifest
from vipc.outputs.folder import log

if TYPE_CHECKING:
    from pandas import DataFrame

KEYS = (
    "name",
    "envs",
    "controllers",
    "references",
    "seeds",
    "baseline",
    "start",
    "set",
    "conditions",
    "grid",
)


def load_experiment(path: str | Path) -> Experiment:
    """From an experiment file, or from the results folder of an earlier run."""
    path = Path(path)
    if path.is_dir():
        stored, now = read_manifest(path), versions()
        if changed := [
            f"{name} ({was}, now {now.get(name)})"
            for name, was in stored.versions.items()
            if was != now.get(name)
        ]:
            log.warning(
                "%s was made with other versions of: %s. Digits may differ.", path, ", ".join(changed)
            )
        return Experiment(stored.cases, stored.seeds, stored.baseline, stored.name, str(path))
    with naming(path):
        typed = match_keys(read_description(path), KEYS, "key")
        if "controllers" not in typed:
            raise InputError('An experiment needs a line such as controllers = ["reactive", "lqg"].')
        given = beside(path.parent, typed)
        start = number("start", given.get("start", 0.0), "nonnegative")
        labels = [describe(each) for each in _listed(typed.get("references", []))]
        if len(set(labels)) < len(labels):
            raise InputError(f"A reference is listed twice in {labels}. Remove one.")
        cases = cross(
            [_scenario(each, start) for each in _listed(given.get("envs", "mass-spring-damper"))],
            [_case(each) for each in _listed(given["controllers"])],
            dict(zip(labels, _listed(given.get("references", [])), strict=True)),
            settings=_table("set", given.get("set", {})),
            conditions={
                name: _table(f"conditions.{name}", each)
                for name, each in _table("conditions", given.get("conditions", {})).items()
            },
            grid=_spaced(_table("grid", given.get("grid", {}))),
        )
        name = _text("name", typed.get("name", "")) or path.stem
        return Experiment(cases, given.get("seeds", 1), typed.get("baseline"), name, str(path))


def run_experiment(
    experiment: str | Path | Experiment,
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | Path | None = None,
) -> DataFrame:
    """`vipc run` in Python: a pandas frame with one row per case. Files are written only to `out`."""
    loaded = experiment if isinstance(experiment, Experiment) else load_experiment(experiment)
    results = loaded.run(jobs=jobs, scheduler=scheduler, out=out)
    if out is not None:
        results.save()
    return results.frame()


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table, headed [{key}], got {reprlib.repr(value)}.")
    for misplaced in value.keys() & set(KEYS) if key != "conditions" else ():
        if not isinstance(value[misplaced], dict):
            raise InputError(f"The key {misplaced!r} stands below [{key}]. Move it above the first table.")
    return value


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{key} must be text in quotes, got {reprlib.repr(value)}.")
    return value


def _entry(kind: str, entry: Any, more: tuple[str, ...] = ()) -> tuple[str, str, dict[str, Any]]:
    """What an entry of `envs` or `controllers` makes, its name and its other keys."""
    values = match_keys(
        entry if isinstance(entry, dict) else {kind: entry}, [kind, "name", *more], "key", others=True
    )
    return take_text(values, kind, "NAME"), _text("name", values.pop("name", "")), values


def _scenario(entry: Any, start: float) -> Scenario:
    env, name, arguments = _entry("env", entry, ("start",))
    start = arguments.pop("start", start)
    return Scenario(env, arguments, name, start=start)


def _case(entry: Any) -> Case:
    controller, name, settings = _entry("controller", entry)
    case = Case(Scenario(), controller, name=name).resolved()
    settings = match_keys(settings, case.declared()[0], "setting", others=True)
    return replace(case, settings={**case.settings, **settings})


def _spaced(grid: dict[str, Any]) -> dict[str, Any]:
    """Lists in place of `{from, to, count}`: equal factors, or equal steps if `log = false`."""
    return {key: _values(each) if isinstance(each, dict) else each for key, each in grid.items()}


def _values(table: dict[str, Any]) -> Any:
    if not {"from", "to", "count"} & {key.lower() for key in table}:
        return _spaced(table)
    span = match_keys(table, ["from", "to", "count", "log"], "key of a range")
    log = span.get("log", True)
    if not isinstance(log, bool):
        raise InputError(f"A range's log must be true or false, got {reprlib.repr(log)}.")
    ends = [
        number(f"A range's {key!r}", span.get(key), "positive" if log else "any") for key in ("from", "to")
    ]
    count = integer("A range's 'count'", span.get("count"), 1, limits.GRID)
    return [float(f"{each:.6g}") for each in (np.geomspace if log else np.linspace)(ends[0], ends[1], count)]
