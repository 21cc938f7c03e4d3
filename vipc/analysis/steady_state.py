"""The error and the action of a stable loop once transients have died, without simulating."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.special import erf

from vipc.analysis.frequency import Response
from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs import imperfections
from vipc.envs.base import TrackingEnv
from vipc.models.mechanical import MechanicalModel
from vipc.numerics.matrices import balance
from vipc.numerics.system import StateSpace
from vipc.simulation.loops import Loop

SAMPLES = 4096
LATE = 1e9  # samples, by which every step and passing event is over
GOLDEN = (5**0.5 - 1) / 2


class SteadyState(NamedTuple):
    """NaN, with the cause in `obstacle`, where there is no formula."""

    mae: float = np.nan
    action_rms: float = np.nan
    obstacle: str = ""


def reference_gain(response: Response, design: Design, frequencies: Array, output: str) -> Array:
    """From a sinusoid in the controller's reference to an output of the loop."""
    gains = [design.gains(frequency) for frequency in frequencies.tolist()]
    rows = response.form.outputs[output]
    total = np.zeros((len(frequencies), rows.stop - rows.start, design.feed.task.joints), complex)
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


def steady_state(env: TrackingEnv, design: Design, loop: Loop, response: Response) -> SteadyState:
    """The error is a sum of sinusoids plus Gaussian noise, whose mean magnitude has a closed form."""
    world, told = env.world, design.feed.task.reference.spectrum()
    if obstacle := _obstacle(env, design, response):
        return SteadyState(obstacle=obstacle)
    assert told is not None
    moving = np.abs(told.frequencies[told.frequencies != 0])
    # Evenly spread phases over many cycles also serve sinusoids that share no period.
    span = 2 * np.pi * (1 if len(moving) < 2 else 997) / (moving.min() if moving.size else 1 / env.dt)
    times = LATE * env.dt + span * (np.arange(SAMPLES) * GOLDEN % 1)

    def waves(frequencies: Array, amplitudes: Array) -> Array:
        return (np.exp(1j * np.outer(times, frequencies)) @ amplitudes).real

    amplitudes = (told.amplitudes * np.ones(env.task.joints))[..., None]
    target = waves(*env.reference.spectrum() or told)
    frequencies, forces, supplied = _unmodeled_forces(env, design, loop, times)
    bias = sum((size for each, size in world.biases if each.end == np.inf), np.zeros(world.outputs))
    push = world.pushes(times[:1])[:, 0]
    values = {}
    for output in ("position", loop.command):
        values[output] = waves(
            told.frequencies,
            (reference_gain(response, design, told.frequencies, output) @ amplitudes)[..., 0],
        )
        values[output] += waves(
            frequencies, (response(frequencies, output, "disturbance") @ forces[..., None])[..., 0]
        )
        for source, constant in {"disturbance": push, "sensor_error": bias, "one": np.ones(1)}.items():
            values[output] += (response(np.zeros(1), output, source)[0] @ constant).real
    error, action = values["position"] - target, values[loop.command] + supplied
    noise = noise_deviations(response.form, world.sensor_noise.white, world.force_noise.white)
    if (np.abs(action).max(axis=0) + 2 * noise[loop.command] > world.action_limit).any():
        return SteadyState(obstacle="the action would reach its limit")
    spread = np.maximum(noise["position"], 1e-100)
    ratio = error / (spread * np.sqrt(2))
    magnitude = error * erf(ratio) + spread * np.sqrt(2 / np.pi) * np.exp(-np.square(ratio))
    return SteadyState(float(magnitude.mean()), float(np.sqrt((action**2 + noise[loop.command] ** 2).mean())))


def _obstacle(env: TrackingEnv, design: Design, response: Response) -> str:
    world = env.world
    lasting = [each for each in world.all(imperfections.Timed) if each.end == np.inf]
    linear = (imperfections.Payload, imperfections.Push, imperfections.SensorBias)
    obstacles = {
        "the reference is not a sum of sinusoids and constants": not (
            env.reference.spectrum() and design.feed.task.reference.spectrum()
        ),
        "the feedforward is a function": design.feed.function is not None,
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


def _unmodeled_forces(
    env: TrackingEnv, design: Design, loop: Loop, times: Array
) -> tuple[Array, Array, Array]:
    """What linearizing leaves out along the reference, as sinusoids at the plant's input;
    and the controller's part of it.
    """
    task, inputs = design.feed.task, env.task.inputs
    spectrum = env.reference.spectrum()
    if loop.motion is None or spectrum is None:
        return np.zeros(1), np.zeros((1, inputs)), np.zeros(inputs)
    motion, pose = env.reference.sample(times) * np.ones(task.joints), loop.motion

    def beyond_linear(model: object, about: tuple[Array, Array, Array]) -> Array:
        if not isinstance(model, MechanicalModel):
            return np.zeros((len(times), inputs))
        linear = sum(part @ slope.T for part, slope in zip(motion, model.impedance(*about), strict=True))
        return model.inverse_dynamics(*motion) - linear

    supplied = np.zeros((len(times), inputs))
    if design.feed.frame.accelerations:
        supplied = beyond_linear(loop.truth if design.learns_model else task.model, pose)
    elif "feedforward" in design.system.inputs:
        supplied = beyond_linear(task.model, (task.start, 0 * task.start, 0 * task.start))
    signed = np.unique(np.concatenate([[0], spectrum.frequencies[:6], -spectrum.frequencies[:6]]))
    mixed = np.abs([sum(each) for each in itertools.combinations_with_replacement(signed, 3)])
    frequencies = np.unique((mixed * env.dt).round(12)) / env.dt
    phases = np.outer(times, frequencies)
    fit = np.linalg.lstsq(
        np.hstack([np.cos(phases), -np.sin(phases)]), supplied - beyond_linear(loop.truth, pose)
    )[0]
    return frequencies, fit[: len(frequencies)] + 1j * fit[len(frequencies) :], supplied
