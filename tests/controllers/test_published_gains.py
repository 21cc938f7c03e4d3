import numpy as np
import pytest

import vipc


def test_reactive_takes_an_action_rate_as_printed(spring, authors_settings):
    """The paper's Euler steps, on a plant whose mass the published gain already allows for."""
    controller = vipc.make_controller(
        "reactive", spring(mass=7, reference=1), **authors_settings, scale_by_mass=False
    )
    m, m1, m2, action = 0.2, -0.1, 0.0, 0.0
    for o, o1 in np.vstack([[m, m1], np.random.default_rng(0).normal(0, 0.1, (50, 2))]):
        e_o, e_o1, e_m, e_m1 = 1.4 * (o - m), 0.6 * (o1 - m1), 0.1 * (m1 - (1 - m)), 0.5 * (m2 + m1)
        action -= 0.001 * 500 * (e_o + e_o1)
        assert controller(np.array([o, o1]))[0] == pytest.approx(action)
        rates = m1 - 20 * (e_m - e_o), m2 - 20 * (e_m + e_m1 - e_o1), -20 * e_m1
        m, m1, m2 = np.array([m, m1, m2]) + 0.001 * np.array(rates)


def test_the_default_action_rate_means_the_same_without_the_mass(spring):
    env = spring(mass=7, duration=2)
    plain, printed = (vipc.make_controller("reactive", env, scale_by_mass=flag) for flag in (True, False))
    assert printed.settings["action_rate"] == pytest.approx(7 * plain.settings["action_rate"])
    assert vipc.simulate(env, printed).mae == pytest.approx(vipc.simulate(env, plain).mae)


@pytest.mark.parametrize("name", ["unbiased", "pid"])
def test_the_integral_stops_at_its_limit_and_leaves_it_at_once(spring, name):
    gains = {"proportional_gain": 2, "integral_gain": 100, "derivative_gain": 0, "feedforward": False}
    target = vipc.LiveTarget(1.0)
    controller = vipc.make_controller(name, spring(reference=target), **gains, integral_limit=0.45)
    actions = [controller(np.zeros(2))[0] for _ in range(20)]
    assert actions == pytest.approx(2 + np.minimum(0.1 * np.arange(1, 21), 0.45))
    target.set(-1.0)
    assert controller(np.zeros(2))[0] == pytest.approx(-2 + 0.35)


def test_analysis_gives_no_steady_state_that_the_limit_would_make_wrong(spring):
    env = spring(duration=2, imperfections=[vipc.Push(5)])
    report = vipc.analyze(env, vipc.make_controller("unbiased", env, integral_limit=2))
    assert np.isnan(report.steady_state_mae)
    assert "integral" in report.note


def test_learned_precisions_are_saved_with_their_unit_of_time(spring, tmp_path):
    env = spring(dt=0.01, duration=1)
    controller = vipc.make_controller("reactive", env, tau=0.5, learn_precision=True)
    vipc.simulate(env, controller)
    vipc.save_controller(controller, tmp_path / "learned.toml")
    assert vipc.make_controller(tmp_path / "learned.toml", env).settings["time_unit"] == 0.5
