import gc
import os

# The matrices are small, and test processes would fight over BLAS threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gymnasium as gym
import numpy as np
import pytest

import vipc  # noqa: F401  registers the environments

# Compiling makes objects in great numbers, which the collector would search again and again.
gc.set_threshold(200_000)


@pytest.fixture
def spring():
    return lambda **arguments: gym.make("vipc/MassSpringDamper-v0", **arguments)


@pytest.fixture
def gym_loop():
    """Positions and actions of a hand-written loop."""

    def run(env, controller, seed=0):
        observation, info = env.reset(seed=seed)
        controller.reset()
        positions, actions, done = [], [], False
        while not done:
            positions.append(info["position"])
            observation, _, terminated, truncated, info = env.step(controller(observation))
            actions.append(info["action"])
            done = terminated or truncated
        return np.array(positions), np.array(actions)

    return run


@pytest.fixture
def noise():
    return {"dt": 0.01, "position_noise": 1e-3, "velocity_noise": 1e-2, "force_noise": 0.05}


@pytest.fixture
def authors_settings():
    """The reactive settings of the first author's public example."""
    precisions = {"position": 1.4, "velocity": 0.6, "attractor": 0.1, "attractor_velocity": 0.5}
    return {f"{name}_precision": value for name, value in precisions.items()} | {
        "belief_rate": 20,
        "action_rate": 500,
    }
