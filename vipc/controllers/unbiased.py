"""Unbiased active inference (Baioumy, Pezzato and others): the goal acts on the action,
never on the belief.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.defaults import assumed_noise
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.lookahead import Lookahead, feedforward_option
from vipc.controllers.nominal import NominalModel, mechanical
from vipc.controllers.pid import GAINS, Integrator, PidLaw, gains_for
from vipc.controllers.settings import SettingInfo, Settings
from vipc.inference.free_energy import Diagonal, Term, Terms, shown
from vipc.inference.precision_learning import Learning
from vipc.models.task import Task
from vipc.numerics.derivatives import pull_back
from vipc.numerics.matrices import diagonal

SETTINGS = GAINS | {
    "sensory_precision": SettingInfo("1 / variance of each measurement"),
    "transition_precision": SettingInfo(
        "1 / variance of each state's change beyond constant velocity", (1e-3, 1e4)
    ),
    "learn_precision": SettingInfo("learn both precisions", structural=True),
    "learning_rate": SettingInfo("per second, for precisions"),
}


class Seen(NamedTuple):
    measurement: Array
    prior: Array
    sensory: Array
    transition: Array
    prediction: Array  # the precision of the prior


class Learned(NamedTuple):
    sensory: Array  # logarithms of the factors on the precisions
    transition: Array
    variance: Array  # of the last belief
    innovation: Array


class State(NamedTuple):
    belief: Array  # in the units of the measurement
    velocity: Array  # the last one measured
    integrator: Integrator
    learned: Learned
    seen: Seen


def free_energy(belief: Any, seen: Seen, cut: Any = None) -> Terms:
    """The action's prior mean is a PID law on the belief, and counts as given when the belief descends.

    The action goes to that mean, as far as its limit does not `cut` it.
    """
    terms = {
        "sensory": Term(seen.measurement - belief, Diagonal(seen.sensory)),
        "prediction": Term(belief - seen.prior, Diagonal(seen.prediction)),
    }
    return terms if cut is None else terms | {"action": Term(-cut, Diagonal(np.ones(len(cut))))}


class Unbiased(NamedTuple):
    law: PidLaw
    sensory: Array
    transition: Array
    variance: Array  # of the belief, in steady state
    velocity_unit: Array
    dt: float
    learning: tuple[Learning, Learning] | None

    def start(self, measurement: Array) -> State:
        zero = 0 * measurement
        learned, seen = Learned(zero, zero, self.variance, zero), Seen(*[zero] * len(Seen._fields))
        return State(measurement, -measurement[len(zero) // 2 :], self.law.start(), learned, seen)

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        measurement, learned, n = given.measurement, state.learned, len(state.velocity)
        # No model of the plant: the velocity stays, and the position moves by the measured velocity.
        moved = self.dt / 2 * self.velocity_unit * (measurement[n:] + state.velocity)
        prior = state.belief + np.concatenate([moved, np.zeros(n)])
        sensory, transition, before = self.sensory, self.transition, self.variance
        if self.learning:
            sensory, transition = sensory * np.exp(learned.sensory), transition * np.exp(learned.transition)
            before = learned.variance
        # The prediction is as uncertain as the last belief plus the transition.
        seen = Seen(measurement, prior, sensory, transition, 1 / (before + 1 / transition))
        variance = 1 / (seen.sensory + seen.prediction)

        def errors(belief: Any) -> Any:
            return np.concatenate([term.error for term in free_energy(belief, seen).values()])

        weighted = np.concatenate([term.weighted for term in free_energy(prior, seen).values()])
        belief = prior - variance * pull_back(errors, prior, weighted)
        if self.learning:
            # A wrong prediction is smooth and noise is not, so the sensors answer for the change only.
            change = (measurement - prior - learned.innovation) / np.sqrt(2)
            sensing = Term(change, Diagonal(sensory * seen.prediction * variance)).precision_slope()
            moving = (
                free_energy(belief, seen)["prediction"].precision_slope(variance)
                * seen.prediction
                / transition
            )
            logarithms = (
                each.descended(*pair)
                for each, *pair in zip(self.learning, learned, (sensing, moving), strict=False)
            )
            learned = Learned(*logarithms, variance, measurement - prior)  # type: ignore[call-arg]
        error, rate = given.reference - belief[:n], given.reference_velocity - self.velocity_unit * belief[n:]
        integrator, action = self.law.act(state.integrator, error, rate, given)
        return State(belief, measurement[n:], integrator, learned, seen), action

    def show(self, state: State) -> dict[str, Any]:
        learned = {"sensory_precision": state.seen.sensory, "transition_precision": state.seen.transition}
        terms = free_energy(state.belief, state.seen, state.integrator.cut)
        return {
            "beliefs": {"belief": state.belief},
            "learned": learned if self.learning else {},
            **shown(terms),
        }

    def small_signal(self, truth: Any) -> "Unbiased":
        return self._replace(law=self.law.small_signal())


def build(task: Task, settings: Settings) -> Design:
    mechanical(task, "unbiased")
    enabled, function = feedforward_option(settings.other("feedforward", True))
    lookahead, n, learning = Lookahead(NominalModel(task), function), task.joints, None
    gains = gains_for(lookahead.nominal, settings)
    sensory, transition = _precisions(task, settings, gains.bandwidth)
    variance = (np.sqrt(1 + 4 * transition / sensory) - 1) / (2 * transition)
    if settings.flag("learn_precision", False):
        step = task.dt * np.tile(settings.vector("learning_rate", n, gains.bandwidth / 5), 2)
        learning = Learning(step, 1e-12, 1.0), Learning(step / 20, 1e-4, 1.0)
    law = PidLaw.of(gains, lookahead.nominal, enabled)
    return Design(
        Unbiased(law, sensory, transition, variance, task.motion_units[n:], task.dt, learning),
        lookahead,
        law.reads,
        frozenset(["feedforward"] * enabled + ["learning"] * bool(learning)),
        adapts_gains=bool(learning),
        clamps=gains.integral_limit is not None,
    )


def _precisions(task: Task, settings: Settings, bandwidth: Array) -> tuple[Array, Array]:
    """By default the velocity belief follows at 10 times the bandwidth,
    and the position's as its noise allows.
    """
    n, noise = task.joints, assumed_noise(task)
    sensory = np.diagonal(
        settings.precision("sensory_precision", n, np.diag(noise**-2.0)), axis1=-2, axis2=-1
    )
    exact = not task.measurement_noise.any()
    crossing = np.sqrt(sensory[..., :n] / sensory[..., n:]) * np.abs(task.motion_units[n:])
    position = np.clip(crossing, bandwidth, 10 * bandwidth)
    speeds = np.concatenate(np.broadcast_arrays(position, 10 * bandwidth), axis=-1)
    gain = 1 - np.exp(-7.0 if exact else -task.dt * speeds)
    transition = settings.precision("transition_precision", n, diagonal(sensory * (1 - gain) / gain**2))
    return sensory, np.diagonal(transition, axis1=-2, axis2=-1)


UNBIASED = ControllerType("Active inference with a PID law on an unbiased belief", SETTINGS, build)
