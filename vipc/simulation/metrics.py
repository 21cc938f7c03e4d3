"""Scores of a trajectory. Arrays have one row per sample and one column per joint."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.references.base import Reference

METRICS = {
    "mae": "mean of |true position - reference|",
    "rmse": "root mean square of that error",
    "max_error": "its largest magnitude",
    "steady_state_mae": "MAE once settled: over the second half, cut to whole cycles of the reference",
    "lag": "seconds by which the settled response trails the reference",
    "action_rms": "root mean square of the applied action",
    "action_peak": "its largest magnitude",
    "saturation": "share of samples with an action at its limit",
    "overshoot": "after a step, the largest excess as a share of the step",
    "settling_time": "after a step, seconds until the error stays within 2% of the step",
}


def at_limit(action: Array, limit: Array) -> Array:
    """An action that a wrapper has scaled, or held in float32, reaches its limit only up to round-off."""
    return np.abs(action) >= (1 - 1e-6) * limit


class Sample(NamedTuple):
    """One sample inside a step, or many of a recorded run. Joints and inputs lie on the last axis."""

    position: Any
    reference: Any
    action: Any
    limit: Any
    last_action: Any = None
    needed: Any = None


class Running(NamedTuple):
    """A metric that is the mean or the peak of a term, so that it needs no trajectory."""

    term: Callable[[Sample], Any]
    peak: bool = False
    root: bool = False

    def of(self, totals: Array, samples: int) -> Any:
        """From the sums or the peaks over so many samples, which lie on the last axis."""
        return (
            totals.max(axis=-1)
            if self.peak
            else (totals.mean(axis=-1) / samples) ** (0.5 if self.root else 1)
        )


def _miss(at: Sample) -> Any:
    return np.abs(at.position - at.reference)


RUNNING = {
    "mae": Running(_miss),
    "rmse": Running(lambda at: (at.position - at.reference) ** 2, root=True),
    "max_error": Running(_miss, peak=True),
    "steady_state_mae": Running(_miss),
    "action_rms": Running(lambda at: at.action**2, root=True),
    "action_peak": Running(lambda at: np.abs(at.action), peak=True),
    "saturation": Running(lambda at: np.any(at_limit(at.action, at.limit), axis=-1)),
}


def first_sample(time: float, dt: float) -> int:
    return int(np.ceil(time / dt - 1e-6))


def settled_from(reference: Reference, dt: float, steps: int, first: int = 0) -> int:
    """The first sample that counts as settled. Part of a cycle would weigh some phases twice."""
    span = steps - max(first, steps // 2)
    spectrum = reference.spectrum()
    moving = np.abs(spectrum.frequencies[spectrum.frequencies != 0]) if spectrum else np.empty(0)
    for cycle in 2 * np.pi / (moving.min() * dt) / np.array([1, 2]) if moving.size else ():
        if 1 <= cycle <= span:
            return steps - round(span // cycle * cycle)
    return steps - span


def lag(position: Array, reference: Array, dt: float, first: int) -> float:
    """The shift of the reference, nearest to zero, that correlates best with the response.
    NaN if it is still.
    """
    reach = min(first, len(position) // 4)
    samples = np.unique(np.linspace(first, len(position) - 1 - reach // 4, 1000).astype(int))
    if (
        reach < 4
        or not np.ptp(reference[samples], axis=0).any()
        or not np.ptp(position[samples], axis=0).any()
    ):
        return np.nan
    response = position[samples] - position[samples].mean(axis=0)

    def likeness(shifts: Array) -> Array:
        places = np.clip(samples - shifts[:, None], 0, len(reference) - 1.000001)
        whole, part = places.astype(int), (places % 1)[..., None]
        shifted = reference[whole] * (1 - part) + reference[whole + 1] * part
        shifted -= shifted.mean(axis=1, keepdims=True)
        return (shifted * response).sum(axis=(1, 2)) / np.maximum(
            np.linalg.norm(shifted, axis=(1, 2)), 1e-300
        )

    shifts = np.concatenate([-np.geomspace(reach // 4, 0.5, 20), [0], np.geomspace(0.5, reach, 40)])
    values, best = likeness(shifts), 20
    for direction in (1, -1):
        while 0 <= best + direction < len(shifts) and values[best + direction] > values[best]:
            best += direction
    for _ in range(6):
        shifts = np.linspace(shifts[max(best - 1, 0)], shifts[min(best + 1, len(shifts) - 1)], 11)
        best = int(np.argmax(likeness(shifts)))
    return float(shifts[best] * dt)


def step_response(position: Array, reference: Array, dt: float) -> tuple[float, float]:
    """Overshoot and settling time of the worst joint. NaN unless the reference is one step;
    inf if it never settles.
    """
    jumps = np.flatnonzero((reference[1:] != reference[:-1]).any(axis=1)) + 1
    first = int(jumps[0]) if jumps.size else 0
    size = reference[-1] - (reference[0] if first else position[0])
    if jumps.size > 1 or not size.any():
        return np.nan, np.nan
    excess = (position[first:] - reference[-1])[:, size != 0] / size[size != 0]
    outside = np.flatnonzero((np.abs(excess) > 0.02).any(axis=1))
    samples = outside[-1] + 1 if outside.size else 0
    return max(0.0, float(excess.max())), np.inf if samples == len(excess) else float(samples * dt)
