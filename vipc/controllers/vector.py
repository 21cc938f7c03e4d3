"""One controller per copy of a vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vipc.checks import Array, numbers
from vipc.errors import InputError


class VectorController:
    """Takes one row of observations per copy. `copies` holds the single controllers."""

    def __init__(self, copies: Sequence[Any]) -> None:
        self.copies = list(copies)

    def reset(self, mask: Any = None) -> None:
        """Reset all copies, or those where `mask` is true. Their next observation must be an episode's
        first.
        """
        chosen = np.ones(len(self.copies), bool) if mask is None else np.asarray(mask)
        if chosen.shape != (len(self.copies),) or chosen.dtype != bool:
            raise InputError(f"mask must be {len(self.copies)} booleans, one per copy, got {mask!r}.")
        for index in np.flatnonzero(chosen):
            self.copies[index].reset()

    def __call__(self, observations: Array) -> Array:
        rows = numbers("observations", observations)  # all are checked before any copy advances
        if rows.ndim != 2 or len(rows) != len(self.copies):
            raise InputError(
                f"observations must have {len(self.copies)} rows, one per copy, got shape {rows.shape}."
            )
        return np.array([controller(row) for controller, row in zip(self.copies, rows, strict=True)])
