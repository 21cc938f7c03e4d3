"""A mechanical model from a user's Python function."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np

from vipc import limits
from vipc.checks import Array, integer, number
from vipc.errors import DesignError, InputError
from vipc.frozen import read_only
from vipc.models.dynamics import inverse_dynamics, mass_matrix, regressor
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.numerics.jit import entry, implements, kernel


@read_only("function", "values")
class NonlinearModel(MechanicalModel):
    """A plant with one input per joint, from `function(position, velocity, action, **parameters)`.

    The function gets arrays of length `joints` and returns the accelerations. `parameters` are
    passed to it by name; a learning controller may adjust them, and keeps their signs.
    For a plant with fewer inputs than joints, use a `LinearModel` about its operating point.
    """

    def __init__(
        self, function: Callable[..., Any], joints: int = 1, parameters: Mapping[str, float] | None = None
    ) -> None:
        if not callable(function):
            raise InputError(
                f"function must be callable as function(position, velocity, action), got {function!r}."
            )
        self.function = function
        self.values = {name: number(name, value) for name, value in (parameters or {}).items()}
        super().__init__(
            integer("joints", joints, 1, limits.STATES // 2),
            [
                Parameter(
                    name,
                    value,
                    abs(value) or 1.0,
                    *(sorted((value / 20, value * 100)) if value else (-np.inf, np.inf)),
                )
                for name, value in self.values.items()
            ],
        )
        self._viscous = np.zeros(self.joints)

    def changed(self, viscous: Array | float = 0.0, /, **parameters: float) -> NonlinearModel:
        """A copy with other parameters and with further viscous friction."""
        model = NonlinearModel(self.function, self.joints, self.values | parameters)
        model._viscous = self._viscous + viscous
        return model

    def acceleration(self, q: Array, v: Array, force: Array, theta: Array | None = None) -> Array:
        values = self.values if theta is None else dict(zip(self.values, theta.tolist(), strict=True))
        result = np.asarray(
            self.function(q.copy(), v.copy(), force - self._viscous * v, **values), dtype=float
        )
        if result.size != self.joints:
            raise InputError(
                f"The model's function must return {self.joints} accelerations, got shape {result.shape}."
            )
        return result.ravel()

    def forward_dynamics(self, position: Any, velocity: Any, force: Any) -> Array:
        return self.acceleration(
            *(np.atleast_1d(np.asarray(each, float)) for each in (position, velocity, force))
        )

    def _mass(self, q: Array, v: Array, force: Array, theta: Array) -> tuple[Array, Array]:
        """The acceleration at a force, and the inverse of its slope in the force."""
        here, nudge = self.acceleration(q, v, force, theta), 1e-4 * (1 + np.abs(force).max())
        slope = [self.acceleration(q, v, force + step, theta) - here for step in nudge * np.eye(self.joints)]
        try:
            return here, np.linalg.inv(np.transpose(slope) / nudge)
        except np.linalg.LinAlgError:
            raise DesignError(
                f"At position {q.tolist()} the actions cannot accelerate every joint. "
                "NonlinearModel needs one "
                "independent input per joint; otherwise use a LinearModel about the operating point."
            ) from None

    def _force(self, q: Array, v: Array, a: Array, theta: Array) -> Array:
        """Newton's method, which ends after one step where the action enters linearly."""
        force = np.zeros(self.joints)
        for _ in range(30):
            here, mass = self._mass(q, v, force, theta)
            force = force + mass @ (a - here)
            if not np.abs(self.acceleration(q, v, force, theta) - a).max() > 1e-9 * (
                1 + np.abs([a, here]).max()
            ):
                break
        return force

    def body(self) -> Callback:
        return Callback(Ticket(self), np.zeros(self.joints))

    def __repr__(self) -> str:
        return f"NonlinearModel({getattr(self.function, '__name__', self.function)}, joints={self.joints})"


_numbers = itertools.count()
_models: dict[int, NonlinearModel] = {}


class Ticket(np.ndarray):
    """The number under which compiled code finds a model. A copy registers its own."""

    model: NonlinearModel

    def __new__(cls, model: NonlinearModel) -> Ticket:
        ticket = np.array([next(_numbers)]).view(cls)
        ticket.model = _models[ticket.item()] = model
        weakref.finalize(ticket, _models.pop, ticket.item())
        return ticket

    def __reduce_ex__(self, _: Any) -> Any:
        return Ticket, (self.model,)

    def __deepcopy__(self, _: Any) -> Ticket:
        return Ticket(self.model)


class Callback(NamedTuple):
    ticket: Array
    force: Array


def _answer(ticket: int, theta: Array, q: Array, v: Array, a: Array, force: Array, mass: Array) -> None:
    if mass.size:
        mass[:] = _models[ticket]._mass(q, v, np.zeros(len(q)), theta)[1]
    else:
        force[:] = _models[ticket]._force(q, v, a, theta)


@entry
def _ask(
    ticket: int, theta: Array, q: Array, v: Array, a: Array, force: Array, want_mass: bool, mass: Any
) -> None:
    # Python gets copies: the kernels' arrays are not reference-counted.
    given, position, velocity, acceleration = theta.copy(), q.copy(), v.copy(), a.copy()
    size = len(q) if want_mass else 0
    found_force, found_mass = np.empty(len(q)), np.empty((size, size))
    with numba.objmode():
        _answer(ticket, given, position, velocity, acceleration, found_force, found_mass)
    for row in range(len(q)):
        force[row] = found_force[row]
        if mass is not None:
            for column in range(size):
                mass[row, column] = found_mass[row, column]


@implements(inverse_dynamics, Callback)
@kernel
def _inverse_dynamics(body: Callback, theta: Array, q: Array, v: Array, a: Array, force: Array) -> None:
    _ask(body.ticket[0], theta, q, v, a, force, False, None)


@implements(mass_matrix, Callback)
@kernel
def _mass_matrix(body: Callback, theta: Array, q: Array, v: Array, mass: Array) -> None:
    _ask(body.ticket[0], theta, q, v, v, body.force, True, mass)


@implements(regressor, Callback)
@kernel
def _regressor(body: Callback, theta: Array, q: Array, v: Array, a: Array, slopes: Array) -> None:
    _inverse_dynamics(body, theta, q, v, a, body.force)
    for index in range(len(theta)):
        value, nudge = theta[index], 1e-5 * (abs(theta[index]) or 1.0)
        theta[index] = value + nudge
        _inverse_dynamics(body, theta, q, v, a, slopes[index])
        theta[index] = value
        for joint in range(len(q)):
            slopes[index, joint] = (slopes[index, joint] - body.force[joint]) / nudge
