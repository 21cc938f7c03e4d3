"""From what a wrapped environment shows to the plant's measurement, and from its action back out.

Each wrapper is tried on a stand-in. One that scales, shifts, reorders or adds to a signal is undone. One
that leaves it roughly as it is, such as noise or a filter, is an imperfection of the plant and stays.
Of any other, the meaning is unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.models.task import Task
from vipc.wrappers.rehearsal import CannotRehearseError, first_observation, flat, rehearse
from vipc.wrappers.stack import FAITHFUL, at_rest, refusal, wrappers_of

EXACT = 1e-5  # of a signal's swing; float32 passes
# Shares of a signal's swing that are held for HOLD steps, so that delays and filters settle. Each comes
# twice, as a fault that lasts for part of the episode does not change a signal's meaning.
LEVELS, HOLD = np.array([1, -1, 0.4, -0.4] * 2), 100
HELD = slice(0, 1 + len(LEVELS))  # the first instant is the episode's start, which a wrapper may remember
BEND = 0.03  # of a measurement's swing, by which an imperfection may leave a straight line
OFFSET = 0.1  # of a signal's swing, by which an imperfection may shift it
SENSOR_ERROR = 0.25  # the share by which an imperfection may scale a measurement
MOTOR_GAINS = (0.1, 2.0)  # between which it may scale an action


@dataclass(frozen=True)
class Affine:
    matrix: Array
    offset: Array

    def __call__(self, value: Any) -> Array:
        return self.matrix @ flat(value) + self.offset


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
        reader = _Reader(found, task, first_observation(env.unwrapped))
        for wrapper in unknown:
            reader.read(wrapper)
        reader.finish()
    return found


class _Reader:
    """Carries trial signals outward through the wrappers, and fills in a `Translation`."""

    def __init__(self, found: Translation, task: Task, first: Array) -> None:
        size = len(first)
        self._found, self._outputs = found, task.outputs
        self._random, scales = np.random.default_rng(0), task.scales
        self._count = 2 * max(size, task.inputs) + 24
        center, swing = np.zeros(task.outputs), scales.outputs
        center[task.tracked] = task.origin
        if size > task.outputs:  # the reference and its derivatives follow
            center = np.concatenate([center, task.origin, np.zeros(2 * task.joints)])
            swing = np.concatenate([swing, *(scales.size * scales.pace**order for order in range(3))])
        self._measurements = center + swing * self._draw(size)
        self._measurements[0] = first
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
            draws = _table(self._passed)
        return list(draws.reshape(-1, *space.shape).astype(space.dtype))

    def _read_observations(self, shown: list[Any], declared: bool, settled: Callable[[], list[Any]]) -> bool:
        before, after = _table(self._shown), _table(shown)
        if _unchanged(before, after):
            self._shown = shown if np.shape(shown[0]) != np.shape(self._shown[0]) else self._shown
            return True
        can_undo = _inverse(self._measurements, after, self._outputs) is not None
        if not declared and after.shape == before.shape and _is_sensor_fault(before[HELD][1:], settled()):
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
        outer, inner = _table(given), _table(passed)
        if _unchanged(outer, inner):
            return True
        inverse = _inverse(outer, inner, outer.shape[1]) if inner.shape == outer.shape else None
        if inverse:
            gains = 1 / np.linalg.svd(inverse.matrix, compute_uv=False)
            declared |= not MOTOR_GAINS[0] <= gains.min() <= gains.max() <= MOTOR_GAINS[1]
        if not declared and inner.shape == outer.shape and _is_motor_fault(outer[HELD][1:], settled()):
            return True
        self._found.acting += [inverse] if inverse else []
        return inverse is not None

    def finish(self) -> None:
        found, shown = self._found, _table(self._shown)
        if np.ndim(self._shown[0]) == 1 and _unchanged(self._measurements, shown):
            return
        found.sensing = _inverse(self._measurements, shown, self._outputs)
        if found.normalizer:
            reason = "can be undone only if no other wrapper scales or rearranges the observation"
            found.unreadable = found.unreadable or refusal(found.normalizer, reason)


def same_range(one: gym.Space[Any], other: gym.Space[Any]) -> bool:
    if isinstance(one, gym.spaces.Box) and isinstance(other, gym.spaces.Box):
        return one.shape == other.shape and np.allclose([one.low, one.high], [other.low, other.high], atol=0)
    return one == other


def _table(values: list[Any]) -> Array:
    return np.array([flat(value) for value in values])


def _settled(levels: Array, held: list[Any]) -> tuple[Array, Array, Array]:
    """Each level once, the mean that it became in the nearer of its two turns, and the noise of that mean."""
    late = _table(held).reshape(1 + len(LEVELS), HOLD, -1)[1:, HOLD // 2 :]
    first, second = np.split(late.mean(axis=1), 2)
    level, noise = levels[: len(first)], np.median(late.std(axis=1), axis=0) / np.sqrt(HOLD / 2)
    return level, np.where(np.abs(first - level) <= np.abs(second - level), first, second), noise


def _is_sensor_fault(levels: Array, held: list[Any]) -> bool:
    level, found, noise = _settled(levels, held)
    x, y, swing = level - level.mean(axis=0), found - found.mean(axis=0), np.ptp(level, axis=0) / 2
    gain = np.divide((x * y).sum(axis=0), (x * x).sum(axis=0), out=np.ones(len(swing)), where=swing > 0)
    shift = found.mean(axis=0) - level.mean(axis=0)
    straight = (np.abs(y - gain * x) <= BEND * swing + 4 * noise).all(axis=0)
    mild = np.abs(gain - 1) * swing <= SENSOR_ERROR * swing + 4 * noise
    return bool((straight & mild & (np.abs(shift) <= OFFSET * swing + 4 * noise)).all())


def _is_motor_fault(levels: Array, held: list[Any]) -> bool:
    """A dead zone, a lower limit or a dead motor counts too."""
    level, found, noise = _settled(levels, held)
    allowed = (MOTOR_GAINS[1] - 1) * np.abs(level) + OFFSET * np.ptp(level, axis=0) / 2 + 4 * noise
    return bool((np.abs(found - level) <= allowed).all())


def _unchanged(before: Array, after: Array) -> bool:
    return before.shape == after.shape and np.allclose(before, after, rtol=EXACT / 10, atol=0)


def _inverse(causes: Array, effects: Array, needed: int) -> Affine | None:
    """The map back from the effects that are affine in the causes, to all causes or the first `needed`."""
    cause_swing, swing = causes.std(axis=0), effects.std(axis=0)
    varying = np.flatnonzero(np.isfinite(swing) & (swing > 0))
    if not (cause_swing > 0).all() or not varying.size:
        return None
    x, y = (
        (causes - causes.mean(axis=0)) / cause_swing,
        (effects - effects.mean(axis=0))[:, varying] / swing[varying],
    )
    slopes = np.linalg.lstsq(x, y)[0]
    rounding = EXACT * np.maximum(1, np.abs(effects).max(axis=0)[varying] / swing[varying] / 10)
    exact = np.abs(x @ slopes - y).max(axis=0) <= rounding
    back = np.linalg.pinv(slopes[:, exact], rtol=100 * EXACT)
    recovered = np.abs(slopes[:, exact] @ back - np.eye(len(slopes))).max(axis=0) < 100 * EXACT
    if not recovered[:needed].all():
        return None
    matrix = np.zeros((len(slopes), effects.shape[1]))
    matrix[:, varying[exact]] = cause_swing[:, None] * back.T / swing[varying[exact]]
    offset = causes.mean(axis=0) - matrix @ np.nan_to_num(effects.mean(axis=0))
    kept = slice(None if recovered.all() else needed)
    return Affine(matrix[kept], offset[kept])
