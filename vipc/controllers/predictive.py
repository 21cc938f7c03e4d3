"""The predictive variational controller of Baioumy, Mattamala and Hawes (section III)."""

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
    precisions, weight = _precisions(kalman, settings, cost_to_go, R)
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
    steps = {
        name: _step(name, energy, frame, settings, weight) @ energy.gradient(name)
        for name in energy.variables
    }
    for _ in range(settings.count("iterations", 1, limits.ITERATIONS)):
        for name, step in steps.items():
            unknowns[name] = unknowns[name] - step.substitute(unknowns)

    system.define("ahead", kalman.ahead(kalman.keep(system, unknowns["belief"]))[0])
    system.define("next_belief", unknowns["next_belief"])
    system.define("action", unknowns["action"].clip(-limit, limit))
    return Design(system, feed, ("belief", "next_belief"), energy, uses=frozenset(["feedforward"] * enabled))


def _precisions(
    kalman: Estimator, settings: Settings, cost_to_go: Array, R: Array
) -> tuple[Precisions, Array]:
    """Transition and goal precisions of twice LQR's cost-to-go act in series as that cost,
    so F is least at LQR's action.
    """
    joints = kalman.frame.task.joints
    prior = settings.precision("prior_precision", joints, _symmetric_inverse(kalman.prior_covariance))
    transition = settings.precision("transition_precision", joints, 2 * cost_to_go)
    goal = settings.precision("goal_precision", joints, 2 * cost_to_go)
    action = settings.precision("action_precision", joints, R)
    n = goal.shape[-1]
    certainty = np.linalg.inv(prior + kalman.C.T @ kalman.sensory @ kalman.C)[..., :n, :n]
    unbiased = 1e-9 / np.abs(np.einsum("...ij,...ji->...", certainty, transition))[..., None]
    literal = {"sensory_precision", "prior_precision", "transition_precision"} <= settings.given.keys()
    weight = settings.vector("goal_weight", 1, 1.0 if literal else unbiased)[..., None]
    return Precisions(prior, weight * transition, weight * goal, weight * action), weight


def _symmetric_inverse(matrix: Array) -> Array:
    inverse = np.linalg.inv(matrix)
    return (inverse + inverse.mT) / 2


def _step(name: str, energy: FreeEnergy, frame: Frame, settings: Settings, weight: Array) -> Array:
    """The matrix that turns an unknown's gradient into its step."""
    setting, size = "action_rate" if name == "action" else "belief_rate", energy.variables[name]
    if setting not in settings.given:
        return np.linalg.inv(energy.curvature(name))
    joints, mechanical = frame.task.joints, frame.task.impedance
    rate = settings.vector(
        setting, size if name == "action" else joints if mechanical else 1, None, "nonnegative"
    )
    step = rate[..., np.arange(size) % rate.shape[-1], None] * np.eye(size)
    if name == "action" and mechanical and not frame.accelerations:
        step = mechanical[2] @ step
    return step if name == "belief" else step / weight


PREDICTIVE = Recipe("Variational inference over this state, the next and the action", SETTINGS, build)
PREDICTIVE_FEEDFORWARD = Recipe(
    "The predictive controller with inverse dynamics as its action prior",
    SETTINGS,
    build,
    {"feedforward": True},
)
