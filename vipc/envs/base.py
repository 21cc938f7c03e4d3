"""What all vipc environments share."""

import copy
import inspect
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import CloudpickleWrapper

from vipc import limits
from vipc.checks import Array, number, numbers, vector
from vipc.envs.imperfections import Payload, as_imperfections
from vipc.envs.physics import Body, Physics
from vipc.envs.plant_step import REFERENCE, PlantState, PlantStep
from vipc.envs.world import Schedule, World
from vipc.errors import InputError, unknown
from vipc.frozen import read_only, snapshot
from vipc.models.task import Model, Task, checked_state
from vipc.numerics.packing import Packed
from vipc.numerics.runner import Runner
from vipc.references import as_reference
from vipc.references.grid import next_block, sample_grid

TOLD = ("sensor_delay", "action_delay", "position_noise", "velocity_noise", "force_noise")
ESCAPE = 1e12  # times the job's size or 1, if that is more: a position this far out ends the episode
_FIXED = ("dt", "duration", "steps", "reference", "task", "initial_state", "observe_reference")
_GIVEN = ("action_limit", "payload", "imperfections", *TOLD)


@read_only(*_FIXED, *_GIVEN)
class TrackingEnv(gym.Env[Array, Array]):
    """Follow a reference with a force or torque.

    Observation: the measured positions, then the measured velocities; of a linear system, its
    outputs. With `observe_reference`, the reference's position, velocity and acceleration follow.
    Action: one force per input, clipped to `action_limit` and held for `dt` seconds.
    Reward: minus the mean absolute position error after the step.
    End: truncated after round(duration / dt) steps; terminated if the state runs away.
    Info: `time`; the true `state` and `position`; the `reference` position; the `action` applied.

    Args:
        reference: an expression such as "sin(0.3t)", a CSV file, a function or a `Reference`.
        dt, duration: seconds.
        initial_state: the true state at time 0.
        action_limit: the largest magnitude of each input.
        position_noise, velocity_noise, force_noise: per-sample standard deviations or colored
            noise, one value or one per channel. The controller is told their levels.
        sensor_delay, action_delay: samples. The controller is not told of them.
        payload: kg added from the start. The controller is not told of it.
        imperfections: objects from `vipc.envs.imperfections`, or tables with a "kind".
        nominal: what the controller is told in place of the truth.
        observe_reference: append the reference to the observation, for an agent that learns.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    FIXED: ClassVar = frozenset({*_FIXED, *_GIVEN})
    _spec: EnvSpec | None = None
    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __init__(
        self,
        model: Model,
        *,
        reference: Any = "sin(t)",
        dt: float = 0.001,
        duration: float = 30.0,
        initial_state: Any = None,
        action_limit: Any = np.inf,
        position_noise: Any = 0.0,
        velocity_noise: Any = 0.0,
        force_noise: Any = 0.0,
        sensor_delay: int = 0,
        action_delay: int = 0,
        payload: float = 0.0,
        imperfections: Any = (),
        nominal: Mapping[str, Any] | None = None,
        observe_reference: bool = False,
        render_mode: str | None = None,
        **unexpected: Any,
    ) -> None:
        """`model` is the nominal one; subclasses take their own keys out of `nominal` first."""
        for name in unexpected:
            raise unknown("environment argument", name, self.arguments())
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render_mode", render_mode, self.metadata["render_modes"])
        if not isinstance(observe_reference, bool | np.bool_):
            raise InputError(f"observe_reference must be true or false, got {observe_reference!r}.")
        self.render_mode, self.observe_reference = render_mode, observe_reference
        self.dt, self.duration = number("dt", dt, "positive"), number("duration", duration, "positive")
        if not 0.5 < self.duration / self.dt <= limits.STEPS:
            raise InputError(
                f"duration={duration:g} over dt={dt:g} must give 1 to {limits.STEPS:,} steps. Change either."
            )
        self.steps = round(self.duration / self.dt)
        self.metadata = self.metadata | {"render_fps": 1 / self.dt}
        self.reference = as_reference(reference, model.joints).sampled_every(self.dt, self.duration)
        if self.reference.end < self.duration - self.dt * 1.001:
            raise InputError(
                f"The reference {self.reference} ends at {self.reference.end:g} s, "
                f"before duration={duration:g}. Set duration to {self.reference.end:g} or less, "
                "record for longer, or name the unit of its time."
            )
        self.initial_state = checked_state(
            np.zeros(model.states) if initial_state is None else initial_state, model
        )
        loads = [Payload(payload)] if number("payload", payload, "nonnegative") else []
        self.world = world = World(
            model,
            self.dt,
            action_limit,
            sensor_delay,
            action_delay,
            [*as_imperfections(imperfections), *loads],
        )
        world.sensor_noise.add("position_noise", position_noise, world.tracked)
        world.sensor_noise.add("velocity_noise", velocity_noise, world.untracked)
        world.force_noise.add("force_noise", force_noise, list(range(model.inputs)))
        self._add_noise()
        self.action_limit, self.payload, self.imperfections = world.action_limit, payload, imperfections
        self.position_noise, self.velocity_noise, self.force_noise = (
            position_noise,
            velocity_noise,
            force_noise,
        )
        self.sensor_delay, self.action_delay = world.sensor_delay, world.action_delay
        told: dict[str, Any] = {
            "position_noise": world.sensor_noise.deviation[world.tracked],
            "velocity_noise": world.sensor_noise.deviation[world.untracked],
            "force_noise": world.force_noise.deviation,
        }
        told |= split_nominal(nominal, ())[1]
        self.task = Task(
            model,
            self.reference,
            self.dt,
            world.action_limit,
            initial_state=self.initial_state,
            duration=self.duration,
            **told,
        )
        size = model.outputs + 3 * model.joints * bool(observe_reference)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gym.spaces.Box(-world.action_limit, world.action_limit, dtype=np.float64)
        self._action_shape, self._action = (model.inputs,), np.zeros(model.inputs)
        self._runner: Any = None
        self._schedule: Schedule | None = None
        self._slower: dict[int, Self] = {}
        self._step = self._filled = 0

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        env = super().__new__(cls)
        env._made_with = snapshot((positional, keywords))
        return env

    def changed(self, **keywords: Any) -> Self:
        """A new environment with these arguments in place of the ones that this was made with."""
        return type(self)(*self._made_with[0], **self._made_with[1] | keywords)

    def with_longer_steps(self, factor: int) -> Self:
        """What a controller faces when a wrapper holds each action for so many steps."""
        if factor not in self._slower:

            def delays(source: Any) -> dict[str, int]:
                return {name: math.ceil(getattr(source, name) / factor) for name in TOLD[:2]}

            nominal = dict(self._made_with[1].get("nominal") or {}) | delays(self.task)
            self._slower[factor] = self.changed(dt=factor * self.dt, nominal=nominal, **delays(self.world))
        return self._slower[factor]

    def task_to_send(self, factor: int = 1) -> CloudpickleWrapper:
        """For a vector environment's worker, whose plain pickle cannot hold a lambda."""
        return CloudpickleWrapper((self.with_longer_steps(factor) if factor > 1 else self).task)  # type: ignore[arg-type]

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        """Wrappers such as TimeAwareObservation look here for the length of an episode."""
        self._spec = spec and replace(spec, max_episode_steps=self.steps)

    @classmethod
    def arguments(cls) -> dict[str, Any]:
        """The keyword arguments and their defaults."""
        found: dict[str, Any] = {}
        for parent in cls.__mro__[: cls.__mro__.index(TrackingEnv) + 1]:
            for name, each in inspect.signature(parent.__init__).parameters.items():  # type: ignore[misc]
                inherited = parent is not cls and each.kind is not each.KEYWORD_ONLY
                if name != "self" and each.kind is not each.VAR_KEYWORD and not inherited:
                    found.setdefault(name, None if each.default is each.empty else each.default)
        return found

    def _add_noise(self) -> None:
        """A subclass's chance to add noise to `self.world` before the controller is told the levels."""

    @abstractmethod
    def true_model(self, payload: float) -> Model:
        """The plant as it is with this payload in kg and `self.world.viscous`. For analysis,
        never for control.
        """

    @property
    def is_compiled(self) -> bool:
        """Whether its step calls no Python."""
        return all(function.inlined for function in self.parameters.outside)

    def compiled(self) -> Self:
        """The same environment, on physics that runs in lanes."""
        return self

    def _simulate_with(self, physics: Physics, start: Array) -> None:
        """A subclass calls this last, with its physics and the state that this starts from."""
        task, world, output = self.task, self.world, physics.output(start)
        self.initial_position = output[task.tracked]
        self._plant_step = PlantStep(
            physics,
            world.faults,
            tuple(task.tracked),
            bool(self.observe_reference),
            world.action_limit,
            world.coulomb,
            world.resolution,
            farthest=ESCAPE * np.maximum(task.extent.size, np.abs(self.initial_position)).clip(1),
        )
        waiting = np.zeros((world.action_delay, task.inputs)), np.tile(output, (world.sensor_delay, 1))
        self._start = Packed(PlantState(Body(start, np.zeros(task.inputs)), *waiting, output))
        self.parameters, self.state = Packed(self._plant_step, fixed=True), copy.deepcopy(self._start)
        for function in self.parameters.outside:
            function.update()
        sizes = world.inputs_by_name | dict.fromkeys(REFERENCE, task.joints)
        self.input_shapes = {name: (size,) for name, size in sizes.items()}

    @property
    def true_state(self) -> Array:
        return self.state.values[: len(self.initial_state)].copy()

    @property
    def measurement(self) -> Array:
        """A view of the last one, which the state ends with. It starts with the true one."""
        return self.state.values[-self.task.outputs :]

    def _show(self) -> None:
        """Bring a window up to date."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if options:
            raise InputError(f"reset takes no options, got {options!r}. Pass arguments to gymnasium.make.")
        super().reset(seed=seed)
        self.noise_seed = int(self.np_random.integers(2**63))
        self._schedule = Schedule(self.world, self.noise_seed)
        self._step = self._filled = 0
        for function in self.parameters.outside:
            function.update(thoroughly=True)
            self._runner = None
        self.state.values[:] = self._start.values
        if any(faults := self._plant_step.faults):
            needed = {"sensor_error": faults.disturbed, "frozen": faults.freezes}
            given = {name: self._schedule.sample(name, np.zeros(1))[:, 0] for name in needed if needed[name]}
            first = self.measurement
            first[:] = self._plant_step.sense(first, first, SimpleNamespace(**given))
        if self.render_mode == "human":
            self._show()
        shown = self.reference.sample(np.zeros(1))[:, 0] * np.ones(self.task.joints)
        info = {
            "time": 0.0,
            "state": self.true_state,
            "position": self.initial_position.copy(),
            "reference": shown[0].copy(),
            "action": np.zeros(self.task.inputs),
        }
        return np.concatenate([self.measurement, *shown[: 3 * self.observe_reference]]), info

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._step == self._filled:
            self._prepare()
        self._action[...] = (
            action if getattr(action, "shape", 0) == self._action_shape else self._checked(action)
        )
        runner = self._runner
        if runner.watches:
            runner = self._runner = runner.watched()
        if not runner.tick():
            self._checked(action)
        self._step = step = self._step + 1
        if self.render_mode == "human":
            self._show()
        values = runner.outputs.copy()
        observation, state, position, reference, applied = self._places
        info = {
            "time": step * self.dt,
            "state": values[state],
            "position": values[position],
            "reference": values[reference],
            "action": values[applied],
        }
        return values[observation], values.item(-1), values.item(-2) != 0, step >= self.steps, info

    @property
    def time(self) -> float:
        return self._step * self.dt

    def run_without_end(self) -> None:
        """Never truncate, and draw nothing. This is for a copy that goes on after an episode."""
        vars(self)["steps"], self._filled, self.render_mode = 10 * limits.STEPS, self._step, None

    def calm_down(self, left_out: tuple[type, ...]) -> None:
        """See `World.calm_down`."""
        self.world.calm_down(self.time, left_out)
        self._schedule, self._filled = Schedule(self.world, 0), self._step
        self.parameters, self._runner = (
            Packed(self._plant_step, fixed=True),
            None,
        )  # it holds the world's arrays

    def skip(self, count: int) -> None:
        """Count steps that compiled code ran."""
        self._filled = self._step = self._step + count

    def inputs(self, names: Iterable[str], count: int) -> dict[str, Array]:
        """Those of `names` that are the plant's, for the steps to come.

        Sensors and the reference belong to a step's end. Noise goes on from the last that was drawn.
        """
        if self._schedule is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        first, found = self._step, {}
        self.reference.check_reachable()
        if drawn := self.world.inputs_by_name.keys() & names:
            times = np.arange(first, first + count + 1) * self.dt
            found = {
                n: self._schedule.sample(n, times[1:] if n in Schedule.SENSING else times[:-1]).T
                for n in drawn
            }
        if REFERENCE[0] in names:
            found |= zip(REFERENCE, sample_grid(self.reference, self.dt, first + 1, count).mT, strict=True)
        return found

    def _prepare(self) -> None:
        if self._runner is None:
            shapes = self.input_shapes | {"action": self._action_shape}
            self._runner = Runner(PlantStep.gym_step, self.parameters, self.state, shapes)
            self._places = list(self._runner.program.outputs.values())[:5]
            self._places[1] = slice(self._places[1].start, self._places[1].start + len(self.initial_state))
        count = next_block(self._step, self.reference)
        count = min(count, self.steps - self._step) if self._step < self.steps else count
        self._runner.feed(self.inputs(self._runner.inputs, count) | {"action": self._action})
        self._filled = self._step + count

    def _checked(self, action: Any) -> Array:
        """The action as a vector, or the error that says what is wrong with it."""
        values = numbers("action", action)
        if values.size != self.task.inputs:
            raise InputError(
                f"action must have shape {self._action_shape}, one value per input, got {values.shape}."
            )
        return vector("action", values.ravel(), self.task.inputs)


def split_nominal(
    nominal: Mapping[str, Any] | None, own: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of `nominal` that describe the model, and those that every environment takes."""
    if not isinstance(nominal, Mapping | None):
        raise InputError(f'nominal must be a table such as {{"sensor_delay": 2}}, got {nominal!r}.')
    given = dict(nominal or {})
    for name in given.keys() - {*own, *TOLD}:
        raise unknown("key of nominal", name, [*own, *TOLD])
    return {name: given.pop(name) for name in own if name in given}, given
