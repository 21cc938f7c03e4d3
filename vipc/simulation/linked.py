"""A linear environment and a controller's equations as one program."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.linear import LinearEnv
from vipc.envs.world import Schedule
from vipc.numerics.signals import symbol
from vipc.numerics.system import System
from vipc.references.grid import sample_grid
from vipc.wrappers.stack import bare_env

LINKED_BLOCK = 32_768

_spare = threading.local()


def bare_linear_env(env: Any) -> LinearEnv | None:
    """The linear environment inside, unless a wrapper or subclass may change its behavior."""
    env = bare_env(env)
    unchanged = isinstance(env, LinearEnv) and all(
        getattr(getattr(env, name), "__func__", None) is getattr(LinearEnv, name)
        for name in ("step", "reset")
    )
    return env if unchanged else None


def link(env: LinearEnv, design: Design) -> System:
    """Each sample senses, decides and moves. "position" is the one before the move."""
    system = System()
    state = env.past_state(system)
    system.define("position", env.position(state))
    env.world.sense(system, env.plant.C @ state)
    system.include(design.system)
    limited = bool((design.feed.task.action_limit <= env.world.action_limit).all())
    env.move(system, symbol("action", env.task.inputs), limited=limited)
    return system


def blocks(
    env: LinearEnv, design: Design, rows: Mapping[str, slice], steps: int, breaks: Iterable[int] = ()
) -> Iterator[tuple[int, int, Array]]:
    """The first sample, the count and the table of each block in the episode that `env.reset` began."""
    schedule = Schedule(env.world, env.noise_seed)
    height = max((place.stop for place in rows.values()), default=0)
    length = min(steps, LINKED_BLOCK, max(256, 2**20 // max(height, 1)))
    # Touching fresh memory takes as long as a run, so each thread keeps its last table. It is
    # taken out while in use, in case a user's function starts another run.
    table = vars(_spare).pop("table", None)
    if table is None or table.shape != (height, length):
        table = np.empty((height, length))
    for first, end in pairwise(sorted({*range(0, steps, length), *breaks, steps})):
        count = end - first
        design.feed.fill(table, rows, first, count)
        for name, place in rows.items():
            if name == "true_reference":
                table[place, :count] = sample_grid(env.reference, env.dt, first, count)[0]
            elif name not in design.system.inputs and name not in ("needed", "counted"):
                table[place, :count] = schedule.sample(name, np.arange(first, end) * env.dt)
        yield first, count, table
    _spare.table = table
