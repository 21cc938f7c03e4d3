"""Close the loop: in one compiled step where plant and controller are ours, and in Python otherwise."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.controller import Controller, show
from vipc.controllers.design import Design
from vipc.controllers.translated import untranslated
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.errors import InputError, NotFiniteError
from vipc.numerics.flow import halt_if
from vipc.numerics.runner import Runner
from vipc.references.grid import BLOCK, LONG_BLOCK
from vipc.wrappers.stack import bare_env


class ClosedLoop(NamedTuple):
    """Each sample decides on the last measurement, and then moves the plant."""

    plant: Any
    law: Any
    nudged: bool  # whether an input is added to the action
    within_limit: bool  # whether the controller's own limit already keeps the plant's
    shows: bool = False

    @classmethod
    def of(
        cls, env: TrackingEnv, design: Design, law: Any, nudged: bool = False, shows: bool = False
    ) -> "ClosedLoop":
        within = not nudged and bool((design.task.action_limit <= env.world.action_limit).all())
        return cls(env.parameters, law, nudged, within, shows)

    def advance(self, state: Any, given: Any) -> tuple[Any, Any, Any, Any]:
        """The next state, the position before it, the applied action, and whether the physics gave up."""
        plant, own = state
        own, action = self.law.step(own, SimpleNamespace(**vars(given), measurement=plant.measurement))
        action = action + given.nudge if self.nudged else action
        applied = action if self.within_limit else self.plant.limited(action)
        following, failed = self.plant.advance(plant, applied, given)
        return (following, own), self.plant.position(plant), applied, failed

    def record(self, state: Any, given: Any) -> tuple[Any, dict[str, Any]]:
        state, position, applied, failed = self.advance(state, given)
        halt_if(failed | self.plant.has_escaped(state[0]))
        return state, {"position": position, "applied": applied} | (
            show(self.law, state[1])[1] if self.shows else {}
        )


def input_shapes(env: TrackingEnv, design: Design) -> dict[str, tuple[int, ...]]:
    read = {name: shape for name, shape in design.input_shapes.items() if name != "measurement"}
    return env.input_shapes | read | {"nudge": (env.task.inputs,)}


def blocks(design: Design, steps: int, breaks: Iterable[int] = ()) -> Iterator[tuple[int, int]]:
    """The first sample and the count of each. They bound the memory, and the wait for Ctrl-C."""
    light = design.task.plant.states <= 8 and not design.preview
    for first, end in pairwise(sorted({*range(0, steps, LONG_BLOCK if light else BLOCK), *breaks, steps})):
        yield first, end - first


def bare_plant(env: Any) -> TrackingEnv | None:
    """The environment inside, unless a wrapper, a subclass or a window needs each step in Python."""
    env = bare_env(env)
    unchanged = isinstance(env, TrackingEnv) and all(
        getattr(getattr(env, name), "__func__", None) is getattr(TrackingEnv, name)
        for name in ("step", "reset")
    )
    return env if unchanged and env.render_mode != "human" else None


class Outcome(NamedTuple):
    """How many samples were written, whether a failure ended them, and where a Gym loop would go on."""

    samples: int
    failed: bool
    observation: Array
    info: dict[str, Any]


def run_compiled(env: TrackingEnv, controller: Controller, rows: Array, nudge: Array | None = None) -> int:
    """Fill each row with the positions, the actions and, if there is room, what the controller shows.

    Returns the number of rows before any failure.
    """
    design, task = controller.design, env.task
    # A loop without exact poles will be nudged, and should not have to compile again for that.
    exact = isinstance(env, LinearEnv) and design.is_linear and "learning" not in design.uses
    shows = rows.shape[1] > task.joints + task.inputs
    loop = ClosedLoop.of(env, design, design.parameters, nudge is not None or not exact, shows)
    runner = Runner(ClosedLoop.record, loop, (env.state, controller.state), input_shapes(env, design))
    for first, count in blocks(design, len(rows)):
        pushed = {"nudge": np.zeros(1) if nudge is None else nudge[first:]}
        runner.feed(env.inputs(runner.inputs, count) | controller.inputs(env.measurement, count) | pushed)
        runner.record(rows[first:])
        done = runner.run(count)
        env.skip(count)
        controller.skip(count)
        if done < count or not controller.is_in_range:
            return first + min(done, count - 1)
    return len(rows)


def run_in_python(
    env: Any, controller: Any, first: Array, info: dict[str, Any], rows: Array, references: Array
) -> Outcome:
    """An ordinary Gym loop. It fills `references` too."""
    joints, observation, step = len(info["position"]), first, env.step
    positions, actions, shown = np.split(rows, [joints, joints + len(info["action"])], axis=1)
    traced, own = shown.size > 0, untranslated(controller)
    for row in range(len(rows)):
        positions[row], references[row] = info["position"], info["reference"]
        try:
            action = controller(observation)
        except NotFiniteError:
            return Outcome(row, True, observation, info)
        if traced:
            shown[row] = controller.shown()
        try:
            observation, _, terminated, truncated, info = step(action)
        except InputError:
            if np.asarray(action).dtype.kind != "f" or np.isfinite(action).all():
                raise
            return Outcome(row, True, observation, info)
        actions[row] = info["action"]
        if terminated or truncated:
            break
    else:
        row, terminated = len(rows) - 1, False
    failed = bool(terminated) or (isinstance(own, Controller) and not own.is_in_range)
    return Outcome(row + (not failed), failed, observation, info)
