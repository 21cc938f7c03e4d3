"""Every controller on every kind of plant through every interface, and how cost grows with size."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from commands import VIPC, peak_megabytes, seconds
from timing import gym_loop, least, print_table, readable

import vipc
from vipc.controllers.registry import BUILT_IN

ROUGH = {"position_noise": 1e-4, "velocity_noise": 1e-3, "action_delay": 1}
FRICTION = {"imperfections": [{"kind": "friction", "viscous": 0.1, "coulomb": 0.05}]}


def chain_of_masses(states: int) -> dict[str, Any]:
    """Masses joined by springs. The first is pushed and tracked, and every position is measured."""
    n = states // 2
    springs = 4 * (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1))
    A = np.block([[np.zeros((n, n)), np.eye(n)], [-springs, -0.3 * np.eye(n)]])
    matrices = {"A": A, "B": np.eye(states, 1, -n), "C": np.eye(n, states)}
    return {"env": "linear-system", "dt": 0.01, "duration": 50} | {
        name: each.tolist() for name, each in matrices.items()
    }


def snake(joints: int, folder: Path) -> dict[str, Any]:
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    parts = [
        f'<link name="l{i + 1}"><inertial><origin xyz="0 0 -0.05"/>'
        f'<mass value="0.3"/>{inertia}</inertial></link>'
        f'<joint name="j{i}" type="continuous"><parent link="l{i}"/><child link="l{i + 1}"/>'
        f'<origin xyz="0 0 -0.1"/><axis xyz="{i % 2} {1 - i % 2} 0"/>'
        '<limit effort="3000" velocity="10"/></joint>'
        for i in range(joints)
    ]
    file = folder / f"snake-{joints}.urdf"
    file.write_text(f'<robot name="snake"><link name="l0"/>{"".join(parts)}</robot>')
    return {"env": "manipulator", "urdf": str(file), "duration": 1, "reference": "0.02 sin(t)"}


def plants(folder: Path) -> dict[str, dict[str, Any]]:
    spring = {"env": "mass-spring-damper", "mass": 3.0, "stiffness": 7.0, "reference": "0.4 sin(1.7t)"}
    return {
        "spring": spring,
        "spring with noise, delay, friction": spring | ROUGH | FRICTION,
        "10 states": chain_of_masses(10),
        "100 states": chain_of_masses(100) | {"duration": 10},
        "1 joint": snake(1, folder),
        "7 joints with noise, delay": {"env": "panda", "duration": 2} | ROUGH,
        "7 joints, compiled": {"env": "panda", "duration": 2, "physics": "compiled"} | ROUGH,
        "30 joints": snake(30, folder),
        "30 joints, compiled": snake(30, folder) | {"physics": "compiled"},
    }


def interfaces(folder: Path) -> Iterator[list[str]]:
    for label, description in plants(folder).items():
        file = folder / "plant.toml"
        file.write_text(tomli_w.dumps(description))
        env = vipc.make_env(file)
        steps = env.unwrapped.steps
        for name in BUILT_IN:
            try:
                controller = vipc.make_controller(name, env)
            except vipc.VipcError:  # it does not suit this plant
                continue
            if vipc.simulate(env, controller).status != "ok":
                yield [label, name, "diverged", "", "", "", ""]
                continue
            key = (
                "tau"
                if name == "reactive"
                else "bandwidth"
                if "bandwidth" in controller.settings
                else "state_rate"
            )
            in_lanes = "learning" not in controller.design.uses and not controller.design.adapts_gains
            count = (128 if env.unwrapped.task.plant.states < 20 else 16) if in_lanes else 2
            count = 2 if name == "generalized" else count  # each of its designs takes long
            grid = {key: np.multiply.outer(np.linspace(0.95, 1, count), controller.settings[key])}
            loop, run, sweep = least(
                lambda env=env, controller=controller: gym_loop(env, controller),
                lambda env=env, controller=controller: vipc.simulate(env, controller),
                lambda env=env, name=name, grid=grid: vipc.sweep(env, name, grid),
                repeats=1,
            )
            command = seconds(*VIPC, "compare", "--env", file, "--controllers", name)
            times = (loop / steps, run / steps, sweep / steps / count, command)
            yield [label, name, *map(readable, times), f"{loop / run:.1f}"]


def growth() -> Iterator[list[str]]:
    """Each line is a process of its own, for its peak memory."""
    setup = (
        "import time, numpy, vipc\n"
        "make = lambda steps: vipc.make_env('mass-spring-damper', duration=steps / 1000, position_noise=1e-4)"
    )
    works = {
        f"`simulate`, {steps:,} steps": (steps, f"vipc.simulate(make({steps}), 'lqg').mae")
        for steps in (100, 10**5, 10**6, 10**7)
    }
    for settings, steps in ((1000, 30_000), (10_000, 30_000), (10_000, 300_000)):
        code = f"vipc.sweep(make({steps}), 'reactive', {{'tau': numpy.linspace(0.5, 2, {settings})}})"
        works[f"`sweep`, {settings:,} settings of {steps:,} steps"] = settings * steps, code
    for label, (steps, work) in works.items():
        warm = "vipc.simulate(make(9), 'lqg'); vipc.sweep(make(9), 'lqg', {'bandwidth': [9]})"
        with tempfile.NamedTemporaryFile("r") as report:
            timed = f"t = time.perf_counter(); {work}; spent = time.perf_counter() - t\n"
            timed += f"print(spent, file=open({report.name!r}, 'w'))"
            memory = peak_megabytes(sys.executable, "-c", f"{setup}\n{warm}\n{timed}")
            spent = float(report.read())
        yield [label, readable(spent), readable(spent / steps), f"{memory:.0f} MB"]


def first_run() -> Iterator[list[str]]:
    choices = [[], ["--controllers", "planning"], ["--controllers", "adaptive"]]
    for arguments in [*choices, *(["--env", "panda", *each] for each in choices)]:
        with tempfile.TemporaryDirectory() as cache:
            command, began = [*VIPC, "compare", "--set", "duration=1", *arguments], time.perf_counter()
            subprocess.run(
                command, env=os.environ | {"VIPC_CACHE_DIR": cache}, check=True, capture_output=True
            )
            yield [f"`{' '.join(['vipc compare', *arguments])}`", readable(time.perf_counter() - began)]


def print_interfaces() -> None:
    headings = [
        "Plant",
        "Controller",
        "Gym loop",
        "`simulate`",
        "`sweep`",
        "Whole command",
        "Gym loop / `simulate`",
    ]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        print_table(headings, interfaces(Path(folder)))


def print_growth() -> None:
    print_table(["Work", "Time", "Per step", "Peak memory"], growth())
    print_table(["With nothing compiled yet", "Time"], first_run())
