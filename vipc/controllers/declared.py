"""Controllers that are nothing but a declared free energy."""

import inspect
import itertools
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, Sign, numbers
from vipc.controllers.actuators import Actuator, holding_force
from vipc.controllers.controller import Controller
from vipc.controllers.defaults import LINEAR_RANGE
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.equations import DeclaredEquations, Part, check_names
from vipc.controllers.linear_form import is_stable_as_told
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import DesignError, InputError, unknown
from vipc.inference.descent import Descent
from vipc.inference.precision_learning import Learning
from vipc.models.task import Task

LEARNING = {
    "learn_precision": SettingInfo("learn the precisions, within a range that is stable", structural=True),
    "learning_rate": SettingInfo("per second, for what is learned"),
    "error_scale": SettingInfo("when learning, the prediction error for which a precision of 1 is right"),
}
CORNERS = 256  # of the ranges of learning, at which stability is checked


class Setting(NamedTuple):
    """A setting of a declared free energy.

    Args:
        default: a number, a list of numbers, or a function of the task that gives one.
        range: the lowest and the highest value that `tune` tries. Without it, `tune` leaves it alone.
        help: what `vipc list` says of it.
    """

    default: Any
    range: tuple[float, float] | None = None
    help: str = ""


class State(NamedTuple):
    unknowns: dict[str, Array]  # the beliefs and the action
    learned: dict[str, Array]  # logarithms of the factors on the settings that are learned
    seen: dict[str, Array]  # all that F was last taken at, but for fixed settings


class DeclaredLaw(NamedTuple):
    descent: Descent
    settings: dict[str, Array]
    actuator: Actuator
    first_action: Array
    tracked: tuple[int, ...]
    motion_units: Array | None  # of a mechanical plant
    reads: dict[str, int]

    def _sensed(self, measurement: Any) -> dict[str, Any]:
        if self.motion_units is None:
            return {"measurement": measurement, "position": measurement[list(self.tracked)]}
        motion, n = self.motion_units * measurement, len(self.tracked)
        return {"measurement": measurement, "position": motion[:n], "velocity": motion[n:]}

    def _seen(self, unknowns: Any, logarithms: Any, measurement: Any, signals: Any) -> dict[str, Any]:
        learned = {name: self.settings[name] * np.exp(each) for name, each in logarithms.items()}
        previous = {f"previous_{name}": each for name, each in unknowns.items() if self.descent.newton}
        return self._sensed(measurement) | signals | unknowns | previous | learned

    def start(self, measurement: Array) -> State:
        unknowns = self.descent.equations("beliefs", self._sensed(measurement)) | {
            "action": self.first_action
        }
        logarithms = {name: np.zeros(self.settings[name].shape) for name in self.descent.learning}
        signals = {name: np.zeros(size) for name, size in self.reads.items()}
        return State(unknowns, logarithms, self._seen(unknowns, logarithms, measurement, signals))

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        signals = {name: getattr(given, name) for name in self.reads}
        seen = self._seen(state.unknowns, state.learned, given.measurement, signals)
        unknowns = self.descent.descended(self.settings | seen)
        unknowns["action"] = self.actuator.limited(unknowns["action"])
        seen |= unknowns if self.descent.newton else {}
        return State(unknowns, self.descent.learned(state.learned, self.settings | seen), seen), unknowns[
            "action"
        ]

    def show(self, state: State) -> dict[str, Any]:
        return self.descent.show(self.settings | state.seen)

    def small_signal(self, truth: Any) -> "DeclaredLaw":
        return self._replace(
            descent=self.descent._replace(learning={}), actuator=self.actuator.small_signal()
        )


def plain_rates(beliefs: Any, belief_rate: Any, action_rate: Any) -> dict[str, Any]:
    return dict.fromkeys(beliefs, belief_rate) | {"action": action_rate}


class FreeEnergy(ControllerType):
    """Declares a controller by its free energy, F = sum over the errors of (p e^2 - ln p) / 2.

    It goes wherever a controller's name does. Each function takes what it needs by the names of its
    arguments: signals, beliefs, settings, "action" and "task". It returns a dictionary of NumPy
    expressions, and a dictionary of constants may stand in for it. docs/free-energy.md lists the names.

    Args:
        errors: the prediction errors, by name.
        beliefs: each belief's value at the first measurement.
        precisions: for each error, its precision or a `Setting`. It becomes the setting `<error>_precision`.
        settings: a `Setting` or a default for each further name that the functions take.
        drift: how fast beliefs move by themselves, per second.
        action_effect: what a unit of the action is taken to add to "position", "velocity" or "measurement".
        descent: "gradient" takes Euler steps of d(unknown)/dt = drift - rate dF/d(unknown). "newton" takes
            Gauss-Newton steps on the beliefs and the action together, and needs no rates.
        rates: for each belief and for "action". By default the settings `belief_rate` and `action_rate`.
        precision_factors: for any error, a factor on its precision.
    """

    def __init__(
        self,
        errors: Part,
        *,
        beliefs: Part,
        precisions: Mapping[str, Any],
        settings: Mapping[str, Any] | None = None,
        drift: Part | None = None,
        action_effect: Part | None = None,
        descent: str = "gradient",
        rates: Part | None = None,
        precision_factors: Part | None = None,
    ) -> None:
        if descent not in ("gradient", "newton"):
            raise unknown("descent", descent, ("gradient", "newton"))
        if (
            not callable(errors)
            or not isinstance(precisions, Mapping)
            or not isinstance(settings, Mapping | None)
        ):
            raise InputError("errors must be a function, and precisions and settings dictionaries by name.")
        own = {**(settings or {}), **{f"{name}_precision": each for name, each in precisions.items()}}
        own = {name: each if isinstance(each, Setting) else Setting(each) for name, each in own.items()}
        if descent == "gradient" and rates is None and not {"belief_rate", "action_rate"} <= own.keys():
            raise InputError(
                'Gradient descent needs the settings "belief_rate" and "action_rate". Declare both.'
            )
        common = {"iterations": SettingInfo("steps of the descent per tick", structural=True), **LEARNING}
        check_names("setting", own, common)
        infos = {
            name: SettingInfo(each.help or _default_of(each), bounds=_bounds(name, each.range))
            for name, each in own.items()
        }
        super().__init__(inspect.getdoc(errors) or "A declared free energy", infos | common, self._build)
        parts = {"beliefs": beliefs, "errors": errors, "drift": drift, "action_effect": action_effect}
        parts |= {"rates": rates or (plain_rates if descent == "gradient" else None)}
        self.parts, self.declared = parts | {"precision_factors": precision_factors}, own
        self.errors, self.newton = tuple(precisions), descent == "newton"

    @property
    def name(self) -> str:
        """`module:attribute`, as a settings file or the command line would give it."""
        errors = self.parts["errors"]
        module = getattr(errors, "__module__", "")
        names = getattr(errors, "__globals__", None) or getattr(sys.modules.get(module), "__dict__", {})
        return f"{module}:{next((key for key, each in names.items() if each is self), 'free_energy')}"

    @property
    def __name__(self) -> str:
        return self.name.rpartition(":")[2]

    def __repr__(self) -> str:
        return f"<free energy {self.name}>"

    def __call__(self, task: Task, **settings: Any) -> Controller:
        """The controller for a task."""
        return Controller(self.name, self, task, settings)

    def _build(self, task: Task, settings: Settings) -> Design:
        values = {}
        for name, (default, span, _) in self.declared.items():
            positive = name.removesuffix("_precision") in self.errors or (span is not None and span[0] > 0)
            sign: Sign = "positive" if positive else "any"
            default = numbers(
                f"the default of {name}", default(task) if callable(default) else default, sign, infinite=True
            )
            size = settings.size_of(name, default.size)
            values[name] = settings.vector(name, size, default.ravel(), sign, infinite=True)
        return self.design_with(task, settings, values, pace=task.extent.pace or task.scales.pace)

    def design_with(
        self,
        task: Task,
        settings: Settings,
        values: dict[str, Array],
        pace: Any,
        times: Mapping[str, Any] | None = None,
    ) -> Design:
        """For settings with these `values`.

        Args:
            pace: per second, the default rate of learning.
            times: time constants to learn, each with the factors that it may range over.
        """
        lookahead = Lookahead(NominalModel(task))
        equations = DeclaredEquations(self.parts, self.errors, task, lookahead.sizes, values, self.newton)
        iterations = settings.count("iterations", 1, limits.ITERATIONS)
        law = DeclaredLaw(
            Descent(equations, tuple(equations.beliefs), self.newton, iterations, task.dt, {}, np.ones(1)),
            values,
            Actuator(task.action_limit),
            holding_force(task),
            tuple(task.tracked),
            task.motion_units if task.mechanics else None,
            {name: size for name, size in lookahead.sizes.items() if name in equations.arguments},
        )
        uses = frozenset(["feedforward"] * ("feedforward" in law.reads))
        design = Design(law, lookahead, tuple(law.reads), uses, is_linear=equations.is_linear)
        # The goal may sharpen but not fade, or a hard task would teach the controller to give up.
        learned = self.errors if settings.flag("learn_precision", False) else ()
        wanted = {f"{name}_precision": (1 if equations.is_goal(name) else 0.01, 4) for name in learned}
        return (
            _learning(design, law, equations, settings, wanted | dict(times or {}), pace)
            if wanted or times
            else design
        )


def _default_of(setting: Setting) -> str:
    return "default: from the task" if callable(setting.default) else f"default: {setting.default}"


def _bounds(name: str, span: Any) -> tuple[float, float] | None:
    if span is None:
        return None
    ends = numbers(f"the range of {name}", span)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise InputError(f"The range of {name} must be (low, high) with low < high, got {span!r}.")
    return float(ends[0]), float(ends[1])


def _learning(
    design: Design, law: DeclaredLaw, equations: DeclaredEquations, settings: Settings, wanted: Any, pace: Any
) -> Design:
    task = design.task
    usual = LINEAR_RANGE * task.scales.size
    if task.mechanics:
        noise = (task.measurement_noise * np.abs(task.motion_units)).reshape(2, -1)
        usual = np.maximum(usual, 3 * np.maximum(noise[0], noise[1] / pace))
    size = task.joints if set(equations.errors.values()) == {task.joints} else 1
    step = task.dt * settings.vector("learning_rate", size, pace)
    scale = settings.vector("error_scale", size, usual if size == task.joints else usual.max()) ** -2
    learning = {
        name: Learning(step, ends.min(), ends.max())
        for name, ends in _stable_ranges(design, law, wanted).items()
    }
    spread = {f"{name}_precision": np.ones(size) for name, size in equations.errors.items()}
    law = law._replace(
        descent=law.descent._replace(learning=learning, error_scale=scale),
        settings={name: value * spread.get(name, 1.0) for name, value in law.settings.items()},
    )
    return replace(design, law=law, uses=design.uses | {"learning"}, adapts_gains=True)


def _stable_ranges(design: Design, law: DeclaredLaw, wanted: Mapping[str, Any]) -> dict[str, Array]:
    """Factors on the learned values such that the nominal loop is stable with a reserve at every corner."""
    ends, count = np.array(list(wanted.values()), float), len(wanted)
    if 2**count <= CORNERS:
        sides = np.array(list(itertools.product((0, 1), repeat=count)))
    else:
        sides = np.random.default_rng(0).integers(2, size=(CORNERS, count))
    corners = ends[np.arange(count), sides]

    def stable(powers: Array) -> bool:
        factors = corners ** (1.25 * powers)
        varied = {name: law.settings[name] * factors[:, [index]] for index, name in enumerate(wanted)}
        return is_stable_as_told(design.batch([law._replace(settings=law.settings | varied)], len(corners)))

    powers = np.zeros(count)
    if not stable(powers):
        raise DesignError(
            "These settings are unstable, so learning has no stable range. Start from stable ones."
        )
    for share in (0.125, 0.25, 0.5, 0.75, 1.0):  # widen each range in turn for as long as that is safe
        for index in range(count):
            wider = np.where(np.arange(count) == index, share, powers)
            powers = wider if stable(wider) else powers
    return dict(zip(wanted, ends ** powers[:, None], strict=True))
