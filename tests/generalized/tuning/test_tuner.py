import gymnasium as gym
import numpy as np
import pytest
from flint import arb, arb_mat, ctx

import vipc
from vipc import GeneralizedModel, LinearModel, NoiseFilter, Rates
from vipc.controllers.files import save_controller
from vipc.errors import DesignError, InputError
from vipc.generalized.generalized_loop import filtered_loop
from vipc.generalized.quadratic_cost import QuadraticProblem, stationary_cost
from vipc.generalized.random_systems import random_system
from vipc.generalized.tuning.objective import Objective
from vipc.generalized.tuning.quasi_newton import minimize
from vipc.generalized.tuning.tuner import TuningError

NOISE = NoiseFilter([1], [1, 3, 3, 1])


def noisy(A, B, C, D=None, noise=NOISE):
    bare = LinearModel(A, B, C, D)
    return LinearModel(
        A, B, C, D, process_noise=[noise] * bare.states, measurement_noise=[noise] * bare.outputs
    )


def cost_by_hand(a, d, design, lag):
    """Equation 3-1 around dx/dt = a x + u + w, y = x + d u + z, sharing no code with the package."""
    with ctx.workprec(300):
        wide = np.frompyfunc(arb, 1, 1)
        kx, ku, rho, Pu = map(wide, design.rates)
        unit, shift, P = wide(np.eye(16)), np.eye(3, k=1), np.array([[6, 0, 2], [0, 16, 0], [2, 0, 6]])
        x, w, z, lags, mx, mu, u = np.split(unit, [1, 4, 7, 9, 12, 15])
        y = [(x + d * u + z[:1])[0]]
        for lagged in lags:
            y.append((y[-1] - lagged) / lag)
        motion, colored = shift - a * np.eye(3), np.array([[0, 1, 0], [0, 0, 1], [-1, -3, -3]])
        ey, ex = P @ (np.array(y) - mx - d * mu), P @ (motion @ mx - mu)
        beliefs = shift @ mx - kx @ (motion.T @ ex - ey), shift @ mu - ku @ (Pu @ mu - d * ey - ex)
        A = np.vstack(
            [a * x + u + w[:1], colored @ w, colored @ z, y[1:], *beliefs, -(d - 1 / a) * rho @ ey[:1]]
        )
        lyapunov = arb_mat((np.kron(A, unit) + np.kron(unit, A)).tolist()).mid()
        noise = arb_mat(256, 1, (-np.diag(np.isin(range(16), [3, 6])).astype(float)).ravel().tolist())
        covariance = np.reshape(lyapunov.solve(noise, algorithm="approx").entries(), (16, 16))
        stable = all(arb_mat(covariance[:k, :k].tolist()).mid().det() > 0 for k in range(1, 17))
        return float(covariance[0, 0] + covariance[15, 15]) if stable else np.inf


@pytest.mark.parametrize(("a", "d"), [(1, 0), (2, -0.75)])
def test_the_reported_cost_is_that_of_the_float64_matrices(a, d):
    design = vipc.tune_generalized(noisy(a, 1, 1, d), 1, 1)
    assert all(matrix.dtype == np.float64 for matrix in design.rates)
    assert np.array_equal(design.input_precision, np.diag(abs(np.diag(design.input_precision))))
    assert design.cost == pytest.approx(cost_by_hand(a, d, design, 1e-4), rel=1e-6)
    assert 1 < design.ratio < 1.05


@pytest.mark.parametrize(
    ("states", "channels", "order", "bound"), [(3, 1, 2, 1.025), (1, 3, 2, 1.1), (1, 1, 5, np.inf)]
)
def test_random_systems(states, channels, order, bound):
    plant = random_system(states, channels, order, np.random.default_rng(1)).plant
    design = vipc.tune_generalized(plant, 1, 1, order=order, evaluations=0)
    assert 1 < design.ratio < bound
    assert design.cost == vipc.generalized_cost(design.model, design.rates, 1, 1)


def test_the_analytic_gradient_in_all_four_matrices():
    plant, rng = noisy([[-1, 1], [0, -2]], np.eye(2), np.eye(2), [[0.3, 0], [0, 0]]), np.random.default_rng(0)
    model = GeneralizedModel(plant, 1)
    objective, rates = Objective(QuadraticProblem.of(plant, 1, 1), model, 0.1), model.checked(Rates())
    cost = objective.near(rates, excess=0.01)
    point = 0.01 * rng.standard_normal(cost.size)
    differences = [
        (cost(point + step)[0] - cost(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(cost.size)
    ]
    assert cost.size == 16 + 16 + 4 + 4
    np.testing.assert_allclose(cost(point)[1], differences, atol=1e-5)
    # Without its penalties, the function is the logarithm of the exact cost.
    cost, point = objective.near(rates, excess=1e-9), 1e-5 * point
    moved = objective.moved(rates, cost.changes(point))
    before, after = (vipc.generalized_cost(model, each, 1, 1, derivative_lag=0.1) for each in (rates, moved))
    assert cost(point)[0] - cost(0 * point)[0] == pytest.approx(np.log(after / before), rel=1e-3)


def test_the_descent_lowers_the_cost_and_a_seed_repeats():
    plant = noisy(-1, 1, 1)
    start, first, second = (
        vipc.tune_generalized(plant, 1, 1, evaluations=each, seed=4) for each in (0, 150, 150)
    )
    assert first.cost < start.cost
    assert all(map(np.array_equal, first.rates, second.rates))


def test_bfgs_backs_away_from_where_the_cost_is_infinite():
    def barrier(point):
        return (
            (np.inf, point)
            if point[0] >= 1
            else (-np.log(1 - point[0]) - 100 * point[0], 1 / (1 - point) - 100)
        )

    assert minimize(barrier, np.eye(1), 100)[-1] == pytest.approx([0.99])


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (noisy([[0, 1], [-1, -0.1]], [0, 1], np.eye(2)), {}),
        (noisy(1, 1, 1, noise=vipc.GaussianNoise(1, 0.3)), {"measurement_intensity": 1e-4}),
        (noisy(-1, 1, 1, noise=vipc.WhiteNoise(1)), {"order": 0}),
    ],
    ids=["two outputs", "gaussian", "white"],
)
def test_plants_outside_the_thesis(plant, options):
    assert 1 < vipc.tune_generalized(plant, 1, 1, **options).ratio < 1.1


def test_a_design_for_a_leaky_model_controls_a_double_integrator():
    A = np.array([[0, 1], [0, 0]])
    design = vipc.tune_generalized(noisy(A - 0.01 * np.eye(2), [0, 1], [1, 0]), 1, 1, evaluations=0)
    truth, model = noisy(A, [0, 1], [1, 0]), design.model
    loop = filtered_loop(
        QuadraticProblem.of(truth, 1, 1), model, model.system(model.descents(design.rates)), 1e-4
    )
    assert 1 < stationary_cost(loop) / vipc.optimal_cost(truth, 1, 1) < 1.1


def test_a_saved_design_tracks_a_reference(tmp_path):
    plant = noisy(1, 1, 1, noise=NOISE.scaled(0.01))
    settings = vipc.tune_generalized(plant, 1, 0.01, measurement_intensity=1e-7).settings()
    env = gym.make("vipc/LinearSystem-v0", system=plant, reference="sin(t)", duration=20)
    controller = vipc.make_controller("generalized", env, **settings)
    save_controller(controller, tmp_path / "tuned.toml")
    assert vipc.simulate(env, tmp_path / "tuned.toml").mae == vipc.simulate(env, controller).mae < 0.02


@pytest.mark.parametrize(
    ("plant", "options", "error", "cause"),
    [
        (noisy(np.diag([2, -1]), [1, 1], [0, 1]), {}, DesignError, "not detectable"),
        (noisy(0, 1, 1), {}, DesignError, "singular"),
        (noisy(0, 1, 1), {"forward_dynamics": -1}, DesignError, "no rates move that pole"),
        (noisy(1, 1, 1, 1), {}, DesignError, "rank 0"),
        (noisy(1, 1, 1), {"order": 3}, InputError, "relative degree"),
        (noisy(1, 1, 1), {"derivative_lag": 0}, InputError, "derivative_lag must be positive"),
        (noisy(-np.eye(30), np.ones(30), np.ones(30)), {}, InputError, "number of states in the loop"),
        (noisy([[0, 1], [9, 0]], [0, 1], [-1, 1]), {"order": 0}, TuningError, "Found no float64 rates"),
    ],
)
def test_refusals_and_failures_name_the_cause(plant, options, error, cause):
    with pytest.raises(error, match=cause):
        vipc.tune_generalized(plant, 1, 1, **options)
