"""What it costs to read a log, and to work through a wrapper."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from timing import gym_loop, least, print_table, readable

import vipc


def log_row(rows: int, joints: int, folder: Path) -> list[str]:
    times, path = np.arange(rows) / 1000, folder / "log.csv"
    noise = np.random.default_rng(0).normal(0, 1e-3, (rows, joints))
    np.savetxt(path, np.c_[times, np.sin(np.outer(times, np.arange(1, joints + 1))) + noise], "%.6f", ",")
    (seconds,) = least(partial(vipc.Recording.from_csv, path), repeats=2)
    return [f"Reading and smoothing a noisy log of {rows:,} rows by {joints}", readable(seconds)]


def wrapper_rows() -> list[list[str]]:
    plain = gym.make("vipc/MassSpringDamper-v0", duration=10)
    scaled = gym.wrappers.RescaleAction(plain, np.array([-1.0]), np.array([1.0]))
    makers = [partial(vipc.make_controller, "lqg", env) for env in (plain, scaled)]
    loops = [partial(gym_loop, env, make()) for env, make in zip((plain, scaled), makers, strict=True)]
    times = {"`make_controller`": least(*makers), "A step of a Gym loop": np.divide(least(*loops), 10_000)}
    return [
        [f"{work} on the spring: plain, and under `RescaleAction`", ", ".join(map(readable, seconds))]
        for work, seconds in times.items()
    ]


def print_inputs() -> None:
    with tempfile.TemporaryDirectory() as folder:
        logs = [
            log_row(rows, joints, Path(folder)) for rows, joints in ((1000, 1), (30_000, 7), (300_000, 7))
        ]
    print_table(["Work", "Time"], [*logs, *wrapper_rows()])
