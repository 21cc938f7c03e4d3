"""The few decaying modes of which the end of a linear response consists."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vipc.checks import Array

MOST = 12
FIT = 1e-4  # the share of the signal that the modes may leave unexplained


class Modes(NamedTuple):
    """Sample k after the signal's end is the sum of `amplitudes` times `poles` to the power k."""

    poles: Array
    amplitudes: Array  # one row per pole, in the shape of a sample


def fading_modes(signal: Array) -> Modes | None:
    """None unless a few decaying modes explain it. This is the matrix pencil of Hua and Sarkar (1990)."""
    rows = signal.reshape(len(signal), -1)
    lags = max(2, 64 // rows.shape[1])
    windows = sliding_window_view(rows, lags, axis=0).reshape(len(rows) - lags + 1, -1)
    basis, strengths, _ = np.linalg.svd(windows, full_matrices=False)
    basis = basis[:, strengths > FIT / 100 * strengths[0]]
    if not 0 < basis.shape[1] <= MOST:
        return None
    poles = np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0]).astype(complex)
    if np.abs(poles).max() >= 1:
        return None
    powers = poles ** np.arange(len(rows) + 1)[:, None]
    amplitudes = np.linalg.lstsq(powers[:-1], rows)[0]
    if np.linalg.norm(powers[:-1] @ amplitudes - rows) > FIT * np.linalg.norm(rows):
        return None
    return Modes(poles, (powers[-1, :, None] * amplitudes).reshape(len(poles), *signal.shape[1:]))
