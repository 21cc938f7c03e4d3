import subprocess
import sys

import cloudpickle
import pytest
from threadpoolctl import threadpool_limits

from vipc import Case, Experiment, Scenario, cross


def faulty(spring, quick, fault):
    row = Case(Scenario(), f"{spring}:Spring", {"fault": fault})
    return Experiment(
        cross(controllers=["lqg", row, "reactive"], settings=quick), 1 if fault == "crash" else 3
    )


def test_two_jobs_give_the_numbers_of_one_even_if_a_worker_is_lost(spring, quick, tmp_path):
    experiment = faulty(spring, quick, "once")
    shared = experiment.run(jobs=2, out=tmp_path / "out")
    assert spring.with_name("spring.py-crashed").exists()
    assert repr(shared.rows) == repr(experiment.run().rows)
    assert len(list((tmp_path / "out" / "trajectories").iterdir())) == 3


def test_a_plug_in_that_kills_its_process_costs_only_its_own_rows(spring, quick):
    rows = faulty(spring, quick, "crash").run(jobs=2).rows
    assert [row["status"] for row in rows] == ["ok", "error", "ok"]


def test_a_cluster_gives_the_same_numbers_and_loses_only_a_crashing_row(spring, quick, monkeypatch):
    distributed, experiment = pytest.importorskip("distributed"), faulty(spring, quick, "crash")
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
    ):
        sent, submit = [], distributed.Client.submit
        monkeypatch.setattr(
            distributed.Client, "submit", lambda *task, **more: sent.append(task[1:]) or submit(*task, **more)
        )
        rows = experiment.run(scheduler=cluster.scheduler_address).rows
    alone = Experiment(experiment.cases[::2]).run().rows
    assert [row["mae"] for row in rows] == [alone[0]["mae"], float("inf"), alone[1]["mae"]]
    # A scheduler without vipc can unpack what it was sent.
    unpack = "import pickle, sys; sys.modules['vipc'] = None; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", unpack], input=cloudpickle.dumps(sent), check=True)


SCRIPT = """
import gymnasium as gym, vipc
from vipc.envs.mass_spring_damper import MassSpringDamperEnv

class Own(MassSpringDamperEnv):
    pass

gym.register("Heavy-v0", "__main__:Own", kwargs={"mass": 2})
envs = ["Heavy-v0", "rigs:lab/Heavy-v1", vipc.Scenario(arguments={"mass": 2})]
rows = vipc.Experiment(vipc.cross(envs, ["lqg"], settings={"duration": 0.1})).run(jobs=2).rows
assert len({row["mae"] for row in rows}) == 1 and rows[0]["status"] == "ok", rows
"""


def test_ids_from_a_script_or_a_module_reach_the_workers(tmp_path):
    point = "vipc.envs.mass_spring_damper:MassSpringDamperEnv"
    (tmp_path / "rigs.py").write_text(
        f"import gymnasium\ngymnasium.register('lab/Heavy-v1', '{point}', kwargs=dict(mass=2))"
    )
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


def test_an_arms_digits_do_not_depend_on_the_number_of_threads():
    pytest.importorskip("pybullet")
    cases = cross(["iiwa"], ["predictive-feedforward"], settings={"duration": 5, "position_noise": 1e-4})
    with threadpool_limits(1):
        alone = Experiment(cases).run().rows
    with threadpool_limits(2):
        assert repr(Experiment(cases).run().rows) == repr(alone)
