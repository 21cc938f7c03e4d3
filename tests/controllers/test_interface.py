"""What every built-in controller promises."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vipc
from vipc.controllers.registry import BUILT_IN

NAMES = [name for name in BUILT_IN if name != "generalized"]


@pytest.mark.parametrize("name", NAMES)
def test_bad_measurements_are_refused_and_leave_no_trace(spring, name):
    clean, tried = (vipc.make_controller(name, spring()) for _ in range(2))
    for step in range(70):
        for bad in (np.array([np.nan, 0]), np.array([0, np.inf]), np.zeros(3), np.zeros((2, 2)), 1.0, None):
            with pytest.raises(vipc.VipcError, match="observation"):
                tried(bad)
        np.testing.assert_array_equal(tried([0.001 * step, 1]), clean(np.array([0.001 * step, 1])))


@pytest.mark.parametrize("name", NAMES)
def test_copies_resets_and_resolved_settings_repeat_the_controller(spring, noise, name):
    env = spring(**noise, duration=3, mass=2, nominal={"mass": 1})
    controller = vipc.make_controller(name, env)
    first = vipc.simulate(env, controller)
    np.testing.assert_array_equal(vipc.simulate(env, controller).action, first.action)
    again = vipc.make_controller(name, env, **controller.settings)
    np.testing.assert_allclose(vipc.simulate(env, again).action, first.action, atol=1e-6)
    controller(np.ones(2))
    twins = copy.deepcopy(controller), pickle.loads(pickle.dumps(controller))  # noqa: S301
    for step in range(100):
        assert len({each(np.array([0.01 * step, 1]))[0] for each in (controller, *twins)}) == 1


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("reactiv", {}, "Did you mean 'reactive'"),
        ("reactive", {"taw": 1}, "Did you mean 'tau'"),
        ("reactive", {"position_precision": 0}, "position_precision must be positive"),
        ("reactive", {"tau": [1, 2]}, "tau must be one number"),
        ("predictive", {"goal_precision": -1}, "goal_precision must be positive"),
        ("predictive", {"goal_precision": [[1, 2], [2, 1]]}, "positive definite"),
        ("predictive", {"iterations": 0}, "whole number"),
        ("lqg", {"disturbance_state": "yes"}, "true or false"),
        ("planning", {"horizon": 10**6}, "from 1 to 2,000"),
        ("adaptive", {"parameters": {"mass": -1}}, "mass must start between"),
    ],
)
def test_bad_settings_are_named(spring, name, given, message):
    with pytest.raises(vipc.VipcError, match=message):
        vipc.make_controller(name, spring(), **given)


@pytest.mark.parametrize("name", ["reactive", "lqg", "planning"])
def test_a_live_target_is_followed(spring, name):
    target = vipc.LiveTarget(0.0)
    env = spring(reference=target, dt=0.005)
    controller = vipc.make_controller(name, env)
    observation, _ = env.reset(seed=0)
    for step in range(1600):
        if step == 100:
            target.set(0.3)
        observation, *_, info = env.step(controller(observation))
    assert info["reference"] == [0.3]
    assert observation[0] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_reset_each_copy(spring, noise, mode):
    vipc.sweep(spring(duration=1), "reactive", {"tau": np.linspace(0.5, 1, 200)})  # threads, then a fork
    envs = gym.make_vec("vipc/MassSpringDamper-v0", 2, mode, duration=0.5, initial_state=[0.2, 0], dt=0.01)
    controller, restarting, states = vipc.make_controller("lqg", envs), np.zeros(2, bool), []
    observations, _ = envs.reset(seed=0)
    for _ in range(101):
        states.append(observations[1, 0])
        observations, _, terminated, truncated, _ = envs.step(controller(observations))
        controller.reset(restarting)
        restarting = terminated | truncated
    envs.close()
    expected = vipc.simulate(spring(duration=0.5, initial_state=[0.2, 0], dt=0.01), "lqg").position[:, 0]
    np.testing.assert_allclose([states[:50], states[51:]], [expected, expected], atol=1e-12)


def logarithmic(low, high):
    return st.floats(np.log10(low), np.log10(high)).map(lambda exponent: 10**exponent)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(BUILT_IN)),
    st.fixed_dictionaries(
        {
            "mass": logarithmic(1e-3, 1e3),
            "stiffness": st.floats(-5, 500),
            "damping": st.floats(-0.5, 50),
            "dt": logarithmic(1e-4, 0.1),
            "action_limit": logarithmic(0.1, 1e5),
            "position_noise": st.sampled_from([0, 1e-6, 1e-2]),
            "velocity_noise": st.sampled_from([0, 1e-3, 1]),
            "sensor_delay": st.integers(0, 5),
            "payload": st.sampled_from([0, 3]),
            "reference": st.sampled_from(
                ["0", "sin(3t) + 2", "step(t - 0.02)", "chirp(0.1, 5, 3)", "100 sin(40t)"]
            ),
        }
    ),
)
def test_any_plant_gives_a_repeatable_result_within_limits(name, arguments):
    env = gym.make("vipc/MassSpringDamper-v0", duration=400 * arguments["dt"], **arguments)
    # The defaults of some controllers are made for plants that do not run away by themselves.
    if name in ("generalized", "pid", "unbiased", "mrac"):
        passive = {key: abs(arguments[key]) + 1 for key in ("stiffness", "damping")}
        env = env.unwrapped.changed(**passive)
    controller = vipc.make_controller(name, env)
    run, again = (vipc.simulate(env, controller, 3) for _ in range(2))
    assert np.isfinite(run.mae) == (run.status == "ok")
    np.testing.assert_array_equal(run.action, again.action)
    controller.reset()
    for size in (1e-3, 1, 1e9, 1e300, 0):
        assert abs(controller(np.array([size, -size]))[0]) <= arguments["action_limit"]
