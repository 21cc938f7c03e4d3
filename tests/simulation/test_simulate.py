import subprocess
import sys
import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc.controllers.registry import BUILT_IN
from vipc.errors import DesignError
from vipc.simulation.lanes import IN_LANES

EVERYTHING = [
    vipc.Payload(0.5, start=3),
    vipc.Friction(0.1, 0.05),
    vipc.Push(0.3, start=1, end=2),
    vipc.Collision(start=5, end=5.2),
    vipc.SensorBias(0.01, start=4),
    vipc.NoiseBurst(0.01, start=6, end=7),
    vipc.SensorFreeze(start=8, end=8.05),
    vipc.Quantization(1e-4),
]


class Foreign:
    """Hides a controller, so that it counts as a user's own."""

    def __init__(self, controller):
        self.reset, self._controller = controller.reset, controller

    def __call__(self, observation):
        return self._controller(observation)


@pytest.mark.parametrize("imperfections", [[], EVERYTHING], ids=["noise", "everything"])
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "generalized"])
def test_gym_loop_simulate_and_sweep_are_one_run(spring, noise, gym_loop, name, imperfections):
    env = spring(
        **noise,
        duration=45,
        action_limit=2,
        initial_state=[-0.5, -1],
        sensor_delay=1,
        action_delay=1,
        imperfections=imperfections,
    )
    setting, values = ("tau", [0.7, 1.0]) if name == "reactive" else ("bandwidth", [2.0, 3.0])
    controller = vipc.make_controller(name, env, **{setting: values[1]})
    positions, actions = gym_loop(env, controller, seed=7)
    for run in (
        vipc.simulate(env, each, 7, record=record)
        for each, record in ((controller, False), (controller, True), (Foreign(controller), False))
    ):
        np.testing.assert_allclose(run.position, positions, atol=1e-9)
        np.testing.assert_allclose(run.action, actions, atol=1e-8)
    run = vipc.simulate(env, controller, 7).after(2)
    assert np.abs(actions).max() == 2
    grid = vipc.sweep(env, name, {setting: values}, seed=7, metrics=IN_LANES, start=2)
    for metric in IN_LANES:
        expected = vipc.effort(env, run) if metric == "effort" else getattr(run, metric)
        assert getattr(grid, metric)[1] == pytest.approx(expected, rel=1e-7), metric


def test_a_sweep_has_one_axis_per_key_of_any_kind(spring):
    env = spring(duration=5)
    grid = {"tau": np.geomspace(0.001, 2, 70), "reference_velocity": [False, True], "iterations": [1, 3, 2]}
    found = vipc.sweep(env, "reactive", grid)
    assert found.mae.shape == found.status.shape == (70, 2, 3)
    assert set(found.status.flat) == {"ok", "diverged"}
    for place in ((0, 0, 0), (40, 1, 1), (69, 0, 2)):
        settings = {key: values[index] for (key, values), index in zip(grid.items(), place, strict=True)}
        assert found.mae[place] == pytest.approx(
            vipc.simulate(env, vipc.make_controller("reactive", env, **settings)).mae
        )
    assert vipc.simulate(env, vipc.make_controller("reactive", env, **found.best)).mae == pytest.approx(
        found.mae.min()
    )


def test_a_users_factory_can_be_swept(spring):
    def factory(task, bandwidth=1.0):
        return Foreign(vipc.make_controller("lqg", task, bandwidth=bandwidth))

    env, grid = spring(duration=1), {"bandwidth": [3, 9]}
    np.testing.assert_allclose(vipc.sweep(env, factory, grid).mae, vipc.sweep(env, "lqg", grid).mae)


def test_a_sweeps_memory_does_not_grow_with_duration(spring):
    peaks = []
    for duration in (300, 300, 3000):
        env = spring(duration=duration, position_noise=1e-3)
        tracemalloc.start()
        vipc.sweep(env, "lqg", {"bandwidth": [5, 10]})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "grid must map"),
        ({"tau": 1}, "list of one or more"),
        ({"tau": [1, -1]}, "tau must be positive"),
        ({"taw": [1]}, "Did you mean"),
        ({"tau": range(1, 2000), "belief_rate": range(1, 2000)}, "the limit is"),
    ],
)
def test_a_bad_grid_is_refused(spring, grid, message):
    with pytest.raises(vipc.VipcError, match=message):
        vipc.sweep(spring(), "reactive", grid)


def test_a_wrapper_is_never_bypassed(spring):
    env = spring(duration=2)
    limp = gym.wrappers.TransformAction(env, lambda action: 0 * action, None)
    assert not vipc.simulate(limp, vipc.make_controller("lqg", limp)).position.any()
    assert vipc.sweep(limp, "lqg", {"bandwidth": [5]}).mae[0] > 0.5
    assert len(vipc.simulate(gym.wrappers.TimeLimit(env, 50), "lqg").time) == 50


def test_a_controller_keeps_its_task_on_another_plant(spring):
    controller = vipc.make_controller("lqg", spring())
    assert (
        vipc.simulate(spring(mass=2), controller).mae
        == vipc.simulate(spring(mass=2, nominal={"mass": 1}), "lqg").mae
    )
    with pytest.raises(vipc.VipcError, match="was made for"):
        vipc.simulate(spring(dt=0.01), controller)


@pytest.mark.parametrize("hide", [lambda controller: controller, Foreign], ids=["built-in", "own"])
@pytest.mark.parametrize("pull", [2.85, 8], ids=["grows slowly", "bounded by the limit"])
def test_an_unstable_run_is_never_a_number(spring, authors_settings, hide, pull):
    env = spring()
    run = vipc.simulate(env, hide(vipc.make_controller("reactive", env, **authors_settings, tau=1 / pull)))
    assert run.status == "diverged"
    assert set(run.metrics().values()) == {np.inf}


def test_a_plant_that_escapes_its_actuator_has_diverged(spring):
    env = spring(stiffness=-0.05, action_limit=0.01, initial_state=[1, 0], reference=0)
    assert (
        vipc.simulate(env, "lqg").status == vipc.sweep(env, "lqg", {"bandwidth": [1]}).status[0] == "diverged"
    )


def test_a_controller_that_returns_nan_has_diverged(spring):
    broken = Foreign(vipc.make_controller("lqg", spring()))
    broken._controller = lambda observation: np.array([np.nan])
    assert vipc.simulate(spring(), broken).status == "diverged"


@pytest.mark.parametrize(
    "arguments",
    [
        {"action_limit": 0.5, "reference": "sin(3t)"},
        {"reference": "chirp(0.1, 5, 30)"},
        {"reference": "step(t - 25)"},
        {"reference": "sin(0.02t)", "mass": 2, "nominal": {"mass": 1}},
        {"imperfections": [vipc.NoiseBurst(0.1, start=20)]},
        {"imperfections": [vipc.Collision(start=20)]},
        {"reference": 0, "force_noise": 1, "position_noise": 0.01},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["reactive", "lqg"])
def test_hard_but_stable_runs_are_not_divergence(spring, name, arguments):
    env = spring(dt=0.005, **arguments)
    assert vipc.simulate(env, Foreign(vipc.make_controller(name, env))).status == "ok"


def test_metrics_match_closed_forms(spring):
    class Constant:
        def reset(self):
            pass

        def __call__(self, observation):
            return [9.0]

    run = vipc.simulate(spring(damping=0.6, action_limit=1, reference=1), Constant())
    assert run.overshoot == pytest.approx(np.exp(-np.pi * 0.3 / np.sqrt(1 - 0.09)), rel=1e-5)
    assert run.settling_time == pytest.approx(11.23, abs=0.01)
    assert (run.saturation, run.action_rms, run.action_peak, run.max_error) == (1, 1, 1, 1)
    assert np.isnan(run.lag)
    run = vipc.simulate(spring(stiffness=1e12, damping=1e6, duration=20 * np.pi), Constant())
    assert (run.mae, run.steady_state_mae, run.rmse) == pytest.approx(
        (2 / np.pi, 2 / np.pi, 0.5**0.5), rel=1e-4
    )
    assert np.isnan(run.overshoot)


def test_effort_is_the_settled_excess_over_what_the_true_plant_needs(spring):
    env = spring(mass=3, reference="sin(2t)", imperfections=[vipc.Push(1)], duration=10 * np.pi)
    run = vipc.simulate(env, "lqg")
    time, action = run.time[len(run.time) // 2 :], run.action[len(run.time) // 2 :, 0]
    need = -11 * np.sin(2 * time + 0.001) + 0.2 * np.cos(2 * time + 0.001) - 1
    noisy = replace(run, action=run.action + 0.3 * (-1) ** np.arange(len(run.time))[:, None])
    assert np.abs(action - need).max() < 1e-3
    assert vipc.effort(env, noisy) == pytest.approx(0.3 / np.sqrt(np.square(need).mean()) / 0.2, rel=1e-4)


@pytest.mark.parametrize(
    "reference", ["step(t - 0.5)", "step(t - 20)", "step(t - 29.9)", lambda t: float(t % 10 < 5)]
)
def test_effort_leaves_out_the_response_to_each_step(spring, reference):
    env = spring(reference=reference)
    run = vipc.simulate(env, "lqg")
    assert run.action_peak == 50
    assert vipc.effort(env, run) < 1e-6
    assert vipc.effort(env, vipc.simulate(env, "predictive-feedforward")) < 1e-6  # it acts before the step
    assert vipc.sweep(env, "lqg", {"damping_ratio": [1]}, metrics="effort").effort[0] < 1e-6


def test_a_grid_point_without_a_design_costs_only_its_own_cell(spring):
    for name in ("lqg", "planning"):  # in lanes, and singly
        found = vipc.sweep(spring(duration=1), name, {"bandwidth": [10, 1e300, 20]})
        assert found.status.tolist() == ["ok", "unsuitable", "ok"]
        assert found.mae[1] == np.inf
        assert found.best == {"bandwidth": 20}
    with pytest.raises(DesignError, match="needs a mechanical plant"):
        vipc.sweep(gym.make("vipc/LinearSystem-v0", A=-1, B=1), "reactive", {"tau": [1, 2]})


def test_import_is_light_and_a_second_process_compiles_nothing(spring):
    vipc.simulate(spring(duration=1), "lqg")
    code = (
        "import sys, vipc, gymnasium\n"
        "assert not {'casadi', 'llvmlite', 'pybullet', 'matplotlib', 'pandas'} & set(sys.modules)\n"
        "vipc.simulate(gymnasium.make('vipc/MassSpringDamper-v0'), 'reactive')"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""


class PD:
    def __init__(self, stiffness, damping):
        self.gains, self.time = np.array([stiffness, damping]), 0.0

    def reset(self):
        self.time = 0.0

    def __call__(self, observation):
        self.time += 0.001
        return [self.gains @ ([np.sin(self.time), np.cos(self.time)] - observation)]


@pytest.mark.parametrize("gains", [(-100, 1), (4, -0.2)], ids=["stuck at one limit", "slowly growing"])
def test_a_users_unstable_law_has_diverged(spring, gains):
    assert vipc.simulate(spring(), PD(*gains)).status == "diverged"


def test_a_harmless_wrapper_hides_neither_poles_nor_the_time_step(spring):
    env = gym.wrappers.RecordEpisodeStatistics(spring(max_episode_steps=1000))
    assert "pole" in vipc.simulate(env, vipc.make_controller("reactive", env, tau=1 / 12, time_unit=1)).reason
    with pytest.raises(vipc.VipcError, match="was made for"):
        vipc.simulate(gym.wrappers.ClipAction(spring(dt=0.01)), vipc.make_controller("lqg", env))


@pytest.mark.parametrize(
    "arguments",
    [
        {"imperfections": [vipc.SensorBias(0.1, start=3)], "duration": 5},
        {"imperfections": [vipc.Push(30, start=3)], "duration": 5},
        {"initial_state": [0, 1], "action_limit": 0.5, "stiffness": 0, "duration": 1},
    ],
    ids=["bias", "push", "braking"],
)
@pytest.mark.parametrize("hide", [lambda controller: controller, Foreign], ids=["built-in", "own"])
def test_settling_at_a_set_point_is_not_divergence(spring, arguments, hide):
    env = spring(reference=0, **arguments)
    assert [
        vipc.simulate(env, hide(vipc.make_controller(name, env))).status for name in ("reactive", "lqg")
    ] == ["ok"] * 2


def test_varying_a_controllers_settings_keeps_its_task(spring):
    controller, light = vipc.make_controller("lqg", spring(), bandwidth=70), spring(mass=0.02, duration=5)
    assert vipc.sweep(light, controller, {"bandwidth": [70]}).status[0] == "diverged"
    assert vipc.stable_range(light, controller, "bandwidth")[1] < 70
    assert vipc.tune(light, controller, budget=40, max_effort=np.inf).task is controller.task


def test_a_run_shares_no_array_with_its_environment(spring):
    env = spring(duration=1)
    vipc.simulate(env, "pid").action_limit[:] = 1
    assert vipc.simulate(env, "pid").action_peak == 50
