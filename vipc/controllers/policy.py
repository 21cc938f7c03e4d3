"""A learned policy as a controller."""

import inspect
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.models.task import Task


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
    the reference appended here, so that it can share an environment with other controllers.
    """

    def __init__(self, policy: Any, task: Task) -> None:
        self.policy, self.task = policy, task
        shape = getattr(getattr(policy, "observation_space", None), "shape", None)
        self._size = shape[0] if shape else None
        parameters = inspect.signature(policy.predict).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._keys = [
            key for key in ("state", "episode_start", "deterministic") if takes_any or key in parameters
        ]
        self.reset()

    def reset(self) -> None:
        self._state, self._step = None, 0

    def __call__(self, observation: Array) -> Array:
        task = self.task
        if self._size == task.outputs:
            observation = observation[: task.outputs]
        elif self._size == len(observation) + 3 * task.joints:
            reference = task.reference.sample(np.array([self._step * task.dt]))[:, 0] * np.ones(task.joints)
            observation = np.concatenate([observation, *reference])
        known = {"state": self._state, "episode_start": np.array([self._step == 0]), "deterministic": True}
        answer = self.policy.predict(observation, **{key: known[key] for key in self._keys})
        action, self._state = answer if isinstance(answer, tuple) else (answer, None)
        self._step += 1
        return np.asarray(action, float).ravel()
