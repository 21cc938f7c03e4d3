"""Values for four scalar plants that were computed independently of this package, in 256-bit arithmetic."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import vipc
from vipc import GeneralizedModel, Rates, generalized_cost
from vipc.errors import DesignError
from vipc.generalized.generalized_loop import exact_loop
from vipc.generalized.quadratic_cost import QuadraticProblem, stationary_cost
from vipc.numerics.continuous import static

PLANTS = {"unstable": (1, 0, 2), "stable": (-1, 0, 2), "feedthrough": (-1, 0.5, 2), "order-5": (1, 0, 5)}


def plant(name):
    A, D, order = PLANTS[name]
    w, z = (
        [vipc.NoiseFilter.from_zeros_poles([], [pole] * (order + 1), power**0.5)]
        for pole, power in zip((-1, -2), {2: (6, 192), 5: (12, 24576)}[order], strict=True)
    )
    return vipc.LinearModel(A, 1, 1, D, process_noise=w, measurement_noise=z)


@cache
def tuned(name, **options):
    return vipc.tune_generalized(plant(name), 1, 1, order=PLANTS[name][2], **options)


@pytest.mark.parametrize(
    ("name", "optimal", "full_information", "uncontrolled", "regularized"),
    [
        ("unstable", 3.9797576032, 0.5661254970, np.inf, (5.6721738, 4.2878621)),
        ("stable", 0.7346654792, 0.5055178904, 0.9375, (0.7435571, 0.73648327)),
        ("feedthrough", 0.7346654792, 0.5055178904, 0.9375, (0.7435571, 0.73648327)),
        ("order-5", 1.3245782913, 0.7042089693, np.inf, (3.4504769, 1.8512887)),
    ],
)
def test_lqg(name, optimal, full_information, uncontrolled, regularized):
    model = plant(name)
    design = vipc.continuous_lqg(model, 1, 1)
    noise = design.problem.state_noise
    assert vipc.optimal_cost(model, 1, 1) == pytest.approx(optimal, rel=1e-9)
    assert stationary_cost(design.closed_loop()) == pytest.approx(optimal, rel=1e-9)
    assert np.trace(noise.T @ design.regulator.cost_to_go @ noise) == pytest.approx(
        full_information, rel=1e-9
    )
    assert vipc.lq_cost(model, static(np.zeros((1, 1))), 1, 1) == pytest.approx(uncontrolled, rel=1e-12)
    for deviation, cost in zip((1e-2, 1e-4), regularized, strict=True):
        white = {"measurement_intensity": deviation**2}
        noisy = vipc.continuous_lqg(model, 1, 1, **white)
        assert noisy.cost == pytest.approx(cost, rel=1e-7)
        assert vipc.lq_cost(model, noisy.controller(), 1, 1, **white) == pytest.approx(cost, rel=1e-7)


def test_the_gap_to_the_singular_optimum_shrinks_like_the_cube_root_of_the_noise():
    model = plant("unstable")
    costs = [vipc.continuous_lqg(model, 1, 1, measurement_intensity=each**2).cost for each in (1e-3, 1e-6)]
    gaps = np.array(costs) - vipc.optimal_cost(model, 1, 1)
    assert gaps[1] > 0
    assert 9 < gaps[0] / gaps[1] < 12


@pytest.mark.parametrize(
    ("name", "costs", "states", "pole"),
    [
        ("stable", (2.0211818645, 2.0211707109, 2.0201210649), 14, -0.23150617),
        ("feedthrough", (1.1777119374, 1.1777016118, 1.1767625642), 15, -0.30385619),
    ],
)
def test_identity_rates(name, costs, states, pole):
    model = GeneralizedModel(plant(name), 2)
    found = [generalized_cost(model, Rates(), 1, 1, derivative_lag=lag) for lag in (0, 1e-4, 1e-2)]
    assert found == pytest.approx(costs, rel=1e-10)
    loop = exact_loop(QuadraticProblem.of(model.plant, 1, 1), 2, model.system(model.descents(Rates())))
    assert len(loop.A) == states
    assert np.linalg.eigvals(loop.rounded().A).real.max() == pytest.approx(pole, rel=1e-7)


@pytest.mark.parametrize(("action_rate", "exact"), [(12.1, 4.0632338320), (11.9, np.inf)])
def test_a_loop_that_is_stable_only_with_exact_derivatives(action_rate, exact):
    state_rate = [[0.52, -3.8, -4.9], [0.76, 1.0, -0.51], [0.75, 1.2, 0.83]]
    input_rate = [[2.5, -0.23, -2.2], [0.71, 1.2, -0.37], [1.1, 0.43, 1.9]]
    model, rates = (
        GeneralizedModel(plant("unstable"), 2),
        Rates(state_rate, input_rate, action_rate, [0.12, 8.2, 0.62]),
    )
    assert generalized_cost(model, rates, 1, 1, derivative_lag=0) == pytest.approx(exact, rel=1e-10)
    assert generalized_cost(model, rates, 1, 1, derivative_lag=1e-4) == np.inf


@pytest.mark.parametrize(
    ("name", "lag", "to_beat"),
    [
        ("unstable", 1e-4, 3.987054),
        ("unstable", 1e-6, 3.984386),
        ("stable", 1e-4, 0.738169),
        ("feedthrough", 1e-4, 0.737729),
        ("order-5", 1e-4, 1.462577),
    ],
)
def test_tuning_beats_the_best_that_a_search_with_exact_derivatives_found(name, lag, to_beat):
    # Which rates one seed ends with depends on round-off, and so on the processor and the libraries.
    designs = (tuned(name, derivative_lag=lag, seed=seed) for seed in range(4))
    assert any(design.optimal_cost < design.cost < to_beat for design in designs)


@pytest.mark.parametrize("name", ["unstable", "feedthrough"])
def test_a_simulated_cost_is_the_exact_one_within_its_sampling_error(name):
    design = tuned(name, measurement_intensity=1e-2)
    exact = generalized_cost(design.model, design.rates, 1, 1)
    env = gym.make("vipc/LinearSystem-v0", system=plant(name), reference="0", dt=0.002, duration=8000)
    run = vipc.simulate(env, vipc.make_controller("generalized", env, **design.settings()), seed=1)
    state = run.position[1:] - PLANTS[name][1] * run.action[:-1]
    batches = (state**2 + run.action[1:] ** 2)[-3_900_000:].reshape(39, -1).mean(axis=1)
    error = batches.std(ddof=1) / np.sqrt(len(batches))
    assert error < 0.04 * exact
    assert abs(batches.mean() - exact) < 3 * error


def test_a_time_step_too_coarse_for_the_rates_is_refused_with_one_that_works():
    # Fixed rates: tuned ones differ with the processor's round-off, and so does the step that they need.
    settings = Rates(100, 100, 100, 1)._asdict() | {"derivative_lag": 1e-3}
    noise = [vipc.NoiseFilter([1], [1, 3, 3, 1])]
    lag = vipc.LinearModel(-1, 1, 1, process_noise=noise, measurement_noise=noise)

    def controller(dt):
        return vipc.make_controller("generalized", vipc.Task(lag, "0", dt), **settings)

    with pytest.raises(DesignError, match=r"dt=0\.01 is too coarse.*Use dt=") as refusal:
        controller(0.01)
    advised = float(str(refusal.value).partition("Use dt=")[2].partition(",")[0])
    assert advised == 1e-5
    env = gym.make("vipc/LinearSystem-v0", system=lag, reference="0", dt=advised, duration=0.01)
    assert vipc.analyze(env, controller(advised)).stable
