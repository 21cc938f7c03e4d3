"""What a controller knows ahead of time: the reference, and the states and actions that follow it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from vipc.checks import Array, vector
from vipc.controllers.defaults import default_bandwidth
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import Settings
from vipc.errors import InputError
from vipc.models.mechanical import MechanicalModel
from vipc.models.targets import Targets
from vipc.numerics.packing import places
from vipc.references.grid import sample_grid, sample_waves

DERIVATIVES = ("reference", "reference_velocity", "reference_acceleration")
SIGNALS = (*DERIVATIVES, "target", "next_target", "feedforward", "holding")

Motion = tuple[Array, Array, Array]  # position, velocity and acceleration


class Lookahead:
    """Samples these inputs of a controller's step:

    - "reference", "reference_velocity", "reference_acceleration": at the present time;
    - "target", "next_target": the state on the reference when this action starts and ends to act;
    - "feedforward": the action between those two, as a force or an acceleration;
    - "holding": its part that keeps the reference's velocity; all of it where the two cannot be split.

    `function` is a user's own feedforward force, as a function of time.
    """

    def __init__(self, nominal: NominalModel, function: Callable[[float], Any] | None = None) -> None:
        self.nominal, self.task, self.function = nominal, nominal.task, function
        task, plant, model = self.task, nominal.plant, self.task.model
        second_order = task.impedance is not None
        fastest = 0.0 if second_order else default_bandwidth(task).max() / 3
        self.targets = Targets(plant, nominal.scales, second_order, fastest)
        self.targets.check(task.reference)
        self._amplitudes: dict[tuple[str, ...], Array] = {}  # by the signals that they are of
        self._nonlinear = model if isinstance(model, MechanicalModel) and not model.is_linear else None
        self.sizes = dict(
            zip(SIGNALS, [plant.joints] * 3 + [plant.states] * 2 + [plant.inputs] * 2, strict=True)
        )

    def sample(self, names: Collection[str], first: int, count: int) -> dict[str, Array]:
        """At least these signals, with one row per sample. One column may stand for all joints."""
        source = self._from_waves if names and self.task.reference.waves else self._from_samples
        found = source(tuple(names), first, count)
        if "feedforward" in names:
            acting = first + self.task.action_delay
            found["feedforward"] = self._feedforward(found["feedforward"].T, acting, count).T
        return found

    def _from_waves(self, names: tuple[str, ...], first: int, count: int) -> dict[str, Array]:
        """Each signal is linear in the reference, so it is a sum of the same sinusoids."""
        assert self.task.reference.waves is not None
        frequencies, amplitudes = self.task.reference.waves
        if names not in self._amplitudes:
            gains = [
                np.vstack([each[name] for name in names]) for each in map(self.gains, frequencies.tolist())
            ]
            self._amplitudes[names] = np.einsum("fsj,fj->sf", gains, amplitudes * np.ones(self.task.joints))
        values = sample_waves(frequencies, self._amplitudes[names], self.task.dt, first, count)
        rows = places({name: self.sizes[name] for name in names})
        return {name: values[rows[name]].T for name in names}

    def _from_samples(self, names: Collection[str], first: int, count: int) -> dict[str, Array]:
        task, states = self.task, self.nominal.plant.states
        found: dict[str, Array] = {}
        if set(DERIVATIVES) & set(names):
            found |= zip(DERIVATIVES, sample_grid(task.reference, task.dt, first, count).mT, strict=True)
        if "holding" in names and self.targets.truncated:
            found["holding"] = self._from_samples(["feedforward"], first, count)["feedforward"]
        elif "holding" in names:
            motion = sample_grid(task.reference, task.dt, first, count)[:2] * np.ones((task.joints, 1))
            found["holding"] = (self.targets.series[:2, states:] @ motion).sum(axis=0).T
        if {"target", "next_target", "feedforward"} & set(names):
            first += task.action_delay
            targets = self.targets.along(task.reference, first, count + 1)
            found |= {"target": targets[:states, :-1].T, "next_target": targets[:states, 1:].T}
            found["feedforward"] = targets[states:, :-1].T
        return found

    def during(self, motion: Motion, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        """The signals of one step, and the measurement, where plant and reference both make this motion."""
        task, plant, (q, v, a) = self.task, self.nominal.plant, motion
        series, n = self.targets.series, plant.states
        window = max((shape[0] for shape in shapes.values() if shape[1:]), default=1)
        t = np.append(-task.sensor_delay, task.action_delay + np.arange(window + 1))[:, None] * task.dt
        holding = (q + t * v + t**2 / 2 * a) @ series[0].T + (v + t * a) @ series[1].T
        target = holding + series[2] @ a
        found = {name: value[None] for name, value in zip(DERIVATIVES, motion, strict=True)}
        found |= {
            "target": target[1:-1, :n],
            "next_target": target[2:, :n],
            "measurement": target[:1, :n] @ plant.C.T,
        }
        found |= {"feedforward": target[1:-1, n:], "holding": holding[1:-1, n:]}
        return {name: found[name] if shape[1:] else found[name][0] for name, shape in shapes.items()}

    def _feedforward(self, linear: Array, first: int, count: int) -> Array:
        task, model = self.task, self._nonlinear
        if self.function is None and (model is None or self.nominal.accelerations):
            return linear
        times = (np.arange(first, first + count) + 0.5) * task.dt
        motion = task.reference.sample(times) * np.ones(task.joints)
        if self.function is None:
            assert model is not None
            return model.inverse_dynamics(*motion).T
        forces = [
            vector(f"feedforward({time:g})", self.function(time), task.inputs) for time in times.tolist()
        ]
        if self.nominal.accelerations:
            assert task.mechanics is not None
            forces = list(map(task.mechanics.forward_dynamics, motion[0], motion[1], forces))
        return np.transpose(forces)

    def gains(self, frequency: float) -> dict[str, Array]:
        """Each input per unit of a small sinusoid in the reference."""
        task, states = self.task, self.nominal.plant.states
        shift = np.exp(1j * frequency * task.dt)
        targets = self.targets.gain(frequency) * shift**task.action_delay
        gains = {
            name: (1j * frequency) ** order * np.eye(task.joints) for order, name in enumerate(DERIVATIVES)
        }
        position, velocity = self.targets.series[:2, states:]
        gains["holding"] = (
            targets[states:] if self.targets.truncated else position + 1j * frequency * velocity
        )
        return gains | {
            "target": targets[:states],
            "next_target": targets[:states] * shift,
            "feedforward": targets[states:],
        }


def holds(lookahead: Lookahead, settings: Settings, gain: Callable[[], Array]) -> Any:
    """Without feedforward, the action prior is zero, as in the paper,
    unless that would cost 0.2% of the reference.
    """
    nominal = lookahead.nominal
    if nominal.accelerations:  # zero acceleration holds already
        return False
    if "hold" in settings.given:
        return settings.flag("hold", False)
    plant, scales = nominal.plant, nominal.scales
    motion = np.array([scales.size, nominal.task.extent.speed])
    forces = lookahead.targets.series[:2, plant.states :] * motion[:, None]
    yielding = plant.C[plant.tracked] @ np.linalg.solve(
        (1 + 1e-12) * np.eye(plant.states) - plant.A + plant.B @ gain(), plant.B
    )
    errors = np.abs(yielding[..., None, :, :] @ forces).sum(axis=(-3, -1)) / scales.size
    return errors.max(axis=-1, keepdims=True) > 0.002


def feedforward_option(value: Any) -> tuple[bool, Callable[[float], Any] | None]:
    """Whether there is a feedforward, and the user's function for it, if any."""
    if not callable(value) and not isinstance(value, bool | np.bool_):
        raise InputError(f"feedforward must be true, false or a function of time, got {value!r}.")
    return bool(value), value if callable(value) else None
