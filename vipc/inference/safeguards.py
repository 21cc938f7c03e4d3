"""What keeps learned parameters from doing harm. All work in place on a Gaussian belief."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.inference.equation_error import ErrorState
from vipc.inference.filter import condition
from vipc.numerics.flow import until, variable, when

DRIFT = 2e-5  # per square root of an update, as a share of the prior spread
CAUTION = 3.0  # standard deviations


class Prior(NamedTuple):
    mean: Array
    spread: Array
    reopened: Array  # the spread after a surprise
    low: Array
    high: Array
    harmless: Array  # the highest value that control may use


def forget(prior: Prior, mean: Any, covariance: Any, keep: Any) -> None:
    """Forgetting leads back to the prior and no further, or unexcited directions would wander and blow up."""
    pull = np.where(prior.spread > 0, (mean - prior.mean) / prior.spread**2, 0.0)
    mean -= (1 - keep) / len(mean) * (pull @ covariance)
    room = np.diagonal(covariance) < prior.spread**2
    np.diagonal(covariance)[...] += room * (DRIFT * prior.spread) ** 2
    _widen(covariance, np.where(room, 1 / np.sqrt(keep), 1.0))


def start_over(prior: Prior, covariance: Any, error: ErrorState) -> None:
    """Reopen what may have changed, and empty the filters, which mix the plant as it was with how it is."""
    np.diagonal(covariance)[...] = np.maximum(np.diagonal(covariance), prior.reopened**2)
    for table in (*error.once, *error.twice):
        table[...] = 0.0


def lose_confidence(prior: Prior, covariance: Any, variance: Any, worst: Any) -> None:
    """If errors turn out larger than assumed, all that was learned from them is that much less certain."""
    ratio = np.max(variance / worst)
    worst[...] = np.maximum(worst, variance)

    @when(ratio > 1)
    def _() -> None:
        own = np.diagonal(covariance)
        _widen(covariance, np.where(own > 0, np.sqrt(np.clip(prior.spread**2 / own, 1.0, ratio)), 1.0))


def _widen(covariance: Any, factors: Any) -> None:
    covariance *= np.outer(factors, factors)


def standing_out(change: Any, covariance: Any) -> Any:
    """The changes that stand out from their uncertainty, as overcompensated friction is unstable.

    The least certain change is set to zero and the rest are fitted again, until all stand out.
    """
    change, covariance, order = variable(change), variable(covariance), np.arange(len(change))

    kept = variable(np.diagonal(covariance) > 0)

    @until(len(change))
    def _(_: Any) -> Any:
        own = np.diagonal(covariance)
        certainty = np.where(kept & (own > 0), change**2 / own, np.inf)
        least = np.min(certainty)
        weakest = order == np.min(np.where(certainty == least, order, np.inf))

        @when(least < CAUTION**2)
        def drop() -> None:
            condition(change, covariance, weakest, -(weakest @ change), 0.0)
            kept[...] &= ~weakest

        return ~(least < CAUTION**2)

    return np.where(kept, change, 0.0)
