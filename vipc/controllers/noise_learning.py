"""Learning how far to trust the sensors and the model, from the innovations of a Gaussian belief.

With the state integrated out, F is (v^2 / S + ln S) / 2 for an innovation v of variance S. One
innovation cannot tell a noisy sensor from a wrong model, but their spectra differ. Each variance
therefore descends the F of the part that it alone explains: the sensors' that of the change from
one innovation to the next, the model's those of its running means over a short and a long time.
"""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.estimator import Estimator, assumed_noise
from vipc.numerics.jit import kernel
from vipc.numerics.small import limited

OUTLIER = 25.0  # a squared error this many times its variance is five standard deviations out
STEEPEST = 20.0  # bounds the slope of F in a logarithm


class Noises(NamedTuple):
    adapts: bool  # whether variances are learned; surprise is always watched
    dt: float
    bandwidth: float
    rate: float
    direction: Array  # (outputs, inputs): how a force shows in the measurements
    can_freeze: Array  # a noisy sensor never repeats a reading
    sensor_floor: Array
    bounds: Array  # (2 scales, low and high, inputs)
    # The rest changes.
    sensor: Array  # variances
    model: Array  # logarithms of the force's variance and of the disturbance's squared rate
    surprise: Array  # logarithm of a passing factor on the force's variance
    roughness: Array  # running mean of half the squared change of each innovation
    recent: Array  # the last reading, the last innovation and the last two of those squares
    means: Array
    used: Array  # the variance for each of this sample's readings


def new_noises(kalman: Estimator, bandwidth: float, rate: float, adapts: bool) -> Noises:
    frame, dt = kalman.frame, kalman.frame.task.dt
    plant, sensor = frame.plant, 1 / np.diag(kalman.sensory)
    held = np.block([[plant.A, plant.B], [np.eye(plant.inputs, plant.states + plant.inputs, plant.states)]])
    steps = max(1, round(1 / (bandwidth * dt)))
    direction = plant.C @ np.linalg.matrix_power(held, steps)[: plant.states, plant.states :]
    speed = kalman.rate if kalman.rate.size else np.ones(plant.inputs)
    model = 2 * np.log([kalman.force, speed])
    floor = np.minimum(kalman.force, np.maximum(frame.force_noise / 3, 1e-5 * frame.authority))
    ranges = [
        [floor, np.maximum(frame.authority, kalman.force)],
        [np.minimum(speed, bandwidth / 200), np.maximum(speed, bandwidth / 2)],
    ]
    noisy = frame.task.measurement_noise > 0
    return Noises(
        adapts,
        dt,
        bandwidth,
        rate,
        np.ascontiguousarray(direction),
        noisy,
        np.where(
            noisy, np.minimum(sensor, frame.task.measurement_noise**2) / 100, assumed_noise(frame.task) ** 2
        ),
        2 * np.log(ranges),
        sensor,
        model,
        np.zeros(plant.inputs),
        sensor.copy(),
        np.zeros((4, plant.outputs)),
        np.zeros((2, plant.inputs)),
        sensor.copy(),
    )


@kernel
def weigh_sensors(noises: Noises, measurement: Array, innovation: Array, predicted: Array) -> None:
    """Learn each sensor's variance, and set the one to use now. `predicted` is the belief's own share of S."""
    recent = noises.recent
    for i in range(len(innovation)):
        frozen = noises.can_freeze[i] and measurement[i] == recent[0, i]
        rough = (innovation[i] - recent[1, i]) ** 2 / 2
        if noises.adapts and not frozen:
            # Noise is rough all the time; a jump in the state is so only for two samples.
            sample = min(rough, OUTLIER * max(noises.roughness[i], recent[3, i]))
            noises.roughness[i] += min(1.0, noises.rate * noises.dt) * (sample - noises.roughness[i])
            noises.sensor[i] = max(
                noises.roughness[i] - predicted[i],
                noises.roughness[i] * noises.can_freeze[i] / 4,
                noises.sensor_floor[i],
            )
        noises.used[i] = np.inf if frozen else noises.sensor[i]
        if noises.can_freeze[i] and rough > OUTLIER * (noises.used[i] + predicted[i]):
            noises.used[i] = rough
        recent[0, i], recent[1, i], recent[3, i], recent[2, i] = (
            measurement[i],
            innovation[i],
            recent[2, i],
            rough,
        )


@kernel
def weigh_model(noises: Noises, innovation: Array, predicted: Array) -> bool:
    """Learn the model's variances. Returns whether a surprise has just begun."""
    step, before, after = noises.bandwidth * noises.dt, 0.0, 0.0
    for j in range(len(noises.surprise)):
        before = max(before, noises.surprise[j])
        score, information = 0.0, 0.0
        for i in range(len(innovation)):
            weight = noises.direction[i, j] / (predicted[i] + noises.used[i])
            score += weight * innovation[i]
            information += weight * noises.direction[i, j]
        noises.surprise[j] *= 1 - min(step, 1.0) / 4
        for scale in range(2 if information else 0):
            share = min(step, 0.5) / (10 if scale else 1)
            noises.means[scale, j] += share * (score / np.sqrt(information) - noises.means[scale, j])
            size = (
                noises.means[scale, j] ** 2 * (2 - share) / share
            )  # 1 on average if the innovations are white
            low, high = noises.bounds[scale, 0, j], noises.bounds[scale, 1, j]
            if scale == 0 and size > OUTLIER:
                room = high - noises.model[0, j]
                noises.surprise[j] = min(
                    max(noises.surprise[j], 1.0) + 2 * step * np.log(size / OUTLIER), max(room, 1.0)
                )
            if noises.adapts:
                moved = noises.model[scale, j] + noises.rate * step / 20 * (min(size, STEEPEST) - 1)
                noises.model[scale, j] = limited(moved, low, high)
        after = max(after, noises.surprise[j])
    return before < 0.1 <= after


@kernel
def force_variance(noises: Noises, j: int) -> float:
    return np.exp(noises.model[0, j] + noises.surprise[j])


@kernel
def disturbance_variance(noises: Noises, j: int) -> float:
    """A surprise also lets the disturbance move at its full rate."""
    speed = min(noises.model[1, j] + 4 * noises.surprise[j], noises.bounds[1, 1, j])
    return force_variance(noises, j) * np.exp(speed) * noises.dt**2
