"""Ask a running loop what a small nudge at the plant's input does to it.

Two sequels of a run differ only by the nudge. Their difference is the loop's impulse response,
whoever wrote the controller. It shows whether the loop is stable, and its spectrum is the sensitivity.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.base import TrackingEnv
from vipc.simulation.sequel import Calm, CannotGoOnError, Ending, RanAwayError, Sequel
from vipc.simulation.stretch import LARGE_ACTION, Samples, working_range

FIRST_LOOK = 256  # samples; each further look is twice as long
REHEARSAL = 16  # samples before the nudge, which show whether two sequels are alike
DIED = 0.01  # of its peak
ROUGH = 0.03  # a probe's error that will do, where listening for longer does not pay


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
    """How a nudge grew, or "" if it did not. None if that cannot be told, as at the action limit."""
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
            return True
        if growth := _exponential_growth(peaks):
            doubling = np.log(2) / growth * len(position) / 4 * env.dt
            verdict = f"a small nudge to the loop grows, and doubles in {doubling:.3g} s"
        elif not verdict or peaks[3] < peaks.max() / 2:  # a controller that learns may yet end the growth
            verdict = ""
        return not verdict and bool(peaks[3] <= peaks[1:3].max())

    try:
        ending.tried(lambda calm: _listen(ending, calm, [nudge], decided), Calm.QUIET)
    except RanAwayError:
        return "a small nudge to the loop grows without bound"
    return verdict


def _exponential_growth(peaks: Array) -> float:
    """The logarithm of the last rise, or 0. A drift, which grows like a power of time, rises ever less."""
    rises = np.diff(np.log(peaks + 1e-300))
    return float(rises[2]) if rises[1:].min() > 1e-3 and 0.9 < rises[2] / rises[1] < 1.5 else 0.0


def probe(ending: Ending, tolerance: float) -> Probe | None:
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
        # A slow loop's answer starts small, so it counts only once the position has turned back.
        turned = all(peaks[3] < peaks.max() / 2 for peaks in (echo.peaks(env) for echo in echoes))
        if not turned and len(response) < ending.span:
            return False
        looks.append(Probe(response * sizes[:, None] / sizes, late / whole))
        least, long = min(look.error for look in looks), len(response) >= ending.span
        stalled = looks[-1].error > least  # on round-off, or on what a learner keeps of the nudge
        return least < tolerance or (stalled and long) or (least < ROUGH and (stalled or long))

    with suppress(RanAwayError):
        ending.tried(lambda calm: _listen(ending, calm, np.diag(sizes), decided), Calm.SMOOTH)
    return min(looks, key=lambda look: look.error, default=None)


def _listen(
    ending: Ending, calm: Calm, nudges: Sequence[Array] | Array, decided: Callable[[Sequence[Echo]], bool]
) -> None:
    """Hand `decided` the echo of each nudge, heard for ever longer, until it has enough.

    At the action limit the loop is open. Then this starts over later, and next with the job given up.
    """
    idle = calm | Calm.IDLE
    for level, lead in (calm, 0), (calm, ending.span // 4), (idle, ending.span), (idle, 4 * ending.span):
        source = ending.sequels(level, lead)
        with ExitStack() as stack:
            tapes = [_Tape(source, ending.replays) for _ in range(1 + len(nudges))]
            plain, *nudged = (stack.enter_context(closing(tape)) for tape in tapes)
            length = FIRST_LOOK
            while (np.abs((base := plain.first(length)).action) < ending.env.world.action_limit).all():
                echoes = []
                for tape, nudge in zip(nudged, nudges, strict=True):
                    side = -1 if base.action[0] @ nudge > 0 else 1  # away from the nearer limit
                    moved = tape.first(length, side * nudge)
                    if not np.array_equal(tape.last_action, plain.last_action):
                        raise CannotGoOnError
                    echoes.append(
                        Echo(side * (moved.position - base.position), side * (moved.action - base.action))
                    )
                if decided(echoes) or length >= 4 * ending.span:
                    return
                length *= 2


class _Tape:
    """Records a sequel as far as it is asked for. With a `borrowed` controller, each time anew."""

    def __init__(self, source: Callable[[], Sequel], borrowed: bool) -> None:
        self._source, self._borrowed = source, borrowed
        self._sequel: Sequel | None = None

    def first(self, length: int, nudge: Array | None = None) -> Samples:
        if self._sequel and not self._borrowed:
            self._heard = self._heard.followed_by(self._sequel.advance(length - len(self._heard.action)))
            return self._heard
        self.close()
        self._sequel = sequel = self._source()
        self.last_action = sequel.advance(REHEARSAL).action[-1]
        self._heard: Samples = (
            sequel.advance(length) if nudge is None else sequel.advance_nudged(length, nudge)
        )
        return self._heard

    def close(self) -> None:
        if self._sequel:
            self._sequel.close()
