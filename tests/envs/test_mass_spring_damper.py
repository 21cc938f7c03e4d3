import copy
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

import vipc


def push(env, force, steps, seed=0):
    """Observations and true states under a constant action."""
    env.reset(seed=seed)
    results = [env.step(np.array([force], float)) for _ in range(steps)]
    return np.array([each[0] for each in results]), np.array([each[4]["state"] for each in results])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MassSpringDamper", {"position_noise": 0.01, "sensor_delay": 2}),
        ("MassSpringDamper", {"observe_reference": True, "render_mode": "rgb_array"}),
        ("LinearSystem", {"A": [[-1]], "B": [[1]], "action_limit": 1}),
        ("NonlinearSystem", {"model": vipc.NonlinearModel(lambda q, v, u: u - np.sin(q)), "action_limit": 1}),
    ],
)
def test_check_env_passes_with_only_the_warnings_about_si_units(name, arguments):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized)")
        check_env(gym.make(f"vipc/{name}-v0", **arguments).unwrapped)


@pytest.mark.parametrize("dt", [0.001, 0.25])
def test_hold_is_exact(spring, dt):
    states = push(
        spring(mass=2, stiffness=3, damping=0.4, dt=dt, initial_state=[0.5, -1]), 1.5, round(1 / dt)
    )[1]
    exact = solve_ivp(
        lambda _, x: [x[1], (1.5 - 3 * x[0] - 0.4 * x[1]) / 2], (0, 1), [0.5, -1], rtol=1e-12, atol=1e-13
    )
    np.testing.assert_allclose(states[-1], exact.y[:, -1], atol=1e-10)


def test_step_reports_one_instant_and_owns_its_duration(spring):
    env = spring(duration=3000, dt=1.0, action_limit=2, observe_reference=True)
    env.reset(seed=0)
    for step in range(1, 3001):
        observation, reward, terminated, truncated, info = env.step(np.array([9.0]))
        assert (terminated, truncated) == (False, step == 3000)
    assert info["time"] == 3000
    assert info["action"] == [2]
    np.testing.assert_allclose(observation[2:], [np.sin(3000), np.cos(3000), -np.sin(3000)])
    assert reward == pytest.approx(-abs(info["state"][0] - np.sin(3000)))


def test_delays_shift_by_whole_samples_and_are_not_told(spring):
    plain = push(spring(), 1, 20)[1]
    env = spring(sensor_delay=3, action_delay=2)
    observations, states = push(env, 1, 20)
    np.testing.assert_allclose(states[2:], plain[:-2], rtol=1e-12)
    np.testing.assert_array_equal(observations[3:], states[:-3])
    assert vipc.task_of(env).sensor_delay == 0
    assert vipc.task_of(spring(sensor_delay=3, nominal={"sensor_delay": 3})).sensor_delay == 3


def test_noise_has_its_level_follows_the_seed_and_ignores_the_action(spring):
    env = spring(position_noise=0.01, velocity_noise=0.2)
    errors = [np.subtract(*push(env, force, 5000, seed)) for force, seed in ((0, 1), (3, 1), (0, 2))]
    np.testing.assert_allclose(errors[0].std(axis=0), [0.01, 0.2], rtol=0.05)
    np.testing.assert_allclose(errors[0], errors[1], atol=1e-12)
    assert not np.allclose(errors[0], errors[2])


def test_the_controller_is_told_the_nominal_model(spring):
    model = vipc.task_of(spring(mass=2, stiffness=3, nominal={"mass": 1}, payload=4)).model
    assert (model.mass, model.stiffness) == (1, 3)


def test_payloads_come_and_go_at_their_samples(spring):
    loads = [vipc.Payload(1, start=0.2, end=0.6), vipc.Payload(2, start=0.4)]
    states = push(spring(stiffness=0, damping=0, dt=0.1, imperfections=loads), 12, 8)[1]
    np.testing.assert_allclose(
        np.diff(states[:, 1], prepend=0) / 0.1, 12 / np.array([1, 1, 2, 2, 4, 4, 3, 3])
    )


def test_friction_holds_below_its_level_and_drags_above(spring):
    env = spring(stiffness=0, damping=0, imperfections=[vipc.Friction(viscous=2, coulomb=1)])
    np.testing.assert_allclose(push(env, 0.9, 500)[1], 0, atol=1e-12)
    assert push(env, 3, 8000)[1][-1, 1] == pytest.approx((3 - 1) / 2, rel=1e-5)


def test_push_and_collision(spring):
    events = [{"kind": "push", "force": 1, "end": 0.5}, {"kind": "collision", "start": 0.7, "end": 0.9}]
    states = push(spring(stiffness=0, damping=0, dt=0.1, imperfections=events), 0, 10)[1]
    np.testing.assert_allclose(states[:, 1], [0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0.5, 0, 0, 0], atol=1e-12)
    assert states[6, 0] == states[9, 0]


def test_sensor_faults(spring):
    faults = [
        vipc.SensorBias(0.5, start=0.3, end=0.5),
        vipc.SensorFreeze("velocity", start=0.7),
        vipc.Quantization(0.01),
    ]
    observations, states = push(spring(dt=0.1, imperfections=faults), 1, 10)
    bias = [0, 0, 0.5, 0.5, 0, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(observations[:, 0], np.round(states[:, 0] + bias, 2))
    np.testing.assert_array_equal(observations[:, 1], [*states[:6, 1], *[states[5, 1]] * 4])
    errors = push(spring(imperfections=[vipc.NoiseBurst(0.1, start=1.0005)]), 0, 3000)[0][:, 0]
    assert not errors[:1000].any()
    assert errors[1000:].std() == pytest.approx(0.1, rel=0.1)


def test_picture_follows_the_mass(spring):
    def center(position):
        env = spring(render_mode="rgb_array", initial_state=[position, 0])
        env.reset()
        return np.nonzero((env.render() == (31, 119, 180)).all(axis=2))[1].mean()

    assert center(-1) < center(0) < center(0.5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])  # noqa: S301
def test_a_copy_goes_on_alike(spring, noise, clone):
    env = spring(**noise, sensor_delay=2).unwrapped
    push(env, 1, 60)
    twin = clone(env)
    for _ in range(200):
        np.testing.assert_array_equal(env.step(np.ones(1))[0], twin.step(np.ones(1))[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dt": 0}, "dt must be positive"),
        ({"mass": -1}, "mass must be positive"),
        ({"mas": 1}, "Did you mean 'mass'"),
        ({"nominal": {"stifness": 1}}, "Did you mean 'stiffness'"),
        ({"reference": "sin(x)"}, "sin"),
        ({"initial_state": [1]}, "list of 2 numbers"),
        ({"sensor_delay": 1.5}, "whole number"),
        ({"duration": 1e12}, "1,000,000,000 steps"),
        ({"position_noise": float("nan")}, "finite"),
        ({"imperfections": [{"kind": "payload"}]}, "needs a value for 'mass'"),
        ({"imperfections": [{"kind": "push", "force": 1, "start": 2, "end": 1}]}, "after its start"),
    ],
)
def test_bad_arguments_are_named(spring, arguments, message):
    with pytest.raises(vipc.VipcError, match=message):
        spring(**arguments)


@pytest.mark.parametrize("action", [np.array([np.nan]), np.ones(2), "push"])
def test_a_bad_action_changes_nothing(spring, action):
    env = spring().unwrapped
    expected = push(env, 1, 2)[0][1]
    push(env, 1, 1)
    with pytest.raises(vipc.VipcError, match="action"):
        env.step(action)
    np.testing.assert_array_equal(env.step([1])[0], expected)
