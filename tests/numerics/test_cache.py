"""Compiled code on disk."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, vipc
print(vipc.simulate(vipc.make_env("mass-spring-damper", duration=1), "lqg").mae)
print("casadi.casadi" in sys.modules)
"""


def start(cache):
    environment = os.environ | {"VIPC_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=-1, stderr=-1, text=True)


def finish(process):
    """The MAE, and whether it compiled."""
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    mae, traced = output.split()
    assert ("compiling" in errors) == (traced == "True")
    return float(mae), traced == "True"


def test_racing_damaged_and_unwritable_caches_all_give_the_same_result(tmp_path):
    racing = [finish(process) for process in [start(tmp_path / "cache") for _ in range(3)]]
    (mae,) = {mae for mae, _ in racing}
    assert mae == pytest.approx(4.18e-4, rel=0.01)
    assert finish(start(tmp_path / "cache")) == (mae, False)
    cut, flipped = (path for path in tmp_path.rglob("*") if path.is_file())
    whole = [path.read_bytes() for path in (cut, flipped)]
    cut.write_bytes(whole[0][: len(whole[0]) // 2])
    flipped.write_bytes(whole[1][:-300] + bytes(300))
    (tmp_path / "file").touch()  # nobody can make a folder below it, not even root
    assert [finish(each) for each in (start(tmp_path / "cache"), start(tmp_path / "file/cache"))] == [
        (mae, True)
    ] * 2
    assert cut.stat().st_size > len(whole[0]) // 2
    assert flipped.read_bytes()[-300:] != bytes(300)
