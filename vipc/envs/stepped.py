"""Environments whose physics runs in Python or in another library."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.base import OUTPUTS, TrackingEnv
from vipc.models.task import Model
from vipc.numerics.program import Program
from vipc.numerics.stepper import DONE, REFUSED, Stepper
from vipc.numerics.system import System
from vipc.references.grid import BLOCK


class SteppedEnv(TrackingEnv):
    """A mechanical plant. Subclasses give `_place`, `_move` and `true_model`.

    Limits, delays, noise, pushes, sensor faults and collisions are handled here. Friction
    (`self.world.viscous` and `self.world.coulomb`) and the payload belong to the physics.
    """

    def __init__(self, model: Model, **arguments: Any) -> None:
        super().__init__(model, **arguments)
        n = model.joints
        actuators = System()
        actuators.define("force", self.world.actuate(actuators, actuators.input("action", n)))
        actuators.input("payload", 1)
        actuators.input("held", 1)
        self._acting = Program(actuators, ["force", "payload", "held", "applied"], direct=["action"])
        self._actuators = Stepper.of(self._acting, n, BLOCK)
        self._sensing_system = sensors = System()
        state = sensors.input("state", 2 * n)
        self._report(sensors, self.world.sense(sensors, state), state[:n])
        outputs = [name for name in OUTPUTS if name != "applied"]
        self._sensing = Program(sensors, outputs, direct=["state"])
        self._sensors = Stepper.of(self._sensing, 2 * n, BLOCK)
        self._places = [self._sensing.outputs[name] for name in outputs[:-2]]

    @abstractmethod
    def _place(self, state: Array) -> None:
        """Put the plant in this state: positions, then velocities."""

    @abstractmethod
    def _move(self, force: list[float], payload: float, state: Array) -> bool:
        """Hold `force` for `dt` with this payload in kg, and overwrite `state`.
        Return whether the plant ran away.
        """

    def _tables(self) -> Sequence[tuple[Mapping[str, slice], Array]]:
        return [
            (self._acting.scheduled, self._actuators.table),
            (self._sensing.scheduled, self._sensors.table),
        ]

    def _restart(self, measurement_inputs: Mapping[str, Array]) -> Array:
        state, n = self.initial_state, self.task.joints
        self._place(state)
        self._sensors.incoming[:] = state
        values = {**measurement_inputs, "state": state, "measurement": np.zeros(2 * n)}
        measurement = self._sensing_system.equations["measurement"].evaluate(values)
        self._acting.restart(self._actuators.core, {})
        self._sensing.restart(self._sensors.core, {"state": state, "measurement": measurement})
        return measurement

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        actuators, sensors, n = self._actuators, self._sensors, self._action_shape[0]
        if self._step == self._filled:
            self.prepare()
        column = self._step - self._first
        actuators.incoming[...] = (
            action if getattr(action, "shape", 0) == self._action_shape else self._checked(action)
        )
        if actuators.run(actuators.handle, column) == REFUSED:
            self._checked(action)
        acted, state = actuators.outgoing.tolist(), sensors.incoming
        if acted[n + 1]:
            state[n:], runaway = 0, False
            self._place(state)
        else:
            runaway = self._move(acted[:n], acted[n], state)
        terminated = sensors.run(sensors.handle, column) != DONE or runaway
        self._step = step = self._step + 1
        values = sensors.outgoing.copy()
        observation, true_state, position, reference = self._places
        info = {
            "time": step * self.dt,
            "state": values[true_state],
            "position": values[position],
            "reference": values[reference],
            "action": actuators.outgoing[n + 2 :].copy(),
        }
        return values[observation], values.item(-1), terminated, step >= self.steps, info
