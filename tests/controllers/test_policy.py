import gymnasium as gym
import numpy as np

import vipc

PLANT = {"duration": 1, "dt": 0.01, "position_noise": 1e-3}


class Recurrent:
    """Has the `predict` of Stable-Baselines3, and was trained with the reference in its observation."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        assert episode_start[0] == (state is None)
        position, velocity, target, target_velocity, _ = observation
        total = (state or 0) + target - position
        return np.float32([50 * (target - position) + 10 * (target_velocity - velocity) + total]), total


def test_a_policy_sees_the_reference_whether_or_not_the_environment_shows_it():
    shown, hidden = (
        vipc.make_env("mass-spring-damper", observe_reference=each, **PLANT) for each in (True, False)
    )
    run = vipc.simulate(shown, Recurrent())
    assert run.mae < 0.05
    np.testing.assert_allclose(vipc.simulate(hidden, Recurrent()).action, run.action, atol=1e-6)


def test_a_policy_is_a_row_like_any_other():
    class Plain:
        def predict(self, observation):
            return -observation[:1]

    cases = vipc.cross(controllers=[Recurrent(), lambda task: Recurrent(), Plain()], settings=PLANT)
    rows = vipc.Experiment(cases, seeds=2).run().rows
    assert [row["status"] for row in rows] == ["ok"] * 3
    assert rows[0]["mae"] == rows[1]["mae"] < rows[2]["mae"]
    assert vipc.check_controller(Recurrent(), steps=20) is None
