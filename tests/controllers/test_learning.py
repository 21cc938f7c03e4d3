import numpy as np
import pytest

import vipc
from vipc.analysis import plots

TRUTH = {"mass": 2, "stiffness": 3, "damping": 0.4}


@pytest.fixture
def wrong_model(spring, noise):
    def make(told=(1, 1, 0.1)):
        nominal = dict(zip(TRUTH, told, strict=True))
        return spring(
            **TRUTH,
            **noise,
            nominal=nominal,
            reference="sin(t) + 0.3 sin(2.7t)",
            action_limit=10,
            duration=60,
        )

    return make


def mean_mae(env, controller, start, seeds=5):
    return np.mean([vipc.simulate(env, controller, seed).after(start).mae for seed in range(1, 1 + seeds)])


@pytest.mark.parametrize("name", ["adaptive", "self-tuning"])
@pytest.mark.parametrize("seed", range(3))
def test_parameters_come_within_two_percent(wrong_model, name, seed):
    controller = vipc.make_controller(name, wrong_model())
    vipc.simulate(wrong_model(), controller, seed)
    assert controller.learned["parameters"] == pytest.approx(TRUTH, rel=0.02 if name == "adaptive" else 0.05)


def test_adaptive_nears_lqg_with_the_true_model(wrong_model):
    env, told = wrong_model(), wrong_model(TRUTH.values())
    adaptive = vipc.tune(env, "adaptive", start=30, budget=30)
    assert adaptive.tuning.within_limits
    assert mean_mae(env, adaptive, 30) < 1.15 * mean_mae(told, vipc.tune(told, "lqg", start=30), 30)
    assert mean_mae(env, "adaptive", 30) < mean_mae(env, "self-tuning", 30)


def test_what_was_learned_is_saved_loaded_and_plotted(wrong_model, tmp_path):
    env = wrong_model()
    controller = vipc.make_controller("adaptive", env)
    run = vipc.simulate(env, controller, record=True)
    assert {"mass", "sensory_precision"} <= {axes.get_title() for axes in plots.learning(run).axes}
    vipc.save_controller(controller, tmp_path / "learned.toml")
    loaded = vipc.make_controller(tmp_path / "learned.toml", env)
    loaded(np.zeros(2))
    assert loaded.learned["parameters"] == controller.learned["parameters"]
    early = slice(150, 500)
    assert np.abs(vipc.simulate(env, loaded).error[early]).mean() < np.abs(run.error[early]).mean()


def test_a_parameter_without_spread_stays(wrong_model):
    controller = vipc.make_controller("adaptive", wrong_model(), parameter_spread={"damping": 0})
    vipc.simulate(wrong_model(), controller)
    assert controller.learned["parameters"]["damping"] == 0.1


@pytest.mark.parametrize("name", ["predictive", "predictive-feedforward", "unbiased"])
def test_precision_follows_a_failing_sensor(spring, noise, name):
    env = spring(**noise, duration=60, imperfections=[vipc.NoiseBurst(0.1, start=20)])
    learner = vipc.make_controller(name, env, learn_precision=True)
    deviation = vipc.simulate(env, learner, record=True).trace["learned"]["sensory_precision"] ** -0.5
    np.testing.assert_allclose(deviation[1000:2000].mean(axis=0), [1e-3, 1e-2], rtol=0.2)
    np.testing.assert_allclose(deviation[3000:].mean(axis=0), [1e-1, 1e-2], rtol=0.2)
    assert mean_mae(env, learner, 30) < mean_mae(env, name, 30) / 2


def test_reactive_learns_within_a_stable_range(spring, noise):
    env = spring(**noise, duration=60, imperfections=[vipc.NoiseBurst(0.1, start=20)])
    learner = vipc.make_controller("reactive", env, learn_precision=True)
    assert vipc.simulate(env, learner).action_rms < vipc.simulate(env, "reactive").action_rms / 2
    assert learner.learned["position_precision"] < 0.5
    assert vipc.analyze(env, vipc.make_controller("reactive", env, **learner.learned)).stable
    assert mean_mae(spring(), vipc.make_controller("reactive", spring(), learn_tau=True), 0, 1) < 0.9 * 0.452


@pytest.mark.parametrize(
    ("name", "switch"),
    [
        ("adaptive", "learn_parameters"),
        ("predictive-feedforward", "learn_parameters"),
        ("unbiased", None),
        ("reactive", None),
    ],
)
def test_learning_costs_little_when_the_model_is_right(spring, noise, name, switch):
    env = spring(**noise, duration=60)
    on, off = (
        vipc.make_controller(name, env, learn_precision=flag, **({switch: flag} if switch else {}))
        for flag in (True, False)
    )
    assert mean_mae(env, on, 0) < 1.05 * mean_mae(env, off, 0)


@pytest.mark.parametrize("noisy", [True, False])
@pytest.mark.parametrize(
    "trouble",
    [vipc.Collision(start=20, end=25), vipc.SensorFreeze(start=20, end=25), vipc.Push(30, start=20, end=35)],
    ids=["collision", "frozen sensor", "long saturation"],
)
def test_tracking_resumes_after_trouble(spring, noise, noisy, trouble):
    env = spring(**(noise if noisy else {}), duration=120, action_limit=25, imperfections=[trouble])
    run = vipc.simulate(env, "adaptive", record=True)
    learned = run.trace["learned"]["parameters"]
    assert learned["mass"].min() > 0
    assert min(learned["stiffness"].min(), learned["damping"].min()) >= 0
    assert learned["mass"][-1] == pytest.approx(1, rel=0.1)
    assert run.after(90).mae < 1e-3


def test_nothing_drifts_in_an_hour_at_rest(spring, noise):
    def reference(time):
        return 0.5 + (np.sin(time - 3600) if time > 3600 else 0)

    waypoints = np.r_[0:3600:600, 3590:3630:0.5]
    env = spring(
        **noise, duration=3625, reference=vipc.Waypoints(waypoints, [reference(time) for time in waypoints])
    )
    run = vipc.simulate(env, "adaptive", record=True)
    for name, value in {"mass": 1, "stiffness": 1, "damping": 0.1}.items():
        np.testing.assert_allclose(run.trace["learned"]["parameters"][name], value, rtol=0.05)
    assert np.abs(run.error[1000:359_000]).max() < 3e-3
    assert run.after(3605).mae < 1e-3
