"""Margins of a loop that has no linear form, from probing it as it runs."""

from collections.abc import Iterator

import numpy as np

from vipc.analysis.frequency import Sensitivity
from vipc.checks import Array
from vipc.simulation.loops import moments, payload_spans
from vipc.simulation.nudge import Probe, probe
from vipc.simulation.sequel import Ending

PADDING = 8  # points of the spectrum per frequency that the response's length resolves


class Probed(Sensitivity):
    """The spectrum of a measured impulse response."""

    def __init__(self, found: Probe, dt: float) -> None:
        from scipy.interpolate import make_interp_spline  # slow to import

        self.dt, self._samples = dt, len(found.response)
        self.largest_gain = 0.03 / max(found.error, 1e-6)
        self._spectrum = np.fft.rfft(found.response, PADDING * self._samples, axis=0)
        self._frequencies = np.linspace(0, np.pi / dt, len(self._spectrum))
        self._curve = make_interp_spline(self._frequencies, self._spectrum)

    def matrix(self, frequencies: Array) -> Array:
        return self._curve(frequencies)

    def grid(self, points: int) -> Array:
        """With the frequency of each input's largest response, where a sharp peak would lie."""
        peaks = self._frequencies[1:][
            np.abs(np.diagonal(self._spectrum[1:], axis1=1, axis2=2)).argmax(axis=0)
        ]
        return np.sort(np.append(np.geomspace(1 / self._samples, np.pi, points) / self.dt, peaks))


def probed_responses(ending: Ending, points: int, tolerance: float) -> Iterator[Probed | None]:
    """One for each payload and pose, as `linear_loops` gives. None where it cannot be measured."""
    env = ending.env
    times = np.concatenate([moments(env, span, points) for span in payload_spans(env).values()])
    steps = np.unique(np.clip(np.ceil(times / env.dt - 1e-6).astype(int), 1, ending.steps)).tolist()
    for count in steps:
        found = probe(ending.at(count), tolerance)
        yield found and Probed(found, env.dt)
