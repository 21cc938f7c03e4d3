"""The classical self-tuning regulator: LQG through a model that recursive least squares keeps fitting."""

from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers import lqg, parameters
from vipc.controllers.actuation import ThroughModel, step_force, tick_through_model
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import assumed_noise
from vipc.controllers.frame import Frame
from vipc.controllers.parameters import Parameters, learnable, new_parameters, watch_motion
from vipc.controllers.settings import Setting, Settings
from vipc.models.dynamics import regressor
from vipc.models.task import Task
from vipc.numerics.jit import implements, kernel
from vipc.numerics.small import copy, dot, limited
from vipc.numerics.stepper import Stepper, overwrite, tick

SETTINGS = {
    **lqg.SETTINGS,
    "memory": Setting("seconds over which old data are forgotten", (0.03, 100)),
    "fit_filter": Setting("rad/s of the low-pass filter on both sides of the regression", (0.05, 10)),
    **parameters.SETTINGS,
}


class Fit(NamedTuple):
    """Fits force = model(motion, theta), with the measured acceleration, after filtering both sides twice."""

    parameters: Parameters
    keep: float  # the forgetting factor
    smoothing: float
    sensor: Array  # variances
    residual: Array  # variances
    theta: Array
    covariance: Array
    past: Array  # a ring of the forces that have not yet shown in a measurement
    clock: Array
    last: Array  # measurement
    filtered: Array  # (2 stages, joints, parameters + 1): the slopes, then the force that they explain
    work: Array


class SelfTuning(NamedTuple):
    control: ThroughModel
    fit: Fit


@kernel
def _regress(core: SelfTuning, measurement: Array, force: Array) -> None:
    fit, model, n, count = core.fit, core.control.model, len(force), len(core.fit.theta)
    acceleration, explained, slopes = fit.work[0, :n], fit.work[1, :n], fit.parameters.slopes
    for j in range(n):
        acceleration[j] = (measurement[n + j] - fit.last[n + j]) / model.dt
    step_force(model, fit.last, acceleration, explained)
    regressor(model.body, model.theta, model.middle, fit.last[n:], acceleration, slopes)
    for j in range(n):
        for k in range(count + 1):
            value = (
                slopes[k, j] if k < count else force[j] - explained[j] + dot(slopes[:, j], model.theta, count)
            )
            for stage in range(2):
                fit.filtered[stage, j, k] += fit.smoothing * (value - fit.filtered[stage, j, k])
                value = fit.filtered[stage, j, k]


@kernel
def _update(fit: Fit) -> None:
    P, count, seen = fit.covariance, len(fit.theta), fit.work[0]
    for k in range(count):  # forgetting stops at the prior, or unexcited directions would blow up
        seen[k] = 1 / np.sqrt(fit.keep) if P[k, k] < fit.parameters.spread[k] ** 2 else 1.0
    for k in range(count):
        for other in range(count):
            P[k, other] *= seen[k] * seen[other]
    for j in range(len(fit.residual)):
        row = fit.filtered[1, j]
        for k in range(count):
            seen[k] = dot(P[k], row, count)
        variance, error = dot(row, seen, count) + fit.residual[j], row[count] - dot(row, fit.theta, count)
        for k in range(count):
            fit.theta[k] += seen[k] * error / variance
            for other in range(count):
                P[k, other] -= seen[k] * seen[other] / variance


@implements(tick, SelfTuning)
@kernel
def _tick(core: SelfTuning, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    fit, theta = core.fit, core.control.model.theta
    oldest = fit.past[fit.clock[0] % len(fit.past)]
    if fit.clock[0] >= len(fit.past):
        _regress(core, incoming, oldest)
        if watch_motion(fit.parameters, incoming, fit.sensor):
            _update(fit)
    for k in range(len(theta)):
        outgoing[len(outgoing) - len(theta) + k] = theta[k] = limited(
            fit.theta[k], fit.parameters.low[k], fit.parameters.high[k]
        )
    tick_through_model(core.control, incoming, table, column, outgoing)
    copy(outgoing, oldest)
    copy(incoming, fit.last)
    fit.clock[0] += 1


@dataclass(kw_only=True)
class SelfTuningDesign(Design):
    fresh: Fit
    parameter_names: tuple[str, ...]

    learns_model = True

    def stepper(self) -> Stepper:
        plain = super().stepper()
        core = SelfTuning(plain.core, deepcopy(self.fresh))
        return Stepper(
            core, len(plain.incoming), plain.table.shape, len(plain.outgoing) + len(self.parameter_names)
        )

    def restart(self, core: Any, measurement: Array) -> None:
        super().restart(core.control, measurement)
        overwrite(core.fit, self.fresh)

    def describe(self, outgoing: Array) -> dict[str, Any]:
        values = outgoing[..., -len(self.parameter_names) :].T
        return super().describe(outgoing) | {
            "learned": {"parameters": dict(zip(self.parameter_names, values, strict=True))}
        }


def build(task: Task, settings: Settings) -> Design:
    declared, frame, n = learnable(task, "self-tuning"), Frame(task, accelerations=True), task.joints
    control = lqg.lqg_design(frame, settings, disturbance=True)
    bandwidth = float(settings.used["bandwidth"].min())
    ranges, start, spread = new_parameters(declared, task, settings, bandwidth)
    speed = settings.vector("fit_filter", 1, min(bandwidth / 2, 10.0)).item()
    noise = assumed_noise(task)
    # What the filter lets through, counted once per sample although it lasts many, with a floor for model error.
    residual = (
        (np.diag(frame.mass) * noise[n:] * speed) ** 2
        + task.force_noise**2
        + (1e-3 * frame.authority * np.diag(frame.mass)) ** 2
    )
    fit = Fit(
        ranges,
        np.exp(-task.dt / settings.vector("memory", 1, 2.0).item()),
        -np.expm1(-speed * task.dt),
        noise**2,
        residual,
        start,
        np.diag(spread**2),
        np.zeros((task.sensor_delay + task.action_delay + 1, n)),
        np.zeros(1, np.int64),
        np.zeros(2 * n),
        np.zeros((2, n, len(declared) + 1)),
        np.zeros((2, max(n, len(declared)))),
    )
    parts = {each.name: getattr(control, each.name) for each in fields(control)} | {
        "uses": control.uses | {"learning"}
    }
    return SelfTuningDesign(**parts, fresh=fit, parameter_names=tuple(each.name for each in declared))


SELF_TUNING = Recipe("LQG on a model fitted by recursive least squares", SETTINGS, build, batches=False)
