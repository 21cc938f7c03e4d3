"""The object that runs a design in a loop."""

from collections.abc import Mapping
from typing import Any

from vipc.checks import Array, numbers
from vipc.controllers.design import Design
from vipc.controllers.settings import Settings, plain
from vipc.errors import InputError, ReadOnlyError
from vipc.frozen import read_only, snapshot
from vipc.numerics.stepper import REFUSED
from vipc.references.grid import next_block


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

    def __init__(self, name: str, design: Design, settings: Settings, given: Mapping[str, Any]) -> None:
        self.name, self.design, self.task = name, design, design.feed.task
        self.settings, self.given = settings.resolved(), snapshot(dict(given))
        self.units = {key: value for key, value in self.settings.items() if settings.declared[key].unit}
        self.stepper = design.stepper()
        self._shape, self._inputs = (self.task.outputs,), self.task.inputs
        self.reset()

    def reset(self) -> None:
        """Return to time 0 and forget all, also what was learned. Beliefs start from the next measurement."""
        for name in vars(self).keys() & self.settings.keys():
            raise ReadOnlyError(f"Assigning controller.{name} has no effect. Pass it to make_controller.")
        self._step = self._first = self._filled = 0

    def __call__(self, observation: Array) -> Array:
        stepper, step = self.stepper, self._step
        stepper.incoming[...] = (
            observation if getattr(observation, "shape", 0) == self._shape else self._checked(observation)
        )
        if step == self._filled:
            self.prepare(next_block(step, self.task.reference))
        if stepper.run(stepper.handle, step - self._first) == REFUSED:
            self._checked(observation)
        self._step = step + 1
        return stepper.outgoing[: self._inputs].copy()

    def prepare(self, count: int) -> None:
        """Fill the stepper's table for the next `count` steps, starting afresh if they are the first."""
        stepper, design = self.stepper, self.design
        if self._step == 0:
            design.restart(stepper.core, self._checked(stepper.incoming))
        design.feed.fill(stepper.table, design.rows, self._step, count + design.preview)
        self._first, self._filled = self._step, self._step + count

    def skip(self, count: int) -> None:
        """Count steps that compiled code ran on the stepper."""
        self._step += count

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
        return self.design.describe(self.stepper.outgoing.copy())[part]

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
