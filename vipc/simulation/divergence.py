"""Whether a loop diverges: from its poles where it has them, and otherwise from how its error grows."""

import itertools
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.base import TrackingEnv
from vipc.envs.imperfections import Timed
from vipc.envs.linear import LinearEnv
from vipc.numerics.system import UNIT_CIRCLE
from vipc.simulation.effort import Need
from vipc.simulation.loops import linear_loops

WINDOWS = 8
SMALLEST_JOB = 1e-3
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
    """The size of the job: the reference's distance from the start, or what speed, noise or bias explain."""
    world, reference = env.world, env.reference(np.linspace(0, env.duration, 200))
    sizes: list[Any] = [
        reference - env.initial_position,
        env.initial_state[world.untracked] if env.task.impedance else 0,
    ]
    sizes += [10 * world.sensor_noise.deviation, *(size for _, size in world.biases), SMALLEST_JOB]
    return max(float(np.abs(size).max()) for size in sizes)


def last_quarter(steps: int) -> int:
    return steps * 3 // 4


def growth_verdict(
    env: TrackingEnv, position: Array, reference: Array, action: Array, stable_poles: bool
) -> str:
    """Why a run diverged, or "". Only the time after the last imperfection starts or ends is judged."""
    if not np.isfinite(position[-1]).all():
        return "the state or the action left the range of numbers or of the simulator"
    late = action[last_quarter(len(action)) :]
    if stable_poles and (np.maximum(late.max(axis=0), -late.min(axis=0)) < env.world.action_limit).all():
        return ""
    error = position - reference
    if stable_poles and np.abs(error).mean() <= SWINGING_ERROR * error_scale(env):
        return ""
    first = round(max(time for time in env.world.event_times if time < env.duration) / env.dt)
    if len(error) - first < 20 * WINDOWS:
        return ""
    samples = np.arange(first, len(error), max(1, (len(error) - first) // 40_000))
    windows, scale = np.array_split(samples, WINDOWS)[2:], error_scale(env)
    # Behind stable poles, only a plant that is unstable by itself can escape its actuator.
    can_escape = not stable_poles or (
        isinstance(env, LinearEnv) and np.abs(np.linalg.eigvals(env.plant.A)).max() > UNIT_CIRCLE
    )
    return (can_escape and _runaway(env, error, windows, scale)) or _oscillation(
        env, error, action, windows, scale
    )


def _runaway(env: TrackingEnv, error: Array, windows: list[Array], scale: float) -> str:
    peaks = np.array([np.abs(error[rows]).max() for rows in windows[1:]])
    rises = np.diff(peaks)
    if peaks[-1] > 3 * scale and _grows(peaks, 1.3) and rises[-1] > 0.8 * rises[0]:
        return f"the error grew steadily, to {peaks[-1]:.3g}"
    if peaks[-1] > max(10 * scale, 0.8 * peaks[-3]) and not env.world.all(Timed) and scale > SMALLEST_JOB:
        need = Need(env)
        need.sample(int(windows[-1][0]), int(windows[-1][-1] - windows[-1][0]))
        if np.isfinite(need.allowed()).all():
            return (
                f"the error stays at {peaks[-1] / scale:.3g} times the size of a job that the actuators "
                "can do"
            )
    return ""


def _oscillation(env: TrackingEnv, error: Array, action: Array, windows: list[Array], scale: float) -> str:
    """The part of the error that the reference does not explain grows,
    or the action swings between its limits.
    """
    samples, spectrum = np.concatenate(windows), env.reference.spectrum()
    phases = np.outer(samples * env.dt, spectrum.frequencies if spectrum else [])
    basis = np.hstack([np.ones((len(samples), 1)), np.cos(phases), np.sin(phases)])
    left = error[samples] - basis @ np.linalg.lstsq(basis, error[samples])[0]
    sizes = np.array([part.std(axis=0).max() for part in np.array_split(left, len(windows))])
    if spectrum and sizes[-1] > 0.002 * scale and _grows(sizes, 1.5):
        return f"an oscillation grew {sizes[-1] / sizes[0]:.3g}-fold over the last three quarters of the run"
    if sizes[-1] < max(0.5 * sizes[-3], 0.01 * scale):
        return ""
    tail = action[windows[-2][0] :]
    reference = env.reference(np.concatenate(windows[-2:]) * env.dt, 2)
    explained = max(len(_reversals(np.sign(column))) for column in reference.T)
    for column in (np.sign(tail) * (np.abs(tail) >= env.world.action_limit)).T:
        cycles = np.diff(_reversals(column)[::2])  # those of noise are irregular
        if len(cycles) > explained + 1 and cycles.std() < 0.25 * cycles.mean():
            return "the action keeps swinging between its limits, which alone keep the error finite"
    return ""


def _grows(sizes: Array, factor: float) -> bool:
    return bool((np.diff(sizes) > 0).all() and sizes[-1] > factor * sizes[0])


def _reversals(signs: Array) -> Array:
    """The samples at which the sign differs from the last one that was not zero."""
    samples = np.flatnonzero(signs)
    return samples[1:][np.diff(signs[samples]) != 0]
