"""From what a control law demands to a force within the limits."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.nominal import NominalModel
from vipc.models.dynamics import OverStep, Parametrized
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import Task
from vipc.numerics.flow import variable, when
from vipc.numerics.solvers import restrain


class Actuator(NamedTuple):
    """The demand is a force or, with a `model`, an acceleration."""

    limit: Array | None
    model: OverStep | None = None

    @classmethod
    def of(cls, nominal: NominalModel) -> "Actuator":
        task = nominal.task
        if not nominal.accelerations:
            return cls(task.action_limit)
        assert task.mechanics is not None
        return cls(
            task.action_limit,
            OverStep(task.mechanics.dynamics, task.mechanics.theta, task.dt, nominal.armature),
        )

    def small_signal(self, truth: Parametrized | None = None) -> "Actuator":
        if self.model and truth:
            return Actuator(None, self.model._replace(dynamics=truth.dynamics, theta=truth.theta))
        return Actuator(None, self.model)

    def limited(self, force: Any) -> Any:
        return force if self.limit is None else np.clip(force, -self.limit, self.limit)

    def safely_limited(self, force: Any) -> Any:
        """A model or a plan that has left the range of numbers gives no force."""
        return force if self.limit is None else self.limited(np.where(np.abs(force) <= np.inf, force, 0.0))

    def apply(self, demand: Any, state: Any = None) -> tuple[Any, Any]:
        """The force, and the part of the demand that it meets. An acceleration starts from `state`."""
        if self.model is None:
            return (force := self.limited(demand)), force
        force, model, limit = self.model.force(state, demand), self.model, self.limit
        if limit is None:
            return force, demand
        force, achieved = variable(force), variable(demand)

        @when(~np.all(np.abs(force) <= limit))
        def _() -> None:
            # Saturated joints accelerate less. Plain clipping would throw the others off, as their forces
            # count on the full accelerations, so this takes the least change in the mass matrix's norm.
            mass = model.mass(state)
            change = restrain(force, mass, np.zeros(len(force)), low=-limit, high=limit)
            reached = force + mass @ change
            force[...] = self.safely_limited(np.where(change != 0, np.copysign(limit, reached), reached))
            achieved[...] += change

        return force, achieved


def holding_force(task: Task) -> Array:
    """An arm starts with the torque that holds it up. A linear plant starts with none, as in the paper."""
    model = task.model
    if isinstance(model, MechanicalModel) and not model.is_linear:
        return model.inverse_dynamics(task.start, 0 * task.start, 0 * task.start)
    return np.zeros(task.inputs)
