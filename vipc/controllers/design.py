"""A controller's step with its numbers, what that reads, and the kinds of controller that make one."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from vipc.checks import Array
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.settings import Batch, SettingInfo, Settings
from vipc.errors import DesignError
from vipc.models.dynamics import Parametrized
from vipc.models.task import Task
from vipc.numerics.packing import Packed, map_leaves


class Law(Protocol):
    """A controller's step. It is a named tuple of its parameters, and its state is a named tuple too.

    Three fields of the state are no part of the loop's dynamics, and a linearization holds them still:
    `seen` is only kept to be shown, `learned` changes slowly, and `plan` only saves work.
    """

    def start(self, measurement: Array) -> Any:
        """The state before the first sample."""

    def step(self, state: Any, given: Any) -> tuple[Any, Any]:
        """The next state and the action. `given` has the measurement and the signals that it reads."""

    def show(self, state: Any) -> dict[str, Any]:
        """Any of "beliefs", "errors", "free_energy" and "learned", at the last step."""

    def small_signal(self, truth: Parametrized | None) -> "Law":
        """The same law without limits or learning, and with `truth` for its model if that is given."""


@dataclass(frozen=True)
class Design:
    """
    Attributes:
        reads: the signals of `lookahead` that the law needs.
        uses: of "preview", "feedforward", "learning" and "gain adaptation".
        preview: how many samples of each signal a step sees beyond the present one.
        is_linear: whether the law is linear while no limit acts and nothing is learned.
        adapts_gains: whether its loop owes so much to its learning that margins must be probed.
        clamps: whether the law limits anything but the action.
        learned: that field of a state, for a linearization to hold in place of the first.
        laws, runs: a batch has one law for each run, or one whose arrays have the runs on a first axis.
    """

    law: Law
    lookahead: Lookahead
    reads: tuple[str, ...]
    uses: frozenset[str] = frozenset()
    preview: int = 0
    is_linear: bool = True
    learns_model: bool = False
    adapts_gains: bool = False
    clamps: bool = False
    laws: Sequence[Law] = ()
    runs: int = 0
    learned: Any = None

    @property
    def task(self) -> Task:
        return self.lookahead.task

    def __deepcopy__(self, memo: dict[int, Any]) -> "Design":
        """Its numbers never change, but a copy of a loop may get another reference."""
        other = copy.copy(self)
        vars(other)["lookahead"] = copy.deepcopy(self.lookahead, memo)
        return other

    def batch(self, laws: Sequence[Law], runs: int | None = None) -> "Design":
        return replace(self, laws=laws, runs=runs or len(laws))

    def packed(self, part: Callable[[Any], Any], *, fixed: bool = False) -> Packed:
        """Something that follows from the law, for each run."""
        if not self.runs:
            return Packed(part(self.law), fixed=fixed)
        trees = [part(law) for law in self.laws]
        tree = trees[0] if len(trees) == 1 else map_leaves(_stacked, *trees)
        return Packed(tree, fixed=fixed, like=part(self.law), runs=self.runs)

    @cached_property
    def parameters(self) -> Packed:
        return self.packed(lambda law: law, fixed=True)

    @cached_property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        window = (self.preview + 1,) * bool(self.preview)
        return {"measurement": (self.task.outputs,)} | {
            name: (*window, self.lookahead.sizes[name]) for name in self.reads
        }

    def inputs(self, first: int, count: int) -> dict[str, Array]:
        return self.lookahead.sample(self.reads, first, count + self.preview)

    def gains(self, frequency: float) -> dict[str, Array]:
        """Each signal that the law reads, per unit of a small sinusoid in the reference."""
        gains = self.lookahead.gains(frequency)
        shifts = np.exp(1j * frequency * self.task.dt * np.arange(self.preview + 1))[:, None, None]
        return {name: (shifts * gains[name]).reshape(-1, self.task.joints) for name in self.reads}


def _stacked(*leaves: Any) -> Any:
    return np.array(leaves, float) if isinstance(leaves[0], float | np.ndarray) else leaves[0]


@dataclass(eq=False)
class ControllerType:
    """`preset` holds settings that its name implies.

    Where it `batches`, `build` takes a `Batch` for any setting that is not structural.
    """

    summary: str
    settings: Mapping[str, SettingInfo]
    build: Callable[[Task, Settings], Design]
    preset: Mapping[str, Any] = field(default_factory=dict)
    batches: bool = True

    def takes_batch(self, given: Mapping[str, Any]) -> bool:
        return self.batches and not any(value for name, value in given.items() if name.startswith("learn_"))

    def batch_like(
        self, single: Design, name: str, given: Mapping[str, Any], varied: Mapping[str, Array], runs: int
    ) -> Design | None:
        """Many runs designed at once, of which `single` is one. None if they must be designed one by one."""
        if not self.takes_batch(given):
            return None
        try:
            given = {**given, **{key: Batch(values) for key, values in varied.items()}}
            return self.design(
                name, single.task, given, lambda made: replace(made, law=single.law).batch([made.law], runs)
            )[0]
        except DesignError:
            return None

    def design(
        self,
        name: str,
        task: Task,
        given: Mapping[str, Any],
        finish: Callable[[Design], Design] = lambda made: made,
    ) -> tuple[Design, Settings]:
        settings = Settings(name, self.settings, {**self.preset, **given})
        try:
            with np.errstate(all="ignore"):
                design = finish(self.build(task, settings))
            if design.parameters.is_sound:
                return design, settings
        except (np.linalg.LinAlgError, ArithmeticError):
            pass
        raise DesignError(
            f"The numbers of this {name} design leave the range of float64. "
            f"Use less extreme settings (given: {', '.join(given) or 'none'}), or check the model and dt."
        )
