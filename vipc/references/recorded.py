"""References recorded from a real motion."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.references.combined import Stack
from vipc.references.paths import SplinePath, timed_positions
from vipc.references.table import read_table

_DEGREE = 5  # so that the acceleration is smooth too
_FEWEST_TO_SMOOTH = 30  # rows; in fewer, noise cannot be told from motion


class Recording(Stack):
    """A smooth curve through sampled positions, which may be unevenly spaced and noisy.

    Args:
        times: increasing, in seconds. The first becomes time zero.
        positions: one row per time, and one column per joint or none.
        smooth: whether to remove noise. If not, or with under 30 rows, the curve meets every sample.
    """

    def __init__(self, times: Any, positions: Any, *, smooth: bool = True) -> None:
        times, positions = timed_positions(times, positions)
        times = times - times[0]
        if np.diff(times).min() < 1e-9:
            raise InputError(
                f"A recording's times must be 1 ns or more apart; two are {np.diff(times).min():g} s."
            )
        fit = _smoothed if smooth and len(times) >= _FEWEST_TO_SMOOTH else _interpolated
        super().__init__(*(SplinePath(spline, 0.0, times[-1]) for spline in fit(times, positions)))
        self.end = float(times[-1])

    @classmethod
    def from_csv(cls, path: Any, *, names: Sequence[str] = (), smooth: bool = True) -> "Recording":
        """Read a time column and one column per joint: those with these `names`, if it has them all."""
        recording = cls(*read_table(path, names), smooth=smooth)
        recording.label = os.fspath(path)
        return recording

    def describe(self) -> str:
        return f"recording of {self.end:g} s"


def _interpolated(times: Array, positions: Array) -> list[Any]:
    from scipy.interpolate import CubicSpline

    return [CubicSpline(times, column[:, None]) for column in positions.T]


def _smoothed(times: Array, positions: Array) -> list[Any]:
    """For each column, the least-squares spline whose number of knots has the best Bayesian information."""
    from scipy.interpolate import BSpline
    from scipy.linalg import solveh_banded

    rows, joints = positions.shape
    floor = np.array([_rounding_variance(column) for column in positions.T])
    best, splines = np.full(joints, np.inf), [None] * joints
    for pieces in np.unique(np.geomspace(1, rows // 2, int(5 * np.log(rows))).astype(int)):
        # Knots follow the samples, so that every piece has data however uneven they are.
        knots = np.pad(times[np.linspace(0, rows - 1, pieces + 1).round().astype(int)], _DEGREE, "edge")
        # SciPy's make_lsq_spline solves the same equations, in a time quadratic in the rows.
        basis = BSpline.design_matrix(times, knots, _DEGREE)
        gram = basis.T @ basis
        bands = [np.pad(gram.diagonal(offset), (0, offset)) for offset in range(_DEGREE + 1)]
        try:
            weights = solveh_banded(np.array(bands), basis.T @ positions, lower=True)
        except np.linalg.LinAlgError:  # the samples are too bunched for these knots
            continue
        unknowns = len(weights)
        variance = np.square(basis @ weights - positions).sum(axis=0) / (rows - unknowns)
        score = rows * np.log(np.maximum(variance, floor)) + unknowns * np.log(rows)
        for joint in np.flatnonzero(score < best):
            best[joint], splines[joint] = score[joint], BSpline(knots, weights[:, [joint]], _DEGREE)
    if None in splines:
        raise InputError("The recording's times are too uneven to smooth. Remove rows far from the others.")
    return splines


def _rounding_variance(column: Array) -> float:
    """Rounding by an encoder or a file makes stairs, which a closer fit would take for motion."""
    levels = np.unique(column)
    resolution = np.diff(levels).min() if len(levels) > 10 and not np.diff(column).all() else 0.0
    return max(resolution**2 / 12, (1e-13 * np.abs(levels).max()) ** 2, 1e-300)
