import flint
import numpy as np
import pytest
from scipy.linalg import hilbert, solve_continuous_lyapunov

from vipc.numerics import extended as xp
from vipc.numerics.continuous import derivative_filter, finite_part


@pytest.mark.parametrize("seed", range(10))
def test_covariance_and_stability_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.standard_normal((6, 6)), rng.standard_normal((6, 2))
    A -= np.linalg.eigvals(A).real.max() * np.eye(6)
    assert xp.stationary_covariances(A + 1e-9 * np.eye(6), B) is None
    (covariance,) = xp.stationary_covariances(A - 0.01 * np.eye(6), B)
    expected = solve_continuous_lyapunov(A - 0.01 * np.eye(6), -B @ B.T)
    np.testing.assert_allclose(covariance.astype(float), expected, rtol=1e-7)


def test_poles_thirty_decades_apart():
    (covariance,) = xp.stationary_covariances(np.array([[-1e-10, 1], [0, -1e20]]), np.eye(2))
    assert np.diag(covariance.astype(float)) == pytest.approx([0.5e10, 0.5e-20], rel=1e-12, abs=0)


def test_whitening_beyond_float64_leaves_the_callers_precision_alone():
    before, rows = flint.ctx.prec, hilbert(12)
    white = xp.product(xp.whitener(rows), rows).astype(float)
    np.testing.assert_allclose(white @ white.T, np.eye(12), atol=1e-14)
    assert flint.ctx.prec == before


def test_the_derivative_filter_has_its_transfer_function():
    s = np.array([0.3j, 20j])
    expected = [np.kron((each / (0.1 * each + 1)) ** np.arange(4)[:, None], np.eye(2)) for each in s]
    np.testing.assert_allclose(derivative_filter(2, 3, 0.1).response(s), expected, atol=1e-10)


def test_infinite_poles_are_dropped_unless_the_output_sees_them():
    # x = w / (s + 1), then a = x, da/dt = b.
    E, A = np.array([[1.0, 0, 0], [0, 0, 0], [0, 1, 0]]), np.array([[-1.0, 0, 0], [1, -1, 0], [0, 0, 1]])
    system = finite_part(E, A, np.eye(3, 1), np.eye(3)[1:2])
    assert system.A.shape == (1, 1)
    assert system.response(np.array([2j])).item() == pytest.approx(1 / (2j + 1))
    assert finite_part(E, A, np.eye(3, 1), np.eye(3)[2:]) is None
