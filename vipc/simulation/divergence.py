"""Whether a loop diverges: from its poles where it has them, and otherwise from how its error grows."""

import itertools

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.base import TrackingEnv
from vipc.numerics.system import UNIT_CIRCLE
from vipc.simulation.loops import linear_loops

WINDOWS = 8
SWINGING_ERROR = 0.05  # as a share of the size of the job
SLOWEST_LOCAL_GROWTH = 0.02  # per second; slower than this, a linearization is no evidence


def pole_verdict(env: TrackingEnv, design: Design) -> str:
    """Why the loop is known to diverge without running it, or "" if it is not."""
    if "learning" in design.uses:
        return ""
    # A nonlinear plant may pass through a mildly unstable pose unharmed, so all poses must agree.
    for _, loops in itertools.groupby(linear_loops(env, design), lambda loop: id(loop.truth)):
        for loop in loops:
            radius = np.abs(loop.system.state_space(["position"]).poles()).max(initial=0)
            if radius <= (UNIT_CIRCLE if loop.motion is None else np.exp(SLOWEST_LOCAL_GROWTH * env.dt)):
                break
        else:
            return (
                f"the closed loop has a pole at |z| = {radius:.7g}, "
                f"which doubles in {np.log(2) / np.log(radius) * env.dt:.3g} s"
            )
    return ""


def error_scale(env: TrackingEnv) -> float:
    """The size of the job: how far the reference lies from the start,
    and no less than noise and pushes explain.
    """
    reference = env.reference(np.linspace(0, env.duration, 200))
    start = env.initial_position
    return max(float(np.abs(reference - start).max()), 10 * env.world.sensor_noise.deviation.max(), 1e-3)


def runaway_verdict(env: TrackingEnv, error: Array) -> str:
    """The error ends far beyond the size of the job, and has grown all through the last half of the run."""
    if not np.isfinite(error[-1]).all():
        return "the state or the action left the range of numbers or of the simulator"
    if len(error) < 2 * WINDOWS or np.abs(error[-len(error) // WINDOWS :]).max() < 3 * error_scale(env):
        return ""
    peaks = np.array([np.abs(window).max() for window in np.array_split(error, WINDOWS)])[WINDOWS // 2 - 1 :]
    return f"the error grew steadily, to {peaks[-1]:.3g}" if _grows(peaks, 1.3) else ""


def last_quarter(steps: int) -> int:
    return steps * 3 // 4


def may_swing(env: TrackingEnv, error: Array, action: Array) -> bool:
    """Stable poles rule out an oscillation unless the action still reaches its limit,
    and the error is large.
    """
    limited = (action[last_quarter(len(action)) :].max(axis=0) >= env.world.action_limit).any()
    return bool(limited and np.abs(error).mean() > SWINGING_ERROR * error_scale(env))


def oscillation_verdict(env: TrackingEnv, error: Array, action: Array) -> str:
    """The part of the error that the reference does not explain keeps growing, or swings between the limits.

    Only the time after the last imperfection starts or ends is used.
    """
    first = round(max(time for time in env.world.event_times if time < env.duration) / env.dt)
    spectrum, scale = env.reference.spectrum(), error_scale(env)
    if len(error) - first < 20 * WINDOWS:
        return ""
    stride = max(1, (len(error) - first) // 40_000)
    windows = np.array_split(np.arange(first, len(error), stride), WINDOWS)[2:]
    frequencies = spectrum.frequencies if spectrum else np.zeros(1)
    sizes = np.array([_unexplained(error[rows], rows * env.dt, frequencies) for rows in windows])
    if sizes[-1] < 0.002 * scale:
        return ""
    if spectrum and _grows(sizes, 1.5):
        return f"an oscillation grew {sizes[-1] / sizes[0]:.3g}-fold over the last three quarters of the run"
    tail = slice(windows[-2][0], None)
    reference = env.reference(np.arange(len(error))[tail][::stride] * env.dt, 2)
    explained = max(len(_reversals(np.sign(column))) for column in reference.T)
    at_limit = np.sign(action[tail]) * (np.abs(action[tail]) >= env.world.action_limit)
    sustained = sizes[-1] > max(0.5 * sizes[-3], 0.01 * scale)
    for column in at_limit.T if sustained else ():
        cycles = np.diff(_reversals(column)[::2])  # those of noise are irregular
        if len(cycles) > explained + 1 and cycles.std() < 0.25 * cycles.mean():
            return "the action keeps swinging between its limits, which alone keep the error finite"
    return ""


def _unexplained(error: Array, times: Array, frequencies: Array) -> float:
    """The RMS, on the worst joint, of what is left after fitting a constant and the reference's sinusoids."""
    phases = np.outer(times, frequencies)
    basis = np.hstack([np.ones((len(times), 1)), np.cos(phases), np.sin(phases)])
    return float((error - basis @ np.linalg.lstsq(basis, error)[0]).std(axis=0).max())


def _grows(sizes: Array, factor: float) -> bool:
    return bool((np.diff(sizes) > 0).all() and sizes[-1] > factor * sizes[0])


def _reversals(signs: Array) -> Array:
    """The samples at which the sign differs from the last one that was not zero."""
    samples = np.flatnonzero(signs)
    return samples[1:][np.diff(signs[samples]) != 0]
