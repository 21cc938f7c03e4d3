"""Arms on their model's own dynamics, and users' models as compiled code."""

import logging
import math
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import vipc

SCARA = Path(__file__).parents[2] / "envs" / "scara.urdf"
TROUBLE = [
    vipc.Payload(1.5, start=0.4),
    vipc.Friction(viscous=0.3, coulomb=0.4),
    vipc.Push(1, start=1, end=1.2),
]


@pytest.mark.parametrize("arm", ["iiwa", "panda", SCARA])
def test_compiled_physics_and_pybullet_agree(arm):
    pytest.importorskip("pybullet")
    runs = [
        vipc.simulate(vipc.make_env(arm, physics=physics, duration=2, imperfections=TROUBLE), "lqg")
        for physics in ("bullet", "compiled")
    ]
    assert runs[1].mae == pytest.approx(runs[0].mae, rel=1e-3)
    np.testing.assert_allclose(runs[1].position, runs[0].position, atol=1e-6)


def test_without_pybullet_a_urdf_runs_stops_at_its_limits_and_is_swept(monkeypatch):
    monkeypatch.setitem(sys.modules, "pybullet", None)
    env = vipc.make_env(SCARA, duration=2).unwrapped
    assert env.physics == "compiled"
    env.reset(seed=0)
    states = np.array([env.step(0.2 * env.action_limit * [1, 1, -1, 0])[0] for _ in range(env.steps)])
    assert (states[:, :4] <= env.upper + 1e-9).all()
    np.testing.assert_allclose(states[-1, :3], [*env.upper[:2], env.lower[2]], atol=1e-9)
    maes = vipc.sweep(env, "lqg", {"bandwidth": [10, 20]}).mae
    assert maes[1] == pytest.approx(vipc.simulate(env, vipc.make_controller("lqg", env, bandwidth=20)).mae)


def test_an_arm_is_tuned_on_compiled_physics_and_scored_on_its_own(monkeypatch):
    pybullet = pytest.importorskip("pybullet")
    env, steps, step = vipc.make_env(SCARA, duration=1), [], pybullet.stepSimulation
    monkeypatch.setattr(pybullet, "stepSimulation", lambda client: steps.append(step(client)))
    tuned = vipc.tune(env, "lqg", budget=60)
    assert 2000 <= len(steps) < 15_000
    assert tuned.tuning.mae == vipc.simulate(env, tuned).mae < tuned.tuning.default_mae


def two_links(q, v, torque, m, solve=vipc.solve, cos=np.cos):
    c, s = m * cos(q[1]), m * np.sin(q[1])
    coriolis = np.array([-s * v[1] * (2 * v[0] + v[1]), s * v[0] ** 2])
    return solve(
        np.array([[3 + 2 * c, 1 + c], [1 + c, 1]]), np.array([*(np.tanh(torque / 300) * 300 - coriolis)])
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (two_links, None),
        (lambda q, v, u, m: two_links(q, v, u, m, cos=math.cos), "as `math`"),
        (lambda q, v, u, m: two_links(q, v, u, m, solve=np.linalg.solve), "vipc.solve"),
        (lambda q, v, u, m: two_links(q, v, u, m if q[0] < 99 else 0), "np.where"),
    ],
)
def test_a_model_compiles_or_says_once_why_not(caplog, function, cause):
    model = vipc.NonlinearModel(function, 2, {"m": 0.5})
    with caplog.at_level(logging.WARNING):
        env = gym.make("vipc/NonlinearSystem-v0", model=model, dt=0.01, duration=0.5, action_limit=100)
        run = vipc.simulate(env, "lqg")
    assert [cause in line and "test_compiled_physics.py" in line for line in caplog.messages] == [
        True
    ] * bool(cause)
    assert env.unwrapped.is_compiled == (cause is None)
    state = np.zeros(4)
    for position, action in zip(run.position, run.action, strict=True):
        np.testing.assert_allclose(position, state[:2], atol=1e-8)
        rate = lambda _, x, u=action: [*x[2:], *two_links(x[:2], x[2:], u, 0.5)]  # noqa: E731
        state = solve_ivp(rate, (0, 0.01), state, rtol=1e-11, atol=1e-13).y[:, -1]
    assert run.steady_state_mae < 0.01
    force = model.inverse_dynamics([0.3, 1], [2, -1], [20, 30])
    np.testing.assert_allclose(two_links([0.3, 1], [2, -1], force, 0.5), [20, 30], rtol=1e-8)


def test_a_value_that_changes_in_a_gym_loop_takes_effect_at_once(caplog):
    wind = [0.0]
    model = vipc.NonlinearModel(lambda q, v, u: u + wind[0])
    env = gym.make("vipc/NonlinearSystem-v0", model=model, dt=0.1)
    env.reset(seed=0)
    speeds = []
    for wind[0] in (0.0, 1.0, 3.0):
        speeds.append(env.step(np.zeros(1))[0][1])
    np.testing.assert_allclose(speeds, [0, 0.1, 0.4])
    assert len(caplog.messages) == 1


def test_what_a_slow_model_raises_reaches_the_caller():
    def fragile(q, v, u):
        if v[0] > 0.9:
            raise KeyError("too fast")
        return u

    env = gym.make(
        "vipc/NonlinearSystem-v0", model=vipc.NonlinearModel(fragile), reference="0.1 sin(t)", dt=0.5
    )
    env.reset(seed=0)
    with pytest.raises(KeyError, match="too fast"):
        env.step(np.array([4.0]))


def bump(q):
    try:
        return math.sqrt(0.05**2 - (q[0] - 0.7) ** 2)
    except (TypeError, ValueError):
        return 0


@pytest.mark.parametrize(
    ("force", "compiles"),
    [
        (lambda q: (abs(q - 0.70) < 0.03) + (abs(q - 0.71) < 0.03), True),
        (lambda q: 1.0 * (abs(q - 0.70) < 0.03) + (abs(q - 0.71) < 0.03), True),
        (lambda q: np.round(q, 2) + np.interp(q, [0, 0.7, 0.8], [1, 3, -2]) + np.polyval([1, 2, 3], q), True),
        (bump, False),
    ],
)
def test_narrow_features_are_not_lost_in_tracing(force, compiles):
    model = vipc.NonlinearModel(lambda q, v, u: u - force(q))
    q = np.linspace(0.6003, 0.9, 50)[:, None]
    np.testing.assert_allclose(
        model.inverse_dynamics(q, 0 * q, 0 * q)[:, 0], [np.ravel(force(each))[0] for each in q], atol=1e-8
    )
    assert bool(model.dynamics.function.inlined) == compiles


@pytest.mark.parametrize(
    "function",
    [
        lambda q, v, u, k: u - k * np.linalg.norm(v) * v,
        lambda q, v, u, k: u - 0.2 / (1 + np.exp(-1000 * k * v)),
        lambda q, v, u, k: u - np.sqrt(np.maximum(q - 12 * k, 0)),
        lambda q, v, u, k: 10 * np.tanh(u / 10) - 0.1 * k * q,
        lambda q, v, u, k: np.clip(u, -10, 10) - 0.1 * k * q,
    ],
)
@pytest.mark.parametrize(("name", "reference"), [("lqg", 0.5), ("adaptive", "sin(t)")])
def test_models_whose_exact_slope_or_inverse_fails_still_track(function, name, reference):
    model = vipc.NonlinearModel(function, 1, {"k": 1})
    env = gym.make(
        "vipc/NonlinearSystem-v0", model=model, dt=0.005, duration=10, action_limit=30, reference=reference
    )
    assert vipc.simulate(env, name).steady_state_mae < 1e-3
