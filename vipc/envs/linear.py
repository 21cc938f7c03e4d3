"""Environments whose plant is linear. The whole step, imperfections included, is one compiled program."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.base import OUTPUTS, TrackingEnv
from vipc.envs.imperfections import Collision
from vipc.models.linear import LinearModel
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import sampled
from vipc.numerics.program import Program
from vipc.numerics.signals import Signal, constant, symbol
from vipc.numerics.stepper import DONE, REFUSED, Stepper
from vipc.numerics.system import System
from vipc.references.grid import BLOCK


class LinearEnv(TrackingEnv):
    """Exact zero-order hold on `true_model`."""

    def _build(self) -> None:
        """Call once `true_model` works."""
        payloads = np.unique(self.world.payload(np.array(self.world.event_times))).tolist()
        self._plants = {payload: self._sampled(payload) for payload in payloads}
        self.plant = self._plants[payloads[0]]
        self._start = np.pad(self.initial_state, (0, self.plant.states - len(self.initial_state)))
        self._system = system = System()
        state = self.move(system, system.input("action", self.task.inputs))
        self._report(system, self.world.sense(system, self.plant.C @ state), self.position(state))
        self._program = Program(system, OUTPUTS, direct=["action"])
        self.stepper = Stepper.of(self._program, self.task.inputs, BLOCK)
        self.places = self._program.outputs
        self._places = [self.places[name] for name in OUTPUTS[:-2]]
        self._places[1] = slice(self._places[1].start, self._places[1].start + len(self.initial_state))

    def _sampled(self, payload: float) -> LinearModel:
        model, rest = self.true_model(payload), np.zeros(self.task.joints)
        return sampled(
            model if isinstance(model, LinearModel) else model.linearize(rest, rest, rest), self.dt
        )

    def past_state(self, system: System) -> Signal:
        return system.past("state", constant(self._start))

    def position(self, state: Signal) -> Signal:
        return self.plant.C[self.plant.tracked] @ state

    def move(self, system: System, action: Signal, *, limited: bool = False) -> Signal:
        """Define "state" as it is one step later."""
        state, force = self.past_state(system), self.world.actuate(system, action, limited=limited)
        if self.world.state_noise.deviation.any():
            system.input("state_noise", len(self.initial_state))
        if self.world.coulomb.any():
            system.input("gripping", self.task.inputs)
        moves = {mass: self._moved(plant, state, force) for mass, plant in self._plants.items()}
        moved, spread = moves[min(moves)], np.ones((self.plant.states, 1))
        for lighter, heavier in pairwise(moves):  # the switch is 1 from the heavier payload up
            switch = ((system.input("payload", 1) - lighter) / (heavier - lighter)).clip(0, 1)
            moved = moved + (spread @ switch) * (moves[heavier] - moves[lighter])
        if self.world.all(Collision):
            held = spread @ system.input("held", 1)
            moved = (1 - held) * moved + held * (state * self._kept_when_held())
        return system.define("state", moved)

    def _kept_when_held(self) -> Array:
        model = self.task.model
        return (
            np.repeat([1.0, 0.0], model.joints)
            if isinstance(model, MechanicalModel)
            else np.ones(self.plant.states)
        )

    def _moved(self, plant: LinearModel, state: Signal, force: Signal) -> Signal:
        free = plant.A @ state + plant.B @ force
        coulomb = self.world.coulomb
        if not coulomb.any():
            return free
        # Friction is the force that would stop each joint within the step, as far as it reaches.
        velocity = self._velocity(plant)
        stopping = (np.linalg.pinv(velocity @ plant.B) @ velocity @ free).clip(-coulomb, coulomb)
        return free - plant.B @ (symbol("gripping", len(coulomb)) * stopping)

    def _velocity(self, plant: LinearModel) -> Array:
        """The map from the state to the joint velocities."""
        return plant.C[self.task.untracked]

    def _tables(self) -> Sequence[tuple[Mapping[str, slice], Array]]:
        return [(self._program.scheduled, self.stepper.table)]

    def _restart(self, measurement_inputs: Mapping[str, Array]) -> Array:
        values = {**measurement_inputs, "state": self._start, "measurement": np.zeros(self.task.outputs)}
        measurement = self._system.equations["measurement"].evaluate(values)
        self._program.restart(self.stepper.core, {"state": self._start, "measurement": measurement})
        self.stepper.outgoing[self._places[1]] = self.initial_state
        return measurement

    @property
    def initial_position(self) -> Array:
        return self.plant.C[self.plant.tracked] @ self._start

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        stepper = self.stepper
        if self._step == self._filled:
            self.prepare()
        stepper.incoming[...] = (
            action if getattr(action, "shape", 0) == self._action_shape else self._checked(action)
        )
        outcome = stepper.run(stepper.handle, self._step - self._first)
        if outcome == REFUSED:
            self._checked(action)
        self._step = step = self._step + 1
        values = stepper.outgoing.copy()
        observation, state, position, reference, applied = self._places
        info = {
            "time": step * self.dt,
            "state": values[state],
            "position": values[position],
            "reference": values[reference],
            "action": values[applied],
        }
        return values[observation], values.item(-1), outcome != DONE, step >= self.steps, info
