"""A reference at the sample times of a loop, a block at a time,
so that memory does not grow with duration.
"""

from functools import lru_cache

import numpy as np

from vipc.checks import Array
from vipc.references.base import Reference

BLOCK = 4096
LONG_BLOCK = 32_768  # for light work


def next_block(step: int, reference: Reference) -> int:
    """How many samples to prepare. Blocks start small, so that a short episode pays for few."""
    return 1 if reference.live else min(BLOCK, max(64, step))


def worth_keeping(reference: Reference, count: int) -> bool:
    """Only long blocks of our own sinusoids are kept: a user's reference may answer differently next time."""
    return count >= BLOCK and reference.fixed and reference.spectrum() is not None


def sample_grid(reference: Reference, dt: float, first: int, count: int) -> Array:
    """Position, velocity and acceleration, shape (3, columns, count). Do not write to it."""
    return (_kept if worth_keeping(reference, count) else _sample)(reference, dt, first, count)


def _sample(reference: Reference, dt: float, first: int, count: int) -> Array:
    return reference.sample(np.arange(first, first + count) * dt).mT


_kept = lru_cache(maxsize=8)(_sample)
