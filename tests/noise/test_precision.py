import numpy as np
import pytest
from scipy.integrate import quad

import vipc
from vipc import GaussianNoise, NoiseFilter, WhiteNoise, generalized_precision
from vipc.errors import InputError
from vipc.generalized.random_systems import random_filter

THIRD_ORDER = [[6, 0, 2], [0, 16, 0], [2, 0, 6]]
SIXTH_ORDER = [
    [12, 0, 40, 0, 12, 0],
    [0, 140, 0, 168, 0, 12],
    [40, 0, 432, 0, 168, 0],
    [0, 168, 0, 432, 0, 40],
    [12, 0, 168, 0, 140, 0],
    [0, 12, 0, 40, 0, 12],
]


def spm(s):
    return np.array([[3 / 2, 0, s**2], [0, 2 * s**2, 0], [s**2, 0, 2 * s**4]])


@pytest.mark.parametrize(
    ("gain", "pole", "expected"),
    [
        (1, -1, [[4, 0], [0, 4]]),
        (1, -1, THIRD_ORDER),
        (1, -1, SIXTH_ORDER),
        (6**0.5, -1, [[1, 0, 1 / 3], [0, 8 / 3, 0], [1 / 3, 0, 1]]),
        (192**0.5, -2, [[1, 0, 1 / 12], [0, 2 / 3, 0], [1 / 12, 0, 1 / 16]]),
    ],
)
def test_repeated_poles(gain, pole, expected):
    noise = NoiseFilter.from_zeros_poles([], [pole] * len(expected), gain)
    np.testing.assert_allclose(generalized_precision(noise, len(expected) - 1), expected, rtol=1e-14)


@pytest.mark.parametrize("seed", range(5))
def test_variances_are_the_moments_of_the_spectrum(seed):
    noise = random_filter(3, np.random.default_rng(seed))
    precision = generalized_precision(noise, 3)

    def moment(w, k):
        return abs(w**k * noise.numerator[0] / np.polyval(noise.denominator, 1j * w)) ** 2 / np.pi

    moments = [quad(moment, 0, np.inf, args=k)[0] for k in range(4)]
    assert np.diag(np.linalg.inv(precision)) == pytest.approx(moments, rel=1e-6)
    assert precision[0, 0] == pytest.approx(1)


@pytest.mark.parametrize("s", [0.01, 0.5, 30])
def test_gaussian_noise_gives_the_matrix_of_spm(s):
    np.testing.assert_allclose(generalized_precision(GaussianNoise(1, s), 2), spm(s), rtol=1e-14)
    fitted = vipc.precision_from_autocorrelation(lambda h: np.exp(-(h**2) / (4 * s**2)), 2)
    np.testing.assert_allclose(fitted, spm(s), rtol=1e-5)


def test_a_filter_by_its_autocorrelation_and_its_impulse_response():
    time = np.arange(0, 30, 0.01)
    by_response = vipc.precision_from_impulse_response(time**2 / 2 * np.exp(-time), 0.01, 2)
    by_correlation = vipc.precision_from_autocorrelation(lambda h: (3 + 3 * h + h**2) * np.exp(-h) / 16, 2)
    np.testing.assert_allclose([by_response, by_correlation], [THIRD_ORDER] * 2, rtol=1e-5)


def test_channels_interleave_and_white_noise_has_its_inverse_density():
    first, second = NoiseFilter([1], [1, 2, 1]), GaussianNoise(1, 0.5)
    assert np.array_equal(generalized_precision([first, second], 1), np.diag([4, 1, 4, 0.5]))
    assert np.array_equal(generalized_precision([WhiteNoise(0.25), WhiteNoise(2)], 0), np.diag([4, 0.5]))


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: generalized_precision(NoiseFilter([1], [1, 2, 1]), 2), "relative degree 2.*order=1"),
        (lambda: generalized_precision(NoiseFilter([1, 3], [1, 2, 1]), 1), "relative degree 1"),
        (lambda: generalized_precision(WhiteNoise(1), 1), "no derivatives"),
        (lambda: generalized_precision(0.1, 1), "must be a NoiseFilter"),
        (lambda: vipc.precision_from_autocorrelation(lambda h: np.exp(-h), 1), "Use order=0"),
        (lambda: vipc.precision_from_autocorrelation(lambda h: (1 + h) * np.exp(-h), 2), "Use order=1"),
        (lambda: vipc.precision_from_autocorrelation(lambda h: 1.0, 1), "fall off"),
        (lambda: vipc.precision_from_impulse_response(np.exp(-np.arange(200) / 9), 1, 1), "Use order=0"),
        (lambda: vipc.precision_from_impulse_response(np.ones(200), 1, 0), "not died out"),
    ],
)
def test_more_derivatives_than_the_noise_has_are_refused(ask, cause):
    with pytest.raises(InputError, match=cause):
        ask()
