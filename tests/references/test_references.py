import math
import pickle

import numpy as np
import pytest

from vipc.errors import InputError
from vipc.references import (
    Chirp,
    Constant,
    FunctionReference,
    LiveTarget,
    Sinusoid,
    Stack,
    Step,
    Waypoints,
    as_reference,
)

TIMES = np.linspace(-3.01, 12.02, 203)
SETTLING = [
    Constant([1, 2]),
    Sinusoid([1, 2, 3], [0.5, -0.5, 0], 0.3),
    Sinusoid() + Sinusoid(2, [1, 3]) + [1, -1],
    Step([1, 2], 2.5, -1),
    Waypoints([0, 1, 4], [[0, 1], [1, 0], [0.5, 2]]),
    Stack(Sinusoid(), Constant([1, 2]), Step()),
]
ALL = [*SETTLING, Chirp([1, 2], 0.1, 3, 10), FunctionReference(math.sin), LiveTarget([1, 2])]


@pytest.mark.parametrize("reference", ALL, ids=str)
def test_derivatives_equal_differences_and_survive_pickling(reference):
    slopes = (reference.sample(TIMES + 1e-4) - reference.sample(TIMES - 1e-4)) / 2e-4
    np.testing.assert_allclose(slopes[:2], reference.sample(TIMES)[1:], atol=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(reference))(TIMES), reference(TIMES))  # noqa: S301
    assert reference.sample(np.empty(0)).shape == (3, 0, reference.joints)


@pytest.mark.parametrize("reference", SETTLING, ids=str)
def test_spectrum_gives_the_settled_motion(reference):
    frequencies, amplitudes = reference.spectrum()
    late = TIMES + 20
    np.testing.assert_allclose(
        (np.exp(1j * np.outer(late, frequencies)) @ amplitudes).real, reference(late), atol=1e-12
    )


def test_chirp_equals_scipys():
    from scipy.signal import chirp

    t = np.linspace(0, 10, 50)
    expected = chirp(t, 0.1 / (2 * np.pi), 10, 3 / (2 * np.pi), phi=-90)
    np.testing.assert_allclose(Chirp(1, 0.1, 3, 10)(t)[:, 0], expected, atol=1e-12)


def test_two_waypoints_give_the_minimum_jerk_polynomial():
    s = np.linspace(0, 1, 11)
    np.testing.assert_allclose(
        Waypoints([0, 2], [0, 1])(2 * s)[:, 0], 10 * s**3 - 15 * s**4 + 6 * s**5, atol=1e-12
    )


@pytest.mark.parametrize("velocity", [None, lambda t: 3 * math.cos(3 * t)])
def test_function_differences_are_accurate(velocity):
    times = np.append(TIMES, 0)
    found = FunctionReference(lambda t: math.sin(3 * t), velocity).sample(times)
    np.testing.assert_allclose(found, Sinusoid(1, 3).sample(times), atol=1e-6)


def test_a_jump_in_a_function_gives_no_spike():
    samples = FunctionReference(lambda t: math.sqrt(t) ** 2 + (t >= 1)).sample(np.arange(2000) / 1000)
    np.testing.assert_allclose(samples[1], 1, atol=1e-6)
    np.testing.assert_allclose(samples[2], 0, atol=1e-6)


def test_a_live_target_moves_inside_a_sum():
    target = LiveTarget([0, 0])
    total = np.array([1, 2]) + target
    target.set([1, 1], velocity=3)
    assert total.live
    assert total.sample(np.array([5.0]))[:, 0].tolist() == [[2, 3], [3, 3], [0, 0]]


def test_only_numbers_and_expressions_are_offsets():
    mixed = as_reference(["1 + sin(t)", 2, math.cos, Constant(5)], 4, origin=np.full(4, 10.0))
    assert mixed(0).tolist() == [11, 12, 1, 5]
    step = as_reference("step(t - 2)", 2, origin=np.array([1.0, 2.0]))
    assert (str(step), step.time, step.target.tolist()) == ("step(t - 2)", 2, [2, 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_reference([1, 2], 3), "lists 2 entries"),
        (lambda: as_reference(Constant([1, 2]), 3), "2 columns"),
        (lambda: as_reference(None), "got None"),
        (lambda: as_reference(math.nan), "finite"),
        (lambda: Sinusoid([1, 2], [1, 2, 3]), "amplitude has shape"),
        (lambda: Constant([1, 2]) + Constant([1, 2, 3]), "2 and 3 joints"),
        (lambda: Waypoints([0, 0], [1, 2]), "increasing"),
        (lambda: FunctionReference(lambda t: math.inf if t > 1 else 0)(2), "at t = 1.99"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
