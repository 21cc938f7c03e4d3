"""Moves from one position to others: steps and smooth paths."""

from typing import Any

import numpy as np

from vipc.checks import Array, number, numbers
from vipc.errors import InputError
from vipc.references.base import Reference, Spectrum, at_rest, per_joint, settled_at, shown


class Step(Reference):
    """`start` before `time`, and `target` from then on. Its derivatives are zero."""

    def __init__(self, target: Any = 1.0, time: float = 0.0, start: Any = 0.0) -> None:
        self.target, self.start = per_joint(target=target, start=start)
        self.time = number("time", time)
        self.joints = len(self.target)

    def sample(self, times: Array) -> Array:
        # A multiple of dt can fall a rounding error short of the time that it stands for.
        reached = np.reshape(times, (-1, 1)) >= self.time - 1e-12 * abs(self.time)
        return at_rest(np.where(reached, self.target, self.start))

    def spectrum(self) -> Spectrum:
        return settled_at(self.target)

    def shifted(self, offset: Array) -> Reference:
        target, start, offset = per_joint(target=self.target, start=self.start, offset=offset)
        return Step(target + offset, self.time, start + offset)

    def describe(self) -> str:
        return f"step from {shown(self.start)} to {shown(self.target)} at {self.time:g} s"


class SplinePath(Reference):
    """Follows a SciPy spline between two times and holds still outside them."""

    def __init__(self, spline: Any, first: float, last: float) -> None:
        self._spline, self._span = spline, (first, last)
        self.joints = len(spline(first))

    def sample(self, times: Array) -> Array:
        inside = np.clip(times, *self._span)
        samples = np.array([self._spline(inside, derivative) for derivative in range(3)])
        samples[1:, np.abs(inside - times) > 1e-12 * np.abs(self._span).max()] = 0.0
        return samples


class Waypoints(SplinePath):
    """The path of least jerk through `positions` at `times`. It starts and ends at rest, then holds.

    `positions` has one row per time, and one column per joint or none. The path does not stop
    at the waypoints in between, so it may swing past them.
    """

    def __init__(self, times: Any, positions: Any) -> None:
        from scipy.interpolate import make_interp_spline

        self.times, self.positions = timed_positions(times, positions)
        rest = [(derivative, np.zeros(self.positions.shape[1])) for derivative in (1, 2)]
        spline = make_interp_spline(self.times, self.positions, k=5, bc_type=(rest, rest))
        super().__init__(spline, self.times[0], self.times[-1])

    def spectrum(self) -> Spectrum:
        return settled_at(self.positions[-1])

    def describe(self) -> str:
        return f"{len(self.times)} waypoints to {self.times[-1]:g} s"


def timed_positions(times: Any, positions: Any) -> tuple[Array, Array]:
    """Increasing times, and positions of shape (times, joints)."""
    times, positions = numbers("times", times), numbers("positions", positions)
    if times.ndim != 1 or len(times) < 2 or (np.diff(times) <= 0).any():
        raise InputError(f"times must be two or more increasing times, got {times}.")
    if positions.ndim not in (1, 2) or len(positions) != len(times) or not positions.size:
        raise InputError(f"positions needs {len(times)} rows, one per time; got shape {positions.shape}.")
    return times, positions.reshape(len(times), -1)
