"""A row is reused only while nothing that it read has changed, and a folder keeps to its own files."""

import ntpath
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import pytest

import vipc
from vipc import Experiment, cross
from vipc.errors import InputError
from vipc.experiments.tuned import tune_cases
from vipc.files import relative
from vipc.outputs.folder import writing

PLUG_IN = """
import functools, os, subprocess, sys
from pathlib import Path
import numpy as np

DATA = Path(__file__).parent / "data"
{top}

class P:
    def __init__(self, task, folder="", damping=5.0):
        self.gain, self.damping = float({gain}), damping
    def reset(self): pass
    def __call__(self, o): return self.gain * (1 - o[:1]) - self.damping * o[1:]
"""
READ = '(DATA / "gain.txt").read_text()'


@pytest.fixture
def project(tmp_path, monkeypatch, quick):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GAIN", "10")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/gain.txt").write_text("10")

    def make(gain, top=""):
        (tmp_path / "p.py").write_text(PLUG_IN.format(gain=gain, top=top))
        settings = quick | {"reference": 1, "folder": str(tmp_path / "data")}
        return Experiment(cross(controllers=[f"{tmp_path / 'p.py'}:P", "lqg"], settings=settings))

    return make


def run(experiment, out, **options):
    """The plug-in's MAE, and how many runs were not taken from the folder."""
    left = []
    results = experiment.run(out=out, progress=lambda done, total: left.append(total - done), **options)
    assert results.rows[0]["status"] == "ok", results.rows[0]["reason"]
    return results.rows[0]["mae"], left[0]


@pytest.mark.parametrize(
    ("gain", "top", "jobs"),
    [
        (READ, "", 1),
        (READ, "", 2),
        ('np.loadtxt(os.path.join(folder, "gain.txt"))', "", 1),
        ("GAIN", f"GAIN = {READ}", 1),
        ("load()", f"load = functools.cache(lambda: {READ})", 1),
        ('max(DATA.glob("*.txt")).read_text()', "", 1),
        ('40 if (DATA / "newer.txt").exists() else 10', "", 1),
        ('os.getenv("GAIN")', "", 1),
    ],
)
def test_a_row_runs_again_once_something_that_it_read_changes(
    project, tmp_path, monkeypatch, gain, top, jobs
):
    experiment, out = project(gain, top), tmp_path / "out"
    first, _ = run(experiment, out, jobs=jobs)
    assert run(experiment, out) == (first, 0)
    (tmp_path / "data" / ("newer.txt" if "glob" in gain or "newer" in gain else "gain.txt")).write_text("40")
    monkeypatch.setenv("GAIN", "40")
    changed = run(experiment, out)
    assert changed == (project("40").run().rows[0]["mae"], 1)
    assert vipc.load_results(out / "earlier" / "1").rows[0]["mae"] == first
    assert vipc.load_results(out).trajectory(0)["action"][0] > 30
    assert str(tmp_path) not in "".join(
        line.partition('"reads"')[2] for line in (out / "runs.jsonl").read_text().splitlines()
    )


@pytest.mark.parametrize(
    ("gain", "top"),
    [
        ("10", "import pandas"),
        ("10", "import ctypes"),
        ('subprocess.check_output([sys.executable, "-c", "print(10)"])', ""),
    ],
)
def test_a_row_whose_reads_cannot_be_seen_always_runs_again(project, tmp_path, gain, top):
    experiment = project(gain, top)
    assert [run(experiment, tmp_path / "out")[1] for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("gain", "top"),
    [("helper.Net.gain", "import helper"), ("pickle.loads(b'chelper\\nNet\\n.').gain", "import pickle")],
)
def test_an_edited_module_is_imported_again(project, tmp_path, request, gain, top):
    request.addfinalizer(lambda: sys.modules.pop("helper"))
    (tmp_path / "helper.py").write_text("class Net:\n    gain = 10")
    experiment, found = project(gain, top), []
    for value in (10, 10, 40):
        (tmp_path / "helper.py").write_text(f"class Net:\n    gain = {value}")
        found.append(run(experiment, tmp_path / "out"))
    assert [left for _, left in found] == [2, 0, 1]
    assert found[2][0] < found[0][0]


def test_a_row_runs_again_if_it_is_one_whose_module_was_imported_unobserved(project, tmp_path, request):
    (tmp_path / "earlier_helper.py").write_text("GAIN = 10")
    sys.path.append(str(tmp_path))
    __import__("earlier_helper")
    request.addfinalizer(lambda: sys.modules.pop("earlier_helper"))
    experiment = project("earlier_helper.GAIN", "import earlier_helper")
    assert [run(experiment, tmp_path / "out")[1] for _ in range(2)] == [2, 1]


def test_a_tuning_is_kept_only_while_its_reads_hold(project, tmp_path):
    def tuned():
        return tune_cases(project(READ).cases[:1], budget=2, out=tmp_path / "tuned")[0].summary["default_mae"]

    assert tuned() == (first := tuned())
    assert not (tmp_path / "tuned/earlier").exists()
    (tmp_path / "data/gain.txt").write_text("40")
    assert tuned() < first
    saved = next((tmp_path / "tuned").glob("*.toml"))
    saved.write_text(
        saved.read_text().replace("[settings]", "[settings]\n# edited").replace("damping = ", "damping = 1")
    )
    tuned()
    assert "edited" not in saved.read_text()


def test_observing_leaves_the_process_as_it_was(project):
    before = type(os.environ), os.path.exists, Path.exists
    project(READ).run()
    assert (type(os.environ), os.path.exists, Path.exists) == before


def test_an_id_follows_the_files_in_its_arguments(quick, tmp_path, monkeypatch):
    path = tmp_path / "path.csv"
    spec = gym.envs.registration.EnvSpec(
        "Mine-v0", gym.spec("vipc/MassSpringDamper-v0").entry_point, kwargs={"reference": str(path)}
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    left = []
    for top in (1, 1, 2):
        path.write_text(f"t,x\n0,0\n2,{top}\n")
        left.append(run(Experiment(cross(["Mine-v0"], ["lqg"], settings=quick)), tmp_path / "out")[1])
    assert left == [1, 0, 1]


@pytest.fixture
def experiment(quick):
    return lambda name: Experiment(cross(controllers=[name], settings=quick))


def test_the_users_files_stay_where_they_are(experiment, tmp_path):
    old = shutil.copytree(Path(__file__).parent / "stored/format-1/finished", tmp_path / "old")
    (old / "plots").mkdir()
    (old / "plots/1-error.png").touch()
    experiment("lqg").run(out=tmp_path / "new").save()
    for out in (old, tmp_path / "new"):
        (out / "plots/mine.png").write_text("mine")
        experiment("pid").run(out=out)
        assert [each.name for each in (out / "plots").iterdir()] == ["mine.png"]
        assert (out / "earlier/1/plots/1-error.png").exists()
        assert vipc.load_results(out / "earlier/1").rows[0]["status"] == "ok"


@pytest.mark.parametrize("name", ["table.csv", "experiment.json", "runs.jsonl", "lqg.toml"])
def test_a_users_file_in_the_way_is_named_and_kept(experiment, tmp_path, name):
    (tmp_path / name).write_text("mine")
    lqg = experiment("lqg")
    with pytest.raises(InputError, match=f"{name} was not written by vipc"):
        tune_cases(lqg.cases, out=tmp_path) if name.endswith("toml") else lqg.run(out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_folder_has_one_writer(experiment, tmp_path):
    with writing(tmp_path), pytest.raises(InputError, match="Another command is writing"):
        ThreadPoolExecutor().submit(experiment("lqg").run, out=tmp_path).result()
    first = experiment("lqg").run(out=tmp_path)
    experiment("pid").run(out=tmp_path)
    with pytest.raises(InputError, match="holds another experiment"):
        first.save()


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "path", ntpath)
        found = (
            relative("D:\\robots\\arm.urdf", "C:\\results"),
            relative("C:\\robots\\arm.urdf", "C:\\results"),
        )
    assert found == ("D:/robots/arm.urdf", "../robots/arm.urdf")


def test_a_setting_of_none_is_saved(tmp_path, project):
    env = vipc.make_env("mass-spring-damper")
    for name, key in (("lqg", "bandwidth"), (project("10").cases[0].controller, "damping")):
        vipc.save_controller(vipc.make_controller(name, env, **{key: None}), tmp_path / "saved.toml")
        assert vipc.make_controller(tmp_path / "saved.toml", env).given == {key: None}
