"""The exact stationary cost E[x'Qx + u'Ru] of a continuous linear loop under white or colored noise."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array, numbers
from vipc.errors import InputError
from vipc.generalized.equations import continuous_plant
from vipc.models.linear import LinearModel
from vipc.noise import WhiteNoise
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, beside, feed_back, series, static
from vipc.numerics.matrices import square_matrix, symmetric_power


class QuadraticProblem(NamedTuple):
    """A plant joined with its noise filters, so that only white noise v of unit intensity is left.

    dx/dt = A x + B u + state_noise v,    y = C x + D u + output_noise v
    cost = E |state_weight x + input_weight u|^2
    """

    A: Array
    B: Array
    C: Array
    D: Array
    state_noise: Array
    output_noise: Array
    state_weight: Array
    input_weight: Array

    @classmethod
    def of(
        cls,
        plant: LinearModel,
        Q: Any,
        R: Any,
        process_intensity: Any = 0.0,
        measurement_intensity: Any = 0.0,
    ) -> QuadraticProblem:
        """The intensities are spectral density matrices of white noise, added to the plant's own."""
        n, m, q = continuous_plant(plant).states, plant.inputs, plant.outputs
        w, z = _shaping(plant.process_noise, n), _shaping(plant.measurement_noise, q)
        noise = beside(w, z)
        hidden = len(noise.A)
        weights = block_diag(_root("Q", Q, n), _root("R", R, m, "positive"))
        problem = cls(
            np.block([[plant.A, noise.C[:n]], [np.zeros((hidden, n)), noise.A]]),
            np.vstack([plant.B, np.zeros((hidden, m))]),
            np.hstack([plant.C, noise.C[n:]]),
            plant.D,
            np.vstack([noise.D[:n], noise.B]),
            noise.D[n:],
            np.hstack([weights[:, :n], np.zeros((n + m, hidden))]),
            weights[:, n:],
        ).with_noise(
            np.eye(n + hidden, n) @ _root("process_intensity", process_intensity, n),
            _root("measurement_intensity", measurement_intensity, q),
        )
        if not problem.state_noise.shape[1]:
            raise InputError(
                "The plant has no noise, so every cost is 0. Give it process_noise or intensities."
            )
        return problem

    def with_noise(self, on_states: Array, on_outputs: Array) -> QuadraticProblem:
        """The problem with further independent white noises, given by their input matrices."""
        old = np.vstack([self.state_noise, self.output_noise])
        noise = np.hstack([old, block_diag(on_states, on_outputs)])
        noise = noise[:, noise.any(axis=0)]
        return self._replace(state_noise=noise[: len(self.A)], output_noise=noise[len(self.A) :])

    def close(self, controller: ContinuousSystem) -> ContinuousSystem:
        """The loop from the noise to the weighted signals, with the plant's states first.

        The controller maps y to u. Outputs that it has before u become further outputs of the loop.
        """
        costs, noises = len(self.state_weight), self.state_noise.shape[1]
        through = np.block([[np.zeros((costs, noises)), self.input_weight], [self.output_noise, self.D]])
        inputs, outputs = np.hstack([self.state_noise, self.B]), np.vstack([self.state_weight, self.C])
        plant = ContinuousSystem(self.A, inputs, outputs, through)
        return feed_back(series(plant, beside(static(np.eye(costs)), controller)), self.B.shape[1])


@xp.extended
def stationary_cost(loop: ContinuousSystem | None) -> float:
    """The mean square of the outputs under unit white noise; infinite if the loop is unstable or improper."""
    if loop is None or loop.D.astype(float).any():
        return np.inf
    covariances = xp.stationary_covariances(loop.A, loop.B)
    return np.inf if covariances is None else float(np.trace(xp.product(loop.C, covariances[0], loop.C.T)))


def lq_cost(
    plant: LinearModel,
    controller: Any,
    Q: Any,
    R: Any,
    *,
    process_intensity: Any = 0.0,
    measurement_intensity: Any = 0.0,
) -> float:
    """The stationary mean of x'Qx + u'Ru under a continuous linear controller; infinite if unstable.

    Args:
        plant: a continuous model, with its noise.
        controller: anything with matrices A, B, C and D, from y to u with no change of sign. Inputs
            beyond y, such as a prior, are held at zero.
        process_intensity, measurement_intensity: spectral densities of further white noise.
    """
    problem = QuadraticProblem.of(plant, Q, R, process_intensity, measurement_intensity)
    if not all(hasattr(controller, name) for name in "ABCD") or getattr(controller, "dt", None):
        raise InputError(
            f"controller must be a continuous system with matrices A, B, C, D, got {controller!r}."
        )
    A, B, C, D = (np.atleast_2d(numbers(name, getattr(controller, name))) for name in "ABCD")
    q = plant.outputs
    if len(D) != plant.inputs or D.shape[1] < q:
        raise InputError(
            f"The controller must map the plant's {q} outputs to its {plant.inputs} inputs, "
            f"but it maps {D.shape[1]} to {len(D)}."
        )
    try:
        return stationary_cost(problem.close(ContinuousSystem(A, B, C, D).with_inputs(q)))
    except ZeroDivisionError:
        raise InputError(
            "The loop is ill-posed: the two feedthrough matrices multiply to a gain of 1."
        ) from None


def _root(name: str, value: Any, size: int, sign: Any = "nonnegative") -> Array:
    return symmetric_power(square_matrix(name, value, size, sign), 0.5)


def _shaping(noises: list[Any], channels: int) -> ContinuousSystem:
    """The system that turns unit white noise into these noises."""
    system = static(np.zeros((0 if noises else channels, 0)))
    for noise in noises:
        if isinstance(noise, WhiteNoise):
            system = beside(system, static(np.sqrt([[noise.intensity]])))
        elif hasattr(noise, "as_filter"):
            shape = noise.as_filter()
            system = beside(system, ContinuousSystem(shape.A, shape.B, shape.C, np.zeros((1, 1))))
        else:
            raise InputError(
                f"A model's noise must be a NoiseFilter, GaussianNoise or WhiteNoise, got {noise!r}."
            )
    return system
