"""Rates that need no tuning: each variable takes Newton steps on the free energy at a given speed."""

import numpy as np

from vipc.generalized.equations import GeneralizedModel, Rates
from vipc.models.linear import LinearModel
from vipc.numerics.matrices import pseudo_inverse


def newton_rates(
    model: GeneralizedModel, belief_speed: float, action_speed: float, trust: float = 1.0
) -> Rates:
    """Speeds are per second. The prior is trusted `trust` times as much as the data."""
    size = model.variables["prior"]
    inputs = {"estimated": "input_belief", "prior": "prior"}.get(model.formulation, "action")
    evidence = np.diag(model.free_energy(np.zeros((size, size))).curvature(inputs))
    precision = trust * np.diag(np.resize(np.where(evidence > 0, evidence, 1), size))
    energy, gain = model.free_energy(precision), model.forward_model
    state, belief = (
        belief_speed * pseudo_inverse(energy.curvature(name)) if name in model.sizes else 1.0
        for name in ("state_belief", "input_belief")
    )
    action = pseudo_inverse(gain.T @ model.measurement_precision @ gain + energy.curvature("action"))
    return model.checked(Rates(state, belief, action_speed * action, precision))


def natural_speed(plant: LinearModel, dt: float = 0.0) -> float:
    """The plant's fastest pole, or 1 per second if all are at zero. A loop sees none faster than 1 / dt."""
    fastest = float(abs(np.linalg.eigvals(plant.A)).max()) or 1.0
    return fastest / max(1.0, fastest * dt)
