"""The predictive controller beyond the paper: over a horizon, and learning its precisions and its model.

F has the paper's errors o - C s and s - prior once, and its other three for each planned stage k:

    s[k+1] - f(s[k], a[k])        s[k+1] - reference[k+1]        a[k] - action prior[k]

Each tick goes to its minimum within the action limit.
"""

from functools import partial

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.controllers.actuators import Actuator
from vipc.controllers.defaults import LEARNED_DAMPING, noise_model_for, regulator, weights_for
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.learning import fit_for, learnable, noise_learning_for
from vipc.controllers.lookahead import Lookahead, feedforward_option, holds
from vipc.controllers.nominal import NominalModel
from vipc.controllers.planner import Planner
from vipc.controllers.predictive import COMMON, Precisions, control_terms, unbiased_weight
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import InputError
from vipc.inference.free_energy import Precision, QuadraticEnergy
from vipc.inference.horizon import Horizon
from vipc.models.linear import LinearModel
from vipc.models.task import Task
from vipc.numerics.linear_map import symbol
from vipc.numerics.matrices import invert_semidefinite, log_determinant, unit_rows

SETTINGS = {
    "horizon": SettingInfo("steps that are planned ahead", structural=True),
    "path_precision": SettingInfo("of the goal at each planned state before the last"),
    **COMMON,
}


def stage_energy(plant: LinearModel, precisions: Precisions) -> QuadraticEnergy:
    n, m = plant.states, plant.inputs
    sizes = {"state": n, "action": m, "next_state": n, "goal": n, "action_prior": m}
    return QuadraticEnergy(
        sizes, control_terms(plant.A, plant.B, precisions, *map(symbol, sizes, sizes.values()))
    )


def design(
    task: Task, settings: Settings, horizon: int, feedforward: bool = True, learning: bool = False
) -> Design:
    """The last three arguments are defaults."""
    learns_noise = settings.flag("learn_precision", learning)
    has_parameters = bool(getattr(task.model, "parameters", ()))
    declared = (
        learnable(task, "learn_parameters")
        if settings.flag("learn_parameters", learning and has_parameters)
        else ()
    )
    nominal = NominalModel(task, accelerations=True) if declared else NominalModel.of_model(task)
    plant, joints = nominal.plant, task.joints
    bandwidth, Q, R = weights_for(nominal, settings, LEARNED_DAMPING if learning and has_parameters else 1.0)
    # A constant force can be estimated only if it shows in the measurements.
    at_rest = np.block(
        [[plant.A - np.eye(plant.states), plant.B], [plant.C, np.zeros((task.outputs, task.inputs))]]
    )
    at_rest = unit_rows(at_rest * np.concatenate([nominal.scales.states, nominal.scales.actions]))[0]
    shows = np.linalg.matrix_rank(at_rest, rtol=1e-11) == at_rest.shape[1]
    noise = noise_model_for(nominal, settings, bandwidth, disturbance=bool(shows and (learning or declared)))
    if np.count_nonzero(noise.sensory) > task.outputs:
        raise InputError(
            "With planning or learning, sensory_precision must be diagonal: one value per measurement."
        )
    if "horizon" in settings.declared:
        horizon = settings.count("horizon", horizon, limits.HORIZON)
        Q = settings.precision("path_precision", joints, Q, "nonnegative")
    R = settings.precision("action_precision", joints, R)
    final = settings.precision("goal_precision", joints, regulator(nominal, Q, R)[0], "nonnegative")
    soft = "transition_precision" in settings.given
    transition = settings.precision("transition_precision", joints, final) if soft else None
    precisions = Precisions(noise.sensory, invert_semidefinite(noise.prior_covariance), transition, Q, R)
    stages = Horizon.of(stage_energy(plant, precisions), final, horizon)
    gain, posterior = noise.correction(noise.prior_covariance)
    weight = unbiased_weight(posterior, 2 * final if transition is None else transition).item()

    speed = float(bandwidth.min())
    learning_noise, first_noise = (
        noise_learning_for(nominal, noise, settings, speed) if learns_noise else (None, None)
    )
    fit, first_fit = fit_for(nominal, declared, settings, speed) if declared else (None, None)
    enabled, function = feedforward_option(settings.other("feedforward", feedforward))
    lookahead = Lookahead(nominal, function)
    prior = "feedforward" if enabled else "holding" if holds(lookahead, settings, stages.first_gain) else ""
    law = Planner(
        noise.filter(gain),
        stages,
        Actuator.of(nominal),
        prior,
        Precisions(
            Precision.of(precisions.sensory),
            Precision.of(precisions.prior),
            transition=None if transition is None else Precision.of(weight * transition),
            goal=_goal_precision(weight * final, soft),
            action=Precision.of(weight * R),
        ),
        _goal_precision(weight * Q, soft),
        noise=learning_noise,
        first_noise=first_noise,
        fit=fit,
        first_fit=first_fit,
        velocity_noise=1 / np.diag(noise.sensory)[joints:],
    )
    uses = {"feedforward": enabled, "preview": horizon > 1, "learning": learns_noise or bool(declared)}
    return Design(
        law,
        lookahead,
        ("target", *[prior] * bool(prior)),
        frozenset(name for name, used in uses.items() if used),
        preview=horizon,
        is_linear=nominal.is_linear,
        learns_model=bool(declared),
    )


def _goal_precision(goal: Array, soft: bool) -> Precision:
    """An exact transition and its goal count in F as two errors of twice the goal's precision.

    At the minimum the two are the same, so a horizon of 1 has the predictive controller's F.
    """
    return Precision.of(goal) if soft else Precision(goal, np.asarray(2 * log_determinant(2 * goal)))


PLANNING = ControllerType(
    "F over a horizon, with preview and the action limit inside the plan",
    SETTINGS,
    partial(design, horizon=50),
    batches=False,
)
ADAPTIVE = ControllerType(
    "The predictive controller, learning its precisions, its model and a disturbance",
    SETTINGS,
    partial(design, horizon=1, learning=True),
    batches=False,
)
