"""A learned policy as a controller."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np

from vipc.checks import Array, vector
from vipc.errors import InputError
from vipc.models.task import Task
from vipc.wrappers.translation import Translation, same_range

NORMALIZED = ((-1, 1), (0, 1))  # ranges of actions that stand for the whole of a plant's


def is_controller(thing: Any) -> bool:
    return callable(thing) and hasattr(thing, "reset") and not inspect.isclass(thing)


def is_policy(thing: Any) -> bool:
    """Whether it has `predict`, as Stable-Baselines3 models do, and is not a controller already."""
    return (
        callable(getattr(thing, "predict", None)) and not inspect.isclass(thing) and not is_controller(thing)
    )


class PolicyController:
    """Asks a policy for its deterministic action, and carries the state of a recurrent one.

    A policy that was trained with `observe_reference=True` has a wider `observation_space`. It gets
    the reference appended here, so that it can share an environment with other controllers. On a side
    where its space is the wrapped environment's, it gets the wrappers as they are.

    Args:
        action_scale: the force for an action of 1, which for normalized actions is the limit in training.
    """

    def __init__(self, policy: Any, task: Task, action_scale: Any = None) -> None:
        self.policy, self.task = policy, task
        self._shape = getattr(getattr(policy, "observation_space", None), "shape", None)
        self._scale = None if action_scale is None else vector("action_scale", action_scale, task.inputs)
        self._gain, self._offset, self._discrete = 1.0, 0.0, False
        self._sensing: Translation | None = None
        self._acting: Translation | None = None
        parameters = inspect.signature(policy.predict).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._keys = [
            key for key in ("state", "episode_start", "deterministic") if takes_any or key in parameters
        ]
        self.reset()

    def fit(self, translation: Translation | None) -> None:
        """Decide, for the wrappers of one environment, what the policy sees and what its actions mean."""
        space, limit = getattr(self.policy, "action_space", None), self.task.action_limit
        outer = translation.action_space if translation else gym.spaces.Box(-limit, limit, dtype=np.float64)
        at_home = self._scale is None and (space is None or same_range(space, outer))
        self._gain, self._offset = (1.0, 0.0) if at_home else self._force_law(space)
        self._acting = None if at_home else translation
        sees_wrappers = not translation or self._shape in (None, translation.observation_space.shape)
        self._sensing = None if sees_wrappers else translation
        self._discrete = not isinstance(outer, gym.spaces.Box) and at_home
        if refusal := (self._sensing and self._sensing.unreadable) or (
            self._acting and self._acting.undrivable
        ):
            raise refusal

    def _force_law(self, space: Any) -> tuple[Any, Any]:
        """force = gain action + offset. Any range that is not normalized is in the plant's own units."""
        if not isinstance(space, gym.spaces.Box | None):
            raise InputError(
                f"The policy's actions are {space}, and the plant takes forces. Wrap it as in training."
            )
        limit = self.task.action_limit if self._scale is None else self._scale
        for low, high in NORMALIZED if space is not None and np.isfinite(limit).all() else ():
            if (space.low == low).all() and (space.high == high).all():  # type: ignore[union-attr]
                return 2 * limit / (high - low), -limit * (high + low) / (high - low)
        return 1.0 if self._scale is None else self._scale, 0.0

    def reset(self) -> None:
        self._state, self._step = None, 0

    def __call__(self, observation: Any) -> Array:
        task = self.task
        observation = self._sensing.measurement(observation) if self._sensing else observation
        if self._shape == (task.outputs,):
            observation = observation[: task.outputs]
        elif self._shape == (task.outputs + 3 * task.joints,) and len(observation) == task.outputs:
            reference = task.reference.sample(np.array([self._step * task.dt]))[:, 0] * np.ones(task.joints)
            observation = np.concatenate([observation, *reference])
        known = {"state": self._state, "episode_start": np.array([self._step == 0]), "deterministic": True}
        answer = self.policy.predict(observation, **{key: known[key] for key in self._keys})
        action, self._state = answer if isinstance(answer, tuple) else (answer, None)
        self._step += 1
        if self._discrete:
            return action
        action = self._gain * np.asarray(action, float).ravel() + self._offset
        return self._acting.command(action) if self._acting else action
