"""What a step may ask of a mechanical model."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from vipc.checks import Array


class Dynamics(Protocol):
    """Position q, velocity v and acceleration a have one entry per joint. `theta` holds the model's
    parameters, which a controller may be learning.
    """

    def force(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        """The force that gives this motion."""

    def mass(self, theta: Any, q: Any, v: Any) -> Any:
        """Its derivative in a, shape (joints, joints)."""

    def regressor(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        """Its derivative in theta, shape (parameters, joints)."""


class OverStep(NamedTuple):
    """A model under a force that is held for `dt`, from a state of positions and velocities.

    Position is taken at mid-step, and damping adds `armature` to the mass.
    """

    dynamics: Dynamics
    theta: Array
    dt: float
    armature: Array

    def _middle(self, state: Any) -> tuple[Any, Any]:
        n = len(self.armature)
        return state[:n] + self.dt / 2 * state[n:], state[n:]

    def force(self, state: Any, acceleration: Any) -> Any:
        """The one that changes the velocity by `acceleration` times dt."""
        return (
            self.dynamics.force(self.theta, *self._middle(state), acceleration) + self.armature * acceleration
        )

    def mass(self, state: Any) -> Any:
        return self.dynamics.mass(self.theta, *self._middle(state)) + np.diag(self.armature)

    def regressor(self, state: Any, acceleration: Any) -> Any:
        return self.dynamics.regressor(self.theta, *self._middle(state), acceleration)


class Parametrized(NamedTuple):
    """A model with its parameters. Its methods are steps that evaluate it on rows of numbers."""

    dynamics: Dynamics
    theta: Array

    def force(self, _: None, given: Any) -> tuple[None, dict[str, Any]]:
        return None, {"force": self.dynamics.force(self.theta, given.q, given.v, given.a)}

    def mass(self, _: None, given: Any) -> tuple[None, dict[str, Any]]:
        return None, {"mass": self.dynamics.mass(self.theta, given.q, given.v)}
