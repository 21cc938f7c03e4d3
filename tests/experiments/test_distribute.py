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


def test_a_cluster_gives_the_same_numbers_even_if_a_worker_is_lost(spring, quick):
    distributed, experiment = pytest.importorskip("distributed"), faulty(spring, quick, "once")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        shared = experiment.run(scheduler=cluster.scheduler_address)
    assert spring.with_name("spring.py-crashed").exists()
    assert repr(shared.rows) == repr(experiment.run().rows)


def test_an_arms_digits_do_not_depend_on_the_number_of_threads():
    pytest.importorskip("pybullet")
    cases = cross(["iiwa"], ["predictive-feedforward"], settings={"duration": 5, "position_noise": 1e-4})
    with threadpool_limits(1):
        alone = Experiment(cases).run().rows
    with threadpool_limits(2):
        assert repr(Experiment(cases).run().rows) == repr(alone)
