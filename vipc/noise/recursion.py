"""Samples of a Gauss-Markov process."""

import numpy as np

from vipc.checks import Array
from vipc.numerics.jit import kernel


class Recursion:
    """Draws output @ x, where x <- transition @ x + shock @ (standard normal) and x has unit covariance."""

    def __init__(self, transition: Array, shock: Array, output: Array, rng: np.random.Generator) -> None:
        self._matrices = transition, shock, output
        # A generator of its own, so that channels which share `rng` do not disturb each other.
        self._rng = np.random.default_rng(rng.integers(2**63, size=4))
        self._state = self._rng.standard_normal(len(output))

    def __call__(self, count: int) -> Array:
        samples = np.zeros(count)
        normals = self._rng.standard_normal((count, len(self._state)))
        _advance(*self._matrices, self._state, np.empty_like(self._state), normals, samples)
        return samples


@kernel
def _advance(
    transition: Array, shock: Array, output: Array, state: Array, old: Array, normals: Array, samples: Array
) -> None:
    size = len(state)
    for step in range(len(samples)):
        for i in range(size):
            old[i] = state[i]
            samples[step] += output[i] * state[i]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += transition[i, j] * old[j] + shock[i, j] * normals[step, j]
            state[i] = total
