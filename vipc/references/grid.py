"""A reference at the sample times of a loop, a block at a time,
so that memory does not grow with duration.
"""

import numpy as np

from vipc.checks import Array
from vipc.references.base import Reference

BLOCK = 4096
LONG_BLOCK = 32_768  # for light work
RUN = 128  # samples of a sinusoid that follow from one phase


def next_block(step: int, reference: Reference) -> int:
    """How many samples to prepare. Blocks start small, so that a short episode pays for few."""
    return 1 if reference.live else min(BLOCK, max(64, step))


def sample_grid(reference: Reference, dt: float, first: int, count: int, orders: int = 3) -> Array:
    """Position, velocity and acceleration, or the first `orders` of them. Shape (orders, columns, count)."""
    if (waves := reference.waves) is None:
        return reference.sample(np.arange(first, first + count) * dt)[:orders].mT
    rates = (1j * waves.frequencies) ** np.arange(orders)[:, None, None]
    return sample_waves(waves.frequencies, rates * waves.amplitudes.T, dt, first, count)


def sample_waves(frequencies: Array, amplitudes: Array, dt: float, first: int, count: int) -> Array:
    """Re sum of amplitudes[..., i] exp(j frequencies[i] t), with the samples on the last axis.

    By the addition of angles this is one small matrix product, and several times faster than sines.
    """
    turn, (start, skipped) = 1j * dt * frequencies, divmod(first, RUN)
    coarse = np.exp(np.arange(start * RUN, first + count, RUN)[:, None] * turn)
    fine = np.exp(np.arange(RUN)[:, None] * -turn)
    phases = np.ascontiguousarray(amplitudes[..., None, :] * coarse).reshape(-1, len(turn))
    values = phases.view(float) @ fine.view(float).T
    return values.reshape(*amplitudes.shape[:-1], -1)[..., skipped : skipped + count]
