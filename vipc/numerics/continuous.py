"""Continuous-time state-space systems, with float64 or extended entries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.numerics import extended as xp


class ContinuousSystem(NamedTuple):
    """dx/dt = A x + B input, output = C x + D input. `control.ss(*system)` takes the float64 form."""

    A: Array
    B: Array
    C: Array
    D: Array

    def rounded(self) -> ContinuousSystem:
        return ContinuousSystem(*(matrix.astype(float) for matrix in self))

    def with_inputs(self, count: int) -> ContinuousSystem:
        """The system with all but its first `count` inputs held at zero."""
        return ContinuousSystem(self.A, self.B[:, :count], self.C, self.D[:, :count])

    def response(self, s: Array) -> Array:
        """The float64 transfer matrix at each of the complex frequencies `s`."""
        A, B, C, D = self.rounded()
        return C @ np.linalg.solve(s[:, None, None] * np.eye(len(A)) - A, B) + D


def beside(first: ContinuousSystem, second: ContinuousSystem) -> ContinuousSystem:
    """Two unconnected systems as one."""
    return ContinuousSystem(*map(block_diag, first, second))


def static(gain: Array) -> ContinuousSystem:
    return ContinuousSystem(np.zeros((0, 0)), np.zeros((0, gain.shape[1])), np.zeros((len(gain), 0)), gain)


@xp.extended
def series(first: ContinuousSystem, second: ContinuousSystem) -> ContinuousSystem:
    """`first` feeds `second`; the states are in that order."""
    corner = np.zeros((len(first.A), len(second.A)))
    return ContinuousSystem(
        np.block([[first.A, corner], [xp.product(second.B, first.C), second.A]]),
        np.vstack([first.B, xp.product(second.B, first.D)]),
        np.hstack([xp.product(second.D, first.C), second.C]),
        xp.product(second.D, first.D),
    )


@xp.extended
def feed_back(system: ContinuousSystem, count: int) -> ContinuousSystem:
    """Connect the last `count` outputs to the last `count` inputs. ZeroDivisionError if that is ill-posed."""
    kept_inputs, kept_outputs = system.B.shape[1] - count, len(system.C) - count
    whole = np.block([[system.A, system.B], [system.C, system.D]])
    n = len(system.A)
    rows, columns = n + kept_outputs, n + kept_inputs
    direct = xp.inverse(np.eye(count) - whole[rows:, columns:])
    closed = whole[:rows, :columns] + xp.product(whole[:rows, columns:], direct, whole[rows:, :columns])
    return ContinuousSystem(closed[:n, :n], closed[:n, n:], closed[n:, :n], closed[n:, n:])


@xp.extended
def settled(system: ContinuousSystem, fast: Array) -> ContinuousSystem:
    """The system when the states in the mask `fast` are always at rest."""
    whole, n = np.block([[system.A, system.B], [system.C, system.D]]), int(np.sum(~fast))
    rows, columns = (np.pad(fast, (0, size - len(fast))) for size in whole.shape)
    at_rest = xp.product(xp.inverse(whole[rows][:, columns]), whole[rows][:, ~columns])
    rest = whole[~rows][:, ~columns] - xp.product(whole[~rows][:, columns], at_rest)
    return ContinuousSystem(rest[:n, :n], rest[:n, n:], rest[n:, :n], rest[n:, n:])


@xp.extended
def derivative_filter(channels: int, order: int, lag: float) -> ContinuousSystem:
    """Maps y to the blocks (s / (lag s + 1))^k y for k = 0 to `order`."""
    # Over (lagged blocks 0 to order - 1, y): each block is (the one before - its lagged copy) / lag.
    unit = xp.widen(np.eye(order + 1))
    blocks = [unit[order]]
    for k in range(order):
        blocks.append((blocks[-1] - unit[k]) / lag)
    rows, n = np.kron(np.array(blocks), np.eye(channels)), order * channels
    return ContinuousSystem(rows[channels:, :n], rows[channels:, n:], rows[:, :n], rows[:, n:])


@xp.extended
def finite_part(E: Array, A: Array, B: Array, C: Array) -> ContinuousSystem | None:
    """An ordinary realization of C (s E - A)^-1 B. None unless that exists and is strictly proper."""
    shift = 0.7310585  # any number that is not a pole
    try:
        resolvent = xp.inverse(shift * xp.widen(E) - A)
    except ZeroDivisionError:
        return None
    # Poles at infinity are the zero eigenvalues of this matrix; each factorization sheds a layer of them.
    whole = core = xp.product(resolvent, E)
    right = left = np.eye(len(A))
    while True:
        columns, rows = _rank_factors(core)
        if len(rows) == len(core):
            break
        core, right, left = xp.product(rows, columns), xp.product(right, columns), xp.product(rows, left)
    left = xp.product(xp.inverse(xp.product(left, right)), left)
    entry = xp.product(resolvent, B)
    impulsive = entry - xp.product(right, left, entry)
    for _ in range(len(A) - len(core)):
        if abs(xp.product(C, impulsive).astype(float)).max() > 1e-25:
            return None
        impulsive = xp.product(whole, impulsive)
    speed = xp.inverse(core)
    dynamics, through = shift * np.eye(len(core)) - speed, np.zeros((len(C), B.shape[1]))
    return ContinuousSystem(dynamics, xp.product(speed, left, entry), xp.product(C, right), through)


def _rank_factors(matrix: Array) -> tuple[Array, Array]:
    """Factors of full rank whose product is `matrix`, by elimination with complete pivoting."""
    columns, rows = [], []
    floor = 1e-50 * abs(matrix.astype(float)).max()
    while (sizes := abs(matrix.astype(float))).max() > floor:
        i, j = np.unravel_index(sizes.argmax(), sizes.shape)
        columns.append(matrix[:, j] / matrix[i, j].mid())
        rows.append(matrix[i])
        matrix = matrix - xp.product(columns[-1][:, None], rows[-1][None])
    return np.array(columns).T, np.array(rows)
