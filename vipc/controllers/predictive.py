"""The predictive variational controller of Baioumy, Mattamala and Hawes (section III)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.controllers import planning
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import Estimator, estimator_for
from vipc.controllers.feed import Feed, feedforward_option, holds
from vipc.controllers.frame import Frame
from vipc.controllers.free_energy import FreeEnergy, Term
from vipc.controllers.settings import Setting, Settings
from vipc.controllers.weights import regulator, weights_for
from vipc.errors import InputError
from vipc.models.task import Task
from vipc.numerics.matrices import invert_semidefinite, solve_semidefinite
from vipc.numerics.signals import Signal, symbol
from vipc.numerics.system import System

DESCENT = {
    "prior_precision": Setting("of the belief about its prediction; default: the Kalman filter's"),
    "goal_weight": Setting(
        "factor on the transition, goal and action terms; small keeps the belief unbiased"
    ),
    "belief_rate": Setting("the paper's plain step k_mu, in place of one over the curvature"),
    "action_rate": Setting("the paper's plain step k_a per unit inertia, likewise"),
    "iterations": Setting("gradient steps per tick", structural=True),
}
SETTINGS = {name: each for name, each in planning.SETTINGS.items() if name not in planning.HORIZON} | DESCENT
BIAS = 1e-9  # by default, the share of its error by which the goal moves the belief


class Precisions(NamedTuple):
    prior: Array
    transition: Array
    goal: Array
    action: Array


def free_energy(kalman: Estimator, precisions: Precisions) -> FreeEnergy:
    """Over the state s ("belief"), the next state s1 ("next_belief") and the action a."""
    plant = kalman.frame.plant
    sizes = {"belief": len(kalman.A), "next_belief": plant.states, "action": plant.inputs}
    s, s1, a = (symbol(name, size) for name, size in sizes.items())
    state, disturbance = kalman.ahead(s)
    a = a + disturbance
    terms = {
        "sensory": Term(symbol("measurement", plant.outputs) - kalman.C @ s, kalman.sensory),
        "prior": Term(s - symbol("prior", s.size), precisions.prior),
        "transition": Term(s1 - plant.A @ state - plant.B @ a, precisions.transition),
        "goal": Term(s1 - symbol("next_target", s1.size), precisions.goal),
        "action": Term(a - symbol("action_prior", a.size), precisions.action),
    }
    return FreeEnergy(sizes, terms)


def build(task: Task, settings: Settings) -> Design:
    if any(settings.flag(name, False) for name in planning.LEARNING):
        for name in settings.given.keys() & DESCENT:
            raise InputError(
                f"With learning, each tick goes to the minimum of F, so {name} has no effect. Leave it out."
            )
        return planning.design(task, settings, horizon=1, feedforward=False)
    frame = Frame.of_model(task)
    bandwidth, Q, R = weights_for(frame, settings)
    kalman = estimator_for(frame, settings, bandwidth)
    cost_to_go, gain = regulator(frame, Q, R)
    covariance = kalman.prior_covariance
    prior_precision = settings.precision("prior_precision", task.joints, invert_semidefinite(covariance))
    if "prior_precision" in settings.given:
        covariance = invert_semidefinite(prior_precision)
    filter_gain, posterior = kalman.correction(covariance)
    precisions, weight = _precisions(kalman, settings, prior_precision, posterior, cost_to_go, R)
    energy = free_energy(kalman, precisions)
    enabled, function = feedforward_option(settings.other("feedforward", False))
    feed, system, limit = Feed(frame, function), System(), frame.limit
    prior = kalman.prior(system, system.input("measurement", task.outputs))
    feed.input(system, "next_target")
    system.define(
        "action_prior",
        feed.feedforward(system, True)
        if enabled
        else holds(frame, settings, gain) * feed.input(system, "holding"),
    )

    # Start from the prediction and from the last action, moved with its prior, with no transition error.
    expected = symbol("action_prior", task.inputs)
    unknowns = {"belief": prior, "action": kalman.past_action(1) + expected - expected.delayed()}
    unknowns["next_belief"] = -energy.terms["transition"].error.substitute(
        unknowns | {"next_belief": Signal(frame.plant.states)}
    )
    newton = {name: _newton_step(name, energy) for name in ("next_belief", "action")}
    newton["belief"] = _belief_step(energy, kalman, filter_gain, posterior)
    steps = {
        name: _plain_step(name, energy, frame, settings, weight) or newton[name] for name in energy.variables
    }
    for _ in range(settings.count("iterations", 1, limits.ITERATIONS)):
        for name, step in steps.items():
            unknowns[name] = unknowns[name] - step.substitute(unknowns)

    system.define("ahead", kalman.ahead(kalman.keep(system, unknowns["belief"]))[0])
    system.define("next_belief", unknowns["next_belief"])
    system.define("action", unknowns["action"].clip(-limit, limit))
    return Design(system, feed, ("belief", "next_belief"), energy, uses=frozenset(["feedforward"] * enabled))


def _precisions(
    kalman: Estimator, settings: Settings, prior: Array, posterior: Array, cost_to_go: Array, R: Array
) -> tuple[Precisions, Array]:
    """Transition and goal precisions of twice LQR's cost-to-go act in series as that cost,
    so F is least at LQR's action.
    """
    joints = kalman.frame.task.joints
    transition = settings.precision("transition_precision", joints, 2 * cost_to_go, "nonnegative")
    goal = settings.precision("goal_precision", joints, 2 * cost_to_go, "nonnegative")
    action = settings.precision("action_precision", joints, R)
    n = goal.shape[-1]
    pull = np.abs(np.einsum("...ij,...ji->...", posterior[..., :n, :n], transition))[..., None]
    unbiased = BIAS / np.where(pull > 0, pull, BIAS)
    literal = {"sensory_precision", "prior_precision", "transition_precision"} <= settings.given.keys()
    weight = settings.vector("goal_weight", 1, 1.0 if literal else unbiased)[..., None]
    return Precisions(prior, weight * transition, weight * goal, weight * action), weight


def _newton_step(name: str, energy: FreeEnergy) -> Signal:
    """An unknown's gradient, divided by its curvature."""
    return energy.gradient(name).transformed(partial(solve_semidefinite, energy.curvature(name)))


def _belief_step(energy: FreeEnergy, kalman: Estimator, gain: Array, posterior: Array) -> Signal:
    """The same for the belief, without the precisions of the sensors and the prior.

    Those can span more digits than float64 has. Their two terms sum to one error against the Kalman
    filter's estimate, with the covariance `posterior`.
    """
    prior, control = symbol("prior", len(kalman.A)), energy.without("sensory", "prior")
    estimate = prior + gain @ energy.terms["sensory"].error.substitute({"belief": prior})
    step = symbol("belief", prior.size) - estimate + posterior @ control.gradient("belief")
    return np.linalg.inv(np.eye(prior.size) + posterior @ control.curvature("belief")) @ step


def _plain_step(
    name: str, energy: FreeEnergy, frame: Frame, settings: Settings, weight: Array
) -> Signal | None:
    """The paper's step, a rate times the gradient, if that rate is given."""
    setting, size = "action_rate" if name == "action" else "belief_rate", energy.variables[name]
    if setting not in settings.given:
        return None
    joints, mechanical = frame.task.joints, frame.task.impedance
    rate = settings.vector(
        setting, size if name == "action" else joints if mechanical else 1, None, "nonnegative"
    )
    step = rate[..., np.arange(size) % rate.shape[-1], None] * np.eye(size)
    if name == "action" and mechanical and not frame.accelerations:
        step = mechanical[2] @ step
    return (step if name == "belief" else step / weight) @ energy.gradient(name)


PREDICTIVE = Recipe("Variational inference over this state, the next and the action", SETTINGS, build)
PREDICTIVE_FEEDFORWARD = Recipe(
    "The predictive controller with inverse dynamics as its action prior",
    SETTINGS,
    build,
    {"feedforward": True},
)
