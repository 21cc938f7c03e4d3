"""Run a grid of settings."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array, integer
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.registry import build, fitted, resolve
from vipc.envs.base import TrackingEnv
from vipc.errors import DesignError, InputError, unknown
from vipc.models.task import Task
from vipc.numerics.packing import Packed
from vipc.simulation.driver import bare_plant
from vipc.simulation.effort import EffortMeter
from vipc.simulation.lanes import IN_LANES, run_in_lanes, takes_lanes
from vipc.simulation.loops import on_compiled_physics, task_for, tracking_env
from vipc.simulation.metrics import METRICS, first_sample
from vipc.simulation.run import scored_start
from vipc.simulation.simulate import simulate
from vipc.simulation.threads import exclusive, in_threads, one_blas_thread

BATCH_VALUES = 2**21  # bounds the matrices that one batch of designs holds


@dataclass(frozen=True)
class Sweep:
    """`status` and each metric that was asked for, such as `mae`,
    are arrays with one axis per key of `grid`.

    A status is "ok", "diverged", or "unsuitable" where the settings have no design. Either of the last
    two makes every metric infinite.
    """

    grid: dict[str, Sequence[Any]]
    status: Array
    metrics: dict[str, Array]

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("metrics", ()):
            raise AttributeError(
                f"This sweep has no {name!r}. Ask for a metric with sweep(..., metrics=[...])."
            )
        return self.metrics[name]

    @property
    def best(self) -> dict[str, Any]:
        """The settings with the least MAE."""
        if not (self.status == "ok").any():
            raise DesignError(
                "Every run of this sweep diverged or had no design. Widen the grid, or use tune."
            )
        place = np.unravel_index(np.argmin(self.mae), self.mae.shape)
        return {
            name: values[int(index)] for (name, values), index in zip(self.grid.items(), place, strict=True)
        }


@exclusive
def sweep(
    env: Any,
    controller: Any,
    grid: Mapping[str, Any],
    seed: int = 0,
    *,
    metrics: Sequence[str] = ("mae",),
    start: float = 0.0,
    **settings: Any,
) -> Sweep:
    """Simulate every combination of the values in `grid`, all on the same noise.

    An arm runs on its compiled physics.

    Args:
        controller: as for `make_controller`; `settings` are passed to every run.
        metrics: names from `Run`, or "effort".
        start: scoring starts at this time.
    """
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(
            f'grid must map settings to their values, such as {{"tau": [0.5, 1]}}, got {grid!r}.'
        )
    for name, values in grid.items():
        if (
            not isinstance(values, Sequence | np.ndarray)
            or isinstance(values, str)
            or np.shape(values[:1])[:1] != (1,)
        ):
            raise InputError(f"The grid's {name!r} must be a list of one or more values, got {values!r}.")
    shape = tuple(len(values) for values in grid.values())
    if math.prod(shape) > limits.GRID:
        raise InputError(
            f"The grid has {math.prod(shape):,} points, and the limit is {limits.GRID:,}. Split it."
        )
    indices = dict(zip(grid, np.indices(shape).reshape(len(shape), -1), strict=True))
    with one_blas_thread(), on_compiled_physics(env) as compiled:
        scores, refusals = score_settings(
            compiled,
            controller,
            {name: (grid[name], indices[name]) for name in grid},
            settings,
            seed,
            metrics,
            start,
        )
    if len(refusals) == math.prod(shape):
        raise refusals[0]
    status = np.where(np.isfinite(scores["mae"]), "ok", "diverged").astype("U10")
    status[list(refusals)] = "unsuitable"
    return Sweep(
        dict(grid), status.reshape(shape), {name: values.reshape(shape) for name, values in scores.items()}
    )


Choices = Mapping[str, tuple[Any, Array]]  # for each setting, its values and the index that each run takes


def score_settings(
    env: Any,
    controller: Any,
    choices: Choices,
    fixed: Mapping[str, Any],
    seed: int,
    metrics: Sequence[str],
    start: float,
    task: Task | None = None,
) -> tuple[dict[str, Array], dict[int, DesignError]]:
    """The metrics of each run, infinite where it diverged or has no design; and the errors of the latter."""
    inner, (name, maker, stored) = tracking_env(env), resolve(controller)
    task = task or task_for(env, controller)
    fixed, seed = {**stored, **fixed}, integer("seed", seed, 0, 2**63)
    metrics = list(dict.fromkeys(["mae", *([metrics] if isinstance(metrics, str) else metrics)]))
    for metric in set(metrics) - {*METRICS, "effort"}:
        raise unknown("metric", metric, [*METRICS, "effort"])
    first = first_sample(scored_start(start, inner.dt, inner.steps), inner.dt)
    runs = len(next(iter(choices.values()))[1]) if choices else 1
    scores, singly = {metric: np.full(runs, np.inf) for metric in metrics}, np.ones(runs, bool)
    refusals: dict[int, DesignError] = {}

    def settings_of(run: int) -> dict[str, Any]:
        return {**fixed, **{key: values[indices[run]] for key, (values, indices) in choices.items()}}

    bare = bare_plant(env)
    compiled = bare is not None and bare.is_compiled and isinstance(maker, ControllerType)
    if bare and compiled and isinstance(maker, ControllerType) and set(metrics) <= set(IN_LANES):
        for group, design in _designs(bare, name, maker, task, choices, runs, settings_of):
            found, singly[group] = run_in_lanes(bare, design, seed, metrics, first)
            for metric in metrics:
                scores[metric][group] = found[metric]

    def run_singly(runs: Array) -> None:
        own = copy.deepcopy(bare) if compiled else env
        meter = EffortMeter(tracking_env(own))
        for run in runs.tolist():
            try:
                made = build(name, maker, task, settings_of(run))
            except DesignError as error:
                refusals[run] = error
                continue
            result = simulate(own, fitted(made, own), seed).after(start)
            for metric in metrics:
                scores[metric][run] = meter(result) if metric == "effort" else getattr(result, metric)

    left = np.flatnonzero(singly)
    in_threads(run_singly, np.array_split(left, min(len(left), 8) if compiled else 1) if len(left) else [])
    return scores, refusals


def _designs(
    env: TrackingEnv,
    name: str,
    kind: ControllerType,
    task: Task,
    choices: Choices,
    runs: int,
    settings_of: Callable[[int], dict[str, Any]],
) -> Iterator[tuple[Array, Design]]:
    """Groups of runs that can share lanes, each with its batch of designs. Runs without one are left out."""
    size = task.plant.states + task.outputs * env.world.sensor_delay + task.inputs * env.world.action_delay
    for group, numeric in _batches(kind, choices, runs, size):
        singles: dict[str, list[tuple[int, Design]]] = {}
        for index, run in enumerate(group.tolist()):
            try:
                single = kind.design(name, task, given := settings_of(run))[0]
            except DesignError:
                continue
            if not takes_lanes(env, single):
                break
            if not index and (batch := kind.batch_like(single, name, given, numeric, len(group))):
                yield group, batch
                break
            singles.setdefault(Packed(single.law).fingerprint, []).append((run, single))
        for alike in singles.values():
            stages = alike[0][1].preview + 1  # a plan has tables for each
            most = max(8, BATCH_VALUES // (stages * 5 * size**2))
            for first in range(0, len(alike), most):
                members, designs = zip(*alike[first : first + most], strict=True)
                yield np.array(members), designs[0].batch([each.law for each in designs])


def _batches(
    controller: ControllerType, choices: Choices, runs: int, states: int
) -> list[tuple[Array, dict[str, Array]]]:
    """Runs that share their equations, with each one's values of the settings that are plain numbers."""
    numeric = {}
    for name, (values, _) in choices.items():
        same_shape = isinstance(values, np.ndarray) or len({np.shape(value) for value in values}) == 1
        if name in controller.settings and not controller.settings[name].structural and same_shape:
            numeric[name] = np.asarray(values)
    numeric = {name: values for name, values in numeric.items() if values.dtype.kind in "iuf"}
    kind = np.zeros(runs, np.int64)
    for name, (values, indices) in choices.items():
        if name not in numeric:
            kind = kind * len(values) + indices
    order = np.argsort(kind, kind="stable")
    size = max(8, min(4096, BATCH_VALUES // (5 * states) ** 2))
    groups = np.split(order, np.flatnonzero(np.diff(kind[order])) + 1)
    parts = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
    return [
        (part, {name: values[choices[name][1][part]] for name, values in numeric.items()}) for part in parts
    ]
