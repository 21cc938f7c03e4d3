"""The free energies, their published values and the paper's table."""

import control
import numpy as np
import pytest

import vipc
from vipc.controllers.defaults import noise_model_for
from vipc.controllers.lqg import SETTINGS
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import Settings
from vipc.numerics.linear_map import applied

PAPERS = ["reactive", "predictive", "predictive-feedforward", "lqg"]


@pytest.mark.parametrize("name", ["predictive", "planning"])
def test_f_is_the_sum_over_its_errors_and_precisions(spring, noise, name):
    given = {"sensory_precision": [2, 3], "transition_precision": [40, 5], "goal_precision": [6, 7]}
    controller = vipc.make_controller(
        name, spring(**noise), **given, **{"horizon": 1} if name == "planning" else {}
    )
    twin = vipc.make_controller("predictive", spring(**noise), **given)
    for observation in ([0.1, 0], [0.3, -1]):
        controller(observation)
    used, expected = twin.settings, 0
    for error, value in controller.errors.items():
        P = np.atleast_2d(used[f"{error}_precision"]) * (
            1 if error in ("sensory", "prior") else used["goal_weight"]
        )
        expected += (value @ P @ value - np.linalg.slogdet(P)[1]) / 2
    assert len(controller.errors) == 5
    assert controller.free_energy == pytest.approx(expected, rel=1e-9)


def test_predictive_reference_value():
    model = vipc.LinearModel([[1, 0.1], [-0.1, 0.99]], [0, 0.1], dt=0.1)
    unit = dict.fromkeys(
        ["sensory_precision", "prior_precision", "transition_precision", "goal_precision"], 1
    )
    controller = vipc.make_controller(
        "predictive", vipc.Task(model, 0, 0.1), **unit, action_precision=0.01, iterations=300
    )
    known = {
        "measurement": [-0.5, -1],
        "prior": [-0.4, -0.9],
        "next_target": [0, 1],
        "action_prior": [0],
        "surplus": [0],
    }
    found = {name: applied(terms, known) for name, terms in controller.design.law.descent.items()}
    np.testing.assert_allclose(found["belief"], [-0.3682819157, -0.6706433964], atol=1e-9)
    np.testing.assert_allclose(found["next_belief"], [-0.2176731277, 0.4576304097], atol=1e-9)
    assert found["action"] == pytest.approx(5.423695903)


def test_iterations_reach_the_minimum_of_f(spring):
    unit = dict.fromkeys(
        ["sensory_precision", "prior_precision", "transition_precision", "goal_precision"], 1
    )
    energies = []
    for iterations in (1, 2, 400):
        controller = vipc.make_controller(
            "predictive", spring(dt=0.1), **unit, action_precision=0.01, hold=False, iterations=iterations
        )
        action = controller(np.array([-0.5, -1]))
        energies.append(controller.free_energy)
    assert energies == sorted(energies, reverse=True)
    B = controller.task.plant.B
    assert B.T @ controller.errors["transition"] == pytest.approx(0.01 * action)


def test_the_papers_plain_rates_take_plain_steps(spring):
    unit = dict.fromkeys(
        ["sensory_precision", "prior_precision", "transition_precision", "goal_precision"], 1
    )
    controller = vipc.make_controller(
        "predictive", spring(reference=1, mass=2), **unit, hold=False, belief_rate=0.25, action_rate=40
    )
    action = controller(np.zeros(2))
    assert controller.beliefs["next_belief"] == pytest.approx([0.25, 0])
    assert action == pytest.approx(2 * 40 * 0.25 * controller.task.plant.B[0])


def test_reactive_reference_trajectory(spring, authors_settings):
    env = spring(dt=1e-5, duration=2.001, initial_state=[-0.5, -1], reference=1, action_limit=1e6)
    run = vipc.simulate(env, vipc.make_controller("reactive", env, **authors_settings))
    assert run.position[[100_000, 200_000], 0] == pytest.approx([0.0871648993, 0.6865019833], abs=1e-4)


def test_reactive_only_estimates_as_tau_grows(spring, authors_settings):
    env = spring(reference=1, initial_state=[-0.5, -1], duration=5)
    run = vipc.simulate(env, vipc.make_controller("reactive", env, tau=np.inf, action_rate=0), record=True)
    assert np.abs(run.trace["beliefs"]["position_belief"] - run.position).max() < 0.01
    actions = []
    for target in (1, -7):
        env = spring(reference=target, initial_state=[-0.5, -1], duration=5)
        actions.append(
            vipc.simulate(env, vipc.make_controller("reactive", env, tau=np.inf, **authors_settings)).action
        )
    np.testing.assert_array_equal(*actions)


def test_reactive_is_a_pi_law_as_tau_vanishes(spring):
    """The belief sits on the target, so da/dt = k_a (p_o (r - o) - p_o' o')."""
    settings = {"tau": 1e-3, "belief_rate": 1, "attractor_precision": 1, "attractor_velocity_precision": 1e-3}
    task = vipc.Task(vipc.MassSpringDamperModel(), 1, 1e-6)
    settings |= {"position_precision": 3e-3, "velocity_precision": 2e-3, "action_rate": 1000}
    controller = vipc.make_controller("reactive", task, **settings)
    form = vipc.export(controller, library="scipy")
    z = np.exp(1j * 5 * task.dt)
    gain = form.C @ np.linalg.solve(z * np.eye(len(form.A)) - form.A, form.B) + form.D
    np.testing.assert_allclose(gain[0, :2] * 5j, [-3, -2], rtol=0.02)


def test_lqg_gains_equal_python_controls(spring):
    env = spring(dt=0.01, position_noise=0.01, velocity_noise=0.1, force_noise=2)
    task = vipc.task_of(env)
    A, B = task.plant.A, task.plant.B
    gain = vipc.make_controller("lqg", env, state_weight=1, action_weight=1).design.law.gain
    np.testing.assert_allclose(gain, control.dlqr(A, B, np.eye(2), 1)[0], rtol=1e-8)
    np.testing.assert_allclose(gain, [[0.4053610043, 1.2494457402]], rtol=1e-9)
    kalman = noise_model_for(NominalModel(task), Settings("lqg", SETTINGS, {}), np.ones(1))
    predictor_gain = control.dlqe(A, np.eye(2), np.eye(2), kalman.process, np.diag([0.01, 0.1]) ** 2)[0]
    np.testing.assert_allclose(A @ kalman.filter().gain, predictor_gain, rtol=1e-7)


@pytest.mark.parametrize(
    ("reference", "paper"), [("sin(0.3t)", (0.175, 5.34e-2, 9.89e-5)), ("sin(t)", (0.452, 1.21e-2, 4.78e-3))]
)
def test_table_one(spring, reference, paper):
    reactive, predictive, feedforward, lqg = (
        vipc.simulate(spring(reference=reference), name).mae for name in PAPERS
    )
    assert reactive == pytest.approx(paper[0], rel=0.1)
    assert predictive < paper[1] / 20
    assert feedforward < min(predictive, paper[2] / 20)
    assert lqg <= predictive


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"initial_state": [-0.5, -1]},
        *(
            {
                "mass": mass,
                "nominal": {"mass": 1},
                "sensor_delay": 2,
                "position_noise": 1e-3,
                "velocity_noise": 1e-3,
            }
            for mass in (0.5, 2)
        ),
        {"mass": 0.5, "nominal": {"mass": 1}, "action_delay": 2},
        *({"mass": mass, "action_limit": 50 * max(mass, 1)} for mass in (0.01, 100)),
        *({"dt": dt} for dt in (1e-4, 0.02)),
        {"mass": 100, "action_limit": 5000, "dt": 0.02},
    ],
    ids=str,
)
def test_defaults_hold_on_other_plants(spring, name, arguments):
    run = vipc.simulate(spring(reference="sin(0.3t)", **arguments), name)
    assert run.steady_state_mae < (0.2 if name == "reactive" else 3e-3)


def test_the_default_belief_is_unbiased(spring):
    run = vipc.simulate(spring(initial_state=[-0.5, -1], duration=2), "predictive", record=True)
    assert np.abs(run.trace["beliefs"]["belief"][:, :1] - run.position).max() < 1e-7


def test_reference_velocity_removes_the_lag(spring):
    env = spring()
    lags = [
        vipc.simulate(env, vipc.make_controller("reactive", env, reference_velocity=on)).lag
        for on in (False, True)
    ]
    assert lags[0] == pytest.approx(np.pi / 4, rel=0.02)
    assert abs(lags[1]) < lags[0] / 20


def test_a_users_feedforward_is_used(spring):
    env = spring(reference="sin(2t)")
    exact = vipc.make_controller(
        "predictive", env, feedforward=lambda t: -3 * np.sin(2 * t) + 0.2 * np.cos(2 * t)
    )
    assert (
        vipc.simulate(env, exact).steady_state_mae
        < 1e-8
        < 1e-4
        < vipc.simulate(env, "predictive").steady_state_mae
    )


@pytest.mark.parametrize("name", ["predictive-feedforward", "lqg", "planning", "adaptive", "self-tuning"])
def test_a_told_delay_is_compensated(spring, name):
    delays = {"sensor_delay": 12, "action_delay": 9}
    assert vipc.simulate(spring(**delays, nominal=delays), name).steady_state_mae < 1e-6


def test_unbiased_belief_survives_a_collision(spring):
    env = spring(
        reference="sin(t)",
        duration=8,
        position_noise=1e-4,
        velocity_noise=1e-3,
        imperfections=[vipc.Collision(start=2, end=5)],
    )
    errors = []
    for name, belief in (("reactive", "position_belief"), ("unbiased", "belief")):
        run = vipc.simulate(env, name, record=True)
        errors.append(
            np.sqrt(np.square(run.trace["beliefs"][belief][:, :1] - run.position)[2000:5000].mean())
        )
    assert errors[0] > 100 * errors[1]
