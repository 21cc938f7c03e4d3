"""The `generalized` controller in a sampled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, number, vector
from vipc.controllers.actuators import Actuator
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import DesignError
from vipc.generalized.equations import GeneralizedModel, Rates, continuous_plant
from vipc.generalized.newton import natural_speed
from vipc.generalized.nominal_loop import NominalLoop
from vipc.generalized.sampling import Sampled
from vipc.inference.free_energy import Precision, Term, shown
from vipc.models.linear import AROUND, LinearModel
from vipc.models.task import Task
from vipc.noise import GaussianNoise, generalized_precision
from vipc.numerics.continuous import derivative_filter
from vipc.numerics.linear_map import LinearMap, applied, symbol
from vipc.numerics.matrices import invert_semidefinite
from vipc.numerics.packing import places

SETTINGS = {
    "state_rate": SettingInfo(
        "kx: how fast the state belief descends F; a number, a diagonal or a matrix", (0.1, 10)
    ),
    "input_rate": SettingInfo("ku: the same for the input belief", (0.1, 10)),
    "action_rate": SettingInfo("rho: the same for the action", (0.03, 30)),
    "input_precision": SettingInfo("Pu: trust in the prior on the inputs", (0.01, 100)),
    "order": SettingInfo("p: the highest derivative in the generalized vectors", structural=True),
    "formulation": SettingInfo(
        "the inputs in F: estimated, prior, known or known-generalized", structural=True
    ),
    "prior": SettingInfo(
        '"reference", a constant or a function of time; unset, F is taken about the motion on the reference',
        structural=True,
    ),
    "derivative_lag": SettingInfo("the time constant of the derivative filter, in seconds"),
    "forward_dynamics": SettingInfo("the matrix that stands for A in the forward model"),
    "process_precision": SettingInfo("Pw; by default that of the model's process_noise"),
    "measurement_precision": SettingInfo("Pz; by default that of the model's measurement_noise"),
    "smoothness": SettingInfo(
        "where the model declares no noise, assume Gaussian noise this smooth, in seconds"
    ),
    "relative_noise": SettingInfo(
        "that noise is spread like the plant's motions, not of size 1; true unless a rate is given",
        structural=True,
        unit=True,
    ),
    "trust_last_motion": SettingInfo("keep the motion error of the highest derivative", structural=True),
    "shift_action": SettingInfo("let a generalized action drift like derivatives", structural=True),
}


class State(NamedTuple):
    ahead: Array  # the next state, but for what the next inputs add
    seen: dict[str, Array]


class Generalized(NamedTuple):
    """The continuous descent on F, sampled exactly. Its inputs are y, and the prior if there is one."""

    sampled: Sampled
    per_action: Array  # how the state moves with the action alone
    C: Array | None  # without a prior, F is taken about the motion on the reference, which this measures
    actuator: Actuator
    beliefs: dict[str, dict[str, Array]]  # as linear maps of the state and the inputs
    terms: dict[str, Term]  # likewise

    def start(self, measurement: Array) -> State:
        inputs = np.eye(self.sampled.present.shape[1], len(measurement)) @ measurement * (self.C is None)
        ahead = (self.sampled.at_rest - self.sampled.present) @ inputs
        return State(ahead, {"state": ahead, "inputs": inputs})

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        if self.C is None:
            inputs, offset = np.concatenate([given.measurement, given.feedforward]), 0.0
        else:  # F is unchanged when all its variables are taken relative to a motion that the model can make
            inputs, offset = given.measurement - self.C @ given.target, given.feedforward
        present = state.ahead + self.sampled.present @ inputs
        wanted = self.sampled.output @ present + offset
        action = self.actuator.limited(wanted)
        # The action is itself a state, so holding it at its limit is all the anti-windup there is to do.
        held = present - self.per_action @ (wanted - action)
        ahead = self.sampled.transition @ held + self.sampled.past @ inputs
        return State(ahead, {"state": present, "inputs": inputs}), action

    def show(self, state: State) -> dict[str, Any]:
        terms = {
            name: Term(applied(error, state.seen), precision)
            for name, (error, precision) in self.terms.items()
        }
        return {
            "beliefs": {name: applied(each, state.seen) for name, each in self.beliefs.items()},
            **shown(terms),
        }

    def small_signal(self, truth: Any) -> "Generalized":
        return self._replace(actuator=self.actuator.small_signal())


def build(task: Task, settings: Settings) -> Design:
    model, prior = _model(task, settings), settings.other("prior", None)
    lag = number("derivative_lag", settings.other("derivative_lag", task.dt), "positive")
    loop = NominalLoop(task, model, lag, reads_prior=prior is not None)
    given = {name: settings.given[name] for name in Rates._fields if name in settings.given}
    needed = set(Rates._fields) - ({"input_rate"} if model.formulation != "estimated" else set())
    defaults = Rates() if needed <= given.keys() else loop.default_rates(required=not given)
    rates = model.checked(defaults._replace(**given))
    settings.used |= rates._asdict()
    controller = loop.sampled_controller(rates)

    lookahead = Lookahead(NominalModel(task), _prior_function(prior, task.inputs))
    state, inputs = symbol("state", len(controller.transition)), symbol("inputs", controller.present.shape[1])
    variables = _variables(model, lag, controller.to_original @ state, inputs)
    terms = model.free_energy(rates.input_precision).terms
    law = Generalized(
        controller,
        controller.from_original[:, -model.sizes["action"] :][:, : task.inputs],
        task.plant.C if prior is None else None,
        Actuator(task.action_limit),
        {name: variables[name].terms for name in model.sizes if name != "action"},
        {
            name: Term(
                (each.error.substitute(variables) + np.zeros((each.error.size, state.size)) @ state).terms,
                Precision.of(each.precision),
            )
            for name, each in terms.items()
        },
    )
    return Design(law, lookahead, ("feedforward", *["target"] * (prior is None)), frozenset(["feedforward"]))


def _model(task: Task, settings: Settings) -> GeneralizedModel:
    rest = np.zeros(task.joints)
    plant = continuous_plant(
        task.model if isinstance(task.model, LinearModel) else task.model.linearize(task.start, rest, rest)
    )
    order, trust = settings.count("order", 2, limits.ORDER, low=0), settings.flag("trust_last_motion", True)
    size = (order + 1) * (plant.states + plant.inputs) + plant.inputs + order * plant.outputs
    if size > limits.GENERALIZED_STATES:
        raise DesignError(
            f"At order {order}, the generalized controller of this plant has {size} states, and the limit is "
            f"{limits.GENERALIZED_STATES}. Lower the order, or reduce the model."
        )
    # Given rates were found for noise of size 1. The default ones must suit any units.
    relative = settings.flag("relative_noise", not settings.given.keys() & set(Rates._fields))
    speed, precisions = natural_speed(plant, task.dt * relative), {}
    sizes = {"process": plant.states, "measurement": plant.outputs}
    shapes = (
        _noise_shapes(task, plant, speed)
        if relative
        else {kind: np.eye(size) for kind, size in sizes.items()}
    )
    for kind, highest in ("process", order - (not trust)), ("measurement", order):
        precision = settings.other(f"{kind}_precision", None)
        if precision is None and not getattr(plant, f"{kind}_noise"):
            assumed = GaussianNoise(1.0, settings.other("smoothness", 3 / speed))
            precision = np.kron(generalized_precision(assumed, max(highest, 0)), shapes[kind])
        precisions[f"{kind}_precision"] = precision
    return GeneralizedModel(
        plant,
        order,
        settings.other("formulation", "estimated"),
        forward_dynamics=settings.other("forward_dynamics", None),
        trust_last_motion=trust,
        shift_action=settings.flag("shift_action", False),
        **precisions,
    )


def _noise_shapes(task: Task, plant: LinearModel, speed: float) -> dict[str, Array]:
    """Precisions of noise that is spread like the plant's own motions over the size of the job."""
    sampled = task.full_plant
    moved = sampled.state_response(np.geomspace(speed / 3, 3 * speed, 5) * AROUND) * task.scales.authority
    outputs = np.linalg.norm(sampled.C @ moved, axis=-1)
    shares = (task.scales.size / np.where(outputs > 0, outputs, np.inf)[:, task.tracked]).max(axis=1)
    states = np.hstack(list(moved[:, : plant.states] * shares[:, None, None]))
    outputs = np.sqrt(np.square(outputs * shares[:, None]).mean(axis=0))
    return {
        "process": invert_semidefinite((states @ states.conj().T).real * speed**2 / len(shares)),
        "measurement": np.diag(np.where(outputs > 0, outputs, task.scales.outputs) ** -2.0),
    }


def _prior_function(prior: Any, inputs: int) -> Callable[[float], Any] | None:
    """None stands for the input that follows the reference."""
    if callable(prior):
        return prior
    if prior is None or (isinstance(prior, str) and prior == "reference"):
        return None
    value = vector('prior, unless it is "reference" or a function,', prior, inputs)
    return lambda time: value


def _variables(
    model: GeneralizedModel, lag: float, state: LinearMap, inputs: LinearMap
) -> dict[str, LinearMap]:
    """Those of F, from the continuous controller's state."""
    q, m, order = model.plant.outputs, model.plant.inputs, model.order
    lags = {
        "prior": order * (inputs.size - q),
        "outputs": order * q,
        "action_derivatives": model.variables.get("action_derivatives", 0),
    }
    parts = {name: state[place] for name, place in places(lags | model.sizes).items()}

    def generalized(name: str, signal: LinearMap) -> LinearMap:
        _, _, C, D = derivative_filter(signal.size, order, lag).rounded()
        return C @ parts[name] + D @ signal

    values = {name: parts[name] for name in model.sizes} | {"outputs": generalized("outputs", inputs[:q])}
    values["prior"] = (
        generalized("prior", inputs[q:]) if inputs.size > q else LinearMap(model.variables["prior"])
    )
    if model.formulation == "known":
        values["action_derivatives"] = generalized("action_derivatives", parts["action"])[m:]
    return values


GENERALIZED = ControllerType(
    "Active inference in generalized coordinates, for linear plants", SETTINGS, build, batches=False
)
