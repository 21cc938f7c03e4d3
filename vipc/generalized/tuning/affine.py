"""Minimizing the cost of a loop that is affine in some gain matrices.

Near the optimum such loops cancel huge terms, and float64 would descend into its own rounding. So
each round changes coordinates in extended precision, to states of unit covariance and to gains of
equal effect, and only then works in float64.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, schur
from scipy.linalg.lapack import dtrsyl

from vipc.checks import Array
from vipc.generalized.tuning.quasi_newton import minimize
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem
from vipc.numerics.matrices import symmetric_power
from vipc.numerics.packing import places

_DAMPING = 1e-4


class Gain(NamedTuple):
    """A change X adds `drives @ X @ (these outputs of the loop)` to the derivative of its state."""

    drives: Array
    outputs: slice
    present: Array


class Leak(NamedTuple):
    """A positive diagonal. What it gains, times `outputs`, adds to what gain number `into` reads."""

    diagonal: Array
    outputs: slice
    into: int


class UnstableError(ArithmeticError):
    """The loop to start from is not stable."""


class AffineCost:
    """The logarithm of the cost, and its gradient, as a function of one vector of scaled changes.

    Args:
        loop: from white noise to the outputs, of which the first `costs` are the weighted signals.
        barrier: the relative weight of a penalty on every state's variance. It keeps modes that the
            cost barely sees away from the edge of stability.
        restraint: the penalty on a change that exposes a gain to rounding as much as its present value.
        probe: the input matrix of a further noise, scaled to add the fraction `barrier` to the cost.
    """

    @xp.extended
    def __init__(
        self,
        loop: ContinuousSystem,
        costs: int,
        gains: Sequence[Gain],
        barrier: float,
        *,
        restraint: float = 0.0,
        probe: Array | None = None,
        leak: Leak | None = None,
    ) -> None:
        covariances = xp.stationary_covariances(loop.A, loop.B, *([] if probe is None else [probe]))
        if covariances is None:
            raise UnstableError
        covariance = covariances[0]
        if probe is not None:
            own, added = (
                float(np.trace(xp.product(loop.C[:costs], X, loop.C[:costs].T))) for X in covariances
            )
            share = barrier * own / added
            covariance = covariance + share * covariances[1]
            unseen = np.zeros((len(loop.D), probe.shape[1]))
            loop = loop._replace(B=np.hstack([loop.B, share**0.5 * probe]), D=np.hstack([loop.D, unseen]))
        factor = xp.cholesky(covariance + np.diag(1e-40 * np.diag(covariance)))
        whiten = xp.inverse(factor)
        self._dynamics = xp.product(whiten, np.hstack([xp.product(loop.A, factor), loop.B])).astype(float)
        outputs, n = np.hstack([xp.product(loop.C, factor), loop.D]), len(factor)
        weighted = outputs[:costs, :n].astype(float)
        self._weight = weighted.T @ weighted / np.sum(weighted**2) + barrier / n * np.eye(n)
        solved = self._gramians(self._dynamics)
        if solved is None:
            raise UnstableError
        sensitivity = xp.cholesky(symmetric_power(solved[1], 1, floor=1e-14))

        # Scale each gain so that all its inputs have unit variance and all its outputs cost the same.
        self._scales, drives, reads, growths = [], [], [], []
        for gain in gains:
            drive, read = xp.product(whiten, gain.drives), outputs[gain.outputs]
            effect = xp.product(drive.T, sensitivity)
            left, right = xp.whitener(effect).T, xp.whitener(read[:, :n])
            growths.append(_growth(gain.present, effect, read[:, :n], left, right))
            self._scales.append((left, right))
            drives.append(xp.product(drive, left).astype(float))
            reads.append(xp.product(right, read).astype(float))
        free = [np.ones((drive.shape[1], len(read))) for drive, read in zip(drives, reads, strict=True)]
        self._leak = leak
        if leak:
            drive = xp.product(whiten, gains[leak.into].drives, gains[leak.into].present) * leak.diagonal
            drive, read = drive.astype(float), outputs[leak.outputs].astype(float)
            sizes = np.linalg.norm(read[:, :n], axis=1)
            effects = np.linalg.norm(drive.T @ sensitivity.astype(float), axis=1) * sizes
            self._leak_scale = 1 / (1 + effects)
            self._leak_mix = (
                self._scales[leak.into][1].astype(float) * leak.diagonal * sizes * self._leak_scale
            )
            drives.append(drive * sizes * self._leak_scale)
            reads.append(read / sizes[:, None])
            free.append(np.eye(len(sizes)))
            growths.append(np.zeros((len(sizes),) * 2))
        self._drives, self._reads = np.hstack(drives), np.vstack(reads)
        self._rows = list(places(dict(enumerate(map(len, free)))).values())
        self._columns = list(places(dict(enumerate(map(len, reads)))).values())
        self._free = np.nonzero(block_diag(*free))
        self.size = len(self._free[0])
        self._restraint = restraint * block_diag(*growths)

    def __call__(self, point: Array) -> tuple[float, Array]:
        change = self._matrix(point)
        if leak := self._leak:
            own, columns, into = (
                self._rows[-1],
                self._columns[-1],
                (self._rows[leak.into], self._columns[leak.into]),
            )
            growth = np.exp((np.diag(change[own, columns]) * self._leak_scale).clip(-50, 50))
            gained = (growth - 1) / self._leak_scale
            change[own, columns] = np.diag(gained)
            change[into[0], columns] = change[into] @ self._leak_mix * gained
        dynamics = self._dynamics + self._drives @ change @ self._reads
        solved = self._gramians(dynamics)
        if solved is None:
            return np.inf, np.zeros(self.size)
        covariance, sensitivity = solved
        noise = dynamics[:, len(dynamics) :]
        cost, dual_cost = np.sum(covariance * self._weight), np.sum(noise * (sensitivity @ noise))
        if not abs(cost - dual_cost) < 1e-5 * cost:  # rounding has taken over
            return np.inf, np.zeros(self.size)
        slope = 2 / cost * self._drives.T @ sensitivity @ np.hstack([covariance, noise]) @ self._reads.T
        if leak:
            cross = slope[into[0], columns]
            through_gain = np.sum(change[into] @ self._leak_mix * cross, axis=0)
            slope[own, columns] = np.diag((np.diag(slope[own, columns]) + through_gain) * growth)
            slope[into] += (cross * gained) @ self._leak_mix.T
        pull = self._restraint @ point
        return np.log(cost) + point @ pull / 2, slope[self._free] + pull

    @xp.extended
    def changes(self, point: Array) -> list[Array]:
        """The change of each gain in extended precision, then the factors on the leak's diagonal."""
        change = self._matrix(point)
        blocks = [change[rows, columns] for rows, columns in zip(self._rows, self._columns, strict=True)]
        result = [
            xp.product(left, block, right) for (left, right), block in zip(self._scales, blocks, strict=False)
        ]
        return (
            [*result, np.exp((np.diag(blocks[-1]) * self._leak_scale).clip(-50, 50))]
            if self._leak
            else result
        )

    def descend(self, evaluations: int) -> list[Array]:
        curvature = self._gauss_newton() + self._restraint
        scale = np.sqrt(np.outer(np.diag(curvature), np.diag(curvature))) + 1e-12
        damped = curvature / scale + _DAMPING * np.eye(self.size)
        with np.errstate(all="ignore"):
            return minimize(self, np.linalg.inv(damped) / scale, evaluations)

    def _matrix(self, point: Array) -> Array:
        change = np.zeros((self._drives.shape[1], len(self._reads)))
        change[self._free] = point
        return change

    def _gramians(self, dynamics: Array) -> tuple[Array, Array] | None:
        """The state's covariance and the cost of each state, from one Schur form. None if unstable."""
        n = len(dynamics)
        if not np.isfinite(dynamics).all():
            return None
        triangle, basis = schur(dynamics[:, :n], check_finite=False)
        if not np.diag(triangle).max() < 0:
            return None
        noise = basis.T @ dynamics[:, n:]
        covariance = dtrsyl(triangle, triangle, -noise @ noise.T, tranb="T")[0]
        sensitivity = dtrsyl(triangle, triangle, -basis.T @ self._weight @ basis, trana="T")[0]
        return basis @ covariance @ basis.T, basis @ sensitivity @ basis.T

    def _gauss_newton(self) -> Array:
        """The curvature at zero, by quadrature. It tells BFGS the time scales, which span ten decades."""
        n = len(self._dynamics)
        A, noise = self._dynamics[:, :n], self._dynamics[:, n:]
        speeds = abs(np.linalg.eigvals(A))
        frequencies = np.geomspace(speeds.min() / 10, speeds.max() * 10, 80)
        widths = frequencies * np.log(frequencies[1] / frequencies[0])
        responses = np.linalg.solve(
            1j * frequencies[:, None, None] * np.eye(n) - A, np.hstack([self._drives, noise])
        )
        driven, excited = np.split(responses, [self._drives.shape[1]], axis=2)
        read = self._reads[:, :n] @ excited + self._reads[:, n:]
        left, right = driven.conj().mT @ self._weight @ driven, read.conj() @ read.mT
        whole = np.tensordot(left * widths[:, None, None], right, (0, 0)).real
        rows, columns = self._free
        return 2 / np.pi * whole[rows[:, None], rows, columns[:, None], columns]


def _growth(present: Array, effect: Array, read: Array, left: Array, right: Array) -> Array:
    """The quadratic form, in X, of the harm that rounding left @ X @ right does, relative to `present`."""
    costs, sizes = (np.linalg.norm(rows.astype(float), axis=1) for rows in (effect, read))
    rows, columns = costs[:, None] * left.astype(float), right.astype(float) * sizes
    return np.kron(rows.T @ rows, columns @ columns.T) / np.sum((costs[:, None] * present * sizes) ** 2)
