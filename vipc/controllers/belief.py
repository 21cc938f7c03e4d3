"""A Gaussian belief over the state and a disturbance, under precisions that may be learned.

Each sample takes one Newton step on the sensory and prior terms of F, and the curvature at the
minimum becomes the next prior's precision: a Kalman filter. With fixed precisions that curvature
is constant, and so is the gain.
"""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.estimator import Estimator
from vipc.controllers.noise_learning import (
    Noises,
    disturbance_variance,
    force_variance,
    weigh_model,
    weigh_sensors,
)
from vipc.numerics.jit import inlined, size_of, sized
from vipc.numerics.small import copy, dot, is_single_joint


class Belief(NamedTuple):
    """`mean` holds the plant's `states`, then the disturbance if there is one."""

    learns: bool
    states: Any  # sizes, for `size_of`
    size: Any
    A: Array
    B: Array
    C: Array
    gain: Array
    leak: Array
    noises: Noises
    mean: Array
    covariance: Array
    innovation: Array
    predicted: Array  # the belief's share of each innovation's variance
    work: Array


def new_belief(kalman: Estimator, noises: Noises, learns: bool) -> Belief:
    size, P = len(kalman.A), kalman.prior_covariance
    A, B, C, gain, leak, P = (
        np.array(each, order="C") for each in (kalman.A, kalman.B, kalman.C, kalman.gain, kalman.leak, P)
    )
    fixed = is_single_joint(kalman.B[: kalman.frame.plant.states])
    changing = np.zeros(size), P, np.zeros(len(C)), np.diag(C @ P @ C.T).copy(), np.zeros((size + 1, size))
    return Belief(
        learns,
        sized(kalman.frame.plant.states, fixed),
        sized(size, fixed),
        A,
        B,
        C,
        gain,
        leak,
        noises,
        *changing,
    )


@inlined
def correct(b: Belief, measurement: Array) -> float:
    """Take in a measurement. Returns the sensory and prior terms of F, with the state integrated out."""
    size, P, seen, energy = size_of(b.size), b.covariance, b.work[-1], 0.0
    for i in range(size_of(b.noises.outputs)):
        b.innovation[i] = measurement[i] - dot(b.C[i], b.mean, size)
    if not b.learns:
        for k in range(size):
            b.mean[k] += dot(b.gain[k], b.innovation, size_of(b.noises.outputs))
        for i in range(size_of(b.noises.outputs)):
            variance = b.predicted[i] + b.noises.sensor[i]
            energy += (b.innovation[i] ** 2 / variance + np.log(variance)) / 2
        return energy
    for i in range(size_of(b.noises.outputs)):
        _combine(b.C[i], P, seen, size)
        b.predicted[i] = max(dot(b.C[i], seen, size), 0.0)
    weigh_sensors(b.noises, measurement, b.innovation, b.predicted)
    weigh_model(b.noises, b.innovation, b.predicted)
    for i in range(size_of(b.noises.outputs)):
        if np.isfinite(b.noises.used[i]):
            _combine(b.C[i], P, seen, size)
            variance = max(dot(b.C[i], seen, size), 0.0) + b.noises.used[i]
            error = measurement[i] - dot(b.C[i], b.mean, size)
            energy += (error**2 / variance + np.log(variance)) / 2
            for k in range(size):
                gain = seen[k] / variance
                b.mean[k] += gain * error
                for other in range(size if gain else 0):
                    P[k, other] -= gain * seen[other]
    return energy


@inlined
def _combine(weights: Array, rows: Array, out: Array, size: int) -> None:
    """out = weights' rows, skipping the many zeros among the weights."""
    for j in range(size):
        out[j] = 0.0
    for k in range(size):
        for j in range(size if weights[k] else 0):
            out[j] += weights[k] * rows[k, j]


@inlined
def advance_mean(b: Belief, mean: Array, command: Array) -> None:
    size, moved = size_of(b.size), b.work[-1]
    for i in range(size):
        moved[i] = dot(b.A[i], mean, size) + dot(b.B[i], command, size_of(b.noises.inputs))
    copy(moved, mean, size)


@inlined
def predict(b: Belief, command: Array) -> None:
    """Form the next prior."""
    advance_mean(b, b.mean, command)
    if not b.learns:
        return
    size, P, product = size_of(b.size), b.covariance, b.work
    for _ in range(2):  # P = (A P)' twice gives A P A'
        for i in range(size):
            _combine(b.A[i], P, product[i], size)
        for i in range(size):
            for j in range(size):
                P[j, i] = product[i, j]
    for i in range(size):
        for j in range(i + 1):
            P[i, j] = P[j, i] = P[i, j] + b.leak[i, j]
    for u in range(size_of(b.noises.inputs)):
        variance = force_variance(b.noises, u)
        for i in range(size_of(b.states)):
            for j in range(size_of(b.states) if b.B[i, u] else 0):
                P[i, j] += variance * b.B[i, u] * b.B[j, u]
        if size > size_of(b.states):
            P[size_of(b.states) + u, size_of(b.states) + u] += disturbance_variance(b.noises, u)
