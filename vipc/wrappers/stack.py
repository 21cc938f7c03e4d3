"""The wrappers around an environment, and the clock that they leave it with."""

import copy
import weakref
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import create_empty_array

from vipc.errors import InputError
from vipc.models.task import Task
from vipc.wrappers.rehearsal import CannotRehearseError, rehearse

CHECKERS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
PASSIVE = (
    *CHECKERS,
    gym.wrappers.TimeLimit,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RenderCollection,
    gym.wrappers.RecordVideo,
    gym.wrappers.HumanRendering,
    gym.wrappers.TransformReward,
    gym.wrappers.ClipReward,
    gym.wrappers.NormalizeReward,
)
# These change the loop as a plant's imperfections do, and leave the meaning of its signals alone.
FAITHFUL = (
    *PASSIVE,
    gym.wrappers.Autoreset,
    gym.wrappers.ClipAction,
    gym.wrappers.StickyAction,
    gym.wrappers.DelayObservation,
)
_SINGLE_STEPS = (
    gym.Wrapper.step,
    gym.ActionWrapper.step,
    gym.ObservationWrapper.step,
    gym.RewardWrapper.step,
)
_PLAIN_RESETS = (gym.Wrapper.reset, gym.ObservationWrapper.reset)
_repeats: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def wrappers_of(env: Any) -> list[Any]:
    """From the outermost in."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else []


def bare_env(env: Any) -> Any:
    """The environment without the wrappers that only check calls."""
    while type(env) in CHECKERS:
        env = env.env
    return env


def rewrapped(env: Any, plant: Any) -> Any:
    """Another plant in copies of the wrappers that matter to the loop."""
    copies = {id(env.unwrapped): plant}
    for wrapper in reversed(wrappers_of(env)):
        if type(wrapper) in PASSIVE and type(wrapper) is not gym.wrappers.TimeLimit:
            copies[id(wrapper)] = plant
        else:
            plant = copy.deepcopy(wrapper, copies)
    return plant


def is_plain_loop(env: Any) -> bool:
    """Whether every wrapper leaves observations and actions alone, so that the loop's poles are known."""
    return all(type(wrapper) in PASSIVE for wrapper in wrappers_of(env))


def repeat_of(wrapper: Any) -> int:
    """How many steps it takes of the environment inside for one of its own."""
    kind = type(wrapper)
    if kind in FAITHFUL or (kind.step in _SINGLE_STEPS and kind.reset in _PLAIN_RESETS):
        return 1
    if wrapper not in _repeats:
        observations, actions = (
            [at_rest(wrapper.env.observation_space)] * 8,
            [at_rest(wrapper.action_space)] * 8,
        )
        try:
            _repeats[wrapper] = rehearse(wrapper, observations, actions).repeat
        except CannotRehearseError:  # `simulate` checks the clock after a run
            _repeats[wrapper] = 1
    if not _repeats[wrapper]:
        raise refusal(wrapper, "takes a changing number of the plant's steps, or some at a reset")
    return _repeats[wrapper]


def at_rest(space: gym.Space[Any]) -> Any:
    return next(gym.vector.utils.iterate(gym.vector.utils.batch_space(space), create_empty_array(space)))


def as_ticked(env: Any) -> Any:
    """The vipc environment inside or, if a wrapper repeats actions, one like it with that longer `dt`."""
    plant = env.unwrapped
    for wrapper in reversed(wrappers_of(env)):
        if type(wrapper) in CHECKERS and (names := sorted(vars(wrapper).keys() & plant.FIXED)):
            raise InputError(f"Assigning env.{names[0]} has no effect. Pass it to gymnasium.make.")
        if (repeat := repeat_of(wrapper)) > 1:
            try:
                plant = plant.with_longer_steps(repeat)
            except (InputError, TypeError) as error:
                raise refusal(
                    wrapper, f"makes dt {repeat} times longer, and this plant cannot follow ({error})"
                ) from None
    return plant


def refusal(wrapper: Any, reason: str) -> InputError:
    return InputError(
        f"The wrapper {getattr(wrapper, 'stands_for', type(wrapper).__name__)} {reason}. Take it off, or "
        "make the controller for env.unwrapped, and give it measurements in the plant's units yourself."
    )


def check_task(source: Any, task: Any) -> Task:
    if not isinstance(task, Task):
        raise InputError(
            f"Expected a vipc environment or a Task, got {source!r}. For another plant, build a vipc.Task."
        )
    return task
