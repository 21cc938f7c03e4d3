"""The object that runs a design in a loop."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from vipc.checks import Array, numbers
from vipc.controllers.design import ControllerType
from vipc.controllers.settings import plain
from vipc.errors import DesignError, InputError, NotFiniteError, ReadOnlyError
from vipc.frozen import read_only, snapshot
from vipc.models.task import Task
from vipc.numerics.flow import halt_if
from vipc.numerics.runner import LARGEST, Runner
from vipc.references.grid import next_block

_SEPARATOR = "\n"  # between the keys of nested tables


def _call(law: Any, state: Any, given: Any) -> tuple[Any, dict[str, Any]]:
    halt_if(~np.all(np.isfinite(given.measurement)))
    state, action = law.step(state, given)
    halt_if(~np.all(np.abs(action) <= np.inf))
    return state, {"action": action}


def show(law: Any, state: Any, _: Any = None) -> tuple[Any, dict[str, Any]]:
    """A step whose outputs are all that the law shows."""
    return state, _flattened(law.show(state))


def _flattened(table: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    parts = (
        _flattened(v, f"{path}{k}{_SEPARATOR}") if isinstance(v, dict) else {f"{path}{k}": v}
        for k, v in table.items()
    )
    return {name: value for part in parts for name, value in part.items()}


@read_only("name", "task", "settings", "given", "units")
class Controller:
    """Call it once per `task.dt` with the observation; it returns the action. Made by `make_controller`.

    Attributes:
        name: the name that it was made with.
        task: what it was told.
        settings: every setting in use, defaults included.
        given: only those that were passed.
        units: those that give the others their meaning, to pass on when these are varied.
    """

    def __init__(self, name: str, kind: ControllerType, task: Task, given: Mapping[str, Any]) -> None:
        self.design, settings = kind.design(name, task, given)
        self.name, self.kind, self.task = name, kind, task
        self.settings, self.given = settings.resolved(), snapshot(dict(given))
        self.units = {key: value for key, value in self.settings.items() if settings.declared[key].unit}
        self._shape, self._measurement = (task.outputs,), np.zeros(task.outputs)
        self.state = self.design.packed(lambda law: law.start(self._measurement))
        self._runner: Any = None
        self._showing: Runner | None = None
        self._assignable = self.settings.keys() - vars(self).keys()
        self.reset()

    def reset(self) -> None:
        """Return to time 0 and forget all, also what was learned. Beliefs start from the next measurement."""
        for name in vars(self).keys() & self._assignable:
            raise ReadOnlyError(f"Assigning controller.{name} has no effect. Pass it to make_controller.")
        self._step = self._filled = 0
        for function in self.design.parameters.outside:
            function.update(thoroughly=True)
            self._runner = None

    def __call__(self, observation: Array) -> Array:
        self._measurement[...] = (
            observation if getattr(observation, "shape", 0) == self._shape else self._checked(observation)
        )
        if self._step == self._filled:
            self._prepare()
        runner = self._runner
        if runner.watches:
            runner = self._runner = runner.watched()
        if not runner.tick():
            raise self._fault(self._checked(observation))
        self._step += 1
        return runner.outputs.copy()

    def _fault(self, measurement: Array) -> DesignError:
        """Only a user's own equations can turn a finite measurement into NaN."""
        signals = {name: rows[0] for name, rows in self.design.inputs(self._step, 1).items()}
        fault = self.design.law.fault(self.state.unpacked(), measurement, signals)  # type: ignore[attr-defined]
        return NotFiniteError(
            f"{fault} not finite at the measurement {measurement.tolist()}, "
            f"{self._step * self.task.dt:g} s in. Keep roots, logarithms and divisions away from zero, or "
            "lower the rates. The controller is as it was."
        )

    def _prepare(self) -> None:
        if self._runner is None:
            self._runner = Runner(_call, self.design.parameters, self.state, self.design.input_shapes)
        count = next_block(self._step, self.task.reference)
        self._runner.feed(self.inputs(self._measurement, count) | {"measurement": self._measurement})
        self._filled = self._step + count

    def inputs(self, measurement: Array, count: int) -> dict[str, Array]:
        """The signals for the next steps. If those are the first, the state starts from `measurement`."""
        if self._step == 0:
            with np.errstate(all="ignore"):
                self.state.fill(self.design.law.start(self._checked(measurement)))
        return self.design.inputs(self._step, count)

    def skip(self, count: int) -> None:
        """Count steps that compiled code ran."""
        self._filled = self._step = self._step + count

    @property
    def is_in_range(self) -> bool:
        """Whether its state is still made of numbers."""
        return bool(np.abs(self.state.values).max(initial=0) < LARGEST)

    def forget_preview(self) -> None:
        """Sample the reference afresh from the next step on."""
        self._filled = self._step

    def _checked(self, observation: Any) -> Array:
        values, size = numbers("observation", observation), self.task.outputs
        # An environment may append the reference and its two derivatives.
        if values.ndim > 1 or values.size not in (size, size + 3 * self.task.joints):
            raise InputError(
                f"observation must have shape {self._shape}, got {values.shape}. "
                "For a vector environment, pass that environment to make_controller."
            )
        return values.ravel()[:size]

    def _described(self, part: str) -> Any:
        if self._step == 0:
            raise InputError(
                f"The controller has no {part} before its first call. For a whole run, "
                "use simulate(record=True)."
            )
        return self.describe(self.shown())[part]

    def shown(self) -> Array:
        """One row with all that there is to show of the last call."""
        self._showing = runner = self._showing or Runner(show, self.design.parameters, self.state, {})
        runner.tick()
        return runner.outputs.copy()

    def describe(self, rows: Array) -> dict[str, Any]:
        """Beliefs, errors, F and learned values, from one such row or from one for each sample."""
        self._showing = runner = self._showing or Runner(show, self.design.parameters, self.state, {})
        described: dict[str, Any] = {"beliefs": {}, "errors": {}, "free_energy": None, "learned": {}}
        for name, value in runner.named(rows).items():
            *path, last = name.split(_SEPARATOR)
            reduce(lambda table, key: table.setdefault(key, {}), path, described)[last] = value
        return described

    @property
    def beliefs(self) -> dict[str, Array]:
        """The beliefs at the last call."""
        return self._described("beliefs")

    @property
    def errors(self) -> dict[str, Array]:
        """Each prediction error of F at the last call."""
        return self._described("errors")

    @property
    def free_energy(self) -> float | None:
        """F at the last call; None for a classical controller."""
        return plain(self._described("free_energy"))

    @property
    def learned(self) -> dict[str, Any]:
        """What was learned so far, as the settings that start a new controller from there."""
        return plain(self._described("learned")) if self._step else {}

    def __repr__(self) -> str:
        return (
            f"<{self.name} controller{''.join(f', {name}={value!r}' for name, value in self.given.items())}>"
        )
