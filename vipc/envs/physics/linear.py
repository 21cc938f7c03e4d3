"""The exact motion of a linear plant under a held force."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.physics import Body
from vipc.numerics.solvers import restrain


class Sampled(NamedTuple):
    """x+ = A x + B u, from this `payload` up."""

    payload: float
    A: Array
    B: Array


class LinearPhysics(NamedTuple):
    plants: tuple[Sampled, ...]  # lightest first
    C: Array
    kept_when_held: Array
    velocity: Array | None  # from the state to the joints' velocities, where there is friction
    noise_gain: Array | None  # from held process noise to the state

    def output(self, state: Any) -> Any:
        return self.C @ state

    def held(self, state: Any) -> Any:
        return self.kept_when_held * state

    def move(self, body: Body, force: Any, grip: Any, given: Any) -> tuple[Body, Any]:
        _, A, B = self.plants[0]
        for heavier in self.plants[1:]:
            A, B = (
                np.where(given.payload[0] > heavier.payload, *each)
                for each in ((heavier.A, A), (heavier.B, B))
            )
        state, friction = A @ body.state + B @ force, body.friction
        if grip is not None:
            friction = restrain(self.velocity @ state, self.velocity @ B, friction, grip)
            state = state + B @ friction
        if self.noise_gain is not None:
            state = state + self.noise_gain @ given.state_noise
        return Body(state, friction), False
