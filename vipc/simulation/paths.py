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


class Outcome(NamedTuple):
    """How many samples a path wrote, whether it stopped for a failure, and where a Gym loop would go on."""

    samples: int
    failed: bool
    observation: Array
    info: dict[str, Any]


def run_linked(
    env: LinearEnv, controller: Controller, system: System, program: Program, first: Array, out: Array
) -> int:
    """One program for plant and controller. Returns the number of samples before any runaway."""
    machine, bounds = program.machine(), np.append(env.farthest, np.full(env.task.inputs, LARGEST))
    program.restart(machine, system.history({"measurement": first}))
    for start, count, table in blocks(env, controller.design, program.scheduled, len(out)):
        block = out[start : start + count]
        advance(machine, first[:0], table, 0, count, block.reshape(-1))
        if not (np.abs(machine.tape).max() < LARGEST and (np.abs(block[-1]) < bounds).all()):
            return start + min(
                count - 1, int(np.argmin(np.append((np.abs(block) < bounds).all(axis=1), False)))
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


def run_driven(
    env: LinearEnv, controller: Controller, observation: Array, info: dict[str, Any], episode: Episode
) -> Outcome:
    """The environment's and the controller's own kernels, called in turn from compiled code."""
    plant, place = env.stepper, env.places["position"]
    plant.outgoing[: env.task.outputs] = controller.stepper.incoming[:] = observation[: env.task.outputs]
    plant.outgoing[place] = info["position"]
    for start in range(0, len(episode.samples), BLOCK):
        samples, trace = (part[start : start + BLOCK] for part in episode)
        env.prepare(len(samples))
        controller.prepare(len(samples))
        done = _drive(controller.stepper.ports, plant.ports, place.start, env.task.joints, samples, trace)
        env.skip(len(samples))
        controller.skip(len(samples))
        if done < len(samples):
            return Outcome(start + done, True, observation, info)
    observation, position, reference = (
        plant.outgoing[env.places[name]].copy() for name in ("observation", "position", "true_reference")
    )
    return Outcome(len(episode.samples), False, observation, {"position": position, "reference": reference})


def run_in_python(
    env: Any, controller: Any, first: Array, info: dict[str, Any], episode: Episode, references: Array
) -> Outcome:
    """An ordinary Gym loop."""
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
            return Outcome(row, True, observation, info)
        actions[row] = info["action"]
        if terminated or truncated:
            return Outcome(row + (not terminated), terminated, observation, info)
    return Outcome(len(positions), False, observation, info)
