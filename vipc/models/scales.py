"""The size of a job, and of the actions, measurements and states that go with it.

Every default and every tolerance is a share of one of these, so none depends on the plant's units.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.models.linear import AROUND, LinearModel
from vipc.numerics.matrices import natural_units
from vipc.references.extent import SLOWEST_PACE

if TYPE_CHECKING:
    from vipc.models.task import Task

RESERVE = 50  # a missing action limit counts as this many times what the job takes, and the reverse


class Scales(NamedTuple):
    size: Array  # of the job, per tracked output
    pace: float  # rad/s at which the plant's gain is taken
    authority: Array  # per input: its limit, or what stands in for one
    actions: Array  # the share of that which the job takes
    outputs: Array
    states: Array


def scales_of(task: Task) -> Scales:
    """The job's size is the reference's, or the start's distance from it. Failing both, the limit tells."""
    pace = max(task.extent.pace, SLOWEST_PACE / task.dt)
    gain = task.plant.gain(pace)[task.tracked]
    size = np.maximum(task.extent.size, start_offset(task, np.array(pace)))
    authority = _authority(task, gain, size)
    reach = np.linalg.norm(gain * authority, axis=1)
    # An output without a job of its own gets the same share of its reach as the busiest one.
    share = _ratio(size, reach).max() or 1 / RESERVE
    size = _or_one(np.where(size > 0, size, share * reach))
    states, outputs = _excursions(task.plant, share * authority, pace)
    outputs[task.tracked] = size
    if task.mechanics:
        outputs[task.untracked] = size * pace / np.abs(task.motion_units[task.joints :])
        states = np.abs(np.linalg.inv(task.plant.C)) @ outputs
    outputs = _or_one(np.where(outputs > 0, outputs, task.measurement_noise / 1e-3))
    return Scales(size, pace, authority, share * authority, outputs, _completed(states, task.plant, outputs))


def start_offset(task: Task, frequencies: Array) -> Array:
    """For a loop of each bandwidth, how large a step the initial state amounts to, per tracked output."""
    if task.initial_state is None:
        return np.zeros((*frequencies.shape, task.joints))
    plant = task.full_plant
    state = np.pad(task.initial_state, (0, plant.states - len(task.initial_state)))
    position = plant.C[task.tracked] @ state
    gap = np.abs(position - task.start) + np.zeros((*frequencies.shape, 1))
    state[: task.joints] -= task.origin  # which only a mechanical model has
    if not state.any():
        return gap
    drift = plant.state_response(frequencies * AROUND, (plant.A @ state - state)[:, None])
    return gap + np.abs(plant.C[task.tracked] @ drift)[..., 0]


def state_sizes(plant: LinearModel) -> Array:
    """The relative magnitudes of a discrete plant's states, for a plant that has no job yet."""
    assert plant.dt is not None
    pace = SLOWEST_PACE / plant.dt
    states, outputs = _excursions(plant, natural_units(plant.gain(pace))[1], pace)
    return _completed(states, plant, _or_one(outputs))


def _authority(task: Task, gain: Array, size: Array) -> Array:
    limit, limited = task.action_limit, np.isfinite(task.action_limit)
    if limited.all():
        return limit
    units = natural_units(gain)[1]
    reach = np.linalg.norm(gain * units, axis=1)
    loads = _ratio(size, reach)
    if not loads.any():  # then the action only answers noise, which the job must dwarf
        loads = _ratio(1e4 * task.measurement_noise[task.tracked], reach)
    busiest = loads.max() or (np.where(limited, limit / RESERVE, task.force_noise) / units).max() or 1.0
    own = (loads[:, None] * (gain > 0)).max(axis=0)
    return np.where(limited, limit, RESERVE * units * np.where(own > 0, own, busiest))


def _excursions(plant: LinearModel, actions: Array, pace: float) -> tuple[Array, Array]:
    """How far actions of this size move each state and each output, at any frequency from `pace` up."""
    assert plant.dt is not None
    frequencies = np.geomspace(pace, 1 / plant.dt, 6)
    moved = plant.state_response(frequencies * AROUND) * actions
    states, change = np.linalg.norm(moved, axis=-1), np.abs(plant.A - np.eye(plant.states))
    # Where the terms that drive a state cancel, what is left is round-off and no measure of its size.
    driven = (states @ change.T + np.abs(plant.B) @ actions) / (
        frequencies[:, None] * plant.dt + np.diag(change)
    )
    return np.maximum(states, 1e-3 * driven).max(axis=0), np.linalg.norm(plant.C @ moved, axis=-1).max(axis=0)


def _completed(states: Array, plant: LinearModel, outputs: Array) -> Array:
    """A state that no input moves gets the size at which it matters to an output or to another state."""
    known = states > 0
    effects = np.vstack([plant.C / outputs[:, None], plant.A[known] / states[known, None]])
    return np.where(known, states, 1 / _or_one(np.abs(effects).max(axis=0)))


def _ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1.0)
