"""A plant given by a Python function."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.base import split_nominal
from vipc.envs.imperfections import Payload
from vipc.envs.stepped import SteppedEnv
from vipc.errors import DesignError, InputError
from vipc.models.nonlinear import NonlinearModel

LONGEST_STEP = 0.005  # seconds per Runge-Kutta step
WIDEST_TURN = 0.1  # radians of the plant's fastest mode in one such step
MOST_STEPS = 1000  # per sample, that the second rule may ask for


class NonlinearSystemEnv(SteppedEnv):
    """Simulates a `NonlinearModel`. Spaces, reward and the common arguments are `TrackingEnv`'s.

    Args:
        model: the true plant, told to the controller. `nominal` may override its parameters.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self, model: NonlinearModel, *, nominal: Mapping[str, Any] | None = None, **arguments: Any
    ) -> None:
        if not isinstance(model, NonlinearModel):
            raise InputError(f"model must be a vipc.NonlinearModel, got {model!r}.")
        told, common = split_nominal(nominal, list(model.values))
        super().__init__(model.changed(**told), nominal=common, **arguments)
        if self.world.all(Payload) and "mass" not in model.values:
            raise InputError(
                'A payload adds to the parameter "mass", which this model lacks. Add it, or use a push.'
            )
        self._model, self._payload = model, 0.0
        self._truth = self.true_model(0.0)
        turns = self.dt * self._fastest_mode() / WIDEST_TURN
        self._substeps = math.ceil(max(self.dt / LONGEST_STEP, min(turns, MOST_STEPS)))

    def _fastest_mode(self) -> float:
        """In rad/s, at the start. Zero where the model cannot be linearized."""
        with suppress(DesignError, InputError, np.linalg.LinAlgError):
            position, rest = self.initial_position, np.zeros(self.task.joints)
            return float(
                np.abs(np.linalg.eigvals(self._truth.linearize(position, self.task.speed, rest).A)).max()
            )
        return 0.0

    def true_model(self, payload: float) -> NonlinearModel:
        heavier = {"mass": self._model.values["mass"] + payload} if payload else {}
        return self._model.changed(self.world.viscous, **heavier)

    def _place(self, state: Array) -> None:
        pass  # `_move` is handed the state

    def _move(self, force: list[float], payload: float, state: Array) -> bool:
        if payload != self._payload:
            self._truth, self._payload = self.true_model(payload), payload
        n, step, coulomb = self.task.joints, self.dt / self._substeps, self.world.coulomb
        for _ in range(self._substeps):
            total = np.array(force)
            if coulomb.any():  # friction is the force that would stop the joint, as far as it reaches
                stopping = self._truth.inverse_dynamics(state[:n], state[n:], -state[n:] / step)
                total += np.clip(stopping - total, -coulomb, coulomb)
            state[:] = self._runge_kutta(state, total, step)
        return False

    def _runge_kutta(self, state: Array, force: Array, step: float) -> Array:
        n = self.task.joints

        def rate(x: Array) -> Array:
            return np.concatenate([x[n:], self._truth.acceleration(x[:n], x[n:], force)])

        first = rate(state)
        second = rate(state + step / 2 * first)
        third = rate(state + step / 2 * second)
        return state + step / 6 * (first + 2 * second + 2 * third + rate(state + step * third))
