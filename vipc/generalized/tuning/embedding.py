"""Rates for which the generalized controller has the transfer function of a teacher (Ak, Bk, Ck).

In the equations of a single belief, any dynamics S - rate H can be had. Ask that z = V mu follow Ak and
that it drive du/dt through Ck. Matching the rest of the transfer function, derivative filters included,
is then linear in V. Of the many solutions we take one that survives rounding the rate to float64.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag, polar, qr

from vipc.checks import Array
from vipc.generalized.equations import Rates
from vipc.generalized.quadratic_cost import QuadraticProblem
from vipc.generalized.tuning.single_belief import SingleBelief
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem
from vipc.numerics.matrices import symmetric_power

# A larger action rate is easier on float64, but it spends this share of the loop's stability margin.
_MARGIN_SHARES = (0.3, 3, -0.3, 0.01, 1e-5)
_DRAWS = 4
_CREEP = 1e-3  # the speed of the idle inputs' integrators, relative to the others


def embeddings(
    problem: QuadraticProblem,
    belief: SingleBelief,
    teacher: ContinuousSystem,
    lag: float,
    rng: np.random.Generator,
) -> Iterator[Rates]:
    """Candidate rates that imitate a teacher which stabilizes `problem`."""
    # LQG leaves inputs idle when B has dependent columns. Only the busy directions have to be imitated.
    directions, sizes, _ = np.linalg.svd(teacher.C)
    busy, idle = np.split(directions, [np.sum(sizes > 1e-6 * sizes[0])], axis=1)
    match = _Match(belief, _padded(teacher._replace(C=busy.T @ teacher.C), belief, rng), lag)
    loop = _DisturbedLoop(problem, teacher)
    direct = busy.T @ (teacher.C @ teacher.B - loop.integral_speed * np.linalg.pinv(loop.steady_gain))
    # The action reads the highest derivative directly. At this action rate, that path is the teacher's own.
    unread = np.linalg.pinv(match.sensed[-1].astype(float))
    exact = -(lag**match.order) * direct @ unread
    spare = loop.tolerated_gain(busy, match.order, lag) @ unread
    for share in _MARGIN_SHARES:
        busy_rate = exact + share * spare
        rate = match.rate(direct, busy_rate, rng)
        # The idle inputs only have to creep back to zero.
        steady = _steady_gradient(belief, rate, len(problem.C)) @ loop.steady_gain @ idle
        action_rate = busy @ busy_rate + _CREEP * loop.integral_speed * idle @ np.linalg.pinv(steady)
        yield belief.rates._replace(**{belief.rate_name: rate}, action_rate=action_rate)


@xp.extended
def _steady_gradient(belief: SingleBelief, rate: Array, outputs: int) -> Array:
    """The action's gradient per unit of constant y."""
    dynamics = belief.S - xp.product(rate, belief.H)
    settled = xp.product(belief.h, xp.inverse(dynamics), rate, belief.T[:, :outputs])
    return (belief.c[:, :outputs] + settled).astype(float)


class _DisturbedLoop:
    """The teacher's loop, from the noise and a disturbance of the action to the weighted signals and y."""

    def __init__(self, problem: QuadraticProblem, teacher: ContinuousSystem) -> None:
        (q, m), self._noises, self._costs = (
            problem.D.shape,
            problem.state_noise.shape[1],
            len(problem.state_weight),
        )
        A, B, C, _ = teacher
        showing_y = ContinuousSystem(A, B, np.vstack([np.zeros((q, len(A))), C]), np.eye(q + m, q))
        disturbed = problem._replace(
            state_noise=np.hstack([problem.state_noise, problem.B]),
            output_noise=np.hstack([problem.output_noise, problem.D]),
        )
        self._loop = disturbed.close(showing_y).rounded()
        self._loop.D[: self._costs, self._noises :] = problem.input_weight
        self._speeds = abs(np.linalg.eigvals(self._loop.A))
        # Adding -integral_speed / (steady_gain s) to the teacher puts the integrators' poles at minus
        # that speed. A cost is about a bandwidth times a steady spectrum: let them add a thousandth at most.
        steady, costs, noises = self._loop.response(np.zeros(1))[0], self._costs, self._noises
        self.steady_gain = steady[costs:, noises:]
        drift = steady[:costs, noises:] @ np.linalg.pinv(self.steady_gain) @ steady[costs:, :noises]
        affordable = np.sum(steady[:costs, :noises] ** 2) / max(np.sum(drift**2), 1e-300)
        self.integral_speed = 1e-3 * self._speeds.min() * min(1, affordable)

    def tolerated_gain(self, inputs: Array, order: int, lag: float) -> Array:
        """A gain from (highest derivative) / s to these inputs that the small-gain theorem just allows."""
        s = 1j * np.geomspace(self._speeds.min(), 10 * max(self._speeds.max(), 1 / lag), 100)
        responses = self._loop.response(s)[:, self._costs :, self._noises :] @ inputs
        paths = responses * ((s / (lag * s + 1)) ** order / s)[:, None, None]
        # Push hardest where the loop responds least, with the sign of negative feedback at high frequency.
        weak = symmetric_power(np.sum(paths.conj().mT @ paths, axis=0).real, -0.5, floor=1e-12)
        gain = weak @ polar((responses[-1].real - responses[-1].imag) @ weak)[0].T
        return gain / np.linalg.norm(paths @ gain, 2, axis=(1, 2)).max()


def _padded(teacher: ContinuousSystem, belief: SingleBelief, rng: np.random.Generator) -> ContinuousSystem:
    """The teacher with further states that nothing excites, until V has more entries than conditions."""
    A, B, C, D = teacher
    m, k, q = len(C), len(belief.S), B.shape[1]
    needed = int(np.ceil(m * (k - m + belief.T.shape[1] - q) / max(k - m - q, 1))) + 1
    extra = max(min(needed, k) - len(A), 0)
    idle = np.diag(-_typical_speed(A) * rng.uniform(0.5, 2, extra))
    seen = rng.standard_normal((m, extra)) * np.sqrt(np.mean(C**2))
    return ContinuousSystem(
        block_diag(A, idle), np.vstack([B, np.zeros((extra, q))]), np.hstack([C, seen]), D
    )


def _typical_speed(A: Array) -> float:
    return float(np.median(abs(np.linalg.eigvals(A))))


class _Match:
    """The linear conditions on V, as a matrix on its entries in row order."""

    @xp.extended
    def __init__(self, belief: SingleBelief, teacher: ContinuousSystem, lag: float) -> None:
        self._belief, self._teacher, self._lag = belief, teacher, xp.widen(lag)
        A, (r, q), k = teacher.A, teacher.B.shape, len(belief.S)
        self.order = belief.T.shape[1] // q - 1
        self._inverse_hessian = xp.inverse(belief.H)
        estimates = np.split(xp.product(self._inverse_hessian, belief.T), self.order + 1, axis=1)
        # With f = s / (lag s + 1) and E = (I + lag A)^-1,  f (sI - A)^-1 = (sI - A)^-1 A E + (1 - lag f) E.
        # Applied from the highest derivative down, it leaves one residue and a term for each f^j (1 - lag f).
        E = xp.inverse(np.eye(r) + lag * xp.widen(A))
        residue, terms = np.zeros((r * q, r * k)), []
        for estimate in estimates[::-1]:
            lagged = xp.product(np.kron(E, np.eye(q)), residue)
            terms.append(xp.product(np.kron(teacher.C, np.eye(q)), lagged))
            residue = np.kron(np.eye(r), (belief.S @ estimate).T) - np.kron(A, estimate.T)
            residue += xp.product(np.kron(A, np.eye(q)), lagged)
        self._conditions = np.vstack([np.kron(teacher.C, np.eye(k)), residue, *terms[:0:-1]])
        # The coefficients of c yt in those same terms, and last that of f^order.
        self.sensed: list[Array] = list(
            accumulate(np.split(belief.c, self.order + 1, axis=1), lambda a, b: lag * a + b)
        )

    @xp.extended
    def rate(self, direct: Array, action_rate: Array, rng: np.random.Generator) -> Array:
        """The rate for which s K(s) = Ck (sI - Ak)^-1 Ak Bk + direct, but for a multiple of f^order."""
        belief, (A, B, C, _) = self._belief, self._teacher
        output = xp.product(action_rate, belief.h)
        terms = [xp.product(action_rate, c) + direct * self._lag**j for j, c in enumerate(self.sensed[:-1])]
        targets = np.concatenate([part.ravel() for part in (output, xp.product(A, B), *terms)])[:, None]
        units = np.sqrt(np.diag(belief.H).astype(float))
        even = self._solve(targets, units, rng)
        # V is nearly singular along the directions that the action reads. If those are whole columns,
        # rounding errors grow with its condition number and not with the square of it.
        read = np.linalg.pinv(C) @ output.astype(float) / units
        shrink = np.linalg.norm(read, 2) / np.linalg.norm(even[1].astype(float) / units, 2)
        units[qr(read, pivoting=True, mode="r")[1][: len(C)]] *= np.clip(shrink, 1e-30, 1)
        _, V, back = min(even, self._solve(targets, units, rng), key=lambda solution: solution[0])
        # The part of the belief that V does not see just decays.
        dynamics = xp.product(back, A, V) - _typical_speed(A) * (np.eye(len(back)) - xp.product(back, V))
        return xp.product(belief.S - dynamics, self._inverse_hessian).astype(float)

    def _solve(self, targets: Array, units: Array, rng: np.random.Generator) -> tuple[float, Array, Array]:
        """The fragility, V and a right inverse, for a solution whose V / units is well conditioned."""
        shape = len(self._teacher.A), len(units)
        conditions = self._conditions * np.tile(units, shape[0])
        whiten = xp.whitener(conditions)
        rows, values = xp.product(whiten, conditions), xp.product(whiten, targets)
        basis, smallest = rows.astype(float), xp.product(rows.T, values).astype(float).reshape(shape)
        options = []
        for _ in range(_DRAWS):
            V = rng.standard_normal(shape) * np.linalg.norm(smallest, 2) / np.sqrt(shape[1])
            for _ in range(20):  # alternate between the orthogonal matrices and the solutions
                left, sizes, right = np.linalg.svd(V, full_matrices=False)
                V = np.sqrt(np.mean(sizes**2)) * left @ right
                V += smallest - (basis.T @ (basis @ V.ravel())).reshape(shape)
            options.append((self._fragility(V * units, np.linalg.pinv(V, rcond=0) / units[:, None]), V))
        fragility, V = min(options, key=lambda option: option[0])
        V = V + xp.product(rows.T, values - xp.product(rows, V.reshape(-1, 1))).reshape(shape)
        return fragility, V * units, xp.product(V.T, xp.inverse(xp.product(V, V.T))) / units[:, None]

    def _fragility(self, V: Array, back: Array) -> float:
        """A bound on how far relative errors in the rate move Ak."""
        rate = (self._belief.S - back @ self._teacher.A @ V) @ self._inverse_hessian.astype(float)
        return float(np.linalg.norm(abs(V) @ abs(rate) @ abs(self._belief.H.astype(float)) @ abs(back)))
