"""Means over seeds, and whether two controllers really differ. Samples are paired by seed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vipc.checks import Array

CONFIDENCE = 0.95
ROUND_OFF = 1e-9  # a relative difference below this is none


class Estimate(NamedTuple):
    """A mean with Student's confidence interval, which is NaN for one seed or after a failure."""

    mean: float
    low: float
    high: float


def estimate(values: Array) -> Estimate:
    mean = float(values.mean())
    if len(values) < 2 or not math.isfinite(mean):
        return Estimate(mean, math.nan, math.nan)
    if (values == values[0]).all():
        return Estimate(*[float(values[0])] * 3)
    from scipy.special import stdtrit  # a run of one seed does not wait for this import

    half = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * values.std(ddof=1) / math.sqrt(len(values)))
    return Estimate(mean, mean - half, mean + half)


def difference(values: Array, baseline: Array) -> Estimate:
    if not (np.isfinite(values).all() and np.isfinite(baseline).all()):
        return Estimate(math.nan, math.nan, math.nan)
    return estimate(values - baseline)


def really_below(values: Array, others: Array) -> bool:
    return difference(values, others).high < -ROUND_OFF * others.mean()


def clear_best(samples: Sequence[Array]) -> int | None:
    """The place of the sample that never failed and is really below every other that never did."""
    sound = [place for place, values in enumerate(samples) if np.isfinite(values).all()]
    if len(sound) < 2:
        return None
    best = min(sound, key=lambda place: samples[place].mean())
    return (
        best if all(really_below(samples[best], samples[place]) for place in sound if place != best) else None
    )
