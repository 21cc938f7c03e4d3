"""Reactive active inference (Baioumy, Mattamala and Hawes, section II)."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.controllers.design import Design, Recipe
from vipc.controllers.feed import Feed
from vipc.controllers.frame import LINEAR_RANGE, Frame, default_bandwidth, mechanical
from vipc.controllers.free_energy import FreeEnergy, Term
from vipc.controllers.learning import LEARNING_RATE, LearnedPositive
from vipc.controllers.settings import Setting, Settings
from vipc.errors import DesignError
from vipc.models.loop import close_loop
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import Task
from vipc.numerics.signals import Signal, constant, diagonal, symbol
from vipc.numerics.system import System

SETTINGS = {
    "tau": Setting(
        "seconds in which the belief expects to reach the reference; the response lags by it", (1e-3, 1)
    ),
    "action_rate": Setting("k_a per unit inertia: how fast the action descends F", (0.01, 100)),
    "scale_by_mass": Setting("false takes action_rate as k_a itself, as papers print it", structural=True),
    "time_unit": Setting(
        "seconds in which the errors count time: tau, or 1 if a rate or precision is given", unit=True
    ),
    "belief_rate": Setting("k_mu: how fast beliefs descend F; follows action_rate by default", (0.003, 3)),
    "position_precision": Setting("p_o: trust in the measured position", (0.01, 300)),
    "velocity_precision": Setting("p_o': trust in the measured velocity", (0.1, 300)),
    "attractor_precision": Setting("p_mu: pull of the reference on the velocity belief", (1e-3, 30)),
    "attractor_velocity_precision": Setting("p_mu': its pull on the acceleration belief", (1e-4, 30)),
    "reference_velocity": Setting(
        "add the reference's motion to the attractor, which removes the lag", structural=True
    ),
    "iterations": Setting("gradient steps per tick, each over dt / iterations", structural=True),
    "learn_precision": Setting("learn the four precisions, within a range that is stable", structural=True),
    "learn_tau": Setting("learn tau, within a range that is stable", structural=True),
    **LEARNING_RATE,
    "error_scale": Setting("when learning, the prediction error for which a precision of 1 is right"),
}
PRECISIONS = ("position", "velocity", "attractor", "attractor_velocity")
GAINS = {"action_rate", "belief_rate", *(f"{name}_precision" for name in PRECISIONS)}
BELIEFS = ("position_belief", "velocity_belief", "acceleration_belief")


def free_energy(task: Task, values: Mapping[str, Any], reference_velocity: bool) -> FreeEnergy:
    """Each of `values` is an array, or a signal if it is learned. "pull" is 1 / tau.

    Each derivative counts per "time_unit", T, which makes all four errors lengths.
    """
    joints, T = task.joints, values["time_unit"]
    o, o1 = (task.motion_units * symbol("measurement", 2 * joints)).split(2)
    m, m1, m2 = (symbol(name, joints) for name in BELIEFS)
    r, r1, r2 = (symbol(f"reference{suffix}", joints) for suffix in ("", "_velocity", "_acceleration"))
    b, carried = values["pull"], float(reference_velocity)
    errors = (o - m, o1 - m1, m1 - b * (r - m) - carried * r1, m2 - b * (r1 - m1) - carried * r2)
    precisions = [
        values[f"{name}_precision"] * T ** (2 * order)
        for name, order in zip(PRECISIONS, (0, 1, 1, 2), strict=True)
    ]
    terms = {
        name: Term(error, precision if isinstance(precision, Signal) else diagonal(precision))
        for name, error, precision in zip(PRECISIONS, errors, precisions, strict=True)
    }
    return FreeEnergy(dict.fromkeys([*BELIEFS, "pull"], joints) | {"measurement": 2 * joints}, terms)


def build(task: Task, settings: Settings) -> Design:
    feed, values = Feed(Frame(task)), _values(task, settings)
    learned = [f"{name}_precision" for name in PRECISIONS if settings.flag("learn_precision", False)]
    learned += ["pull"] * settings.flag("learn_tau", False)
    system = System()
    if not learned:
        return Design(system, feed, BELIEFS, _descend(system, feed, settings, values))
    rate = task.dt * settings.vector("learning_rate", task.joints, 1 / values["time_unit"])
    noise = (task.measurement_noise * np.abs(task.motion_units)).reshape(2, -1)
    usual = np.maximum(
        LINEAR_RANGE * task.scales.size, 3 * np.maximum(noise[0], noise[1] * values["time_unit"])
    )
    scale = settings.vector("error_scale", task.joints, usual) ** -2
    ranges = _stable_ranges(feed, settings, values, learned)
    unknowns = {name: LearnedPositive(system, name, values[name], *ranges[name]) for name in learned}
    energy = _descend(system, feed, settings, values | {name: each.value for name, each in unknowns.items()})
    for name, unknown in unknowns.items():
        if name == "pull":
            # As a density of the position, the attractor also has the term -ln(1 / tau).
            unknown.descend(scale * unknown.value * energy.gradient("pull") - 1, rate)
            system.define("learned_tau", 1 / unknown.value)
        else:
            unknown.descend(energy.terms[name.removesuffix("_precision")].precision_slope(scale=scale), rate)
            system.define(f"learned_{name}", unknown.value)
    shown = tuple(name for name in system.equations if name.startswith("learned_"))
    return Design(system, feed, BELIEFS, energy, shown, frozenset(["learning"]))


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
    values = {
        # Its diagonal is k_a.
        "action_gain": action_rate[..., None] * (impedance / load[:, None] if scaled else np.eye(n)),
        "belief_rate": settings.vector("belief_rate", n, np.minimum(following, 1 / task.dt)),
        "pull": 1 / tau,
        "time_unit": settings.vector("time_unit", n, unit),
    }
    attraction = 0.15 * crossover / belief_rate
    for name, default in zip(PRECISIONS, (1.0, 1.0, attraction, attraction), strict=True):
        values[f"{name}_precision"] = settings.vector(f"{name}_precision", n, default)
    return values


def _descend(system: System, feed: Feed, settings: Settings, values: Mapping[str, Any]) -> FreeEnergy:
    """Write d(beliefs)/dt = shifted beliefs - k_mu dF/d(beliefs) and da/dt = -k_a dF/do as Euler steps."""
    task, n = feed.task, feed.task.joints
    energy = free_energy(task, values, settings.flag("reference_velocity", False))
    start = [*(task.motion_units * system.input("measurement", 2 * n)).split(2), Signal(n)]
    for name in ("reference", "reference_velocity", "reference_acceleration"):
        feed.input(system, name)
    beliefs = {
        name: system.define(name, system.past(f"next_{name}", first))
        for name, first in zip(BELIEFS, start, strict=True)
    }
    action = system.past("action", holding_force(task))
    iterations = settings.count("iterations", 1, limits.ITERATIONS if system.is_linear else 10)
    step = task.dt / iterations
    # The action is taken to raise the measured position and velocity alike.
    T, (slope, slope1) = values["time_unit"], (energy.gradient("measurement") / task.motion_units).split(2)
    push = values["action_gain"] @ (slope / T + slope1 / T**2)
    gradients = {
        name: values["belief_rate"] / T ** (2 * order) * energy.gradient(name)
        for order, name in enumerate(BELIEFS)
    }
    for iteration in range(iterations):
        if iteration and not system.is_linear:
            beliefs = {name: system.define(f"{name}_{iteration}", belief) for name, belief in beliefs.items()}
        action -= step * push.substitute(beliefs)
        shifted = dict(zip(BELIEFS, [*list(beliefs.values())[1:], Signal(n)], strict=True))
        beliefs = {
            name: belief + step * (shifted[name] - gradients[name].substitute(beliefs))
            for name, belief in beliefs.items()
        }
    system.define("action", action.clip(-task.action_limit, task.action_limit))
    for name, belief in beliefs.items():
        system.define(f"next_{name}", belief)
    return energy


def holding_force(task: Task) -> Signal:
    """An arm starts with the torque that holds it up. A linear plant starts with none, as in the paper."""
    model, rest = task.model, np.zeros(task.joints)
    held = isinstance(model, MechanicalModel) and not model.is_linear
    return constant(model.inverse_dynamics(task.start, rest, rest) if held else rest)  # type: ignore[union-attr]


def _stable_ranges(
    feed: Feed, settings: Settings, values: Mapping[str, Array], learned: list[str]
) -> dict[str, tuple[float, float]]:
    """Factors on the learned values such that the nominal loop is stable with a reserve at every corner."""
    task = feed.task
    # The goal may sharpen but not fade, or a hard task would teach the controller to give up.
    wanted = np.array(
        [(1, 30) if name == "pull" else (1, 4) if "attractor" in name else (0.01, 4) for name in learned]
    )
    corners = np.array(list(itertools.product(*wanted)))

    def stable(powers: Array) -> bool:
        system, factors = System(), corners ** (1.25 * powers)
        _descend(
            system,
            feed,
            settings,
            {**values, **{name: values[name] * factors[:, [i]] for i, name in enumerate(learned)}},
        )
        loop = close_loop(system, task.plant, task.sensor_delay, task.action_delay)
        return not loop.state_space(["position"]).grows().any()

    powers = np.zeros(len(learned))
    if not stable(powers):
        raise DesignError(
            "These reactive settings are unstable, so learning has no stable range. Start from stable ones."
        )
    for share in (0.125, 0.25, 0.5, 0.75, 1.0):  # widen each range in turn for as long as that is safe
        for index in range(len(learned)):
            wider = np.where(np.arange(len(learned)) == index, share, powers)
            powers = wider if stable(wider) else powers
    return {name: tuple(wanted[index] ** powers[index]) for index, name in enumerate(learned)}


REACTIVE = Recipe("Active inference whose beliefs are drawn to the reference", SETTINGS, build)
