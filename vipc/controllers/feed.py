"""What a controller knows ahead of time: the reference, and the states and actions that follow it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vipc.checks import Array, vector
from vipc.controllers.frame import Frame
from vipc.controllers.settings import Settings
from vipc.errors import InputError
from vipc.models.mechanical import MechanicalModel
from vipc.numerics.signals import Signal
from vipc.numerics.system import System
from vipc.references.grid import sample_grid

DERIVATIVES = ("reference", "reference_velocity", "reference_acceleration")


class Feed:
    """Samples these inputs of a controller's equations:

    - "reference", "reference_velocity", "reference_acceleration": at the present time;
    - "target", "next_target": the state on the reference when this action starts and ends to act;
    - "feedforward": the action between those two, in the frame's units;
    - "holding": its part that keeps the reference's velocity; all of it where the two cannot be split.

    `function` is a user's own feedforward force, as a function of time.
    """

    def __init__(self, frame: Frame, function: Callable[[float], Any] | None = None) -> None:
        self.frame, self.task, self.function = frame, frame.task, function
        model, self.targets = self.task.model, frame.targets
        self._nonlinear = model if isinstance(model, MechanicalModel) and not model.is_linear else None

    def input(self, system: System, name: str) -> Signal:
        plant = self.frame.plant
        return system.input(
            name,
            {"feedforward": plant.inputs, "holding": plant.inputs}.get(
                name, plant.states if "target" in name else plant.joints
            ),
        )

    def feedforward(self, system: System, enabled: bool) -> Signal:
        return self.input(system, "feedforward") if enabled else Signal(self.task.inputs)

    def fill(self, table: Array, rows: Mapping[str, slice], first: int, count: int) -> None:
        """Write `count` samples of those names in `rows` that are this feed's."""
        task, states = self.task, self.frame.plant.states
        if rows.keys() & set(DERIVATIVES):
            for name, values in zip(
                DERIVATIVES, sample_grid(task.reference, task.dt, first, count), strict=True
            ):
                if name in rows:
                    table[rows[name], :count] = values
        if "holding" in rows and self.targets.truncated:
            self.fill(table, {"feedforward": rows["holding"]}, first, count)
        elif "holding" in rows:
            motion = sample_grid(task.reference, task.dt, first, count)[:2] * np.ones((task.joints, 1))
            table[rows["holding"], :count] = (self.targets.series[:2, states:] @ motion).sum(axis=0)
        if rows.keys() & {"target", "next_target", "feedforward"}:
            first += task.action_delay
            targets = self.targets.along(task.reference, first, count + 1)
            if "target" in rows:
                table[rows["target"], :count] = targets[:states, :-1]
            if "next_target" in rows:
                table[rows["next_target"], :count] = targets[:states, 1:]
            if "feedforward" in rows:
                table[rows["feedforward"], :count] = self._feedforward(targets[states:, :-1], first, count)

    def _feedforward(self, linear: Array, first: int, count: int) -> Array:
        task, model = self.task, self._nonlinear
        if self.function is None and (model is None or self.frame.accelerations):
            return linear
        times = (np.arange(first, first + count) + 0.5) * task.dt
        motion = task.reference.sample(times) * np.ones(task.joints)
        if self.function is None:
            assert model is not None
            return model.inverse_dynamics(*motion).T
        forces = [
            vector(f"feedforward({time:g})", self.function(time), task.inputs) for time in times.tolist()
        ]
        if self.frame.accelerations:
            assert task.mechanics is not None
            forces = list(map(task.mechanics.forward_dynamics, motion[0], motion[1], forces))
        return np.transpose(forces)

    def gains(self, frequency: float) -> dict[str, Array]:
        """Each input per unit of a small sinusoid in the reference."""
        task, states = self.task, self.frame.plant.states
        shift = np.exp(1j * frequency * task.dt)
        targets = self.targets.gain(frequency) * shift**task.action_delay
        gains = {
            name: (1j * frequency) ** order * np.eye(task.joints) for order, name in enumerate(DERIVATIVES)
        }
        position, velocity = self.targets.series[:2, states:]
        gains["holding"] = (
            targets[states:] if self.targets.truncated else position + 1j * frequency * velocity
        )
        return gains | {
            "target": targets[:states],
            "next_target": targets[:states] * shift,
            "feedforward": targets[states:],
        }


def holds(frame: Frame, settings: Settings, gain: Array) -> Any:
    """Without feedforward, the action prior is zero, as in the paper,
    unless that would cost 0.2% of the reference.
    """
    if frame.accelerations:  # zero acceleration holds already
        return False
    if "hold" in settings.given:
        return settings.flag("hold", False)
    plant, scales = frame.plant, frame.scales
    motion = np.array([scales.size, frame.task.extent.speed])
    forces = frame.targets.series[:2, plant.states :] * motion[:, None]
    yielding = plant.C[plant.tracked] @ np.linalg.solve(
        (1 + 1e-12) * np.eye(plant.states) - plant.A + plant.B @ gain, plant.B
    )
    errors = np.abs(yielding[..., None, :, :] @ forces).sum(axis=(-3, -1)) / scales.size
    return errors.max(axis=-1, keepdims=True) > 0.002


def feedforward_option(value: Any) -> tuple[bool, Callable[[float], Any] | None]:
    """Whether there is a feedforward, and the user's function for it, if any."""
    if not callable(value) and not isinstance(value, bool | np.bool_):
        raise InputError(f"feedforward must be true, false or a function of time, got {value!r}.")
    return bool(value), value if callable(value) else None
