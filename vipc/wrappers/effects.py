"""What a wrapper did to trial signals: nothing, something affine, or what an imperfection would."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.wrappers.rehearsal import flat

EXACT = 1e-5  # of a signal's swing; float32 passes
# Shares of a signal's swing that are held for HOLD steps, so that delays and filters settle. Each comes
# twice, as a fault that lasts for part of the episode does not change a signal's meaning.
LEVELS, HOLD = np.array([1, -1, 0.4, -0.4] * 2), 100
HELD = slice(0, 1 + len(LEVELS))  # the first instant is the episode's start, which a wrapper may remember
BEND = 0.03  # of a measurement's swing, by which an imperfection may leave a straight line
OFFSET = 0.1  # of a signal's swing, by which an imperfection may shift it
SENSOR_ERROR = 0.25  # the share by which an imperfection may scale a measurement
MOTOR_GAINS = (0.1, 2.0)  # between which it may scale an action


@dataclass(frozen=True)
class Affine:
    matrix: Array
    offset: Array

    def __call__(self, value: Any) -> Array:
        return self.matrix @ flat(value) + self.offset


def as_table(values: list[Any]) -> Array:
    return np.array([flat(value) for value in values])


def _settled(levels: Array, held: list[Any]) -> tuple[Array, Array, Array]:
    """Each level once, the mean that it became in the nearer of its two turns, and the noise of that mean."""
    late = as_table(held).reshape(1 + len(LEVELS), HOLD, -1)[1:, HOLD // 2 :]
    first, second = np.split(late.mean(axis=1), 2)
    level, noise = levels[: len(first)], np.median(late.std(axis=1), axis=0) / np.sqrt(HOLD / 2)
    return level, np.where(np.abs(first - level) <= np.abs(second - level), first, second), noise


def is_sensor_fault(levels: Array, held: list[Any]) -> bool:
    level, found, noise = _settled(levels, held)
    x, y, swing = level - level.mean(axis=0), found - found.mean(axis=0), np.ptp(level, axis=0) / 2
    gain = np.divide((x * y).sum(axis=0), (x * x).sum(axis=0), out=np.ones(len(swing)), where=swing > 0)
    shift = found.mean(axis=0) - level.mean(axis=0)
    straight = (np.abs(y - gain * x) <= BEND * swing + 4 * noise).all(axis=0)
    mild = np.abs(gain - 1) * swing <= SENSOR_ERROR * swing + 4 * noise
    return bool((straight & mild & (np.abs(shift) <= OFFSET * swing + 4 * noise)).all())


def is_motor_fault(levels: Array, held: list[Any]) -> bool:
    """A dead zone, a lower limit or a dead motor counts too."""
    level, found, noise = _settled(levels, held)
    allowed = (MOTOR_GAINS[1] - 1) * np.abs(level) + OFFSET * np.ptp(level, axis=0) / 2 + 4 * noise
    return bool((np.abs(found - level) <= allowed).all())


def is_unchanged(before: Array, after: Array) -> bool:
    return before.shape == after.shape and np.allclose(before, after, rtol=EXACT / 10, atol=0)


def inverse_of(causes: Array, effects: Array, needed: int) -> Affine | None:
    """The map back from the effects that are affine in the causes, to all causes or the first `needed`."""
    cause_swing, swing = causes.std(axis=0), effects.std(axis=0)
    varying = np.flatnonzero(np.isfinite(swing) & (swing > 0))
    if not (cause_swing > 0).all() or not varying.size:
        return None
    x, y = (
        (causes - causes.mean(axis=0)) / cause_swing,
        (effects - effects.mean(axis=0))[:, varying] / swing[varying],
    )
    slopes = np.linalg.lstsq(x, y)[0]
    rounding = EXACT * np.maximum(1, np.abs(effects).max(axis=0)[varying] / swing[varying] / 10)
    exact = np.abs(x @ slopes - y).max(axis=0) <= rounding
    back = np.linalg.pinv(slopes[:, exact], rtol=100 * EXACT)
    recovered = np.abs(slopes[:, exact] @ back - np.eye(len(slopes))).max(axis=0) < 100 * EXACT
    if not recovered[:needed].all():
        return None
    matrix = np.zeros((len(slopes), effects.shape[1]))
    matrix[:, varying[exact]] = cause_swing[:, None] * back.T / swing[varying[exact]]
    offset = causes.mean(axis=0) - matrix @ np.nan_to_num(effects.mean(axis=0))
    kept = slice(None if recovered.all() else needed)
    return Affine(matrix[kept], offset[kept])
