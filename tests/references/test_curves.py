"""A curve never leaves its data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vipc.references import Recording, Waypoints, as_reference
from vipc.references.columns import Axis

ROW = np.arange(1000)
T = ROW / 100
FINE = np.linspace(0, 9.9, 20_000)


@pytest.mark.parametrize(
    "stamps",
    [
        ROW // 5 * 0.05 + ROW % 5 * 2e-5,
        np.floor(T / 0.0156) * 0.0156,
        np.floor(T),
        np.where((ROW > 300) & (ROW < 340), 3.39 + (ROW - 339) * 1e-5, T),
    ],
    ids=["bursts", "coarse clock", "whole seconds", "one stall"],
)
def test_rows_stamped_on_arrival(stamps):
    position, velocity, _ = Recording(stamps, np.sin(T)).sample(FINE)[..., 0]
    assert np.abs(position - np.sin(FINE)).max() < 0.02
    assert np.abs(velocity - np.cos(FINE)).max() < 0.1


def test_a_long_table_of_steps_is_no_bunch():
    times = np.arange(60) // 2 + np.arange(60) % 2 * 0.999
    levels = np.random.default_rng(0).integers(0, 4, 30)
    np.testing.assert_allclose(
        Recording(times, levels.repeat(2))(np.arange(30) + 0.5)[:, 0], levels, atol=0.07
    )


@pytest.mark.parametrize(
    ("kind", "times", "positions"),
    [(Recording, [0, 1, 1.01, 5, 5.01, 10], [0, 0, 1, 1, 0, 0]), (Waypoints, [0, 0.2, 3], [0, 0.2, 0.3])],
)
def test_uneven_points(kind, times, positions):
    curve = kind(times, positions)(np.linspace(0, times[-1], 5000))
    assert (curve.min(), curve.max()) == pytest.approx((0, max(positions)), abs=1e-9)


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("rows_per_jump", [1, 3])
def test_a_jump_does_not_ring(noise, rows_per_jump):
    levels = np.interp(ROW, [300, 300 + rows_per_jump, 600, 600 + rows_per_jump], [0, 1, 1, 0.5])
    recording = Recording(T, levels + np.random.default_rng(0).normal(0, noise, 1000))
    away = np.abs(np.abs(FINE - 4.52) - 1.5) > 0.04
    assert np.abs(recording(FINE)[:, 0] - np.interp(FINE, T, levels))[away].max() < 2e-3 + 3 * noise
    assert np.median(np.abs(recording(FINE, 1))) < 1e-3 + 10 * noise


@pytest.mark.parametrize(
    "held", [lambda t: np.sin(np.floor(10 * t) / 10 + 0.05), lambda t: np.round(6 * np.sin(t)) / 6]
)
def test_a_slow_or_coarse_sensor_makes_no_steps(held):
    times = np.arange(10_000) / 1000
    errors = np.abs(
        Recording(times, held(times)).sample(FINE)[..., 0] - [np.sin(FINE), np.cos(FINE), -np.sin(FINE)]
    )
    assert (errors[:, 2000:-2000].max(axis=1) < [0.07, 0.15, 0.4]).all()
    assert errors[1].max() < 1.5


def test_a_peak_between_two_rows_is_kept():
    times = np.arange(100) / 10
    assert np.abs(Recording(times, np.sin(2 * np.pi * times))(FINE, 2)).max() == pytest.approx(39.5, rel=0.1)


def test_a_short_gap_is_bridged_by_the_motion_around_it():
    kept = np.abs(T - 3) > 0.2
    assert np.abs(Recording(T[kept], np.sin(T[kept]))(FINE)[:, 0] - np.sin(FINE)).max() < 1e-5


def test_a_long_pause_is_bridged_between_its_ends():
    times = T + 100 * (T > 5)
    recording = Recording(times, np.sin(3 * T) + np.random.default_rng(0).normal(0, 1e-3, 1000))
    assert np.abs(recording(np.linspace(5, 105, 5000)) - np.sin(15)).max() < 0.05
    assert np.abs(recording(times)[:, 0] - np.sin(3 * T)).max() < 3e-3


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([2, 3, 8, 29, 30, 200]), st.sampled_from([0, 1, 4]))
def test_any_points_give_a_continuous_curve_within_their_range(seed, count, decades):
    rng = np.random.default_rng(seed)
    times = np.append(0, np.cumsum(10 ** rng.uniform(-decades, 0, count - 1)))
    points = np.cumsum(rng.normal(size=count) * (rng.random(count) < rng.choice([0.1, 1]))) + rng.normal()
    between = np.linspace(times[:-1], times[1:], 40)
    path, span = Waypoints(times, points), np.ptp(points) + 1e-9
    assert (path(between)[..., 0] <= np.maximum(points[:-1], points[1:]) + 1e-6 * span).all()
    assert (path(between)[..., 0] >= np.minimum(points[:-1], points[1:]) - 1e-6 * span).all()
    before, after = (path.sample(times + side * 1e-9 * np.diff(times).min()) for side in (-1, 1))
    scale = np.abs(path.sample(between.ravel())).max(axis=1, keepdims=True)
    assert (np.abs(after - before) <= 1e-5 * scale + 1e-9).all()
    for smooth in (True, False):
        curve = Recording(times, points, smooth=smooth)(between)
        assert points.min() - 0.08 * span <= curve.min() <= curve.max() <= points.max() + 0.08 * span


@pytest.mark.parametrize(
    ("header", "wrap", "axes"),
    [
        ("q", lambda angle: (angle + np.pi) % (2 * np.pi) - np.pi, [Axis("q", "angle")]),
        ("heading", lambda angle: angle % (2 * np.pi), ()),
        ("x (deg)", lambda angle: np.degrees(angle) % 360, ()),
    ],
)
def test_wrapped_angles_go_on(tmp_path, header, wrap, axes):
    angle = 1 + 3 * T * np.sin(T / 2)
    np.savetxt(tmp_path / "log.csv", np.c_[T, wrap(angle)], delimiter=",", header=f"t,{header}")
    np.testing.assert_allclose(as_reference(tmp_path / "log.csv", axes=axes)(T)[:, 0], angle, atol=1e-3)


def test_an_object_is_unwrapped_only_where_it_drives_an_angle():
    recording = Recording(T, np.column_stack([T % (2 * np.pi)] * 2))
    axes = [Axis("turn", "angle"), Axis("slide", "length")]
    np.testing.assert_allclose(as_reference(recording, 2, axes=axes)(9), [9, 9 - 2 * np.pi], atol=1e-3)


@pytest.mark.parametrize(
    ("times", "angles"),
    [([0, 2, 4, 6], [-2, 2, 2.5, 2]), ([0, 2, 4, 6, 8], [0, -3, 3, -3, 0]), (T, 4.0 * (T > 5))],
)
def test_a_wide_move_is_no_wrap(times, angles):
    followed = as_reference(Recording(times, angles), axes=[Axis("q", "angle")])
    np.testing.assert_allclose(followed(times)[:, 0], angles, atol=1e-6)
