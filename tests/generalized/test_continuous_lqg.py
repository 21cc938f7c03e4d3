import control
import numpy as np
import pytest

import vipc
from vipc import LinearModel, NoiseFilter, WhiteNoise
from vipc.errors import DesignError, InputError
from vipc.generalized.quadratic_cost import stationary_cost
from vipc.generalized.random_systems import random_system
from vipc.numerics.continuous import static

WHITE = {"process_intensity": 1.0, "measurement_intensity": 1.0}
LAG = NoiseFilter([1], [1, 1])


def random_plant(seed):
    rng = np.random.default_rng(seed)
    return LinearModel(*(rng.standard_normal(shape) for shape in [(3, 3), (3, 2), (4, 3), (4, 2)]))


@pytest.mark.parametrize("seed", range(4))
def test_white_noise_agrees_with_python_control(seed):
    plant, Q, R, W, V = (
        random_plant(seed),
        np.diag([1, 2, 3]),
        np.diag([2, 1]),
        np.diag([1, 4, 2]),
        0.3 * np.eye(4),
    )
    noise = {"process_intensity": W, "measurement_intensity": V}
    design = vipc.continuous_lqg(plant, Q, R, **noise)
    (K, S, _), (L, P, _) = control.lqr(plant.A, plant.B, Q, R), control.lqe(plant.A, np.eye(3), plant.C, W, V)
    np.testing.assert_allclose(design.regulator.gain, K, rtol=1e-7)
    np.testing.assert_allclose(design.estimator.gain, L, rtol=1e-7)
    assert design.cost == pytest.approx(np.trace(P @ Q + S @ L @ V @ L.T))
    assert vipc.lq_cost(plant, control.ss(*design.feedback()), Q, R, **noise) == pytest.approx(design.cost)


@pytest.mark.parametrize("seed", range(3))
def test_the_action_settles_at_a_constant_prior(seed):
    plant = random_plant(seed)
    controller = control.ss(*vipc.continuous_lqg(plant, 1, 1, **WHITE).controller())
    around = control.ss(plant.A, plant.B, np.eye(6, 4) @ plant.C, np.eye(6, 4) @ plant.D)
    np.testing.assert_allclose(control.feedback(controller, around, 1).dcgain()[:, 4:], np.eye(2), atol=1e-8)


@pytest.mark.parametrize(
    ("states", "channels", "order"), [(1, 1, 0), (3, 1, 2), (6, 1, 2), (2, 3, 2), (3, 1, 5)]
)
def test_the_singular_optimum_by_two_routes_and_as_a_lower_bound(states, channels, order):
    for seed in range(3):
        plant = random_system(states, channels, order, np.random.default_rng(seed)).plant
        design = vipc.continuous_lqg(plant, 1, 1)
        assert stationary_cost(design.closed_loop()) == pytest.approx(
            design.cost, rel=1e-8 if order < 5 else 1e-5
        )
        proper = vipc.continuous_lqg(plant, 1, 1, measurement_intensity=1e-6).feedback()
        assert design.cost < vipc.lq_cost(plant, proper, 1, 1) < np.inf


def test_outputs_of_unequal_smoothness_and_filters_with_zeros():
    noises = {
        "process_noise": [NoiseFilter([1, 2], [1, 3, 1]), WhiteNoise(0.5)],
        "measurement_noise": [NoiseFilter([2, 1], [1, 2, 2, 1]), WhiteNoise(1.0)],
    }
    plant = LinearModel([[0, 1], [2, -1]], [0, 1], **noises)
    nearly = vipc.continuous_lqg(plant, 1, 1, measurement_intensity=[1e-13, 0]).cost
    assert 1 < nearly / vipc.optimal_cost(plant, 1, 1) < 1.002


def test_the_cost_of_a_static_gain_has_its_closed_form():
    # u = -3 y with y = x + u / 2 is u = -1.2 x, so x has variance 1 / (2 * 0.2).
    plant, gain = LinearModel(1, 1, 1, 0.5), static(np.array([[-3.0]]))
    assert vipc.lq_cost(plant, gain, 1, 2, process_intensity=1) == pytest.approx((1 + 2 * 1.2**2) / 0.4)
    assert vipc.lq_cost(plant, gain, 1, 2, **WHITE) == np.inf  # white noise reaches u
    with pytest.raises(InputError, match="ill-posed"):
        vipc.lq_cost(plant, static(np.array([[2.0]])), 1, 1, **WHITE)
    with pytest.raises(InputError, match="must map the plant's 1 outputs"):
        vipc.lq_cost(plant, static(np.ones((2, 1))), 1, 1, **WHITE)


@pytest.mark.parametrize(
    ("B", "C", "changes", "cause"),
    [
        ([1, 1], [0, 1], {}, "not detectable.*mode at 2"),
        ([0, 1], [1, 1], {}, "not stabilizable.*mode at 2"),
        ([1, 1], [[1, 1], [1, 1]], {"measurement_noise": None}, "noise of their own"),
        ([1, 1], [1, 1], {"measurement_noise": None, "process_noise": None}, "has no noise"),
        ([1, 1], [1, 1], {"dt": 0.1}, "continuous"),
    ],
)
def test_a_plant_without_an_optimum_is_refused_with_the_cause(B, C, changes, cause):
    plant = LinearModel(
        np.diag([2, -1]), B, C, **{"process_noise": [LAG] * 2, "measurement_noise": [LAG]} | changes
    )
    with pytest.raises(vipc.VipcError, match=cause):
        vipc.optimal_cost(plant, 1, 1)


def test_bad_weights_and_an_improper_controller_are_refused():
    plant = LinearModel(1, 1, 1, process_noise=[LAG], measurement_noise=[LAG])
    with pytest.raises(InputError, match="R must be symmetric and positive definite"):
        vipc.optimal_cost(plant, 1, 0)
    with pytest.raises(DesignError, match="differentiates y"):
        vipc.continuous_lqg(plant, 1, 1).controller()
