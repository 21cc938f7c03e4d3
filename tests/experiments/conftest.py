import sys

import pytest

PLUG_IN = """
import os

class Spring:
    def __init__(self, task, gain=5.0, fault=""):
        self.gain, self.fault = gain, fault

    def reset(self):
        if self.fault == "raise":
            raise RuntimeError("broken on purpose")
        if self.fault == "crash" or (self.fault == "once" and not os.path.exists(__file__ + "-crashed")):
            open(__file__ + "-crashed", "w").close()
            os._exit(1)

    def __call__(self, observation):
        return -self.gain * observation[:1] - observation[1:]
"""


@pytest.fixture
def quick():
    """Arguments of a short and noisy run."""
    return {"duration": 1, "dt": 0.01, "position_noise": 1e-3, "force_noise": 0.05}


@pytest.fixture
def spring(tmp_path, monkeypatch):
    """The file of a plug-in, `Spring`, that fails on request."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "spring.py"
    path.write_text(PLUG_IN)
    return path
