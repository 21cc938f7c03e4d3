from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector

import vipc
from vipc.errors import InputError

LIMITS = np.array([-1.0]), np.array([1.0])


def springs(mode="sync", **arguments):
    arguments = {"duration": 0.2, "dt": 0.01, **arguments}
    return closing(gym.make_vec("vipc/MassSpringDamper-v0", 2, vectorization_mode=mode, **arguments))


def forces(envs, steps=20):
    controller, observations, applied = vipc.make_controller("pid", envs), envs.reset(seed=0)[0], []
    for _ in range(steps):
        observations, _, terminated, truncated, info = envs.step(controller(observations))
        controller.episodes_ended(terminated | truncated)
        if (info := info.get("final_info", info))["time"].all():
            applied.append(info["action"][1])
        if envs.unwrapped.autoreset_mode == AutoresetMode.DISABLED and truncated.any():
            observations = envs.reset(options={"reset_mask": truncated})[0]
    return np.array(applied)


@pytest.fixture
def expected(spring):
    return vipc.simulate(spring(duration=0.2, dt=0.01), "pid").action


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_episode_is_the_same_in_every_autoreset_mode(mode, expected):
    with springs(vector_kwargs={"autoreset_mode": mode}) as envs:
        np.testing.assert_allclose(forces(envs, 62)[:60], np.tile(expected, (3, 1)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda envs: vector.RecordEpisodeStatistics(vector.RescaleAction(envs, *LIMITS)),
        lambda envs: vector.TransformObservation(envs, lambda rows: 1e3 * rows),
        vector.NormalizeObservation,
    ],
)
def test_vector_wrappers_are_undone(wrap, expected):
    with springs() as envs:
        np.testing.assert_allclose(forces(wrap(envs)), expected, atol=1e-3)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_copies_own_wrappers_and_lambdas_work(mode, expected):
    with springs(
        mode, reference=lambda t: np.sin(t), wrappers=[lambda env: gym.wrappers.RescaleAction(env, *LIMITS)]
    ) as envs:
        np.testing.assert_allclose(forces(envs), expected, atol=1e-3)


def test_what_cannot_be_undone_is_named():
    with springs() as envs, pytest.raises(InputError, match="The wrapper TransformObservation"):
        vipc.make_controller("pid", vector.TransformObservation(envs, np.cos))
    with (
        springs("async", wrappers=[gym.wrappers.NormalizeObservation]) as envs,
        pytest.raises(InputError, match="another process"),
    ):
        vipc.make_controller("pid", envs)


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_a_live_target_is_followed_in_this_process_and_refused_in_others():
    target = vipc.LiveTarget(0.0)
    with springs(reference=target) as envs:
        target.set(1.0)
        assert forces(envs)[0] > 0
    with springs("async", reference=target) as envs:
        with pytest.raises(InputError, match="LiveTarget"):
            vipc.make_controller("pid", envs)
        envs.reset()
        with pytest.raises(InputError, match="LiveTarget"):
            envs.step(np.zeros((2, 1)))
