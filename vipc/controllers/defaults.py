"""The defaults that follow from a task: a bandwidth, the weights that give it, and the noise to assume."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.controllers.nominal import STEP_SHARE, NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.errors import DesignError
from vipc.inference.filter import NoiseModel
from vipc.models.scales import start_offset
from vipc.models.task import Task
from vipc.numerics.matrices import diagonal, unit_rows
from vipc.numerics.riccati import solve_riccati

WEIGHT_SETTINGS = {
    "bandwidth": SettingInfo(
        "rad/s at which errors decay; higher tracks tighter with more effort", (0.003, 10)
    ),
    "damping_ratio": SettingInfo("of the error's decay, 0.71 or more", (0.7, 2.5)),
}
NOISE_SETTINGS = {
    "process_noise": SettingInfo(
        "assumed deviation of the action's effect per sample; higher trusts the sensors", (1e-4, 30)
    ),
    "sensory_precision": SettingInfo("1 / variance of each measurement", None),
    "disturbance_state": SettingInfo("estimate and cancel a slowly changing force", structural=True),
    "disturbance_rate": SettingInfo("rad/s at which that estimate follows", (1e-3, 10)),
}

LINEAR_RANGE = 0.01  # by default an error of this share of the job's size asks for the whole action limit
STRAY = 0.1  # noise on every state, as a share of what the noise on the inputs does to the outputs
RESOLUTION = 1e-7  # the least noise that is assumed of a sensor, as a share of its signal
LEARNED_DAMPING = 0.75  # a controller that learns its plant needs less reserve against a wrong one
UNTRACKED = 1e-9  # the weight of any other output, relative to a tracked one's

UNSTABILIZABLE = (
    "This plant cannot be stabilized: the inputs do not reach one of its modes that does not decay, or the "
    "weights are too extreme for float64. Check A and B, add an input, or lower the bandwidth."
)


def _linear_range(task: Task, bandwidths: Array) -> Array:
    """The error that may ask for the whole limit.

    Under an eighth of a jump, the plant could not brake in time. A start that lies further off than the
    reference is large counts as a jump by the difference, and a live target may jump by the whole job.
    """
    size, jump = task.scales.size, task.extent.jump
    jump = np.maximum(
        size if task.reference.live else jump, start_offset(task, bandwidths) - task.extent.size
    )
    return np.maximum(LINEAR_RANGE * size, jump / 8)


def default_bandwidth(task: Task) -> Array:
    """Per joint, the fastest response that the time step, known delays, action limit and noise allow."""
    fastest = STEP_SHARE / task.dt * 2.5 / (2.5 + task.sensor_delay + task.action_delay)
    candidates, scales = fastest * 0.5 ** np.arange(0, 16, 0.5), task.scales
    reach = np.linalg.norm(task.plant.gain(candidates)[:, task.tracked] * scales.authority, axis=-1)
    if not reach.any(axis=0).all():
        output = task.tracked[int(np.argmin(reach.any(axis=0)))]
        raise DesignError(
            f"No input acts on the tracked output {output}. Check B and C, or track another output."
        )
    noise = task.measurement_noise[task.tracked]
    if task.impedance is not None:
        velocity_noise = (task.measurement_noise * np.abs(task.motion_units))[task.untracked]
        noise = noise + 2 * velocity_noise / candidates[:, None]
    usable = _linear_range(task, candidates)
    if task.impedance is None:
        # Where the gain falls faster than a mass's, a saturated loop does not recover, so it gets more room.
        order = np.maximum.accumulate(np.gradient(np.log(reach + 1e-300), axis=0) / np.log(2**0.5))
        usable = np.maximum(
            usable, scales.size * LINEAR_RANGE ** np.clip(3 / np.maximum(order, 2) - 0.5, 0.1, 1)
        )
    load = np.log(np.maximum(usable, 30 * noise) / np.maximum(reach, 1e-300))
    # Where even slow motion takes more than the limit, settle for twice the least load.
    allowed = np.maximum(0, load.min(axis=0) + np.log(2))
    bandwidths = []
    for loads, most in zip(load.T, allowed, strict=True):
        index = int(np.argmax(loads <= most))
        near = [index, max(index - 1, 0)]
        bandwidths.append(np.exp(np.interp(most, loads[near], np.log(candidates[near]))))
    return np.array(bandwidths)


class Weights(NamedTuple):
    bandwidth: Array
    state: Array  # Q
    action: Array  # R


def weights_for(nominal: NominalModel, settings: Settings, damping_ratio: float = 1.0) -> Weights:
    """Weights for which each tracked output's loop gain falls to 1 near its bandwidth.

    On a free mass m they give the gains m w^2 and 2 zeta m w. A lower default `damping_ratio`
    raises the default bandwidth, so that the loop crosses over at the same frequency.
    """
    task, plant = nominal.task, nominal.plant
    bandwidth = settings.vector("bandwidth", task.joints, default_bandwidth(task) / damping_ratio)
    ratio = settings.vector("damping_ratio", task.joints, damping_ratio)
    scale = nominal.scales.authority / nominal.scales.authority.max()
    # At each joint's bandwidth, of each output.
    gains = np.linalg.norm(plant.gain(bandwidth) * scale, axis=-1)
    gain, position = gains[..., range(task.joints), task.tracked], plant.C[task.tracked]
    if task.mechanics:
        rate = (plant.C * task.motion_units[:, None])[task.untracked]
    else:
        rate = position @ (plant.A - np.eye(plant.states)) / task.dt
    Q = position.T @ diagonal(gain**-2) @ position
    Q = Q + rate.T @ diagonal(np.maximum(4 * ratio**2 - 2, 0) / (gain * bandwidth) ** 2) @ rate
    if not task.mechanics:  # a lasting mode that only the other outputs show must cost something too
        other, moved = plant.C[task.untracked], gains.max(axis=-2)[..., task.untracked]
        # One that barely moves at the bandwidth, like the far end of a chain, may move a lot more slowly.
        slow = np.linalg.norm(plant.gain(nominal.scales.pace * np.array([0.01, 0.1, 1])) * scale, axis=-1)
        ratio = (slow[:, task.untracked] / slow[:, task.tracked].max(axis=1, keepdims=True)).max(axis=0)
        usual = 1e-2 * gain.min(axis=-1, keepdims=True) * ratio
        Q = (
            Q
            + other.T
            @ diagonal(UNTRACKED / np.where(moved > 0, np.maximum(moved, usual), np.inf) ** 2)
            @ other
        )
    return Weights(bandwidth, Q, np.diag(scale**-2))


def regulator(nominal: NominalModel, Q: Array, R: Array) -> tuple[Array, Array]:
    """The cost-to-go and the gain of LQR."""
    return solve_riccati(nominal.plant.A, nominal.plant.B, Q, R, UNSTABILIZABLE, nominal.scales.states)


def assumed_noise(task: Task) -> Array:
    """The declared sensor noise, kept away from zero so that precisions are finite."""
    noise, signal = task.measurement_noise, task.scales.outputs
    exact = 1e-3 * (noise / signal).max() * signal  # a sensor without noise, beside others that have some
    return np.maximum(np.where(noise > 0, noise, exact), RESOLUTION * signal)


def explanation(nominal: NominalModel, noise: Array) -> Array:
    """The matrix from a measurement to the likeliest of the usual states that gives it.

    With every state measured, this is weighted least squares.
    """
    C = nominal.plant.C
    if nominal.task.mechanics:
        return np.linalg.inv(C)
    usual = nominal.usual_states
    return usual @ np.linalg.pinv(C @ usual / noise[..., None], rtol=1e-13) / noise[..., None, :]


def noise_model_for(
    nominal: NominalModel, settings: Settings, bandwidth: Array, disturbance: bool = False
) -> NoiseModel:
    """By default the filter is at least twice as fast as the control,
    so that a wrong model does little harm.
    """
    task, plant = nominal.task, nominal.plant
    sensory = settings.precision("sensory_precision", task.joints, np.diag(assumed_noise(task) ** -2.0))
    noise = np.diagonal(sensory, axis1=-2, axis2=-1) ** -0.5
    fastest = bandwidth.max(axis=-1)
    authority = nominal.scales.authority
    visible = np.linalg.norm(plant.gain(2 * fastest) / noise[..., None], axis=-2)
    as_large_as_noise = 1 / np.maximum(visible, 1e-12 / authority)
    # Past a million times that, the gain is 1 anyway and only the Riccati equation would suffer.
    default = np.clip(
        np.maximum(nominal.force_noise, 0.02 * authority), as_large_as_noise, 1e6 * as_large_as_noise
    )
    force = settings.vector("process_noise", task.inputs, default)
    # Without noise of their own, measured states would be predicted forever and never corrected.
    complete = (
        np.linalg.matrix_rank(unit_rows(plant.C * nominal.scales.states)[0], rtol=1e-13) == plant.states
    )
    share = 1e3 if complete and not task.measurement_noise.any() else fastest[..., None] * task.dt / 20
    explain = explanation(nominal, noise)
    spread = explain * (share * noise)[..., None, :]
    driven, leak = plant.B @ diagonal(force**2) @ plant.B.T, spread @ spread.mT
    if not task.mechanics:  # a state that the inputs barely move could be off from the start, and stay so
        shown = np.linalg.norm(
            plant.gain(fastest) * force[..., None, :] / nominal.scales.outputs[:, None], axis=(-2, -1)
        )
        stray = STRAY * shown * fastest * task.dt
        leak = leak + stray[..., None, None] ** 2 * (nominal.usual_states @ nominal.usual_states.T)
    sizes, delay = nominal.scales.states, task.sensor_delay + task.action_delay
    if not settings.flag("disturbance_state", disturbance):
        noises = driven + leak, sensory, leak, force, np.empty(0)
        return NoiseModel(plant.A, plant.B, plant.C, *noises, explain, sizes, plant.states, delay)
    n, m = plant.states, plant.inputs
    rate = settings.vector("disturbance_rate", m, bandwidth.min(axis=-1, keepdims=True) / 2)
    A = block_diag(plant.A, np.eye(m))
    A[:n, n:] = plant.B
    upper, lower = np.split(np.eye(n + m), [n], axis=1)
    process = upper @ (driven + leak) @ upper.T + lower @ diagonal((force * rate * task.dt) ** 2) @ lower.T
    noises, sizes = (
        (process, sensory, upper @ leak @ upper.T, force, rate),
        np.append(sizes, nominal.scales.actions),
    )
    return NoiseModel(A, upper @ plant.B, plant.C @ upper.T, *noises, upper @ explain, sizes, n, delay)
