"""A Gaussian belief over a model's parameters. Each update is one Newton step on F.

F has the prior's term and one for each joint's `equation_error`. The unknowns are the parameters, and then
one force offset per joint, which keeps a push from posing as one of them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.inference import safeguards
from vipc.inference.equation_error import EquationError, ErrorState
from vipc.inference.filter import SMALL, condition
from vipc.inference.free_energy import Diagonal, Term
from vipc.inference.noise_learning import OUTLIER
from vipc.inference.safeguards import Prior
from vipc.models.dynamics import OverStep
from vipc.numerics.flow import delayed, indexable, loop, unrolling, variable, when


class FitState(NamedTuple):
    """All but `error` and `wait` change in place."""

    error: ErrorState
    mean: Any
    covariance: Any
    variance: Any  # of each joint's filtered error
    worst: Any  # the highest variance that the covariance allows for
    change: Any  # from the prior, as far as it stands out
    wait: Any  # samples until the next update


class Fit(NamedTuple):
    """With `keep`, old data fade at that rate, as in recursive least squares.

    Otherwise the error's precision is learned, and a surprise reopens what may have changed.
    """

    error: EquationError
    prior: Prior
    keep: float | None
    stride: float  # samples per update; the filtered error has no news in between
    floor: Array  # of the error's variance
    names: tuple[str, ...]

    def estimate(self, state: FitState) -> Any:
        """The parameters as they are reported: within their physical range."""
        return np.clip(self.prior.mean + state.change, self.prior.low, self.prior.high)[: len(self.names)]

    def model(self, nominal: OverStep, state: FitState) -> Any:
        """With the parameters that control uses."""
        theta = np.clip(self.prior.mean + state.change, self.prior.low, self.prior.harmless)
        return nominal._replace(theta=theta[: len(self.names)])

    def observed(
        self, state: FitState, nominal: OverStep, measured: Any, target: Any, noise: Any
    ) -> FitState:
        model = self.model(nominal, state)
        error, valid = self.error.observed(state.error, model, measured, target, noise, state.variance)

        @when(valid & (state.wait == 0))
        def _() -> None:
            with unrolling(len(state.mean) <= SMALL):
                self._update(state)
                safeguards.lose_confidence(self.prior, state.covariance, state.variance, state.worst)
                state.change[...] = safeguards.standing_out(state.mean - self.prior.mean, state.covariance)

        return state._replace(error=error, wait=np.where(state.wait == 0, self.stride, state.wait) - 1)

    def applied(self, state: FitState, force: Any) -> FitState:
        """End the sample with the force that was applied."""
        return state._replace(error=state.error._replace(forces=delayed(force, state.error.forces)[1]))

    def _update(self, state: FitState) -> None:
        safeguards.forget(self.prior, state.mean, state.covariance, 1.0 if self.keep is None else self.keep)
        trusting = variable(1.0)
        for joint in loop(len(state.variance)):
            when(trusting, partial(self._take_in, state, joint, trusting))

    def _take_in(self, state: FitState, joint: Any, trusting: Any) -> None:
        rows, count, variance = state.error.twice, len(self.names), state.variance[joint]
        offset = rows.constant[joint] * indexable(np.eye(len(state.variance)))[joint]
        error = rows.force[joint] - np.concatenate([rows.slopes[:, joint], offset]) @ state.mean
        # Feedback noise in a slope would bias the fit, so the reference's slope stands in (as an
        # instrument) unless the two differ by more than noise. What they differ by counts as noise.
        gap = rows.slopes[:, joint] - rows.on_reference[:, joint]
        gap = np.where((gap * self.prior.spread[:count]) ** 2 < 4 * OUTLIER * variance, gap, 0.0)
        slope = indexable(np.concatenate([rows.slopes[:, joint] - gap, offset]))
        ignored = gap**2 @ np.diagonal(state.covariance)[:count]
        own = np.maximum(slope @ state.covariance @ slope, 0.0) + ignored
        surprising = self.keep is None and error**2 > OUTLIER * (own + variance)

        @when(surprising)
        def _() -> None:
            state.variance[joint], trusting[...] = (
                1.5 * variance,
                0.0,
            )  # a lasting misfit stops being a surprise
            safeguards.start_over(self.prior, state.covariance, state.error)

        @when(np.logical_not(surprising))
        def _() -> None:
            condition(state.mean, state.covariance, slope, error, ignored + variance)
            if self.keep is None:
                # What is left of the error counts double, as successive errors overlap.
                share = variance / (own + variance)
                slope_of_f = Term(2 * error * share, Diagonal(1 / variance)).precision_slope(own * share)
                state.variance[joint] = np.maximum(self.floor[joint], variance * (1 + 0.04 * slope_of_f))
