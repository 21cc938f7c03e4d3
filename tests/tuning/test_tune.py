from functools import partial

import control
import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc.errors import DesignError


@pytest.mark.parametrize(("reference", "paper"), [("sin(0.3t)", 0.175), ("sin(t)", 0.452)])
def test_tuned_reactive_is_ten_times_below_the_paper_within_the_limits(spring, reference, paper):
    env = spring(reference=reference)
    controller = vipc.tune(env, "reactive")
    run = vipc.simulate(env, controller)
    assert run.mae == pytest.approx(controller.tuning.mae)
    assert max(run.mae, controller.tuning.held_out_mae) < paper / 10
    assert vipc.analyze(env, controller).sensitivity_peak < 2.002
    assert vipc.effort(env, run) <= 1 + 1e-9
    assert not controller.settings["reference_velocity"]


@pytest.mark.parametrize("seed", range(12))
def test_random_plants_get_a_stable_controller_no_worse_than_a_fair_default(spring, seed):
    rng = np.random.default_rng(seed)
    mass, stiffness, damping = np.exp(rng.uniform(-2.3, 2.3, 3)) * [1, 1, 0.2]
    env = spring(
        mass=mass, stiffness=stiffness, damping=damping, dt=0.005, position_noise=1e-4, sensor_delay=seed % 3
    )
    name = ["reactive", "predictive", "lqg", "pid"][seed % 4]
    default = vipc.simulate(env, name)
    # The limits are widened as far as it takes for the default to meet them.
    peak, effort = (
        max(2, 1.01 * vipc.analyze(env, name).sensitivity_peak),
        max(1, 1.01 * vipc.effort(env, default)),
    )
    controller = vipc.tune(env, name, budget=100, max_sensitivity=peak, max_effort=effort)
    assert controller.tuning.within_limits
    assert vipc.analyze(env, controller).sensitivity_peak < 1.01 * peak
    assert vipc.simulate(env, controller).mae <= default.mae * (1 + 1e-9) < np.inf


def test_a_start_up_does_not_count_against_a_good_default(spring):
    env = spring(reference="0.5 sin(1.2566t)", mass=6, stiffness=0, damping=1.5)
    default = vipc.simulate(env, "lqg")
    assert default.saturation > 0
    assert vipc.effort(env, default) < 1e-3
    assert vipc.tune(env, "lqg", budget=200).tuning.mae <= default.mae


class PD:
    ranges = {"stiffness": (1, 1e5), "damping": (0.1, 1e3)}  # noqa: RUF012

    def __init__(self, task, stiffness=100.0, damping=20.0):
        self.gains, self.dt = (stiffness, damping), task.dt

    def reset(self):
        self.time = 0.0

    def __call__(self, observation):
        errors = np.sin(self.time) - observation[0], np.cos(self.time) - observation[1]
        self.time += self.dt
        return [self.gains[0] * errors[0] + self.gains[1] * errors[1]]


@pytest.mark.parametrize("wrapped", [False, True], ids=["plug-in", "wrapped built-in"])
def test_a_loop_without_a_linear_form_is_held_to_the_margin(spring, wrapped):
    env = spring(dt=0.01, duration=6, mass=2, nominal={"mass": 1}, action_delay=2)
    if wrapped:
        tuned = vipc.tune(gym.wrappers.ClipAction(env), "lqg", budget=25, start=3)
        peak = vipc.analyze(env, tuned).sensitivity_peak
    else:
        tuned = vipc.tune(env, PD, budget=50, start=3)
        loop = control.c2d(control.ss([[0, 1], [-0.5, -0.05]], [[0], [0.5]], [tuned.gains], 0), 0.01)
        z = np.exp(0.01j * np.geomspace(0.1, 314, 2000))
        peak = (1 / abs(1 + loop(z) / z**2)).max()
    assert tuned.tuning.within_limits
    assert tuned.tuning.mae < tuned.tuning.default_mae
    assert tuned.tuning.sensitivity_peak == pytest.approx(peak, rel=0.01)
    assert peak < 2.02


def test_a_margin_that_cannot_be_probed_is_not_met(spring):
    class Restless(PD):
        def __call__(self, observation):
            return np.add(super().__call__(observation), 1e-3 * np.random.default_rng().normal())

    with pytest.warns(UserWarning, match="unknown height"):
        tuned = vipc.tune(spring(dt=0.01, duration=2), Restless, budget=2)
    assert not tuned.tuning.within_limits


def test_tuning_keeps_the_unit_of_time_that_its_start_had(spring):
    env = spring(dt=1e-5, duration=0.1, reference="sin(100t)", mass=1e-4, damping=1e-3)
    tuned = vipc.tune(env, "reactive", budget=40, tau=0.01)
    assert tuned.settings["time_unit"] == 0.01
    assert tuned.tuning.mae < tuned.tuning.default_mae


def test_tuned_predictive_matches_tuned_lqg(spring, noise):
    env = spring(**noise, duration=60)
    predictive, lqg = (vipc.tune(env, name, start=10).tuning for name in ("predictive-feedforward", "lqg"))
    assert predictive.within_limits
    assert predictive.held_out_mae < 1.1 * lqg.held_out_mae


def test_the_seed_the_budget_and_fixed_settings_hold(spring, tmp_path):
    env, calls = spring(reference="sin(0.3t)"), []
    first = vipc.tune(env, "pid", 3, budget=50, integral_gain=0, progress=lambda *state: calls.append(state))
    assert first.given == vipc.tune(env, "pid", 3, budget=50, integral_gain=0).given
    assert first.given != vipc.tune(env, "pid", 4, budget=50, integral_gain=0).given
    assert first.settings["integral_gain"] == 0
    assert calls[-1][:2] == (50, 50)
    vipc.save_controller(first, tmp_path / "pid.toml")
    assert vipc.simulate(env, tmp_path / "pid.toml").mae == vipc.simulate(env, first).mae


def test_a_users_controller_is_tuned_within_its_ranges(spring):
    class Proportional:
        ranges = {"gain": (1, 50)}  # noqa: RUF012

        def __init__(self, task, gain=2.0):
            self.gain = gain

        def reset(self):
            pass

        def __call__(self, observation):
            return self.gain * (1 - observation[:1]) - 10 * observation[1:]

    controller = vipc.tune(spring(reference=1, dt=0.02, duration=10), Proportional, budget=30, start=5)
    assert 10 < controller.gain <= 50
    assert controller.tuning.mae < controller.tuning.default_mae / 5


def test_limits_that_cannot_be_met_are_reported(spring):
    env = spring(stiffness=-100, dt=0.01, action_delay=8, action_limit=1e4, reference=0, force_noise=0.1)
    with pytest.warns(UserWarning, match="No setting of lqg met the limits"):
        controller = vipc.tune(
            spring(stiffness=-100, dt=0.01, action_delay=4, action_limit=1e4),
            "lqg",
            budget=200,
            max_sensitivity=1.1,
        )
    assert not controller.tuning.within_limits
    with pytest.raises(DesignError, match="is stable"):
        vipc.tune(env.unwrapped.changed(action_delay=40), "lqg", budget=30)


def test_ctrl_c_keeps_the_best_so_far(spring):
    def interrupt(done, budget, best):
        if done > 100:
            raise KeyboardInterrupt

    env = spring()
    controller = vipc.tune(env, "reactive", progress=interrupt)
    assert controller.tuning.interrupted
    assert vipc.simulate(env, controller).mae == pytest.approx(controller.tuning.mae)
    assert controller.tuning.mae < controller.tuning.default_mae


def test_the_margin_holds_under_a_time_limit(spring):
    env = spring(duration=6, dt=0.01, sensor_delay=2, max_episode_steps=600)
    controller = vipc.tune(env, "reactive", budget=60, start=3, max_effort=np.inf)
    assert vipc.analyze(env, controller).sensitivity_peak < 2.01


def test_whole_required_and_pinned_settings_of_a_plug_in(spring):
    def factory(task, bandwidth, iterations=2, ratio=1.0):
        return vipc.make_controller(
            "predictive", task, bandwidth=bandwidth, iterations=iterations, damping_ratio=ratio
        )

    factory.ranges = {"bandwidth": (1, 30), "iterations": (1, 5), "ratio": (0.8, 2)}
    controller = vipc.tune(
        spring(dt=0.01, duration=2), partial(factory, ratio=1.5), budget=20, max_effort=np.inf
    )
    assert controller.settings["damping_ratio"] == 1.5
    assert controller.settings["bandwidth"] > 30**0.5
