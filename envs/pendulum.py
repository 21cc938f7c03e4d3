"""A plant from a Python function. Use it with: vipc compare --env envs/pendulum.py:pendulum"""

import gymnasium as gym
import numpy as np

import vipc


def acceleration(angle, rate, torque, mass, length, damping):
    return (torque - damping * rate) / (mass * length**2) - 9.81 / length * np.sin(angle)


def pendulum(mass=1.0, length=0.5, damping=0.05, **arguments):
    """A pendulum that hangs at angle 0. Its parameters, and all common arguments, can be set with --set."""
    model = vipc.NonlinearModel(acceleration, parameters={"mass": mass, "length": length, "damping": damping})
    defaults = {"reference": "sin(t)", "dt": 0.005, "duration": 10, "action_limit": 10}
    return gym.make("vipc/NonlinearSystem-v0", model=model, **defaults | arguments)
