"""The motion of a plant that is given by a function."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.physics import Body, standing
from vipc.models.nonlinear import FunctionDynamics
from vipc.numerics.flow import loop, variable
from vipc.numerics.solvers import restrain


class RungeKutta(NamedTuple):
    dynamics: FunctionDynamics
    theta: Array
    per_kilogram: Array | None  # how a payload changes theta
    step: float
    substeps: int

    def output(self, state: Any) -> Any:
        return state

    def held(self, state: Any) -> Any:
        return standing(state)

    def move(self, body: Body, force: Any, grip: Any, given: Any) -> tuple[Body, Any]:
        theta = self.theta if self.per_kilogram is None else self.theta + self.per_kilogram * given.payload
        (x, friction), n, h = map(variable, body), len(force), self.step

        def rate(x: Any, total: Any) -> Any:
            return np.concatenate([x[n:], self.dynamics.acceleration(theta, x[:n], x[n:], total)])

        for _ in loop(self.substeps):
            if grip is not None:
                mobility = self.dynamics.mobility(theta, x[:n], x[n:], force)
                friction[...] = restrain(x[n:] + h * rate(x, force)[n:], h * mobility, friction, grip)
            total = force if grip is None else force + friction
            first = rate(x, total)
            second = rate(x + h / 2 * first, total)
            third = rate(x + h / 2 * second, total)
            x += h / 6 * (first + 2 * second + 2 * third + rate(x + h * third, total))
        return Body(x, friction), False
