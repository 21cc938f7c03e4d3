"""Score candidate settings: by their poles and margin first where those are known, and then by a run."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vipc.analysis.frequency import Response
from vipc.analysis.probed import probed_responses
from vipc.analysis.report import linear_design
from vipc.checks import Array
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.registry import build, fitted
from vipc.controllers.settings import plain
from vipc.errors import DesignError
from vipc.models.task import Task
from vipc.simulation.driver import bare_plant
from vipc.simulation.effort import EffortMeter
from vipc.simulation.loops import linear_loops, tracking_env
from vipc.simulation.sequel import Ending
from vipc.simulation.simulate import trial
from vipc.simulation.sweep import score_settings

POSES = 2  # along the reference, at which the margin is taken on a nonlinear plant
PROBE_TOLERANCE = 0.02


class Scores(NamedTuple):
    """One entry per candidate. The MAE is infinite without a good run, and the peak NaN if it is unknown."""

    mae: Array
    effort: Array
    saturation: Array
    sensitivity_peak: Array
    growth_rate: Array


class Bar(NamedTuple):
    """What a candidate must reach to win. One that cannot is spared the costly part of its scoring."""

    sensitivity_peak: float  # past this it is not run, or not probed further
    could_win: Callable[[float, float], bool]  # by MAE and effort; if not, its peak is taken to be 1


@dataclass(frozen=True)
class Judge:
    """`has_poles` says that the maker is a built-in whose loop has a linear form."""

    env: Any
    task: Task
    name: str
    maker: Any
    fixed: Mapping[str, Any]
    seed: int
    start: float
    has_poles: bool

    @property
    def in_lanes(self) -> bool:
        bare = bare_plant(self.env)
        return self.has_poles and bare is not None and bare.is_compiled and self.maker.takes_batch(self.fixed)

    def __call__(self, candidates: Mapping[str, Array], bar: Bar) -> Scores:
        count = len(next(iter(candidates.values()))) if candidates else 1
        if not self.has_poles:
            each = (
                {key: plain(values[index]) for key, values in candidates.items()} for index in range(count)
            )
            return Scores(*np.transpose([self._singly(settings, bar) for settings in each]))
        peak, growth = self._linear(candidates, count)
        mae, effort, saturation = np.full((3, count), np.inf)
        runs = np.flatnonzero(~(growth > 0) & ~(peak > (np.inf if self.in_lanes else bar.sensitivity_peak)))
        if runs.size:
            choices = {
                key: (values if values.ndim > 1 else values.tolist(), runs)
                for key, values in candidates.items()
            }
            metrics = ["effort", "saturation"]
            scores, _ = score_settings(
                self.env, self.maker, choices, self.fixed, self.seed, metrics, self.start, self.task
            )
            mae[runs], effort[runs], saturation[runs] = (scores[name] for name in ("mae", *metrics))
        return Scores(mae, effort, saturation, peak, growth)

    @cached_property
    def _meter(self) -> EffortMeter:
        return EffortMeter(tracking_env(self.env))

    def _singly(self, settings: Mapping[str, Any], bar: Bar) -> tuple[float, ...]:
        """A plug-in may return a built-in controller. Any other loop is probed after its run."""
        try:
            controller = build(self.name, self.maker, self.task, {**self.fixed, **settings})
        except DesignError:
            return (np.inf,) * len(Scores._fields)
        peak = growth = np.nan
        if design := linear_design(self.env, controller):
            peak, growth = (each.item() for each in self._of_design(design, 1))
            if growth > 0 or peak > bar.sensitivity_peak:
                return np.inf, np.inf, np.inf, peak, growth
        run, _, ending = trial(self.env, fitted(controller, self.env), self.seed)
        run = run.after(self.start)
        effort = self._meter(run)
        if design is None and run.status == "ok":
            peak = _probed_peak(ending, bar) if bar.could_win(run.mae, effort) else 1.0
        return run.mae, effort, run.saturation, peak, growth

    def _linear(self, candidates: Mapping[str, Array], count: int) -> tuple[Array, Array]:
        """The sensitivity peak and the growth rate on the true plant; infinite without a design."""
        maker: ControllerType = self.maker
        results = np.full((2, count), np.inf)
        for index in range(count):
            given = {**self.fixed, **{key: values[index] for key, values in candidates.items()}}
            with suppress(DesignError):
                single = maker.design(self.name, self.task, given)[0]
                if (
                    not index
                    and count > 1
                    and (batch := maker.batch_like(single, self.name, given, candidates, count))
                ):
                    return self._of_design(batch, count)
                results[:, index : index + 1] = self._of_design(single, 1)
        return results[0], results[1]

    def _of_design(self, design: Design, count: int) -> tuple[Array, Array]:
        inner = tracking_env(self.env)
        peak, growth = np.full((2, count), np.nan)
        for loop in linear_loops(inner, design, POSES):
            response = Response(loop.form, inner.dt)
            radius = np.abs(response.poles).max(axis=-1, initial=1e-300)
            growth = np.fmax(growth, np.log(radius) / inner.dt)
            peak = np.fmax(
                peak,
                np.where(radius < 1, response.sensitivity_peak(), np.inf) if (radius < 1).any() else np.inf,
            )
        return peak, growth


def _probed_peak(ending: Ending, bar: Bar) -> float:
    peak = 0.0
    for response in probed_responses(ending, POSES, PROBE_TOLERANCE):
        if response is None:
            return np.nan
        peak = max(peak, response.sensitivity_peak().item())
        if peak > bar.sensitivity_peak:
            break
    return peak
