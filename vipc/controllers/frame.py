"""The linear plant that a controller is designed on, and the defaults that follow from a task."""

from functools import cached_property

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.models.mechanical import MechanicalModel, second_order
from vipc.models.scales import start_offset
from vipc.models.targets import Targets
from vipc.models.task import Task

LINEAR_RANGE = 0.01  # by default an error of this share of the job's size asks for the whole action limit
STEP_SHARE = 0.1  # the largest default bandwidth times dt


class Frame:
    """The task's plant driven by forces, or, with `accelerations`, one double integrator per joint.

    The second is exact for a mechanical model whose inverse dynamics turn the acceleration into
    a force, so linear designs carry over to arms with all their coupling.
    """

    def __init__(self, task: Task, accelerations: bool = False) -> None:
        self.task, self.accelerations = task, accelerations
        self.plant, self.limit = task.plant, task.action_limit
        self.scales, self.force_noise = task.scales, task.force_noise
        if accelerations:
            zero = np.zeros((task.joints, task.joints))
            self.plant = second_order(zero, zero, np.eye(task.joints)).discretize(task.dt)
            self.limit = np.full(task.joints, np.inf)
            mass = self.mass
            # One value for all: filters of different speeds would mix the joints' loops through the
            # mass matrix, and lose most of their margin.
            size, pace = self.scales.size, self.scales.pace
            motion = np.concatenate([size, size * pace])
            self.scales = self.scales._replace(
                authority=np.full(task.joints, (self.scales.authority / np.diag(mass)).min()),
                actions=size * pace**2,
                outputs=motion,
                states=motion,
            )
            self.force_noise = np.linalg.norm(np.linalg.inv(mass) * task.force_noise, axis=1)

    @classmethod
    def of_model(cls, task: Task) -> "Frame":
        """The frame in which the task's model is linear."""
        return cls(task, isinstance(task.model, MechanicalModel) and not task.model.is_linear)

    @cached_property
    def targets(self) -> Targets:
        second_order = self.task.impedance is not None
        fastest = 0.0 if second_order else default_bandwidth(self.task).max() / 3
        targets = Targets(self.plant, self.scales, second_order, fastest)
        targets.check(self.task.reference)
        return targets

    @cached_property
    def usual_states(self) -> Array:
        """Columns of states in which inputs of all speeds put the plant, each with outputs of the job's size.

        They stand in for the identity matrix where a design must hold in any realization.
        """
        plant, scales = self.plant, self.scales
        # Just off the imaginary axis, where a resonance would be infinite.
        moved = plant.state_response(
            np.geomspace(scales.pace / 10, STEP_SHARE / self.task.dt, 8) * (1e-3 + 1j)
        )
        shown = np.linalg.norm(plant.C @ moved / scales.outputs[:, None], axis=1, keepdims=True)
        moved = np.hstack(list(moved / np.where(shown > 0, shown, np.inf)))
        return np.hstack([moved.real, moved.imag, 1e-7 * np.diag(scales.states)])

    @cached_property
    def armature(self) -> Array:
        """The inertia that each joint's damping adds when a force is held for a whole step."""
        _, damping, mass = mechanical(self.task, "this controller")
        inertia = 1 / np.diag(np.linalg.inv(mass))
        decay = np.maximum(np.diag(damping) * self.task.dt / inertia, 1e-12)
        return inertia * (decay / -np.expm1(-decay) - 1)

    @property
    def mass(self) -> Array:
        return mechanical(self.task, "this controller")[2] + np.diag(self.armature)


def mechanical(task: Task, controller: str) -> tuple[Array, Array, Array]:
    found = task.impedance
    if found is None:
        raise DesignError(
            f"{controller} needs a mechanical plant, with one force per joint and every position and "
            "velocity "
            f"measured. {task.model} is not one. Use lqg, predictive, planning or pid."
        )
    return found


def _linear_range(task: Task, bandwidths: Array) -> Array:
    """The error that may ask for the whole limit.

    Under an eighth of a jump, the plant could not brake in time. A start that lies further off than the
    reference is large counts as a jump by the difference, and a live target may jump by the whole job.
    """
    size, jump = task.scales.size, task.extent.jump
    jump = np.maximum(
        size if task.reference.live else jump, start_offset(task, bandwidths) - task.extent.size
    )
    return np.maximum(LINEAR_RANGE * size, jump / 8)


def default_bandwidth(task: Task) -> Array:
    """Per joint, the fastest response that the time step, known delays, action limit and noise allow."""
    fastest = STEP_SHARE / task.dt * 2.5 / (2.5 + task.sensor_delay + task.action_delay)
    candidates, scales = fastest * 0.5 ** np.arange(0, 16, 0.5), task.scales
    reach = np.linalg.norm(task.plant.gain(candidates)[:, task.tracked] * scales.authority, axis=-1)
    if not reach.any(axis=0).all():
        output = task.tracked[int(np.argmin(reach.any(axis=0)))]
        raise DesignError(
            f"No input acts on the tracked output {output}. Check B and C, or track another output."
        )
    noise = task.measurement_noise[task.tracked]
    if task.impedance is not None:
        velocity_noise = (task.measurement_noise * np.abs(task.motion_units))[task.untracked]
        noise = noise + 2 * velocity_noise / candidates[:, None]
    usable = _linear_range(task, candidates)
    if task.impedance is None:
        # Where the gain falls faster than a mass's, a saturated loop does not recover, so it gets more room.
        order = np.maximum.accumulate(np.gradient(np.log(reach + 1e-300), axis=0) / np.log(2**0.5))
        usable = np.maximum(
            usable, scales.size * LINEAR_RANGE ** np.clip(3 / np.maximum(order, 2) - 0.5, 0.1, 1)
        )
    load = np.log(np.maximum(usable, 30 * noise) / np.maximum(reach, 1e-300))
    # Where even slow motion takes more than the limit, settle for twice the least load.
    allowed = np.maximum(0, load.min(axis=0) + np.log(2))
    bandwidths = []
    for loads, most in zip(load.T, allowed, strict=True):
        index = int(np.argmax(loads <= most))
        near = [index, max(index - 1, 0)]
        bandwidths.append(np.exp(np.interp(most, loads[near], np.log(candidates[near]))))
    return np.array(bandwidths)
