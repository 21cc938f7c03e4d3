from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import vipc

pybullet_data = pytest.importorskip("pybullet_data")
ARMS = {
    "panda": {"id": "vipc/Panda-v0"},
    "iiwa": {"id": "vipc/Iiwa-v0"},
    "xarm": {
        "id": "vipc/Manipulator-v0",
        "urdf": Path(pybullet_data.getDataPath(), "xarm", "xarm6_robot.urdf"),
    },
}


@pytest.mark.parametrize("arm", ARMS)
def test_defaults_keep_the_papers_order(arm):
    env = gym.make(**ARMS[arm], reference="0.3 sin(t)", duration=8)
    reactive, predictive, feedforward, lqg = (
        vipc.simulate(env, name) for name in ("reactive", "predictive", "predictive-feedforward", "lqg")
    )
    assert reactive.steady_state_mae == pytest.approx(0.3 * 2 / np.pi / np.sqrt(2), rel=0.1)
    assert predictive.mae < reactive.mae / 10
    assert feedforward.mae < min(1e-4, predictive.mae)
    assert lqg.mae < 1e-4


@pytest.mark.parametrize("dt", [1 / 240, 1 / 100])
@pytest.mark.parametrize("arm", ["panda", "iiwa"])
def test_every_controller_works_at_slower_rates(arm, dt):
    env = gym.make(**ARMS[arm], dt=dt, duration=4)
    bounds = {"reactive": 0.17, "mrac": 0.1, "pid": 0.05, "unbiased": 0.05}
    for name in (
        *bounds,
        "predictive",
        "predictive-feedforward",
        "lqg",
        "computed-torque",
        "self-tuning",
        "adaptive",
        "planning",
    ):
        assert vipc.simulate(env, name).mae < bounds.get(name, 3e-3), name


@pytest.mark.parametrize("arm", ["panda", "iiwa"])
def test_a_payload_is_learned(arm):
    noise = {
        "position_noise": 1e-4,
        "velocity_noise": 1e-2,
        "reference": "0.3 sin(t) + 0.1 sin(2.7t)",
        "duration": 9,
    }
    env = gym.make(**ARMS[arm], **noise, imperfections=[vipc.Payload(2, start=2)])
    told = gym.make(**ARMS[arm], **noise, payload=2, nominal={"payload": 2})
    controller = vipc.make_controller("adaptive", env)
    assert vipc.simulate(env, controller).after(6).mae < 2 * vipc.simulate(told, "lqg").after(6).mae
    assert controller.learned["parameters"]["payload"] == pytest.approx(2, rel=0.03)


def test_an_unstable_setting_is_named_although_joint_stops_bound_it():
    env = gym.make(**ARMS["iiwa"], sensor_delay=15)
    run = vipc.simulate(env, "lqg")
    assert run.status == "diverged"
    assert np.isnan(run.position[-1]).all()
    assert not vipc.analyze(env, "lqg").stable


def test_the_local_analysis_predicts_the_error():
    env = gym.make(**ARMS["panda"], payload=0.5, duration=14)
    for name in ("reactive", "pid"):
        report = vipc.analyze(env, name)
        assert report.local
        assert report.steady_state_mae == pytest.approx(vipc.simulate(env, name).steady_state_mae, rel=0.05)


def test_plans_respect_torque_limits_and_gain_by_it():
    limits = [6.81, 5.74, 3.63, 1.55, 300, 300, 300]
    arguments = {
        "reference": "0.15 sin(1.8t) + 0.08 sin(5.9t)",
        "dt": 0.008,
        "duration": 5,
        "gravity_compensation": True,
    }
    env = gym.make(**ARMS["iiwa"], **arguments, action_limit=limits)
    run = vipc.simulate(env, vipc.make_controller("planning", env, horizon=25), record=True)
    assert (np.abs(run.trace["beliefs"]["plan"]) <= np.array(limits) + 1e-9).all()
    assert run.saturation > 0.1
    assert run.after(3).mae < vipc.simulate(env, "lqg").after(3).mae / 2


@pytest.mark.parametrize("name", ["pid", "unbiased", "mrac"])
def test_joint_wise_defaults_stand_two_samples_of_delay(name):
    assert vipc.simulate(gym.make(**ARMS["panda"], sensor_delay=2, duration=3), name).mae < 5e-3


@pytest.mark.parametrize(
    ("arm", "arguments"),
    [
        (
            "panda",
            {"mass_scale": 1.3, "nominal": {"mass_scale": 1}, "position_noise": 1e-4, "velocity_noise": 1e-2},
        ),
        ("iiwa", {"position_noise": 1e-3, "velocity_noise": 0.1}),
    ],
)
def test_a_misfit_or_heavy_noise_does_not_teach_an_unstable_damping(arm, arguments):
    env = gym.make(
        **ARMS[arm], **arguments, dt=0.004, duration=5, reference="0.3 sin(1.05t) + 0.1 sin(2.835t)"
    )
    assert max(vipc.simulate(env, "adaptive", seed).after(3).mae for seed in range(4)) < 2e-3


def test_the_default_filter_keeps_the_input_margin_of_a_coupled_arm():
    env = gym.make(
        **ARMS["iiwa"], position_noise=1e-4, velocity_noise=1e-2, payload=2, nominal={"payload": 2}
    )
    assert vipc.analyze(env, "lqg").sensitivity_peak < 2


def test_a_long_chain_loads_whole_and_moves_as_its_model(tmp_path):
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    parts = [
        f'<link name="l{i + 1}"><inertial><mass value="0.3"/>{inertia}</inertial></link>'
        f'<joint name="j{i}" type="continuous"><parent link="l{i}"/><child link="l{i + 1}"/>'
        f'<origin xyz="0 0 -0.1"/><axis xyz="{i % 2} {1 - i % 2} 0"/></joint>'
        for i in range(30)
    ]
    (tmp_path / "chain.urdf").write_text(f'<robot name="chain"><link name="l0"/>{"".join(parts)}</robot>')
    env = gym.make("vipc/Manipulator-v0", urdf=tmp_path / "chain.urdf", duration=1)
    start, wanted = env.reset(seed=0)[0], np.linspace(-1, 1, 30)
    torque = vipc.task_of(env).model.inverse_dynamics(start[:30], start[30:], wanted)
    np.testing.assert_allclose(env.step(torque)[0][30:] / 0.001, wanted, atol=1e-6)
