import control
import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc import GeneralizedModel, LinearModel, NoiseFilter, Rates
from vipc.errors import DesignError, InputError
from vipc.generalized.equations import FORMULATIONS
from vipc.generalized.sampling import sample
from vipc.numerics.continuous import ContinuousSystem

NOISE = NoiseFilter([1], [1, 3, 3, 1])
MATRICES = [[-1, 1], [0, -2]], np.eye(2), np.eye(2), [[0.3, 0], [0.1, 0]]
PLANT = LinearModel(*MATRICES, process_noise=[NOISE] * 2, measurement_noise=[NOISE] * 2)


def quiet_env(**arguments):
    """The controller is told of noise, but none acts."""
    return gym.make(
        "vipc/LinearSystem-v0", system=LinearModel(*MATRICES), nominal={"system": PLANT}, **arguments
    )


def test_sampling_is_exact_for_inputs_that_run_straight_between_samples():
    rng, dt = np.random.default_rng(0), 0.3
    system = ContinuousSystem(
        *(rng.standard_normal(shape) for shape in [(3, 3), (3, 2), (1, 3)]), np.zeros((1, 2))
    )
    inputs, sampled = np.vstack([np.zeros(2), rng.standard_normal((8, 2))]), sample(system, dt)
    ahead, outputs = np.zeros(3), []
    for present in inputs:
        state = ahead + sampled.present @ present
        ahead = sampled.transition @ state + sampled.past @ present
        outputs.append((sampled.output @ state).item())
    expected = control.forced_response(control.ss(*system), dt * np.arange(9), inputs.T).outputs[0]
    np.testing.assert_allclose(outputs, expected, atol=1e-10)


@pytest.mark.parametrize("prior", [None, "reference"])
@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_it_follows_a_constant_reference(formulation, prior):
    env = quiet_env(reference=["1", "-0.5"], dt=0.01, duration=200, initial_state=[0.3, 0.2])
    run = vipc.simulate(env, vipc.make_controller("generalized", env, formulation=formulation, prior=prior))
    np.testing.assert_allclose(run.position[-1], [1, -0.5], atol=1e-3)


def test_the_action_and_the_beliefs_settle_on_a_constant_prior():
    env = quiet_env(reference="0", dt=0.01, duration=200)
    controller = vipc.make_controller("generalized", env, prior=[1.0, 2.0])
    run = vipc.simulate(env, controller, record=True)
    np.testing.assert_allclose(run.action[-1], [1, 2], atol=1e-6)
    np.testing.assert_allclose(run.trace["beliefs"]["state_belief"][-1], [2, 1, 0, 0, 0, 0], atol=1e-5)
    assert max(abs(error[-1]).max() for error in run.trace["errors"].values()) < 1e-5


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_a_noisy_simulation_has_the_exact_cost(formulation):
    rates, lag = Rates(action_rate=0.1), {"derivative_lag": 0.1}
    env = gym.make("vipc/LinearSystem-v0", system=PLANT, reference="0", dt=0.01, duration=12_000)
    run = vipc.simulate(
        env, vipc.make_controller("generalized", env, formulation=formulation, **rates._asdict(), **lag)
    )
    states = run.position[1:] - run.action[:-1] @ PLANT.D.T
    batches = np.sum(states**2 + 20 * run.action[1:] ** 2, axis=1)[-1_170_000:].reshape(39, -1).mean(axis=1)
    exact = vipc.generalized_cost(GeneralizedModel(PLANT, 2, formulation), rates, 1, 20, **lag)
    assert abs(batches.mean() - exact) < 3 * batches.std(ddof=1) / np.sqrt(39) < 0.2 * exact


def test_a_gym_loop_equals_simulate_and_keeps_to_the_action_limit():
    push = [{"kind": "push", "force": 1, "end": 1}]
    env = gym.make(
        "vipc/LinearSystem-v0",
        system=PLANT,
        reference="sin(t)",
        dt=0.01,
        duration=3,
        action_limit=0.5,
        imperfections=push,
    )
    controller = vipc.make_controller("generalized", env)
    run, (observation, _), actions = vipc.simulate(env, controller, seed=3), env.reset(seed=3), []
    controller.reset()
    for _ in range(300):
        actions.append(controller(observation))
        observation = env.step(actions[-1])[0]
    np.testing.assert_allclose(actions, run.action, atol=1e-9)
    assert np.abs(actions).max() == 0.5


def test_analysis_and_effort_take_an_environment_with_process_noise():
    env = gym.make("vipc/LinearSystem-v0", system=PLANT, reference="1", dt=0.01, duration=3)
    controller = vipc.make_controller("generalized", env)
    assert vipc.analyze(env, controller).stable
    assert 0 < vipc.effort(env, vipc.simulate(env, controller)) < np.inf


def test_saturation_does_not_wind_up_the_action():
    push = [{"kind": "push", "force": 5, "end": 100}]
    env = quiet_env(reference="0", dt=0.01, duration=150, action_limit=0.2, imperfections=push)
    run = vipc.simulate(env, "generalized")
    assert abs(run.action[9_000]).max() == 0.2
    assert abs(run.action[-1]).max() < 0.01


def test_defaults_track_on_a_plant_that_declares_no_noise():
    run = vipc.simulate(gym.make("vipc/MassSpringDamper-v0", reference="sin(t)"), "generalized")
    assert abs(run.position - run.reference)[-5000:].mean() < 0.02


def test_unstable_rates_diverge_and_missing_ones_are_asked_for():
    env = quiet_env(reference="1", dt=0.01, duration=5)
    assert vipc.simulate(env, vipc.make_controller("generalized", env, action_rate=-1)).status == "diverged"
    with pytest.raises(InputError, match="prior"):
        vipc.make_controller("generalized", env, prior="sin(t)")
    with pytest.raises(DesignError, match="tune_generalized"):
        vipc.make_controller(
            "generalized", vipc.Task(LinearModel([[0, 1], [9, 0]], [0, 1], [-1, 1]), "0", 0.01)
        )


@pytest.mark.parametrize("mass", [1e-3, 1])
def test_the_defaults_suit_a_plant_with_a_mode_faster_than_the_samples(spring, mass):
    run = vipc.simulate(spring(mass=mass, damping=37, dt=0.1, duration=400, reference=1), "generalized")
    assert run.position[-1] == pytest.approx(1, abs=0.05)
