"""The copies of a vector environment, each as a single environment with all the wrappers around it."""

import copy
from collections.abc import Generator
from contextlib import closing
from functools import cache, partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorActionWrapper, VectorObservationWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers import vector

from vipc.errors import InputError
from vipc.models.task import Task
from vipc.references.custom import LIVE_ELSEWHERE
from vipc.wrappers.stack import as_ticked, check_task, refusal, wrappers_of
from vipc.wrappers.translation import Translation, translation_of

_PASSIVE = (
    gym.vector.VectorRewardWrapper,
    vector.RecordEpisodeStatistics,
    vector.DictInfoToList,
    vector.NormalizeReward,
)


def task_of(source: Any) -> Task:
    """The task of an environment, through any wrappers; of a vector environment, its first copy's."""
    if isinstance(source, Task):
        return source
    if isinstance(source, gym.vector.VectorEnv):
        with closing(copies_of(source)) as copies:
            return next(copies)[0]
    task = check_task(source, getattr(getattr(source, "unwrapped", source), "task", None))
    return as_ticked(source).task if is_ours(source) else task


def is_ours(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "with_longer_steps")


def copies_of(envs: Any) -> Generator[tuple[Task, Translation], None, None]:
    base = envs.unwrapped
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv) or not all(
        base.call("has_wrapper_attr", "task_to_send")
    ):
        check_task(envs, None)
    if isinstance(base, SyncVectorEnv):
        for env in base.envs:
            yield _read(env, envs)
        return
    # The wrappers of a worker's copy cannot be reached, so they are read from one made here the same way.
    sent = cache(partial(base.call, "task_to_send"))
    for index, make in enumerate(base.env_fns):
        with closing(make()) as env:
            task, found = _read(env, envs)
        if task.reference.live:
            raise InputError(LIVE_ELSEWHERE)
        if found.normalizer and not isinstance(found.normalizer, _SharedStatistics):
            found.unreadable = refusal(found.normalizer, "keeps its statistics in another process")
        yield sent(round(task.dt / env.unwrapped.dt))[index].fn, found


def _read(env: Any, envs: Any) -> tuple[Task, Translation]:
    task = task_of(env)
    return task, translation_of(_under_vector_wrappers(env, envs), task)


def _under_vector_wrappers(env: Any, envs: Any) -> Any:
    for wrapper in reversed(wrappers_of(envs)):
        if isinstance(wrapper, vector.NormalizeObservation):
            env = _SharedStatistics(env, wrapper)
        elif isinstance(wrapper, VectorActionWrapper):
            function = _on_one_row(wrapper, "actions", wrapper.single_action_space, wrapper.env.action_space)
            env = gym.wrappers.TransformAction(env, function, wrapper.single_action_space)
        elif isinstance(wrapper, VectorObservationWrapper):
            function = _on_one_row(
                wrapper, "observations", wrapper.env.single_observation_space, wrapper.observation_space
            )
            env = gym.wrappers.TransformObservation(env, function, wrapper.single_observation_space)
        elif isinstance(wrapper, _PASSIVE) or type(wrapper).__module__ == vector.HumanRendering.__module__:
            continue
        elif type(wrapper).step is not gym.vector.VectorWrapper.step:
            raise refusal(wrapper, "steps the copies in a way of its own")
        env.stands_for = type(wrapper).__name__
    return env


def _on_one_row(wrapper: Any, method: str, single: gym.Space[Any], batched: gym.Space[Any]) -> Any:
    if hasattr(wrapper, "wrapper"):  # it applies a single environment's wrapper to each row
        return wrapper.wrapper.func
    function = getattr(copy.deepcopy(wrapper, {id(wrapper.env): wrapper.env}), method)

    def on_row(row: Any) -> Any:
        rows: Any = create_empty_array(single, wrapper.num_envs)
        return next(iterate(batched, function(concatenate(single, [row] * wrapper.num_envs, rows))))

    return on_row


class _SharedStatistics(gym.wrappers.NormalizeObservation):
    """Stands for the vector wrapper, which normalizes all copies alike."""

    def __init__(self, env: Any, wrapper: Any) -> None:
        super().__init__(env, wrapper.epsilon)
        self.obs_rms = wrapper.obs_rms
