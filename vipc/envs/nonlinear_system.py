"""A plant given by a Python function."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from vipc.envs.base import TrackingEnv, split_nominal
from vipc.envs.imperfections import Payload
from vipc.envs.physics.runge_kutta import RungeKutta
from vipc.errors import DesignError, InputError
from vipc.models.nonlinear import NonlinearModel

LONGEST_STEP = 0.005  # seconds per Runge-Kutta step
WIDEST_TURN = 0.1  # radians of the plant's fastest mode in one such step
MOST_STEPS = 1000  # per sample, that the second rule may ask for


class NonlinearSystemEnv(TrackingEnv):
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
        self._model = model
        self._truth = truth = self.true_model(0.0)
        turns = self.dt * self._fastest_mode() / WIDEST_TURN
        substeps = math.ceil(max(self.dt / LONGEST_STEP, min(turns, MOST_STEPS)))
        per_kilogram = (
            np.array([name == "mass" for name in model.values], float) if self.world.all(Payload) else None
        )
        physics = RungeKutta(truth.dynamics, truth.theta, per_kilogram, self.dt / substeps, substeps)
        self._simulate_with(physics, self.initial_state)

    def _fastest_mode(self) -> float:
        """In rad/s, at the start. Zero where the model cannot be linearized."""
        with suppress(DesignError, InputError, np.linalg.LinAlgError):
            position, rest = self.initial_state[: self.task.joints], np.zeros(self.task.joints)
            return float(
                np.abs(np.linalg.eigvals(self._truth.linearize(position, self.task.speed, rest).A)).max()
            )
        return 0.0

    def true_model(self, payload: float) -> NonlinearModel:
        heavier = {"mass": self._model.values["mass"] + payload} if payload else {}
        return self._model.changed(self.world.viscous, **heavier)
