"""The Kalman filter: a Gaussian belief over the state and, behind it, any disturbance.

Each sample takes one Newton step on the sensory and prior terms of F, and the curvature at the minimum
becomes the next prior's precision. With fixed precisions that curvature is constant, and so is the gain.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.flow import delayed, indexable, loop, unrolling, when
from vipc.numerics.functions import add_multiple
from vipc.numerics.matrices import invert_semidefinite, solve_semidefinite
from vipc.numerics.riccati import solve_riccati

UNDETECTABLE = (
    "This plant cannot be stabilized: the sensors do not reveal one of its modes that does not decay (with "
    "disturbance_state, a constant force counts as one). Check A and C, or measure more."
)
SMALL = 6  # states, up to which a covariance is updated without loops


def condition(mean: Any, covariance: Any, row: Any, error: Any, noise: Any) -> None:
    """Take in a reading of `row @ x` that is `error` above its prediction, with the variance `noise`."""
    with unrolling(len(mean) <= SMALL):
        seen = row @ covariance
        deviation = np.sqrt(np.maximum(row @ seen, 0.0) + noise)
        # The covariance loses a product of two equal factors, which keeps it symmetric to the last bit.
        root = indexable(seen * (1 / deviation))
        mean += root * (error / deviation)
        for k in loop(len(mean)):
            when(len(mean) <= SMALL or root[k] != 0, partial(add_multiple, covariance[k], -root[k], root))


class Prediction(NamedTuple):
    prior: Array  # of the state that the next measurement shows
    actions: Array  # that have not yet shown in a measurement, newest first


class Filter(NamedTuple):
    """x+ = A x + B u, y = C x. The gain corrects the present state; the predictor's gain is A times it."""

    A: Array
    B: Array
    C: Array
    gain: Array
    first_belief: Array  # from the first measurement
    over_delay: Array  # from a state to the one at which the present action starts to act
    under_way: Array  # likewise, from the actions in between
    states: int  # without the disturbance

    def start(self, measurement: Array) -> Prediction:
        inputs = self.B.shape[-1]
        return Prediction(
            self.first_belief @ measurement, np.zeros((self.under_way.shape[-1] // inputs, inputs))
        )

    def corrected(self, prior: Any, measurement: Any) -> Any:
        return prior + self.gain @ (measurement - self.C @ prior)

    def driven(self, prediction: Prediction) -> Any:
        return self.under_way @ prediction.actions.reshape(-1)

    def ahead(self, belief: Any, driven: Any) -> tuple[Any, Any]:
        """The state and the disturbance at the time when the present action starts to act."""
        later, inputs = self.over_delay @ belief + driven, self.B.shape[-1]
        return later[: self.states], np.eye(inputs, self.A.shape[-1], self.states) @ later

    def predicted(self, last: Prediction, belief: Any, action: Any) -> Prediction:
        """`action` is the one that was really applied."""
        acting, actions = delayed(action, last.actions)
        return Prediction(self.A @ belief + self.B @ acting, actions)


@dataclass
class NoiseModel:
    """x+ = A x + B u + w, y = C x + z. With a disturbance, it follows the plant's `states` in x."""

    A: Array
    B: Array
    C: Array
    process: Array  # covariance of w
    sensory: Array  # precision of z
    leak: Array  # the part of `process` that does not enter through the inputs
    force: Array  # the deviation of the part that does
    rate: Array  # of the disturbance; empty without one
    first_belief: Array
    sizes: Array  # typical magnitudes of x
    states: int
    delay: int

    @cached_property
    def prior_covariance(self) -> Array:
        """Of the prediction, in steady state."""
        noise = invert_semidefinite(self.sensory)
        return solve_riccati(self.A.T, self.C.T, self.process, noise, UNDETECTABLE, 1 / self.sizes)[0]

    def correction(self, prior: Array) -> tuple[Array, Array]:
        """The filter gain for a prior of this covariance, and the covariance that is left."""
        seen, noise = self.C @ prior, invert_semidefinite(self.sensory)
        gain = solve_semidefinite(seen @ self.C.T + noise, seen).mT
        kept = np.eye(len(self.A)) - gain @ self.C
        return gain, kept @ prior @ kept.mT + gain @ noise @ gain.mT

    def filter(self, gain: Array | None = None) -> Filter:
        """By default with the steady gain."""
        gain = self.correction(self.prior_covariance)[0] if gain is None else gain
        power, driven = np.eye(len(self.A)), [self.B[:, :0]]
        for _ in range(self.delay):
            driven.append(power @ self.B)
            power = self.A @ power
        return Filter(self.A, self.B, self.C, gain, self.first_belief, power, np.hstack(driven), self.states)
