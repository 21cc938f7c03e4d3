"""Run one episode."""

import os
import weakref
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, integer
from vipc.controllers.controller import Controller
from vipc.controllers.design import ControllerType
from vipc.controllers.policy import is_policy
from vipc.controllers.registry import fitted, is_from_task, make_controller
from vipc.controllers.translated import untranslated
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.errors import InputError
from vipc.models.nonlinear import NonlinearModel
from vipc.models.task import Task
from vipc.references.grid import LONG_BLOCK, sample_grid
from vipc.simulation.driver import bare_plant, run_compiled, run_in_python
from vipc.simulation.loops import check_fit, episode_steps, tracking_env
from vipc.simulation.run import Run
from vipc.simulation.sequel import Ending, Sequel
from vipc.simulation.stretch import Samples
from vipc.simulation.threads import exclusive
from vipc.simulation.verdict import Poles, poles_of, verdict
from vipc.wrappers.stack import FAITHFUL, is_plain_loop, refusal, wrappers_of

# A loop that is known to be unstable runs only long enough to be drawn.
UNSTABLE_STEPS = {True: 100_000, False: 2_000}  # by whether it is linear and compiled


class _Pairing(NamedTuple):
    """What is worth keeping between runs of one controller on one environment."""

    env: weakref.ref[TrackingEnv]
    steps: int
    poles: Poles


_pairings: weakref.WeakKeyDictionary[Controller, _Pairing] = weakref.WeakKeyDictionary()


def _poles(env: TrackingEnv, controller: Controller, steps: int) -> Poles:
    known = _pairings.get(controller)
    if known is None or known.env() is not env or known.steps != steps or _may_change(env, controller):
        known = _pairings[controller] = _Pairing(
            weakref.ref(env), steps, poles_of(env, controller.design, steps)
        )
    return known.poles


def _may_change(env: TrackingEnv, controller: Controller) -> bool:
    """Whether the loop's poles depend on a user's function."""
    own_model = any(isinstance(task.model, NonlinearModel) for task in (env.task, controller.task))
    return own_model or not (isinstance(env, LinearEnv) or env.reference.fixed)


class Trial(NamedTuple):
    """A run, with what its verdict was drawn from."""

    run: Run
    poles: Poles
    ending: Ending


@exclusive
def simulate(env: Any, controller: Any, seed: int | None = 0, *, record: bool = False) -> Run:
    """Reset both and run one episode, exactly as a Gym loop with that seed would.

    Args:
        env: a vipc environment. A controller from `make_controller` works through its wrappers.
        controller: any object with `reset()` and a call, or a name, class or policy for `make_controller`.
        record: keep a built-in controller's beliefs, errors, F and learned values in `Run.trace`.
    """
    return trial(env, controller, seed, record).run


def trial(
    env: Any, controller: Any, seed: int | None, record: bool = False, longest: float = np.inf
) -> Trial:
    """`longest` is the most samples to run of a loop that is linear."""
    inner = tracking_env(env)
    if isinstance(controller, str | os.PathLike | type | ControllerType) or is_policy(controller):
        controller = make_controller(controller, env)
    elif is_from_task(controller):
        controller = fitted(controller, env)
    if not callable(controller) or not hasattr(controller, "reset"):
        raise InputError(f"A controller is an object with reset() and a call, got {controller!r}.")
    built_in = type(untranslated(controller)) is Controller
    if record and not built_in:
        raise InputError("record=True needs a built-in controller. Let your own keep what it wants to show.")
    if isinstance(getattr(controller, "task", None), Task):
        check_fit(inner, controller.task, sizes=is_from_task(controller) or is_plain_loop(env))
    joints, steps = inner.task.joints, episode_steps(env)
    bare = bare_plant(env) if type(controller) is Controller else None
    observation, info = env.reset(seed=None if seed is None else integer("seed", seed, 0, 2**63))
    controller.reset()
    # Under most wrappers, the poles would be those of another loop.
    poles = _poles(inner, controller, steps) if built_in and is_plain_loop(env) else Poles()
    steps = int(min(steps, longest)) if poles.exact else steps
    widths = (joints + inner.task.inputs, len(controller.shown()) if record else 0)
    if steps * (sum(widths) + joints) > limits.RECORDED_VALUES:
        raise InputError(
            f"{steps:,} steps would record more than {limits.RECORDED_VALUES:,} values. "
            "Shorten the duration, or use sweep, which keeps only running sums."
        )
    length = min(steps, UNSTABLE_STEPS[isinstance(bare, LinearEnv)]) if poles.unstable else steps
    rows = np.empty((steps, sum(widths)))
    if bare is None:
        references = np.empty((steps, joints))
        done, failed, observation, info = run_in_python(
            env, controller, observation, info, rows[:length], references
        )
        if not failed:
            _check_clock(env, done * inner.dt, inner.dt)
        if not failed and not poles.unstable:  # a wrapper may have ended the episode early
            rows, references = rows[:done], references[:done]
        references[done:] = _reference(inner, len(references))[done:] if done < len(references) else 0
    else:
        references = _reference(inner, steps)
        done = run_compiled(bare, controller, rows[:length])
    rows[done:] = np.nan
    motion = Samples(rows[:, :joints], references, rows[:, joints : widths[0]])
    loop = Sequel(env, controller, observation, info, round(inner.dt / env.unwrapped.dt))
    ending = Ending(loop, len(rows), seed)
    reason = verdict(motion, poles, ending)
    if bare is None and failed and (suspects := _unknown_wrappers(env)):
        reason += (
            f", or the wrapper {' or '.join(type(each).__name__ for each in suspects)} terminated the episode"
        )
    run = Run(
        "diverged" if reason else "ok",
        reason,
        inner.dt,
        *motion,
        inner.world.action_limit.copy(),
        inner.reference,
        controller.describe(rows[:, widths[0] :]) if record else None,
    )
    return Trial(run, poles, ending)


def _unknown_wrappers(env: Any) -> list[Any]:
    return [each for each in wrappers_of(env) if type(each) not in FAITHFUL]


def _check_clock(env: Any, expected: float, dt: float) -> None:
    suspects = _unknown_wrappers(env)
    if suspects and env.unwrapped.time and abs(env.unwrapped.time - expected) > dt:
        others = "".join(f"or {type(each).__name__} " for each in suspects[1:])
        raise refusal(
            suspects[0], f"{others}let {env.unwrapped.time:g} s pass in steps that make {expected:g} s"
        )


def _reference(env: TrackingEnv, steps: int) -> Array:
    if env.reference.waves:
        values = sample_grid(env.reference, env.dt, 0, steps, orders=1)[0].T
        return values if values.shape[1] == env.task.joints else values.repeat(env.task.joints, axis=1)
    values = np.empty((steps, env.task.joints))
    for first in range(0, steps, LONG_BLOCK):
        block = values[first : first + LONG_BLOCK]
        block[:] = sample_grid(env.reference, env.dt, first, len(block))[0].T
    return values
