"""The paper's plant."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.base import split_nominal
from vipc.envs.linear import LinearEnv
from vipc.frozen import read_only
from vipc.models.spring import MassSpringDamperModel


@read_only("mass", "stiffness", "damping")
class MassSpringDamperEnv(LinearEnv):
    """mass x'' + damping x' + stiffness x = action, starting at rest at 0.

    Spaces, reward, episode and the common arguments are `TrackingEnv`'s.

    Args:
        mass, stiffness, damping: kg, N/m and N s/m. They are told to the controller unless
            `nominal` gives other values.
    """

    def __init__(
        self,
        *,
        mass: float = 1.0,
        stiffness: float = 1.0,
        damping: float = 0.1,
        action_limit: Any = 50.0,
        nominal: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        truth = {"mass": mass, "stiffness": stiffness, "damping": damping}
        self._truth = MassSpringDamperModel(**truth)
        self.mass, self.stiffness, self.damping = mass, stiffness, damping
        told, common = split_nominal(nominal, list(truth))
        super().__init__(
            MassSpringDamperModel(**truth | told), action_limit=action_limit, nominal=common, **arguments
        )
        self._build()

    def true_model(self, payload: float) -> MassSpringDamperModel:
        truth = self._truth
        return MassSpringDamperModel(
            truth.mass + payload, truth.stiffness, truth.damping + self.world.viscous[0]
        )

    def render(self) -> Any:
        """A wall, the spring, the mass, and the reference as a red line."""
        if self.render_mode is None:
            return None
        span = np.abs(self.reference(np.linspace(0, self.duration, 500))).max()
        scale = 130 / (max(span, abs(self.initial_state[0])) or 1.0)
        places = [self.true_state[0], self.reference(self._step * self.dt)[0]]
        mass, target = np.clip(280 + scale * np.nan_to_num(places), 60, 450).astype(int)
        image: Array = np.full((160, 480, 3), 255, np.uint8)
        image[20:132, 8:20] = image[128:132] = 90
        along = np.linspace(0, 1, 2000)
        zigzag = 98 + 9 * np.arcsin(np.sin(16 * np.pi * along))
        image[zigzag.astype(int)[:, None] + [0, 1], (20 + along * (mass - 48)).astype(int)[:, None]] = 40
        image[70:128, mass - 29 : mass + 29] = (31, 119, 180)
        image[30:150, target - 1 : target + 1] = (214, 39, 40)
        return image
