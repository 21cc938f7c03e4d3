"""Margins of a loop that has no linear form, from probing it as it runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vipc.analysis.frequency import Sensitivity
from vipc.checks import Array
from vipc.numerics.modes import Modes, fading_modes
from vipc.simulation.loops import moments, payload_spans
from vipc.simulation.nudge import Echo, listen, nudge_size
from vipc.simulation.sequel import Calm, Ending, RanAwayError

PADDING = 16  # points of the spectrum per frequency that the response's length resolves
ROUGH = 0.03  # an error that will do, where listening for longer does not pay
DITHER = 4096  # samples in one period of it


class Probe(NamedTuple):
    """The impulse response from a disturbance to the plant's input, shape (samples, inputs, inputs).

    Each input counts in the size of its nudge, which changes no margin.
    """

    response: Array
    error: float  # about how much of the spectrum's peak is wrong or missing
    rest: Modes | None = None  # how the response goes on, if that is known


class Probed(Sensitivity):
    """The spectrum of a measured impulse response."""

    def __init__(self, found: Probe, dt: float) -> None:
        from scipy.interpolate import make_interp_spline  # slow to import

        self.dt, self.error, self._samples, self._rest = dt, found.error, len(found.response), found.rest
        self.largest_gain = ROUGH / found.error
        spectrum = np.fft.rfft(found.response, PADDING * self._samples, axis=0)
        frequencies = np.linspace(0, np.pi / dt, len(spectrum))
        self._curve = make_interp_spline(frequencies, spectrum)
        # Sharp peaks lie where an input's response is largest, and at the modes that outlast it.
        peaks = frequencies[1:][np.abs(np.diagonal(spectrum[1:], axis1=1, axis2=2)).argmax(axis=0)]
        rates = np.log(found.rest.poles + 1e-300) / dt if found.rest else np.empty(0, complex)
        near = np.abs(rates.imag + np.outer(np.linspace(-4, 4, 17), rates.real)).ravel()
        self._marks = np.append(peaks, near[(near > 0) & (near < np.pi / dt)])

    def matrix(self, frequencies: Array) -> Array:
        spectrum = self._curve(frequencies)
        if self._rest is None:
            return spectrum
        delay = np.exp(-1j * frequencies * self.dt)[..., None]
        return spectrum + np.tensordot(
            delay**self._samples / (1 - self._rest.poles * delay), self._rest.amplitudes, 1
        )

    def grid(self, points: int) -> Array:
        return np.sort(np.append(np.geomspace(1 / self._samples, np.pi, points) / self.dt, self._marks))


def probed_responses(ending: Ending, points: int, tolerance: float) -> Iterator[Probed | None]:
    """One for each payload and pose, as `linear_loops` gives. None where it cannot be measured."""
    env = ending.env
    times = np.concatenate([moments(env, span, points) for span in payload_spans(env).values()])
    for steps in np.unique(np.clip(np.ceil(times / env.dt - 1e-6).astype(int), 1, ending.steps)).tolist():
        found = None
        with suppress(RanAwayError):
            found = _by_nudges(ending.at(steps), tolerance)
        yield found and Probed(found, env.dt)


def _by_nudges(ending: Ending, tolerance: float) -> Probe | None:
    """Nudge each input in turn, and listen until the error is below `tolerance` or stops falling."""
    env, sizes = ending.env, nudge_size(ending.env)
    looks: list[Probe] = []

    def decided(echoes: Sequence[Echo]) -> bool:
        response = _stacked(echoes, sizes)
        # A slow loop's answer starts small, so it counts only once the position has turned back.
        turned = all(peaks[3] < peaks.max() / 2 for peaks in (echo.peaks(env) for echo in echoes))
        long = len(response) >= ending.span
        if not (turned or long):
            return False
        if rest := fading_modes(response[len(response) // 2 :]):
            looks[:] = [Probe(response, 1e-4, rest)]
            return True
        looks.append(_faded_out(response))
        least = min(look.error for look in looks)
        stalled = looks[-1].error > least  # on round-off, or on what a learner keeps of the nudge
        return (
            least < tolerance
            or (stalled and (long or _is_rough(response)))
            or (least < ROUGH and (stalled or long))
        )

    listen(ending, Calm.SMOOTH, list(np.diag(sizes)[:, None]), decided)
    best = min(looks, key=lambda look: look.error, default=None)
    if best and best.error > ROUGH / 2 and _is_rough(best.response):
        return _by_dither(ending, len(best.response)) or best
    return best


def _by_dither(ending: Ending, length: int) -> Probe | None:
    """A controller that rounds its action drowns one nudge. Many, of a flat spectrum, average that out."""
    sizes, period = nudge_size(ending.env), max(DITHER, 4 * length)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(period // 2 + 1))
    phases[[0, -1]] = 1
    dither = np.resize(np.fft.irfft(phases) * np.sqrt(period), length + period)
    spectrum = np.fft.rfft(dither[length:])  # the loop has `length` samples to settle
    found = []

    def decided(echoes: Sequence[Echo]) -> bool:
        answer = np.fft.rfft(_stacked(echoes, sizes)[length:], axis=0) / spectrum[:, None, None]
        found.append(_faded_out(np.fft.irfft(answer, axis=0)[:length]))
        return True

    listen(ending, Calm.SMOOTH, [np.outer(dither, each) for each in np.diag(sizes)], decided, len(dither))
    return found[0] if found else None


def _stacked(echoes: Sequence[Echo], sizes: Array) -> Array:
    return np.stack([echo.action for echo in echoes], axis=-1) / sizes[:, None]


def _faded_out(response: Array) -> Probe:
    """A cut would ring, so the second half fades. Its share of the spectrum tells how much is missing."""
    half = len(response) // 2
    late = response[half:] * np.cos(np.linspace(0, np.pi / 2, half))[:, None, None] ** 2
    faded = np.concatenate([response[:half], late])
    whole, missing = (np.abs(np.fft.rfft(part, axis=0)).max() for part in (faded, late))
    return Probe(faded, max(missing / whole, 1e-6))


def _is_rough(response: Array) -> bool:
    """Whether what is left of it jumps from sample to sample, as rounding does and a slow mode does not."""
    late = response[len(response) // 2 :]
    return bool(np.linalg.norm(np.diff(late, axis=0)) > np.linalg.norm(late) / 2)
