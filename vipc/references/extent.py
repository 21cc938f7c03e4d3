"""How large and how fast a reference is."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.references.base import Reference
from vipc.references.grid import BLOCK

POINTS = 257
SLOWEST_PACE = 0.003  # times 1 / dt, it stands in for the pace of a reference that only jumps


class Extent(NamedTuple):
    size: Array  # per joint, the largest distance from the origin
    jump: Array  # per joint, the distance that it covers at once
    speed: Array  # per joint, the highest
    pace: float  # rad/s: the frequency of a sinusoid with the same swing and top speed


def extent_of(reference: Reference, origin: Array, dt: float, duration: float | None) -> Extent:
    """Without a `duration`, this looks as far ahead as a controller does."""
    span = duration or (reference.end if np.isfinite(reference.end) else BLOCK * dt)
    # Steps of the golden ratio fall on all phases of a periodic reference.
    times = np.sort(np.append(span * (np.arange(POINTS) * 0.618034 % 1), max(span - dt, 0)))
    position, velocity, _ = reference.sample(times) * np.ones(len(origin))
    size, swing = np.abs(position - origin).max(axis=0), np.ptp(position, axis=0) / 2
    speed, jump = np.abs(velocity).max(axis=0), np.abs(position[0] - origin)
    if (spectrum := reference.spectrum()) is not None:
        frequencies, amplitudes = np.abs(spectrum.frequencies), spectrum.amplitudes
        waves = np.abs(amplitudes[frequencies > 0]).sum(axis=0)
        size = np.maximum(size, np.abs(amplitudes[frequencies == 0].sum(axis=0) - origin) + waves)
        swing, speed = np.maximum(swing, waves), np.maximum(speed, frequencies @ np.abs(amplitudes))
        before = reference(-1e-6 * dt)
        jump = np.abs(before - origin) + np.abs(before - amplitudes.sum(axis=0).real)
    jump = np.minimum(np.where(speed > 0, jump, np.maximum(jump, 2 * swing)), 2 * size)
    pace = (speed / np.where(swing > 0, swing, np.inf)).max()
    return Extent(size, jump, speed, min(float(pace), 1 / dt) or SLOWEST_PACE / dt)
