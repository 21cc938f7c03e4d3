"""A mechanical model from a user's Python function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, integer, number
from vipc.errors import DesignError, InputError
from vipc.frozen import read_only
from vipc.models.dynamics import Parametrized
from vipc.models.mechanical import MechanicalModel, Parameter
from vipc.numerics.derivatives import jacobian
from vipc.numerics.flow import indexable, loop, until, variable, when, zeros
from vipc.numerics.tape import is_tracing
from vipc.numerics.traced import traced
from vipc.numerics.user_function import Inlined, UserFunction

NEWTON_STEPS = 30
NUDGE = 1e-5  # for slopes that cannot be exact


class FunctionDynamics(NamedTuple):
    """All follows from the acceleration, f(q, v, force, theta)."""

    function: Any
    viscous: Array

    def acceleration(self, theta: Any, q: Any, v: Any, force: Any) -> Any:
        return self.function(np.concatenate([q, v, force - self.viscous * v, theta]), len(q))

    def _slope(self, function: Callable[[Any], Any], point: Any, least: Any = 1.0) -> Any:
        """Exact where it can be. An exact slope may be NaN where the function is harmless, as a root's is."""
        exact = isinstance(self.function, Inlined)
        columns = variable(jacobian(function, point).T) if exact else zeros(len(point), len(self.viscous))

        @when(not exact or ~np.all(np.isfinite(columns)))
        def _() -> None:
            steps = indexable(np.diag(NUDGE * (least + np.abs(point))))
            for index in loop(len(point)):
                step = steps[index]
                columns[index] = (function(point + step) - function(point - step)) / (2 * step[index])

        return columns.T

    def mobility(self, theta: Any, q: Any, v: Any, force: Any) -> Any:
        return self._slope(partial(self.acceleration, theta, q, v), force, 10 + np.max(np.abs(force)))

    def mass(self, theta: Any, q: Any, v: Any) -> Any:
        return np.linalg.inv(self.mobility(theta, q, v, 0 * v))

    def force(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        """By Newton's method, which ends after one step where the action enters linearly.

        Where no force will do, as behind an actuator that saturates, that first step's stands in.
        """
        force, first = zeros(len(q)), zeros(len(q))
        miss = variable(a - self.acceleration(theta, q, v, force))
        tolerance = 1e-9 * np.max(np.abs(a) + np.abs(miss))

        @until(NEWTON_STEPS)
        def _(attempt: Any) -> Any:
            force[...] += np.linalg.solve(self.mobility(theta, q, v, force), miss)
            first[...] = np.where(attempt == 0, force, first)
            miss[...] = a - self.acceleration(theta, q, v, force)
            return ~np.any(np.abs(miss) > tolerance)

        return np.where(np.all((np.abs(miss) <= tolerance) & np.isfinite(force)), force, first)

    def regressor(self, theta: Any, q: Any, v: Any, a: Any) -> Any:
        force = self.force(theta, q, v, a)
        slope = self._slope(lambda values: self.acceleration(values, q, v, force), theta, theta == 0)
        return -np.linalg.solve(self.mobility(theta, q, v, force), slope).T

    def impedance(self, theta: Any, q: Any, v: Any, a: Any) -> dict[str, Any]:
        force = self.force(theta, q, v, a)
        mass = np.linalg.inv(self.mobility(theta, q, v, force))
        stiffness = -mass @ self._slope(lambda position: self.acceleration(theta, position, v, force), q)
        damping = -mass @ self._slope(lambda velocity: self.acceleration(theta, q, velocity, force), v)
        return {"stiffness": stiffness, "damping": damping, "mass": mass}


def _impedance(query: Parametrized, _: None, given: Any) -> tuple[None, dict[str, Any]]:
    assert isinstance(query.dynamics, FunctionDynamics)
    return None, query.dynamics.impedance(query.theta, given.q, given.v, given.a)


def _call(function: Callable[..., Any], names: list[str], q: Any, v: Any, force: Any, theta: Any) -> Any:
    values = dict(zip(names, theta if is_tracing() else theta.tolist(), strict=True))
    result = function(q.copy(), v.copy(), force.copy(), **values)
    result = traced(result) if is_tracing() else np.asarray(result, dtype=float)
    if result.size != len(q):
        raise InputError(
            f"The model's function must return {len(q)} accelerations, got shape {result.shape}."
        )
    return result.reshape(-1)


@read_only("function", "values")
class NonlinearModel(MechanicalModel):
    """A plant with one input per joint, from `function(position, velocity, action, **parameters)`.

    The function gets arrays of length `joints` and returns the accelerations. `parameters` are
    passed to it by name; a learning controller may adjust them, and keeps their signs. A function
    that is written with NumPy alone is compiled. Any other is called as it is, which is slow.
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
        self._function = UserFunction(
            f"the model {getattr(function, '__name__', function)}",
            partial(_call, function, list(self.values)),
            dict.fromkeys(("q", "v", "force"), self.joints) | {"theta": len(self.theta)},
            {"theta": self.theta},
        )

    def changed(self, viscous: Array | float = 0.0, /, **parameters: float) -> NonlinearModel:
        """A copy with other parameters and with further viscous friction."""
        model = NonlinearModel(self.function, self.joints, self.values | parameters)
        model._viscous, model._function = self._viscous + viscous, self._function
        return model

    @property
    def dynamics(self) -> FunctionDynamics:
        return FunctionDynamics(self._function, self._viscous)

    def forward_dynamics(self, position: Any, velocity: Any, force: Any) -> Array:
        motion = (np.atleast_1d(np.asarray(each, float)) for each in (position, velocity, force))
        return self.dynamics.acceleration(self.theta, *motion)

    def impedance(self, position: Array, velocity: Array, acceleration: Array) -> tuple[Array, Array, Array]:
        self._function.update(thoroughly=True)
        found = self._ask(_impedance, q=position[None], v=velocity[None], a=acceleration[None])
        if not np.isfinite(found["mass"]).all():
            raise DesignError(
                f"At position {position.tolist()} the actions cannot accelerate every joint. NonlinearModel "
                "needs one independent input per joint; otherwise use a LinearModel about the "
                "operating point."
            )
        return found["stiffness"][0], found["damping"][0], found["mass"][0]

    def __repr__(self) -> str:
        return f"NonlinearModel({getattr(self.function, '__name__', self.function)}, joints={self.joints})"
