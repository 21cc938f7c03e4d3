"""Where the learning of precisions and of parameters starts, and how far it may go."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array, number
from vipc.controllers.defaults import assumed_noise
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import DesignError, InputError, unknown
from vipc.frozen import altered
from vipc.inference.equation_error import EquationError, ErrorState, Motion, Regression
from vipc.inference.filter import NoiseModel
from vipc.inference.noise_learning import (
    NoiseLearning,
    NoiseState,
    SensorLearning,
    SensorState,
    Trend,
    TrendLearning,
)
from vipc.inference.parameter_learning import Fit, FitState
from vipc.inference.safeguards import Prior
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.models.task import Task

SETTINGS = {
    "parameters": SettingInfo(
        "table of model parameters to start from; default: the task's", structural=True
    ),
    "parameter_spread": SettingInfo("table of their standard deviations; 0 keeps one fixed", structural=True),
    # Far above the bandwidth it passes noise, which on some runs drives the mass to its floor.
    "fit_filter": SettingInfo(
        "rad/s of the low-pass filter on the error that parameters are fitted to", (0.05, 3)
    ),
}
LEARNING_SHARE = 0.075  # the default learning rate of precisions over the bandwidth
SETTLED = 0.01  # the share of its spread by which a surprise reopens a parameter that should not change


def noise_learning_for(
    nominal: NominalModel, noise: NoiseModel, settings: Settings, bandwidth: float
) -> tuple[NoiseLearning, NoiseState]:
    task, plant, authority = nominal.task, nominal.plant, nominal.scales.authority
    step = task.dt * settings.vector("learning_rate", 1, LEARNING_SHARE * bandwidth).item()
    pace, variance, noisy = bandwidth * task.dt, 1 / np.diag(noise.sensory), task.measurement_noise > 0
    held = np.block([[plant.A, plant.B], [np.eye(plant.inputs, plant.states + plant.inputs, plant.states)]])
    pushed = np.linalg.matrix_power(held, max(1, round(1 / pace)))[: plant.states, plant.states :]
    speed = noise.rate if noise.rate.size else np.full(plant.inputs, bandwidth)
    forces = (
        np.minimum(noise.force, np.maximum(nominal.force_noise / 3, 1e-5 * authority)),
        np.maximum(authority, noise.force),
    )
    speeds = np.minimum(speed, bandwidth / 200), np.maximum(speed, bandwidth / 2)
    learning = NoiseLearning(
        SensorLearning(
            min(1.0, step),
            noisy,
            velocity=None if task.impedance is None else 2 * tuple(task.untracked),
            floor=np.where(
                noisy, np.minimum(variance, task.measurement_noise**2) / 100, assumed_noise(task) ** 2
            ),
        ),
        force=TrendLearning(min(pace, 0.5), step / 1.5, *2 * np.log(forces)),
        rate=TrendLearning(min(pace, 0.5) / 10, step / 1.5, *2 * np.log(speeds)),
        direction=plant.C @ pushed,
        leak=noise.leak,
        dt=task.dt,
        pace=pace,
    )
    unseen, none, P = np.zeros(task.outputs), np.zeros(task.inputs), noise.prior_covariance
    sensors = SensorState(variance, variance, unseen, unseen, np.zeros((2, task.outputs)))
    trends = Trend(2 * np.log(noise.force), none), Trend(2 * np.log(speed), none)
    return learning, NoiseState(
        sensors, *trends, surprise=none, covariance=P, last_covariance=P, used=1 / variance
    )


def learnable(task: Task, controller: str) -> tuple[Parameter, ...]:
    if not isinstance(task.model, MechanicalModel) or not task.model.parameters:
        raise DesignError(
            f"{controller} needs a model with named parameters, and {task.model} has none. "
            "Describe the plant as a NonlinearModel with parameters=."
        )
    return task.model.learnable(task.extent.pace)


def fit_speed(task: Task, bandwidth: float) -> float:
    """The default filter passes the reference's motion, and little of the loop's own."""
    return min(bandwidth / 2, max(7 * task.extent.pace, 0.01 / task.dt))


def fit_for(
    nominal: NominalModel,
    declared: tuple[Parameter, ...],
    settings: Settings,
    bandwidth: float,
    memory: float | None = None,
) -> tuple[Fit, FitState]:
    task, n, dt = nominal.task, nominal.task.joints, nominal.task.dt
    start = _table(settings, "parameters", {each.name: each.value for each in declared})
    spread = _table(settings, "parameter_spread", {each.name: each.spread for each in declared})
    for each, value, deviation in zip(declared, start, spread, strict=True):
        if not each.low <= value <= each.high or deviation < 0:
            raise InputError(
                f"The parameter {each.name} must start between {each.low:g} and {each.high:g}, "
                "with a spread of "
                f"zero or more; got {value:g} and {deviation:g}."
            )
    speed = settings.vector("fit_filter", 1, fit_speed(task, bandwidth)).item()
    jitter = np.linalg.norm(nominal.mass * assumed_noise(task)[n:], axis=1)  # momentum noise, from all joints
    strength = task.scales.authority
    rows = [
        (each.spread * (given > 0), each.low, each.high, 1 if each.changing else SETTLED)
        for each, given in zip(declared, spread, strict=True)
    ]
    spreads, low, high, reopened = np.array(
        rows + [(0.2 * force, -np.inf, np.inf, 1) for force in strength]
    ).T
    harmless = np.minimum(
        high, np.append(start + _harmless_excess(nominal, declared, bandwidth), np.zeros(n))
    )
    prior = Prior(np.append(start, np.zeros(n)), spreads, reopened * spreads, low, high, harmless)
    # Noise through the filter; times 4, as successive errors overlap. The last term allows for the time step.
    floor = speed * dt * ((jitter * speed) ** 2 + task.force_noise**2) + (1e-4 * strength) ** 2
    stride = float(round(np.clip(0.5 / (speed * dt), 1, limits.STEPS)))
    keep = None if memory is None else float(np.exp(-max(dt, 0.5 / speed) / memory))
    error = EquationError(smoothing=float(-np.expm1(-speed * dt)), grace=4 * stride)
    empty, depth = (
        Regression(*np.zeros((2, len(declared), n)), *np.zeros((2, n))),
        task.sensor_delay + task.action_delay + 1,
    )
    motion = Motion(np.zeros(n), (jitter / dt) ** 2 + floor, grace=0.0)
    first = FitState(
        ErrorState(
            empty, empty, motion, np.zeros(2 * n), np.zeros((depth, n)), np.zeros((depth, 2 * n)), samples=0.0
        ),
        prior.mean,
        covariance=np.diag(np.append(spread, spreads[len(declared) :]) ** 2),
        variance=floor,
        worst=2 * floor,
        change=0 * prior.mean,
        wait=0.0,
    )
    return Fit(error, prior, keep, stride, floor, tuple(each.name for each in declared)), first


def _harmless_excess(nominal: NominalModel, declared: tuple[Parameter, ...], bandwidth: float) -> Array:
    """How far each parameter may be too high before the damping that it cancels is a quarter of the
    feedback's.
    """
    task, count = nominal.task, len(declared)
    excess = np.full(count, np.inf)
    model = task.model
    assert isinstance(model, MechanicalModel)
    velocity = np.outer([1.1, 0.9, -1.1, -0.9], task.speed)
    told, mobility = model.theta, np.diag(np.linalg.inv(nominal.mass))

    def damping(theta: Array) -> Array:
        return (
            [1, -1, -1, 1]
            @ altered(model, theta=theta).inverse_dynamics(task.start + 0 * velocity, velocity, 0 * velocity)
            / (0.4 * task.speed)
        )

    for index, nudge in enumerate(1e-3 * each.spread for each in declared):
        slope = (damping(told + nudge * np.eye(count)[index]) - damping(told)) / nudge
        excess[index] = 0.4 * bandwidth / max((slope * mobility).max(), 1e-300)
    return excess


def _table(settings: Settings, name: str, defaults: dict[str, float]) -> Array:
    given: Any = settings.other(name, None) or {}
    if not isinstance(given, Mapping):
        raise InputError(f'{name} must be a table such as {{"mass": 2}}, got {given!r}.')
    for key in given.keys() - defaults:
        raise unknown("learned parameter", key, defaults)
    return np.array([number(f"{name}.{key}", value) for key, value in {**defaults, **given}.items()], float)
