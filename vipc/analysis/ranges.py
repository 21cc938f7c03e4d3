"""How stability and error depend on settings."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipc import limits
from vipc.analysis.frequency import Response
from vipc.analysis.report import design_of
from vipc.analysis.steady_state import steady_state
from vipc.checks import Array, numbers
from vipc.controllers.registry import make_controller
from vipc.controllers.settings import plain
from vipc.errors import DesignError, InputError, unknown
from vipc.simulation.loops import episode_steps, linear_loops, settled_loop, task_for

DECADES = 6  # searched on either side of the present value


def _is_stable(env: Any, controller: Any) -> bool:
    inner, design = design_of(env, controller)
    loops = linear_loops(inner, design, at=(episode_steps(env) - 1) * inner.dt)
    return not any(loop.form.grows() for loop in loops)


def stable_range(env: Any, name: Any, setting: str, /, **settings: Any) -> tuple[Any, Any]:
    """The lowest and highest value of a setting between which no mode grows.

    The range is the one around the present value, or the nearest if that is unstable. An end that
    lies more than a million times away is given as 0 or infinity. Per-joint values scale together.
    """
    task = task_for(env, name)
    controller = make_controller(name, task, **settings)
    design_of(env, controller)
    adjustable = [key for key, value in controller.settings.items() if np.asarray(value).dtype.kind == "f"]
    if setting not in adjustable:
        raise unknown("numeric setting", setting, adjustable)
    value, settings = np.asarray(controller.settings[setting]), controller.units | settings
    if not (value.any() and np.isfinite(value).all()):
        raise InputError(
            f"A range is found by scaling {setting}, which is {plain(value)}. Start from another value."
        )

    def stable(exponent: float) -> bool:
        try:
            return _is_stable(env, make_controller(name, task, **settings | {setting: value * 10**exponent}))
        except DesignError:
            return False

    exponents = np.arange(-DECADES, DECADES + 0.1, 0.125)
    inside = next((each for each in sorted(exponents, key=abs) if stable(each)), None)
    if inside is None:
        raise DesignError(
            f"No value of {setting} within {DECADES} decades of {plain(value)} is stable. "
            "Change another setting."
        )
    ends = []
    for path, unbounded in (
        (exponents[exponents <= inside][::-1], 0.0),
        (exponents[exponents >= inside], np.inf),
    ):
        good, bad = next(
            ((good, bad) for good, bad in itertools.pairwise(path) if not stable(bad)), (None, None)
        )
        while good is not None and abs(good - bad) > 1e-7:
            good, bad = ((good + bad) / 2, bad) if stable((good + bad) / 2) else (good, (good + bad) / 2)
        ends.append(unbounded if good is None else plain(value * 10**good))
    return ends[0], ends[1]


@dataclass(frozen=True)
class StabilityMap:
    """One axis per key of `grid`. A point without a design counts as unstable.

    The MAE is infinite where unstable, and NaN where there is no formula.
    """

    grid: dict[str, Array]
    stable: Array
    steady_state_mae: Array


def stability_map(
    env: Any, name: Any, grid: Mapping[str, Sequence[float] | Array], /, **settings: Any
) -> StabilityMap:
    """Stability and steady-state MAE over the values of two settings."""
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must map two settings to their values, got {grid!r}.")
    task = task_for(env, name)
    axes = {key: numbers(key, values).ravel() for key, values in grid.items()}
    shape = tuple(len(values) for values in axes.values())
    if len(shape) != 2 or not 0 < shape[0] * shape[1] <= limits.GRID:
        raise InputError(
            f"A map needs two settings and 1 to {limits.GRID:,} points, "
            f"got {dict(zip(axes, shape, strict=True))}."
        )
    stable, mae = np.zeros(shape, bool), np.full(shape, np.inf)
    refusals: list[DesignError] = []
    for place in np.ndindex(shape):
        chosen = {key: values[index] for (key, values), index in zip(axes.items(), place, strict=True)}
        try:
            controller = make_controller(name, task, **settings | chosen)
        except DesignError as error:
            refusals.append(error)
            continue
        stable[place] = _is_stable(env, controller)
        if stable[place]:
            inner, design = design_of(env, controller)
            loop = settled_loop(inner, design)
            mae[place] = steady_state(inner, controller, loop, Response(loop.form, inner.dt)).mae
    if len(refusals) == stable.size:
        raise refusals[0]
    return StabilityMap(axes, stable, mae)
