import control
import gymnasium as gym
import numpy as np
import osqp
import pytest
from scipy import sparse
from scipy.linalg import block_diag

import vipc

SATURATION = {"dt": 0.01, "action_limit": 3, "reference": "0.6 sin(1.8t) + 0.08 sin(5.9t)", "duration": 40}


def osqp_plan(controller, state, step):
    """The same problem with the states as unknowns, from the settings alone."""
    task, used = controller.task, controller.settings
    A, B, horizon = task.plant.A, task.plant.B, used["horizon"]
    (n, m), shift = B.shape, np.eye(horizon, k=-1)
    targets = controller.design.lookahead.targets.along(task.reference, step, horizon + 1)
    center = np.concatenate([targets[:n, 1:].T.ravel(), targets[n:, :-1].T.ravel()])
    weight = block_diag(
        *[used["path_precision"]] * (horizon - 1),
        used["goal_precision"],
        *[used["action_precision"]] * horizon,
    )
    transition = np.hstack([np.eye(horizon * n) - np.kron(shift, A), -np.kron(np.eye(horizon), B)])
    known = np.concatenate([A @ state, np.zeros((horizon - 1) * n)]) - transition @ center
    bounds, limit = np.eye(horizon * m, len(center), horizon * n), np.tile(task.action_limit, horizon)
    low, high, linear = -limit - bounds @ center, limit - bounds @ center, np.zeros(len(center))
    if "transition_precision" in used:
        precision = np.kron(np.eye(horizon), used["transition_precision"])
        weight, linear = weight + transition.T @ precision @ transition, -transition.T @ precision @ known
    else:
        bounds, low, high = np.vstack([transition, bounds]), np.append(known, low), np.append(known, high)
    solver = osqp.OSQP()
    options = {"eps_abs": 1e-11, "eps_rel": 1e-11, "max_iter": 200_000, "verbose": False}
    solver.setup(sparse.csc_matrix(np.triu(weight)), linear, sparse.csc_matrix(bounds), low, high, **options)
    return (solver.solve(raise_error=True).x + center)[horizon * n :].reshape(horizon, m)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_plans_equal_osqps(spring, seed, soft):
    rng = np.random.default_rng(seed)
    if seed < 2:
        env = spring(**SATURATION, initial_state=rng.normal(size=2) * 0.1)
    else:
        A, B = rng.normal(size=(3, 3)) - np.eye(3), rng.normal(size=(3, 2))
        env = gym.make(
            "vipc/LinearSystem-v0", A=A, B=B, dt=0.05, action_limit=[0.3, 0.6], reference="sin(3t)"
        )
    settings = {"horizon": 20, "bandwidth": 4} | ({"transition_precision": 3e3} if soft else {})
    controller, limited = vipc.make_controller("planning", env, **settings), 0
    observation, _ = env.reset(seed=0)
    for step in range(60):
        observation, *_ = env.step(controller(observation))
        plan, state = controller.beliefs["plan"], controller.beliefs["belief"]
        limited += (np.abs(plan) == controller.task.action_limit).sum()
        if step % 15 == 0:
            np.testing.assert_allclose(plan, osqp_plan(controller, state, step), atol=1e-6)
    assert limited > 5


def test_one_step_is_the_converged_predictive_controller(spring, noise):
    env = spring(**noise, duration=5, action_limit=8, initial_state=[0.1, 0])
    for settings in ({}, {"goal_precision": [4e5, 3e3], "transition_precision": [9e5, 2e3]}):
        converged = vipc.make_controller("predictive-feedforward", env, iterations=200, **settings)
        planner = vipc.make_controller("planning", env, horizon=1, **settings)
        one, other = (vipc.simulate(env, each, record=True) for each in (planner, converged))
        np.testing.assert_allclose(one.action, other.action, atol=1e-5)
        np.testing.assert_allclose(one.trace["free_energy"], other.trace["free_energy"], atol=1e-6)


def test_a_long_horizon_gives_the_lqr_gain(spring):
    env = spring(dt=0.05, reference=0)
    settings = {
        "path_precision": [3, 1],
        "goal_precision": 1e-6,
        "action_precision": 0.5,
        "transition_precision": 1e12,
    }
    gain = [-vipc.make_controller("planning", env, horizon=400, **settings)(state)[0] for state in np.eye(2)]
    plant = vipc.task_of(env).plant
    np.testing.assert_allclose([gain], control.dlqr(plant.A, plant.B, np.diag([3, 1]), 0.5)[0], rtol=1e-6)


@pytest.mark.parametrize("horizon", [1, 2, 7, 60, 500])
def test_the_default_is_stable_at_any_horizon(spring, horizon):
    env = spring(stiffness=-4, dt=0.01, duration=10, initial_state=[-0.5, -1])
    assert vipc.simulate(env, vipc.make_controller("planning", env, horizon=horizon)).steady_state_mae < 1e-5


def test_preview_halves_the_error_under_saturation(spring):
    env = spring(**SATURATION)
    rivals = [
        vipc.tune(env, name, start=10, budget=640).tuning.mae
        for name in ("lqg", "pid", "predictive-feedforward")
    ]
    for name, settings in (("planning", {}), ("adaptive", {"horizon": 50})):
        assert vipc.simulate(env, vipc.make_controller(name, env, **settings)).after(10).mae < min(rivals) / 2
