"""What a step may ask of a mechanical model."""

from typing import Any, NamedTuple, Protocol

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


class Query(NamedTuple):
    """Steps that evaluate a model on rows of numbers."""

    dynamics: Dynamics
    theta: Array

    def force(self, _: None, given: Any) -> tuple[None, dict[str, Any]]:
        return None, {"force": self.dynamics.force(self.theta, given.q, given.v, given.a)}

    def mass(self, _: None, given: Any) -> tuple[None, dict[str, Any]]:
        return None, {"mass": self.dynamics.mass(self.theta, given.q, given.v)}
