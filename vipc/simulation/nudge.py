"""Ask a running loop what a small nudge at the plant's input does to it.

Two sequels of a run differ only by the nudge. Their difference is the loop's impulse response,
whoever wrote the controller. It shows whether the loop is stable, and its spectrum is the sensitivity.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.base import TrackingEnv
from vipc.simulation.sequel import Calm, CannotGoOnError, Ending, RanAwayError
from vipc.simulation.stretch import LARGE_ACTION, working_range

FIRST_LOOK = 256  # samples; each further look is four times as long
DIED = 0.01  # of its peak


class Echo(NamedTuple):
    """What a nudge changed, with one row per sample."""

    position: Array
    action: Array

    def peaks(self, env: TrackingEnv) -> Array:
        """Of the position in each quarter, in units of the job's size."""
        return np.abs(self.position / env.task.scales.size).reshape(4, -1).max(axis=1)

    def has_died(self, env: TrackingEnv) -> bool:
        peaks = self.peaks(env)
        return bool(peaks[3] <= max(DIED**3 * peaks.max(), min(peaks[2], DIED * peaks.max())))


class Probe(NamedTuple):
    """The impulse response from a disturbance to the plant's input, shape (samples, inputs, inputs).

    `error` is how much of its spectrum comes from its second half, and so about how much is missing.
    """

    response: Array
    error: float


def nudge_size(env: TrackingEnv) -> Array:
    """Per input: enough to stand out from float32's round-off, and too little to leave the linear range."""
    task = env.task
    effect = (task.plant.gain(0.1 / task.dt)[task.tracked] / task.scales.size[:, None]).max(axis=0)
    return 1 / np.maximum(effect / 0.01, 1 / (LARGE_ACTION / 2 * working_range(env)))


def nudge_grows(ending: Ending) -> str | None:
    """How a nudge grew, or "" if it did not. None if that cannot be told, as the action stays at its limit."""
    env = ending.env
    # Unequal shares, so that no symmetry of the plant hides a mode.
    nudge = nudge_size(env) * np.cos(np.arange(env.task.inputs))
    verdict: str | None = None

    def decided(echoes: Sequence[Echo]) -> bool:
        nonlocal verdict
        (position, action), peaks = echoes[0], echoes[0].peaks(env)
        if echoes[0].has_died(env):
            verdict = ""
            return True
        if len(position) < ending.span:
            return False
        late = action[len(action) * 3 // 4 :]
        if (np.sqrt(np.square(late).mean(axis=0)) > LARGE_ACTION * working_range(env)).any():
            verdict = "a small nudge to the loop grows until it takes over the action"
        elif growth := _exponential_growth(peaks):
            doubling = np.log(2) / growth * len(position) / 4 * env.dt
            verdict = f"a small nudge to the loop grows, and doubles in {doubling:.3g} s"
        else:
            verdict = ""
        return bool(verdict or peaks[3] <= peaks[1:3].max())

    try:
        ending.tried(lambda calm: _listen(ending, calm, [nudge], decided), Calm.SMOOTH)
    except RanAwayError:
        return "a small nudge to the loop grows without bound"
    return verdict


def _exponential_growth(peaks: Array) -> float:
    """The logarithm of the last rise, or 0. A drift, which grows like a power of time, rises ever less."""
    rises = np.diff(np.log(peaks + 1e-300))
    return float(rises[2]) if rises[1:].min() > 1e-3 and 0.9 < rises[2] / rises[1] < 1.5 else 0.0


def probe(ending: Ending, payload: float, tolerance: float) -> Probe | None:
    """Nudge each input in turn, and listen until the error is below `tolerance` or stops falling.

    There is no result if the action never leaves its limit, or if sequels do not repeat.
    """
    env, sizes = ending.env, nudge_size(ending.env)
    looks: list[Probe] = []

    def decided(echoes: Sequence[Echo]) -> bool:
        response = np.stack([echo.action for echo in echoes], axis=-1) / sizes[:, None]
        half = len(response) // 2
        response[half:] *= np.cos(np.linspace(0, np.pi / 2, half))[:, None, None] ** 2  # a cut would ring
        whole, late = (np.abs(np.fft.rfft(part, axis=0)).max() for part in (response, response[half:]))
        heard = all(echo.has_died(env) for echo in echoes) or len(response) >= ending.span
        if heard:
            looks.append(Probe(response * sizes[:, None] / sizes, late / whole))
        least = min((look.error for look in looks), default=np.inf)
        return least < tolerance or (least < 5 * DIED and looks[-1].error > least)

    with suppress(RanAwayError):
        ending.tried(lambda calm: _listen(ending, calm, np.diag(sizes), decided, payload), Calm.SMOOTH)
    return min(looks, key=lambda look: look.error, default=None)


def _listen(
    ending: Ending,
    calm: Calm,
    nudges: Sequence[Array] | Array,
    decided: Callable[[Sequence[Echo]], bool],
    payload: float | None = None,
) -> None:
    """Hand `decided` the echo of each nudge, heard for ever longer, until it has enough."""
    length, limit = FIRST_LOOK, ending.env.world.action_limit
    while True:
        lead = length // 4 + ending.easing * (calm is Calm.IDLE)
        with ending.sequel(calm, payload) as sequel:
            before, plain = sequel.advance(lead), sequel.advance(length)
        last_look = length >= 4 * ending.span
        if (np.abs(plain.action) >= limit).any():  # there the loop is open
            if last_look:
                return
            calm = Calm.IDLE if length > FIRST_LOOK else calm
        else:
            echoes = []
            for nudge in nudges:
                with ending.sequel(calm, payload) as sequel:
                    if not np.array_equal(sequel.advance(lead).action, before.action):
                        raise CannotGoOnError
                    # Away from the nearer limit.
                    side = np.where(plain.action[0] @ nudge > 0, -1, 1)
                    nudged = sequel.advance_nudged(length, side * nudge)
                echoes.append(
                    Echo(side * (nudged.position - plain.position), side * (nudged.action - plain.action))
                )
            if decided(echoes) or last_look:
                return
        length *= 4
