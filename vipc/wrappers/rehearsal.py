"""Find out what a wrapper does, by letting a copy of it act on a stand-in for the environment."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from vipc.checks import Array


class Rehearsal(NamedTuple):
    """Per instant: what the wrapper showed, and what it passed on. `repeat` is its steps per step."""

    observations: list[Any]
    actions: list[Any]
    repeat: int


class CannotRehearseError(Exception):
    """The wrapper cannot be copied, or does not work on the stand-in."""


class _StandIn(gym.Wrapper[Any, Any, Any, Any]):
    """It has the attributes of what lies `below` a wrapper, and shows whatever it is told to."""

    def __init__(self, plant: Any, below: Any) -> None:
        super().__init__(plant)
        self.observation_space, self.action_space = below.observation_space, below.action_space
        self._below, self._info = below, plant.reset(seed=0)[1]
        self.shown: Any = None
        self.taken: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._below, name)

    def go_to(self, step: int) -> None:
        plant: Any = self.env
        plant.skip(step - round(plant.time / plant.dt))
        self._info |= {
            "time": plant.time,
            "reference": plant.reference(plant.time) * np.ones(plant.task.joints),
        }

    def reset(self, **_: Any) -> Any:
        return copy.deepcopy(self.shown), dict(self._info)

    def step(self, action: Any) -> Any:
        self.taken.append(copy.deepcopy(action))
        return copy.deepcopy(self.shown), 0.0, False, False, dict(self._info)


@contextmanager
def _copy_of(plant: Any) -> Iterator[Any]:
    """Whatever goes wrong with it is the fault of a user's code."""
    try:
        with closing(copy.deepcopy(plant, {id(plant.reference): plant.reference})) as own:
            own.render_mode = None if own.render_mode == "human" else own.render_mode
            yield own
    except Exception as error:
        raise CannotRehearseError(f"{type(error).__name__}: {error}") from error


def first_observation(plant: Any) -> Array:
    with _copy_of(plant) as own:
        return own.reset(seed=0)[0]


def rehearse(wrapper: Any, observations: Sequence[Any], actions: Sequence[Any], hold: int = 1) -> Rehearsal:
    """Give it each observation from below and each action from above, for `hold` steps in a row.

    The instants are spread over the episode. `repeat` is 0 if the number of its steps varies.
    """
    plant = wrapper.unwrapped
    with _copy_of(plant) as own:
        stand_in = _StandIn(own, wrapper.env)
        actor = copy.deepcopy(wrapper, {id(plant): own, id(wrapper.env): stand_in})
        return _act(actor, stand_in, observations, actions, hold, plant.steps)


def _act(
    actor: Any, stand_in: _StandIn, observations: Sequence[Any], actions: Sequence[Any], hold: int, steps: int
) -> Rehearsal:
    stand_in.shown = observations[0]
    actor.reset(seed=0)
    shown, passed, counts = [], [], {0} if stand_in.taken else set()
    for instant, (stand_in.shown, action) in enumerate(zip(observations, actions, strict=True)):
        stand_in.go_to(steps * instant // len(actions))
        for _ in range(hold):
            stand_in.taken = []
            shown.append(copy.deepcopy(actor.step(copy.deepcopy(action))[0]))
            passed.append(stand_in.taken[-1] if stand_in.taken else action)
            counts.add(len(stand_in.taken))
    return Rehearsal(shown, passed, counts.pop() if len(counts) == 1 else 0)


def flat(value: Any) -> Array:
    """All the numbers of an observation or an action, however it is nested."""
    if isinstance(value, dict):
        value = tuple(value[key] for key in sorted(value))
    if isinstance(value, tuple):
        return np.concatenate([flat(part) for part in value])
    return np.asarray(value, float).ravel()
