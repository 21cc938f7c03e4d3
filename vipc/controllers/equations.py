"""The functions of a declared free energy, checked against one task and traced."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from vipc.checks import Array, numbers
from vipc.controllers.lookahead import SIGNALS
from vipc.errors import DesignError, InputError, VipcError, unknown
from vipc.models.task import Task
from vipc.numerics.derivatives import Graph
from vipc.numerics.packing import FOREIGN, fingerprint
from vipc.numerics.user_function import cause_of

Part = Callable[..., Mapping[str, Any]] | Mapping[str, Any]

SENSED = ("measurement", "position", "velocity")


def check_names(kind: str, names: Iterable[str], taken: Iterable[str] = ()) -> None:
    reserved = {*SENSED, *SIGNALS, "action", "task", "beliefs", *taken}
    for name in names:
        if (
            not isinstance(name, str)
            or not name.isidentifier()
            or name in reserved
            or name.startswith("previous_")
        ):
            raise InputError(
                f"A {kind} cannot be called {name!r}: that name is taken, or is no argument's. Rename it."
            )


@cache
def _own_arguments(function: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class DeclaredEquations:
    """A user's function is traced here and now, so that a controller stays as it was made.

    Attributes:
        beliefs, errors: the size of each.
        arguments: the names that any function takes.
        is_linear: whether the descent is linear in the signals and the unknowns.
    """

    def __init__(
        self,
        parts: Mapping[str, Part | None],
        errors: tuple[str, ...],
        task: Task,
        signals: Mapping[str, int],
        settings: Mapping[str, Array],
        matrices: Mapping[str, tuple[int, ...]],
        newton: bool,
    ) -> None:
        self._functions: dict[str, Any] = {}
        self._takes: dict[str, tuple[str, ...]] = {}
        self.beliefs: dict[str, int] = {}
        self._matrices, self._views = dict(matrices), {}
        sensed = dict(zip(SENSED, (task.outputs, task.joints, task.joints), strict=True))
        if not task.mechanics:
            del sensed["velocity"]
        # Of a batch, the first run's settings will do.
        fixed = {name: value[0] if value.ndim == 2 else value for name, value in settings.items()}
        fixed |= {name: fixed[name].reshape(shape) for name, shape in matrices.items()}
        self._point = {name: np.full(size, 0.1) for name, size in sensed.items()}
        self.beliefs = _sizes("belief", self._add("beliefs", parts["beliefs"], task, {}))
        check_names("belief", self.beliefs, settings)
        unknowns = self.beliefs | {"action": task.inputs}
        varying = (
            sensed
            | dict(signals)
            | unknowns
            | {f"previous_{name}": size for name, size in unknowns.items() if newton}
        )
        self._point = {name: np.full(size, 0.1) for name, size in varying.items()} | fixed
        found = {
            name: self._add(name, part, task, fixed) for name, part in parts.items() if name != "beliefs"
        }
        self.errors = _sizes("error", found["errors"])
        if set(self.errors) != set(errors):
            raise InputError(
                f"The errors are {list(self.errors)}, and precisions has {list(errors)}. Give each one."
            )
        _check_fit("precision", {name: fixed[f"{name}_precision"] for name in errors}, self.errors)
        _check_fit("precision factor", found["precision_factors"], self.errors)
        _check_fit("drift", found["drift"], self.beliefs)
        _check_fit("rate", found["rates"], unknowns, unknowns)
        _check_fit("action's effect", found["action_effect"], sensed, dict.fromkeys(sensed, task.inputs))
        for name in () if newton else unknowns.keys() - found["rates"].keys():
            raise InputError(
                f"rates has none for {name!r}. Give one for each belief, and one for the action."
            )
        for name, factor in found["precision_factors"].items():
            numbers(f"the precision factor for {name!r}", factor, "nonnegative", infinite=True)
        moved, read = set(found["action_effect"]), set(self._takes["errors"])
        if ("measurement" in moved and read & set(SENSED[1:])) or (moved and "measurement" in read - moved):
            self._views = _views(task)
        if not {"action", *moved, *self._views} & read:
            raise DesignError(
                "F does not depend on the action, which would never move. Give an error that reads it, "
                'or say in action_effect how it moves a signal that errors reads, as in {"position": 1}.'
            )
        self.arguments = {name for takes in self._takes.values() for name in takes}
        for name in settings.keys() - self.arguments - {f"{each}_precision" for each in errors}:
            raise InputError(
                f"No function takes the setting {name!r}, so it would have no effect. Remove it."
            )
        self.is_linear = all(self._is_linear(name, varying) for name in found)
        self.fingerprint = fingerprint(
            (self._functions, tuple(self.beliefs), repr([each.tolist() for each in self._views.values()]))
        )

    def __deepcopy__(self, _: object) -> "DeclaredEquations":
        return self

    def __call__(self, part: str, values: Mapping[str, Any]) -> dict[str, Any]:
        function, known = self._functions[part], {"beliefs": tuple(self.beliefs), **values}
        known |= {name: known[name].reshape(shape) for name, shape in self._matrices.items() if name in known}
        table = dict(function(**{name: known[name] for name in self._takes[part]})) if function else {}
        return (
            self._on_every_view(table, len(known["action"]))
            if part == "action_effect" and self._views
            else table
        )

    def _on_every_view(self, effects: Mapping[str, Any], inputs: int) -> dict[str, Any]:
        """What moves a position moves the measurement that holds it, and the reverse."""

        def matrix(name: str, effect: Any) -> Any:
            rows = len(self._views[name])
            spread = np.eye(rows) if inputs == rows else np.ones((rows, 1))
            return effect if np.ndim(effect) == 2 else spread * effect[:, None]

        whole = sum(np.linalg.pinv(self._views[name]) @ matrix(name, each) for name, each in effects.items())
        return {name: view @ whole for name, view in self._views.items()}

    def _add(self, name: str, part: Any, task: Task, fixed: Mapping[str, Array]) -> dict[str, Any]:
        """Returns the part's results at one point."""
        if part is None or (
            callable(part) and hasattr(part, "__qualname__") and FOREIGN not in fingerprint(part)
        ):
            self._functions[name], self._takes[name] = part, _own_arguments(part) if part else ()
            return self(name, self._point)
        if not isinstance(part, Mapping) and not callable(part):
            raise InputError(f"{name} must be a function or a dictionary, got {part!r}.")
        parameters = {} if isinstance(part, Mapping) else inspect.signature(part).parameters
        known = [*self._point, "task"]
        for each in parameters.values():
            if each.name == "velocity" and each.name not in known:
                raise DesignError(
                    f"{name} reads the velocity, which {task.model} does not measure. Use measurement."
                )
            if each.name not in known and each.default is each.empty:
                raise unknown(f"argument of {name}", each.name, known)
        self._takes[name] = takes = tuple(each for each in parameters if each in self._point)
        function = partial(_as_table, name, part, {"task": task} if "task" in parameters else {})
        point = {each: self._point[each] for each in takes}
        try:
            with np.errstate(all="ignore"):
                function(**{each: value.copy() for each, value in point.items()})
        except (ValueError, IndexError, TypeError) as error:
            sizes = ", ".join(f"{each} has {value.size}" for each, value in point.items())
            raise (
                error
                if isinstance(error, VipcError)
                else InputError(f"{name} fails ({error}). Of entries, {sizes}.")
            ) from error
        try:
            self._functions[name] = graph = Graph(
                function, {each: value.shape for each, value in point.items()}
            )
            graph.check(function, **{each: fixed[each] for each in takes if each in fixed})
        except Exception as error:
            raise InputError(f"The function for {name} cannot be compiled: {cause_of(error)}.") from error
        return self(name, self._point)

    def _is_linear(self, part: str, varying: Mapping[str, int]) -> bool:
        function, read = self._functions[part], [name for name in self._takes[part] if name in varying]
        if not read or not isinstance(function, Graph):  # our own are linear
            return True
        return part in ("errors", "drift") and function.is_affine(read)

    def is_goal(self, error: str) -> bool:
        """Whether an error depends on the reference."""
        moved = self._point | {name: 2 * self._point[name] for name in SIGNALS}
        return not np.array_equal(
            self("errors", moved)[error], self("errors", self._point)[error], equal_nan=True
        )


def _views(task: Task) -> dict[str, Array]:
    """From the measurement to each signal that is read from it."""
    whole = np.eye(task.outputs)
    views = {"measurement": whole, "position": whole[task.tracked]}
    return views | ({"velocity": (whole * task.motion_units)[task.untracked]} if task.mechanics else {})


def _as_table(name: str, part: Any, told: Mapping[str, Any], /, **arguments: Any) -> dict[str, Any]:
    table = part if isinstance(part, Mapping) else part(**told, **arguments)
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must return a dictionary of arrays by name, got {type(table).__name__}.")
    return {key: value if np.ndim(value) else [value] for key, value in table.items()}


def _sizes(kind: str, table: Mapping[str, Any]) -> dict[str, int]:
    for name, value in table.items():
        if np.ndim(value) != 1:
            raise InputError(f"The {kind} {name!r} must be a vector, got shape {np.shape(value)}.")
    return {name: len(value) for name, value in table.items()}


def _check_fit(kind: str, table: Mapping[str, Any], sizes: Mapping[str, int], columns: Any = None) -> None:
    """Each is one number, or one for each entry. With `columns`, it multiplies a vector of that size."""
    for name, value in table.items():
        if name not in sizes:
            raise unknown(f"key of the {kind}", name, sizes)
        size, other = sizes[name], (columns or sizes)[name]
        allowed = [(1,), (size,)] * (other in (1, size)) + [(size, other)] * bool(columns)
        if np.shape(value) not in allowed:
            shapes = " or ".join(map(str, dict.fromkeys(allowed)))
            raise InputError(f"The {kind} for {name!r} must have shape {shapes}, got {np.shape(value)}.")
