"""Everything that a controller is told."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from vipc import limits
from vipc.checks import Array, integer, number, vector
from vipc.errors import InputError
from vipc.models.linear import LinearModel
from vipc.models.mechanical import MechanicalModel, impedance_of, second_order
from vipc.references import Reference, as_reference

Model = LinearModel | MechanicalModel


class Task:
    """A nominal model, a reference and the terms of the loop. Build one by hand to drive any plant.

    Args:
        model: a `LinearModel`, `MassSpringDamperModel`, `RigidBodyModel` or `NonlinearModel`.
        reference: anything that environments accept as one.
        dt: the time between calls, in seconds.
        action_limit: the largest magnitude of each input.
        position_noise: the per-sample standard deviation on each tracked output.
        velocity_noise: the same on each other output.
        force_noise: the same on each input.
        sensor_delay, action_delay: known delays, in samples.
    """

    def __init__(
        self,
        model: Model,
        reference: Any,
        dt: float,
        action_limit: Any = np.inf,
        *,
        position_noise: Any = 0.0,
        velocity_noise: Any = 0.0,
        force_noise: Any = 0.0,
        sensor_delay: int = 0,
        action_delay: int = 0,
    ) -> None:
        if not isinstance(model, LinearModel | MechanicalModel):
            raise InputError(
                f"model must be a vipc model such as LinearModel or NonlinearModel, got {model!r}."
            )
        self.model = model
        self.joints, self.inputs, self.outputs = model.joints, model.inputs, model.outputs
        self.reference = as_reference(reference, self.joints)
        self.dt = number("dt", dt, "positive")
        self.action_limit = vector("action_limit", action_limit, self.inputs, "positive", infinite=True)
        self.tracked, self.untracked = split_outputs(model)
        self.measurement_noise = np.empty(self.outputs)
        self.measurement_noise[self.tracked] = vector(
            "position_noise", position_noise, self.joints, "nonnegative"
        )
        self.measurement_noise[self.untracked] = vector(
            "velocity_noise", velocity_noise, len(self.untracked), "nonnegative"
        )
        self.force_noise = vector("force_noise", force_noise, self.inputs, "nonnegative")
        self.sensor_delay = integer("sensor_delay", sensor_delay, 0, limits.DELAY)
        self.action_delay = integer("action_delay", action_delay, 0, limits.DELAY)

    @cached_property
    def start(self) -> Array:
        """The reference's first position, about which a nonlinear model is linearized for design."""
        return self.reference(0.0) * np.ones(self.joints)

    @cached_property
    def impedance(self) -> tuple[Array, Array, Array] | None:
        """Stiffness, damping and mass at the start, if the measurement is positions and then velocities."""
        model, n = self.model, self.joints
        if isinstance(model, LinearModel):
            return impedance_of(model)
        rest = np.zeros(n)
        stiffness, _, mass = model.impedance(self.start, rest, rest)
        # Taken in motion, both ways: at rest, Coulomb friction looks like enormous damping.
        damping = np.mean([model.impedance(self.start, rest + speed, rest)[1] for speed in (1, -1)], axis=0)
        return stiffness, damping, mass

    @cached_property
    def plant(self) -> LinearModel:
        """The discrete linear model that designs start from."""
        if isinstance(self.model, LinearModel):
            return sampled(self.model, self.dt)
        assert self.impedance is not None
        return second_order(*self.impedance).discretize(self.dt)

    def following(self, reference: Reference) -> "Task":
        """The same task with another reference."""
        task = copy.copy(self)
        for name in ("start", "impedance", "plant"):
            vars(task).pop(name, None)
        task.reference = as_reference(reference, self.joints)
        return task

    def __repr__(self) -> str:
        return f"Task({self.model!r}, reference={str(self.reference)!r}, dt={self.dt:g})"


def split_outputs(model: Model) -> tuple[list[int], list[int]]:
    """Indices of the outputs that follow the reference, and of the others."""
    tracked = model.tracked if isinstance(model, LinearModel) else list(range(model.joints))
    return tracked, [index for index in range(model.outputs) if index not in tracked]


def sampled(model: LinearModel, dt: float) -> LinearModel:
    """A discrete model without feedthrough.

    An output is read before the next action is applied, so D sees the previous action, which
    becomes further states.
    """
    model = model.discretize(dt)
    if not model.D.any():
        return model
    A = block_diag(model.A, np.zeros((model.inputs, model.inputs)))
    B, C = np.vstack([model.B, np.eye(model.inputs)]), np.hstack([model.C, model.D])
    return LinearModel(A, B, C, dt=dt, tracked=model.tracked)


def task_of(source: Any) -> Task:
    """The task of an environment, through any wrappers; of a vector environment, its first copy's."""
    if isinstance(source, Task):
        return source
    inner = getattr(source, "unwrapped", source)
    task = getattr(inner, "task", None)
    if task is None and hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "task")):
        task = inner.call("task")[0]
    if not isinstance(task, Task):
        raise InputError(
            f"Expected a vipc environment or a Task, got {source!r}. For another plant, build a vipc.Task."
        )
    return task
