"""One step of a plant with its actuators and its sensors, whatever its physics."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.physics import Body, Physics
from vipc.numerics.flow import delayed, halt_if
from vipc.numerics.packing import map_leaves
from vipc.numerics.runner import LARGEST

REFERENCE = ("true_reference", "true_reference_velocity", "true_reference_acceleration")


class Faults(NamedTuple):
    """What a plant has at all. Its step leaves out the rest."""

    disturbed: bool  # by noise, pushes or biases
    grips: bool
    collides: bool
    rounds: bool
    freezes: bool


class PlantState(NamedTuple):
    body: Body
    actions: Array  # that are still on their way to the plant, newest first
    outputs: Array  # likewise, to the sensors
    measurement: Array


class PlantStep(NamedTuple):
    physics: Physics
    faults: Faults
    tracked: tuple[int, ...]
    shows_reference: bool
    limit: Array
    grip: Array
    resolution: Array  # of each sensor; zero where it does not round
    farthest: Array  # past this position, the plant has run away

    def position(self, state: PlantState) -> Any:
        return self.physics.output(state.body.state)[list(self.tracked)]

    def sense(self, output: Any, last: Any, given: Any) -> Any:
        reading = output + given.sensor_error if self.faults.disturbed else output
        if self.faults.rounds:
            step = np.where(self.resolution > 0, self.resolution, 1.0)
            reading = np.where(self.resolution > 0, np.rint(reading / step) * step, reading)
        return np.where(given.frozen, last, reading) if self.faults.freezes else reading

    def limited(self, action: Any) -> Any:
        return np.clip(action, -self.limit, self.limit)

    def has_escaped(self, state: PlantState) -> Any:
        return ~(
            np.all(np.abs(self.position(state)) < self.farthest) & np.all(np.abs(state.body.state) < LARGEST)
        )

    def advance(self, state: PlantState, applied: Any, given: Any) -> tuple[PlantState, Any]:
        """The next state under an action within the limit, and whether it is past what the physics can do."""
        force, actions = delayed(applied, state.actions)
        force = force + given.disturbance if self.faults.disturbed else force
        body, away = self.physics.move(state.body, force, self.grip if self.faults.grips else None, given)
        if self.faults.collides:
            held = (Body(self.physics.held(state.body.state), state.body.friction), False)
            body, away = map_leaves(lambda *pair: np.where(given.held[0], *pair), held, (body, away))
        output, outputs = delayed(self.physics.output(body.state), state.outputs)
        return PlantState(body, actions, outputs, self.sense(output, state.measurement, given)), away

    def gym_step(self, state: PlantState, given: Any) -> tuple[PlantState, dict[str, Any]]:
        halt_if(~np.all(np.isfinite(given.action)))
        state, away = self.advance(state, applied := self.limited(given.action), given)
        position, shown = self.position(state), [getattr(given, name) for name in REFERENCE]
        return state, {
            "observation": np.concatenate([state.measurement, *shown * self.shows_reference]),
            "state": state.body.state,
            "position": position,
            "reference": given.true_reference,
            "action": applied,
            "terminated": away | self.has_escaped(state),
            "reward": -np.mean(np.abs(position - given.true_reference)),
        }
