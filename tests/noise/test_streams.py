import copy
import pickle

import numpy as np
import pytest
from scipy import signal
from scipy.integrate import quad

from vipc import GaussianNoise, NoiseFilter, WhiteNoise
from vipc.errors import InputError

COLORED = {
    "filter": (NoiseFilter([2], [1, 2, 1]), lambda h: (1 + h) * np.exp(-h)),
    "gaussian": (GaussianNoise(1.0, 0.7), lambda h: np.exp(-(h**2) / (4 * 0.7**2))),
}


@pytest.mark.parametrize("dt", [0.2, 1.5, 100.0])
@pytest.mark.parametrize("kind", COLORED)
def test_samples_have_the_autocovariance_at_any_time_step(kind, dt):
    noise, autocovariance = COLORED[kind]
    samples = noise.stream(dt, np.random.default_rng(0))(200_000)
    measured = [np.mean(samples[lag:] * samples[: len(samples) - lag]) for lag in range(4)]
    assert measured == pytest.approx(autocovariance(dt * np.arange(4)), abs=0.035)


@pytest.mark.parametrize("noise", [NoiseFilter([1], np.poly([-1] * 4)), GaussianNoise(2.0, 0.5)])
def test_the_first_samples_are_stationary_and_smooth_at_a_tiny_step(noise):
    rng, dt = np.random.default_rng(1), 1e-5
    first = np.array([noise.stream(dt, rng)(3) for _ in range(400)])
    variances = [np.mean(np.diff(first, k)[:, 0] ** 2) / dt ** (2 * k) for k in range(3)]
    assert variances == pytest.approx(np.diag(noise.derivative_covariance(2).astype(float)), rel=0.25)


@pytest.mark.parametrize("noise", [COLORED["filter"][0], COLORED["gaussian"][0], WhiteNoise(2.0)])
def test_draws_do_not_depend_on_splitting_copying_or_other_channels(noise):
    whole = noise.stream(0.1, np.random.default_rng(2))(9000)
    rng = np.random.default_rng(2)
    draw, other = noise.stream(0.1, rng), noise.stream(0.1, rng)
    parts = [draw(1), draw(0), draw(4999)]
    other(7)
    for twin in copy.deepcopy(draw), pickle.loads(pickle.dumps(draw)):  # noqa: S301
        assert np.array_equal(np.concatenate([*parts, twin(4000)]), whole)


def test_three_descriptions_give_one_filter():
    zeros, poles = [-3], [-1 + 2j, -1 - 2j, -4, -0.5]
    A, B, C, _ = signal.zpk2ss(zeros, poles, 5)
    turn = np.random.default_rng(0).standard_normal((4, 4))
    direct = NoiseFilter.from_zeros_poles(zeros, poles, 5)
    turned = NoiseFilter.from_state_space(turn @ A @ np.linalg.inv(turn), turn @ B, C @ np.linalg.inv(turn))
    assert turned.relative_degree == direct.relative_degree == 3
    assert turned.numerator == pytest.approx([5, 15])
    power = quad(lambda w: abs(signal.freqs_zpk(zeros, poles, 5, [w])[1][0]) ** 2, 0, np.inf)[0] / np.pi
    assert [direct.deviation, turned.deviation] == pytest.approx([np.sqrt(power)] * 2)
    assert copy.deepcopy(direct).deviation == direct.deviation


def test_the_rational_stand_in_approaches_gaussian_noise():
    noise = GaussianNoise(2.0, 0.3)
    exact = np.diag(noise.derivative_covariance(2).astype(float))
    for poles, error in (6, 0.3), (12, 1e-2), (20, 1e-4):
        variances = np.diag(noise.as_filter(poles).derivative_covariance(2).astype(float))
        assert variances == pytest.approx(exact, rel=error)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: NoiseFilter([1], [1, -2]), "unstable.*pole at 2"),
        (lambda: NoiseFilter([1], [1, 1, 0]), "unstable"),
        (lambda: NoiseFilter([1], [1, 0, 1]), "unstable"),
        (lambda: NoiseFilter([1, 0], [1, 1]), "more poles than zeros"),
        (lambda: NoiseFilter([0], [1, 1]), "not all zero"),
        (lambda: NoiseFilter.from_zeros_poles([], [-1 + 1j]), "conjugate pairs"),
        (lambda: NoiseFilter.from_state_space(-np.eye(2), [1], [1, 1]), "one entry per state"),
        (lambda: GaussianNoise(1, 0), "smoothness must be positive"),
    ],
)
def test_bad_noise_is_refused_with_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
