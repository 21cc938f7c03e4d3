"""A reference that is given up."""

import numpy as np

from vipc.checks import Array
from vipc.references.base import Reference


class Eased(Reference):
    """Another reference until `start`. From there it moves smoothly to `rest` in `span` seconds."""

    was_read = False

    def __init__(self, reference: Reference, rest: Array, start: float, span: float) -> None:
        self._reference, self._rest, self._start, self._span = reference, rest, start, span
        self.joints = len(rest)

    def sample(self, times: Array) -> Array:
        self.was_read = True
        way = self._reference(self._start) - self._rest
        x = np.clip((times - self._start) / self._span, 0, 1)[:, None]
        left = [  # the path of least jerk, and its derivatives
            1 - x**3 * (10 - 15 * x + 6 * x**2),
            -30 * (x * (1 - x)) ** 2 / self._span,
            -60 * x * (1 - x) * (1 - 2 * x) / self._span**2,
        ]
        samples = np.array(left) * way
        samples[0] += self._rest
        if (before := times < self._start).any():
            samples[:, before] = self._reference.sample(times[before])
        return samples
