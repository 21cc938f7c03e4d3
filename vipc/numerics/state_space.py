"""Discrete linear systems with named inputs and outputs. Matrices may have a leading batch axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array

# Round-off moves a double pole at 1 by about this much, so only poles beyond it count as growing.
UNIT_CIRCLE = 1 + 2e-8
SQUARINGS = 24
SQUARED_FROM = 1500  # entries of A


class StateSpace(NamedTuple):
    """x+ = A x + B u, y = C x + D u. `inputs` and `outputs` give each signal's place in u and y."""

    A: Array
    B: Array
    C: Array
    D: Array
    inputs: dict[str, slice]
    outputs: dict[str, slice]

    def poles(self) -> Array:
        return np.linalg.eigvals(self.A if np.isfinite(self.A).all() else np.nan_to_num(self.A, nan=1e300))

    def radius(self) -> Array:
        return np.abs(self.poles()).max(axis=-1, initial=0)

    def radius_or_less_than_one(self) -> Array:
        """The radius, or 0 where a power of A is so small that it must be below 1 / `UNIT_CIRCLE`.

        Squaring is several times faster than eigenvalues, on large forms and on batches.
        """
        if self.A.size < SQUARED_FROM:
            return self.radius()
        power = self.A.reshape(-1, *self.A.shape[-2:])
        radius, left = np.zeros(len(power)), np.arange(len(power))
        with np.errstate(all="ignore"):
            for _ in range(SQUARINGS // 2):
                power = np.linalg.matrix_power(power, 4)
                unproven = ~(np.einsum("ijk,ijk->i", power, power) < 0.25)
                power, left = (power, left) if unproven.all() else (power[unproven], left[unproven])
                if not left.size:
                    return radius.reshape(self.A.shape[:-2])
        radius[left] = self._replace(A=self.A.reshape(-1, *power.shape[1:])[left]).radius()
        return radius.reshape(self.A.shape[:-2])

    def grows(self) -> Array:
        return self.radius() > UNIT_CIRCLE

    def pruned(self) -> "StateSpace":
        """Without the states that have no path to an output, and those that nothing moves.

        An integral with no gain, for one, is no pole of a loop.
        """
        A, B, C = self[:3]
        reads, keep = _in_any_run(A != 0), _in_any_run(C != 0).any(axis=0)
        added = keep
        while added.any():
            added = reads[added].any(axis=0) & ~keep
            keep = keep | added
        keep &= _in_any_run(np.eye(len(keep)) != A).any(axis=1) | _in_any_run(B != 0).any(axis=1)
        return (
            self
            if keep.all()
            else self._replace(A=A[..., keep, :][..., keep], B=B[..., keep, :], C=C[..., keep])
        )


def _in_any_run(marks: Array) -> Any:
    return marks.any(axis=0) if marks.ndim > 2 else marks


def stacked_rows(blocks: Sequence[Array]) -> Array:
    batch = max((block.shape[:-2] for block in blocks), key=len)
    return np.concatenate(
        [np.broadcast_to(each, batch + each.shape[-2:]) if batch else each for each in blocks], -2
    )
