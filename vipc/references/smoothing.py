"""A smooth curve through noisy samples, which is cut in two wherever it would leave them."""

from itertools import pairwise
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.references.curves import Nodes, held_back

DEGREE = 5  # so that the acceleration is smooth too
FEWEST_TO_SMOOTH = 30  # rows; in fewer, noise cannot be told from motion
# Shares of the data's range by which a curve may pass two rows:
AT_REST, IN_MOTION, AT_A_PEAK = 0.001, 0.02, 0.08  # the last allows for a sine with six rows a cycle
MOST_NOISE = 0.1  # of the range. In rows that are SLOW_ROWS seconds apart, whatever is larger is meant
SLOW_ROWS = 0.11
LONGEST_HOLD = 0.25  # seconds for which a sensor repeats its last reading
NOISE_ROWS = 201  # around a row, from which its noise is judged


def through(times: Array, positions: Array) -> list[Nodes]:
    """For each column, a curve that meets every row."""
    return [_through(times, column, _allowance(times, column)) for column in positions.T]


def smoothed(times: Array, positions: Array) -> list[Nodes]:
    """For each column, a curve without the noise."""
    if len(times) < FEWEST_TO_SMOOTH:
        return through(times, positions)
    resolutions = np.array([_resolution(column) for column in positions.T])
    samples = [_without_holds(times, column) for column in positions.T]
    whole = [joint for joint, (kept, _) in enumerate(samples) if kept is times]
    # One factorization serves all columns that have the same times.
    splines = dict(
        zip(
            whole,
            _least_squares(times, positions[:, whole], resolutions[whole]) if whole else (),
            strict=True,
        )
    )
    return [_fenced(*each, splines.get(joint), resolutions[joint]) for joint, each in enumerate(samples)]


def _without_holds(times: Array, column: Array) -> tuple[Array, Array]:
    """A sensor that is slower than the log repeats its reading, which counts once, in the middle."""
    first = np.flatnonzero(np.diff(column, prepend=np.nan))
    last = np.append(first[1:] - 1, len(column) - 1)
    held = (last > first) & (times[last] - times[first] <= LONGEST_HOLD)
    steps = np.abs(np.diff(column[first]))
    # An encoder's stairs are one count high, and the fit takes them for noise.
    if held.sum() < 10 or np.median(last - first) < 4 or steps.max() < 1.5 * steps.min():
        return times, column
    others = ~np.repeat(held, last - first + 1)
    t, order = np.unique(np.append(times[others], (times[first] + times[last])[held] / 2), return_index=True)
    q = np.append(column[others], column[first][held])[order]
    slopes = (np.diff(q) / np.diff(t))[[0, -1]]
    ends = q[[0, -1]] + slopes * (times[[0, -1]] - t[[0, -1]])
    t, order = np.unique(np.append(t, times[[0, -1]]), return_index=True)
    return t, np.append(q, ends)[order]


def _through(times: Array, column: Array, allowance: Array) -> Nodes:
    from scipy.interpolate import CubicSpline

    if len(times) == 1:
        return Nodes(times, column, np.zeros(1), np.zeros(1))
    return held_back(Nodes.on(CubicSpline(times, column), times)._replace(position=column), allowance)


def _allowance(times: Array, column: Array) -> Array:
    """Per pair of rows. A parabola passes them by at most an eighth of its range over thrice their span."""
    spacing = np.diff(times)
    around = np.interp([times[:-1] - spacing, times[:-1], times[1:], times[1:] + spacing], times, column)
    before, after = around[1] - around[0], around[3] - around[2]
    size = np.ptp(column)
    even = spacing <= 1.5 * np.minimum(
        np.append(spacing[0], spacing[:-1]), np.append(spacing[1:], spacing[-1])
    )
    at_a_peak = (
        even * (before * after < 0) * np.minimum(np.minimum(abs(before), abs(after)) / 4, AT_A_PEAK * size)
    )
    return np.maximum(at_a_peak, np.clip(np.ptp(around, axis=0) / 4, AT_REST * size, IN_MOTION * size))


def _fenced(times: Array, column: Array, spline: Any, resolution: float) -> Nodes:
    """The spline, or fits to the stretches between the jumps and gaps at which it strays."""
    allowance, parts = _allowance(times, column), []
    margin = np.maximum(allowance, IN_MOTION * np.ptp(column)) + resolution / 2
    ends = np.array([column.min() - margin, column.max() + margin])
    waiting = [(0, len(times), spline)]
    while waiting:
        first, end, spline = waiting.pop()
        t, q, allowed = times[first:end], column[first:end], allowance[first : end - 1]
        if spline is None and len(t) >= FEWEST_TO_SMOOTH and np.ptp(q):
            (spline,) = _least_squares(t, q[:, None], np.array([resolution]))
        if spline is None or (
            np.diff(t).mean() > SLOW_ROWS and np.std(q - spline(t)) > MOST_NOISE * np.ptp(q)
        ):
            parts.append(_through(t, q, allowed))
        elif cuts := _cuts(Nodes.on(spline, t), q, allowed + resolution, ends[:, first : end - 1]):
            waiting += [(first + start, first + stop, None) for start, stop in pairwise([0, *cuts, len(t)])]
        else:
            parts.append(Nodes.on(spline, np.unique(spline.t)))
    return _joined(sorted(parts, key=lambda part: part.time[0]), IN_MOTION * np.ptp(column))


def _cuts(fit: Nodes, column: Array, allowance: Array, ends: Array) -> list[int]:
    """The rows before which to cut: near each place where the fit strays, at its likeliest cause."""
    from scipy.ndimage import maximum_filter1d, median_filter

    residual, (low, high) = column - fit.position, fit.bounds()
    # Nine times the median deviation are six standard deviations.
    noise = 9 * median_filter(np.abs(residual), min(NOISE_ROWS, len(column)))[1:]
    excess = np.max([fit.excess(column) - allowance - noise, ends[0] - low, high - ends[1]], axis=0)
    near = maximum_filter1d(excess, FEWEST_TO_SMOOTH) > 0
    # A jump is a step in the residual, and in a gap the fit passes even its own ends.
    blame = near * (np.abs(np.diff(residual)) + fit.excess(fit.position) + np.finfo(float).tiny)
    return (1 + np.flatnonzero(near & (blame == maximum_filter1d(blame, 2 * FEWEST_TO_SMOOTH)))).tolist()


def _joined(parts: list[Nodes], allowance: float) -> Nodes:
    """Where the way from one part to the next would stray, it brakes soon after the one and starts late."""
    tables = [np.array(part) for part in parts]
    joined = tables[:1]
    for before, after in pairwise(tables):
        way = Nodes(*np.column_stack([before[:, -1], after[:, 0]]))
        if way.excess(way.position)[0] > allowance:
            t, q, v, a = way
            with np.errstate(divide="ignore"):
                reach = [
                    np.full(2, np.ptp(t) / 3),
                    2 * allowance / np.abs(v),
                    np.sqrt(8 * allowance / np.abs(a)),
                ]
            shift = np.maximum(np.min(reach, axis=0), 1e-6 * np.ptp(t)) * [1, -1]
            joined.append(np.array([t + shift, q + v * shift / 2, np.zeros(2), np.zeros(2)]))
        joined.append(after)
    return Nodes(*np.concatenate(joined, axis=1))


def _least_squares(times: Array, positions: Array, resolutions: Array) -> list[Any]:
    """For each column, the spline whose number of knots has the best Bayesian information, or None."""
    from scipy.interpolate import BSpline
    from scipy.linalg import solveh_banded

    rows, joints = positions.shape
    floor = np.maximum(resolutions**2 / 12, (1e-13 * np.abs(positions).max(axis=0)) ** 2 + 1e-300)
    best, splines = np.full(joints, np.inf), [None] * joints
    for pieces in np.unique(np.geomspace(1, rows // 2, int(5 * np.log(rows))).astype(int)):
        # Knots follow the samples, so that every piece has data however uneven they are.
        knots = np.pad(times[np.linspace(0, rows - 1, pieces + 1).round().astype(int)], DEGREE, "edge")
        # SciPy's make_lsq_spline solves the same equations, in a time quadratic in the rows.
        basis = BSpline.design_matrix(times, knots, DEGREE)
        gram = basis.T @ basis
        bands = [np.pad(gram.diagonal(offset), (0, offset)) for offset in range(DEGREE + 1)]
        try:
            weights = solveh_banded(np.array(bands), basis.T @ positions, lower=True)
        except np.linalg.LinAlgError:  # the samples are too bunched for these knots
            continue
        unknowns = len(weights)
        variance = np.square(basis @ weights - positions).sum(axis=0) / (rows - unknowns)
        score = rows * np.log(np.maximum(variance, floor)) + unknowns * np.log(rows)
        for joint in np.flatnonzero(score < best):
            best[joint], splines[joint] = score[joint], BSpline(knots, weights[:, joint], DEGREE)
    return splines


def _resolution(column: Array) -> float:
    """Rounding by an encoder or a file makes stairs, which a closer fit would take for motion."""
    levels = np.unique(column)
    return np.diff(levels).min() if len(levels) > 10 and not np.diff(column).all() else 0.0
