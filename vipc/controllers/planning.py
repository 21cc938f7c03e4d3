"""The predictive controller beyond the paper: over a horizon, and learning its precisions and its model."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array
from vipc.controllers import estimator, fitting, weights
from vipc.controllers.actuation import actuation_for
from vipc.controllers.belief import new_belief
from vipc.controllers.chain import factor, new_chain, prior_gains
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import estimator_for
from vipc.controllers.feed import Feed, feedforward_option, holds
from vipc.controllers.fitting import learnable, new_fit
from vipc.controllers.frame import Frame
from vipc.controllers.inference import ModelPlanner, Planner, shown_sizes
from vipc.controllers.lqg import lqg_equations
from vipc.controllers.noise_learning import LEARNING_SHARE, new_noises
from vipc.controllers.settings import Setting, Settings
from vipc.controllers.weights import LEARNED_DAMPING, regulator, weights_for
from vipc.errors import InputError
from vipc.models.task import Task
from vipc.numerics.matrices import invert_semidefinite, unit_rows
from vipc.numerics.stepper import Stepper, overwrite
from vipc.numerics.system import places
from vipc.references.grid import BLOCK

HORIZON = {
    "horizon": Setting("steps that are planned ahead", structural=True),
    "path_precision": Setting("of the goal at each planned state before the last"),
}
LEARNING = {
    "learn_precision": Setting("learn the sensory and transition precisions", structural=True),
    "learn_parameters": Setting("learn the model's parameters", structural=True),
}
SETTINGS = {
    **weights.SETTINGS,
    **HORIZON,
    "goal_precision": Setting("of the goal at the last planned state; default: from LQR's cost-to-go"),
    "transition_precision": Setting("of the model's prediction of each planned state"),
    "action_precision": Setting("of the action about its prior"),
    "feedforward": Setting("true, false, or your own force as a function of time", structural=True),
    "hold": Setting(
        "without feedforward, center the action prior on the force that keeps the velocity", structural=True
    ),
    **estimator.SETTINGS,
    **LEARNING,
    "learning_rate": Setting("per second, for precisions", (0.003, 3)),
    **fitting.SETTINGS,
}


@dataclass(kw_only=True)
class PlanningDesign(Design):
    """`system` is only the linear form: the loop with no limit active and learning frozen.

    Its "feedforward" is the first action of the plan from a state on the reference.
    """

    fresh: Planner | ModelPlanner
    prior: str  # the feed's name for the action prior, if there is one
    parameter_names: tuple[str, ...]
    learns_noise: bool
    first_belief: Array  # the matrix that gives it from the first measurement
    prior_gains: Array  # of the first action, on the action prior of each stage

    def __post_init__(self) -> None:
        self._planner: Planner = self.fresh.planner if isinstance(self.fresh, ModelPlanner) else self.fresh
        self.preview, self.learns_model = len(self._planner.forces), bool(self.parameter_names)
        self._shown = places(shown_sizes(self._planner, len(self.parameter_names)))

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def rows(self) -> Mapping[str, slice]:
        plant = self.feed.frame.plant
        return places({"target": plant.states} | ({self.prior: plant.inputs} if self.prior else {}))

    def stepper(self) -> Stepper:
        table = (max(place.stop for place in self.rows.values()), BLOCK + self.preview)
        return Stepper(deepcopy(self.fresh), self.feed.task.outputs, table, self._shown["variances"].stop)

    def restart(self, core: Any, measurement: Array) -> None:
        overwrite(core, self.fresh)
        belief = getattr(core, "planner", core).belief
        belief.mean[:] = self.first_belief @ measurement

    def gains(self, frequency: float) -> dict[str, Array]:
        gains = super().gains(frequency)
        needed, stages = gains["feedforward"], np.arange(self.preview)
        preview = np.tensordot(np.exp(1j * frequency * self.feed.task.dt * stages), self.prior_gains, 1)
        return gains | {"feedforward": needed + preview @ (gains.get(self.prior, 0) - needed)}

    def describe(self, outgoing: Array) -> dict[str, Any]:
        values = {name: outgoing[..., place] for name, place in self._shown.items()}
        beliefs = {name: values[name] for name in ("belief", "disturbance") if values[name].shape[-1]}
        beliefs["plan"] = values["plan"].reshape(*outgoing.shape[:-1], *self._planner.forces.shape)
        learned: dict[str, Any] = {}
        if self.learns_model:
            columns = {
                "parameters": values["parameters"],
                "parameter_spread": np.sqrt(np.abs(values["variances"])),
            }
            learned |= {
                name: dict(zip(self.parameter_names, each.T, strict=True)) for name, each in columns.items()
            }
        if self.learns_noise:
            learned |= {
                "sensory_precision": 1 / values["sensor"],
                "process_noise": np.exp(values["force"] / 2),
            }
            learned |= {"disturbance_rate": np.exp(values["rate"] / 2)} if "disturbance" in beliefs else {}
        errors = {"innovation": values["innovation"]}
        return {
            "beliefs": beliefs,
            "errors": errors,
            "free_energy": values["energy"][..., 0],
            "learned": learned,
        }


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
    frame = Frame(task, accelerations=True) if declared else Frame.of_model(task)
    plant, joints = frame.plant, task.joints
    bandwidth, Q, R = weights_for(frame, settings, LEARNED_DAMPING if learning and has_parameters else 1.0)
    # A constant force can be estimated only if it shows in the measurements.
    at_rest = np.block(
        [[plant.A - np.eye(plant.states), plant.B], [plant.C, np.zeros((task.outputs, task.inputs))]]
    )
    at_rest = unit_rows(at_rest * np.concatenate([frame.scales.states, frame.scales.actions]))[0]
    shows = np.linalg.matrix_rank(at_rest, rtol=1e-11) == at_rest.shape[1]
    kalman = estimator_for(frame, settings, bandwidth, disturbance=bool(shows and (learning or declared)))
    if np.count_nonzero(kalman.sensory) > task.outputs:
        raise InputError(
            "With planning or learning, sensory_precision must be diagonal: one value per measurement."
        )
    if "horizon" in settings.declared:
        horizon = settings.count("horizon", horizon, limits.HORIZON)
        Q = settings.precision("path_precision", joints, Q, "nonnegative")
    R = settings.precision("action_precision", joints, R)
    final = settings.precision("goal_precision", joints, regulator(frame, Q, R)[0], "nonnegative")
    soft = "transition_precision" in settings.given
    slack = invert_semidefinite(settings.precision("transition_precision", joints, final)) if soft else None
    chain = new_chain(plant.A, plant.B, Q, final, R, slack, horizon)
    factor(chain, horizon - 1)
    gain = chain.gain[0].copy()

    speed = float(bandwidth.min())
    noises = new_noises(
        kalman,
        speed,
        settings.vector("learning_rate", 1, LEARNING_SHARE * speed).item() if learns_noise else 0.0,
    )
    belief = new_belief(kalman, noises, learns_noise)
    past = np.zeros((kalman.delay + 1, task.inputs))
    scratch = np.zeros(len(kalman.A)), np.zeros(task.inputs), np.zeros((horizon, task.inputs))
    core: Any = Planner(belief, chain, task.action_limit, past, np.zeros(1, np.int64), *scratch)
    if frame.accelerations:
        fit = new_fit(frame, declared, settings, speed, memory=np.inf)
        core = ModelPlanner(
            core, deepcopy(chain), actuation_for(frame), bool(declared), fit, np.zeros(task.inputs)
        )

    enabled, function = feedforward_option(settings.other("feedforward", feedforward))
    feed = Feed(frame, function)
    uses = {"feedforward": enabled, "preview": horizon > 1, "learning": learns_noise or bool(declared)}
    return PlanningDesign(
        lqg_equations(feed, kalman, gain, feedforward=True),
        feed,
        uses=frozenset(name for name, used in uses.items() if used),
        fresh=core,
        prior="feedforward" if enabled else "holding" if holds(frame, settings, gain) else "",
        parameter_names=tuple(each.name for each in declared),
        learns_noise=learns_noise,
        first_belief=kalman.first_belief,
        prior_gains=prior_gains(chain),
    )


PLANNING = Recipe(
    "F over a horizon, with preview and the action limit inside the plan",
    SETTINGS,
    lambda task, settings: design(task, settings, horizon=50),
    batches=False,
)
ADAPTIVE = Recipe(
    "The predictive controller, learning its precisions, its model and a disturbance",
    SETTINGS,
    lambda task, settings: design(task, settings, horizon=1, learning=True),
    batches=False,
)
