"""Colored noise: its description, exact samples, and the precision of its derivatives."""

from vipc.noise.filters import NoiseFilter
from vipc.noise.gaussian import GaussianNoise
from vipc.noise.precision import (
    WhiteNoise,
    generalized_precision,
    precision_from_autocorrelation,
    precision_from_impulse_response,
)

__all__ = [
    "GaussianNoise",
    "NoiseFilter",
    "WhiteNoise",
    "generalized_precision",
    "precision_from_autocorrelation",
    "precision_from_impulse_response",
]
