"""One controller per copy of a vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from vipc.checks import Array, numbers
from vipc.errors import InputError


class VectorController:
    """Takes one row of observations per copy. `copies` holds the single controllers."""

    def __init__(self, copies: Sequence[Any], envs: Any) -> None:
        self.copies, self._space = list(copies), envs.observation_space
        self._waits = envs.unwrapped.autoreset_mode == AutoresetMode.NEXT_STEP
        self._restarting = np.zeros(len(self.copies), bool)

    def reset(self, mask: Any = None) -> None:
        """Reset all copies, or those where `mask` is true. Their next observation must be an episode's
        first.
        """
        for index in np.flatnonzero(np.ones(len(self.copies)) if mask is None else self._checked(mask)):
            self.copies[index].reset()
            self._restarting[index] = False

    def episodes_ended(self, mask: Any) -> None:
        """Pass `terminated | truncated` after each step. Copies then restart with their environments."""
        if self._waits:  # the environment shows its last observation first, and ignores the next action
            self._restarting |= self._checked(mask)
        else:
            self.reset(mask)

    def _checked(self, mask: Any) -> Array:
        chosen = np.asarray(mask)
        if chosen.shape != (len(self.copies),) or chosen.dtype != bool:
            raise InputError(f"mask must be {len(self.copies)} booleans, one per copy, got {mask!r}.")
        return chosen

    def __call__(self, observations: Any) -> Array:
        if isinstance(self._space, Box):
            rows: Any = numbers("observations", observations)  # all are checked before any copy advances
            if rows.ndim != len(self._space.shape) or len(rows) != len(self.copies):
                raise InputError(
                    f"observations must have {len(self.copies)} rows, one per copy, got shape {rows.shape}."
                )
        else:
            rows = iterate(self._space, observations)
        actions = np.array([controller(row) for controller, row in zip(self.copies, rows, strict=True)])
        if self._restarting.any():
            self.reset(self._restarting)
        return actions
