"""Does a user's controller keep the promises that comparisons rely on?"""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from vipc.checks import Array, integer, numbers
from vipc.controllers.policy import is_controller
from vipc.controllers.registry import make_controller, resolve
from vipc.controllers.translated import Translated
from vipc.errors import InputError
from vipc.experiments.environments import make_env
from vipc.limits import STEPS
from vipc.simulation.loops import tracking_env
from vipc.simulation.threads import exclusive


@exclusive
def check_controller(controller: Any, env: Any = None, /, *, steps: int = 300, **settings: Any) -> None:
    """Raise an `InputError` that names the first broken promise. This does not judge how well it tracks.

    Args:
        controller: a factory, a plug-in's name, a policy or a controller.
        env: by default, a mass-spring-damper with sensor noise.
    """
    with ExitStack() as stack:
        if env is None:
            env = stack.enter_context(closing(make_env("mass-spring-damper", position_noise=1e-3)))
        steps = min(integer("steps", steps, 1, STEPS), tracking_env(env).steps)
        made = is_controller(controller)
        first = controller if made else make_controller(controller, env, **settings)
        if isinstance(first, Translated):  # the promises are the controller's, not the wrappers'
            first, env = first.controller, tracking_env(env)
        if not is_controller(first):
            raise InputError(f"A controller is an object with reset() and a call, got {first!r}.")
        actions = _actions(env, first, steps)
        if not np.array_equal(actions, _actions(env, first, steps)):
            raise InputError(
                "After reset(), the same run gave other actions. "
                "Let reset() restore all state, also random generators."
            )
        if made:
            return
        second = make_controller(controller, env, **settings)
        if not np.array_equal(actions, _actions(env, second, steps, beside=first)):
            raise InputError(
                "Two controllers from this factory disturb each other or differ. "
                "Keep state in the object, not in its class or module, and seed what is random."
            )
        _check_ranges(controller, env, settings)


def _actions(env: Any, controller: Any, steps: int, beside: Any = None) -> Array:
    """`beside` is another controller, which is kept busy with other observations."""
    observation, inputs = env.reset(seed=0)[0], tracking_env(env).task.inputs
    controller.reset()
    actions = []
    for step in range(steps):
        shown = observation.copy()
        action = numbers(f"The action at step {step}", controller(shown))
        if action.shape != (inputs,):
            raise InputError(f"The action must be an array of shape ({inputs},), got shape {action.shape}.")
        if not np.array_equal(shown, observation):
            raise InputError("The controller changed the observation that it was given. Work on a copy.")
        if beside is not None and beside is not controller:
            beside(observation + 0.01)
        actions.append(action)
        observation, _, terminated, _, _ = env.step(action)
        if terminated:
            break
    return np.array(actions)


def _check_ranges(controller: Any, env: Any, settings: Mapping[str, Any]) -> None:
    ranges = getattr(resolve(controller)[1], "ranges", {})
    if not isinstance(ranges, Mapping):
        raise InputError(f'ranges must look like {{"gain": (low, high)}}, got {ranges!r}.')
    for name, ends in ranges.items():
        values = numbers(f"The range of {name}", ends)
        if values.shape != (2,) or values[0] >= values[1]:
            raise InputError(f"The range of {name} must be (low, high) with low < high, got {ends!r}.")
        for end in ends:
            make_controller(controller, env, **{**settings, name: end})
