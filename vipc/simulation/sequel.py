"""Let a run go on past its end, on copies, so that the user's environment and controller stay as they are."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from enum import Flag, auto
from functools import cached_property, partial
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from vipc.checks import Array
from vipc.controllers.controller import Controller
from vipc.controllers.translated import untranslated
from vipc.envs import imperfections
from vipc.references.eased import Eased
from vipc.references.grid import sample_grid
from vipc.simulation.driver import Outcome, bare_plant, run_compiled, run_in_python
from vipc.simulation.loops import tracking_env
from vipc.simulation.stretch import Samples
from vipc.wrappers.stack import PASSIVE, wrappers_of

T = TypeVar("T")

SHORTEST, LONGEST = 1024, 2**18  # samples that a sequel takes a run's length to be, at the least and the most


class Calm(Flag):
    """What a sequel leaves out. None has noise, rounding, or events that had not begun."""

    QUIET = 0
    SMOOTH = auto()  # Coulomb friction, which would absorb a probe
    IDLE = auto()  # the job: the reference eases back to where it is measured from, and pushes end

    @property
    def left_out(self) -> tuple[type, ...]:
        opening_the_loop = (imperfections.Collision, imperfections.SensorFreeze) * bool(self)
        friction, pushes = (imperfections.Friction,), (imperfections.Push,)
        return opening_the_loop + friction * (Calm.SMOOTH in self) + pushes * (Calm.IDLE in self)


class RanAwayError(Exception):
    """The state or the action left the range of numbers or of the simulator."""


class CannotGoOnError(Exception):
    """A user's reference, wrapper or controller cannot be copied, or does not work past the run's end."""


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CannotGoOnError from error


class Sequel:
    """A copy of a loop, which can be advanced. One of its steps is `repeat` of the plant's."""

    def __init__(
        self, env: Any, controller: Any, observation: Array, info: dict[str, Any], repeat: int
    ) -> None:
        self.repeat = repeat
        self.env, self.controller, self.observation, self.info = env, controller, observation, info

    @property
    def is_idle(self) -> bool:
        """Whether the job was given up, and the controller knows it. It may hold a reference of its own."""
        inner = self.env.unwrapped
        told = inner.task.reference
        return isinstance(told, Eased) and (told.was_read or inner.observe_reference)

    @property
    def _is_compiled(self) -> bool:
        return type(self.controller) is Controller and bare_plant(self.env) is not None

    def advance(self, count: int, nudge: Array | None = None) -> Samples:
        """`nudge` has a row for each sample. It joins the action at the plant, beneath any wrapper."""
        inner = self.env.unwrapped
        joints = inner.task.joints
        rows = np.empty((count, joints + inner.task.inputs))
        with _users_code(), np.errstate(all="ignore"):
            if self._is_compiled:
                references = sample_grid(inner.reference, inner.dt, round(inner.time / inner.dt), count, 1)[
                    0
                ].T * np.ones(joints)
                done = run_compiled(inner, self.controller, rows, nudge)
                outcome = Outcome(done, done < count, self.observation, self.info)  # it needs neither
            else:
                references = np.empty((count, joints))
                if nudge is not None:
                    step, added = inner.step, iter(nudge.repeat(self.repeat, axis=0))
                    vars(inner)["step"] = lambda action: step(np.ravel(action) + next(added, 0.0))
                outcome = run_in_python(
                    self.env, self.controller, self.observation, self.info, rows, references
                )
                if nudge is not None:
                    del vars(inner)["step"]
        if outcome.failed:
            raise RanAwayError
        if outcome.samples < count:  # a wrapper ends the episode
            raise CannotGoOnError
        self.observation, self.info = outcome.observation, outcome.info
        return Samples(rows[:, :joints], references, rows[:, joints:])

    def advance_nudged(self, count: int, nudge: Array) -> Samples:
        nudged = self.advance(len(nudge), nudge)
        return nudged.followed_by(self.advance(count - len(nudge))) if count > len(nudge) else nudged

    def close(self) -> None:
        self.env.unwrapped.close()


class Ending:
    """A loop as a run left it, from which sequels start. It holds until either part is used again.

    Args:
        steps: how long the run was.
        seed: that it had.
        reached: whether the two stand at its end. If not, the first sequel takes copies there.
    """

    def __init__(self, loop: Sequel, steps: int, seed: int | None, reached: bool = True) -> None:
        self._loop = loop
        self._seed, self._reached, self._borrowed = seed or 0, reached, False
        self.env, self.steps = tracking_env(loop.env), steps
        self.span = min(max(steps, SHORTEST), LONGEST)

    def at(self, steps: int) -> "Ending":
        """The same run, had it ended earlier."""
        if steps == self.steps:
            return self
        earlier = Ending(self._loop, steps, self._seed, reached=False)
        earlier.span, earlier.replays = self.span, self.replays
        self._borrowed |= self.replays
        return earlier

    @cached_property
    def replays(self) -> bool:
        """Whether a sequel must repeat the run with the user's own controller, as copies share its state."""
        controller, observation = self._loop.controller, self._loop.observation
        if type(untranslated(controller)) is Controller:
            return False
        try:
            with _users_code():
                copies = [copy.deepcopy(controller) for _ in range(2)]
                shown = [np.asarray(observation) * factor for factor in (1, 1.001, 0.999)]
                first, second = ([np.array(each(value.copy())) for value in shown] for each in copies)
                return not np.array_equal(first, second)
        except CannotGoOnError:
            return True

    def tried(self, experiment: Callable[[Calm], T], calm: Calm) -> T | None:
        """The outcome of an experiment on sequels, or None if users' code allows none."""
        for replays, level in dict.fromkeys(
            [(self.replays, calm), (self.replays, calm | Calm.IDLE), (True, calm)]
        ):
            self.replays = replays
            try:
                return experiment(level)
            except CannotGoOnError:
                continue
        return None

    def sequel(self, calm: Calm) -> Sequel:
        if not self._reached and not self.replays:
            with closing(self._copy(self._loop)) as loop:
                self._replay(loop)
            self._loop, self._reached = loop, True
        now, reference = self.steps * self.env.dt, self.env.reference
        eased = Eased(reference, self.env.task.origin, now, self.span / 2 * self.env.dt)
        sequel = self._copy(self._loop, eased if Calm.IDLE in calm else None)
        if self.replays:
            self._replay(sequel)
        sequel.env.unwrapped.calm_down(calm.left_out)
        return sequel

    def sequels(self, calm: Calm, lead: int) -> Callable[[], Sequel]:
        """A source of equal sequels that are `lead` samples in. Copies need to take those only once."""

        def led() -> Sequel:
            sequel = self.sequel(calm)
            sequel.advance(lead)
            return sequel

        if not lead:
            return partial(self.sequel, calm)
        if self.replays:
            return led
        with closing(led()) as first:
            return partial(self._copy, first)

    def restore(self) -> None:
        """Leave a controller that sequels had to borrow as the run left it."""
        if self._borrowed:
            with suppress(CannotGoOnError, RanAwayError), closing(self._copy(self._loop)) as sequel:
                self._replay(sequel)
        self._borrowed = False

    def _replay(self, sequel: Sequel) -> None:
        self._borrowed |= self.replays
        with _users_code():
            sequel.observation, sequel.info = sequel.env.reset(seed=self._seed)
            sequel.controller.reset()
        for first in range(0, self.steps, LONGEST):
            sequel.advance(min(LONGEST, self.steps - first))

    def _copy(self, loop: Sequel, reference: Eased | None = None) -> Sequel:
        """Whoever holds the loop's reference gets `reference` instead, if one is given."""
        inner = loop.env.unwrapped
        told = getattr(getattr(loop.controller, "task", None), "reference", inner.reference)
        copies: dict[int, Any] = {id(each): reference or each for each in (inner.reference, told)}
        with _users_code():
            env = copy.deepcopy(inner, copies)
            env.run_without_end()
            if reference:  # the environment gets its own, so that it shows whether the controller reads it
                vars(env)["reference"] = copy.copy(reference)
            for wrapper in reversed(wrappers_of(loop.env)):
                if type(wrapper) in (*PASSIVE, gym.wrappers.Autoreset):
                    copies[id(wrapper)] = env
                else:
                    outer = copy.copy(wrapper) if self.replays else copy.deepcopy(wrapper, copies)
                    outer.env, env = env, outer
            controller = loop.controller if self.replays else copy.deepcopy(loop.controller, copies)
            observation, info = copy.deepcopy(loop.observation), dict(loop.info)
        for each in copies.values():
            if isinstance(each, Controller):
                each.forget_preview()
        return Sequel(env, controller, observation, info, loop.repeat)
