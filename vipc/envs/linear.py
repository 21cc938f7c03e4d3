"""Environments whose plant is linear."""

from itertools import pairwise

import numpy as np

from vipc.checks import Array
from vipc.envs.base import TrackingEnv
from vipc.envs.physics.linear import LinearPhysics, Sampled
from vipc.models.linear import LinearModel
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import sampled


class LinearEnv(TrackingEnv):
    """Exact zero-order hold on `true_model`."""

    def _build(self) -> None:
        """Call once `true_model` works."""
        payloads = np.unique(self.world.payload(np.array(self.world.event_times))).tolist()
        plants = [self._sampled(payload) for payload in payloads]
        self._plants = dict(zip(payloads, plants, strict=True))
        self.plant = plant = plants[0]
        thresholds = [0.0, *(sum(pair) / 2 for pair in pairwise(payloads))]
        mechanical = isinstance(self.task.model, MechanicalModel)
        physics = LinearPhysics(
            tuple(Sampled(least, each.A, each.B) for least, each in zip(thresholds, plants, strict=True)),
            plant.C,
            np.repeat([1.0, 0.0], plant.joints) if mechanical else np.ones(plant.states),
            self._velocity() if self.world.coulomb.any() else None,
            self._noise_gain(),
        )
        self._simulate_with(physics, np.pad(self.initial_state, (0, plant.states - len(self.initial_state))))

    def sampled_with(self, payload: float) -> LinearModel:
        """The discrete plant under one of the episode's payloads."""
        return self._plants[payload]

    def _sampled(self, payload: float) -> LinearModel:
        model, rest = self.true_model(payload), np.zeros(self.task.joints)
        return sampled(
            model if isinstance(model, LinearModel) else model.linearize(rest, rest, rest), self.dt
        )

    def _velocity(self) -> Array:
        """The map from the state to the joint velocities."""
        return self.plant.C[self.task.untracked]

    def _noise_gain(self) -> Array | None:
        return None
