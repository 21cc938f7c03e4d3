"""The runs of an experiment, and their summary."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.experiments import statistics, store
from vipc.experiments.cases import Case, describe
from vipc.experiments.worker import (
    PER_JOINT,
    SCORES,
    Trajectory,
    controller_for,
    env_for,
    trajectory_of,
)
from vipc.outputs.folder import Folder
from vipc.simulation.simulate import simulate
from vipc.simulation.threads import one_blas_thread


@dataclass(frozen=True, repr=False)
class Summary:
    """`records` holds, for each case, the record of each seed. A run that failed scores infinity."""

    name: str
    cases: Sequence[Case]
    seeds: Sequence[int]
    baseline: str | None
    records: Sequence[Mapping[int, dict[str, Any]]]
    keys: Sequence[str]
    folder: Path | None = None
    loaded: bool = False

    def facts(self, index: int) -> dict[str, Any]:
        """A case's reference, dt, duration, joints, uses and full settings. Empty if it could not run."""
        return self.records[index][self.seeds[0]].get("facts", {})

    def scores(self, index: int, name: str = "mae") -> Array:
        """One per seed."""
        records = self.records[index]
        return np.array([_score(records[seed], name) for seed in self.seeds])

    @cached_property
    def groups(self) -> list[list[int]]:
        """The places of the cases of each scenario."""
        groups: dict[Any, list[int]] = {}
        for index, case in enumerate(self.cases):
            groups.setdefault(case.scenario.labels, []).append(index)
        return list(groups.values())

    @cached_property
    def labels(self) -> list[dict[str, Any]]:
        """The columns that say which case a row is."""
        labels: dict[int, dict[str, Any]] = {}
        for group in self.groups:
            own = next((self.facts(index)["reference"] for index in group if self.facts(index)), "")
            for index in group:
                case = self.cases[index]
                varied = {**case.scenario.varied, **case.varied}
                labels[index] = case.labels | {"reference": case.scenario.reference or own}
                labels[index] |= {
                    f"grid.{key}": value if isinstance(value, int | float) else describe(value)
                    for key, value in varied.items()
                }
        return [labels[index] for index in range(len(self.cases))]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One per case, with means over the seeds."""
        rows = [self._row(index) for index in range(len(self.cases))]
        for group in self.groups:
            samples = [self.scores(index) for index in group]
            best = statistics.clear_best(samples)
            base = next(
                (place for place, i in enumerate(group) if self.cases[i].label == self.baseline), None
            )
            for place, index in enumerate(group):
                rows[index]["best"] = place == best
                if base is not None and place != base:
                    mean, low, high = statistics.difference(samples[place], samples[base])
                    rows[index] |= {"difference": mean, "difference_low": low, "difference_high": high}
        return rows

    def _row(self, index: int) -> dict[str, Any]:
        runs = [self.records[index][seed] for seed in self.seeds]
        failures = [run for run in runs if run["status"] != "ok"]
        telling = (failures or runs)[0]
        mae, low, high = statistics.estimate(self.scores(index))
        row = self.labels[index] | {"status": telling["status"], "mae": mae, "mae_low": low, "mae_high": high}
        for name in SCORES[1:]:
            values = [_score(run, name) for run in (runs[:1] if name == "lag" else runs)]
            row[name] = math.inf if failures else math.fsum(values) / len(values)
        uses = ", ".join(self.facts(index).get("uses", ()))
        return row | {
            "uses": uses,
            "seeds": len(runs),
            "failures": len(failures),
            "reason": telling["reason"],
        }

    @cached_property
    def joint_rows(self) -> list[dict[str, Any]]:
        """One per case and joint."""
        rows = []
        for index, row in enumerate(self.rows):
            runs = [self.records[index][seed] for seed in self.seeds]
            split = all("joints" in run for run in runs)
            for place, joint in enumerate(self.facts(index).get("joints", [""])):
                scores = {
                    name: float(np.mean([run["joints"][name][place] for run in runs]))
                    if split and name in runs[0]["joints"]
                    else row[name]
                    for name in PER_JOINT
                }
                whole = {name: row[name] for name in ("seeds", "failures", "reason")}
                rows.append(self.labels[index] | {"joint": joint, "status": row["status"]} | scores | whole)
        return rows

    def run_rows(self) -> list[dict[str, Any]]:
        """One per case and seed."""
        return [
            labels
            | {name: records[seed][name] for name in ("seed", "status")}
            | {name: _score(records[seed], name) for name in SCORES}
            | {"reason": records[seed]["reason"]}
            for labels, records in zip(self.labels, self.records, strict=True)
            for seed in self.seeds
        ]

    def trajectory(self, index: int) -> Trajectory | None:
        """A case's first seed: from the folder or, unless these results were loaded, simulated again."""
        case, name = (
            self.cases[index],
            store.trajectory_name(self.cases[index], self.keys[index], self.seeds[0]),
        )
        if self.folder and (store.home(self.folder) / name).exists():
            return store.read_trajectory(store.home(self.folder) / name)
        if self.loaded or not self.facts(index):
            return None
        with one_blas_thread(), closing(env_for(case.scenario)) as env:
            trajectory = trajectory_of(simulate(env, controller_for(case, env), self.seeds[0]))
        if self.folder:
            store.write_trajectory(Folder(store.home(self.folder)), name, trajectory)
        return trajectory


def _score(record: Mapping[str, Any], name: str) -> float:
    return record.get(name, math.nan) if record["status"] == "ok" else math.inf
