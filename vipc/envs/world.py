"""What lies between a controller and a plant's physics: limits, delays, noise and imperfections."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from vipc import limits
from vipc.checks import Array, integer, number, vector
from vipc.envs import imperfections as kinds
from vipc.envs.plant_step import Faults
from vipc.errors import InputError
from vipc.models.task import Model, split_outputs

T = TypeVar("T")


class Noise:
    """Per channel, the standard deviation of white noise or a colored-noise object."""

    def __init__(self, size: int) -> None:
        self.white = np.zeros(size)
        self.colored: list[tuple[int, Any]] = []

    def add(self, name: str, value: Any, channels: Sequence[int]) -> None:
        items = list(value) if isinstance(value, list | tuple) else [value]
        if not any(hasattr(item, "stream") for item in items):
            self.white[channels] = np.hypot(
                self.white[channels], vector(name, value, len(channels), "nonnegative")
            )
            return
        if len(items) not in (1, len(channels)):
            raise InputError(f"{name} must be one value or a list of {len(channels)}, got {len(items)}.")
        for channel, item in zip(channels, items * len(channels), strict=False):
            if hasattr(item, "stream"):
                self.colored.append((channel, item))
            else:
                self.add(name, number(name, item), [channel])

    @property
    def deviation(self) -> Array:
        total = self.white.copy()
        for channel, noise in self.colored:
            total[channel] = np.hypot(total[channel], noise.deviation)
        return total


class NoiseStream:
    """Draws that do not depend on how the samples are split into blocks."""

    def __init__(self, noise: Noise, dt: float, seed: Sequence[int]) -> None:
        self._white = noise.white[:, None]
        self._generator = np.random.default_rng(seed) if noise.white.any() else None
        self._colored = [
            (channel, colored.stream(dt, np.random.default_rng([*seed, index + 1])))
            for index, (channel, colored) in enumerate(noise.colored)
        ]

    def __call__(self, count: int) -> Array:
        shape = (count, len(self._white))
        values = (
            self._generator.standard_normal(shape).T * self._white if self._generator else np.zeros(shape).T
        )
        for channel, draw in self._colored:
            values[channel] += draw(count)
        return values


class World:
    """The actuators and the sensors, and all that befalls them and the plant."""

    def __init__(
        self,
        model: Model,
        dt: float,
        action_limit: Any,
        sensor_delay: int,
        action_delay: int,
        imperfections: Any,
    ) -> None:
        self.dt, self.inputs, self.outputs = dt, model.inputs, model.outputs
        self.tracked, self.untracked = split_outputs(model)
        self.action_limit = vector("action_limit", action_limit, self.inputs, "positive", infinite=True)
        self.sensor_delay = integer("sensor_delay", sensor_delay, 0, limits.DELAY)
        self.action_delay = integer("action_delay", action_delay, 0, limits.DELAY)
        self._schedule(kinds.as_imperfections(imperfections))
        self.sensor_noise, self.force_noise = Noise(self.outputs), Noise(self.inputs)
        self.state_noise = Noise(model.states)
        self.viscous, self.coulomb = np.zeros((2, self.inputs))
        for friction in self.all(kinds.Friction):
            self.viscous += vector("viscous friction", friction.viscous, self.inputs)
            self.coulomb += vector("coulomb friction", friction.coulomb, self.inputs)
        steps = [self._on(each.sensor, each.step) for each in self.all(kinds.Quantization)]
        self.resolution = np.max([np.zeros(self.outputs), *steps], axis=0)

    def _schedule(self, imperfections: list[kinds.Imperfection]) -> None:
        self.imperfections = imperfections
        self._pushes = [
            (push, vector("a push's force", push.force, self.inputs)) for push in self.all(kinds.Push)
        ]
        self.biases = [(bias, self._on(bias.sensor, bias.size)) for bias in self.all(kinds.SensorBias)]
        self.bursts = [(burst, self._on(burst.sensor, burst.size)) for burst in self.all(kinds.NoiseBurst)]
        self.freezes = [(freeze, self._on(freeze.sensor, 1.0)) for freeze in self.all(kinds.SensorFreeze)]

    def lasting(self, end: float) -> "World":
        """A world that always had the payload at the `end` of a run, and the events that never end."""
        world = copy.copy(self)
        events = [each for each in self.all(kinds.Timed) if not isinstance(each, kinds.Payload)]
        endless = [replace(each, start=0.0) for each in events if each.start < end and each.end == np.inf]
        world._schedule([*endless, kinds.Payload(self.payload_at(end - self.dt))])
        return world

    def calm_down(self, now: float, left_out: tuple[type, ...]) -> None:
        """From now on there is no noise or rounding, nothing new begins, and the payload stays.

        The kinds of imperfection in `left_out` end at once; of friction, only the Coulomb part.
        """
        self.sensor_noise, self.force_noise, self.state_noise = (
            Noise(len(noise.white)) for noise in (self.sensor_noise, self.force_noise, self.state_noise)
        )
        self.resolution[:] = 0
        self.coulomb *= kinds.Friction not in left_out
        ended = (kinds.NoiseBurst, kinds.Payload, *left_out)
        begun = [each for each in self.all(kinds.Timed) if each.start < now and not isinstance(each, ended)]
        self._schedule([*begun, kinds.Payload(self.payload_at(now - self.dt))])

    def all(self, kind: type[T]) -> list[T]:
        return [each for each in self.imperfections if isinstance(each, kind)]

    def _on(self, sensor: str, size: Any) -> Array:
        channels = {"position": self.tracked, "velocity": self.untracked, "all": list(range(self.outputs))}[
            sensor
        ]
        values = np.zeros(self.outputs)
        values[channels] = vector(f"the size on {sensor} sensors", size, len(channels))
        return values

    @property
    def event_times(self) -> list[float]:
        """When something starts or ends, from time 0 on."""
        edges = {edge for each in self.all(kinds.Timed) for edge in (each.start, each.end)}
        return sorted((edges | {0.0}) - {np.inf})

    def payload(self, times: Array) -> Array:
        return sum((each.mass * each.active(times) for each in self.all(kinds.Payload)), np.zeros(len(times)))

    def payload_at(self, time: float) -> float:
        return self.payload(np.array([time])).item()

    def held(self, times: Array) -> Array:
        return np.any(
            [np.zeros(len(times)), *(each.active(times) for each in self.all(kinds.Collision))], axis=0
        )

    def pushes(self, times: Array) -> Array:
        return _during(self._pushes, times, self.inputs)

    @property
    def faults(self) -> Faults:
        noisy = self.sensor_noise.deviation.any() or self.force_noise.deviation.any()
        return Faults(
            disturbed=bool(noisy or self._pushes or self.biases or self.bursts),
            grips=bool(self.coulomb.any()),
            collides=bool(self.all(kinds.Collision)),
            rounds=bool(self.resolution.any()),
            freezes=bool(self.freezes),
        )

    @property
    def inputs_by_name(self) -> dict[str, int]:
        """The size of each input that a `Schedule` samples."""
        sizes = {
            "disturbance": self.inputs,
            "state_noise": len(self.state_noise.white),
            "held": 1,
            "payload": 1,
        }
        return sizes | dict.fromkeys(Schedule.SENSING, self.outputs)


class Schedule:
    """One episode's random and timed inputs. Ask for each name at successive times only."""

    SENSING = ("sensor_error", "frozen")

    def __init__(self, world: World, seed: int) -> None:
        self._world, self._seed = world, seed
        self._streams: dict[int, NoiseStream] = {}

    def _draw(self, source: int, noise: Callable[[], Noise], count: int) -> Array:
        if source not in self._streams:
            self._streams[source] = NoiseStream(noise(), self._world.dt, [self._seed, source])
        return self._streams[source](count)

    def _unit_noise(self) -> Noise:
        noise = Noise(self._world.outputs)
        noise.white[:] = 1
        return noise

    def sample(self, name: str, times: Array) -> Array:
        """The values of one input, shape (size, len(times))."""
        world, count = self._world, len(times)
        if name == "disturbance":
            return self._draw(1, lambda: world.force_noise, count) + world.pushes(times)
        if name == "sensor_error":
            error = self._draw(2, lambda: world.sensor_noise, count) + _during(
                world.biases, times, world.outputs
            )
            if world.bursts:
                error += self._draw(3, self._unit_noise, count) * _during(world.bursts, times, world.outputs)
            return error
        if name == "state_noise":
            return self._draw(4, lambda: world.state_noise, count)
        if name == "frozen":  # there is no reading to keep before the first
            return (_during(world.freezes, times, world.outputs) > 0) & (times > 0)
        if name == "held":
            return world.held(times)[None]
        return world.payload(times)[None]


def _during(items: Sequence[tuple[Any, Array]], times: Array, size: int) -> Array:
    return sum((np.outer(values, each.active(times)) for each, values in items), np.zeros((size, 1)))
