"""The generalized controller in a loop with its plant, with filtered or exact derivatives."""

from typing import Any

import numpy as np

from vipc.checks import number
from vipc.generalized.equations import GeneralizedModel, Rates
from vipc.generalized.quadratic_cost import QuadraticProblem, stationary_cost
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, finite_part


def generalized_cost(
    model: GeneralizedModel,
    rates: Rates,
    Q: Any,
    R: Any,
    *,
    derivative_lag: float = 1e-4,
    measurement_intensity: Any = 0.0,
) -> float:
    """The stationary mean of x'Qx + u'Ru at zero prior, in 256-bit arithmetic; infinite if unstable.

    Derivative k of a signal is (s / (derivative_lag s + 1))^k times it. A lag of 0 gives exact
    derivatives, which is another problem: a loop can be stable with them and unstable at every lag.
    `measurement_intensity` is the spectral density of further white measurement noise.
    """
    lag = number("derivative_lag", derivative_lag, "nonnegative")
    problem = QuadraticProblem.of(model.plant, Q, R, measurement_intensity=measurement_intensity)
    controller = model.system(model.descents(rates))
    return stationary_cost(
        filtered_loop(problem, model, controller, lag)
        if lag
        else exact_loop(problem, model.order, controller)
    )


def filtered_loop(
    problem: QuadraticProblem, model: GeneralizedModel, controller: ContinuousSystem, lag: float
) -> ContinuousSystem:
    """From the noise to the weighted signals, for a controller from `model.system`."""
    return problem.close(model.filtered(controller, lag).with_inputs(len(problem.C)))


@xp.extended
def exact_loop(
    problem: QuadraticProblem, order: int, controller: ContinuousSystem
) -> ContinuousSystem | None:
    """The same with exact derivatives; None if that is ill-posed.

    The action equation is then implicit, so write the loop as E d/dt = A and drop its infinite poles.
    """
    (q, m), blocks = problem.D.shape, order + 1
    # The unknowns are the plant, the controller, and the generalized outputs and actions.
    sizes = [len(problem.A), len(controller.A), blocks * q, blocks * m]
    plant, inner, outputs, actions = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    u = controller.C @ inner
    read = np.vstack([outputs, 0 * actions, actions[m:]])[: controller.B.shape[1]]
    E = np.vstack([plant, inner, 0 * outputs[:q], outputs[:-q], 0 * u, actions[:-m]])
    A = np.vstack(
        [
            problem.A @ plant + problem.B @ u,
            xp.product(controller.A, inner) + xp.product(controller.B, read),
            problem.C @ plant + problem.D @ u - outputs[:q],
            outputs[q:],
            u - actions[:m],
            actions[m:],
        ]
    )
    noise = plant.T @ problem.state_noise + outputs[:q].T @ problem.output_noise
    return finite_part(E, A, noise, problem.state_weight @ plant + problem.input_weight @ u)
