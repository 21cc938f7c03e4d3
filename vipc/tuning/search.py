"""CMA-ES on the unit cube, with the limits as penalties."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from cmaes import CMA

from vipc.checks import Array
from vipc.controllers.settings import plain
from vipc.tuning.judge import Bar, Judge
from vipc.tuning.space import Axis

PENALTY = 10  # on the logarithm of a limit's excess, beside that of the MAE
HOPELESS = 1.25  # a run is not worth its time this far past the margin limit, or the best margin so far
UNKNOWN_PEAK = 100  # stands in for one that could not be probed, as no candidate may pass for that reason


class Candidate(NamedTuple):
    """These sort best first: any within the limits comes before all that are not."""

    beyond_limits: bool = True
    cost: float = np.inf
    mae: float = np.inf
    effort: float = np.inf
    saturation: float = np.inf
    sensitivity_peak: float = np.inf


class Search:
    def __init__(
        self, judge: Judge, axes: Mapping[str, Axis], max_sensitivity: float, max_effort: float
    ) -> None:
        self.judge, self.axes, self.max_sensitivity, self.max_effort = (
            judge,
            axes,
            max_sensitivity,
            max_effort,
        )
        self.evaluations, self.default_mae, self.best = 0, np.inf, Candidate()
        self.leaders: list[tuple[Candidate, dict[str, Any]]] = []  # each best so far, with its settings

    def run(self, budget: int) -> Iterator[None]:
        """Try the present settings, then yield after each generation."""
        self._try({})
        self.default_mae = self.best.mae
        yield
        spare = [0.5] * (len(self.axes) == 1)  # CMA-ES needs two dimensions
        start = np.array([axis.start_place for axis in self.axes.values()] + spare)
        cube, seeds = np.tile([0.0, 1.0], (len(start), 1)), np.random.SeedSequence(self.judge.seed)
        size = 32 if self.judge.in_lanes and budget >= 640 else None
        while self.evaluations < budget:
            seed = int(seeds.spawn(1)[0].generate_state(1)[0])
            optimizer = CMA(start.copy(), 0.2, cube, seed=seed, population_size=size)
            while self.evaluations < budget:
                count = min(optimizer.population_size, budget - self.evaluations)
                places = np.array([optimizer.ask() for _ in range(count)])
                costs = self._try(
                    {key: axis.value(places[:, i]) for i, (key, axis) in enumerate(self.axes.items())}
                )
                yield
                if np.ptp(costs) < 1e-3 or optimizer.should_stop():
                    if not self.best.beyond_limits and not self.judge.in_lanes:
                        return
                    break  # start again, in case this was a local minimum
                if count == optimizer.population_size:
                    optimizer.tell(list(zip(places, costs, strict=True)))

    def _rank(self, mae: Any, effort: Any, margin: Any = 0.0) -> tuple[Any, Any]:
        """Whether a candidate is beyond the limits, and its cost. `margin` is the peak's log excess."""
        excess = np.log(np.fmax(effort / self.max_effort, 1)) + margin
        return excess > 0, np.log(mae + 1e-300) + PENALTY * excess

    def _margin(self, peak: Any) -> Any:
        return np.log(np.fmax(np.where(np.isnan(peak), UNKNOWN_PEAK, peak) / self.max_sensitivity, 1))

    def candidate(self, mae: float, effort: float, saturation: float, peak: float) -> Candidate:
        beyond, cost = self._rank(mae, effort, self._margin(peak))
        return Candidate(bool(beyond), *map(float, (cost, mae, effort, saturation, peak)))

    def _try(self, candidates: Mapping[str, Array]) -> Array:
        hopeless = HOPELESS * np.fmax(self.max_sensitivity, self.best.sensitivity_peak)
        bar = Bar(hopeless, lambda mae, effort: self._rank(mae, effort) < self.best[:2])
        scores = self.judge(candidates, bar)
        self.evaluations += len(scores.mae)
        with np.errstate(all="ignore"):
            margin = self._margin(scores.sensitivity_peak)
            costs = self._rank(scores.mae, scores.effort, margin)[1]
            # Without a run, the margin or the growth rate still shows the way.
            blind = np.where(
                scores.growth_rate > 0,
                2e3 + np.log1p(scores.growth_rate * self.judge.task.dt * 1e3),
                1e3 + margin,
            )
        for index in np.flatnonzero(np.isfinite(scores.mae)):
            candidate = self.candidate(*(each[index] for each in scores[:4]))
            if candidate[:2] < self.best[:2]:
                self.best = candidate
                self.leaders.append(
                    (candidate, {key: plain(column[index]) for key, column in candidates.items()})
                )
        return np.where(np.isfinite(costs), costs, np.minimum(blind, 1e4))
