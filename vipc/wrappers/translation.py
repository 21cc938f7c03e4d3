"""From what a wrapped environment shows to the plant's measurement, and from its action back out.

Each wrapper is tried on a stand-in. One that scales, shifts, reorders or adds to a signal is undone. One
that leaves it roughly as it is, such as noise or a filter, is an imperfection of the plant and stays.
Of any other, the meaning is unknown.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.models.task import Task
from vipc.wrappers.effects import (
    HELD,
    HOLD,
    LEVELS,
    MOTOR_GAINS,
    Affine,
    as_table,
    inverse_of,
    is_motor_fault,
    is_sensor_fault,
    is_unchanged,
)
from vipc.wrappers.rehearsal import CannotRehearseError, first_observation, flat, rehearse
from vipc.wrappers.stack import FAITHFUL, at_rest, refusal, wrappers_of


@dataclass
class Translation:
    """`unreadable` and `undrivable` say why a side cannot be translated, if it cannot."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    sensing: Affine | None = None
    normalizer: Any = None  # a NormalizeObservation, whose statistics change as it runs
    acting: list[Callable[[Any], Any]] = field(default_factory=list)  # from the plant outward
    declares_actions: bool = False  # whether a wrapper has set `action_space`, so that it can be trusted
    unreadable: InputError | None = None
    undrivable: InputError | None = None

    @property
    def is_needed(self) -> bool:
        return bool(self.sensing or self.normalizer or self.acting or self.unreadable or self.undrivable)

    def measurement(self, observation: Any) -> Any:
        if normalizer := self.normalizer:
            statistics = normalizer.obs_rms
            return observation * np.sqrt(statistics.var + normalizer.epsilon, dtype=float) + statistics.mean
        return self.sensing(observation) if self.sensing else observation

    def command(self, action: Any) -> Any:
        for undo in self.acting:
            action = undo(action)
        if self.acting and self.declares_actions and isinstance(space := self.action_space, gym.spaces.Box):
            return np.minimum(
                np.maximum(action.reshape(space.shape), space.low), space.high, dtype=space.dtype
            )
        return action


def translation_of(env: Any, task: Task) -> Translation:
    found = Translation(env.observation_space, env.action_space)
    if unknown := [each for each in reversed(wrappers_of(env)) if type(each) not in FAITHFUL]:
        reader = _Reader(found, task, env.unwrapped)
        for wrapper in unknown:
            reader.read(wrapper)
        reader.finish()
    return found


class _Reader:
    """Carries trial signals outward through the wrappers, and fills in a `Translation`."""

    def __init__(self, found: Translation, task: Task, plant: Any) -> None:
        size = plant.observation_space.shape[0]
        self._found, self._outputs = found, task.outputs
        self._random, scales = np.random.default_rng(0), task.scales
        self._count = 2 * max(size, task.inputs) + 24
        center, swing = np.zeros(task.outputs), scales.outputs
        center[task.tracked] = task.origin
        if size > task.outputs:  # the reference and its derivatives follow
            center = np.concatenate([center, task.origin, np.zeros(2 * task.joints)])
            swing = np.concatenate([swing, *(scales.size * scales.pace**order for order in range(3))])
        self._measurements = center + swing * self._draw(size)
        with suppress(CannotRehearseError):
            self._measurements[0] = first_observation(plant)
        self._shown: list[Any] = list(self._measurements)
        self._passed: list[Any] = list(scales.authority / 2 * self._draw(task.inputs))

    def _draw(self, size: int) -> Array:
        """Of either sign, and never near zero."""
        signs = self._random.choice([-1, 1], (self._count, size))
        draws = signs * self._random.uniform(0.3, 1, signs.shape)
        draws[HELD][1:] = np.outer(LEVELS, signs[0])
        return draws

    def read(self, wrapper: Any) -> None:
        found = self._found
        if isinstance(wrapper, gym.wrappers.NormalizeObservation):
            if found.normalizer:
                found.unreadable = found.unreadable or refusal(wrapper, "is there twice")
            found.normalizer = wrapper
            return
        new_actions = not same_range(wrapper.action_space, wrapper.env.action_space)
        new_observations = not same_range(wrapper.observation_space, wrapper.env.observation_space)
        found.declares_actions |= new_actions
        actions = self._trial_actions(wrapper.action_space) if new_actions else self._passed
        try:
            shown, passed, _ = rehearse(wrapper, self._shown, actions)
            settled = cache(lambda: rehearse(wrapper, self._shown[HELD], actions[HELD], HOLD))
            if not self._read_observations(shown, new_observations, lambda: settled().observations):
                reason = "changes the observation in a way that cannot be undone"
                found.unreadable = found.unreadable or refusal(wrapper, reason)
            if not self._read_actions(wrapper, actions, passed, new_actions, lambda: settled().actions):
                reason = "changes the action in a way that cannot be undone"
                found.undrivable = found.undrivable or refusal(wrapper, reason)
        except CannotRehearseError as error:  # such as a logger with an open file; its spaces must tell
            doubt = refusal(wrapper, f"has other spaces than the plant, and cannot be tried out ({error})")
            found.unreadable = found.unreadable or (doubt if new_observations else None)
            found.undrivable = found.undrivable or (doubt if new_actions else None)
        self._passed = actions

    def _trial_actions(self, space: gym.Space[Any]) -> list[Any]:
        if not isinstance(space, gym.spaces.Box):
            return [at_rest(space)] * self._count
        low, high, draws = flat(space.low), flat(space.high), self._draw(space.low.size)
        if space.is_bounded():
            draws = (low + high) / 2 + (high - low) / 4 * draws
        elif flat(self._passed[0]).size == space.low.size:
            draws = as_table(self._passed)
        return list(draws.reshape(-1, *space.shape).astype(space.dtype))

    def _read_observations(self, shown: list[Any], declared: bool, settled: Callable[[], list[Any]]) -> bool:
        before, after = as_table(self._shown), as_table(shown)
        if is_unchanged(before, after):
            self._shown = shown if np.shape(shown[0]) != np.shape(self._shown[0]) else self._shown
            return True
        can_undo = inverse_of(self._measurements, after, self._outputs) is not None
        if not declared and after.shape == before.shape and is_sensor_fault(before[HELD][1:], settled()):
            return True
        self._shown = shown
        return can_undo

    def _read_actions(
        self,
        wrapper: Any,
        given: list[Any],
        passed: list[Any],
        declared: bool,
        settled: Callable[[], list[Any]],
    ) -> bool:
        if declared and hasattr(wrapper, "revert_action"):  # DiscretizeAction
            self._found.acting.append(wrapper.revert_action)
            return True
        outer, inner = as_table(given), as_table(passed)
        if is_unchanged(outer, inner):
            return True
        inverse = inverse_of(outer, inner, outer.shape[1]) if inner.shape == outer.shape else None
        if inverse:
            gains = 1 / np.linalg.svd(inverse.matrix, compute_uv=False)
            declared |= not MOTOR_GAINS[0] <= gains.min() <= gains.max() <= MOTOR_GAINS[1]
        if not declared and inner.shape == outer.shape and is_motor_fault(outer[HELD][1:], settled()):
            return True
        self._found.acting += [inverse] if inverse else []
        return inverse is not None

    def finish(self) -> None:
        found, shown = self._found, as_table(self._shown)
        if np.ndim(self._shown[0]) == 1 and is_unchanged(self._measurements, shown):
            return
        found.sensing = inverse_of(self._measurements, shown, self._outputs)
        if found.normalizer:
            reason = "can be undone only if no other wrapper scales or rearranges the observation"
            found.unreadable = found.unreadable or refusal(found.normalizer, reason)


def same_range(one: gym.Space[Any], other: gym.Space[Any]) -> bool:
    if isinstance(one, gym.spaces.Box) and isinstance(other, gym.spaces.Box):
        return one.shape == other.shape and np.allclose([one.low, one.high], [other.low, other.high], atol=0)
    return one == other
