import copy

import control
import gymnasium as gym
import numpy as np
import pytest
from scipy import signal

import vipc
from vipc.errors import DesignError

TWO_MASSES = {
    "A": [[0, 0, 1, 0], [0, 0, 0, 1], [-5, 5, -0.2, 0], [5, -5, 0, -0.2]],
    "B": [0, 0, 1, 0],
    "C": [0, 1, 0, 0],
}
MODEL_BASED = ["predictive", "predictive-feedforward", "lqg", "planning", "adaptive"]


def linear(*system, **arguments):
    return gym.make("vipc/LinearSystem-v0", **dict(zip(["system"], system, strict=False)), **arguments)


def pendulum(position, velocity, torque, mass, friction):
    return (torque - friction * velocity) / mass - 9.81 * np.sin(position)


def test_every_way_to_give_a_system_steps_alike():
    transfer = control.tf([1, 2], [1, 3, 5])
    sampled = control.c2d(control.ss(transfer), 0.05)
    expected = control.step_response(sampled, 0.05 * np.arange(21)).outputs[1:]
    matrices = {name: getattr(sampled, name) for name in "ABC"}
    for env in (
        linear(transfer, dt=0.05),
        linear(sampled),
        linear(signal.TransferFunction([1, 2], [1, 3, 5]), dt=0.05),
        linear(**matrices, discrete=True, dt=0.05),
    ):
        env.reset()
        np.testing.assert_allclose([env.step(np.ones(1))[0][0] for _ in range(20)], expected, atol=1e-12)


@pytest.mark.parametrize("name", MODEL_BASED)
@pytest.mark.parametrize(
    "plant",
    [
        TWO_MASSES,
        {"system": control.tf([1], [1, -1])},
        {"system": control.tf([1, 0.1], [1, 2, 2, 1])},
        {"system": control.tf([-1, 4], [1, 3, 2])},
        {"A": [[-1]], "B": [[1]], "C": [[1]], "D": [[0.5]]},
        {
            "A": [[-1, 1, 0], [0, -2, 1], [1, 0, 0.5]],
            "B": [[1, 0], [0, 0], [0.3, 1]],
            "C": [[1, 0, 0], [0, 1, 0]],
        },
        {"system": control.tf([1, 0], [1, 1, 1])},
        {**TWO_MASSES, "action_limit": 20, "initial_state": [0, 0, 0.5, 0.5]},
    ],
    ids=[
        "flexible",
        "unstable",
        "slow zero",
        "right-half-plane zero",
        "feedthrough",
        "two inputs",
        "zero at rest",
        "saturating",
    ],
)
def test_defaults_track_with_part_of_the_state_measured(plant, name):
    run = vipc.simulate(linear(**plant, dt=0.01, duration=60, reference="sin(0.5t)"), name)
    assert run.steady_state_mae < (0.2 if name == "predictive" else 2e-3)


def test_pid_tracks_a_plant_that_is_not_mechanical():
    assert (
        vipc.simulate(
            linear(control.tf([2], [1, 3, 3, 1]), dt=0.01, duration=80, reference=1), "pid"
        ).steady_state_mae
        < 1e-3
    )


def test_matrices_of_a_mechanical_plant_suit_the_reactive_controller(spring):
    env = linear(A=[[0, 1], [-1, -0.1]], B=[0, 1], action_limit=50)
    assert vipc.simulate(env, "reactive").mae == pytest.approx(vipc.simulate(spring(), "reactive").mae)


@pytest.mark.parametrize(
    ("plant", "name", "message"),
    [
        ({"A": [[1, 0], [0, -1]], "B": [0, 1], "tracked": [1]}, "lqg", "cannot be stabilized: the inputs"),
        ({"A": [[1, 0], [0, -1]], "B": [1, 1], "C": [0, 1]}, "lqg", "cannot be stabilized: the sensors"),
        ({"A": [[-1, 0], [0, -1]], "B": [0, 1]}, "lqg", "No input acts"),
        ({"A": [[0, 1], [-1, -1]], "B": [0, 1], "C": [0, 1], "reference": 1}, "lqg", "has a zero there"),
        (TWO_MASSES, "reactive", "needs a mechanical plant"),
        (TWO_MASSES, "self-tuning", "named parameters"),
    ],
)
def test_a_controller_that_cannot_work_names_the_cause(plant, name, message):
    with pytest.raises(DesignError, match=message):
        vipc.make_controller(name, linear(**plant))


def test_a_python_function_is_inverted_and_controlled():
    model = vipc.NonlinearModel(pendulum, parameters={"mass": 2, "friction": 0.3})
    np.testing.assert_allclose(model.inverse_dynamics([1], [2], [3]), 2 * (3 + 9.81 * np.sin(1)) + 0.6)
    env = gym.make("vipc/NonlinearSystem-v0", model=model, dt=0.005, duration=4, action_limit=60)
    controller = copy.deepcopy(vipc.make_controller("predictive-feedforward", env))
    assert vipc.simulate(env, controller).steady_state_mae < 1e-5


def test_a_functions_parameters_are_learned():
    model = vipc.NonlinearModel(pendulum, parameters={"mass": 2, "friction": 0.3})
    env = gym.make(
        "vipc/NonlinearSystem-v0", model=model, nominal={"mass": 1, "friction": 0.1}, dt=0.01, duration=8
    )
    controller = vipc.make_controller("adaptive", env)
    vipc.simulate(env, controller)
    assert controller.learned["parameters"] == pytest.approx({"mass": 2, "friction": 0.3}, rel=0.02)


def test_an_error_in_the_function_reaches_the_user():
    def broken(position, velocity, torque):
        if position[0] > 0.5:
            raise KeyError("mine")
        return torque

    controller = vipc.make_controller("lqg", vipc.Task(vipc.NonlinearModel(broken), 0, 0.01))
    with pytest.raises(KeyError, match="mine"):
        controller(np.ones(2))


def test_an_underactuated_function_is_refused():
    model = vipc.NonlinearModel(lambda q, v, u: [u[0], -q[1]], joints=2)
    with pytest.raises(DesignError, match="independent input per joint"):
        vipc.make_controller("lqg", vipc.Task(model, 0, 0.01))


def test_process_noise_combines_with_a_push():
    model = vipc.LinearModel([[-1]], [[1]], process_noise=[vipc.NoiseFilter([1], [1, 1])])
    env = linear(model, dt=0.01, duration=5, imperfections=[vipc.Push(1)])
    run = vipc.simulate(env, "lqg")
    assert 0 < vipc.effort(env, run) < np.inf
    assert run.mae != vipc.simulate(env, "lqg", seed=1).mae


@pytest.mark.parametrize("name", [*MODEL_BASED, "pid"])
@pytest.mark.parametrize(
    "reference", ["sin(t)", np.sin, vipc.Waypoints([0, 5, 10, 15], [0, 1, -1, 0])], ids=str
)
def test_a_slow_zero_does_not_blow_up_the_feedforward(name, reference):
    assert (
        vipc.simulate(linear(control.tf([1, 0.05], [1, 2, 1]), reference=reference, duration=15), name).mae
        < 0.05
    )


def test_a_system_takes_no_further_matrices():
    with pytest.raises(vipc.VipcError, match="Leave out"):
        linear(vipc.LinearModel([[0.9]], [[1]]), discrete=True)


def test_the_generalized_controller_refuses_a_large_plant_at_once():
    with pytest.raises(DesignError, match="the limit is 150"):
        vipc.make_controller("generalized", linear(A=-np.eye(100), B=np.ones(100)))
