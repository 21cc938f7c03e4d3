"""The predictive variational controller of Baioumy, Mattamala and Hawes (section III).

Its unknowns are the state s, the next state s1 and the action a. Each tick takes one step down F in each.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.controllers import learning
from vipc.controllers.actuators import Actuator
from vipc.controllers.defaults import NOISE_SETTINGS, WEIGHT_SETTINGS, noise_model_for, regulator, weights_for
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.lookahead import Lookahead, feedforward_option, holds
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import InputError
from vipc.inference.filter import Filter, Prediction
from vipc.inference.free_energy import Precision, QuadraticEnergy, Term, shown
from vipc.models.task import Task
from vipc.numerics.linear_map import LinearMap, applied, symbol
from vipc.numerics.matrices import invert_semidefinite, solve_semidefinite

LEARNING = {
    "learn_precision": SettingInfo("learn the sensory and transition precisions", structural=True),
    "learn_parameters": SettingInfo("learn the model's parameters", structural=True),
}
COMMON = {
    **WEIGHT_SETTINGS,
    "goal_precision": SettingInfo("of the goal at the last planned state; default: from LQR's cost-to-go"),
    "transition_precision": SettingInfo("of the model's prediction of each planned state"),
    "action_precision": SettingInfo("of the action about its prior"),
    "feedforward": SettingInfo("true, false, or your own force as a function of time", structural=True),
    "hold": SettingInfo(
        "without feedforward, center the action prior on the force that keeps the velocity", structural=True
    ),
    **NOISE_SETTINGS,
    **LEARNING,
    "learning_rate": SettingInfo("per second, for precisions", (0.003, 3)),
    **learning.SETTINGS,
}
DESCENT = {
    "prior_precision": SettingInfo("of the belief about its prediction; default: the Kalman filter's"),
    "goal_weight": SettingInfo(
        "factor on the transition, goal and action terms; small keeps the belief unbiased"
    ),
    "belief_rate": SettingInfo("the paper's plain step k_mu, in place of one over the curvature"),
    "action_rate": SettingInfo("the paper's plain step k_a per unit inertia, likewise"),
    "iterations": SettingInfo("gradient steps per tick", structural=True),
}
SETTINGS = COMMON | DESCENT
BIAS = 1e-9  # by default, the share of its error by which the goal moves the belief


class Precisions(NamedTuple):
    sensory: Any
    prior: Any
    transition: Any
    goal: Any
    action: Any


def perception_terms(C: Any, p: Precisions, o: Any, s: Any, prior: Any) -> dict[str, Term]:
    return {"sensory": Term(o - C @ s, p.sensory), "prior": Term(s - prior, p.prior)}


def control_terms(
    A: Any, B: Any, p: Precisions, s: Any, a: Any, s1: Any, goal: Any, action_prior: Any
) -> dict[str, Term]:
    return {
        "transition": Term(s1 - A @ s - B @ a, p.transition),
        "goal": Term(s1 - goal, p.goal),
        "action": Term(a - action_prior, p.action),
    }


def free_energy(kalman: Filter, p: Precisions, x: dict[str, Any]) -> dict[str, Term]:
    """The action starts to act after any delay, and any disturbance acts with it."""
    n, (s, disturbance) = kalman.states, kalman.ahead(x["belief"], x["driven"])
    A, B, a = kalman.A[:n, :n], kalman.B[:n], x["action"] + disturbance
    perception = perception_terms(kalman.C, p, x["measurement"], x["belief"], x["prior"])
    return perception | control_terms(A, B, p, s, a, x["next_belief"], x["next_target"], x["action_prior"])


class State(NamedTuple):
    prediction: Prediction
    surplus: Array  # of the last action over its prior
    seen: dict[str, Array]


class Predictive(NamedTuple):
    """F is quadratic, so its `descent` is worked out at design time, as one linear map for each unknown."""

    filter: Filter
    descent: dict[str, dict[str, Array]]
    following: Array  # how the next belief moves with the action
    precisions: Precisions
    action_prior: str  # the signal that gives its mean, if any
    holds: Array  # a factor on that signal
    actuator: Actuator

    def start(self, measurement: Array) -> State:
        seen = {name: np.zeros(size) for name, size in _sizes(self.filter).items()}
        del seen["next_belief"]
        return State(self.filter.start(measurement), seen["surplus"], seen | {"demand": seen["action"]})

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        x = {
            "surplus": state.surplus,
            "action_prior": self.holds * getattr(given, self.action_prior)
            if self.action_prior
            else 0 * state.surplus,
            "next_target": given.next_target,
            "driven": self.filter.driven(state.prediction),
            "prior": state.prediction.prior,
            "measurement": given.measurement,
        }
        x |= {"belief": applied(self.descent["belief"], x), "demand": applied(self.descent["action"], x)}
        action, x["action"] = self.actuator.apply(x["demand"], self.filter.ahead(x["belief"], x["driven"])[0])
        prediction = self.filter.predicted(state.prediction, x["belief"], x["action"])
        return State(prediction, x["action"] - x["action_prior"], x), action

    def show(self, state: State) -> dict[str, Any]:
        """No later tick needs the next belief, so it is worked out only here."""
        x = dict(state.seen)
        x["next_belief"] = applied(self.descent["next_belief"], x) + self.following @ (
            x["action"] - x["demand"]
        )
        beliefs = {name: x[name] for name in ("belief", "next_belief")}
        return {"beliefs": beliefs, **shown(free_energy(self.filter, self.precisions, x))}

    def small_signal(self, truth: Any) -> "Predictive":
        return self._replace(actuator=self.actuator.small_signal())


def _sizes(kalman: Filter) -> dict[str, int]:
    """Of what a tick knows, with the newest last, and then of its unknowns."""
    (size, inputs), n = kalman.B.shape, kalman.states
    known = {"action_prior": inputs, "next_target": n, "driven": size, "surplus": inputs, "prior": size}
    return known | {"measurement": len(kalman.C), "belief": size, "next_belief": n, "action": inputs}


def build(task: Task, settings: Settings) -> Design:
    if any(settings.flag(name, False) for name in LEARNING):
        from vipc.controllers import planning  # which rests on this module

        for name in settings.given.keys() & DESCENT:
            raise InputError(
                f"With learning, each tick goes to the minimum of F, so {name} has no effect. Leave it out."
            )
        return planning.design(task, settings, horizon=1, feedforward=False)
    nominal = NominalModel.of_model(task)
    bandwidth, Q, R = weights_for(nominal, settings)
    noise = noise_model_for(nominal, settings, bandwidth)
    cost_to_go, gain = regulator(nominal, Q, R)
    covariance = noise.prior_covariance
    prior_precision = settings.precision("prior_precision", task.joints, invert_semidefinite(covariance))
    if "prior_precision" in settings.given:
        covariance = invert_semidefinite(prior_precision)
    filter_gain, posterior = noise.correction(covariance)
    control, weight = _precisions(task, settings, posterior, cost_to_go, R)
    kalman, precisions = noise.filter(filter_gain), Precisions(noise.sensory, prior_precision, *control)
    descent, following = _descent(kalman, precisions, posterior, nominal, settings, weight)
    enabled, function = feedforward_option(settings.other("feedforward", False))
    lookahead = Lookahead(nominal, function)
    factor = np.ones(1) * (enabled or holds(lookahead, settings, lambda: gain))
    prior = "feedforward" if enabled else "holding" * bool(factor.any())
    law = Predictive(
        kalman,
        descent,
        following,
        Precisions(*map(Precision.of, precisions)),
        prior,
        factor,
        Actuator.of(nominal),
    )
    reads, uses = ("next_target", *[prior] * bool(prior)), frozenset(["feedforward"] * enabled)
    return Design(law, lookahead, reads, uses, is_linear=nominal.is_linear)


def _descent(
    kalman: Filter,
    precisions: Precisions,
    posterior: Array,
    nominal: NominalModel,
    settings: Settings,
    weight: Array,
) -> tuple[dict[str, dict[str, Array]], Array]:
    sizes = _sizes(kalman)
    x = {name: symbol(name, size) for name, size in sizes.items()}
    x["driven"] = x["driven"] if kalman.under_way.size else LinearMap(sizes["driven"])
    energy = QuadraticEnergy(dict(list(sizes.items())[-3:]), free_energy(kalman, precisions, x))
    # Start from the prediction and from the last action, moved with its prior, with no transition error.
    unknowns = {"belief": x["prior"], "action": x["action_prior"] + x["surplus"]}
    unknowns["next_belief"] = -energy.terms["transition"].error.substitute(
        unknowns | {"next_belief": LinearMap(kalman.states)}
    )
    newton = {name: _newton_step(name, energy) for name in ("next_belief", "action")}
    newton["belief"] = _belief_step(energy, kalman, posterior)
    steps = {
        name: _plain_step(name, energy, nominal, settings, weight) or newton[name]
        for name in energy.variables
    }
    for _ in range(settings.count("iterations", 1, limits.ITERATIONS)):
        for name, step in steps.items():
            unknowns[name] = unknowns[name] - step.substitute(unknowns)
    maps = {
        name: {key: each.terms[key] for key in sizes if key in each.terms} for name, each in unknowns.items()
    }
    return maps, -steps["next_belief"].terms["action"]


def unbiased_weight(posterior: Array, transition: Array) -> Array:
    """A factor on the control terms that is so small that the goal does not move the belief."""
    n = transition.shape[-1]
    pull = np.abs(np.einsum("...ij,...ji->...", posterior[..., :n, :n], transition))[..., None]
    return BIAS / np.where(pull > 0, pull, BIAS)


def _precisions(
    task: Task, settings: Settings, posterior: Array, cost_to_go: Array, R: Array
) -> tuple[list[Array], Array]:
    """Transition and goal precisions of twice LQR's cost-to-go act in series as that cost,
    so F is least at LQR's action.
    """
    joints = task.joints
    transition = settings.precision("transition_precision", joints, 2 * cost_to_go, "nonnegative")
    goal = settings.precision("goal_precision", joints, 2 * cost_to_go, "nonnegative")
    action = settings.precision("action_precision", joints, R)
    literal = {"sensory_precision", "prior_precision", "transition_precision"} <= settings.given.keys()
    weight = settings.vector("goal_weight", 1, 1.0 if literal else unbiased_weight(posterior, transition))[
        ..., None
    ]
    return [weight * transition, weight * goal, weight * action], weight


def _newton_step(name: str, energy: QuadraticEnergy) -> LinearMap:
    """An unknown's gradient, divided by its curvature."""
    return energy.gradient(name).transformed(partial(solve_semidefinite, energy.curvature(name)))


def _belief_step(energy: QuadraticEnergy, kalman: Filter, posterior: Array) -> LinearMap:
    """The same for the belief, without the precisions of the sensors and the prior.

    Those can span more digits than float64 has. Their two terms sum to one error against the Kalman
    filter's estimate, with the covariance `posterior`.
    """
    prior, control = symbol("prior", len(kalman.A)), energy.without("sensory", "prior")
    estimate = kalman.corrected(prior, symbol("measurement", len(kalman.C)))
    step = symbol("belief", prior.size) - estimate + posterior @ control.gradient("belief")
    return np.linalg.inv(np.eye(prior.size) + posterior @ control.curvature("belief")) @ step


def _plain_step(
    name: str, energy: QuadraticEnergy, nominal: NominalModel, settings: Settings, weight: Array
) -> LinearMap | None:
    """The paper's step, a rate times the gradient, if that rate is given."""
    setting, size = "action_rate" if name == "action" else "belief_rate", energy.variables[name]
    if setting not in settings.given:
        return None
    joints, mechanical = nominal.task.joints, nominal.task.impedance
    rate = settings.vector(
        setting, size if name == "action" else joints if mechanical else 1, None, "nonnegative"
    )
    step = rate[..., np.arange(size) % rate.shape[-1], None] * np.eye(size)
    if name == "action" and mechanical and not nominal.accelerations:
        step = mechanical[2] @ step
    return (step if name == "belief" else step / weight) @ energy.gradient(name)


PREDICTIVE = ControllerType("Variational inference over this state, the next and the action", SETTINGS, build)
PREDICTIVE_FEEDFORWARD = ControllerType(
    "The predictive controller with inverse dynamics as its action prior",
    SETTINGS,
    build,
    {"feedforward": True},
)
