"""PID with a filtered derivative, anti-windup and feedforward."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design, Recipe
from vipc.controllers.feed import Feed, feedforward_option
from vipc.controllers.frame import Frame, default_bandwidth
from vipc.controllers.settings import Setting, Settings
from vipc.errors import DesignError
from vipc.models.loop import close_loop
from vipc.models.task import Task
from vipc.numerics.signals import Signal, symbol
from vipc.numerics.system import UNIT_CIRCLE, System

GAINS = {
    "bandwidth": Setting("rad/s from which the gains below follow"),
    "proportional_gain": Setting("per unit of position error", (0.01, 100)),
    "integral_gain": Setting("per unit of its integral", (1e-3, 1e3)),
    "derivative_gain": Setting("per unit of velocity error", (0.05, 6)),
    "integral_limit": Setting("the largest magnitude of the integral term"),
    "feedforward": Setting("true, false, or your own force as a function of time", structural=True),
}
FILTERS = {
    "derivative_filter": Setting("rad/s of the low-pass filter on the velocity error", (0.03, 10)),
    "position_filter": Setting("rad/s above which the position follows the integrated velocity", (0.003, 10)),
}


class Gains(NamedTuple):
    bandwidth: Array
    proportional: Array
    integral: Array
    derivative: Array
    integral_limit: Array | None = None


def build(task: Task, settings: Settings) -> Design:
    if task.joints != task.inputs:
        raise DesignError(
            f"pid pairs each input with one tracked output, and this plant has {task.inputs} and "
            f"{task.joints}. "
            "Use lqg, predictive or planning."
        )
    return pid_design(Frame(task), settings)


def pid_design(frame: Frame, settings: Settings) -> Design:
    enabled, function = feedforward_option(settings.other("feedforward", True))
    feed = Feed(frame, function)
    system = _equations(feed, settings, gains_for(frame, settings), enabled)
    return Design(
        system, feed, uses=frozenset(["feedforward"] * enabled), clamps="integral_limit" in settings.given
    )


def _equations(feed: Feed, settings: Settings, gains: Gains, feedforward: bool) -> System:
    task, system, n = feed.task, System(), feed.task.joints
    measurement = system.input("measurement", task.outputs)
    position = np.eye(task.outputs)[task.tracked] @ measurement
    reference = feed.input(system, "reference")
    if (
        task.impedance is None
    ):  # no velocity is measured, so the error is differenced, without a kick at the start
        system.define("measured", position)
        rate = (
            feed.input(system, "reference_velocity")
            - (position - system.past("measured", position)) / task.dt
        )
    else:
        measured = (task.motion_units * measurement)[n:]
        velocity = system.define("velocity", measured)
        predicted = system.past("filtered", position) + task.dt / 2 * (
            velocity + system.past("velocity", -measured)
        )
        share = _share(settings, "position_filter", task, 10 * gains.bandwidth)
        position = system.define("filtered", predicted + share * (position - predicted))
        system.define("ahead", np.eye(2 * n, n) @ position + np.eye(2 * n, n, -n) @ velocity)
        rate = feed.input(system, "reference_velocity") - velocity
    share, last = (
        _share(settings, "derivative_filter", task, 10 * gains.bandwidth),
        symbol("rate_error", n, lag=1),
    )
    rate = system.define("rate_error", last + share * (rate - last))
    limit = feed.frame.limit
    system.define(
        "action", pid_law(system, feed, gains, reference - position, rate, feedforward).clip(-limit, limit)
    )
    return system


def _share(settings: Settings, name: str, task: Task, default: Array) -> Array:
    return -np.expm1(-task.dt * settings.vector(name, task.joints, default, infinite=True))


def pid_law(
    system: System, feed: Feed, gains: Gains, error: Signal, rate: Signal, feedforward: bool
) -> Signal:
    """Define "demand". What the limit cut from the last one drains the integral (back-calculation)."""
    n, dt = error.size, feed.task.dt
    cut = symbol("demand", n, lag=1) - symbol("action", n, lag=1)
    # Faster than the integral itself acts, or a loop with much integral action would never leave its limits.
    with np.errstate(all="ignore"):
        speed = np.fmax(2 * gains.integral / gains.proportional, np.sqrt(gains.integral / gains.derivative))
    drain = np.clip(np.nan_to_num(speed * dt), 0, 1)
    integral = symbol("integral", n, lag=1) + dt * gains.integral * error - drain * cut
    if gains.integral_limit is not None:
        integral = integral.clip(-gains.integral_limit, gains.integral_limit)
    integral = system.define("integral", integral)
    feedback = gains.proportional * error + integral + gains.derivative * rate
    return system.define("demand", feedback + feed.feedforward(system, feedforward))


def gains_for(frame: Frame, settings: Settings) -> Gains:
    n, names = frame.task.joints, [f"{part}_gain" for part in Gains._fields[1:4]]
    chosen = "bandwidth" in settings.given or set(names) <= settings.given.keys()
    bandwidth = settings.vector(
        "bandwidth", n, default_bandwidth(frame.task) if chosen else _safe_bandwidth(frame)
    )
    defaults = _shaped(frame, bandwidth)[1:4]
    proportional, integral, derivative = (
        settings.vector(name, n, default, "any") for name, default in zip(names, defaults, strict=True)
    )
    clamped = "integral_limit" in settings.given
    return Gains(
        bandwidth,
        proportional,
        integral,
        derivative,
        settings.vector("integral_limit", n, None, infinite=True) if clamped else None,
    )


def _shaped(frame: Frame, w: Array) -> Gains:
    """Gains that put the crossover near 2 w on a mass, and near w on a damper or a spring."""
    task = frame.task
    if frame.accelerations:
        return Gains(w, w**2, w**3 / 8, 2 * w)
    if (found := task.impedance) is not None:
        stiffness, damping, inverse = np.diag(found[0]), np.abs(np.diag(found[1])), np.linalg.inv(found[2])
        # Coupling gives modes that are lighter and heavier than a joint with the others free. The
        # lightest sets the derivative gain, and the heaviest how little of the rest keeps it damped.
        modes = np.abs(np.linalg.eigvals(inverse / np.diag(inverse)))
        inertia, slowest = 1 / np.diag(inverse) / np.sqrt(modes.max()), modes.min() / np.sqrt(modes.max())
        slow = w * min(1, 2 * np.sqrt(slowest))
        proportional = (inertia * w + damping) * slow + 1.5 * np.maximum(-stiffness, 0)
        integral = inertia * w * slow**2 * min(1 / 8, np.sqrt(slowest) / 4)
        integral += (damping * slow / 4 + np.maximum(stiffness, 0) / 2) * slow * min(1, slowest * 4)
        return Gains(w, proportional, integral, 2 * inertia * w)
    # Any other plant: the PID whose loop has gain 1 and as near 60 degrees of phase margin as it can give
    # at w.
    own = (..., range(task.joints), task.tracked, range(task.joints))
    gain, sign = frame.plant.response(1j * w)[own], _direction(frame, w)
    lag = (np.pi / 2 - np.angle(sign * gain)) % (2 * np.pi) - np.pi / 2
    law = sign * np.exp(1j * np.clip(lag - 2 * np.pi / 3, -1.3, 1.2)) / np.abs(gain)
    integral = w * (law.real / 8 + np.where(sign * law.imag < 0, -law.imag, 0))
    return Gains(w, law.real, integral, (law.imag + integral / w) / w)


def _direction(frame: Frame, w: Array) -> Array:
    """The sign that each integral gain must have, which is that of the plant's gain at rest.

    That gain changes sign at each real pole that grows, and those changes are undone.
    """
    task, plant = frame.task, frame.plant

    def sign(s: Array) -> Array:
        own = (..., range(task.joints), task.tracked, range(task.joints))
        return np.where(plant.response(s * np.ones(task.joints))[own].real < 0, -1, 1)

    poles, slow = np.linalg.eigvals(plant.A), w / 1000
    direction = sign(slow)
    for rate in np.unique(np.log(poles.real[(poles.imag == 0) & (poles.real > UNIT_CIRCLE)])) / task.dt:
        direction = direction * np.where(rate > slow, sign(rate * (1 - 1e-9)) * sign(rate * (1 + 1e-9)), 1)
    return direction


def _safe_bandwidth(frame: Frame) -> Array:
    """The default bandwidth, or the next lower at which the nominal loop stands a third more gain.

    If it can, it must stand more delay as well.
    """
    task, start = frame.task, default_bandwidth(frame.task)
    if frame.accelerations:
        return start
    feed, reserve = Feed(frame), np.array([[1.0], [4 / 3]])
    falling = (
        np.log(np.abs(np.linalg.eigvals(task.plant.A)).max()) / task.dt
    )  # the loop must stay well above this
    cautious = [(3, step) for step in range(3) if start.min() * 0.7**step > 4 * falling]
    # A plant that falls fast may need more than the default, at the price of saturating sooner.
    for delay, step in cautious + [(0, step) for step in (*range(30), *range(-1, -9, -1))]:
        w, *gains = _shaped(frame, start * 0.7**step)[:4]
        system = _equations(
            feed, Settings("pid", FILTERS, {}), Gains(w, *(reserve * gain for gain in gains)), False
        )
        loop = close_loop(system, task.plant, task.sensor_delay + delay, task.action_delay)
        if not loop.state_space(["position"]).grows().any():
            return w
    raise DesignError("No default PID stabilizes this plant. Give all three gains, or use lqg or predictive.")


PID = Recipe("PID on each joint, with feedforward", GAINS | FILTERS, build)
