"""Effort: how far the action departs from what the true plant needs, once a start-up or a step has passed."""

from itertools import pairwise
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.lookahead import Lookahead
from vipc.controllers.nominal import NominalModel
from vipc.envs.base import TrackingEnv
from vipc.envs.world import World
from vipc.errors import DesignError
from vipc.models.task import Task
from vipc.references.grid import LONG_BLOCK, sample_grid
from vipc.simulation.loops import tracking_env
from vipc.simulation.run import Run

SHARE_OF_NEED = 0.2
SHARE_OF_LIMIT = 0.01
SMALLEST_STEP = 0.01  # of the job's size


class Need:
    """Samples the needed action block by block, and keeps the sums that set the allowed excess."""

    def __init__(self, env: TrackingEnv, world: World | None = None) -> None:
        self._env, self._world = env, world or env.world
        self._lookaheads: dict[float, Lookahead] = {}
        self._squares, self.count = np.zeros(env.task.inputs), 0
        self.reachable = True

    def sample(self, first: int, counted: Array) -> Array:
        """Shape (inputs, samples). Pass only scored samples; `counted` marks those that effort is over."""
        env, world, count = self._env, self._world, len(counted)
        first += world.action_delay
        times = np.arange(first, first + count) * env.dt
        payloads, need = world.payload(times), np.zeros((env.task.inputs, count))
        for payload in np.unique(payloads).tolist():
            try:
                loaded = self._lookahead(payload).sample(["feedforward"], first, count)["feedforward"]
                need += loaded.T * (payloads == payload)
            except DesignError:  # no input makes the true plant follow
                self.reachable = False
        if world.coulomb.any():
            need += world.coulomb[:, None] * np.sign(env.reference(times + env.dt / 2, 1).T)
        need -= world.pushes(times)
        self._squares += np.square(need) @ counted
        self.count += int(counted.sum())
        self.reachable &= bool(
            (np.abs(need).max(axis=1) <= world.action_limit).all() and not world.held(times).any()
        )
        return need

    def _lookahead(self, payload: float) -> Lookahead:
        if payload not in self._lookaheads:
            env = self._env
            truth = Task(
                env.true_model(payload), env.reference, env.dt, env.world.action_limit, duration=env.duration
            )
            self._lookaheads[payload] = Lookahead(NominalModel(truth))
        return self._lookaheads[payload]

    def effort(self, squares: Array) -> Any:
        """From each input's sum of the squared excess, on the last axis. 0 where only the limit holds."""
        count = max(self.count, 1)
        fair = np.maximum(
            SHARE_OF_NEED * np.sqrt(self._squares / count), SHARE_OF_LIMIT * self._env.task.scales.authority
        )
        return (np.sqrt(squares / count) / fair).max(axis=-1) * self.reachable


def is_feasible(env: TrackingEnv, steps: int) -> bool:
    """Whether the actuators can follow the second half of the reference, under what outlasts the run."""
    need = Need(env, env.world.lasting(steps * env.dt))
    for first in range(steps // 2, steps, LONG_BLOCK):
        need.sample(first, np.zeros(min(LONG_BLOCK, steps - first)))
    return need.reachable


class Settled:
    """The samples that effort is over: the second half of the run, or of each long stretch between steps.

    A stretch is long if it has half the length of the longest. Where there are steps, its last quarter is
    left to controllers that look ahead.
    """

    def __init__(self, env: TrackingEnv, steps: int) -> None:
        edges = [0]
        for first in range(0, steps - 1, LONG_BLOCK):
            position, velocity, _ = sample_grid(
                env.reference, env.dt, first, min(LONG_BLOCK + 1, steps - first)
            )
            unexplained = np.diff(position) - env.dt * (velocity[:, 1:] + velocity[:, :-1]) / 2
            jumps = (np.abs(unexplained) > SMALLEST_STEP * env.task.scales.size[:, None]).any(axis=0)
            edges += (first + 1 + np.flatnonzero(jumps)).tolist()
        stretches = np.array(list(pairwise([*edges, steps])))
        lengths = stretches[:, 1] - stretches[:, 0]
        stretches[:, 0] += lengths // 2
        stretches[:, 1] -= lengths // 4 * (len(edges) > 1)
        self._edges = stretches[2 * lengths >= lengths.max()].ravel()

    def __call__(self, first: int, count: int) -> Array:
        """1 for each sample that counts, and 0 for the others."""
        return np.searchsorted(self._edges, np.arange(first, first + count), "right") % 2.0


class EffortMeter:
    """Gives `effort` for many runs on one environment, and works out the need only once."""

    def __init__(self, env: TrackingEnv) -> None:
        self._env = env
        self._known: dict[tuple[int, int], tuple[Need, Array, Array]] = {}

    def __call__(self, run: Run) -> float:
        if run.status != "ok":
            return np.inf
        action = run.action[run.first :]
        if (span := (run.first, len(action))) not in self._known:
            need, counted = Need(self._env), Settled(self._env, len(run.action))(*span)
            self._known = {span: (need, need.sample(run.first, counted).T, counted)}
        need, needed, counted = self._known[span]
        return float(need.effort(counted @ np.square(action - needed)))


def effort(env: Any, run: Run) -> float:
    """On the worst input, the RMS excess action as a share of what is fair. 1 is the limit.

    It is taken over the second half of the run, or of each stretch between steps of the reference,
    and not before `run.start`.
    """
    return EffortMeter(tracking_env(env))(run)
