"""Score candidate settings: first by their poles and margin, and only then by a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vipc.analysis.report import response_of
from vipc.checks import Array
from vipc.controllers.design import Recipe
from vipc.controllers.settings import Batch
from vipc.errors import DesignError
from vipc.models.task import Task
from vipc.simulation.linked import bare_linear_env
from vipc.simulation.loops import is_plain_loop, linear_loops, tracking_env
from vipc.simulation.sweep import score_settings


class Scores(NamedTuple):
    """One entry per candidate. The peak is NaN without a linear form;
    the MAE is infinite without a good run.
    """

    mae: Array
    effort: Array
    sensitivity_peak: Array
    growth_rate: Array


@dataclass(frozen=True)
class Judge:
    env: Any
    task: Task
    name: str
    maker: Any
    fixed: Mapping[str, Any]
    seed: int
    start: float

    @property
    def in_lanes(self) -> bool:
        return (
            bare_linear_env(self.env) is not None
            and isinstance(self.maker, Recipe)
            and self.maker.takes_batch(self.fixed)
        )

    def __call__(self, candidates: Mapping[str, Array], worth_running: float = np.inf) -> Scores:
        """Candidates whose sensitivity peak is above `worth_running` are not simulated."""
        count = len(next(iter(candidates.values()))) if candidates else 1
        peak, growth = self._linear(candidates, count)
        mae, effort = np.full((2, count), np.inf)
        runs = np.flatnonzero(~(growth > 0) & ~(peak > (np.inf if self.in_lanes else worth_running)))
        if runs.size:
            choices = {
                key: (values if values.ndim > 1 else values.tolist(), runs)
                for key, values in candidates.items()
            }
            controller = self.name if isinstance(self.maker, Recipe) else self.maker
            scores = score_settings(
                self.env, controller, choices, self.fixed, self.seed, ["effort"], self.start, self.task
            )
            mae[runs], effort[runs] = scores["mae"], scores["effort"]
        return Scores(mae, effort, peak, growth)

    def _linear(self, candidates: Mapping[str, Array], count: int) -> tuple[Array, Array]:
        """The sensitivity peak and the growth rate on the true plant."""
        if not isinstance(self.maker, Recipe):
            return np.full(count, np.nan), np.full(count, np.nan)
        if self.in_lanes and count > 1:
            try:
                return self._of_design({key: Batch(values) for key, values in candidates.items()}, count)
            except DesignError:  # find out which candidate has no design
                pass
        results = np.full((2, count), np.inf)
        for index in range(count):
            try:
                results[:, index : index + 1] = self._of_design(
                    {key: values[index] for key, values in candidates.items()}, 1
                )
            except DesignError:
                continue
        return results[0], results[1]

    def _of_design(self, settings: Mapping[str, Any], count: int) -> tuple[Array, Array]:
        inner = tracking_env(self.env)
        design = self.maker.design(self.name, self.task, {**self.fixed, **settings})[0]
        peak, growth = np.full((2, count), np.nan)
        for loop in linear_loops(inner, design, points=2) if is_plain_loop(self.env) else ():
            response = response_of(loop, inner.dt)
            radius = np.abs(response.poles).max(axis=-1, initial=1e-300)
            growth = np.fmax(growth, np.log(radius) / inner.dt)
            peak = np.fmax(
                peak,
                np.where(radius < 1, response.sensitivity_peak(), np.inf) if (radius < 1).any() else np.inf,
            )
        return peak, growth
