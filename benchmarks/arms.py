"""Arms on compiled physics, beside MuJoCo's bare step and a run on PyBullet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium as gym
import mujoco
import numpy as np
import pybullet_data
from timing import Row, least

import vipc

IIWA, STEPS = "vipc/Iiwa-v0", 30_000


def bare_mujoco() -> Any:
    """The same arm with no shapes, so that MuJoCo looks for no contacts. It coasts, off its stops."""
    robot = ElementTree.parse(Path(pybullet_data.getDataPath(), "kuka_iiwa/model.urdf")).getroot()
    for link in robot.iter("link"):
        link[:] = link.findall("inertial")
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(robot, encoding="unicode"))
    model.opt.timestep, data, home = 0.001, mujoco.MjData(model), gym.make(IIWA).unwrapped.home
    model.opt.gravity = 0

    def run() -> None:
        data.qpos, data.qvel = home, 0.1
        mujoco.mj_step(model, data, STEPS)
        assert not data.nefc

    return run


def one_run() -> Row:
    fresh = [gym.make(IIWA, physics="compiled") for _ in range(8)]
    pairs = [(each, vipc.make_controller("lqg", each)) for each in fresh]
    ours, peer = least(lambda: vipc.simulate(*pairs.pop()).mae, bare_mujoco())
    return "iiwa under `lqg`, new, per step", ours / STEPS, "MuJoCo's bare step", peer / STEPS, "3x faster"


def sweep() -> Row:
    env, runs = gym.make(IIWA), 64
    grid = {"bandwidth": np.linspace(20, 60, runs)}
    assert (vipc.sweep(env, "lqg", grid).status == "ok").all()
    ours, peer = least(lambda: vipc.sweep(env, "lqg", grid), bare_mujoco(), repeats=3)
    work = f"The same in a sweep of {runs}, per step and run"
    return work, ours / STEPS / runs, "MuJoCo's bare step", peer / STEPS, "6x faster"


def tuning(duration: float) -> Row:
    env = gym.make(IIWA, duration=duration, position_noise=1e-4, velocity_noise=1e-2)

    def tune() -> None:
        assert vipc.tune(env, "lqg", budget=1280).tuning.evaluations == 1280

    ours, peer = least(tune, lambda: vipc.simulate(env, "lqg"), repeats=1)
    return (
        f"1,280 evaluations of `lqg` on the iiwa, {duration} s",
        ours,
        "one run on PyBullet",
        peer,
        "at most 200x its time",
    )


def rows() -> Iterator[Row]:
    yield one_run()
    yield sweep()
    yield from map(tuning, (30, 5))
