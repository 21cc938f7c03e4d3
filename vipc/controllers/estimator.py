"""The noise that model-based controllers assume, and the steady Kalman filter that follows from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.controllers.frame import Frame
from vipc.controllers.settings import Setting, Settings
from vipc.models.task import Task
from vipc.numerics.matrices import invert_semidefinite, solve_semidefinite, unit_rows
from vipc.numerics.riccati import solve_riccati
from vipc.numerics.signals import Signal, diagonal, symbol
from vipc.numerics.system import System

SETTINGS = {
    "process_noise": Setting(
        "assumed deviation of the action's effect per sample; higher trusts the sensors", (1e-4, 30)
    ),
    "sensory_precision": Setting("1 / variance of each measurement", None),
    "disturbance_state": Setting("estimate and cancel a slowly changing force", structural=True),
    "disturbance_rate": Setting("rad/s at which that estimate follows", (1e-3, 10)),
}

UNDETECTABLE = (
    "This plant cannot be stabilized: the sensors do not reveal one of its modes that does not decay (with "
    "disturbance_state, a constant force counts as one). Check A and C, or measure more."
)
STRAY = 0.1  # noise on every state, as a share of what the noise on the inputs does to the outputs
RESOLUTION = 1e-7  # the least noise that is assumed of a sensor, as a share of its signal


def assumed_noise(task: Task) -> Array:
    """The declared sensor noise, kept away from zero so that precisions are finite."""
    noise, signal = task.measurement_noise, task.scales.outputs
    exact = 1e-3 * (noise / signal).max() * signal  # a sensor without noise, beside others that have some
    return np.maximum(np.where(noise > 0, noise, exact), RESOLUTION * signal)


def explanation(frame: Frame, noise: Array) -> Array:
    """The matrix from a measurement to the likeliest of the usual states that gives it.

    With every state measured, this is weighted least squares.
    """
    C = frame.plant.C
    if frame.task.mechanics:
        return np.linalg.inv(C)
    usual = frame.usual_states
    return usual @ np.linalg.pinv(C @ usual / noise[..., None], rtol=1e-13) / noise[..., None, :]


@dataclass
class Estimator:
    """x+ = A x + B u + w, y = C x + z. With a disturbance, it follows the plant's states in x."""

    frame: Frame
    A: Array
    B: Array
    C: Array
    process: Array  # covariance of w
    sensory: Array  # precision of z
    leak: Array  # the part of `process` that does not enter through the inputs
    force: Array  # the deviation of the part that does
    rate: Array  # of the disturbance; empty without one
    first_belief: Array  # the matrix that gives it from the first measurement

    @cached_property
    def prior_covariance(self) -> Array:
        """Of the prediction, in steady state."""
        scales, noise = self.frame.scales, invert_semidefinite(self.sensory)
        sizes = np.concatenate([scales.states, scales.actions])[: len(self.A)]
        return solve_riccati(self.A.T, self.C.T, self.process, noise, UNDETECTABLE, 1 / sizes)[0]

    @property
    def gain(self) -> Array:
        """The filter gain, which corrects the present state. (The predictor gain is A times it.)"""
        return self.correction(self.prior_covariance)[0]

    def correction(self, prior: Array) -> tuple[Array, Array]:
        """The filter gain for a prior of this covariance, and the covariance that is left."""
        seen, noise = self.C @ prior, invert_semidefinite(self.sensory)
        gain = solve_semidefinite(seen @ self.C.T + noise, seen).mT
        kept = np.eye(len(self.A)) - gain @ self.C
        return gain, kept @ prior @ kept.mT + gain @ noise @ gain.mT

    def past_action(self, lag: int) -> Signal:
        return symbol("action", self.B.shape[1], lag)

    @property
    def delay(self) -> int:
        return self.frame.task.sensor_delay + self.frame.task.action_delay

    def prior(self, system: System, measurement: Signal) -> Signal:
        """Define "prior": the state predicted from the last "belief" and the action that was really
        applied.
        """
        drift = system.past("drift", self.first_belief @ measurement)
        return system.define("prior", drift + self.B @ self.past_action(1 + self.delay))

    def keep(self, system: System, belief: Signal) -> Signal:
        """Define "belief" and what the next prior needs."""
        belief = system.define("belief", belief)
        system.define("drift", self.A @ belief)
        return belief

    def ahead(self, belief: Signal) -> tuple[Signal, Signal]:
        """The state and the disturbance at the time when the present action starts to act."""
        n, power, driven = self.frame.plant.states, np.eye(len(self.A)), Signal(len(self.A))
        for lag in range(1, self.delay + 1):
            driven.terms |= (power @ self.B @ self.past_action(lag)).terms
            power = self.A @ power
        belief = power @ belief + driven
        return belief[:n], belief[n:] if len(self.A) > n else Signal(self.B.shape[1])


def estimator_for(frame: Frame, settings: Settings, bandwidth: Array, disturbance: bool = False) -> Estimator:
    """By default the filter is at least twice as fast as the control,
    so that a wrong model does little harm.
    """
    task, plant = frame.task, frame.plant
    sensory = settings.precision("sensory_precision", task.joints, np.diag(assumed_noise(task) ** -2.0))
    noise = np.diagonal(sensory, axis1=-2, axis2=-1) ** -0.5
    fastest = bandwidth.max(axis=-1)
    authority = frame.scales.authority
    visible = np.linalg.norm(plant.gain(2 * fastest) / noise[..., None], axis=-2)
    as_large_as_noise = 1 / np.maximum(visible, 1e-12 / authority)
    # Past a million times that, the gain is 1 anyway and only the Riccati equation would suffer.
    default = np.clip(
        np.maximum(frame.force_noise, 0.02 * authority), as_large_as_noise, 1e6 * as_large_as_noise
    )
    force = settings.vector("process_noise", task.inputs, default)
    # Without noise of their own, measured states would be predicted forever and never corrected.
    complete = np.linalg.matrix_rank(unit_rows(plant.C * frame.scales.states)[0], rtol=1e-13) == plant.states
    share = 1e3 if complete and not task.measurement_noise.any() else fastest[..., None] * task.dt / 20
    explain = explanation(frame, noise)
    spread = explain * (share * noise)[..., None, :]
    driven, leak = plant.B @ diagonal(force**2) @ plant.B.T, spread @ spread.mT
    if not task.mechanics:  # a state that the inputs barely move could be off from the start, and stay so
        shown = np.linalg.norm(
            plant.gain(fastest) * force[..., None, :] / frame.scales.outputs[:, None], axis=(-2, -1)
        )
        stray = STRAY * shown * fastest * task.dt
        leak = leak + stray[..., None, None] ** 2 * (frame.usual_states @ frame.usual_states.T)
    if not settings.flag("disturbance_state", disturbance):
        return Estimator(
            frame, plant.A, plant.B, plant.C, driven + leak, sensory, leak, force, np.empty(0), explain
        )
    n, m = plant.states, plant.inputs
    rate = settings.vector("disturbance_rate", m, bandwidth.min(axis=-1, keepdims=True) / 2)
    A = block_diag(plant.A, np.eye(m))
    A[:n, n:] = plant.B
    upper, lower = np.split(np.eye(n + m), [n], axis=1)
    process = upper @ (driven + leak) @ upper.T + lower @ diagonal((force * rate * task.dt) ** 2) @ lower.T
    return Estimator(
        frame,
        A,
        upper @ plant.B,
        plant.C @ upper.T,
        process,
        sensory,
        upper @ leak @ upper.T,
        force,
        rate,
        upper @ explain,
    )
