"""Controllers that are nothing but a declared free energy."""

import inspect
import math
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from vipc import limits
from vipc.checks import Array, Sign, numbers
from vipc.controllers.actuators import Actuator, holding_force
from vipc.controllers.controller import Controller
from vipc.controllers.declared_law import DeclaredLaw, with_learning
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.equations import DeclaredEquations, Part, check_names
from vipc.controllers.files import UNNAMED
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import InputError, unknown
from vipc.inference.descent import Descent
from vipc.models.task import Task

LEARNING = {
    "learn_precision": SettingInfo("learn the precisions, within a range that is stable", structural=True),
    "learning_rate": SettingInfo("per second, for what is learned"),
    "error_scale": SettingInfo("when learning, the prediction error for which a precision of 1 is right"),
}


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

        # Where it may come to be a global, which is what a settings file must name.
        frames = (frame for frame, _ in traceback.walk_stack(None))
        self._homes, self._name = list({id(each.f_globals): each.f_globals for each in frames}.values()), None

    @property
    def name(self) -> str:
        """`module:attribute`, as a settings file or the command line would give it, if there is one."""
        found = (
            f"{home.get('__name__')}:{key}" for home in self._homes for key in list(home) if home[key] is self
        )
        return self._name or next(found, f"{UNNAMED}:{getattr(self.parts['errors'], '__name__', 'errors')}")

    def __deepcopy__(self, _: object) -> "FreeEnergy":
        return self

    def __getstate__(self) -> bytes:
        """Plain pickle cannot hold a lambda."""
        return cloudpickle.dumps(vars(self) | {"_homes": [], "_name": self.name, "build": None})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state), build=self._build)

    @property
    def __name__(self) -> str:
        return self.name.rpartition(":")[2]

    def __repr__(self) -> str:
        return f"<free energy {self.name}>"

    def __call__(self, task: Task, **settings: Any) -> Controller:
        """The controller for a task."""
        return Controller(self.name, self, task, settings)

    def _build(self, task: Task, settings: Settings) -> Design:
        values, matrices = {}, {}
        for name, (default, span, _) in self.declared.items():
            is_precision = name.endswith("_precision") and name.removesuffix("_precision") in self.errors
            sign: Sign = "positive" if is_precision or (span is not None and span[0] > 0) else "any"
            default = default(task) if callable(default) else default
            default = numbers(
                f"the default of {name}", default, sign if np.ndim(default) < 2 else "any", infinite=True
            )
            shape = settings.shape_of(name, default.shape)
            if is_precision and len(shape) > 1:
                raise InputError(
                    f"{name} must be a number or one per entry of its error, got shape {shape}. For a matrix "
                    "P = L L', declare the error L' e with a precision of 1."
                )
            if default.ndim > 1:
                values[name], matrices[name] = settings.flat_matrix(name, default), default.shape
            else:
                size = (
                    math.prod(shape)
                    if is_precision or shape == (task.joints,) * (default.size == 1)
                    else default.size
                )
                values[name] = settings.vector(
                    name, max(size, 1 if is_precision else default.size), default, sign, infinite=True
                )
        return self.design_with(
            task, settings, values, task.extent.pace or task.scales.pace, matrices=matrices
        )

    def design_with(
        self,
        task: Task,
        settings: Settings,
        values: dict[str, Array],
        pace: Any,
        times: Mapping[str, Any] | None = None,
        matrices: Mapping[str, tuple[int, ...]] | None = None,
    ) -> Design:
        """For settings with these `values`.

        Args:
            pace: per second, the default rate of learning.
            times: time constants to learn, each with the factors that it may range over.
            matrices: the shapes of those that are matrices. Their values are given row after row.
        """
        lookahead = Lookahead(NominalModel(task))
        equations = DeclaredEquations(
            self.parts, self.errors, task, lookahead.sizes, values, matrices or {}, self.newton
        )
        iterations = settings.count("iterations", 1, limits.ITERATIONS)
        law = DeclaredLaw(
            Descent(equations, tuple(equations.beliefs), self.newton, iterations, task.dt, {}, np.ones(1)),
            values,
            Actuator(task.action_limit),
            holding_force(task),
            tuple(task.tracked),
            task.motion_units if task.mechanics else None,
            {name: size for name, size in lookahead.sizes.items() if name in equations.arguments},
            equations.is_linear,
        )
        uses = frozenset(["feedforward"] * ("feedforward" in law.reads))
        design = Design(law, lookahead, tuple(law.reads), uses, is_linear=equations.is_linear)
        # The goal may sharpen but not fade, or a hard task would teach the controller to give up.
        learned = self.errors if settings.flag("learn_precision", False) else ()
        wanted = {f"{name}_precision": (1 if equations.is_goal(name) else 0.01, 4) for name in learned}
        return (
            with_learning(design, law, equations, settings, wanted | dict(times or {}), pace)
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
