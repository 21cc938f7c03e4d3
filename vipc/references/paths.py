"""Moves from one position to others: steps and smooth paths."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vipc.checks import Array, number, numbers
from vipc.errors import InputError
from vipc.frozen import read_only
from vipc.references.base import FixedReference, Reference, Spectrum, at_rest, per_joint, settled_at, shown
from vipc.references.curves import Nodes, held_back

CLOSEST = 1e-9  # seconds between two points


@read_only("target", "time", "start")
class Step(FixedReference):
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


class CurvePath(FixedReference):
    """Follows one curve per joint, and holds still before and after it."""

    def __init__(self, curves: Sequence[Nodes]) -> None:
        self._polynomials, self.joints = [curve.polynomial() for curve in curves], len(curves)

    def sample(self, times: Array) -> Array:
        samples = np.empty((3, len(times), self.joints))
        for joint, polynomial in enumerate(self._polynomials):
            span = polynomial.x[[0, -1]]
            inside = np.clip(times, *span)
            samples[:, :, joint] = [polynomial(inside, derivative) for derivative in range(3)]
            samples[1:, np.abs(inside - times) > 1e-12 * np.abs(span).max(), joint] = 0.0
        return samples


@read_only("times", "positions")
class Waypoints(CurvePath):
    """A smooth path through `positions` at `times`. It starts and ends at rest, then holds.

    `positions` has one row per time, and one column per joint or none. It is the path of least jerk,
    except that it slows down at a waypoint wherever it would otherwise swing past one.
    """

    def __init__(self, times: Any, positions: Any) -> None:
        from scipy.interpolate import make_interp_spline

        self.times, self.positions = times, positions = timed_positions(times, positions)
        rest, curves = [(1, 0.0), (2, 0.0)], []
        for column in positions.T:
            least_jerk = make_interp_spline(times, column - column[0], k=5, bc_type=(rest, rest))
            nodes = Nodes.on(least_jerk, times)._replace(position=column)
            curves.append(held_back(nodes, 1e-10 * np.ptp(column), at_rest=True))
        super().__init__(curves)

    def spectrum(self) -> Spectrum:
        return settled_at(self.positions[-1])

    def describe(self) -> str:
        return f"{len(self.times)} waypoints to {self.times[-1]:g} s"


def timed_positions(
    times: Any, positions: Any, corrected: Callable[[Array, Array], Array] | None = None
) -> tuple[Array, Array]:
    """Increasing times, and positions of shape (times, joints). Times may be `corrected` from both."""
    times, positions = numbers("times", times), numbers("positions", positions)
    if times.ndim != 1 or len(times) < 2 or (np.diff(times) < 0).any():
        raise InputError(f"times must be two or more increasing times, got {times}.")
    if positions.ndim not in (1, 2) or len(positions) != len(times) or not positions.size:
        raise InputError(f"positions needs {len(times)} rows, one per time; got shape {positions.shape}.")
    positions = positions.reshape(len(times), -1)
    times = corrected(times, positions) if corrected else times
    if (spacing := np.diff(times)).min() < CLOSEST:
        raise InputError(
            f"times must be increasing by 1 ns or more; after {times[spacing.argmin()]:g} s comes a step of "
            f"{spacing.min():g} s. Keep one row per time."
        )
    return times, positions
