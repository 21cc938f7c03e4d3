"""The model parameters that a controller learns: their settings, ranges, and when they can be learned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, number
from vipc.controllers.settings import Setting, Settings
from vipc.errors import DesignError, InputError, unknown
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.models.task import Task
from vipc.numerics.jit import kernel

SETTINGS = {
    "parameters": Setting("table of model parameters to start from; default: the task's", structural=True),
    "parameter_spread": Setting("table of their standard deviations; 0 keeps one fixed", structural=True),
}
STILL = 5.0  # standard deviations of the smoothed velocity's noise


class Parameters(NamedTuple):
    spread: Array
    low: Array
    high: Array
    changing: Array
    smoothing: float
    slopes: Array  # (parameters, joints)
    motion: Array  # each joint's smoothed velocity, and its last reading


def learnable(task: Task, controller: str) -> tuple[Parameter, ...]:
    if not isinstance(task.model, MechanicalModel) or not task.model.parameters:
        raise DesignError(
            f"{controller} needs a model with named parameters, and {task.model} has none. "
            "Describe the plant as a NonlinearModel with parameters=."
        )
    return task.model.parameters


def new_parameters(
    declared: tuple[Parameter, ...], task: Task, settings: Settings, bandwidth: float
) -> tuple[Parameters, Array, Array]:
    """The kernel's data, and the starting values and deviations."""
    start = _table(settings, "parameters", {each.name: each.value for each in declared})
    spread = _table(settings, "parameter_spread", {each.name: each.spread for each in declared})
    for each, value, deviation in zip(declared, start, spread, strict=True):
        if not each.low <= value <= each.high or deviation < 0:
            raise InputError(
                f"The parameter {each.name} must start between {each.low:g} and {each.high:g}, with a spread of "
                f"zero or more; got {value:g} and {deviation:g}."
            )
    widest, low, high = (
        np.array([getattr(each, name) for each in declared], float) for name in ("spread", "low", "high")
    )
    changing = np.array([each.changing for each in declared], bool)
    smoothing = min(1.0, 2 * bandwidth * task.dt)
    slopes, motion = np.zeros((len(declared), task.joints)), np.zeros((2, task.joints))
    return (
        Parameters(np.maximum(widest, spread) * (spread > 0), low, high, changing, smoothing, slopes, motion),
        start,
        spread,
    )


def _table(settings: Settings, name: str, defaults: dict[str, float]) -> Array:
    given: Any = settings.other(name, None) or {}
    if not isinstance(given, Mapping):
        raise InputError(f'{name} must be a table such as {{"mass": 2}}, got {given!r}.')
    for key in given.keys() - defaults:
        raise unknown("model parameter", key, defaults)
    return np.array([number(f"{name}.{key}", value) for key, value in {**defaults, **given}.items()], float)


@kernel
def watch_motion(parameters: Parameters, measurement: Array, variances: Array) -> bool:
    """Whether the velocity sensors show motion beyond their noise, and are not stuck."""
    joints, share, motion, moving = parameters.motion.shape[1], parameters.smoothing, parameters.motion, False
    for j in range(joints):
        reading, threshold = measurement[joints + j], STILL**2 * variances[joints + j]
        motion[0, j] += share * (reading - motion[0, j])
        beyond = motion[0, j] ** 2 > threshold * share / (2 - share) and (reading - motion[0, j]) ** 2 < max(
            threshold, reading**2
        )
        moving |= beyond and reading != motion[1, j]
        motion[1, j] = reading
    return moving
