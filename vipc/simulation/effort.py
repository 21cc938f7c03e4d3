"""Effort: how far the action departs from what the true plant needs to follow the reference."""

from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.controllers.feed import Feed
from vipc.controllers.frame import Frame
from vipc.envs.base import TrackingEnv
from vipc.models.task import Task
from vipc.simulation.loops import tracking_env
from vipc.simulation.run import Run

SHARE_OF_NEED = 0.2
SHARE_OF_LIMIT = 0.01


class Need:
    """Samples the needed action block by block, and keeps the sums that set the allowed excess."""

    def __init__(self, env: TrackingEnv) -> None:
        self._env = env
        self._feeds: dict[float, Feed] = {}
        self._squares, self._count = np.zeros(env.task.inputs), 0
        self._reachable = True

    def sample(self, first: int, count: int) -> Array:
        """Shape (inputs, count). Pass the scored samples only."""
        env, world = self._env, self._env.world
        first += world.action_delay
        times = np.arange(first, first + count) * env.dt
        payloads, need = world.payload(times), np.zeros((env.task.inputs, count))
        for payload in np.unique(payloads).tolist():
            if payload not in self._feeds:
                self._feeds[payload] = Feed(Frame(Task(env.true_model(payload), env.reference, env.dt)))
            loaded = np.empty_like(need)
            self._feeds[payload].fill(loaded, {"feedforward": slice(None)}, first, count)
            need += loaded * (payloads == payload)
        if world.coulomb.any():
            need += world.coulomb[:, None] * np.sign(env.reference(times + env.dt / 2, 1).T)
        need -= world.pushes(times)
        self._squares += np.square(need).sum(axis=1)
        self._count += count
        self._reachable &= bool(
            (np.abs(need).max(axis=1) <= world.action_limit).all() and not world.held(times).any()
        )
        return need

    def allowed(self) -> Array:
        """Per input, the largest fair RMS excess. Infinite where the reference cannot be followed."""
        limit = self._env.world.action_limit
        floor = SHARE_OF_LIMIT * np.where(np.isfinite(limit), limit, self._env.task.scales.authority)
        fair = np.maximum(SHARE_OF_NEED * np.sqrt(self._squares / self._count), floor)
        return fair if self._reachable else np.full_like(fair, np.inf)


class EffortMeter:
    """Gives `effort` for many runs on one environment, and works out the need only once."""

    def __init__(self, env: TrackingEnv) -> None:
        self._env = env
        self._needs: dict[tuple[int, int], tuple[Array, Array]] = {}

    def __call__(self, run: Run) -> float:
        if run.status != "ok":
            return np.inf
        action = run.action[run.first :]
        if (span := (run.first, len(action))) not in self._needs:
            need = Need(self._env)
            self._needs = {span: (need.sample(*span).T, need.allowed())}
        needed, allowed = self._needs[span]
        return float((np.sqrt(np.square(action - needed).mean(axis=0)) / allowed).max())


def effort(env: Any, run: Run) -> float:
    """On the worst input, the RMS excess action over the scored time, as a share of what is fair.
    1 is the limit.
    """
    return EffortMeter(tracking_env(env))(run)
