"""Ask a running loop what a small nudge at the plant's input does to it.

Two sequels of a run differ only by the nudge. Their difference, the echo, is the loop's impulse
response, whoever wrote the controller.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.base import TrackingEnv
from vipc.simulation.metrics import at_limit
from vipc.simulation.sequel import Calm, CannotGoOnError, Ending, RanAwayError, Sequel
from vipc.simulation.stretch import LARGE_ACTION, Samples, quick_action, working_range

FIRST_LOOK = 256  # samples; each further look is twice as long
REHEARSAL = 16  # samples before the nudge, which show whether two sequels are alike
DIED = 0.01  # of its peak


class Echo(NamedTuple):
    """What a nudge changed, with one row per sample."""

    position: Array
    action: Array

    def peaks(self, env: TrackingEnv, parts: int = 4) -> Array:
        """Of the position in each equal part, in units of the job's size."""
        return np.abs(self.position / env.task.scales.size).reshape(parts, -1).max(axis=1)

    def has_died(self, env: TrackingEnv) -> bool:
        """It must have been small for long, or a slow mode that grows could hide under what is left."""
        eighths = self.peaks(env, 8)
        falling = eighths[6:].max() <= eighths[4:6].max()
        faint = eighths[4:].max() <= DIED**3 * eighths.max()
        return bool(faint or (falling and eighths[1:].max() <= DIED * eighths[0]))


def nudge_size(env: TrackingEnv) -> Array:
    """Per input: enough to stand out from float32's round-off, and too little to leave the linear range."""
    return np.minimum(quick_action(env), LARGE_ACTION / 2 * working_range(env))


class _Growth:
    """Follows one echo from look to look. `reason` says how it grew, if it did."""

    def __init__(self, ending: Ending) -> None:
        self._env, self._span = ending.env, ending.span
        self.reason, self._suspect = "", np.inf  # the echo's size when it first seemed to grow

    def decided(self, echoes: Sequence[Echo]) -> bool:
        (echo,), env = echoes, self._env
        if echo.has_died(env):
            self.reason = ""
            return True
        samples, peaks = len(echo.action), echo.peaks(env)
        if samples < self._span:
            return False
        late = np.sqrt(np.square(echo.action[samples * 3 // 4 :]).mean(axis=0))
        if (late > LARGE_ACTION * working_range(env)).any():
            self.reason = "a small nudge to the loop grows until it takes over the action"
            return True
        # A drift, which grows like a power of time, rises ever less from quarter to quarter.
        rise, last_rise = np.diff(np.log(peaks[1:] + 1e-300))
        exponential = min(rise, last_rise) > 1e-3 and 0.9 < last_rise / rise < 1.5
        # Once may be chance, and a controller that learns may yet end the growth.
        self.reason = ""
        if exponential and peaks[3] > self._suspect:
            doubling = np.log(2) / last_rise * samples / 4 * env.dt
            self.reason = f"a small nudge to the loop grows, and doubles in {doubling:.3g} s"
        elif peaks[3] > max(10 * self._suspect, peaks.max() / 2):
            self.reason = "a small nudge to the loop grows, and stays large"
        self._suspect = min(self._suspect, peaks[3]) if exponential else self._suspect
        return not (exponential or self.reason) and bool(peaks[3] <= peaks[1:3].max())


def nudge_grows(ending: Ending) -> str | None:
    """How a nudge grew, or "" if it did not. None if the action does not stay off its limit."""
    # Unequal shares, so that no symmetry of the plant hides a mode.
    nudge = nudge_size(ending.env) * np.cos(np.arange(ending.env.task.inputs))
    growth = _Growth(ending)
    try:
        heard = listen(ending, Calm.QUIET, [nudge[None]], growth.decided)
    except RanAwayError:
        return "a small nudge to the loop grows without bound"
    return growth.reason or (None if heard is False else "")


def listen(
    ending: Ending,
    calm: Calm,
    nudges: Sequence[Array],
    decided: Callable[[Sequence[Echo]], bool],
    first_look: int = FIRST_LOOK,
) -> bool | None:
    """Hand `decided` the echo of each nudge, heard for ever longer, until it has enough or time is up.

    A nudge has one row per sample. At the action limit the loop is open, so this then starts over
    later, and next with the job given up. The result says whether there was anything to hear, and is
    None if users' code allows no two sequels that are alike.
    """

    def hear(source: Callable[[], Sequel]) -> bool:
        with ExitStack() as stack:
            tapes = [_Tape(source, ending.replays) for _ in range(1 + len(nudges))]
            plain, *nudged = (stack.enter_context(closing(tape)) for tape in tapes)
            length = first_look
            while not at_limit((base := plain.first(length)).action, ending.env.world.action_limit).any():
                echoes = []
                for tape, nudge in zip(nudged, nudges, strict=True):
                    side = -1 if base.action[0] @ nudge[0] > 0 else 1  # away from the nearer limit
                    moved = tape.first(length, side * nudge)
                    if not np.array_equal(tape.last_action, plain.last_action):
                        raise CannotGoOnError
                    echoes.append(
                        Echo(side * (moved.position - base.position), side * (moved.action - base.action))
                    )
                if decided(echoes) or length >= 4 * ending.span:
                    return True
                length *= 2
        return False

    def experiment(calm: Calm) -> bool:
        idle, span = calm | Calm.IDLE, ending.span
        starts = (calm, 0), (calm, span // 4), (idle, span), (idle, 4 * span)
        return any(hear(ending.sequels(level, lead)) for level, lead in starts)

    return ending.tried(experiment, calm)


class _Tape:
    """Records a sequel as far as it is asked for. With a `borrowed` controller, each time anew."""

    def __init__(self, source: Callable[[], Sequel], borrowed: bool) -> None:
        self._source, self._borrowed = source, borrowed
        self._sequel: Sequel | None = None
        self._heard: Samples

    def first(self, length: int, nudge: Array | None = None) -> Samples:
        if self._sequel and not self._borrowed:
            self._heard = self._heard.followed_by(self._sequel.advance(length - len(self._heard.action)))
            return self._heard
        self.close()
        self._sequel = sequel = self._source()
        self.last_action = sequel.advance(REHEARSAL).action[-1]
        self._heard = sequel.advance(length) if nudge is None else sequel.advance_nudged(length, nudge)
        return self._heard

    def close(self) -> None:
        if self._sequel:
            self._sequel.close()
