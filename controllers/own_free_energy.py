"""The reactive controller of Baioumy, Mattamala and Hawes (section II), declared by its free energy.

Copy it to try one of your own: vipc compare --controllers reactive,controllers/own_free_energy.py:reactive
"""

import vipc


def errors(position, velocity, mu, mu1, mu2, reference, reference_velocity, tau):
    """The paper's reactive controller, with all precisions 1."""
    return {
        "position": position - mu,
        "velocity": velocity - mu1,
        "attractor": mu1 - (reference - mu) / tau,
        "attractor_velocity": mu2 - (reference_velocity - mu1) / tau,
    }


reactive = vipc.FreeEnergy(
    errors,
    precisions={"position": 1, "velocity": 1, "attractor": 1, "attractor_velocity": 1},
    beliefs=lambda position, velocity: {"mu": position, "mu1": velocity, "mu2": 0 * position},
    drift=lambda mu1, mu2: {"mu": mu1, "mu1": mu2},
    action_effect={"position": 1, "velocity": 1},
    settings={
        "tau": vipc.Setting(1.0, (0.01, 10), "seconds in which the belief expects to reach the reference"),
        "belief_rate": vipc.Setting(100, (1, 1000), "k_mu: how fast the beliefs descend F"),
        "action_rate": vipc.Setting(2000, (1, 1e6), "k_a: how fast the action descends F"),
    },
)
