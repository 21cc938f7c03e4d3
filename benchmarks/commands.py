"""Time whole commands and experiments."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from timing import Row

import vipc

VIPC = [sys.executable, "-m", "vipc"]
CONTROLLERS = ("reactive", "predictive", "predictive-feedforward", "lqg")
SEEDS = 2_500  # for each controller
ARM_SEEDS = 16


def seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run([str(each) for each in command], check=True, capture_output=True)
    return time.perf_counter() - began


def whole_command() -> Row:
    imports = [sys.executable, "-c", "import llvmlite.binding, scipy.linalg, gymnasium"]
    pairs = [(seconds(*VIPC, "compare"), seconds(*imports)) for _ in range(8)]  # in turns, under equal load
    ours, peer = (min(times) for times in zip(*pairs, strict=True))
    return (
        "`vipc compare`, whole process",
        ours,
        "importing llvmlite, SciPy and Gymnasium",
        peer,
        "at most 3x its time",
    )


def peak_megabytes(*command: object) -> float:
    """A child starts with its parent's peak, so a small process stands between."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", code, *map(str, command)]))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def many_runs(noise: float) -> Row:
    """The whole command, with its journal, tables, plots and report, against nothing but `simulate`."""
    env = vipc.make_env("mass-spring-damper", position_noise=noise)
    controllers = [vipc.make_controller(name, env) for name in CONTROLLERS]
    vipc.simulate(env, controllers[0])
    began = time.perf_counter()
    for controller in controllers:
        for seed in range(SEEDS):
            vipc.simulate(env, controller, seed)
    peer = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "many.toml")
        file.write_text(f"controllers = {list(CONTROLLERS)}\nseeds = {SEEDS}\nset.position_noise = {noise}\n")
        began = time.perf_counter()
        memory = peak_megabytes(*VIPC, "run", file, "--out", Path(folder, "out"))
        ours = time.perf_counter() - began
    work = f"`vipc run` of {SEEDS * len(CONTROLLERS):,} linear runs, noise {noise:g} ({memory:.0f} MB)"
    return work, ours, "a loop of `simulate`", peer, "at most 2x its time, under 1,000 MB"


def two_jobs() -> Row:
    command = [*VIPC, "compare", "--env", "iiwa", "--set", "position_noise=1e-4", "--seeds"]
    seconds(*command, 1, "--set", "duration=0.1")  # compiles
    one, two = (seconds(*command, ARM_SEEDS, "--jobs", jobs) for jobs in (1, 2))
    return (
        f"{ARM_SEEDS * len(CONTROLLERS)} runs of the iiwa with `--jobs 2`",
        two,
        "`--jobs 1`",
        one,
        "1.7x faster",
    )


def rows() -> Iterator[Row]:
    """The work, our seconds, the peer, its seconds and the target."""
    yield whole_command()
    yield many_runs(0.0)
    yield many_runs(1e-3)
    if find_spec("pybullet"):
        yield two_jobs()
