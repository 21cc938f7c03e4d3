import numpy as np
import pytest

import vipc
from vipc.errors import InputError


class Sound:
    def __init__(self, task, gain=1.0):
        self.reset()

    def reset(self):
        self.total = np.zeros(1)

    def __call__(self, observation):
        self.total += observation[0]
        return -self.total


def variant(**members):
    return type("Variant", (Sound,), members)


def scribble(self, observation):
    observation[:] = 0
    return np.zeros(1)


def share(self):
    type(self).total = np.zeros(1)


def share_call(self, observation):
    type(self).total += observation[0]
    return -self.total


def test_sound_controllers_pass():
    assert [vipc.check_controller(each, steps=20) for each in (Sound, Sound(None), "predictive")] == [
        None
    ] * 3


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        (lambda task: object(), r"reset\(\) and a call"),
        (variant(__call__=lambda self, observation: observation), r"shape \(1,\)"),
        (variant(__call__=lambda self, observation: np.array([np.nan])), "must be finite"),
        (variant(__call__=scribble), "changed the observation"),
        (variant(reset=lambda self: vars(self).setdefault("total", np.zeros(1))), "restore all state"),
        (variant(reset=share, __call__=share_call), "disturb each other"),
        (variant(ranges={"gain": (2, 1)}), "low < high"),
        (variant(ranges={"gian": (1, 2)}), "Did you mean 'gain'"),
    ],
)
def test_a_broken_promise_is_named(factory, words):
    with pytest.raises(InputError, match=words):
        vipc.check_controller(factory, steps=20)
