"""A filter that learns how far to trust the sensors and the model, from its innovations.

With the state integrated out, F is (v^2 / S + ln S) / 2 for an innovation v of variance S. One
innovation cannot tell a noisy sensor from a wrong model, but their spectra differ. Each variance
therefore descends the F of the part that it alone explains: the sensors' that of the change from
one innovation to the next, the model's those of its running means over a short and a long time.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.inference.filter import SMALL, Filter, condition
from vipc.inference.free_energy import Diagonal, Term
from vipc.numerics.flow import indexable, loop, unrolling, variable, when, zeros

OUTLIER = 25.0  # a squared error this many times its variance is five standard deviations out
STEEPEST = 20.0  # bounds the slope of F in a logarithm


class SensorState(NamedTuple):
    variance: Array
    roughness: Array  # running mean of half the squared change of each innovation
    reading: Array  # the last one
    innovation: Array  # likewise
    rough: Array  # the last two of those squares, newest first


class SensorLearning(NamedTuple):
    step: float
    noisy: Array  # which sensors are declared so
    velocity: tuple[int, ...] | None  # for each sensor, the one that measures its joint's velocity
    floor: Array

    def weighed(
        self, last: SensorState, reading: Any, innovation: Any, predicted: Any
    ) -> tuple[SensorState, Any]:
        """Also gives the precision to use now. `predicted` is the belief's own share of S."""
        moves = self.velocity is not None and (reading**2 > OUTLIER * last.variance)[list(self.velocity)]
        # A noisy sensor never repeats a reading, and none does while its joint moves.
        frozen = (reading == last.reading) & np.logical_or(self.noisy, moves)
        rough = (innovation - last.innovation) ** 2 / 2
        # Noise is rough all the time; a jump in the state is so only for two samples.
        sample = np.minimum(rough, OUTLIER * np.maximum(last.roughness, last.rough[1]))
        roughness = np.where(frozen, last.roughness, last.roughness + self.step * (sample - last.roughness))
        variance = np.maximum(np.maximum(roughness - predicted, roughness * self.noisy / 4), self.floor)
        variance = np.where(frozen, last.variance, variance)
        used = np.where(np.logical_and(self.noisy, rough > OUTLIER * (variance + predicted)), rough, variance)
        following = SensorState(variance, roughness, reading, innovation, np.stack([rough, last.rough[0]]))
        return following, np.where(frozen, np.inf, used)


class Trend(NamedTuple):
    """A logarithm that follows the running mean of the innovations."""

    logarithm: Array
    mean: Array


class TrendLearning(NamedTuple):
    share: float  # of each sample in the running mean
    step: float
    low: Array
    high: Array

    def followed(self, last: Trend, score: Any, tolerated: Any) -> tuple[Trend, Any]:
        """Also gives the mean's square over its variance, which is 1 on average if scores are white."""
        mean = last.mean + self.share * (score - last.mean)
        term = Term(mean, Diagonal((2 - self.share) / self.share))
        size = 1 + 2 * term.precision_slope()
        moved = last.logarithm + self.step * (np.minimum(size, STEEPEST) - tolerated)
        return Trend(np.clip(moved, self.low, self.high), mean), size


class NoiseState(NamedTuple):
    sensors: SensorState
    force: Trend  # of its variance
    rate: Trend  # of the square of the disturbance's rate
    surprise: Array  # logarithm of a passing factor on the force's variance
    covariance: Array  # of the next prior
    last_covariance: Array  # of the last one
    used: Array  # the precision of each of the last readings


class NoiseLearning(NamedTuple):
    sensors: SensorLearning
    force: TrendLearning
    rate: TrendLearning
    direction: Array  # (outputs, inputs): how a force shows in the measurements
    leak: Array  # the process noise that does not enter through the inputs
    dt: float
    pace: float  # the bandwidth times dt

    def corrected(
        self, model: Filter, last: NoiseState, prior: Any, measurement: Any
    ) -> tuple[NoiseState, Any]:
        """Take in a measurement, and return the belief too."""
        belief, P, outputs = variable(prior), variable(last.covariance), len(measurement)
        with unrolling(len(belief) <= SMALL):
            C, readings, predicted = indexable(model.C), indexable(measurement), zeros(outputs)
            for i in loop(outputs):
                predicted[i] = np.maximum(C[i] @ P @ C[i], 0.0)
            innovation = measurement - C @ prior
            sensors, noise = self.sensors.weighed(last.sensors, measurement, innovation, predicted)
            state = self._with_model_weighed(last, innovation, predicted, noise := indexable(noise))
            for i in loop(outputs):
                when(
                    noise[i] < np.inf,
                    partial(condition, belief, P, C[i], readings[i] - C[i] @ belief, noise[i]),
                )
            following = self._next_covariance(model, state, P)
        return state._replace(
            sensors=sensors, covariance=following, last_covariance=last.covariance, used=1 / noise
        ), belief

    def _with_model_weighed(
        self, last: NoiseState, innovation: Any, predicted: Any, noise: Any
    ) -> NoiseState:
        weight = 1 / (predicted + noise)
        # A weak prior on the filter's gain. Near 1 the innovations no longer tell whether it is too high,
        # and near 0 too low a gain costs more than too high a one.
        tolerated = 0.9 + 0.6 * np.max(predicted * weight)
        information = weight @ (self.direction * self.direction)
        score, told = (weight * innovation) @ self.direction / np.sqrt(information), information != 0
        force, size = self.force.followed(last.force, score, tolerated)
        rate = self.rate.followed(last.rate, score, tolerated)[0]
        surprise, surprised = (
            variable(last.surprise * (1 - np.minimum(self.pace, 1.0) / 4)),
            told & (size > OUTLIER),
        )

        @when(np.any(surprised))
        def _() -> None:
            raised = np.maximum(surprise, 1.0) + 2 * self.pace * np.log(size / OUTLIER)
            room = np.maximum(self.force.high - last.force.logarithm, 1.0)
            surprise[...] = np.where(surprised, np.minimum(raised, room), surprise)

        def if_told(new: Trend, old: Trend) -> Trend:
            return Trend(*(np.where(told, *pair) for pair in zip(new, old, strict=True)))

        return last._replace(
            force=if_told(force, last.force), rate=if_told(rate, last.rate), surprise=surprise
        )

    def _next_covariance(self, model: Filter, state: NoiseState, P: Any) -> Any:
        force = np.exp(state.force.logarithm + state.surprise)
        moved = model.A @ (model.A @ P).T + (model.B * force) @ model.B.T
        P = variable((moved + moved.T) / 2 + self.leak)
        if len(P) > model.states:  # a surprise also lets the disturbance move at its full rate
            speed = np.minimum(state.rate.logarithm + 4 * state.surprise, self.rate.high)
            np.diagonal(P)[model.states :] += force * np.exp(speed) * self.dt**2
        return P
