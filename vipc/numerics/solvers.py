"""Small systems of equations inside a step."""

from typing import Any, NamedTuple

import numpy as np

from vipc.numerics.flow import indexable, loop, until, variable

UNROLLED_ROWS = 10
SWEEPS = 200
SETTLED = 1e-10  # a sweep that changes no unknown by a larger share ends the search


class Factors(NamedTuple):
    """L D L' of a positive definite matrix: L below the diagonal, 1 / D on it, and D L' above."""

    table: Any

    @classmethod
    def of(cls, matrix: Any) -> "Factors":
        table, n = variable(matrix), len(matrix)
        unrolled = n <= UNROLLED_ROWS
        for i in loop(n, unrolled=unrolled):
            for j in loop(i + 1, unrolled=unrolled):
                rest = variable(table[i, j])
                for k in loop(j, unrolled=unrolled):
                    rest[...] = rest - table[j, k] * table[k, i]
                table[i, j] = rest * table[j, j]
                table[j, i] = rest
            table[i, i] = 1 / table[i, i]
        return cls(table)

    def solve(self, right: Any) -> Any:
        table, x, n = self.table, variable(right), len(self.table)
        unrolled = n <= UNROLLED_ROWS
        for i in loop(n, unrolled=unrolled):
            for k in loop(i, unrolled=unrolled):
                x[i] = x[i] - table[i, k] * x[k]
        for back in loop(n, unrolled=unrolled):
            i = n - 1 - back
            x[i] = x[i] * table[i, i]
            for k in loop(i + 1, n, unrolled=unrolled):
                x[i] = x[i] - table[k, i] * x[k]
        return x

    def inverse(self) -> Any:
        rows = variable(np.eye(len(self.table)))
        for row in loop(len(rows)):
            rows[row] = self.solve(rows[row])
        return rows

    def log_determinant(self) -> Any:
        return -np.sum(np.log(np.diagonal(self.table)))


def inverse(matrix: Any) -> Any:
    """Of any matrix that needs no pivoting, by Gauss-Jordan elimination."""
    table, n = variable(matrix), len(matrix)
    for pivot in loop(n, unrolled=n <= 2):
        scale = 1 / table[pivot, pivot]
        table[pivot, pivot] = 1.0
        row, factors = variable(table[pivot] * scale), variable(table[:, pivot])
        table[:, pivot] = 0.0
        for other in loop(n, unrolled=n <= 2):
            table[other] = table[other] - factors[other] * row
        table[pivot] = row
    return table


def restrain(
    free: Any, response: Any, start: Any, grip: Any = None, low: Any = None, high: Any = None
) -> Any:
    """The x for which y = free + response x is held back, each entry by its own x.

    Each y is stopped at zero as far as an x of at most `grip` can do it, and is then kept between `low`
    and `high` by whatever x that takes. With velocities for y and forces for x, these are dry friction and
    joint stops. The method is projected Gauss-Seidel from `start`.
    """
    n, response = len(free), indexable(response)
    x, y = variable(start), variable(free + response @ start)
    own = np.diagonal(response)
    per_y = indexable(np.where(own != 0, 1 / own, 0.0))
    grip, low, high = (each if each is None else indexable(each) for each in (grip, low, high))

    @until(SWEEPS if n > 1 else 1)
    def _(_: Any) -> Any:
        settled = variable(1.0)
        for i in loop(n, unrolled=n <= UNROLLED_ROWS):
            alone = y[i] - response[i, i] * x[i]
            new = 0.0 if grip is None else np.clip(-alone * per_y[i], -grip[i], grip[i])
            if low is not None:
                reached = alone + response[i, i] * new
                new = new + (np.clip(reached, low[i], high[i]) - reached) * per_y[i]
            change, x[i] = new - x[i], new
            y[...] = y + response[:, i] * change
            settled[...] = np.logical_and(settled, np.abs(change) <= SETTLED * np.abs(new))
        return settled[()]

    return x
