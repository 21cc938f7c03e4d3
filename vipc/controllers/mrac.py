"""Model reference adaptive control, the usual baseline of the active-inference papers."""

import numpy as np

from vipc.controllers.design import Design, Recipe
from vipc.controllers.feed import Feed
from vipc.controllers.frame import Frame, mechanical
from vipc.controllers.pid import GAINS, gains_for
from vipc.controllers.reactive import holding_force
from vipc.controllers.settings import Setting, Settings
from vipc.models.task import Task
from vipc.numerics.signals import apply, constant, stack, symbol
from vipc.numerics.system import System

SETTINGS = {
    **{name: each for name, each in GAINS.items() if name not in ("feedforward", "integral_limit")},
    "proportional_adaptation": Setting(
        "of the gains on the state and the reference, relative to that of f", (0.01, 100)
    ),
    "integral_adaptation": Setting("likewise", (0.01, 300)),
    "leakage": Setting("per second; keeps those gains from drifting under noise", (0.01, 100)),
    "derivative_filter": Setting("rad/s of the low-pass filter on the velocity error", (0.03, 10)),
}


def build(task: Task, settings: Settings) -> Design:
    """u = K0 q + K1 q' + Q0 r + Q1 r' + f. Each gain is a proportional plus an integral term in s v'.

    v is the gain's own signal, with positions taken from the start and all in units of the job, and
    s = e' + (kp / kd) e. The term f alone is a PID law, whose gains set the scale of the others.
    """
    mechanical(task, "mrac")
    feed, system, n, dt = Feed(Frame(task)), System(), task.joints, task.dt
    gains = gains_for(feed.frame, settings)
    q, q1 = (task.motion_units * system.input("measurement", 2 * n)).split(2)
    r, r1 = feed.input(system, "reference"), feed.input(system, "reference_velocity")
    share = -np.expm1(-dt * settings.vector("derivative_filter", n, 10 * gains.bandwidth, infinite=True))
    last = symbol("rate_error", n, lag=1)
    rate = system.define("rate_error", last + share * (r1 - q1 - last))
    s = system.define("sliding", gains.derivative * rate + gains.proportional * (r - q))  # times kd
    size, pace, start = task.scales.size, task.extent.pace, constant(task.start)
    v = system.define(
        "regressors", stack(q - start, q1, r - start, r1) / np.tile(np.append(size, size * pace), 2)
    )
    power = system.define("power", np.ones((n, 4 * n)) @ (v * v))
    proportional = settings.vector("proportional_adaptation", n, 0.1, "nonnegative")
    integral = settings.vector("integral_adaptation", n, 1.0, "nonnegative")
    # Adaptation stops while the limit cuts the demand, and large signals must not raise the loop gain.
    cut = apply("abs", symbol("demand", n, lag=1) - symbol("action", n, lag=1))
    speed = dt * gains.integral / np.where(gains.proportional != 0, gains.proportional, np.inf)
    drive = system.define("drive", speed * s * (1 - 1e12 / task.scales.authority * cut).clip(0, 1))
    offset = system.define("offset", system.past("offset", holding_force(task)) + drive)
    by_row, by_column = np.repeat(np.eye(n), 4 * n, axis=0), np.tile(np.eye(4 * n), (n, 1))
    kept = np.repeat(1 - dt * settings.vector("leakage", n, 0.02 * pace, "nonnegative"), 4 * n, axis=-1)
    change = (by_row @ system.define("normalized", integral * drive / (1 + power))) * (by_column @ v)
    matrices = system.define("gains", kept * symbol("gains", 4 * n * n, lag=1) + change)
    adapted = by_row.T @ (matrices * (by_column @ v)) + proportional * s * (power / (1 + power))
    demand = system.define("demand", s + offset + adapted)
    system.define("action", demand.clip(-task.action_limit, task.action_limit))
    return Design(system, feed, ("gains", "offset"), uses=frozenset(["gain adaptation"]))


MRAC = Recipe(
    "Model reference adaptive control; it adapts gains and has no model", SETTINGS, build, batches=False
)
