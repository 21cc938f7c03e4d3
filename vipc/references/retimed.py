"""A reference played faster or slower."""

from vipc.checks import Array
from vipc.references.base import Reference, Spectrum


class Retimed(Reference):
    """r(speed t). A recording that runs out holds its last position."""

    def __init__(self, reference: Reference, speed: float) -> None:
        self._reference, self._speed, self.joints = reference, speed, reference.joints
        self.fixed = reference.fixed

    def sample(self, times: Array) -> Array:
        return self._reference.sample(times * self._speed) * [[[1]], [[self._speed]], [[self._speed**2]]]

    def spectrum(self) -> Spectrum | None:
        spectrum = self._reference.spectrum()
        return spectrum and spectrum._replace(frequencies=spectrum.frequencies * self._speed)

    def describe(self) -> str:
        return f"{self._reference} at {self._speed:g} times its speed"
