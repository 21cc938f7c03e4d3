"""What a controller's recipe produces: equations, what feeds them, and what can be inspected."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuation import ThroughModel, actuation_for
from vipc.controllers.feed import Feed
from vipc.controllers.free_energy import FreeEnergy
from vipc.controllers.settings import Setting, Settings
from vipc.errors import DesignError
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import Model, Task
from vipc.numerics.program import Program
from vipc.numerics.signals import Symbol, symbol
from vipc.numerics.stepper import Stepper
from vipc.numerics.system import System
from vipc.references.grid import BLOCK

Motion = tuple[Array, Array, Array]  # position, velocity and acceleration


@dataclass
class Design:
    """Equations that read "measurement" and define "action".

    In a frame of accelerations, "action" is one, "ahead" is the state from which it acts, and the
    model's inverse dynamics give the force. The equations then read the applied action only
    from the past.

    Attributes:
        beliefs, learned: the signals that a user can inspect. A learned one is named "learned_"
            plus the setting that it starts from.
        free_energy: declared on the signals of `system`.
        clamps: whether the equations limit anything but the action.
    """

    system: System
    feed: Feed
    beliefs: tuple[str, ...] = ()
    free_energy: FreeEnergy | None = None
    learned: tuple[str, ...] = ()
    uses: frozenset[str] = field(default_factory=frozenset)  # of "preview", "feedforward" and "learning"
    clamps: bool = False

    preview = 0  # columns past the present one that a step reads
    learns_model = False

    @property
    def is_linear(self) -> bool:
        """Whether the equations, limits aside, are the whole controller and are linear."""
        return not self.feed.frame.accelerations and self.system.is_linear

    @cached_property
    def program(self) -> Program:
        shown = [*self.beliefs, *self.learned]
        for term in self.free_energy.terms.values() if self.free_energy else ():
            shown += [source.name for source in term.weighted.sources() if isinstance(source, Symbol)]
        first = ["action", "ahead"] if self.feed.frame.accelerations else ["action"]
        names = [name for name in dict.fromkeys([*first, *shown]) if name != "one"]
        return Program(self.system, names, direct=["measurement"])

    @property
    def rows(self) -> Mapping[str, slice]:
        """Where each of the feed's signals lies in the stepper's table."""
        return self.program.scheduled

    def stepper(self) -> Stepper:
        task, machine = self.feed.task, self.program.machine()
        if not self.feed.frame.accelerations:
            return Stepper.of(self.program, task.outputs, BLOCK)
        core = ThroughModel(machine, actuation_for(self.feed.frame))
        return Stepper(
            core, task.outputs, (len(machine.scheduled), BLOCK), task.inputs + len(machine.outputs)
        )

    def restart(self, core: Any, measurement: Array) -> None:
        self.program.restart(
            getattr(core, "machine", core), self.system.history({"measurement": measurement})
        )

    def describe(self, outgoing: Array) -> dict[str, Any]:
        """Beliefs, errors, F and learned values, from one output of the stepper or from a row for each
        sample.
        """
        signals = outgoing[..., self.feed.task.inputs * self.feed.frame.accelerations :]
        values = {name: signals[..., place] for name, place in self.program.outputs.items()}
        energy = self.free_energy
        return {
            "beliefs": {name: values[name] for name in self.beliefs},
            "errors": energy.errors(values) if energy else {},
            "free_energy": energy.value(values) if energy else None,
            "learned": {name.removeprefix("learned_"): values[name] for name in self.learned},
        }

    def gains(self, frequency: float) -> dict[str, Array]:
        """Each input of the linear form, per unit of a small sinusoid in the reference."""
        return self.feed.gains(frequency)

    def linear_form(
        self, motion: Motion | None = None, truth: Model | None = None
    ) -> tuple[System, str] | None:
        """Linear equations for small deviations from a motion, and the name of their force;
        None if there are none.

        A controller that learns its model answers as if it had learned `truth`.
        """
        if not self.system.is_linear:
            return None
        task, frame = self.feed.task, self.feed.frame
        if not frame.accelerations:
            return self.system, "action"
        model = truth if self.learns_model and isinstance(truth, MechanicalModel) else task.mechanics
        assert model is not None
        n = task.joints
        stiffness, damping, mass = model.impedance(*(motion or (task.start, np.zeros(n), np.zeros(n))))
        system = copy.copy(self.system)
        system.equations = dict(system.equations)
        drift = np.hstack([stiffness, damping + task.dt / 2 * stiffness]) @ symbol("ahead", 2 * n)
        system.define("force", (mass + np.diag(frame.armature)) @ symbol("action", n) + drift)
        return system, "force"


@dataclass(frozen=True)
class Recipe:
    """A built-in controller. `preset` holds settings that its name implies.

    Where it `batches`, `build` takes a `Batch` for any setting that is not structural.
    """

    summary: str
    settings: Mapping[str, Setting]
    build: Callable[[Task, Settings], Design]
    preset: Mapping[str, Any] = field(default_factory=dict)
    batches: bool = True

    def takes_batch(self, given: Mapping[str, Any]) -> bool:
        return self.batches and not any(value for name, value in given.items() if name.startswith("learn_"))

    def design(self, name: str, task: Task, given: Mapping[str, Any]) -> tuple[Design, Settings]:
        settings = Settings(name, self.settings, {**self.preset, **given})
        try:
            with np.errstate(all="ignore"):
                design = self.build(task, settings)
            if design.system.is_finite:
                return design, settings
        except (np.linalg.LinAlgError, ArithmeticError):
            pass
        raise DesignError(
            f"The numbers of this {name} design leave the range of float64. "
            f"Use less extreme settings (given: {', '.join(given) or 'none'}), or check the model and dt."
        )
