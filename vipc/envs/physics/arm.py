"""The motion of an arm, in steps of semi-implicit Euler as PyBullet takes them.

Damping that is taken at the velocity before a step explodes once the step exceeds twice inertia over
damping. Here it is taken at a velocity within the step, which is stable for any step.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.physics import Body, standing
from vipc.models.rigid_body_dynamics import FRICTION_SPEED, RigidBodyDynamics
from vipc.numerics.flow import loop, variable, when
from vipc.numerics.solvers import Factors, restrain

LONGEST_STEP = 0.001  # seconds
SPEED_CLAMP = 100.0  # PyBullet holds every joint's speed to this, and a joint that reaches it has run away


class ArmPhysics(NamedTuple):
    """The model's own dynamics move the arm, unless it has a `simulator`.

    That takes the force on each joint, the payload and the state, and gives the next state. It knows
    of the links and the stops, so damping, friction and gravity compensation are added here.
    """

    dynamics: RigidBodyDynamics
    damping: Array
    coulomb: Array
    lower: Array
    upper: Array
    step: float
    substeps: int
    carries: bool  # whether there is ever a payload
    resists: bool  # whether any joint has damping or smooth friction
    simulator: Any = None

    def output(self, state: Any) -> Any:
        return state

    def held(self, state: Any) -> Any:
        return standing(state)

    def move(self, body: Body, force: Any, grip: Any, given: Any) -> tuple[Body, Any]:
        (state, friction), n, fastest = map(variable, body), len(force), variable(0.0)
        payload = given.payload if self.carries else np.zeros(1)
        for _ in loop(self.substeps):
            q, v = state[:n], state[n:]
            if self.simulator is None:
                velocity = self._velocity(q, v, force, payload, grip, friction)[0]
                state[...] = np.concatenate([q + self.step * velocity, velocity])
            else:
                total = force - self._uncompensated_weight(q, payload)
                if self.resists or grip is not None:
                    total = total + self._velocity(q, v, force, payload, grip, friction)[1]
                state[...] = self.simulator(np.concatenate([total, payload, state]), 2 * n)
            fastest[...] = np.maximum(np.max(np.abs(state[n:])), fastest)
        return Body(state, friction), fastest >= SPEED_CLAMP

    def _uncompensated_weight(self, q: Any, payload: Any) -> Any:
        """Under gravity compensation the simulator has no gravity, so an unknown payload's enters here."""
        rest = np.zeros(len(q))
        return (
            self.dynamics.rigid_force(payload[0], q, rest, rest) if self.dynamics.tree.compensated else rest
        )

    def _velocity(
        self, q: Any, v: Any, force: Any, payload: Any, grip: Any, friction: Any
    ) -> tuple[Any, Any]:
        """The next velocity, and the force of damping and friction on the way there. Updates `friction`."""
        h, mass, drag = self.step, variable(self.dynamics.mass(payload, q, v)), variable(self.damping)

        @when(np.any(self.coulomb != 0))
        def _() -> None:
            drag[...] += self.coulomb * np.where(v != 0, np.tanh(v / FRICTION_SPEED) / v, 1 / FRICTION_SPEED)

        # How far into the step to take the velocity so that a lone joint decays exponentially: 1/2 to 1.
        decay = h * drag / np.diagonal(mass)
        lagging = drag * (6 + decay * (3 + decay)) / (12 + decay * (4 + decay))
        np.diagonal(mass)[...] += h * lagging
        factors, bias = Factors.of(mass), self.dynamics.rigid_force(payload[0], q, v, np.zeros(len(q)))
        velocity = variable(v + factors.solve(h * (force - drag * v - bias)))
        low, high = (None, None) if self.simulator else ((self.lower - q) / h, (self.upper - q) / h)

        @when(grip is not None or (low is not None and np.any((velocity < low) | (velocity > high))))
        def _() -> None:
            response = h * factors.inverse()
            friction[...] = restrain(velocity, response, friction, grip, low, high)
            velocity[...] += response @ friction

        return velocity, friction - drag * v - lagging * (velocity - v)
