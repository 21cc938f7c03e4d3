"""Learning how far to trust the sensors and the model, from the innovations of a Gaussian belief.

With the state integrated out, F is (v^2 / S + ln S) / 2 for an innovation v of variance S. One
innovation cannot tell a noisy sensor from a wrong model, but their spectra differ. Each variance
therefore descends the F of the part that it alone explains: the sensors' that of the change from
one innovation to the next, the model's those of its running means over a short and a long time.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.estimator import Estimator, assumed_noise
from vipc.numerics.jit import inlined, size_of, sized
from vipc.numerics.small import is_single_joint, limited

OUTLIER = 25.0  # a squared error this many times its variance is five standard deviations out
STEEPEST = 20.0  # bounds the slope of F in a logarithm
LEARNING_SHARE = 0.075  # the default learning rate over the bandwidth


class Noises(NamedTuple):
    outputs: Any  # sizes, for `size_of`
    inputs: Any
    dt: float
    bandwidth: float
    rate: float
    direction: Array  # (outputs, inputs): how a force shows in the measurements
    noisy: Array  # which sensors are declared so
    velocity: Array  # for each sensor, the one that measures its joint's velocity, or -1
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


def new_noises(kalman: Estimator, bandwidth: float, rate: float) -> Noises:
    frame, dt = kalman.frame, kalman.frame.task.dt
    plant, sensor = frame.plant, 1 / np.diag(kalman.sensory)
    held = np.block([[plant.A, plant.B], [np.eye(plant.inputs, plant.states + plant.inputs, plant.states)]])
    steps = max(1, round(1 / (bandwidth * dt)))
    direction = plant.C @ np.linalg.matrix_power(held, steps)[: plant.states, plant.states :]
    speed = kalman.rate if kalman.rate.size else np.full(plant.inputs, bandwidth)
    model = 2 * np.log([kalman.force, speed])
    floor = np.minimum(kalman.force, np.maximum(frame.force_noise / 3, 1e-5 * frame.scales.authority))
    ranges = [
        [floor, np.maximum(frame.scales.authority, kalman.force)],
        [np.minimum(speed, bandwidth / 200), np.maximum(speed, bandwidth / 2)],
    ]
    noisy = frame.task.measurement_noise > 0
    return Noises(
        sized(plant.outputs, is_single_joint(plant.B)),
        sized(plant.inputs, is_single_joint(plant.B)),
        dt,
        bandwidth,
        rate,
        np.ascontiguousarray(direction),
        noisy,
        np.full(plant.outputs, -1) if frame.task.impedance is None else np.tile(frame.task.untracked, 2),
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


@inlined
def weigh_sensors(noises: Noises, measurement: Array, innovation: Array, predicted: Array) -> None:
    """Learn each sensor's variance, and set the one to use now.
    `predicted` is the belief's own share of S.
    """
    recent = noises.recent
    for i in range(size_of(noises.outputs)):
        # A noisy sensor never repeats a reading, and none does while its joint moves.
        witness = noises.velocity[i]
        moves = witness >= 0 and measurement[witness] ** 2 > OUTLIER * noises.sensor[witness]
        frozen = measurement[i] == recent[0, i] and (noises.noisy[i] or moves)
        rough = (innovation[i] - recent[1, i]) ** 2 / 2
        if not frozen:
            # Noise is rough all the time; a jump in the state is so only for two samples.
            sample = min(rough, OUTLIER * max(noises.roughness[i], recent[3, i]))
            noises.roughness[i] += min(1.0, noises.rate * noises.dt) * (sample - noises.roughness[i])
            noises.sensor[i] = max(
                noises.roughness[i] - predicted[i],
                noises.roughness[i] * noises.noisy[i] / 4,
                noises.sensor_floor[i],
            )
        noises.used[i] = np.inf if frozen else noises.sensor[i]
        if noises.noisy[i] and rough > OUTLIER * (noises.used[i] + predicted[i]):
            noises.used[i] = rough
        recent[0, i], recent[1, i], recent[3, i], recent[2, i] = (
            measurement[i],
            innovation[i],
            recent[2, i],
            rough,
        )


@inlined
def weigh_model(noises: Noises, innovation: Array, predicted: Array) -> None:
    """Learn the model's variances."""
    step = noises.bandwidth * noises.dt
    # A weak prior on the filter's gain. Near 1 the innovations no longer tell whether it is too high,
    # and near 0 too low a gain costs more than too high a one.
    tolerated = 0.9
    for i in range(size_of(noises.outputs)):
        tolerated = max(tolerated, 0.9 + 0.6 * predicted[i] / (predicted[i] + noises.used[i]))
    for j in range(size_of(noises.inputs)):
        score, information = 0.0, 0.0
        for i in range(size_of(noises.outputs)):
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
            moved = noises.model[scale, j] + noises.rate * noises.dt / 1.5 * (min(size, STEEPEST) - tolerated)
            noises.model[scale, j] = limited(moved, low, high)


@inlined
def force_variance(noises: Noises, j: int) -> float:
    return np.exp(noises.model[0, j] + noises.surprise[j])


@inlined
def disturbance_variance(noises: Noises, j: int) -> float:
    """A surprise also lets the disturbance move at its full rate."""
    speed = min(noises.model[1, j] + 4 * noises.surprise[j], noises.bounds[1, 1, j])
    return force_variance(noises, j) * np.exp(speed) * noises.dt**2
