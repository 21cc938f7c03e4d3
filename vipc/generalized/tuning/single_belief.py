"""A tuned controller with a single belief at work, and the other put out of the way.

With mu that belief, H its Hessian and yt the generalized outputs, the controller is then

    dmu/dt = S mu - rate (H mu - T yt),    du/dt = -action_rate (c yt - h mu).
"""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.generalized.equations import GeneralizedModel, Rates, coefficients
from vipc.numerics import extended as xp

_PINNING = 1e24  # an input precision this many times the data's holds the input belief at the prior
_INSTANT = 1e20  # per second: a state belief this fast is at its minimum at all times


class SingleBelief(NamedTuple):
    """The matrices above, and `rates` in which only `rate_name` and the action rate are left to set."""

    rate_name: str
    rates: Rates
    S: Array
    H: Array
    T: Array
    c: Array
    h: Array


@xp.extended
def single_belief(model: GeneralizedModel, name: str) -> SingleBelief:
    """The "state_belief" or the "input_belief" as the one at work."""
    energy = model.free_energy(np.zeros((model.sizes["input_belief"],) * 2))
    on_states, on_inputs = energy.curvature("state_belief"), energy.curvature("input_belief")
    use_states = name == "state_belief"
    other = "input_belief" if use_states else "state_belief"
    precision = np.diag(on_inputs) * (_PINNING if use_states else 1)
    descents = model.descents(Rates(input_precision=precision))

    def gradients(*variables: str) -> Array:
        read = {variable: model.variables[variable] for variable in variables}
        return np.vstack([coefficients(descents[row].gradient, read) for row in (name, "action", other)])

    k, kept = model.sizes[name], model.sizes[name] + model.sizes["action"]
    rows = gradients(name, "outputs")
    if use_states:
        speed = abs(np.linalg.eigvals(model.plant.A)).max() + 1
        rates, rows = Rates(input_rate=speed / precision, input_precision=precision), rows[:kept]
    else:
        rates, coupling = (
            Rates(_INSTANT * np.linalg.inv(on_states), input_precision=precision),
            gradients(other),
        )
        rows = rows[:kept] - xp.product(coupling[:kept], xp.inverse(coupling[kept:]), rows[kept:])
    matrices = descents[name].drift.matrix(name, k), rows[:k, :k], -rows[:k, k:], rows[k:, k:], -rows[k:, :k]
    return SingleBelief("state_rate" if use_states else "input_rate", model.checked(rates), *matrices)


def is_instant(model: GeneralizedModel, rates: Rates) -> bool:
    """Whether the state rate is the one that goes with the input belief at work."""
    speeds = rates.state_rate @ model.free_energy(rates.input_precision).curvature("state_belief")
    return np.allclose(speeds / _INSTANT, np.eye(len(speeds)), atol=1e-3)
