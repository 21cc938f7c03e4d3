"""Model reference adaptive control, the usual baseline of the active-inference papers."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuators import Actuator, holding_force
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.nominal import NominalModel, mechanical
from vipc.controllers.pid import GAINS, filter_share, gains_for
from vipc.controllers.settings import SettingInfo, Settings
from vipc.models.task import Task

SETTINGS = {
    **{name: each for name, each in GAINS.items() if name not in ("feedforward", "integral_limit")},
    "proportional_adaptation": SettingInfo(
        "of the gains on the state and the reference, relative to that of f", (0.01, 100)
    ),
    "integral_adaptation": SettingInfo("likewise", (0.01, 300)),
    "leakage": SettingInfo("per second; keeps those gains from drifting under noise", (0.01, 100)),
    "derivative_filter": SettingInfo("rad/s of the low-pass filter on the velocity error", (0.03, 10)),
}


class State(NamedTuple):
    rate_error: Array
    offset: Array  # f
    learned: Array  # the gains K0, K1, Q0 and Q1, side by side
    limited: Array  # whether the limit cut the last demand


class Mrac(NamedTuple):
    """u = K0 q + K1 q' + Q0 r + Q1 r' + f. Each gain is a proportional plus an integral term in s v'.

    v is the gain's own signal, with positions taken from the start and all in units of the job, and
    s = kd e' + kp e. The term f alone is a PID law, whose gains set the scale of the others.
    """

    kp: Array
    kd: Array
    integral_step: Array  # dt ki / kp
    proportional_adaptation: Array
    integral_adaptation: Array
    kept: Array  # of the gains, from one sample to the next
    rate_share: Array
    origin: Array
    job: Array  # the size of each entry of v
    motion_units: Array
    first_offset: Array
    actuator: Actuator

    def start(self, measurement: Array) -> State:
        n = len(measurement) // 2
        return State(np.zeros(n), self.first_offset, np.zeros((n, 4 * n)), np.zeros(n))

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        (q, q1), r, r1 = (
            np.split(self.motion_units * given.measurement, 2),
            given.reference,
            given.reference_velocity,
        )
        rate = state.rate_error + self.rate_share * (r1 - q1 - state.rate_error)
        s = self.kd * rate + self.kp * (r - q)
        v = np.concatenate([q - self.origin, q1, r - self.origin, r1]) / self.job
        # Adaptation stops while the limit cuts the demand, and large signals must not raise the loop gain.
        drive, power = np.where(state.limited, 0.0, self.integral_step * s), v @ v
        gains = self.kept[:, None] * state.learned + np.outer(
            self.integral_adaptation * drive / (1 + power), v
        )
        offset = state.offset + drive
        demand = s + offset + gains @ v + self.proportional_adaptation * s * (power / (1 + power))
        action = self.actuator.limited(demand)
        return State(rate, offset, gains, action != demand), action

    def show(self, state: State) -> dict[str, Any]:
        return {"beliefs": {"gains": state.learned.reshape(-1), "offset": state.offset}}

    def small_signal(self, truth: Any) -> "Mrac":
        return self._replace(actuator=self.actuator.small_signal())


def build(task: Task, settings: Settings) -> Design:
    mechanical(task, "mrac")
    lookahead, n, dt = Lookahead(NominalModel(task)), task.joints, task.dt
    gains, size, pace = gains_for(lookahead.nominal, settings), task.scales.size, task.extent.pace
    law = Mrac(
        kp=gains.proportional,
        kd=gains.derivative,
        integral_step=dt * gains.integral / np.where(gains.proportional != 0, gains.proportional, np.inf),
        rate_share=filter_share(settings, "derivative_filter", task, 10 * gains.bandwidth),
        proportional_adaptation=settings.vector("proportional_adaptation", n, 0.1, "nonnegative"),
        integral_adaptation=settings.vector("integral_adaptation", n, 1.0, "nonnegative"),
        kept=1 - dt * settings.vector("leakage", n, 0.02 * pace, "nonnegative"),
        origin=task.start,
        job=np.tile(np.append(size, size * pace), 2),
        motion_units=task.motion_units,
        first_offset=holding_force(task),
        actuator=Actuator(task.action_limit),
    )
    reads = ("reference", "reference_velocity")
    return Design(law, lookahead, reads, frozenset(["gain adaptation"]), is_linear=False, adapts_gains=True)


MRAC = ControllerType(
    "Model reference adaptive control; it adapts gains and has no model", SETTINGS, build, batches=False
)
