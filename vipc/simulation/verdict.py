"""Whether a run diverged. `simulate`, `sweep`, `analyze` and `tune` all ask here, for any controller.

A run has diverged if the loop that it ends with
1. is unstable: a small nudge grows;
2. runs away: its error grows for good, or stays large at the action limit although the job can be done;
3. is in a limit cycle: its action keeps swinging, without noise, faster than the reference explains.

Poles answer the first where the loop has them, and otherwise a nudge does. Where the end of the run
leaves doubt about the others, a copy of the loop runs on for up to ten times as long.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vipc.controllers.design import Design
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.models.nonlinear import NonlinearModel
from vipc.numerics.state_space import UNIT_CIRCLE
from vipc.simulation.effort import is_feasible
from vipc.simulation.loops import linear_loops
from vipc.simulation.metrics import at_limit
from vipc.simulation.nudge import nudge_grows
from vipc.simulation.sequel import Calm, Ending, RanAwayError
from vipc.simulation.stretch import FEW_SWINGS, Samples, Stretch, last_quarters, measure

OUT_OF_RANGE = "the state or the action left the range of numbers or of the simulator"
STRETCHES = (0.25, 0.25, 0.5, 1, 2, 5)  # of a sequel, in lengths of the run
SHRINKING, GROWING = 0.9, 1.3  # factors on the error from one stretch to the next
FAR = 3  # times the job's size; a growing error below it may be the loop's own slow answer
ESTABLISHED = 0.02  # a cycle whose error changes by less than this over three stretches is there to stay


class Poles(NamedTuple):
    """What a loop's linear form says. Where neither `stable` nor `unstable` holds, a nudge must tell.

    Each field has one entry per run of a sweep.
    """

    stable: Any = False
    unstable: Any = False
    radius: Any = np.nan
    exact: bool = False  # whether the loop is linear wherever it keeps within the action limit

    def reason(self, dt: float) -> str:
        if not self.unstable:
            return ""
        doubling = np.log(2) / np.log(self.radius) * dt
        return f"the closed loop has a pole at |z| = {self.radius:.7g}, which doubles in {doubling:.3g} s"


def poles_of(env: TrackingEnv, design: Design, steps: int) -> Poles:
    """Of the loop as it is after `steps` samples. A controller that learns has none that hold throughout."""
    loops = [] if "learning" in design.uses else list(linear_loops(env, design, at=(steps - 1) * env.dt))
    if not loops:
        return Poles()
    radii = np.array([loop.form.radius_or_less_than_one() for loop in loops])
    exact = loops[0].motion is None
    # A nonlinear plant may pass a mildly unstable pose unharmed, so all poses must agree, and clearly.
    growing = UNIT_CIRCLE if exact else np.exp(1 / steps)
    growing = np.inf if env.world.coulomb.any() else growing  # friction, which poles leave out, may hold it
    declared = not (design.is_linear or design.lookahead.nominal.accelerations)
    if declared or isinstance(loops[0].truth, NonlinearModel):
        growing = np.inf  # a user's function may be steep at a point that the loop never stays at
    return Poles(radii.max(axis=0) < 2 - UNIT_CIRCLE, radii.min(axis=0) > growing, radii.min(axis=0), exact)


class _End(NamedTuple):
    """The last two stretches of a run or its sequel. Each method gives a reason for divergence, or none."""

    before: Stretch
    last: Stretch

    def growth(self) -> str:
        if self.last.error <= max(FAR, GROWING * self.before.error):
            return ""
        return (
            f"the error keeps growing: left to go on, it reaches {self.last.error:.3g} times the job's size"
        )

    def capture(self) -> str:
        """For a job that the actuators can do."""
        before, last = self
        lost = last.error > 1 or (last.at_limit > 0.5 and last.swings > FEW_SWINGS)
        if not (lost and last.at_limit > 0 and last.mean_error > SHRINKING * before.mean_error):
            return ""
        return (
            f"the error stays at {last.error:.3g} times the job's size with the action at its limit, "
            "although the actuators can do the job"
        )

    def cycle(self) -> str:
        before, last = self
        if not (last.cycling and (last.at_limit > 0 or last.error > SHRINKING * before.error)):
            return ""
        return f"the action keeps swinging{' against its limit' if last.at_limit else ''}, also without noise"


def is_beyond_doubt(env: TrackingEnv, before: Stretch, last: Stretch) -> Any:
    """Whether a linear loop with stable poles is sound, from the last two quarters of its run alone."""
    settled = last.is_settled(before, _may_saturate(env, is_feasible(env, env.steps)))
    return (last.at_limit == 0) | (settled & ~last.cycling)


def _may_saturate(env: TrackingEnv, feasible: bool) -> bool:
    """Steady saturation is no cause for doubt if the job is too much, unless the plant can escape."""
    escapes = isinstance(env, LinearEnv) and np.abs(np.linalg.eigvals(env.plant.A)).max() > UNIT_CIRCLE
    return not feasible and not escapes


def verdict(run: Samples, poles: Poles, ending: Ending) -> str:
    """Why a run diverged, or ""."""
    env, quarters = ending.env, last_quarters(len(run.action))
    if poles.unstable:
        return poles.reason(env.dt)
    if not np.isfinite(run.position[-1]).all():
        return OUT_OF_RANGE
    late = run.action[quarters[1]]
    within_limit = not at_limit(np.maximum(late.max(axis=0), -late.min(axis=0)), env.world.action_limit).any()
    if poles.stable and poles.exact and within_limit:
        return ""
    end = _End(*(measure(env, Samples(*(part[rows] for part in run))) for rows in quarters))
    try:
        return _judge(ending, end, poles)
    except RanAwayError:
        return "the loop is running away: left to go on, it leaves the range of numbers or of the simulator"
    finally:
        ending.restore()


def _judge(ending: Ending, end: _End, poles: Poles) -> str:
    env, unexplained = ending.env, False
    feasible = cache(partial(is_feasible, env, ending.steps))
    if not end.last.is_settled(end.before, may_saturate=False):
        settled = partial(Stretch.is_settled, may_saturate=_may_saturate(env, feasible()))
        if not settled(end.last, end.before):
            end, unexplained = _run_on(ending, Calm.QUIET, end, settled)
    if unexplained:
        # Only sinusoids within the actuators' reach are sure not to keep the action at its limit themselves.
        blameless = feasible() and env.reference.spectrum() is not None
        if reason := end.growth() or ((end.cycle() or end.capture()) if blameless else ""):
            return reason
    grown = "" if poles.stable else nudge_grows(ending)
    if grown:
        return grown
    saturated = end.last.at_limit > 0
    if grown is None or (unexplained and saturated) or (end.last.cycling and (saturated or not poles.stable)):
        end, unexplained = _run_on(ending, Calm.IDLE, end, _never if grown is None else _is_still)
        return (end.cycle() or (end.capture() if feasible() else "")) if unexplained else ""
    return ""


def _never(*_: Stretch) -> bool:
    """A loop that is known to come to its limit must be followed until it has."""
    return False


def _is_still(last: Stretch, _: Stretch) -> bool:
    return not last.cycling and last.at_limit == 0


def _run_on(
    ending: Ending, calm: Calm, end: _End, cleared: Callable[[Stretch, Stretch], Any]
) -> tuple[_End, bool]:
    """Go on until the last stretch and the one before have `cleared` a doubt. Also says if it remains.

    Where users' code allows no sequel, the run's own end must do.
    """

    def experiment(calm: Calm) -> tuple[_End, bool]:
        stretches = [end.last]
        with closing(ending.sequel(calm)) as sequel:
            for share in STRETCHES:
                samples = sequel.advance(round(share * ending.span))
                stretch = measure(ending.env, samples, sequel.is_idle)
                if Calm.IDLE in calm and not sequel.is_idle:  # it follows the job, up to one size away
                    stretch = stretch._replace(error=stretch.error - min(stretch.error / 2, 1))
                stretches.append(stretch)
                if cleared(stretches[-1], stretches[-2]):
                    return _End(*stretches[-2:]), False
                errors = [each.error for each in stretches[1:][-3:] if each.cycling]
                if len(errors) == 3 and np.ptp(errors) < ESTABLISHED * errors[-1]:
                    break
        return _End(*stretches[-2:]), True

    return ending.tried(experiment, calm) or (end, True)
