"""Margins from probing a running loop, against those of its linear form."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc.analysis import plots
from vipc.errors import DesignError

NAMES = [
    "reactive",
    "predictive",
    "predictive-feedforward",
    "unbiased",
    "planning",
    "lqg",
    "pid",
    "computed-torque",
]


def in_single_precision(env):
    return gym.wrappers.TransformObservation(env, lambda observation: observation.astype(np.float32), None)


@pytest.mark.parametrize("seed", range(16))
def test_probed_margins_equal_the_exact_ones(spring, seed):
    rng = np.random.default_rng(seed)
    troubles = [[], [vipc.Friction(0.1, 0.3), vipc.Quantization(1e-3)], [vipc.Payload(0.5, start=4)]]
    env = spring(
        dt=0.01,
        duration=8,
        mass=rng.uniform(0.7, 1.5),
        nominal={"mass": 1},
        action_delay=int(rng.integers(3)),
        position_noise=rng.choice([0, 1e-3]),
        action_limit=rng.choice([50, 1.5]),
        reference=rng.choice(["sin(2t)", "step(t - 1)", "chirp(0.1, 1, 8)"]).item(),
        imperfections=troubles[seed % 3],
    )
    controller = vipc.make_controller(NAMES[seed % len(NAMES)], env)
    exact, probed = (vipc.analyze(each, controller) for each in (env, in_single_precision(env)))
    assert (probed.stable, exact.stable, probed.poles.size) == (True, True, 0)
    assert probed.sensitivity_peak == pytest.approx(exact.sensitivity_peak, rel=0.02)
    assert probed.phase_margin == pytest.approx(exact.phase_margin, abs=1)


@pytest.mark.parametrize("weakness", [1, 5])
def test_a_resonance_that_outlasts_the_probe_has_its_full_peak(spring, weakness):
    env = spring(dt=0.01, duration=10, stiffness=400, damping=0.002 * weakness)
    gains = {"proportional_gain": weakness, "derivative_gain": 0.01 * weakness, "integral_gain": 0}
    controller = vipc.make_controller("pid", env, **gains, derivative_filter=1e4, position_filter=1e4)
    exact, probed = (vipc.analyze(each, controller) for each in (env, gym.wrappers.ClipAction(env)))
    assert probed.sensitivity_peak == pytest.approx(exact.sensitivity_peak, rel=0.01)
    assert exact.sensitivity_peak > 5


@pytest.mark.parametrize(("bits", "rough"), [(12, False), (10, False), (7, True)])
def test_a_rounded_action_is_probed_or_said_to_be_rough(spring, bits, rough):
    env, step = spring(dt=0.01, duration=10), 100 / 2**bits
    probed = vipc.analyze(gym.wrappers.TransformAction(env, lambda a: np.round(a / step) * step, None), "lqg")
    assert ("rough" in probed.note) == rough
    exact = vipc.analyze(env, "lqg").sensitivity_peak
    assert probed.sensitivity_peak == pytest.approx(exact, rel=1 if rough else 0.05)


def test_coupled_inputs_in_unlike_units():
    A, B = [[-1, 1, 0], [0, -2, 1], [1, 0, 0.5]], np.array([[1, 0], [0, 0], [0.3, 1]]) * [1e3, 1e-3]
    env = gym.make("vipc/LinearSystem-v0", A=A, B=B, dt=0.01, duration=5, sensor_delay=3)
    exact, probed = (vipc.analyze(each, "lqg") for each in (env, gym.wrappers.ClipAction(env)))
    assert probed.sensitivity_peak == pytest.approx(exact.sensitivity_peak, rel=0.01)
    assert probed.gain_margin == pytest.approx(exact.gain_margin, rel=0.01)


@pytest.mark.skipif(not find_spec("pybullet"), reason="needs PyBullet")
def test_an_arm_that_holds_a_pose():
    joints = ["panda_joint2", "panda_joint4"]
    env = gym.make("vipc/Panda-v0", joints=joints, dt=0.004, duration=2, reference=0.1, sensor_delay=2)
    exact, probed = (vipc.analyze(each, "lqg") for each in (env, gym.wrappers.ClipAction(env)))
    assert probed.sensitivity_peak == pytest.approx(exact.sensitivity_peak, rel=0.03)


def test_a_controller_without_a_linear_form_gets_margins_and_a_plot(spring):
    env = spring(dt=0.01, duration=10, action_delay=2)
    # Without adaptation, it is a PID law.
    fixed = vipc.make_controller("mrac", env, proportional_adaptation=0, integral_adaptation=0)
    report = vipc.analyze(env, fixed)
    samples = int(report.delay_margin / 0.01)
    statuses = [
        vipc.simulate(env.unwrapped.changed(action_delay=2 + more), fixed).status
        for more in (samples, samples + 1)
    ]
    assert statuses == ["ok", "diverged"]
    assert report.steady_state_mae == vipc.simulate(env, fixed).steady_state_mae
    assert len(plots.bode(report).axes) == 2
    with pytest.raises(DesignError, match="probed loop"):
        report.error_response([1])
