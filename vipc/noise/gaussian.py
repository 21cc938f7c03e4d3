"""White noise smoothed by a Gaussian kernel, the usual noise model of active inference."""

from collections.abc import Callable
from math import factorial, prod

import numpy as np

from vipc.checks import Array, integer, number
from vipc.frozen import read_only
from vipc.noise.filters import MAX_POLES, NoiseFilter
from vipc.numerics import extended as xp

_SPACING = 0.5  # of the white impulses, in kernel widths; the covariance then ripples by less than 1e-16
_REACH = 18  # impulses on either side of a sample; the kernel is below 1e-16 beyond
_BLOCK = 4096


@read_only("deviation", "smoothness")
class GaussianNoise:
    """Stationary noise with autocovariance deviation^2 exp(-h^2 / (4 smoothness^2)) at lag h.

    Args:
        deviation: the standard deviation.
        smoothness: the width (standard deviation) of the smoothing kernel, in seconds.
    """

    def __init__(self, deviation: float, smoothness: float) -> None:
        self.deviation = number("deviation", deviation, "positive")
        self.smoothness = number("smoothness", smoothness, "positive")

    def as_filter(self, poles: int = 12) -> NoiseFilter:
        """A rational stand-in of equal variance. No finite filter is exact; each pole halves the error.

        Its inverse spectrum is the Taylor polynomial of the true one, exp((smoothness * frequency)^2).
        """
        poles = integer("poles", poles, 1, MAX_POLES)
        squares = np.roots([1 / factorial(k) for k in range(poles, -1, -1)]).astype(complex)
        shape = NoiseFilter([1], np.poly(-np.sqrt(-squares) / self.smoothness).real)
        return shape.scaled(self.deviation / shape.deviation)

    @xp.extended
    def derivative_covariance(self, order: int) -> Array:
        """The covariance of the noise and its first `order` derivatives, in extended precision."""
        deviation, smoothness = xp.widen([self.deviation, self.smoothness])
        variances = [
            deviation**2 * prod(range(1, 2 * k, 2)) / (2 * smoothness**2) ** k for k in range(order + 1)
        ]
        return covariance_from_variances(np.array(variances))

    def stream(self, dt: float, rng: np.random.Generator) -> Callable[[int], Array]:
        """A function `draw(count)` for the next samples, `dt` apart, exact for any `dt`."""
        return _Smoothed(self.deviation, number("dt", dt, "positive") / (_SPACING * self.smoothness), rng)

    def __repr__(self) -> str:
        return f"GaussianNoise(deviation={self.deviation}, smoothness={self.smoothness})"


def covariance_from_variances(variances: Array) -> Array:
    """The covariance of a stationary signal's derivatives follows from their variances alone."""
    i, j = np.indices((len(variances),) * 2)
    return variances[(i + j) // 2] * np.array([1, 0, -1, 0])[(i - j) % 4]


class _Smoothed:
    """Evaluates a sum of Gaussian bumps with white heights, so the work per sample is the same at any dt."""

    def __init__(self, deviation: float, stride: float, rng: np.random.Generator) -> None:
        self._gain = deviation * (_SPACING / np.sqrt(np.pi)) ** 0.5
        self._stride = min(stride, 2 * _REACH + 1)  # samples this far apart are already independent
        self._rng = np.random.default_rng(rng.integers(2**63, size=4))
        self._heights = np.empty(0)
        self._first_height = self._drawn = 0

    def __call__(self, count: int) -> Array:
        blocks = [self._block(min(_BLOCK, count - start)) for start in range(0, count, _BLOCK)]
        return np.concatenate([np.empty(0), *blocks])

    def _block(self, count: int) -> Array:
        places = (self._drawn + np.arange(count))[:, None] * self._stride
        bumps = places.astype(int) + np.arange(2 * _REACH + 1)
        missing = bumps[-1, -1] + 1 - self._first_height - len(self._heights)
        heights = np.append(self._heights, self._rng.standard_normal(missing))
        weights = np.exp(-0.5 * (_SPACING * (bumps - _REACH - places)) ** 2)
        samples = self._gain * (weights * heights[bumps - self._first_height]).sum(axis=1)
        self._heights = heights[bumps[-1, 0] - self._first_height :]
        self._first_height = bumps[-1, 0]
        self._drawn += count
        return samples
