"""Every file in the top-level envs/, controllers/ and experiments/."""

import re
import runpy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

import vipc

ROOT = Path(__file__).parents[2]
FACTORIES = {"own_free_energy.py": ":reactive", "pendulum.py": ":pendulum", "sliding_mode.py": ":SlidingMode"}


def files(folder, pattern="*.*"):
    return pytest.mark.parametrize("path", sorted((ROOT / folder).glob(pattern)), ids=lambda path: path.name)


def skip_without_arms(path):
    if re.search("urdf|panda", path.name + path.read_text("utf-8")) and not find_spec("pybullet"):
        pytest.skip("needs PyBullet")


@files("envs")
def test_a_plant_is_tracked(path):
    skip_without_arms(path)
    env = vipc.make_env(f"{path}{FACTORIES.get(path.name, '')}", duration=2)
    assert vipc.simulate(env, "lqg").steady_state_mae < 0.05


@files("controllers")
def test_a_controller_conforms_and_tracks(path):
    name = f"{path}{FACTORIES.get(path.name, '')}"
    vipc.check_controller(name, steps=50)
    run = vipc.simulate(vipc.make_env(ROOT / "envs/noisy-spring.toml", duration=4), name)
    assert run.steady_state_mae < (0.7 if path.name == "own_free_energy.py" else 0.02)  # that one lags by 1 s


@files("experiments", "*.toml")
def test_an_experiment_runs(path):
    skip_without_arms(path)
    cases = vipc.load_experiment(path).cases
    short = {
        id(case.scenario): replace(
            case.scenario, arguments={**case.scenario.arguments, "duration": 0.2}, start=0
        )
        for case in cases
    }
    rows = vipc.Experiment([replace(case, scenario=short[id(case.scenario)]) for case in cases]).run().rows
    assert {row["status"] for row in rows} == ({"ok", "diverged"} if "grid" in path.name else {"ok"})


@files("experiments", "*.py")
def test_a_script_tracks(path, capsys):
    runpy.run_path(str(path))
    assert float(capsys.readouterr().out.split()[-2]) < 0.02
