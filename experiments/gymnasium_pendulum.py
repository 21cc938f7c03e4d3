"""Track a sinusoid on an environment that knows nothing of vipc: Gymnasium's Pendulum-v1."""

import gymnasium as gym
import numpy as np

import vipc


def acceleration(angle, rate, torque):
    """A rod of 1 kg and 1 m, upright at angle 0, as Pendulum-v1 defines it."""
    return 15 * np.sin(angle) + 3 * torque


task = vipc.Task(vipc.NonlinearModel(acceleration), reference="0.2 sin(t)", dt=0.05, action_limit=2)
controller = vipc.make_controller("predictive-feedforward", task)

env = gym.make("Pendulum-v1")
(cosine, sine, rate), _ = env.reset(seed=0, options={"x_init": 0.1, "y_init": 0.1})  # nearly upright
controller.reset()
errors = []
for step in range(200):
    angle = np.arctan2(sine, cosine)
    errors.append(abs(angle - task.reference(step * task.dt)))
    (cosine, sine, rate), *_ = env.step(controller(np.array([angle, rate])))
print(f"MAE over the last 5 s: {np.mean(errors[100:]):.2e} rad")
