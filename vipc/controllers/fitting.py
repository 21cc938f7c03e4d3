"""A Gaussian belief over a mechanical model's parameters, from the error of its equation of motion.

The error is force - model(measured motion, theta) - offset. It is linear in the parameters of
the built-in models, so F has one minimum. The measured acceleration is mostly noise, so the error
passes a low-pass filter first. Each update is one Newton step on this term and the prior.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, number
from vipc.controllers.actuation import Actuation, step_force
from vipc.controllers.estimator import assumed_noise
from vipc.controllers.frame import Frame
from vipc.controllers.noise_learning import OUTLIER
from vipc.controllers.settings import Setting, Settings
from vipc.errors import DesignError, InputError, unknown
from vipc.frozen import altered
from vipc.models.dynamics import regressor
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.models.task import Task
from vipc.numerics.jit import inlined, internal, size_of, sized
from vipc.numerics.small import copy, dot, limited

SETTINGS = {
    "parameters": Setting("table of model parameters to start from; default: the task's", structural=True),
    "parameter_spread": Setting("table of their standard deviations; 0 keeps one fixed", structural=True),
    # Far above the bandwidth it passes noise, which on some runs drives the mass to its floor.
    "fit_filter": Setting(
        "rad/s of the low-pass filter on the error that parameters are fitted to", (0.05, 3)
    ),
}
DRIFT = 2e-5  # per square root of an update, as a share of the prior spread
CAUTION = 3.0  # standard deviations
SETTLED = 0.01  # the share of its spread by which a surprise reopens a parameter that should not change


class Fit(NamedTuple):
    """`theta` holds the parameters, then one force offset per joint,
    which keeps a push from posing as one of them.

    With `keep` below 1, old data fade at that rate (recursive least squares). Otherwise the
    error's precision is learned, and a surprise reopens what may have changed.
    """

    joints: Any  # sizes, for `size_of`
    count: Any  # of the parameters
    keep: float
    smoothing: float
    stride: int  # samples per update; the filtered error has no news in between
    ranges: Array  # rows: prior spread, lowest, highest, spread after a surprise, start, highest for control
    floor: Array  # of the error's variance
    # The rest changes.
    theta: Array
    covariance: Array
    variance: Array
    worst: Array  # the highest variance that the covariance allows for
    past: Array  # a ring of the forces, each with its target state, that have not yet shown in a measurement
    counts: Array  # samples so far; samples for which the plant still counts as moving
    last: Array  # state
    motion: Array  # per joint, running means of the velocity and of the unfiltered error's square
    filtered: (
        Array  # (stages, rows, joints): slopes, slopes on the reference, the force they explain, a constant
    )
    selected: Array  # the changes that control uses, then their covariance
    work: Array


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


def new_fit(
    frame: Frame, declared: tuple[Parameter, ...], settings: Settings, bandwidth: float, memory: float
) -> Fit:
    task, n, dt = frame.task, frame.task.joints, frame.task.dt
    start = _table(settings, "parameters", {each.name: each.value for each in declared})
    spread = _table(settings, "parameter_spread", {each.name: each.spread for each in declared})
    for each, value, deviation in zip(declared, start, spread, strict=True):
        if not each.low <= value <= each.high or deviation < 0:
            raise InputError(
                f"The parameter {each.name} must start between {each.low:g} and {each.high:g}, "
                "with a spread of "
                f"zero or more; got {value:g} and {deviation:g}."
            )
    speed = settings.vector("fit_filter", 1, fit_speed(task, bandwidth)).item() if declared else bandwidth
    jitter = np.linalg.norm(frame.mass * assumed_noise(task)[n:], axis=1)  # momentum noise, from all joints
    strength = task.scales.authority
    rows = [
        (each.spread * (given > 0), each.low, each.high, 1 if each.changing else SETTLED)
        for each, given in zip(declared, spread, strict=True)
    ]
    ranges = np.array(rows + [(0.2 * force, -np.inf, np.inf, 1) for force in strength]).T.copy()
    ranges[3] *= ranges[0]
    safe = np.minimum(ranges[2, : len(declared)], start + _harmless_excess(frame, declared, bandwidth))
    ranges = np.vstack([ranges, np.append(start, np.zeros(n)), np.append(safe, np.zeros(n))])
    # Noise through the filter; times 4, as successive errors overlap. The last term allows for the time step.
    floor = speed * dt * ((jitter * speed) ** 2 + task.force_noise**2) + (1e-4 * strength) ** 2
    return Fit(
        sized(n, n == 1),
        sized(len(declared), n == 1),
        float(np.exp(-max(dt, 0.5 / speed) / memory)),
        float(-np.expm1(-speed * dt)),
        round(np.clip(0.5 / (speed * dt), 1, limits.STEPS)),
        ranges,
        floor,
        ranges[4].copy(),
        np.diag(np.append(spread, ranges[0, len(declared) :]) ** 2),
        floor.copy(),
        2 * floor,
        np.zeros((task.sensor_delay + task.action_delay + 1, 3 * n)),
        np.zeros(2, np.int64),
        np.zeros(2 * n),
        np.array([np.zeros(n), (jitter / dt) ** 2 + floor]),
        np.zeros((3, 2 * len(declared) + 2, n)),
        np.zeros((len(declared) + n + 1, len(declared) + n)),
        np.zeros((2, len(declared) + n)),
    )


def _harmless_excess(frame: Frame, declared: tuple[Parameter, ...], bandwidth: float) -> Array:
    """How far each parameter may be too high before the damping that it cancels is a quarter of the
    feedback's.
    """
    task, count = frame.task, len(declared)
    excess = np.full(count, np.inf)
    model = task.model
    assert isinstance(model, MechanicalModel)
    velocity = np.outer([1.1, 0.9, -1.1, -0.9], task.speed)
    nominal, mobility = model.theta, np.diag(np.linalg.inv(frame.mass))

    def damping(theta: Array) -> Array:
        return (
            [1, -1, -1, 1]
            @ altered(model, theta=theta).inverse_dynamics(task.start + 0 * velocity, velocity, 0 * velocity)
            / (0.4 * task.speed)
        )

    for index, nudge in enumerate(1e-3 * each.spread for each in declared):
        slope = (damping(nominal + nudge * np.eye(count)[index]) - damping(nominal)) / nudge
        excess[index] = 0.4 * bandwidth / max((slope * mobility).max(), 1e-300)
    return excess


@inlined
def estimate(fit: Fit, index: int) -> float:
    """A parameter as it is reported: within its physical range, but not held back for the sake of control."""
    return limited(fit.ranges[4, index] + fit.selected[0, index], fit.ranges[1, index], fit.ranges[2, index])


def _table(settings: Settings, name: str, defaults: dict[str, float]) -> Array:
    given: Any = settings.other(name, None) or {}
    if not isinstance(given, Mapping):
        raise InputError(f'{name} must be a table such as {{"mass": 2}}, got {given!r}.')
    for key in given.keys() - defaults:
        raise unknown("learned parameter", key, defaults)
    return np.array([number(f"{name}.{key}", value) for key, value in {**defaults, **given}.items()], float)


@inlined
def observe(
    fit: Fit, model: Actuation, position: Array, velocity: Array, noise: Array, target: Array
) -> None:
    """Take in a measured state, and write the parameters into `model.theta`.
    `noise` holds velocity variances.
    """
    n, count, raw = size_of(fit.joints), size_of(fit.count), fit.filtered[0]
    oldest, acceleration = fit.past[fit.counts[0] % len(fit.past)], fit.work[0, :n]
    for j in range(n):
        acceleration[j] = (velocity[j] - fit.last[n + j]) / model.dt
    step_force(model, fit.last, acceleration, raw[-2])
    for j in range(n):
        raw[-2, j], raw[-1, j] = oldest[j] - raw[-2, j], 1.0
    valid = fit.counts[0] >= len(fit.past) and _moves_freely(fit, velocity, noise, raw[-2])
    if valid:
        regressor(model.body, model.theta, model.middle, fit.last[n:], acceleration, raw[:count])
        for j in range(n):
            raw[-2, j] += dot(raw[:, j], model.theta, count)
            following = (
                fit.past[(fit.counts[0] + 1) % len(fit.past), 2 * n + j]
                if len(fit.past) > 1
                else target[n + j]
            )
            acceleration[j] = (following - oldest[2 * n + j]) / model.dt
        regressor(
            model.body, model.theta, oldest[n : 2 * n], oldest[2 * n :], acceleration, raw[count : 2 * count]
        )
    for row in range(2 * count + 2):
        for j in range(n):
            first = fit.filtered[1, row, j] + fit.smoothing * (
                (raw[row, j] if valid else 0.0) - fit.filtered[1, row, j]
            )
            fit.filtered[1, row, j] = first
            fit.filtered[2, row, j] += fit.smoothing * (first - fit.filtered[2, row, j])
    for j in range(n):
        fit.last[j], fit.last[n + j] = position[j], velocity[j]
    if valid and fit.counts[0] % fit.stride == 0:
        _update(fit)
        _lose_confidence(fit)
        _select(fit)
    for k in range(count):
        model.theta[k] = limited(fit.ranges[4, k] + fit.selected[0, k], fit.ranges[1, k], fit.ranges[5, k])
    copy(target, oldest[n:], 2 * n)


@inlined
def remember(fit: Fit, force: Array) -> None:
    """End the sample with the force that was applied."""
    copy(force, fit.past[fit.counts[0] % len(fit.past)], size_of(fit.joints))
    fit.counts[0] += 1


@inlined
def _moves_freely(fit: Fit, velocity: Array, noise: Array, error: Array) -> bool:
    """At rest, held by an obstacle or behind a stuck sensor, the equation of motion does not hold or says
    nothing.
    """
    n, share, moving, jolted, stuck = size_of(fit.joints), min(1.0, 4 * fit.smoothing), False, False, True
    for j in range(n):
        fit.motion[0, j] += share * (velocity[j] - fit.motion[0, j])
        moving |= fit.motion[0, j] ** 2 > OUTLIER * noise[j] * share / (2 - share)
        stuck &= velocity[j] == fit.last[n + j]
        usual = 2 * OUTLIER * (fit.motion[1, j] + fit.variance[j])
        jolted |= error[j] ** 2 > usual
        fit.motion[1, j] += fit.smoothing * (min(error[j] ** 2, usual) - fit.motion[1, j])
    if jolted or stuck:
        copy(velocity, fit.motion[0], n)
    # Motion counts on through a reversal, as leaving out samples by their own noise would bias the rest.
    fit.counts[1] = 0 if jolted or stuck else 4 * fit.stride if moving else max(fit.counts[1] - 1, 0)
    return fit.counts[1] > 0


@internal
def _update(fit: Fit) -> None:
    P, rows, size, n = fit.covariance, fit.filtered[2], len(fit.theta), size_of(fit.joints)
    count, slope, seen = size - n, fit.work[0], fit.work[1]
    # Forgetting leads back to the prior and no further, or unexcited directions would wander and blow up.
    for k in range(size):
        slope[k] = (fit.theta[k] - fit.ranges[4, k]) / fit.ranges[0, k] ** 2 if fit.ranges[0, k] else 0.0
    for k in range(size):
        fit.theta[k] -= (1 - fit.keep) / size * dot(P[k], slope, size)
        room = P[k, k] < fit.ranges[0, k] ** 2
        seen[k] = 1 / np.sqrt(fit.keep) if room else 1.0
        P[k, k] += room * (DRIFT * fit.ranges[0, k]) ** 2
    _rescale(P, seen, size)
    for j in range(n):
        # Feedback noise in a slope would bias the fit, so the reference's slope stands in (as an
        # instrument) unless the two differ by more than noise. What they differ by counts as noise.
        ignored = 0.0
        for k in range(count):
            gap = rows[k, j] - rows[count + k, j]
            near = (gap * fit.ranges[0, k]) ** 2 < 4 * OUTLIER * fit.variance[j]
            slope[k] = rows[k, j] - near * gap
            ignored += near * gap**2 * P[k, k]
        for k in range(n):
            slope[count + k] = rows[-1, j] * (k == j)
        error = rows[-2, j] - dot(rows[:, j], fit.theta, count) - rows[-1, j] * fit.theta[count + j]
        for k in range(size):
            seen[k] = dot(P[k], slope, size)
        own = max(dot(slope, seen, size), 0.0) + ignored
        if fit.keep == 1 and error**2 > OUTLIER * (own + fit.variance[j]):
            fit.variance[j] *= 1.5  # so that a lasting misfit stops being a surprise
            _start_over(fit)
            return
        total = own + fit.variance[j]
        for k in range(size):
            fit.theta[k] += seen[k] * error / total
            for other in range(size):
                P[k, other] -= seen[k] * seen[other] / total
        if fit.keep == 1:
            share = fit.variance[j] / total
            expected = 4 * (error * share) ** 2 + own * share
            fit.variance[j] = max(fit.floor[j], fit.variance[j] + 0.02 * (expected - fit.variance[j]))


@inlined
def _start_over(fit: Fit) -> None:
    """Reopen what may have changed, and empty the filters, which mix the plant as it was with how it is."""
    for k in range(len(fit.theta)):
        fit.covariance[k, k] = max(fit.covariance[k, k], fit.ranges[3, k] ** 2)
    for index in range(fit.filtered.size):
        fit.filtered.flat[index] = 0.0


@inlined
def _lose_confidence(fit: Fit) -> None:
    """If errors turn out larger than assumed, all that was learned from them is that much less certain."""
    size, P, scale, ratio = len(fit.theta), fit.covariance, fit.work[0], 1.0
    for j in range(size_of(fit.joints)):
        ratio = max(ratio, fit.variance[j] / fit.worst[j])
        fit.worst[j] = max(fit.worst[j], fit.variance[j])
    if ratio > 1:
        for k in range(size):
            scale[k] = np.sqrt(max(1.0, min(ratio, fit.ranges[0, k] ** 2 / P[k, k]))) if P[k, k] > 0 else 1.0
        _rescale(P, scale, size)


@inlined
def _rescale(covariance: Array, scale: Array, size: int) -> None:
    for k in range(size):
        for other in range(size):
            covariance[k, other] *= scale[k] * scale[other]


@internal
def _select(fit: Fit) -> None:
    """Control uses only changes that stand out from their uncertainty,
    as overcompensated friction is unstable.

    The least certain change is set to zero and the rest are fitted again, until all stand out.
    """
    size, change, P, column = len(fit.theta), fit.selected[0], fit.selected[1:], fit.work[0]
    for k in range(size):
        change[k] = fit.theta[k] - fit.ranges[4, k]
        copy(fit.covariance[k], P[k], size)
    for _ in range(size):
        weakest, least = -1, CAUTION**2
        for k in range(size):
            if P[k, k] > 0 and change[k] ** 2 < least * P[k, k]:
                weakest, least = k, change[k] ** 2 / P[k, k]
        if weakest < 0:
            return
        copy(P[weakest], column, size)
        dropped = change[weakest]
        for k in range(size):
            share = 1.0 if k == weakest else column[k] / column[weakest]
            change[k] -= share * dropped
            for other in range(size):
                P[k, other] = 0.0 if other == weakest else P[k, other] - share * column[other]
