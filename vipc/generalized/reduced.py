"""The reduced controller of the thesis's Comparison I (section 4-2), for white noise and known inputs."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.errors import DesignError, InputError
from vipc.generalized.equations import GeneralizedModel, Rates, continuous_plant
from vipc.models.linear import LinearModel
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, settled
from vipc.numerics.linear_map import symbol
from vipc.numerics.matrices import square_matrix


class ReducedTuning(NamedTuple):
    """The thesis's kx, A-hat and Pu, and the inverse spectral densities Pw and Pz of the white noises."""

    state_rate: Array
    forward_dynamics: Array
    input_precision: Array
    process_precision: Array
    measurement_precision: Array


def reduced_controller(
    plant: LinearModel,
    tuning: ReducedTuning,
    *,
    velocity_rate: Any = None,
    action_rate: Any = None,
    substitute: bool = True,
) -> ContinuousSystem:
    """The controller from (y, prior) to u, with states (state belief, velocity belief, action).

    Args:
        velocity_rate, action_rate: kv and rho. Without them, the result is the limit of infinite rates,
            and the state belief is the only state.
        substitute: let the action take y to be its own steady-state response, as the thesis does.
            Equality with LQG rests on this. Without it, fast action leaves the plant's poles in place.
    """
    n, m, q = continuous_plant(plant).states, plant.inputs, plant.outputs
    limit = velocity_rate is None
    if limit != (action_rate is None):
        raise InputError(
            "Give both velocity_rate and action_rate, or neither for the limit of infinite rates."
        )
    # This is order 1 with no trust in the derivative of y, nor in the motion of the velocity belief.
    model = GeneralizedModel(
        plant,
        1,
        "known",
        forward_dynamics=tuning.forward_dynamics,
        process_precision=tuning.process_precision,
        measurement_precision=_first_of_two("measurement_precision", tuning.measurement_precision, q),
        trust_last_motion=False,
    )
    velocity = square_matrix("velocity_rate", 1.0 if limit else velocity_rate, n)
    rates = Rates(
        state_rate=block_diag(square_matrix("state_rate", tuning.state_rate, n), velocity),
        action_rate=square_matrix("action_rate", 1.0 if limit else action_rate, m),
        input_precision=_first_of_two("input_precision", tuning.input_precision, m),
    )
    descents = model.unchecked_descents(rates)  # the input precision of Table 4-2 need not be definite
    if substitute:
        action, expected = descents["action"], model.forward_model @ symbol("action", m)
        gradient = xp.extended(action.gradient.substitute)({"outputs": expected})
        descents["action"] = action._replace(gradient=gradient)
    A, B, C, D = model.system(descents)
    inputs = [*range(q), *range(2 * q, 2 * q + m)]
    system = ContinuousSystem(A, B[:, inputs], C, D[:, inputs])
    try:
        return (settled(system, np.arange(len(A)) >= n) if limit else system).rounded()
    except ZeroDivisionError:
        raise DesignError(
            "The action has no resting value for this tuning. Change input_precision."
        ) from None


def _first_of_two(name: str, value: Any, size: int) -> Array:
    return block_diag(square_matrix(name, value, size), np.zeros((size, size)))
