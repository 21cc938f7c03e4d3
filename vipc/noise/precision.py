"""Generalized precision: the inverse covariance of a noise and its derivatives (thesis, section 3-3)."""

from collections.abc import Callable, Sequence
from functools import partial
from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from vipc import limits
from vipc.checks import Array, integer, number, numbers
from vipc.errors import InputError
from vipc.frozen import read_only
from vipc.noise.gaussian import covariance_from_variances
from vipc.numerics import extended as xp


@read_only("intensity")
class WhiteNoise:
    """Continuous white noise with autocovariance intensity * delta(h). It has a precision at order 0 only."""

    deviation = np.inf

    def __init__(self, intensity: float) -> None:
        self.intensity = number("intensity", intensity, "positive")

    def derivative_covariance(self, order: int) -> Array:
        """The spectral density, which takes the place of the infinite variance."""
        if order:
            raise InputError(f"White noise has no derivatives, got order={order}. Use 0, or a NoiseFilter.")
        return np.array([[self.intensity]])

    def stream(self, dt: float, rng: np.random.Generator) -> Callable[[int], Array]:
        """A function `draw(count)` for the noise's means over the next steps of `dt`."""
        own = np.random.default_rng(rng.integers(2**63, size=4))
        draw: Callable[..., Any] = own.normal
        return partial(draw, 0.0, np.sqrt(self.intensity / number("dt", dt, "positive")))

    def __repr__(self) -> str:
        return f"WhiteNoise(intensity={self.intensity})"


def generalized_precision(noise: Any, order: int) -> Array:
    """The precision of (w, dw/dt, ..., derivative `order`), not normalized.

    Args:
        noise: a `NoiseFilter`, `GaussianNoise` or `WhiteNoise`, or a list of them for independent
            channels. Rows are then ordered by derivative first and channel second.
        order: the highest derivative.
    """
    order = integer("order", order, 0, limits.ORDER)
    channels = noise if isinstance(noise, Sequence) else [noise]
    if not channels or not all(hasattr(channel, "derivative_covariance") for channel in channels):
        raise InputError(
            f"noise must be a NoiseFilter, GaussianNoise or WhiteNoise, or a list, got {noise!r}."
        )
    count = len(channels)
    precision = np.zeros(((order + 1) * count,) * 2)
    for index, channel in enumerate(channels):
        precision[index::count, index::count] = _invert(channel.derivative_covariance(order))
    return precision


def precision_from_autocorrelation(autocorrelation: Callable[[float], float], order: int) -> Array:
    """The generalized precision of noise with E[w(t) w(t + h)] = autocorrelation(h).

    Derivatives at 0 come from a polynomial fit on h >= 0, good to about six digits at order 2.
    """
    order = integer("order", order, 0, 3)  # float64 samples do not determine an eighth derivative
    variance = number("autocorrelation(0)", autocorrelation(0.0), "positive")
    # The fit spans the lags over which the correlation falls by about half.
    width = next((h for h in 2.0 ** np.arange(-40, 40, 0.5) if autocorrelation(h) < 0.6 * variance), None)
    if width is None:
        raise InputError("The autocorrelation must fall off with the lag, but it stays near its value at 0.")
    fit = Chebyshev.interpolate(np.vectorize(autocorrelation), 16, domain=[0, width])
    derivatives = np.array([fit.deriv(k)(0.0) for k in range(2 * order + 1)])
    for k in range(1, 2 * order, 2):
        if abs(derivatives[k]) * width**k > 1e-4 * factorial(k) * variance:
            raise InputError(
                f"order={order} is more than the noise allows: derivative {k} of its autocorrelation "
                f"jumps at lag 0. Use order={k // 2} or lower."
            )
    return _invert(covariance_from_variances(derivatives[::2] * (-1.0) ** np.arange(order + 1)))


def precision_from_impulse_response(response: Any, dt: float, order: int) -> Array:
    """The generalized precision of unit white noise through a filter with this sampled impulse response.

    The samples are `dt` seconds apart and span the whole response, from its onset until it has died out.
    """
    order = integer("order", order, 0, limits.ORDER)
    samples, degree = numbers("response", response), 2 * (order // 2) + 5
    if samples.ndim != 1 or len(samples) <= 4 * degree:
        raise InputError(f"response must be a list of over {4 * degree} samples, got shape {samples.shape}.")
    if not abs(samples[-degree:]).max() < 1e-3 * abs(samples).max():
        raise InputError("The impulse response has not died out by its last samples. Record it for longer.")
    time = np.arange(len(samples)) * number("dt", dt, "positive")
    from scipy.interpolate import make_interp_spline  # slow to import, and every command loads this file

    spline = make_interp_spline(time, samples, degree)
    variances = []
    for k in range(order + 1):
        derivative = spline(time, k)
        if k < order and abs(derivative[0]) > 1e-2 * abs(derivative).max():
            raise InputError(
                f"order={order} is more than the noise allows: derivative {k} of the impulse response "
                f"jumps at its onset. Use order={k} or lower."
            )
        variances.append(make_interp_spline(time, derivative**2, degree).integrate(0, time[-1]))
    return _invert(covariance_from_variances(np.array(variances)))


def _invert(covariance: Array) -> Array:
    """Correct to the last digit, however badly the derivatives are scaled."""
    precision = xp.inverse(covariance).astype(float)
    precision[np.indices(precision.shape).sum(axis=0) % 2 == 1] = 0
    scale = np.sqrt(abs(np.diag(precision)))
    if np.linalg.eigvalsh(precision / np.outer(scale, scale))[0] <= 0:
        raise InputError(
            "No stationary noise has these derivatives: their covariance is not positive definite."
        )
    return precision
