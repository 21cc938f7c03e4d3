"""What only a real process shows: imports, exit codes, signals and a full disk."""

import json
import signal
import subprocess
import sys
import time

import pytest

import vipc

COMMAND = [sys.executable, "-m", "vipc"]
EXPERIMENT = """
controllers = ["lqg", "waiting.py:Waiting"]
seeds = 30
[set]
duration = 0.2
dt = 0.01
position_noise = 1e-3
"""
WAITING = """
import os, time

class Waiting:
    made = 0

    def __init__(self, task):
        Waiting.made += 1
        if Waiting.made == 4 and "HANG" in os.environ:
            time.sleep(60)

    def reset(self):
        pass

    def __call__(self, observation):
        return -observation[:1]
"""


@pytest.fixture
def experiment(tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING)
    (tmp_path / "slow.toml").write_text(EXPERIMENT)
    return tmp_path / "slow.toml"


def imported_by(*arguments):
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


def test_help_and_compare_load_only_what_they_need():
    assert not imported_by("--help") & {"casadi", "llvmlite", "pybullet", "matplotlib", "pandas", "scipy"}
    loaded = imported_by("compare")
    assert "llvmlite" in loaded
    assert not loaded & {"pybullet", "matplotlib", "pandas", "joblib", "scipy.interpolate", "scipy.optimize"}


def test_bad_input_exits_with_2_and_no_traceback():
    finished = subprocess.run([*COMMAND, "reproduce", "nothing"], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr.startswith("vipc: Unknown study")


def assert_resumes(experiment, out, kept):
    loaded, counts = vipc.load_experiment(experiment), []
    resumed = loaded.run(out=out, progress=lambda done, total: counts.append(done))
    assert counts[0] == kept
    assert repr(resumed.rows) == repr(loaded.run().rows) == repr(vipc.load_results(out).rows)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_run_resumes_to_the_same_table(experiment, monkeypatch, name, status):
    journal = experiment.with_name("out") / "runs.jsonl"
    with monkeypatch.context() as patch:
        patch.setenv("HANG", "1")
        process = subprocess.Popen(
            [*COMMAND, "run", experiment, "--out", journal.parent],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
    while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") == 33):
        time.sleep(0.02)
    process.send_signal(getattr(signal, name))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    with pytest.raises(vipc.VipcError, match="lacks 27 runs"):
        vipc.load_results(journal.parent)
    assert_resumes(experiment, journal.parent, 33)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_workers_end_with_the_command_however_it_ends(experiment):
    experiment.with_name("waiting.py").write_text(
        "import sys, time\ndef Waiting(task):\n    print('busy', flush=True)\n    time.sleep(100)"
    )
    command = [*COMMAND, "run", experiment, "--jobs", "2", "--out", experiment.with_name("out")]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "busy" in next(line for line in process.stderr if "compiling" not in line)
    process.kill()
    process.communicate(timeout=50)  # the pipe closes only when every process that shares it has ended


def test_a_full_disk_costs_only_the_run_that_was_being_written(experiment):
    resource, out = pytest.importorskip("resource"), experiment.with_name("out")
    vipc.load_experiment(experiment).run()  # fills the compile cache, which the limit would hit too
    finished = subprocess.run(
        [*COMMAND, "run", experiment, "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)),
    )
    assert finished.returncode == 1
    assert "resumes" in finished.stderr
    assert "Traceback" not in finished.stderr
    *whole, _ = (out / "runs.jsonl").read_bytes().split(b"\n")
    assert all(json.loads(line)["status"] == "ok" for line in whole)
    assert_resumes(experiment, out, len(whole))
