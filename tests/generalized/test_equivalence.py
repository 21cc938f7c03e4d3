import control
import numpy as np
import pytest

import vipc
from vipc import LinearModel
from vipc.errors import DesignError
from vipc.generalized.reduced import ReducedTuning

WHITE = {"process_intensity": 1.0, "measurement_intensity": 1.0}


@pytest.mark.parametrize(
    ("rate", "cost", "pole"),
    [
        (1e2, 18.873011, 0.8995),
        (1e3, 16.699215, 0.9851),
        (1e4, 16.506454, 0.9984),
        (1e5, 16.487396, 0.99984),
        (1e6, 16.485493, 0.99998),
    ],
)
def test_the_scalar_plant_converges_only_with_the_substitution(rate, cost, pole):
    plant = LinearModel(1, 1, 1)
    tuning = vipc.equivalent_tuning(plant, 1, 1, scale=0.1, **WHITE)
    assert np.ravel(tuning[:3]) == pytest.approx([1 + 2**0.5, 4.14213562, 0.04171573])
    rates = {"velocity_rate": rate, "action_rate": rate}
    assert vipc.lq_cost(
        plant, vipc.reduced_controller(plant, tuning, **rates), 1, 1, **WHITE
    ) == pytest.approx(cost)
    plain = control.ss(*vipc.reduced_controller(plant, tuning, substitute=False, **rates).with_inputs(1))
    assert control.feedback(control.ss(1, 1, 1, 0), plain, 1).poles().real.max() == pytest.approx(
        pole, abs=5e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_limit_is_lqg(seed):
    rng = np.random.default_rng(seed)
    plant = LinearModel(
        *(rng.standard_normal(shape) for shape in [(3, 3), (3, 2), (3 + seed % 2, 3), (3 + seed % 2, 2)])
    )
    Q, R, noise = [1, 2, 0.5], [3, 1], {"process_intensity": [1, 2, 3], "measurement_intensity": 0.2}
    tuning = vipc.equivalent_tuning(plant, Q, R, **noise)
    assert np.linalg.eigvalsh(tuning.input_precision).min() > 0
    reduced = vipc.reduced_controller(plant, tuning).with_inputs(plant.outputs)
    for ours, theirs in zip(reduced, vipc.continuous_lqg(plant, Q, R, **noise).feedback(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


def test_an_unmeasured_state_is_no_obstacle_if_the_gain_ignores_it():
    plant = LinearModel(np.diag([1, -2]), [1, 0], [1, 0])
    limit = vipc.reduced_controller(plant, vipc.equivalent_tuning(plant, 1, 1, **WHITE))
    assert vipc.lq_cost(plant, limit, 1, 1, **WHITE) == pytest.approx(
        vipc.continuous_lqg(plant, 1, 1, **WHITE).cost
    )
    with pytest.raises(DesignError, match="Measure every state"):
        vipc.equivalent_tuning(LinearModel([[0, 1], [1, 0]], [0, 1], [1, 0]), 1, 1, **WHITE)


def test_table_4_2_can_reverse_every_sign():
    weights = vipc.equivalent_weights(LinearModel(-1, 1, 1), -2, 1)
    assert np.ravel(weights[:5]) == pytest.approx([-2, -1 / 4, -1 / 2, 2, -1 / 2])
    assert not weights.is_lq_problem


def test_table_4_2_where_it_is_an_lq_problem():
    plant = LinearModel(-1, 1, 1)
    weights = vipc.equivalent_weights(plant, 2, 1)
    assert weights.is_lq_problem
    assert control.lqr(-1, 1, weights.Q, weights.R)[0] == pytest.approx(weights.gain)
    limit = vipc.reduced_controller(plant, ReducedTuning(1, 2, weights.input_precision, 1, 1))
    np.testing.assert_allclose([-limit.C[0, 0], limit.D[0, 1]], weights.gain[0, 0])  # and the feedforward K B
