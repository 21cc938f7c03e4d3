"""A plug-in. Use it with: vipc compare --controllers lqg,controllers/sliding_mode.py:SlidingMode"""

import numpy as np


class SlidingMode:
    """Sliding mode with a boundary layer, around the model's inverse dynamics."""

    # Where `vipc tune` searches, and what tables mark this row with.
    ranges = {"slope": (1.0, 100.0), "gain": (1.0, 100.0), "layer": (0.02, 2.0)}  # noqa: RUF012
    uses = ("feedforward",)

    def __init__(self, task, slope=10.0, gain=10.0, layer=0.5):
        self.task, self.slope, self.gain, self.layer = task, slope, gain, layer
        self.reset()

    def reset(self):
        self.step = 0

    def __call__(self, observation):
        task = self.task
        position, velocity = np.split(observation[: 2 * task.joints], 2)
        target, target_velocity, target_acceleration = task.reference.sample(np.array([self.step * task.dt]))[
            :, 0
        ]
        self.step += 1
        surface = target_velocity - velocity + self.slope * (target - position)
        wanted = target_acceleration + self.slope * (target_velocity - velocity)
        return task.model.inverse_dynamics(
            position, velocity, wanted + self.gain * np.tanh(surface / self.layer)
        )
