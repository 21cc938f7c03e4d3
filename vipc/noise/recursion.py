"""Samples of a Gauss-Markov process."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.packing import Packed
from vipc.numerics.runner import evaluate


class _Process(NamedTuple):
    transition: Array
    shock: Array
    output: Array

    def step(self, state: Any, given: Any) -> tuple[Any, dict[str, Any]]:
        return self.transition @ state + self.shock @ given.normals, {"sample": self.output @ state}


class Recursion:
    """Draws output @ x, where x <- transition @ x + shock @ (standard normal) and x has unit covariance."""

    def __init__(self, transition: Array, shock: Array, output: Array, rng: np.random.Generator) -> None:
        self._process = Packed(_Process(transition, shock, output))
        # A generator of its own, so that channels which share `rng` do not disturb each other.
        self._rng = np.random.default_rng(rng.integers(2**63, size=4))
        self._state = Packed(self._rng.standard_normal(len(output)))

    def __call__(self, count: int) -> Array:
        normals = self._rng.standard_normal((count, self._state.size))
        return evaluate(_Process.step, self._process, {"normals": normals}, self._state)["sample"]
