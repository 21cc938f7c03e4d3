"""Reactive active inference (Baioumy, Mattamala and Hawes, section II).

    d(beliefs)/dt = drift - k_mu dF/d(beliefs)        d(action)/dt = -k_a dF/d(action)

Each derivative counts per `time_unit`, T, which makes all four errors lengths.
"""

from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.declared import LEARNING, FreeEnergy
from vipc.controllers.defaults import default_bandwidth
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.nominal import mechanical
from vipc.controllers.settings import SettingInfo, Settings
from vipc.models.task import Task

Table = dict[str, Any]

SETTINGS = {
    "tau": SettingInfo(
        "seconds in which the belief expects to reach the reference; the response lags by it", (1e-3, 1)
    ),
    "action_rate": SettingInfo("k_a per unit inertia: how fast the action descends F", (0.01, 100)),
    "scale_by_mass": SettingInfo(
        "false takes action_rate as k_a itself, as papers print it", structural=True
    ),
    "time_unit": SettingInfo(
        "seconds in which the errors count time: tau, or 1 if a rate or precision is given", unit=True
    ),
    "belief_rate": SettingInfo(
        "k_mu: how fast beliefs descend F; follows action_rate by default", (0.003, 3)
    ),
    "position_precision": SettingInfo("p_o: trust in the measured position", (0.01, 300)),
    "velocity_precision": SettingInfo("p_o': trust in the measured velocity", (0.1, 300)),
    "attractor_precision": SettingInfo("p_mu: pull of the reference on the velocity belief", (1e-3, 30)),
    "attractor_velocity_precision": SettingInfo("p_mu': its pull on the acceleration belief", (1e-4, 30)),
    "reference_velocity": SettingInfo(
        "add the reference's motion to the attractor, which removes the lag", structural=True
    ),
    "iterations": SettingInfo("gradient steps per tick, each over dt / iterations", structural=True),
    "learn_tau": SettingInfo("learn tau, within a range that is stable", structural=True),
    **LEARNING,
}
PRECISIONS = ("position", "velocity", "attractor", "attractor_velocity")
GAINS = {"action_rate", "belief_rate", *(f"{name}_precision" for name in PRECISIONS)}


def errors(
    position: Array,
    velocity: Array,
    position_belief: Array,
    velocity_belief: Array,
    acceleration_belief: Array,
    reference: Array,
    reference_velocity: Array,
    tau: Array,
) -> Table:
    return {
        "position": position - position_belief,
        "velocity": velocity - velocity_belief,
        "attractor": velocity_belief - (reference - position_belief) / tau,
        "attractor_velocity": acceleration_belief - (reference_velocity - velocity_belief) / tau,
    }


def errors_on_the_move(
    position: Array,
    velocity: Array,
    position_belief: Array,
    velocity_belief: Array,
    acceleration_belief: Array,
    reference: Array,
    reference_velocity: Array,
    reference_acceleration: Array,
    tau: Array,
) -> Table:
    """The attractor also expects the reference's own motion."""
    beliefs = position_belief, velocity_belief, acceleration_belief
    found = errors(position, velocity, *beliefs, reference, reference_velocity, tau)
    carried = {"attractor": reference_velocity, "attractor_velocity": reference_acceleration}
    return found | {name: found[name] - motion for name, motion in carried.items()}


def first_beliefs(position: Array, velocity: Array) -> Table:
    return {"position_belief": position, "velocity_belief": velocity, "acceleration_belief": 0 * position}


def drift(velocity_belief: Array, acceleration_belief: Array) -> Table:
    return {"position_belief": velocity_belief, "velocity_belief": acceleration_belief}


def action_effect(time_unit: Array) -> Table:
    """The action is taken to raise the measured position and velocity alike."""
    return {"position": 1 / time_unit, "velocity": 1 / time_unit**2}


def precision_factors(time_unit: Array) -> Table:
    return {"velocity": time_unit**2, "attractor": time_unit**2, "attractor_velocity": time_unit**4}


def rates(belief_rate: Array, action_rate: Array, time_unit: Array) -> Table:
    return {
        "position_belief": belief_rate,
        "velocity_belief": belief_rate / time_unit**2,
        "acceleration_belief": belief_rate / time_unit**4,
        "action": action_rate.reshape(len(belief_rate), -1),
    }


def _declared(errors: Any) -> FreeEnergy:
    return FreeEnergy(
        errors,
        beliefs=first_beliefs,
        precisions=dict.fromkeys(PRECISIONS, 1.0),
        drift=drift,
        action_effect=action_effect,
        rates=rates,
        precision_factors=precision_factors,
    )


DECLARED = {False: _declared(errors), True: _declared(errors_on_the_move)}


def build(task: Task, settings: Settings) -> Design:
    values = _values(task, settings)
    times = {"tau": (1, 1 / 30)} if settings.flag("learn_tau", False) else {}
    declared = DECLARED[settings.flag("reference_velocity", False)]
    return declared.design_with(task, settings, values, 1 / values["time_unit"], times)


def _values(task: Task, settings: Settings) -> dict[str, Array]:
    """By default the loop is a PI law on velocity, crossing over at k_a / k_mu, inside a lag of tau."""
    n, (stiffness, damping, mass) = task.joints, mechanical(task, "reactive")
    # The integral gain, 0.3 crossover^2, must outweigh springs and gravity where the time step allows.
    springiness = np.sqrt(np.abs(np.linalg.eigvals(np.linalg.solve(mass, stiffness))).max())
    reach = 0.7 / task.dt / (2.5 + task.sensor_delay + task.action_delay)
    crossover = max(1.6 * default_bandwidth(task).min(), min(6 * springiness, reach))
    belief_rate = min(5 * crossover, 1 / task.dt)
    # A joint that is mostly a damper needs a rate for that, not for its inertia.
    impedance = mass + np.diag(np.abs(np.diag(damping))) / (2 * crossover)
    load = np.diag(impedance) / np.diag(mass)
    scaled = settings.flag("scale_by_mass", True)
    inertia = 1.0 if scaled else np.diag(mass)
    action_rate = settings.vector("action_rate", n, belief_rate * crossover * load * inertia, "nonnegative")
    following = np.where(action_rate > 0, np.sqrt(5 * action_rate / inertia / load), belief_rate)
    tau = settings.vector("tau", n, 1.0, infinite=True)
    # Published gains count in seconds. The default ones count in tau, so that they suit any time scale.
    unit = 1.0 if GAINS & settings.given.keys() else np.where(np.isfinite(tau), tau, 1.0)
    gain = action_rate[..., None] * (
        impedance / load[:, None] if scaled else np.eye(n)
    )  # its diagonal is k_a
    values = {
        "action_rate": gain.reshape(*gain.shape[:-2], -1),  # row after row
        "belief_rate": settings.vector("belief_rate", n, np.minimum(following, 1 / task.dt)),
        "tau": tau,
        "time_unit": settings.vector("time_unit", n, unit),
    }
    attraction = 0.15 * crossover / belief_rate
    for name, default in zip(PRECISIONS, (1.0, 1.0, attraction, attraction), strict=True):
        values[f"{name}_precision"] = settings.vector(f"{name}_precision", n, default)
    return values


REACTIVE = ControllerType("Active inference whose beliefs are drawn to the reference", SETTINGS, build)
