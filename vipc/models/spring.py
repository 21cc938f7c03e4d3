"""The mass-spring-damper."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, number
from vipc.frozen import read_only
from vipc.models.mechanical import MechanicalModel, Parameter


class SpringDynamics(NamedTuple):
    """theta is the mass, the stiffness and the damping."""

    def force(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        return theta @ self.regressor(theta, q, v, a)

    def mass(self, theta: Any, q: Any, v: Any) -> Any:
        return theta[:1, None]

    def regressor(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        return np.stack([a, q, v])


@read_only("mass", "stiffness", "damping")
class MassSpringDamperModel(MechanicalModel):
    """mass x'' + damping x' + stiffness x = force, in kg, N s/m and N/m."""

    is_linear = True
    dynamics = SpringDynamics()

    def __init__(self, mass: float = 1.0, stiffness: float = 1.0, damping: float = 0.1) -> None:
        self.mass = number("mass", mass, "positive")
        self.stiffness = number("stiffness", stiffness)
        self.damping = number("damping", damping)
        super().__init__(1, self.learnable(1.0))

    def learnable(self, pace: float) -> tuple[Parameter, ...]:
        # A spring or damper told as absent may still be there, so spreads have a floor set by the mass.
        mass, stiffness, damping = self.mass, self.stiffness, self.damping
        return (
            Parameter("mass", mass, mass, mass / 20, mass * 100, changing=True),
            Parameter(
                "stiffness", stiffness, 2 * (abs(stiffness) + mass * pace**2), min(0, 10 * stiffness), np.inf
            ),
            Parameter("damping", damping, abs(damping) + mass * pace, min(0, 10 * damping), np.inf),
        )

    def impedance(self, position: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array, Array]:
        return np.array([[self.stiffness]]), np.array([[self.damping]]), np.array([[self.mass]])

    def __repr__(self) -> str:
        return (
            f"MassSpringDamperModel(mass={self.mass:g}, stiffness={self.stiffness:g}, "
            f"damping={self.damping:g})"
        )
