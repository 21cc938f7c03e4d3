"""Unbiased active inference (Baioumy, Pezzato and others): the goal acts on the action,
never on the belief.
"""

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import assumed_noise
from vipc.controllers.feed import Feed, feedforward_option
from vipc.controllers.frame import Frame, mechanical
from vipc.controllers.free_energy import FreeEnergy, Term
from vipc.controllers.learning import LEARNING_RATE, LearnedPositive
from vipc.controllers.pid import GAINS, gains_for, pid_law
from vipc.controllers.settings import Setting, Settings
from vipc.models.task import Task
from vipc.numerics.signals import Signal, constant, diagonal, stack, symbol
from vipc.numerics.system import System

SETTINGS = GAINS | {
    "sensory_precision": Setting("1 / variance of each measurement"),
    "transition_precision": Setting(
        "1 / variance of each state's change beyond constant velocity", (1e-3, 1e4)
    ),
    "learn_precision": Setting("learn both precisions", structural=True),
    **LEARNING_RATE,
}


def free_energy(joints: int, sensory: Array | Signal, prediction: Array | Signal) -> FreeEnergy:
    """The action's prior mean, "demand", is a PID law on the belief,
    and counts as given when the belief descends. The belief has the units of the measurement.
    """
    belief, action = symbol("belief", 2 * joints), symbol("action", joints)
    terms = {
        "sensory": Term(symbol("measurement", 2 * joints) - belief, sensory),
        "prediction": Term(belief - symbol("prior", 2 * joints), prediction),
        "action": Term(action - symbol("demand", joints), np.eye(joints)),
    }
    return FreeEnergy({"belief": 2 * joints, "action": joints}, terms)


def build(task: Task, settings: Settings) -> Design:
    mechanical(task, "unbiased")
    enabled, function = feedforward_option(settings.other("feedforward", True))
    feed, system, n, dt = Feed(Frame(task), function), System(), task.joints, task.dt
    gains = gains_for(feed.frame, settings)
    sensory, transition = _precisions(task, settings, gains.bandwidth)
    measurement = system.input("measurement", 2 * n)
    # No model of the plant: the velocity stays, and the position moves by the measured velocity.
    velocity, unit = system.define("velocity", measurement[n:]), task.motion_units[n:]
    moved = stack(dt / 2 * unit * (velocity + system.past("velocity", -measurement[n:])), Signal(n))
    prior = system.define("prior", system.past("belief", measurement) + moved)
    # The prediction is as uncertain as the last belief plus the transition. This is its steady state.
    variance = (1 + np.sqrt(1 + 4 * transition / sensory)) / (2 * transition)
    learning = settings.flag("learn_precision", False)
    if learning:
        sensing = LearnedPositive(system, "learned_sensory_precision", sensory, 1e-12, 1)
        moving = LearnedPositive(system, "learned_transition_precision", transition, 1e-4, 1)
        before = system.past("variance", constant(variance - 1 / transition))
        prediction = system.define("prediction_precision", 1 / (before + 1 / moving.value))
        energy = free_energy(n, sensing.value, prediction)
        posterior = system.define("variance", 1 / (sensing.value + prediction))
        step = posterior * energy.gradient("belief").substitute({"belief": prior})
    else:
        energy = free_energy(n, diagonal(sensory), diagonal(1 / variance))
        step = np.linalg.inv(energy.curvature("belief")) @ energy.gradient("belief").substitute(
            {"belief": prior}
        )
    belief = system.define("belief", prior - step)
    if learning:
        rate = dt * np.tile(settings.vector("learning_rate", n, gains.bandwidth / 5), 2)
        # A wrong prediction is smooth and noise is not, so the sensors answer for the innovation's change
        # only.
        innovation = system.define("innovation", measurement - prior)
        rough = Term((innovation - innovation.delayed()) / np.sqrt(2), sensing.value * prediction * posterior)
        sensing.descend(rough.precision_slope(), rate)
        share = prediction / moving.value  # of the prediction's variance
        moving.descend(energy.terms["prediction"].precision_slope(posterior) * share, rate / 20)
    errors = (
        feed.input(system, "reference") - belief[:n],
        feed.input(system, "reference_velocity") - unit * belief[n:],
    )
    pid_law(system, feed, gains, *errors, enabled)
    action = symbol("action", n, lag=1)
    action -= np.linalg.inv(energy.curvature("action")) @ energy.gradient("action").substitute(
        {"action": action}
    )
    system.define("action", action.clip(-task.action_limit, task.action_limit))
    learned = tuple(name for name in system.equations if name.startswith("learned_"))
    return Design(
        system,
        feed,
        ("belief",),
        energy,
        learned,
        frozenset(["feedforward"] * enabled + ["learning"] * learning),
        clamps="integral_limit" in settings.given,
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


UNBIASED = Recipe("Active inference with a PID law on an unbiased belief", SETTINGS, build)
