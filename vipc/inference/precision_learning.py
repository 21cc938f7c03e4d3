"""Positive quantities that descend F in their logarithm, so that they need no floor at zero."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array

PRIOR_PRECISION = 0.01  # of the logarithm about its start: weak, but it undoes drift
STEEPEST = 50.0  # one outlier must not move a logarithm without bound


class Learning(NamedTuple):
    """The state is the logarithm of a factor on the quantity, which stays between `low` and `high`."""

    step: Array
    low: float
    high: float

    def descended(self, logarithm: Any, slope: Any) -> Any:
        """`slope` is the derivative of F in the logarithm."""
        moved = logarithm - self.step * (np.clip(slope, -STEEPEST, STEEPEST) + PRIOR_PRECISION * logarithm)
        return np.clip(moved, np.log(self.low), np.log(self.high))
