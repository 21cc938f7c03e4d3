"""PID with a filtered derivative, anti-windup and feedforward."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuators import Actuator
from vipc.controllers.defaults import default_bandwidth
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.linear_form import is_stable_as_told
from vipc.controllers.lookahead import Lookahead, feedforward_option
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import DesignError
from vipc.models.task import Task
from vipc.numerics.state_space import UNIT_CIRCLE

GAINS = {
    "bandwidth": SettingInfo("rad/s from which the gains below follow"),
    "proportional_gain": SettingInfo("per unit of position error", (0.01, 100)),
    "integral_gain": SettingInfo("per unit of its integral", (1e-3, 1e3)),
    "derivative_gain": SettingInfo("per unit of velocity error", (0.05, 6)),
    "integral_limit": SettingInfo("the largest magnitude of the integral term"),
    "feedforward": SettingInfo("true, false, or your own force as a function of time", structural=True),
}
FILTERS = {
    "derivative_filter": SettingInfo("rad/s of the low-pass filter on the velocity error", (0.03, 10)),
    "position_filter": SettingInfo(
        "rad/s above which the position follows the integrated velocity", (0.003, 10)
    ),
}


class Gains(NamedTuple):
    bandwidth: Array
    proportional: Array
    integral: Array
    derivative: Array
    integral_limit: Array | None = None


class Integrator(NamedTuple):
    integral: Array
    cut: Array  # what the limit took from the last demand


class PidLaw(NamedTuple):
    """What the limit cut from the last demand drains the integral (back-calculation)."""

    proportional: Array
    integral_step: Array
    derivative: Array
    drain: Array
    integral_limit: Array | None
    feedforward: bool
    actuator: Actuator

    @classmethod
    def of(cls, gains: Gains, nominal: NominalModel, feedforward: bool) -> "PidLaw":
        (_, kp, ki, kd, limit), dt = gains, nominal.task.dt
        # Faster than the integral acts, or a loop with much of it would never leave its limits.
        with np.errstate(all="ignore"):
            drain = np.clip(np.nan_to_num(np.fmax(2 * ki / kp, np.sqrt(ki / kd)) * dt), 0, 1)
        return cls(kp, dt * ki, kd, drain, limit, feedforward, Actuator.of(nominal))

    def start(self) -> Integrator:
        return Integrator(*np.zeros((2, self.proportional.shape[-1])))

    def act(
        self, last: Integrator, error: Any, rate: Any, given: Any, state: Any = None
    ) -> tuple[Integrator, Any]:
        integral = last.integral - self.drain * last.cut + self.integral_step * error
        if self.integral_limit is not None:
            integral = np.clip(integral, -self.integral_limit, self.integral_limit)
        demand = given.feedforward + integral if self.feedforward else integral
        demand = demand + self.proportional * error + self.derivative * rate
        action, achieved = self.actuator.apply(demand, state)
        return Integrator(integral, demand - achieved), action

    def small_signal(self) -> "PidLaw":
        return self._replace(actuator=self.actuator.small_signal())

    @property
    def reads(self) -> tuple[str, ...]:
        return ("reference", "reference_velocity", *["feedforward"] * self.feedforward)


class State(NamedTuple):
    integrator: Integrator
    rate_error: Array
    position: Array  # the last one, plus half a step of the velocity if that is measured


class Pid(NamedTuple):
    law: PidLaw
    rate_share: Array
    position_share: Array | None  # None where no velocity is measured
    motion_units: Array
    tracked: tuple[int, ...]
    dt: float

    def start(self, measurement: Array) -> State:
        """As if the plant had come the same way, so that there is no kick."""
        position, n = measurement[list(self.tracked)], len(self.tracked)
        if self.position_share is not None:
            position = position - self.dt / 2 * (self.motion_units * measurement)[n:]
        return State(self.law.start(), np.zeros(n), position)

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        position = kept = given.measurement[list(self.tracked)]
        if self.position_share is None:
            velocity = (position - state.position) / self.dt
        else:
            velocity = (self.motion_units * given.measurement)[len(position) :]
            predicted = state.position + self.dt / 2 * velocity
            position = predicted + self.position_share * (position - predicted)
            kept = position + self.dt / 2 * velocity
        rate = state.rate_error + self.rate_share * (given.reference_velocity - velocity - state.rate_error)
        motion = np.concatenate([position, velocity])
        integrator, action = self.law.act(state.integrator, given.reference - position, rate, given, motion)
        return State(integrator, rate, kept), action

    def show(self, state: State) -> dict[str, Any]:
        return {}

    def small_signal(self, truth: Any) -> "Pid":
        return self._replace(law=self.law.small_signal())


def build(task: Task, settings: Settings) -> Design:
    if task.joints != task.inputs:
        raise DesignError(
            f"pid pairs each input with one tracked output, and this plant has {task.inputs} and "
            f"{task.joints}. "
            "Use lqg, predictive or planning."
        )
    return pid_design(NominalModel(task), settings)


def pid_design(nominal: NominalModel, settings: Settings) -> Design:
    enabled, function = feedforward_option(settings.other("feedforward", True))
    return _design(Lookahead(nominal, function), settings, gains_for(nominal, settings), enabled)


def _design(lookahead: Lookahead, settings: Settings, gains: Gains, feedforward: bool) -> Design:
    nominal, task, fast = lookahead.nominal, lookahead.task, 10 * gains.bandwidth
    law = PidLaw.of(gains, nominal, feedforward)
    position = None if task.impedance is None else filter_share(settings, "position_filter", task, fast)
    rate = filter_share(settings, "derivative_filter", task, fast)
    return Design(
        Pid(law, rate, position, task.motion_units, tuple(task.tracked), task.dt),
        lookahead,
        law.reads,
        frozenset(["feedforward"] * feedforward),
        is_linear=nominal.is_linear,
        clamps=gains.integral_limit is not None,
    )


def filter_share(settings: Settings, name: str, task: Task, default: Array) -> Array:
    """Each sample's share in a low-pass filter."""
    return -np.expm1(-task.dt * settings.vector(name, task.joints, default, infinite=True))


def gains_for(nominal: NominalModel, settings: Settings) -> Gains:
    n, names = nominal.task.joints, [f"{part}_gain" for part in Gains._fields[1:4]]
    chosen = "bandwidth" in settings.given or set(names) <= settings.given.keys()
    bandwidth = settings.vector(
        "bandwidth", n, default_bandwidth(nominal.task) if chosen else _safe_bandwidth(nominal)
    )
    defaults = _shaped(nominal, bandwidth)[1:4]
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


def _shaped(nominal: NominalModel, w: Array) -> Gains:
    """Gains that put the crossover near 2 w on a mass, and near w on a damper or a spring."""
    task = nominal.task
    if nominal.accelerations:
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
    gain, sign = nominal.plant.response(1j * w)[own], _direction(nominal, w)
    lag = (np.pi / 2 - np.angle(sign * gain)) % (2 * np.pi) - np.pi / 2
    law = sign * np.exp(1j * np.clip(lag - 2 * np.pi / 3, -1.3, 1.2)) / np.abs(gain)
    integral = w * (law.real / 8 + np.where(sign * law.imag < 0, -law.imag, 0))
    return Gains(w, law.real, integral, (law.imag + integral / w) / w)


def _direction(nominal: NominalModel, w: Array) -> Array:
    """The sign that each integral gain must have, which is that of the plant's gain at rest.

    That gain changes sign at each real pole that grows, and those changes are undone.
    """
    task, plant = nominal.task, nominal.plant

    def sign(s: Array) -> Array:
        own = (..., range(task.joints), task.tracked, range(task.joints))
        return np.where(plant.response(s * np.ones(task.joints))[own].real < 0, -1, 1)

    poles, slow = np.linalg.eigvals(plant.A), w / 1000
    direction = sign(slow)
    for rate in np.unique(np.log(poles.real[(poles.imag == 0) & (poles.real > UNIT_CIRCLE)])) / task.dt:
        direction = direction * np.where(rate > slow, sign(rate * (1 - 1e-9)) * sign(rate * (1 + 1e-9)), 1)
    return direction


def _safe_bandwidth(nominal: NominalModel) -> Array:
    """The default bandwidth, or the next lower at which the nominal loop stands a third more gain.

    If it can, it must stand more delay as well.
    """
    task, start = nominal.task, default_bandwidth(nominal.task)
    if nominal.accelerations:
        return start
    lookahead, reserve = Lookahead(nominal), np.array([[1.0], [4 / 3]])
    falling = (
        np.log(np.abs(np.linalg.eigvals(task.plant.A)).max()) / task.dt
    )  # the loop must stay well above this
    cautious = [(3, step) for step in range(3) if start.min() * 0.7**step > 4 * falling]
    # A plant that falls fast may need more than the default, at the price of saturating sooner.
    for delay, step in cautious + [(0, step) for step in (*range(30), *range(-1, -9, -1))]:
        w, *gains = _shaped(nominal, start * 0.7**step)[:4]
        design, stronger = (
            _design(
                lookahead, Settings("pid", FILTERS, {}), Gains(w, *(factor * gain for gain in gains)), True
            )
            for factor in (1.0, reserve)
        )
        if is_stable_as_told(design.batch([stronger.law], len(reserve)), delay):
            return w
    raise DesignError("No default PID stabilizes this plant. Give all three gains, or use lqg or predictive.")


PID = ControllerType("PID on each joint, with feedforward", GAINS | FILTERS, build)
