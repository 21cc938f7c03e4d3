"""A controller's linear form around an environment's true plant."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from vipc.checks import Array
from vipc.controllers.controller import Controller
from vipc.controllers.design import Design
from vipc.controllers.linear_form import closed, linear_form
from vipc.controllers.lookahead import Motion
from vipc.controllers.translated import untranslated
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.errors import InputError
from vipc.models.linear import LinearModel
from vipc.models.task import Model, Task, sampled, visible_part
from vipc.numerics.state_space import StateSpace
from vipc.simulation.driver import bare_plant
from vipc.wrappers.stack import as_ticked, repeat_of, wrappers_of

POINTS = 6  # along the reference, for each payload, where a nonlinear plant is linearized


class Loop(NamedTuple):
    """`motion` is None where plant and controller are linear, so that the loop is exact."""

    form: StateSpace
    motion: Motion | None
    truth: Model
    payload: float


def tracking_env(env: Any) -> TrackingEnv:
    """The vipc environment inside, with the `dt` of the outermost wrapper's steps."""
    if not isinstance(getattr(env, "unwrapped", None), TrackingEnv):
        raise InputError(
            f"Expected a single vipc environment, from gymnasium.make, got {env!r}. "
            "On any other environment, call the controller in your own loop."
        )
    return as_ticked(env)


@contextmanager
def on_compiled_physics(env: Any) -> Iterator[Any]:
    """The same task on the physics that is quickest for many runs. Behind a wrapper, that is its own."""
    tracking_env(env)
    bare = bare_plant(env)
    compiled = bare.compiled() if bare else bare
    if compiled is None or compiled is bare:
        yield env
    else:
        with closing(compiled):
            yield compiled


def episode_steps(env: Any) -> int:
    """The environment's own number of steps, or a time limit's if that is fewer."""
    steps = env.unwrapped.steps
    for wrapper in reversed(wrappers_of(env)):
        steps = math.ceil(steps / repeat_of(wrapper))
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            steps = min(steps, wrapper._max_episode_steps)
    return min(steps, tracking_env(env).steps)


def task_for(env: Any, controller: Any) -> Task:
    """A controller keeps its task on another plant, also when its settings are varied."""
    inner, controller = tracking_env(env), untranslated(controller)
    task = controller.task if isinstance(controller, Controller) else inner.task
    check_fit(inner, task)
    return task


def check_fit(env: TrackingEnv, task: Task, *, sizes: bool = True) -> None:
    """A controller and a plant must agree on the time step and, unless a wrapper stands between, on sizes."""
    ours, theirs = ((each.outputs, each.inputs, each.joints, each.dt) for each in (task, env.task))
    if abs(task.dt - env.dt) > 1e-9 * env.dt or (sizes and ours[:3] != theirs[:3]):
        raise InputError(
            f"The controller was made for (outputs, inputs, joints, dt) = {ours}, "
            f"and the environment has {theirs}. "
            "Make the controller for this environment."
        )


def payload_spans(env: TrackingEnv) -> dict[float, tuple[float, float]]:
    """Each payload of an episode, with the last span of time in which it acts."""
    edges = [time for time in env.world.event_times if time < env.duration]
    spans = zip(env.world.payload(np.array(edges)).tolist(), edges, [*edges[1:], env.duration], strict=True)
    return {payload: (start, end) for payload, start, end in spans}


def moments(env: TrackingEnv, span: tuple[float, float], points: int, linear: bool = True) -> Array:
    """The times in a span at which to look at the loop. If all is `linear`, its end will do."""
    model, (start, end) = env.task.model, span
    if linear and _is_linear(model):
        return np.array([end])
    # Steps of the golden ratio fall on different phases of any periodic reference.
    return start + (end - start) * (np.arange(1, points + 1) * 0.618034 % 1)


def linear_loops(
    env: TrackingEnv, design: Design, points: int = POINTS, at: float | None = None
) -> Iterator[Loop]:
    """One loop for each payload, or for the one `at` a time; on a nonlinear plant, for several poses each.

    There are none without a linear form.
    """
    spans = payload_spans(env)
    for payload in () if design.adapts_gains else spans if at is None else [env.world.payload_at(at)]:
        truth = env.true_model(payload)
        if _exact(truth, design):
            yield _loop(env, design, truth, payload, None)
            continue
        times = np.minimum(moments(env, spans[payload], points, design.is_linear), env.duration - env.dt)
        for q, v, a in (env.reference.sample(times) * np.ones(env.task.joints)).swapaxes(0, 1):
            yield _loop(env, design, truth, payload, (q, v, a))


def settled_loop(env: TrackingEnv, design: Design, payload: float | None = None) -> Loop:
    """The loop at rest in the reference's mean position, by default with the final payload.

    Its inputs include the signals that follow from the reference.
    """
    payload = env.world.payload_at(env.duration - env.dt) if payload is None else payload
    rest, truth = np.zeros(env.task.joints), env.true_model(payload)
    middle = env.reference(np.linspace(env.duration / 2, env.duration, 200)).mean(axis=0) + rest
    motion = None if _exact(truth, design) else (middle, rest, rest)
    return _loop(env, design, truth, payload, motion, references=True)


def _is_linear(model: Model) -> bool:
    return isinstance(model, LinearModel) or model.is_linear


def _exact(truth: Model, design: Design) -> bool:
    return design.is_linear and _is_linear(truth) and _is_linear(design.task.model)


def _loop(
    env: TrackingEnv,
    design: Design,
    truth: Model,
    payload: float,
    motion: Motion | None,
    references: bool = False,
) -> Loop:
    if isinstance(env, LinearEnv):
        plant = env.sampled_with(payload)
        plant = visible_part(plant, env.initial_state) if isinstance(truth, LinearModel) else plant
    else:
        assert motion is not None
        assert not isinstance(truth, LinearModel)
        plant = sampled(truth.linearize(*motion), env.dt)
    form = linear_form(design, motion, truth, references=references)
    return Loop(closed(form, plant, env.world.sensor_delay, env.world.action_delay), motion, truth, payload)
