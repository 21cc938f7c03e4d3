"""What an earlier release stored still opens. Each folder in `stored/` was written by one."""

import shutil
from pathlib import Path

import pytest

import vipc


@pytest.fixture(params=["format-1"])
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "stored"))


def test_results_load_with_their_joints_and_trajectories(stored):
    results = vipc.load_results(stored / "finished")
    assert [row["mae"] for row in results.rows] == pytest.approx([0.582, 0.449], abs=1e-3)
    assert len(results.frame("joint")) == 4
    assert results.trajectory(0)["position"].shape == (200, 2)


def test_stored_settings_give_the_run_that_they_gave(stored):
    then = [row["mae"] for row in vipc.load_results(stored / "finished").rows]
    assert vipc.run_experiment(stored / "experiment.toml")["mae"].tolist() == pytest.approx(then, rel=1e-6)
