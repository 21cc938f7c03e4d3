import control
import numpy as np
import pytest

import vipc
from vipc.analysis import plots
from vipc.errors import DesignError

LINEAR = ["reactive", "predictive", "predictive-feedforward", "lqg", "pid", "unbiased", "computed-torque"]


def random_case(spring, seed):
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    mass, name = spread(0.2, 5), LINEAR[seed % len(LINEAR)]
    plant = {
        "mass": mass,
        "stiffness": spread(0.1, 10),
        "damping": spread(0.02, 2),
        "nominal": {"mass": mass * spread(0.4, 2.5)},
    }
    plant |= {
        "dt": 0.01,
        "sensor_delay": int(rng.integers(4)),
        "action_delay": int(rng.integers(3)),
        "duration": 4000,
    }
    reference = f"sin({spread(0.3, 3):.3f}t) + {rng.choice([0, 0.3])} sin(4.1t) + {rng.choice([0, 0.5])}"
    env = spring(**plant, reference=reference, action_limit=1e9, position_noise=rng.choice([0, 1e-4]))
    settings = (
        {"tau": spread(0.05, 2), "action_rate": spread(100, 5000)}
        if name == "reactive"
        else {"bandwidth": spread(2, 30)}
    )
    return env, vipc.make_controller(name, env, **settings)


def test_verdict_and_steady_state_agree_with_long_runs_on_200_random_loops(spring):
    verdicts = []
    for seed in range(200):
        env, controller = random_case(spring, seed)
        report, run = (
            vipc.analyze(env.unwrapped.changed(duration=1), controller),
            vipc.simulate(env, controller),
        )
        verdicts.append(report.stable)
        # The trajectory itself is the witness: its status comes from the same poles as the report.
        assert report.stable == (np.abs(run.error[-5000:]).max() < 100), seed
        if report.stable:
            assert report.steady_state_mae == pytest.approx(run.steady_state_mae, rel=0.01), seed
            assert report.steady_state_action_rms == pytest.approx(run.after(500).action_rms, rel=0.01), seed
    assert 20 < sum(verdicts) < 180


@pytest.mark.parametrize("seed", range(21))
def test_margins_equal_python_controls(spring, seed):
    env, controller = random_case(spring, seed)
    report, world = vipc.analyze(env, controller), env.unwrapped.world
    if not report.stable:
        assert np.isnan(report.phase_margin)
        assert report.steady_state_mae == np.inf
        return
    truth = env.unwrapped.true_model(0)
    plant = control.c2d(
        control.ss(
            [[0, 1], [-truth.stiffness / truth.mass, -truth.damping / truth.mass]],
            [[0], [1 / truth.mass]],
            np.eye(2),
            0,
        ),
        0.01,
    )
    frequencies = np.geomspace(0.02, 320, 1500)  # past Nyquist, where the phase may cross too
    z = np.exp(0.01j * frequencies)
    loop = -(vipc.export(controller)[:, :2] * plant)(z) / z ** (world.sensor_delay + world.action_delay)
    gain, phase, distance, _, crossover, _ = control.stability_margins(
        control.frd(loop, frequencies, smooth=True)
    )
    assert report.gain_margin == pytest.approx(gain, rel=1e-3)
    assert (report.phase_margin, report.crossover) == pytest.approx((abs(phase), crossover), rel=1e-3)
    assert report.sensitivity_peak == pytest.approx(1 / distance, rel=1e-3)


def test_the_delay_margin_is_where_delay_destabilizes(spring):
    samples = int(vipc.analyze(spring(), "lqg").delay_margin / 0.001)
    assert [vipc.analyze(spring(action_delay=delay), "lqg").stable for delay in (samples, samples + 1)] == [
        True,
        False,
    ]


def test_continuous_reference_values_come_out_as_dt_shrinks(spring, authors_settings):
    for reference, mae in (("sin(0.3t)", 0.187824), ("sin(t)", 0.472692)):
        env = spring(dt=1e-6, reference=reference)
        report = vipc.analyze(env, vipc.make_controller("reactive", env, **authors_settings))
        assert report.steady_state_mae == pytest.approx(mae, rel=1e-4)
    upper = np.array(
        [-1.2485906499 + 0.5518461589j, -2.3638136228 + 15.35254017j, -28.4375957273 + 0.9129185891j]
    )
    np.testing.assert_allclose(
        np.sort_complex(np.log(report.poles) / 1e-6), np.sort_complex([*upper, *upper.conj()]), rtol=1e-3
    )
    low, high = vipc.stable_range(spring(dt=1e-5), "reactive", "tau", **authors_settings)
    assert 1 / low == pytest.approx(2.7081865, rel=2e-3)
    assert high == np.inf


def test_the_reactive_error_response_is_a_first_order_lag(spring):
    report = vipc.analyze(spring(), "reactive")
    assert report.bandwidth == pytest.approx(1, rel=0.05)
    assert report.error_response([0.5])[0, 0, 0] == pytest.approx(-0.5j / (1 + 0.5j), rel=0.05)


def test_noise_gain_matches_a_run(spring):
    env = spring(reference=0, position_noise=1e-4, velocity_noise=1e-4, duration=200)
    assert vipc.simulate(env, "pid").action_rms == pytest.approx(
        1e-4 * vipc.analyze(env, "pid").noise_gain, rel=0.02
    )


def test_lasting_pushes_and_biases_enter_the_steady_state(spring):
    env = spring(imperfections=[vipc.Push(2, start=1), vipc.SensorBias(0.002), vipc.Payload(1, start=3)])
    assert vipc.analyze(env, "lqg").steady_state_mae == pytest.approx(
        vipc.simulate(env, "lqg").steady_state_mae, rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"action_limit": 0.5, "reference": "sin(3t)"}, "limit"),
        ({"reference": "chirp(0.1, 5, 30)"}, "sinusoids"),
        ({"imperfections": [vipc.Friction(coulomb=1)]}, "Coulomb"),
    ],
)
def test_no_steady_state_is_given_where_the_formula_fails(spring, arguments, cause):
    report = vipc.analyze(spring(**arguments), "lqg")
    assert np.isnan(report.steady_state_mae)
    assert cause in report.note


def test_a_range_needs_a_linear_form(spring):
    with pytest.raises(DesignError, match="no linear form"):
        vipc.stable_range(spring(), "mrac", "leakage")


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {}),
        ({"hold": False, "horizon": 5}, {"mass": 2, "nominal": {"mass": 1}}),
        ({"hold": True, "transition_precision": 1e6}, {"action_delay": 2, "nominal": {"action_delay": 2}}),
    ],
)
def test_the_steady_state_of_a_plan_without_feedforward_counts_its_preview(spring, settings, arguments):
    env = spring(dt=0.01, duration=120, reference="sin(0.3t) + 0.2 sin(2.1t)", **arguments)
    controller = vipc.make_controller("planning", env, feedforward=False, **settings)
    assert vipc.analyze(env, controller).steady_state_mae == pytest.approx(
        vipc.simulate(env, controller).steady_state_mae, rel=0.01
    )


def test_a_point_of_a_map_without_a_design_costs_only_itself(spring):
    found = vipc.stability_map(spring(), "lqg", {"bandwidth": [10, 1e300], "damping_ratio": [1]})
    assert found.stable.tolist() == [[True], [False]]


def test_the_exported_loop_repeats_the_run(spring):
    env = spring(duration=3)
    controller = vipc.make_controller("reactive", env)
    run, loop = vipc.simulate(env, controller), vipc.export(controller, env)
    known = {"reference[0]": np.sin(run.time), "reference_velocity[0]": np.cos(run.time)}
    response = control.forced_response(
        loop, run.time, [known.get(label, 0 * run.time) for label in loop.input_labels]
    )
    np.testing.assert_allclose(response.outputs, np.hstack([run.position, run.action]).T, atol=1e-9)
    np.testing.assert_array_equal(vipc.export(controller, env, library="scipy").A, loop.A)


def test_the_map_agrees_with_a_sweep_and_everything_plots(spring, tmp_path):
    env, grid = spring(duration=60), {"tau": [0.01, 0.3, 1], "action_rate": [3e3, 5e4]}
    found, runs = (
        vipc.stability_map(env, "reactive", grid),
        vipc.sweep(env, "reactive", grid, metrics=["steady_state_mae"]),
    )
    np.testing.assert_allclose(found.steady_state_mae, runs.steady_state_mae, rtol=0.01)
    assert 0 < found.stable.sum() < 6
    report = vipc.analyze(env, "lqg")
    for figure in (plots.bode(report), plots.poles(report), plots.stability(found)):
        figure.savefig(tmp_path / "figure.png", dpi=30)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(
            (name, {})
            for name in ("reactive", "predictive", "unbiased", "generalized", "pid", "computed-torque")
        ),
        ("planning", {"feedforward": False, "hold": False, "transition_precision": 1e5, "horizon": 7}),
        ("planning", {"path_precision": [1e4, 10], "goal_precision": 1}),
    ],
)
@pytest.mark.parametrize("linear", [True, False])
def test_the_settled_error_is_that_of_a_long_run(name, settings, linear):
    def pendulum(angle, rate, torque, mass):
        return (torque - 0.3 * rate) / mass - 4 * np.sin(angle)

    plant = {"mass": 1.3, "nominal": {"mass": 1}, "damping": 1}
    if not linear:
        plant = {
            "model": vipc.NonlinearModel(pendulum, 1, {"mass": 1.3}),
            "nominal": {"mass": 1},
            "action_limit": 50,
        }
    short, long = (
        vipc.make_env(
            "mass-spring-damper" if linear else "vipc/NonlinearSystem-v0",
            **plant,
            dt=0.01,
            reference="sin(2t)",
            duration=duration,
        )
        for duration in (5, 600)
    )
    controller = vipc.make_controller(name, short, **settings)
    expected = vipc.simulate(long, controller).steady_state_mae
    assert vipc.analyze(short, controller).steady_state_mae == pytest.approx(expected, rel=0.003)
