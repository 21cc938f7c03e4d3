"""What every reference offers."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, integer, numbers


class Spectrum(NamedTuple):
    """r(t) = the real part of the sum of amplitudes[i] exp(j frequencies[i] t); a constant has frequency 0."""

    frequencies: Array  # (terms,), rad/s
    amplitudes: Array  # (terms, joints), complex


class Reference(ABC):
    """A target trajectory with its first two derivatives, known at any time.

    Attributes:
        joints: its number of columns. One column drives every joint alike.
        live: whether it may change while the loop runs, so that samples must not be kept.
        end: the last time in seconds that it describes; past it, the last position holds.
    """

    joints: int = 1
    live: bool = False
    end: float = np.inf

    @abstractmethod
    def sample(self, times: Array) -> Array:
        """Position, velocity and acceleration at the given times, shape (3, len(times), joints)."""

    def spectrum(self) -> Spectrum | None:
        """The sum of sinusoids that it settles to, or None if there is none."""
        return None

    def __call__(self, time: Any, derivative: int = 0) -> Array:
        """One derivative at one or many times, with one column per joint."""
        times = numbers("time", time)
        rows = self.sample(times.ravel())[integer("derivative", derivative, 0, 2)]
        return rows.reshape(*times.shape, self.joints)
