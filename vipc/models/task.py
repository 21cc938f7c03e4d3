"""Everything that a controller is told."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from vipc import limits
from vipc.checks import Array, integer, number, numbers, vector
from vipc.errors import InputError
from vipc.frozen import altered, read_only
from vipc.models.linear import LinearModel
from vipc.models.linear_mechanics import LinearMechanics, mechanics_of
from vipc.models.mechanical import MechanicalModel, second_order
from vipc.models.scales import Scales, scales_of, state_sizes
from vipc.numerics.hidden_modes import without_hidden_modes
from vipc.numerics.state_space import UNIT_CIRCLE
from vipc.references import Reference, as_reference
from vipc.references.columns import Axis
from vipc.references.extent import Extent, extent_of

Model = LinearModel | MechanicalModel


@read_only(
    "model",
    "reference",
    "dt",
    "duration",
    "initial_state",
    "action_limit",
    "measurement_noise",
    "force_noise",
    "sensor_delay",
    "action_delay",
)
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
        initial_state, duration: where the plant starts and for how many seconds it runs, if known.
            They serve only to tell the size of the job, from which defaults follow.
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
        initial_state: Any = None,
        duration: float | None = None,
    ) -> None:
        if not isinstance(model, LinearModel | MechanicalModel):
            raise InputError(
                f"model must be a vipc model such as LinearModel or NonlinearModel, got {model!r}."
            )
        self.model = model
        self.joints, self.inputs, self.outputs = model.joints, model.inputs, model.outputs
        self.dt = number("dt", dt, "positive")
        self.duration = None if duration is None else number("duration", duration, "positive")
        self.reference = as_reference(reference, self.joints, axes=axes_of(model)).sampled_every(
            self.dt, self.duration
        )
        self.initial_state = None if initial_state is None else checked_state(initial_state, model)
        self.action_limit = vector("action_limit", action_limit, self.inputs, "positive", infinite=True)
        self.tracked, self.untracked = split_outputs(model)
        noise = np.empty(self.outputs)
        noise[self.tracked] = vector("position_noise", position_noise, self.joints, "nonnegative")
        noise[self.untracked] = vector("velocity_noise", velocity_noise, len(self.untracked), "nonnegative")
        self.measurement_noise = noise
        self.force_noise = vector("force_noise", force_noise, self.inputs, "nonnegative")
        self.sensor_delay = integer("sensor_delay", sensor_delay, 0, limits.DELAY)
        self.action_delay = integer("action_delay", action_delay, 0, limits.DELAY)

    @cached_property
    def start(self) -> Array:
        """The reference's first position, about which a nonlinear model is linearized for design."""
        return self.reference(0.0) * np.ones(self.joints)

    @cached_property
    def origin(self) -> Array:
        """Where the job is measured from: zero on a linear plant, and the reference's start on others."""
        return self.start * (isinstance(self.model, MechanicalModel) and not self.model.is_linear)

    @cached_property
    def extent(self) -> Extent:
        return extent_of(self.reference, self.origin, self.dt, self.duration)

    @cached_property
    def scales(self) -> Scales:
        return scales_of(self)

    @cached_property
    def mechanics(self) -> MechanicalModel | None:
        """The model as forces on joints, if it is one and the measurement is positions, then velocities."""
        return mechanics_of(self.model) if isinstance(self.model, LinearModel) else self.model

    @property
    def motion_units(self) -> Array:
        """Of a mechanical plant, the factors that turn a measurement into positions and their rates."""
        mechanics, ones = self.mechanics, np.ones(self.joints)
        return np.append(ones, mechanics.velocity_unit if isinstance(mechanics, LinearMechanics) else ones)

    @cached_property
    def speed(self) -> Array:
        """Per joint of a mechanical model, a speed at which its damping is typical of the job."""
        speed = np.maximum(self.extent.size * self.extent.pace, getattr(self.model, "sliding_speed", 0.0))
        return np.where(speed > 0, speed, speed.max() or 1.0)

    @cached_property
    def impedance(self) -> tuple[Array, Array, Array] | None:
        """Stiffness, damping and mass at the start, of a mechanical plant."""
        model, rest = self.mechanics, np.zeros(self.joints)
        if model is None:
            return None
        stiffness, damping, mass = model.impedance(self.start, rest, rest)
        if not model.is_linear:  # in motion, both ways: at rest, Coulomb friction looks like enormous damping
            damping = np.mean([model.impedance(self.start, v, rest)[1] for v in (self.speed, -self.speed)], 0)
        return stiffness, damping, mass

    @cached_property
    def full_plant(self) -> LinearModel:
        """The discrete linear model, with all its states."""
        if isinstance(self.model, LinearModel):
            return sampled(self.model, self.dt)
        assert self.impedance is not None
        return second_order(*self.impedance).discretize(self.dt)

    @cached_property
    def plant(self) -> LinearModel:
        """The discrete linear model that designs start from."""
        return self.full_plant if self.mechanics else visible_part(self.full_plant, self.initial_state)

    def following(self, reference: Reference) -> "Task":
        """The same task with another reference."""
        task = altered(self, reference=as_reference(reference, self.joints).sampled_every(self.dt))
        for name, attribute in vars(Task).items():
            if isinstance(attribute, cached_property):
                vars(task).pop(name, None)
        return task

    def __repr__(self) -> str:
        return f"Task({self.model!r}, reference={str(self.reference)!r}, dt={self.dt:g})"


def axes_of(model: Model) -> Sequence[Axis]:
    return model.axes if isinstance(model, MechanicalModel) else ()


def checked_state(state: Any, model: Model) -> Array:
    values = numbers("initial_state", state)
    if values.size != model.states:
        raise InputError(f"initial_state must be a list of {model.states} numbers, got {state!r}.")
    return values.ravel()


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


def visible_part(plant: LinearModel, initial_state: Array | None) -> LinearModel:
    """A discrete plant without the modes that neither decay nor grow, and never show in an output."""
    start = np.zeros(0) if initial_state is None else initial_state
    excitation = np.column_stack([plant.B, np.pad(start, (0, plant.states - len(start)))])
    change = plant.A - np.eye(plant.states)
    rates = np.linalg.eigvals(change)
    spread = 1e-7 * np.abs(rates).max() + UNIT_CIRCLE - 1  # round-off moves a repeated pole this far
    if not (np.abs(np.abs(rates + 1) - 1) < spread).any():
        return plant
    A, B, C = without_hidden_modes(
        change, excitation, plant.C, state_sizes(plant), lambda rate: abs(abs(rate + 1) - 1) < spread
    )
    if not 0 < len(A) < plant.states:
        return plant
    return LinearModel(np.eye(len(A)) + A, B[:, :-1], C, dt=plant.dt, tracked=plant.tracked)
