"""Three ways to run one episode, from the fastest to the most general. All take the same steps."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.controller import Controller
from vipc.envs.linear import LinearEnv
from vipc.errors import InputError
from vipc.numerics.jit import kernel
from vipc.numerics.machine import advance
from vipc.numerics.program import Program
from vipc.numerics.small import copy
from vipc.numerics.stepper import DONE, LARGEST, Ports, checked_tick
from vipc.numerics.system import System
from vipc.references.grid import BLOCK
from vipc.simulation.linked import blocks


class Episode(NamedTuple):
    """What a path writes: a row of positions and actions per sample,
    and the controller's outputs if asked.
    """

    samples: Array
    trace: Array


def run_linked(
    env: LinearEnv, controller: Controller, system: System, program: Program, first: Array, out: Array
) -> int:
    """One program for plant and controller. Returns the number of samples before any runaway."""
    machine = program.machine()
    program.restart(machine, system.history({"measurement": first}))
    for start, count, table in blocks(env, controller.design, program.scheduled, len(out)):
        block = out[start : start + count]
        advance(machine, first[:0], table, 0, count, block.reshape(-1))
        if not np.abs(machine.tape).max() < LARGEST:
            return start + min(
                count - 1, int(np.argmin(np.append((np.abs(block) < LARGEST).all(axis=1), False)))
            )
    return len(out)


@kernel
def _drive(controller: Ports, plant: Ports, position: int, joints: int, samples: Array, trace: Array) -> int:
    for column in range(len(samples)):
        for joint in range(joints):
            samples[column, joint] = plant.outgoing[position + joint]
        copy(plant.outgoing, controller.incoming, len(controller.incoming))
        checked_tick(controller, column)
        copy(controller.outgoing, trace[column], trace.shape[1])
        copy(controller.outgoing, plant.incoming, len(plant.incoming))
        if checked_tick(plant, column) != DONE:
            return column
        copy(plant.outgoing[position + 2 * joints :], samples[column, joints:], len(plant.incoming))
    return len(samples)


def run_driven(env: LinearEnv, controller: Controller, first: Array, episode: Episode) -> int:
    """The environment's and the controller's own kernels, called in turn from compiled code."""
    plant, position = env.stepper, env.places["position"]
    plant.outgoing[: len(first)] = controller.stepper.incoming[:] = first
    plant.outgoing[position] = env.initial_position
    for start in range(0, len(episode.samples), BLOCK):
        samples, trace = (part[start : start + BLOCK] for part in episode)
        env.prepare(len(samples))
        controller.prepare(len(samples))
        done = _drive(controller.stepper.ports, plant.ports, position.start, env.task.joints, samples, trace)
        env.skip(len(samples))
        controller.skip(len(samples))
        if done < len(samples):
            return start + done
    return len(episode.samples)


def run_in_python(
    env: Any, controller: Any, first: Array, info: dict[str, Any], episode: Episode, references: Array
) -> tuple[int, bool]:
    """An ordinary Gym loop. Returns the number of samples, and whether the run failed."""
    joints, observation, step = len(info["position"]), first, env.step
    positions, actions = episode.samples[:, :joints], episode.samples[:, joints:]
    traced = episode.trace.size > 0
    for row in range(len(positions)):
        positions[row], references[row] = info["position"], info["reference"]
        action = controller(observation)
        if traced:
            episode.trace[row] = controller.stepper.outgoing
        try:
            observation, _, terminated, truncated, info = step(action)
        except InputError:
            if np.asarray(action).dtype.kind != "f" or np.isfinite(action).all():
                raise
            return row, True
        actions[row] = info["action"]
        if terminated or truncated:
            return row + (not terminated), terminated
    return len(positions), False
