"""What every reference offers."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, integer, numbers
from vipc.errors import InputError


class Spectrum(NamedTuple):
    """r(t) = Re sum of amplitudes[i] exp(j frequencies[i] t); a constant has frequency 0."""

    frequencies: Array  # (terms,), rad/s
    amplitudes: Array  # (terms, joints), complex


class Reference(ABC):
    """A target trajectory with its first two derivatives, known at any time.

    Attributes:
        joints: its number of columns. One column drives every joint alike.
        live: whether it may change while the loop runs, so that samples must not be kept.
        fixed: whether it can never change, so that samples may be kept from one run for the next.
        end: the last time in seconds that it describes; past it, the last position holds.
        label: what `str()` gives, if set. An expression keeps its text here.
    """

    joints: int = 1
    live: bool = False
    fixed: bool = False
    end: float = np.inf
    label: str | None = None

    __array_ufunc__ = None  # so that `array + reference` reaches __radd__

    @abstractmethod
    def sample(self, times: Array) -> Array:
        """Position, velocity and acceleration at the given times, shape (3, len(times), joints)."""

    def spectrum(self) -> Spectrum | None:
        """The sum of sinusoids that it settles to, or None if there is none."""
        return None

    @property
    def waves(self) -> Spectrum | None:
        """Its spectrum, if it is exactly that at all times."""
        return None

    def __call__(self, time: Any, derivative: int = 0) -> Array:
        """One derivative at one or many times, with one column per joint."""
        times = numbers("time", time)
        rows = self.sample(times.ravel())[integer("derivative", derivative, 0, 2)]
        return rows.reshape(*times.shape, self.joints)

    def sampled_every(self, dt: float, duration: float | None = None) -> "Reference":
        """Itself, made ready for a loop with this time step, or an error if it cannot serve one."""
        return self

    def check_reachable(self) -> None:
        """Refuse if it is live, and whoever moves it is in another process."""
        return

    def describe(self) -> str:
        """A short text for tables and legends."""
        return type(self).__name__

    def shifted(self, offset: Array) -> "Reference":
        """The same motion around another position; `offset` holds one value, or one per joint."""
        from vipc.references.sinusoids import Constant

        return self + Constant(offset)

    def __add__(self, other: Any) -> "Reference":
        from vipc.references.combined import Sum

        if isinstance(other, Reference):
            return Sum(self, other)
        return self.shifted(per_joint(offset=other)[0])

    __radd__ = __add__

    def __str__(self) -> str:
        return self.label or self.describe()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class FixedReference(Reference):
    """One of ours whose attributes are read-only. A user's subclass may add others that are not."""

    @property
    def fixed(self) -> bool:  # type: ignore[override]
        return type(self).__module__.startswith("vipc.")


class Harmonic(FixedReference):
    """One that is nothing but its spectrum."""

    @cached_property
    def waves(self) -> Spectrum | None:
        return self.spectrum() if self.fixed else None


def per_joint(**values: Any) -> list[Array]:
    """The values as vectors of one length. Each is one number, or a list with one per joint."""
    arrays = {name: np.atleast_1d(numbers(name, value)) for name, value in values.items()}
    joints = max(1, *(len(array) for array in arrays.values()))
    if any(array.shape not in ((1,), (joints,)) for array in arrays.values()):
        shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise InputError(f"Give one number, or a list with one number per joint; {shapes}.")
    return [np.full(joints, array) for array in arrays.values()]


def shown(values: Array) -> str:
    """One number if all joints share it, else the list."""
    if (values == values[0]).all():
        return f"{values[0]:g}"
    return "[" + ", ".join(f"{value:g}" for value in values) + "]"


def settled_at(position: Array) -> Spectrum:
    return Spectrum(np.zeros(1), position[None].astype(complex))


def at_rest(positions: Array) -> Array:
    """Samples with these positions, shape (times, joints), and no motion."""
    samples = np.zeros((3, *positions.shape))
    samples[0] = positions
    return samples
