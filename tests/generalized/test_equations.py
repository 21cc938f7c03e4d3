import numpy as np
import pytest
from scipy.optimize import approx_fprime

import vipc
from vipc import GeneralizedModel, LinearModel, NoiseFilter, Rates
from vipc.errors import DesignError, InputError
from vipc.generalized.equations import FORMULATIONS
from vipc.numerics.linear_map import applied

NOISE = NoiseFilter([1], [1, 3, 3, 1])


def noisy(A, B, C, D=None):
    bare = LinearModel(A, B, C, D)
    return LinearModel(
        A, B, C, D, process_noise=[NOISE] * bare.states, measurement_noise=[NOISE] * bare.outputs
    )


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_the_state_space_form_descends_a_free_energy_written_by_hand(formulation, order):
    rng, (n, m, q), blocks = np.random.default_rng(order), (3, 2, 4), order + 1
    A, B, C, D, forward = (rng.standard_normal(shape) for shape in [(n, n), (n, m), (q, n), (q, m), (n, n)])
    model = GeneralizedModel(noisy(A, B, C, D), order, formulation, forward_dynamics=forward)
    acting = model.sizes["action"]
    kx, ku, rho = (rng.standard_normal((size, size)) for size in (blocks * n, blocks * m, acting))
    Pu, one = rng.uniform(1, 2, blocks * m), vipc.generalized_precision(NOISE, order)
    x, belief, u, y, prior = (rng.standard_normal(blocks * size) for size in (n, m, m, q, m))

    def shifted(vector):
        return np.append(vector[len(vector) // blocks :], np.zeros(len(vector) // blocks))

    def energy(x, v, y):
        motion, x, w, y = (each.reshape(blocks, -1) for each in (shifted(x), x, v, y))
        errors = y - x @ C.T - w @ D.T, motion - x @ A.T - w @ B.T
        return (sum(np.sum(e * (one @ e)) for e in errors) + Pu @ (v - prior) ** 2) / 2

    def slope(function, at):  # a central difference, which is exact for a quadratic
        return (approx_fprime(at, function, 1.0) + approx_fprime(at, function, -1.0)) / 2

    v = {"estimated": belief, "prior": prior}.get(formulation, u)
    on_x, on_v = slope(lambda x: energy(x, v, y), x), slope(lambda v: energy(x, v, y), v)
    shift, (At, Bt, Ct, Dt) = (
        np.eye(blocks * n, k=n),
        (np.kron(np.eye(blocks), each) for each in (forward, B, C, D)),
    )
    sensitivity = (Dt + Ct @ np.linalg.solve(shift - At, Bt))[:, :acting]
    on_u = sensitivity.T @ slope(lambda y: energy(x, v, y), y) + on_v[:acting] * formulation.startswith(
        "known"
    )
    estimated = formulation == "estimated"
    state = np.concatenate([x, *[belief] * estimated, u[:acting]])
    expected = np.concatenate(
        [shifted(x) - kx @ on_x, *[shifted(belief) - ku @ on_v] * estimated, -rho @ on_u]
    )

    system = model.state_space(Rates(kx, ku, rho, Pu))
    inputs = np.concatenate([y, prior, *[u[m:]] * (formulation == "known")])
    np.testing.assert_allclose(system.A @ state + system.B @ inputs, expected, rtol=1e-8, atol=1e-8)
    assert np.array_equal(system.C @ state, u[:m])


@pytest.mark.parametrize("formulation", FORMULATIONS)
def test_filtered_derivatives_tend_to_exact_ones(formulation):
    model = GeneralizedModel(
        noisy([[-1, 1], [0, -2]], np.eye(2), np.eye(2), [[0.3, 0], [0, 0]]), 2, formulation
    )
    exact, filtered = (
        vipc.generalized_cost(model, Rates(action_rate=0.1), 1, 1, derivative_lag=lag) for lag in (0, 1e-7)
    )
    assert exact < np.inf
    assert filtered == pytest.approx(exact, rel=1e-5)


def test_a_huge_input_precision_makes_the_inputs_equal_their_prior():
    plant = noisy(-1, 1, 1, 0.5)
    pinned = vipc.generalized_cost(GeneralizedModel(plant, 2), Rates(input_precision=1e12), 1, 1)
    assert pinned == pytest.approx(vipc.generalized_cost(GeneralizedModel(plant, 2, "prior"), Rates(), 1, 1))


def test_the_two_options_change_only_what_they_name():
    plant = noisy(-1, 1, 1)
    shifted, printed = (
        GeneralizedModel(plant, 2, "known-generalized", shift_action=each).state_space(Rates()).A
        for each in (True, False)
    )
    np.testing.assert_allclose((shifted - printed)[3:], np.eye(3, 6, k=4), atol=1e-12)
    values = {"state_belief": np.array([1, -1, 1]), "prior": np.zeros(3), "outputs": np.array([1, -1, 1])}
    for trust, expected in (True, 3), (False, 0):  # x = exp(-t) obeys the model but for the truncation
        energy = GeneralizedModel(plant, 2, "prior", trust_last_motion=trust).free_energy(np.eye(3))
        assert sum(
            applied(e.terms, values) @ P @ applied(e.terms, values) / 2 for e, P in energy.terms.values()
        ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: GeneralizedModel(noisy(-1, 1, 1), 3), InputError, "relative degree 3"),
        (
            lambda: GeneralizedModel(noisy(0, 1, 1), 2),
            DesignError,
            "forward model is singular.*forward_dynamics",
        ),
        (lambda: GeneralizedModel(noisy(-1, 1, 1, -1), 2), DesignError, "has rank 0"),
        (
            lambda: GeneralizedModel(noisy(-1, [[1, 2]], [[1], [3]]), 2),
            DesignError,
            "rank 1, below the 2 inputs",
        ),
        (lambda: GeneralizedModel(LinearModel(-1, 1), 2), InputError, "declares no measurement_noise"),
        (lambda: GeneralizedModel(noisy(-1, 1, 1), 2, "know"), InputError, "Did you mean 'known'"),
        (
            lambda: GeneralizedModel(noisy(-1, 1, 1), 2).state_space(Rates(np.eye(2))),
            InputError,
            "state_rate.*3 by 3",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
