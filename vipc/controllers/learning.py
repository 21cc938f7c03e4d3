"""Positive quantities that descend F in their logarithm, so that they need no floor at zero."""

import numpy as np

from vipc.checks import Array
from vipc.controllers.settings import Setting
from vipc.numerics.signals import Signal, apply
from vipc.numerics.system import System

LEARNING_RATE = {"learning_rate": Setting("per second, for precisions and tau")}
PRIOR_PRECISION = 0.01  # of the logarithm about its start: weak, but it undoes drift
STEEPEST = 50.0  # one outlier must not move a logarithm without bound


class LearnedPositive:
    """`value` starts at `start` and stays between `low` and `high` times that."""

    def __init__(self, system: System, name: str, start: Array, low: float, high: float) -> None:
        self._system, self._name, self._bounds = system, f"log_{name}", np.log([low, high])
        self._log = system.past(self._name, Signal(start.shape[-1]))
        self.value = system.define(name, start * apply("exp", self._log))

    def descend(self, slope: Signal, step: Array) -> None:
        """`slope` is the derivative of F in the logarithm."""
        moved = self._log - step * (slope.clip(-STEEPEST, STEEPEST) + PRIOR_PRECISION * self._log)
        self._system.define(self._name, moved.clip(*self._bounds))
