import json
import sys
from importlib import metadata

import numpy as np
import pytest
from scipy import stats

import vipc
from vipc import Case, Experiment, Scenario, cross
from vipc.errors import InputError
from vipc.experiments import statistics
from vipc.plugins import installed
from vipc.simulation.effort import effort


def fresh_runs(experiment, out):
    """How many runs were not taken from the folder."""
    counts = []
    experiment.run(out=out, progress=lambda done, total: counts.append(total - done))
    return counts[0]


def test_each_run_is_the_one_that_simulate_gives(quick):
    scenarios = [
        Scenario(arguments=quick | {"mass": mass}, condition=f"{mass} kg", start=0.3) for mass in (1, 2)
    ]
    cases = [Case(each, "lqg", {"bandwidth": 5 * each.arguments["mass"]}) for each in scenarios]
    runs = Experiment(cases, seeds=[3, 7]).run().frame("run")
    env = vipc.make_env("mass-spring-damper", mass=2, **quick)
    run = vipc.simulate(env, vipc.make_controller("lqg", env, bandwidth=10), 7).after(0.3)
    assert runs.iloc[3][["seed", "mae", "effort"]].tolist() == [7, run.mae, effort(env, run)]


def test_intervals_and_paired_differences_are_students(quick):
    results = Experiment(cross(controllers=["pid", "lqg"], settings=quick), 6, baseline="LQG").run()
    pid, lqg, row = results.scores(0), results.scores(1), results.rows[0]
    assert (row["mae_low"], row["mae_high"]) == pytest.approx(stats.ttest_1samp(pid, 0).confidence_interval())
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        stats.ttest_rel(pid, lqg).confidence_interval()
    )


def test_the_best_is_marked_only_where_the_difference_is_real():
    noise = np.array([1.0, 5.0, 2.0, 9.0])
    assert statistics.clear_best([noise + 0.1, noise, noise * np.inf]) == 1  # only pairing shows this
    assert statistics.clear_best([noise, noise[::-1] + 0.1]) is None
    assert statistics.clear_best([noise, noise * (1 + 1e-14)]) is None
    assert statistics.clear_best([noise[:1], noise[:1] + 5]) is None


def test_one_failed_seed_fails_the_row_and_is_counted(quick):
    class Fragile:
        def reset(self):
            self.first = True

        def __call__(self, observation):
            failing, self.first = self.first and observation[0] > 0, False
            return np.array([np.nan if failing else 0.0])

    results = Experiment(cross(controllers=[Fragile(), "lqg"], settings=quick), 10).run()
    row = results.rows[0]
    assert (row["status"], row["mae"]) == ("diverged", np.inf)
    assert 0 < row["failures"] == np.isinf(results.scores(0)).sum() < 10
    assert f"diverged ({row['failures']} of 10)" in repr(results)


def test_a_plug_in_that_raises_costs_only_its_own_rows(quick, spring):
    broken = Case(Scenario(), f"{spring}:Spring", {"fault": "raise"}, "broken")
    rows = Experiment(cross(controllers=[broken, f"{spring}:Spring", "lqg"], settings=quick), 2).run().rows
    assert [row["status"] for row in rows] == ["error", "ok", "ok"]
    assert "RuntimeError: broken on purpose (spring.py, line" in rows[0]["reason"]


def test_an_environment_that_raises_costs_only_its_own_rows(quick):
    rows = (
        Experiment(cross([lambda **arguments: 1 / 0, "mass-spring-damper"], ["lqg"], settings=quick))
        .run()
        .rows
    )
    assert [row["status"] for row in rows] == ["error", "ok"]


def test_entry_points_name_controllers_and_environments(spring, monkeypatch, request):
    folder = spring.with_name("theirs-1.0.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(
        "[vipc.controllers]\nsoft = spring:Spring\n[vipc.envs]\nrig = "
        "vipc.envs.mass_spring_damper:MassSpringDamperEnv\n"
    )
    monkeypatch.syspath_prepend(spring.parent)
    installed.cache_clear()
    request.addfinalizer(installed.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("spring"))
    assert metadata.version("theirs") == "1.0"
    rows = (
        Experiment(cross(["rig"], ["soft", "spring:Spring"], settings={"duration": 0.1, "gain": 2}))
        .run()
        .rows
    )
    assert [(row["env"], row["controller"]) for row in rows] == [("rig", "soft"), ("rig", "Spring")]
    assert rows[0]["mae"] == rows[1]["mae"] < 1


def test_a_large_grid_runs_in_lanes_and_a_bad_point_costs_one_row(quick):
    taus = [*np.geomspace(0.001, 1, 70).tolist()]
    taus.insert(30, -1.0)
    rows = Experiment(cross(controllers=["reactive"], settings=quick, grid={"tau": taus})).run().rows
    assert [row["status"] for row in rows].count("error") == 1
    assert (rows[0]["status"], rows[30]["status"]) == ("diverged", "error")
    env = vipc.make_env("mass-spring-damper", **quick)
    assert rows[-1]["grid.tau"] == 1
    assert rows[-1]["mae"] == pytest.approx(vipc.simulate(env, "reactive").mae, rel=1e-10)


def test_only_changed_rows_run_again_and_earlier_results_stay(quick, tmp_path):
    def experiment(tau, seeds=2):
        return Experiment(cross(controllers=["reactive", "lqg"], settings=quick | {"tau": tau}), seeds)

    first = experiment(1.0).run(out=tmp_path)
    assert fresh_runs(experiment(1.0), tmp_path) == 0
    assert not (tmp_path / "earlier").exists()
    assert fresh_runs(experiment(0.5), tmp_path) == 2
    assert fresh_runs(experiment(0.5, 3), tmp_path) == 2
    earlier = vipc.load_results(tmp_path / "earlier" / "1")
    assert repr(earlier.rows) == repr(first.rows)
    assert len(earlier.trajectory(0)["time"]) == 100


@pytest.mark.parametrize("edited", ["spring.py", "gains_of_spring.py", "weights.dat", "path.csv"])
def test_changed_code_or_files_never_reuse_runs(quick, spring, tmp_path, edited, request):
    spring.write_text(spring.read_text() + "import gains_of_spring\nWEIGHTS = 'weights.dat'\n")
    request.addfinalizer(lambda: sys.modules.pop("gains_of_spring"))
    (tmp_path / "gains_of_spring.py").write_text("GAIN = 1\n")
    (tmp_path / "weights.dat").write_text("1\n")
    (tmp_path / "path.csv").write_text("t,x\n0,0\n1,1\n2,0\n3,1\n")
    experiment = Experiment(
        cross(controllers=[f"{spring}:Spring"], references=[str(tmp_path / "path.csv")], settings=quick)
    )
    assert [fresh_runs(experiment, tmp_path / "out") for _ in range(2)] == [1, 0]
    (tmp_path / edited).write_text(
        (tmp_path / edited).read_text().replace("1\n", "2\n").replace("5.0", "6.0")
    )
    assert fresh_runs(experiment, tmp_path / "out") == 1


def test_python_objects_are_never_reused_or_rerun_from_the_folder(quick, tmp_path):
    experiment = Experiment(cross(controllers=["lqg"], references=[lambda t: 0.1 * t], settings=quick))
    assert [fresh_runs(experiment, tmp_path) for _ in range(2)] == [1, 1]
    assert vipc.load_results(tmp_path).rows[0]["status"] == "ok"
    with pytest.raises(InputError, match="Rerun their script"):
        vipc.load_experiment(tmp_path).run()


def test_a_folder_records_what_it_takes_to_rerun_it_elsewhere(quick, spring, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    plug_in = spring.rename(project / spring.name)
    imperfect = quick | {"imperfections": [vipc.Push(1.0, start=0.5)]}
    first = Experiment(cross(controllers=[f"{plug_in}:Spring", "lqg"], settings=imperfect), 2).run(
        out=project / "out"
    )
    moved = project.rename(tmp_path / "moved") / "out"
    assert repr(vipc.load_experiment(moved).run().rows) == repr(first.rows)
    manifest = json.loads((moved / "experiment.json").read_text())
    assert (manifest["format"], manifest["seeds"], manifest["versions"]["numpy"]) == (
        1,
        [0, 1],
        np.__version__,
    )
    assert "bandwidth" in vipc.load_results(moved).facts(1)["settings"]
    (moved / "experiment.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(InputError, match="format 2"):
        vipc.load_results(moved)
