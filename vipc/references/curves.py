"""Curves through points that stay between them.

A curve is given by its position, velocity and acceleration at some times. Between two of those it
is the quintic that meets all six values, so that its acceleration is continuous.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array


class Nodes(NamedTuple):
    time: Array
    position: Array
    velocity: Array
    acceleration: Array

    @classmethod
    def on(cls, spline: Any, times: Array) -> "Nodes":
        return cls(times, *(spline(times, derivative) for derivative in range(3)))

    def bounds(self) -> tuple[Array, Array]:
        """Per piece, a lowest and a highest position: a polynomial stays between its Bezier points."""
        t, q, v, a = self
        h = np.diff(t)
        points = np.array(
            [
                q[:-1],
                q[:-1] + v[:-1] * h / 5,
                q[:-1] + 2 * v[:-1] * h / 5 + a[:-1] * h**2 / 20,
                q[1:] - 2 * v[1:] * h / 5 + a[1:] * h**2 / 20,
                q[1:] - v[1:] * h / 5,
                q[1:],
            ]
        )
        return points.min(axis=0), points.max(axis=0)

    def excess(self, points: Array) -> Array:
        """Per piece, how far it may pass the two `points` at its ends."""
        low, high = self.bounds()
        return np.maximum(
            np.minimum(points[:-1], points[1:]) - low, high - np.maximum(points[:-1], points[1:])
        )

    def polynomial(self) -> Any:
        from scipy.interpolate import PPoly

        t, q, v, a = self
        h = np.diff(t)
        # What a parabola from the start of each piece misses at its end.
        dq = np.diff(q) - v[:-1] * h - a[:-1] * h**2 / 2
        dv = (np.diff(v) - a[:-1] * h) * h
        da = np.diff(a) * h**2
        fifth = (6 * dq - 3 * dv + da / 2) / h**5
        fourth = (-15 * dq + 7 * dv - da) / h**4
        third = (10 * dq - 4 * dv + da / 2) / h**3
        return PPoly(np.array([fifth, fourth, third, a[:-1] / 2, v[:-1], q[:-1]]), t)


def held_back(nodes: Nodes, allowance: Array | float, at_rest: bool = False) -> Nodes:
    """Slow the curve down at both ends of each piece that passes its points by more than the allowance.

    There it gets no acceleration, and the harmonic mean of the slopes on either side, or none at a turn
    (Fritsch and Butland, 1984). That is at most twice the lesser slope, which keeps a piece monotone.
    """
    t, q, velocity, acceleration = nodes
    slopes = np.diff(q) / np.diff(t)
    before, after = (
        np.append(slopes[0] * (not at_rest), slopes),
        np.append(slopes, slopes[-1] * (not at_rest)),
    )
    onward = np.sign(before) * np.sign(after) > 0
    safe = 2 * before * np.divide(after, before + after, out=np.zeros(len(t)), where=onward)
    slowed = np.zeros(len(t), bool)
    while True:
        nodes = Nodes(t, q, np.where(slowed, safe, velocity), np.where(slowed, 0.0, acceleration))
        straying = (nodes.excess(q) > allowance) & ~(slowed[:-1] & slowed[1:])
        if not straying.any():
            return nodes
        slowed[:-1] |= straying
        slowed[1:] |= straying
