"""The linear plant that a controller is designed on."""

from functools import cached_property

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.models.mechanical import MechanicalModel, second_order
from vipc.models.task import Task

STEP_SHARE = 0.1  # the largest default bandwidth times dt


class NominalModel:
    """The task's plant driven by forces, or, with `accelerations`, one double integrator per joint.

    The second is exact for a mechanical model whose inverse dynamics turn the acceleration into
    a force, so linear designs carry over to arms with all their coupling.
    """

    def __init__(self, task: Task, accelerations: bool = False) -> None:
        self.task, self.accelerations = task, accelerations
        self.plant = task.plant
        self.scales, self.force_noise = task.scales, task.force_noise
        if accelerations:
            zero = np.zeros((task.joints, task.joints))
            self.plant = second_order(zero, zero, np.eye(task.joints)).discretize(task.dt)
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
    def of_model(cls, task: Task) -> "NominalModel":
        """The one in which the task's model is linear."""
        return cls(task, isinstance(task.model, MechanicalModel) and not task.model.is_linear)

    @property
    def is_linear(self) -> bool:
        """Whether a linear law on this plant is linear in the forces too."""
        return not (self.accelerations and self.task.mechanics and not self.task.mechanics.is_linear)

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
