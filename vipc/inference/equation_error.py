"""The error of a mechanical model's equation of motion, which its parameters are fitted to.

The error is force - model(measured motion, theta) - offset. It is linear in the parameters of the
built-in models. The measured acceleration is mostly noise, so the error passes a low-pass filter.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.inference.noise_learning import OUTLIER
from vipc.models.dynamics import OverStep
from vipc.numerics.flow import delayed, variable, when, zeros
from vipc.numerics.packing import map_leaves


class Regression(NamedTuple):
    """The error is `force` - theta @ `slopes` - `constant` * offset."""

    slopes: Any  # (parameters, joints)
    on_reference: Any  # the slopes that the reference's motion would have
    force: Any
    constant: Any


class Motion(NamedTuple):
    """Per joint, running means of the velocity and of the unfiltered error's square."""

    velocity: Any
    square: Any
    grace: Any  # samples for which the plant still counts as moving


class ErrorState(NamedTuple):
    once: Regression  # filtered
    twice: Regression
    motion: Motion
    last: Any  # the measured state
    forces: Any  # those that have not yet shown in a measurement and the one that just has, newest first
    targets: Any  # the state on the reference for each
    samples: Any


class EquationError(NamedTuple):
    smoothing: float  # each sample's share in a stage of the filter
    grace: float

    def observed(
        self, state: ErrorState, model: OverStep, measured: Any, target: Any, noise: Any, variance: Any
    ) -> tuple[ErrorState, Any]:
        """Take in a measured state, and say whether it tells of the parameters.

        Args:
            noise: the variance of each measured velocity.
            variance: that of each joint's filtered error.
        """
        n, last = len(noise), state.last
        acceleration = (measured[n:] - last[n:]) / model.dt
        error = state.forces[-1] - model.force(last, acceleration)
        motion, ready = (
            self._moved(state.motion, measured[n:], last[n:], error, noise, variance),
            state.samples >= len(state.forces),
        )
        motion = map_leaves(lambda *pair: np.where(ready, *pair), motion, state.motion)
        valid, raw = ready & (motion.grace > 0), Regression(*(zeros(*each.shape) for each in state.once))
        then, targets = delayed(target, state.targets)

        @when(valid)
        def _() -> None:
            raw.slopes[...] = model.regressor(last, acceleration)
            wanted = (targets[-1, n:] - then[n:]) / model.dt
            raw.on_reference[...] = model.dynamics.regressor(model.theta, then[:n], then[n:], wanted)
            raw.force[...], raw.constant[...] = error + model.theta @ raw.slopes, 1.0

        for stage, source in ((state.once, raw), (state.twice, state.once)):
            for mean, value in zip(stage, source, strict=True):
                mean += self.smoothing * (value - mean)
        return state._replace(
            motion=motion, last=measured, targets=targets, samples=state.samples + 1
        ), variable(valid)

    def _moved(
        self, last: Motion, velocity: Any, before: Any, error: Any, noise: Any, variance: Any
    ) -> Motion:
        """At rest, against an obstacle or behind a stuck sensor, the equation says nothing."""
        share = np.minimum(1.0, 4 * self.smoothing)
        mean, usual = (
            last.velocity + share * (velocity - last.velocity),
            2 * OUTLIER * (last.square + variance),
        )
        moving = np.any(mean**2 > OUTLIER * noise * share / (2 - share))
        blocked = np.any(error**2 > usual) | np.all(velocity == before)
        # Motion counts on through a reversal, as leaving out samples by their own noise would bias the rest.
        grace = np.where(blocked, 0.0, np.where(moving, self.grace, np.maximum(last.grace - 1, 0.0)))
        square = last.square + self.smoothing * (np.minimum(error**2, usual) - last.square)
        return Motion(np.where(blocked, velocity, mean), square, grace)
