"""Models of the form force = M(q) a + h(q, v), with one input per joint."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, number, numbers, vector
from vipc.errors import DesignError, InputError
from vipc.frozen import read_only
from vipc.models.dynamics import Dynamics, Parametrized
from vipc.models.linear import LinearModel
from vipc.numerics.packing import Packed
from vipc.numerics.runner import evaluate
from vipc.references.columns import Axis


class Parameter(NamedTuple):
    """A learnable parameter: its nominal value, prior standard deviation and physical range.

    A `changing` one, such as a payload, is expected to jump while the plant runs.
    """

    name: str
    value: float
    spread: float
    low: float
    high: float
    changing: bool = False


@read_only("theta", "parameters")
class MechanicalModel(ABC):
    """The state and the measurement are the joint positions, then the joint velocities."""

    is_linear = False
    _packed: tuple[Array, Packed] | None = None  # and the theta that it was made from
    axes: Sequence[Axis] = ()  # the joints' names and kinds, where they have any
    sliding_speed = 0.0  # below it, the model's friction looks like enormous damping

    def __init__(self, joints: int, parameters: Sequence[Parameter]) -> None:
        self.joints = self.inputs = joints
        self.states = self.outputs = 2 * joints
        self.parameters = tuple(parameters)
        self.theta = np.array([parameter.value for parameter in parameters], dtype=float)

    def learnable(self, pace: float) -> tuple[Parameter, ...]:
        """The parameters, with spreads that suit a motion of about `pace` rad/s."""
        return self.parameters

    @property
    @abstractmethod
    def dynamics(self) -> Dynamics: ...

    def _ask(self, step: Any, **rows: Array) -> dict[str, Array]:
        if self._packed is None or self._packed[0] is not self.theta:
            self._packed = self.theta, Packed(Parametrized(self.dynamics, self.theta), fixed=True)
        return evaluate(step, self._packed[1], rows)

    def inverse_dynamics(self, position: Any, velocity: Any, acceleration: Any) -> Array:
        """The force that gives this motion. Leading axes, such as time, are kept."""
        motion = {"position": position, "velocity": velocity, "acceleration": acceleration}
        arrays = [np.atleast_1d(numbers(name, value)) for name, value in motion.items()]
        if any(array.shape != (*arrays[0].shape[:-1], self.joints) for array in arrays):
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(
                f"The motion needs {self.joints} values, one per joint, each; got shapes {shapes}."
            )
        q, v, a = (array.reshape(-1, self.joints) for array in arrays)
        return self._ask(Parametrized.force, q=q, v=v, a=a)["force"].reshape(arrays[0].shape)

    def mass_matrix(self, position: Any) -> Array:
        q = vector("position", position, self.joints)[None]
        return self._ask(Parametrized.mass, q=q, v=0 * q)["mass"][0]

    def forward_dynamics(self, position: Any, velocity: Any, force: Any) -> Array:
        """The acceleration that a force gives."""
        drift = self.inverse_dynamics(position, velocity, np.zeros(self.joints))
        return np.linalg.solve(self.mass_matrix(position), vector("force", force, self.joints) - drift)

    def predict(self, state: Any, action: Any, dt: float) -> Array:
        """The state after holding `action` for `dt` seconds."""
        from scipy.integrate import solve_ivp  # slow to import, and no run needs it

        n = self.joints

        def rate(_: float, x: Array) -> Array:
            return np.concatenate([x[n:], self.forward_dynamics(x[:n], x[n:], action)])

        start, span = vector("state", state, 2 * n), (0.0, number("dt", dt, "positive"))
        size = np.abs(start) + span[1] * np.abs(rate(0.0, start))
        if np.isfinite(size).all():
            with np.errstate(all="ignore"):
                solution = solve_ivp(rate, span, start, rtol=1e-9, atol=1e-12 * (size.max() or 1.0))
            if solution.success:
                return solution.y[:, -1]
        raise DesignError(
            f"The motion from the state {start.tolist()} does not stay finite for dt={dt:g}. "
            "Check the model, or use a smaller dt."
        )

    def impedance(self, position: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array, Array]:
        """Local stiffness, damping and mass: the force's derivatives in position,
        velocity and acceleration.
        """
        step = 1e-5
        nudges = step * np.eye(2 * self.joints)
        q, v = np.split(np.concatenate([position, velocity]) + np.array([nudges, -nudges]), 2, axis=-1)
        above, below = self.inverse_dynamics(q, v, np.broadcast_to(acceleration, q.shape))
        stiffness, damping = np.split((above - below).T / (2 * step), 2, axis=1)
        return stiffness, damping, self.mass_matrix(position)

    def linearize(self, position: Array, velocity: Array, acceleration: Array) -> LinearModel:
        """The continuous model of small deviations from a motion."""
        return second_order(*self.impedance(position, velocity, acceleration))


def second_order(stiffness: Array, damping: Array, mass: Array) -> LinearModel:
    """The linear model of mass q'' + damping q' + stiffness q = force."""
    zero, inverse = np.zeros_like(mass), np.linalg.inv(mass)
    A = np.block([[zero, np.eye(len(mass))], [-inverse @ stiffness, -inverse @ damping]])
    return LinearModel(A, np.vstack([zero, inverse]), tracked=range(len(mass)))
