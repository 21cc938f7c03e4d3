"""Constants, sinusoids and chirps."""

from typing import Any

import numpy as np

from vipc.checks import Array, number
from vipc.frozen import read_only
from vipc.references.base import (
    FixedReference,
    Harmonic,
    Reference,
    Spectrum,
    at_rest,
    per_joint,
    settled_at,
    shown,
)


@read_only("value")
class Constant(Harmonic):
    """r(t) = value."""

    def __init__(self, value: Any = 0.0) -> None:
        (self.value,) = per_joint(value=value)
        self.joints = len(self.value)

    def sample(self, times: Array) -> Array:
        return at_rest(np.broadcast_to(self.value, (len(times), self.joints)))

    def spectrum(self) -> Spectrum:
        return settled_at(self.value)

    def shifted(self, offset: Array) -> Reference:
        return Constant(sum(per_joint(value=self.value, offset=offset)))

    def describe(self) -> str:
        return shown(self.value)


@read_only("amplitude", "frequency", "phase")
class Sinusoid(Harmonic):
    """r(t) = amplitude sin(frequency t + phase), with `frequency` in rad/s. Each may be per joint."""

    def __init__(self, amplitude: Any = 1.0, frequency: Any = 1.0, phase: Any = 0.0) -> None:
        self.amplitude, self.frequency, self.phase = per_joint(
            amplitude=amplitude, frequency=frequency, phase=phase
        )
        self.joints = len(self.amplitude)

    def sample(self, times: Array) -> Array:
        return _swing(self.amplitude, np.outer(times, self.frequency) + self.phase, self.frequency, 0.0)

    def spectrum(self) -> Spectrum:
        amplitudes = -1j * self.amplitude * np.exp(1j * self.phase)
        return merged(self.frequency, np.diag(amplitudes))

    def describe(self) -> str:
        amplitude = "" if (self.amplitude == 1).all() else f"{shown(self.amplitude)} "
        frequency = "" if (self.frequency == 1).all() else shown(self.frequency)
        phase = f" + {shown(self.phase)}" if self.phase.any() else ""
        return f"{amplitude}sin({frequency}t{phase})"


@read_only("amplitude", "start_frequency", "end_frequency", "duration")
class Chirp(FixedReference):
    """A sine whose frequency, in rad/s, moves evenly from start to end over `duration` s and then stays."""

    def __init__(
        self,
        amplitude: Any = 1.0,
        start_frequency: Any = 0.1,
        end_frequency: Any = 5.0,
        duration: float = 30.0,
    ) -> None:
        self.amplitude, self.start_frequency, self.end_frequency = per_joint(
            amplitude=amplitude, start_frequency=start_frequency, end_frequency=end_frequency
        )
        self.duration = number("duration", duration, "positive")
        self.joints = len(self.amplitude)

    def sample(self, times: Array) -> Array:
        t = np.reshape(times, (-1, 1))
        swept = np.clip(t, 0.0, self.duration)
        slope = (self.end_frequency - self.start_frequency) / self.duration
        angle = self.start_frequency * t + slope * swept * (t - swept / 2)
        return _swing(self.amplitude, angle, self.start_frequency + slope * swept, slope * (t == swept))

    def describe(self) -> str:
        sweep = f"{shown(self.start_frequency)}, {shown(self.end_frequency)}, {self.duration:g}"
        return f"{shown(self.amplitude)} chirp({sweep})"


def merged(frequencies: Array, amplitudes: Array) -> Spectrum:
    """The same sum of sinusoids with one term per frequency, none of them negative."""
    distinct, rows = np.unique(np.abs(frequencies), return_inverse=True)
    total = np.zeros((len(distinct), amplitudes.shape[1]), complex)
    np.add.at(total, rows, np.where(frequencies[:, None] < 0, amplitudes.conj(), amplitudes))
    total[distinct == 0] = total[distinct == 0].real
    return Spectrum(distinct, total)


def _swing(amplitude: Array, angle: Array, rate: Array, rate_slope: Array | float) -> Array:
    """amplitude sin(angle) and its derivatives, from the angle's."""
    sine, cosine = amplitude * np.sin(angle), amplitude * np.cos(angle)
    return np.array([sine, rate * cosine, rate_slope * cosine - rate**2 * sine])
