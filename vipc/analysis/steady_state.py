"""The error and the action of a stable loop once transients have died."""

import copy
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.special import erf

from vipc import limits
from vipc.analysis.frequency import Response
from vipc.checks import Array
from vipc.controllers.controller import Controller
from vipc.controllers.design import Design
from vipc.envs import imperfections
from vipc.envs.base import TrackingEnv
from vipc.numerics.matrices import balance
from vipc.numerics.state_space import StateSpace
from vipc.references.grid import sample_grid
from vipc.simulation.driver import run_compiled
from vipc.simulation.loops import Loop
from vipc.simulation.metrics import at_limit, settled_from

SAMPLES = 4096
LATE = 1e9  # samples, by which every step and passing event is over
DECAYS = 12  # time constants of the slowest mode that a nonlinear loop is given to settle
CYCLES = 50  # over which sinusoids that share no period are averaged
FEWEST_SAMPLES = {False: 2**14, True: 2**19}  # by whether there is noise
STEADY = {False: 0.001, True: 0.05}  # likewise, the change of error from half the run to the whole
GOLDEN = (5**0.5 - 1) / 2


class SteadyState(NamedTuple):
    """NaN, with the cause in `obstacle`, where there is no formula."""

    mae: float = np.nan
    action_rms: float = np.nan
    obstacle: str = ""


AT_LIMIT = SteadyState(obstacle="the action would reach its limit")


def reference_gain(response: Response, design: Design, frequencies: Array, output: str) -> Array:
    """From a sinusoid in the controller's reference to an output of the loop."""
    gains = [design.gains(frequency) for frequency in frequencies.tolist()]
    rows = response.form.outputs[output]
    total = np.zeros((len(frequencies), rows.stop - rows.start, design.task.joints), complex)
    for name in gains[0].keys() & response.form.inputs.keys():
        total += response(frequencies, output, name) @ np.array([each[name] for each in gains])
    return total


def noise_deviations(form: StateSpace, sensors: Array, forces: Array) -> dict[str, Array]:
    """The standard deviation of each output under white noise of these per-sample deviations."""
    levels = np.zeros(form.B.shape[1])
    levels[form.inputs["sensor_error"]], levels[form.inputs["disturbance"]] = sensors, forces
    variance = np.square(form.D * levels).sum(axis=1)
    if levels.any():
        A, scale = balance(form.A)
        B, C = form.B * levels / scale[:, None], form.C * scale
        variance += np.einsum("ij,jk,ik->i", C, solve_discrete_lyapunov(A, B @ B.T, method="bilinear"), C)
    return {name: np.sqrt(np.maximum(variance[rows], 0)) for name, rows in form.outputs.items()}


def steady_state(env: TrackingEnv, controller: Controller, loop: Loop, response: Response) -> SteadyState:
    if obstacle := _obstacle(env, controller.design, response):
        return SteadyState(obstacle=obstacle)
    return (
        _by_formula(env, controller.design, response)
        if loop.motion is None
        else _by_running(env, controller, response)
    )


def _by_formula(env: TrackingEnv, design: Design, response: Response) -> SteadyState:
    """The error is a sum of sinusoids plus Gaussian noise, whose mean magnitude has a closed form."""
    world, told = env.world, design.task.reference.spectrum()
    assert told is not None
    moving = np.abs(told.frequencies[told.frequencies != 0])
    # Evenly spread phases over many cycles also serve sinusoids that share no period.
    span = 2 * np.pi * (1 if len(moving) < 2 else 997) / (moving.min() if moving.size else 1 / env.dt)
    times = LATE * env.dt + span * (np.arange(SAMPLES) * GOLDEN % 1)

    def waves(frequencies: Array, amplitudes: Array) -> Array:
        return (np.exp(1j * np.outer(times, frequencies)) @ amplitudes).real

    amplitudes = (told.amplitudes * np.ones(env.task.joints))[..., None]
    target = waves(*env.reference.spectrum() or told)
    bias = sum((size for each, size in world.biases if each.end == np.inf), np.zeros(world.outputs))
    push = world.pushes(times[:1])[:, 0]
    values = {}
    for output in ("position", "action"):
        values[output] = waves(
            told.frequencies,
            (reference_gain(response, design, told.frequencies, output) @ amplitudes)[..., 0],
        )
        for source, constant in {"disturbance": push, "sensor_error": bias, "one": np.ones(1)}.items():
            values[output] += (response(np.zeros(1), output, source)[0] @ constant).real
    error, action = values["position"] - target, values["action"]
    noise = noise_deviations(response.form, world.sensor_noise.white, world.force_noise.white)
    if (np.abs(action).max(axis=0) + 2 * noise["action"] > world.action_limit).any():
        return AT_LIMIT
    spread = np.maximum(noise["position"], 1e-100)
    ratio = error / (spread * np.sqrt(2))
    magnitude = error * erf(ratio) + spread * np.sqrt(2 / np.pi) * np.exp(-np.square(ratio))
    return SteadyState(float(magnitude.mean()), float(np.sqrt((action**2 + noise["action"] ** 2).mean())))


def _obstacle(env: TrackingEnv, design: Design, response: Response) -> str:
    world = env.world
    lasting = [each for each in world.all(imperfections.Timed) if each.end == np.inf]
    linear = (imperfections.Payload, imperfections.Push, imperfections.SensorBias)
    obstacles = {
        "the reference is not a sum of sinusoids and constants": not (
            env.reference.spectrum() and design.task.reference.spectrum()
        ),
        "the feedforward is a function": design.lookahead.function is not None,
        "the integral may stop at its limit": design.clamps,
        "the noise is colored": world.sensor_noise.colored
        or world.force_noise.colored
        or world.state_noise.deviation.any(),
        "Coulomb friction and quantization are not linear": world.coulomb.any()
        or world.all(imperfections.Quantization),
        "a fault never ends": any(not isinstance(each, linear) for each in lasting),
        "a mode does not decay": np.abs(response.poles).max(initial=0) > 1 - 1e-12,
    }
    return next((cause for cause, present in obstacles.items() if present), "")


def _by_running(env: TrackingEnv, controller: Controller, response: Response) -> SteadyState:
    """A nonlinear loop has no formula. It runs as long as its poles ask, and until its error is steady."""
    world, spectrum = env.world, env.reference.spectrum()
    assert spectrum is not None
    moving = np.abs(spectrum.frequencies[spectrum.frequencies != 0])
    cycles = 2 * np.pi / env.dt / moving.min() * (1 if moving.size == 1 else CYCLES) if moving.size else 1
    noisy = bool(world.sensor_noise.white.any() or world.force_noise.white.any())
    settling = DECAYS / -np.log(np.abs(response.poles).max(initial=0.5)) + max(world.event_times) / env.dt
    steps = 4 * max(settling, 1.01 * cycles, env.steps / 2, FEWEST_SAMPLES[noisy] / 4)
    while True:
        steps = int(min(steps, limits.ANALYZED_STEPS))
        earlier, last = _settled_halfway_and_at_the_end(env, controller, steps)
        if (
            last.obstacle
            or abs(last.mae - earlier.mae) <= STEADY[noisy] * last.mae + 1e-12 * env.task.scales.size.max()
        ):
            return last
        if steps == limits.ANALYZED_STEPS:
            return SteadyState(obstacle=f"the error has not settled after {steps:,} samples")
        steps *= 4


def _settled_halfway_and_at_the_end(
    env: TrackingEnv, controller: Controller, steps: int
) -> list[SteadyState]:
    world, joints = env.world, env.task.joints
    lasting = [each for each in world.imperfections if not isinstance(each, imperfections.Timed)]
    lasting += [each for each in world.lasting(env.duration).imperfections if getattr(each, "mass", 1)]
    rows, own = np.empty((steps, joints + env.task.inputs)), copy.deepcopy(controller)
    with closing(
        env.compiled().changed(duration=steps * env.dt, imperfections=lasting, payload=0.0)
    ) as longer:
        longer.reset(seed=0)
        own.reset()
        if run_compiled(longer, own, rows) < steps:
            return [SteadyState(obstacle="a longer run leaves the range of numbers or of the simulator")] * 2

    def settled(end: int) -> SteadyState:
        first = settled_from(env.reference, env.dt, end)
        position, action = np.split(rows[first:end], [joints], axis=1)
        error = position - sample_grid(env.reference, env.dt, first, end - first, orders=1)[0].T
        found = SteadyState(float(np.abs(error).mean()), float(np.sqrt(np.square(action).mean())))
        return AT_LIMIT if at_limit(action, world.action_limit).mean() > 0.025 else found

    return [settled(steps // 2), settled(steps)]
