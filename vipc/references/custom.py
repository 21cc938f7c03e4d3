"""References that the user's own code supplies."""

import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from vipc.checks import Array, numbers, vector
from vipc.errors import InputError
from vipc.frozen import altered, read_only
from vipc.references.base import Reference, at_rest, per_joint

Function = Callable[[float], Any]

LIVE_ELSEWHERE = (
    "A LiveTarget cannot be moved from another process, where it is only a copy. "
    'Use vectorization_mode="sync", or set it in the process that steps the environment.'
)

_CENTERED = np.arange(-2.0, 3.0)
_FOURTH_DIFFERENCE = np.array([1.0, -4.0, 6.0, -4.0, 1.0])


@read_only("position", "velocity", "acceleration")
class FunctionReference(Reference):
    """A function of one time in seconds that returns a number, or one per joint.

    Derivatives that are not given come from five-point differences, which look to one side
    at a jump or a corner and just after time zero. In a loop, the points are about `dt` apart.
    """

    _spacing = 2.0**-10  # s; a power of two, so that the shifted times are nearly exact

    def __init__(
        self, position: Function, velocity: Function | None = None, acceleration: Function | None = None
    ) -> None:
        if not callable(position) or not all(f is None or callable(f) for f in (velocity, acceleration)):
            raise InputError(
                "position, velocity and acceleration must be functions of time, such as math.sin."
            )
        self.position, self.velocity, self.acceleration = position, velocity, acceleration
        self.joints = len(per_joint(**{"The reference function's value": position(0.0)})[0])

    def sample(self, times: Array) -> Array:
        times = np.asarray(times, dtype=float)
        if self.velocity is None:
            samples = self._differences(self.position, times)
        else:
            samples = at_rest(self._values(self.position, times))
            if self.acceleration is None:
                samples[1:] = self._differences(self.velocity, times)[:2]
            else:
                samples[1] = self._values(self.velocity, times)
        if self.acceleration is not None:
            samples[2] = self._values(self.acceleration, times)
        return samples

    def sampled_every(self, dt: float, duration: float | None = None) -> Reference:
        spacing = 2.0 ** round(np.log2(dt))
        return self if spacing == self._spacing else altered(self, _spacing=spacing)

    def describe(self) -> str:
        name = getattr(self.position, "__name__", "<lambda>")
        return "function" if name == "<lambda>" else f"{name}(t)"

    def _values(self, function: Function, times: Array) -> Array:
        instants = times.ravel().tolist()
        returned = [function(time) for time in instants]
        try:
            values = numbers("values", returned).reshape(*times.shape, self.joints)
        except ValueError:  # find the culprit, or spread single numbers over the joints
            rows = [
                vector(f"The reference function's value at t = {time:g}", value, self.joints)
                for time, value in zip(instants, returned, strict=True)
            ]
            values = np.reshape(rows, (*times.shape, self.joints))
        return values

    def _differences(self, function: Function, times: Array) -> Array:
        """The function and its first two derivatives."""
        samples, spacing = np.empty((3, len(times), self.joints)), self._spacing
        roughness = np.full((len(times), self.joints), np.inf)

        def try_stencil(rows: Array, nodes: Array) -> Array:
            """Keep its result where it is the smoothest so far, and tell which rows it finds rough."""
            values = self._values(function, times[rows, None] + spacing * nodes)
            center = values[:, nodes == 0]
            weights = np.linalg.inv(np.vander(nodes, increasing=True))[1:3]
            slope, curve = np.einsum("dn,tnj->dtj", weights, values - center)
            rough = np.abs(_FOURTH_DIFFERENCE @ values)
            found = [center[:, 0], slope / spacing, 2 * curve / spacing**2]
            samples[:, rows] = np.where(rough < roughness[rows], found, samples[:, rows])
            roughness[rows] = np.minimum(rough, roughness[rows])
            return (rough > 1e-3 * np.ptp(values, axis=1) + 1e-12 * np.abs(center[:, 0])).any(axis=1)

        starting = (times >= 0) & (times < 2 * spacing)  # the function may be undefined before zero
        try_stencil(np.flatnonzero(starting), _CENTERED + 2)
        rows = np.flatnonzero(~starting)
        rows = rows[try_stencil(rows, _CENTERED)]
        try_stencil(rows, _CENTERED + 2)
        try_stencil(rows[(times[rows] < 0) | (times[rows] >= 4 * spacing)], _CENTERED - 2)
        return samples


class LiveTarget(Reference):
    """A target that the user moves inside the loop with `set`.

    It has no clock: every time, past or future, reads the position and velocity last set.
    """

    live = True

    def __init__(self, position: Any = 0.0) -> None:
        self.joints = len(per_joint(position=position)[0])
        self.set(position)

    def set(self, position: Any, velocity: Any = 0.0) -> None:
        self.position, self.velocity = (
            vector("position", position, self.joints),
            vector("velocity", velocity, self.joints),
        )
        self._moved_by = os.getpid()

    def check_reachable(self) -> None:
        if self._moved_by != os.getpid() and multiprocessing.parent_process():
            raise InputError(LIVE_ELSEWHERE)

    def sample(self, times: Array) -> Array:
        samples = np.zeros((3, len(times), self.joints))
        samples[0], samples[1] = self.position, self.velocity
        return samples

    def describe(self) -> str:
        return "live target"
