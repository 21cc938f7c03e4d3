"""A dense plant of 100 states, beside the same algebra in NumPy."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from timing import Row, least

import vipc

STATES, INPUTS, OUTPUTS, STEPS = 100, 4, 20, 2000


def dense_env() -> Any:
    rng = np.random.default_rng(0)
    A = rng.normal(size=(STATES, STATES)) / STATES**0.5 - 1.5 * np.eye(STATES)
    B, C = rng.normal(size=(STATES, INPUTS)), rng.normal(size=(OUTPUTS, STATES))
    return gym.make("vipc/LinearSystem-v0", A=A, B=B, C=C, dt=0.01, duration=STEPS / 100, action_limit=1e3)


def numpy_loop(controller: Any) -> Any:
    """Plant, filter and law, with every gain worked out beforehand and no limit to look after."""
    law, plant = controller.design.law, controller.task.plant
    A, B, C, L = plant.A, plant.B, plant.C, law.filter.gain
    signals = controller.design.inputs(0, STEPS)
    target, feedforward = (np.ascontiguousarray(signals[name]) for name in ("target", "feedforward"))

    def regulate(step: int, belief: Any) -> Any:
        return feedforward[step] + law.gain @ (target[step] - belief)

    def plan(step: int, belief: Any) -> Any:
        goal, prior = target[step + 1 : step + H + 1], feedforward[step : step + H]
        goal_pull, prior_pull, offsets = goal @ Q, prior @ R, np.empty((H, INPUTS))
        slope = -final @ goal[-1]
        for k in range(H - 1, -1, -1):
            offsets[k] = offset = tables.inverse[k] @ (prior_pull[k] - slope @ B)
            slope = slope @ A + offset @ tables.coupling[k] - goal_pull[k - 1]
        for k in range(H):
            offsets[k] -= tables.gain[k] @ belief
            belief = A @ belief + B @ offsets[k]
        return offsets[0]

    if hasattr(law, "horizon"):
        controller(np.zeros(OUTPUTS))
        tables, (_, _, Q, final, R, _, H) = controller.state.unpacked().plan, law.horizon

    def run() -> Any:
        state, prior, actions = np.zeros(STATES), np.zeros(STATES), np.empty((STEPS, INPUTS))
        decide = plan if hasattr(law, "horizon") else regulate
        for step in range(STEPS):
            belief = prior + L @ (C @ state - C @ prior)
            actions[step] = action = decide(step, belief)
            pushed = B @ action
            state, prior = A @ state + pushed, A @ belief + pushed
        return actions

    return run


def row(name: str) -> Row:
    pairs = [(env, vipc.make_controller(name, env)) for env in (dense_env() for _ in range(5))]
    env, controller = pairs.pop()
    peer = numpy_loop(vipc.make_controller(name, env))
    actions = vipc.simulate(env, controller).action
    assert np.allclose(peer(), actions, atol=1e-6 * np.abs(actions).max())
    ours, theirs = least(lambda: vipc.simulate(*pairs.pop()), peer, repeats=3)
    return f"100 dense states under `{name}`, new, per step", ours / STEPS, "NumPy", theirs / STEPS, "faster"


def rows() -> Iterator[Row]:
    yield from map(row, ("lqg", "planning"))
