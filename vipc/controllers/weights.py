"""How much a tracking error costs beside an action, from a bandwidth."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.frame import Frame, default_bandwidth
from vipc.controllers.settings import Setting, Settings
from vipc.numerics.riccati import solve_riccati
from vipc.numerics.signals import diagonal

SETTINGS = {
    "bandwidth": Setting("rad/s at which errors decay; higher tracks tighter with more effort", (0.003, 10)),
    "damping_ratio": Setting("of the error's decay, 0.71 or more", (0.7, 2.5)),
}

LEARNED_DAMPING = 0.75  # a controller that learns its plant needs less reserve against a wrong one
UNTRACKED = 1e-9  # the weight of any other output, relative to a tracked one's

UNSTABILIZABLE = (
    "This plant cannot be stabilized: the inputs do not reach one of its modes that does not decay, or the "
    "weights are too extreme for float64. Check A and B, add an input, or lower the bandwidth."
)


class Weights(NamedTuple):
    bandwidth: Array
    state: Array  # Q
    action: Array  # R


def weights_for(frame: Frame, settings: Settings, damping_ratio: float = 1.0) -> Weights:
    """Weights for which each tracked output's loop gain falls to 1 near its bandwidth.

    On a free mass m they give the gains m w^2 and 2 zeta m w. A lower default `damping_ratio`
    raises the default bandwidth, so that the loop crosses over at the same frequency.
    """
    task, plant = frame.task, frame.plant
    bandwidth = settings.vector("bandwidth", task.joints, default_bandwidth(task) / damping_ratio)
    ratio = settings.vector("damping_ratio", task.joints, damping_ratio)
    scale = frame.scales.authority / frame.scales.authority.max()
    # At each joint's bandwidth, of each output.
    gains = np.linalg.norm(plant.gain(bandwidth) * scale, axis=-1)
    gain, position = gains[..., range(task.joints), task.tracked], plant.C[task.tracked]
    if task.mechanics:
        rate = (plant.C * task.motion_units[:, None])[task.untracked]
    else:
        rate = position @ (plant.A - np.eye(plant.states)) / task.dt
    Q = position.T @ diagonal(gain**-2) @ position
    Q = Q + rate.T @ diagonal(np.maximum(4 * ratio**2 - 2, 0) / (gain * bandwidth) ** 2) @ rate
    if not task.mechanics:  # a lasting mode that only the other outputs show must cost something too
        other, moved = plant.C[task.untracked], gains.max(axis=-2)[..., task.untracked]
        Q = Q + other.T @ diagonal(UNTRACKED / np.where(moved > 0, moved, np.inf) ** 2) @ other
    return Weights(bandwidth, Q, np.diag(scale**-2))


def regulator(frame: Frame, Q: Array, R: Array) -> tuple[Array, Array]:
    """The cost-to-go and the gain of LQR."""
    return solve_riccati(frame.plant.A, frame.plant.B, Q, R, UNSTABILIZABLE, frame.scales.states)
