"""A result depends neither on a plant's units nor on its realization."""

from concurrent.futures import ThreadPoolExecutor

import control
import gymnasium as gym
import numpy as np
import pytest
from scipy import signal
from scipy.linalg import solve_discrete_are

import vipc
from vipc.controllers.registry import BUILT_IN
from vipc.errors import DesignError

s = control.tf("s")
LAG = 1 / (s + 1)


def linear(**arguments):
    return gym.make("vipc/LinearSystem-v0", **arguments)


def random_matrices(rng, mechanical):
    if mechanical:
        joints = rng.integers(1, 3)
        roots = rng.normal(size=(3, joints, joints))
        mass, stiffness, damping = (0.3 * roots @ roots.mT + np.eye(joints)) * [[[1]], [[1]], [[0.3]]]
        mobility = np.linalg.inv(mass)
        A = np.block([[0 * mass, np.eye(joints)], [-mobility @ stiffness, -mobility @ damping]])
        return A, np.vstack([0 * mass, mobility]), np.eye(2 * joints)
    states = rng.integers(1, 6)
    inputs = rng.integers(1, min(states, 2) + 1)
    A = rng.normal(size=(states, states))
    A -= (np.linalg.eigvals(A).real.max() + rng.uniform(0.1, 1)) * np.eye(states)
    return A, rng.normal(size=(states, inputs)), rng.normal(size=(rng.integers(inputs, states + 1), states))


def relative_error(name, seed, decades):
    """Of one random job, with the unit of each state, input and output and of time up to `decades` off."""
    rng, kind = np.random.default_rng(seed), ["spring", "mechanical", "any"][seed % 3]
    A, B, C = (
        (np.eye(2), np.ones((2, 1)), np.eye(2)) if kind == "spring" else random_matrices(rng, kind != "any")
    )
    inputs = B.shape[1]
    state, action, output, (second,) = (
        10 ** (decades * rng.uniform(-1, 1, n)) for n in (len(A), inputs, len(C), 1)
    )
    size, noise, heavier = output[:inputs], rng.choice([0, 1e-4]), rng.choice([1, 1.1])
    references = [
        vipc.Sinusoid(size, 0.7 / second),
        vipc.Constant(size),
        vipc.Step(size, 2 * second) + vipc.Sinusoid(0.3 * size, 1.1 / second),
        lambda t: size * np.tanh(t / second),
    ]
    common = {
        "dt": 0.01 * second,
        "duration": 8 * second,
        "reference": references[rng.integers(4)],
        "action_limit": rng.choice([30, np.inf]) * action,
        "position_noise": noise * size,
        "force_noise": 100 * noise * action,
    }
    if kind == "spring":
        mass, stiffness, damping = (
            10 ** rng.uniform(-0.5, 0.5, 3) * [second**2, 1, 0.2 * second] * action / size
        )
        told = {"nominal": {"mass": mass}, "velocity_noise": 10 * noise * size / second}
        env = gym.make(
            "vipc/MassSpringDamper-v0",
            mass=mass * heavier,
            stiffness=stiffness,
            damping=damping,
            **told,
            **common,
        )
    else:
        T = state[:, None] * (np.eye(len(A)) + 0.3 * rng.normal(size=A.shape) * bool(decades))
        A, B, C = (
            T @ A @ np.linalg.inv(T) / second,
            T @ B / action / second,
            output[:, None] * C @ np.linalg.inv(T),
        )
        env = linear(A=A, B=B / heavier, C=C, nominal={"B": B}, **common)
    try:
        controller = vipc.make_controller(name, env, **{"tau": second} if name == "reactive" else {})
    except DesignError:  # it does not suit this plant
        return np.inf
    return np.abs(vipc.simulate(env, controller).error / size).mean()


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_relative_error_is_the_same_in_any_units(name):
    pairs = [[relative_error(name, seed, decades) for decades in (0, 4)] for seed in range(9)]
    assert sum(plain < np.inf for plain, _ in pairs) >= 3
    for seed, (plain, scaled) in enumerate(pairs):
        assert scaled == pytest.approx(plain, rel=0.01, abs=1e-12), seed


def butterworth(order):
    return signal.ZerosPolesGain(*signal.butter(order, 100, analog=True, output="zpk"))


def observable_form(numerator, denominator):
    A, B, C, D = signal.tf2ss(numerator, denominator)
    return control.ss(A.T, C.T, B.T, D)


AWKWARD = {  # the system, dt and duration
    "fast poles": (LAG / (0.01 * s + 1) ** 3, 1e-3, 10),
    "stiff": (LAG / (1e-6 * s + 1), 1e-2, 10),
    "amplifier": (control.tf([1e15], [10, 1.01e7, 1e11]), 1e-7, 2e-3),
    "Pade 3": (LAG * control.tf(*control.pade(1e-3, 3)), 1e-3, 10),
    "Pade 5": (LAG * control.tf(*control.pade(1e-2, 5)), 1e-3, 10),
    "Butterworth 4": (butterworth(4), 1e-3, 5),
    "Butterworth 10": (butterworth(10), 1e-3, 5),
    "common factor": (control.tf([2, 3, 0], [1, 4, 6, 3, 0]), 1e-2, 30),
    "common factor that grows": ((s - 2) / (s - 2) * LAG, 1e-2, 30),
    "common factor in matrices": (observable_form([1, 0, 1], [1, 0, 1, 0]), 1e-2, 30),
    "huge states": (observable_form([1e22], np.poly([0, -1e6, -2e6, -3e7])), 1e-8, 1e-4),
    "speed of a motor": (
        control.ss([[0, 1, 0], [0, -1, 10], [0, -1, -20]], [[0], [0], [20]], [[0, 1, 0]], 0),
        1e-3,
        5,
    ),
}


@pytest.mark.parametrize("name", ["lqg", "predictive-feedforward", "planning"])
@pytest.mark.parametrize("plant", AWKWARD)
def test_a_constant_is_reached(plant, name):
    system, dt, duration = AWKWARD[plant]
    assert (
        vipc.simulate(linear(system=system, dt=dt, duration=duration, reference=1), name).steady_state_mae
        < 1e-6
    )


@pytest.mark.parametrize("name", ["predictive", "predictive-feedforward"])
@pytest.mark.parametrize(
    ("system", "dt", "duration"),
    [
        ((1 - s) / (s**2 + s + 1), 0.01, 600),
        (control.tf(*control.pade(2, 3)) / (10 * s + 1), 0.1, 2000),
        (control.tf([3.32, 0, -162.8], [1, 24.56, 186.5, 457.8, 116.2]), 0.01, 600),
    ],
    ids=["second order", "dead time", "fourth order"],
)
def test_a_right_half_plane_zero_with_exact_sensors_leaves_no_offset(system, dt, duration, name):
    assert (
        vipc.simulate(linear(system=system, dt=dt, duration=duration, reference=1), name).steady_state_mae
        < 2e-3
    )


@pytest.mark.parametrize("name", ["lqg", "adaptive"])
def test_a_cart_pole_is_caught_alike_in_rotated_states(name):
    A = np.array([[0, 1, 0, 0], [0, -0.18, 2.67, 0], [0, 0, 0, 1], [0, -0.45, 31.2, 0]])
    B, C, errors = np.array([0, 1.82, 0, 4.55]), np.eye(4)[[0, 2]], []
    for seed in range(8):
        T = np.linalg.qr(np.random.default_rng(seed).normal(size=(4, 4)))[0]
        job = {"dt": 0.01, "duration": 5, "action_limit": 20, "reference": 0, "initial_state": 0.05 * T[:, 2]}
        errors.append(vipc.simulate(linear(A=T @ A @ T.T, B=T @ B, C=C @ T.T, **job), name).mae)
    assert errors == pytest.approx([errors[0]] * 8, rel=1e-3)
    assert errors[0] < 0.01


def test_a_slow_plant_keeps_its_tiny_coefficients():
    system = (1e4 * s + 1) / (3e4 * s + 1) ** 5
    model = vipc.LinearModel.from_system(system).discretize(1.0)
    assert model.response(1e-4j).item() == pytest.approx(system(1e-4j), rel=1e-3)


def test_a_piezo_stage_in_meters():
    stage = {"A": [[0, 1], [-4e7, -600]], "B": [0, 4], "C": [1, 0], "action_limit": 100}
    assert (
        vipc.simulate(linear(**stage, reference=1e-6, dt=1e-5, duration=0.05), "lqg").steady_state_mae < 1e-15
    )


def test_a_hidden_mode_that_the_start_excites_is_not_ignored():
    drifting = {"A": [[-1, 1], [0, 0]], "B": [1, 0], "C": [1, 0], "dt": 0.01, "reference": 1}
    assert vipc.simulate(linear(**drifting), "lqg").steady_state_mae < 1e-9
    with pytest.raises(DesignError, match="cannot be stabilized"):
        vipc.make_controller("lqg", linear(**drifting, initial_state=[0, 1]))


@pytest.mark.parametrize(
    ("A", "B", "Q"),
    [
        ([[0.9, 0.3], [-0.2, 1.1]], [[0.2], [1]], np.outer([-100, 1], [-100, 1])),
        ([[1, 0.1], [0, 1]], [[0.005], [0.1]], np.diag([1.0, 0])),
        ([[1, 0.1], [0.98, 1]], [[0], [0.1]], 1e-12 * np.eye(2)),
        ([[1, 0.1], [0.98, 1]], [[0], [0.1]], np.zeros((2, 2))),
    ],
)
def test_semidefinite_and_tiny_weights_give_scipys_gain(A, B, Q):
    A, B = np.array(A, float), np.array(B, float)
    S, env = solve_discrete_are(A, B, Q, 1), linear(A=A, B=B, discrete=True, dt=0.1, reference=0)
    gain = [-vipc.make_controller("lqg", env, state_weight=Q, action_weight=1)(x)[0] for x in np.eye(2)]
    assert gain == pytest.approx(np.linalg.solve(1 + B.T @ S @ B, B.T @ S @ A)[0], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("planning", {"path_precision": [1e4, 0]}), ("predictive-feedforward", {"goal_precision": [1e9, 0]})],
)
def test_a_goal_may_leave_a_state_out(spring, name, settings):
    env = spring(dt=0.01, duration=5, damping=3)
    run = vipc.simulate(env, vipc.make_controller(name, env, **settings), record=True)
    assert run.steady_state_mae < 1e-2
    assert np.isfinite(run.trace["free_energy"]).all()


@pytest.mark.parametrize(
    ("name", "A", "B"),
    [("pid", 1, 1), ("pid", 2, 1), ("pid", 2, -1), ("computed-torque", [[0, 1], [-1, -0.1]], [0, 1])],
)
def test_easy_plants_get_a_design(name, A, B):
    assert (
        vipc.simulate(linear(A=A, B=B, dt=0.01, reference=1, action_limit=20), name).steady_state_mae < 1e-3
    )


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "generalized"])
@pytest.mark.parametrize("value", [1e-300, 1e300])
def test_an_extreme_setting_gives_a_verdict_or_a_refusal_of_ours(spring, name, value):
    env, outcomes = spring(dt=0.01, duration=1), set()
    for setting, default in vipc.make_controller(name, env).settings.items():
        if isinstance(default, float):
            try:
                outcomes.add(vipc.simulate(env, vipc.make_controller(name, env, **{setting: value})).status)
            except DesignError:
                outcomes.add("refused")
    assert outcomes <= {"ok", "diverged", "refused"}
    assert outcomes


def test_a_prediction_that_blows_up_is_refused():
    model = vipc.NonlinearModel(lambda q, v, u: v**2 + u)
    assert model.predict([0, 1], [0], 0.5) == pytest.approx([np.log(2), 2])
    with pytest.raises(DesignError, match="does not stay finite"):
        model.predict([0, 1], [0], 2)


def test_a_fast_nonlinear_plant_is_integrated_in_steps_that_suit_it():
    model = vipc.NonlinearModel(lambda q, v, u: u - 1e7 * q)
    env = gym.make("vipc/NonlinearSystem-v0", model=model, initial_state=[1, 0], reference=0)
    env.reset()
    assert env.step(np.zeros(1))[0][0] == pytest.approx(np.cos(1e7**0.5 * 1e-3), abs=1e-5)


def test_threads_do_not_lower_each_others_extended_precision(spring):
    def transition(_):
        task = vipc.task_of(spring(dt=0.01))
        return vipc.export(vipc.make_controller("generalized", task), library="scipy").A

    alone = transition(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each, alone) for each in pool.map(transition, range(4)))


def test_outputs_that_the_input_barely_reaches_do_not_spoil_the_design():
    """The far end of a chain of masses moves by 1e-70 at the bandwidth."""
    n = 40
    springs = 4 * (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1))
    A = np.block([[0 * springs, np.eye(n)], [-springs, -0.3 * np.eye(n)]])
    env = vipc.make_env(
        "linear-system", A=A, B=np.eye(2 * n, 1, -n), C=np.eye(n, 2 * n), dt=0.01, duration=60
    )
    assert vipc.simulate(env, "lqg").mae < 1e-3
