"""What the verdict needs to know of a stretch of a run."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.envs.base import TrackingEnv
from vipc.models.scales import RESERVE
from vipc.simulation.metrics import at_limit

LARGE_ACTION = 0.1  # of the working range; smaller swings are no limit cycle,
LARGE_ERROR = 0.01  # unless the error swings by this much of the job's size
FEW_SWINGS = 3  # which any transient may have
STEADY = (0.5, 1.1)  # the factors between which the peak error counts as unchanged


class Samples(NamedTuple):
    """One row per sample."""

    position: Array
    reference: Array
    action: Array

    def followed_by(self, more: "Samples") -> "Samples":
        return Samples(*map(np.concatenate, zip(self, more, strict=True)))


class Stretch(NamedTuple):
    """Each field is a number, or has one entry per run of a sweep."""

    error: Any  # its peak on the worst joint, in units of the job's size
    at_limit: Any  # the share of the time
    swings: Any  # how often an action crosses its own span, if that is wide
    turns: float  # how often the reference that the controller follows turns around
    mean_error: Any = np.nan  # on the worst joint; a sweep's lanes do not keep it

    @property
    def cycling(self) -> Any:
        return self.swings > 2 * self.turns + FEW_SWINGS

    def is_steady(self, before: "Stretch") -> Any:
        return (STEADY[0] * before.error <= self.error) & (self.error <= STEADY[1] * before.error)

    def is_settled(self, before: "Stretch", may_saturate: bool) -> Any:
        """Whether the loop follows, or falls short in the same way as before."""
        steady = self.is_steady(before)
        return np.where(self.at_limit > 0, steady & may_saturate, steady | (self.error <= 1))


def quick_action(env: TrackingEnv) -> Array:
    """Per input, the action that moves the plant by a hundredth of the job in about ten samples."""
    task = env.task
    effect = (task.plant.gain(0.1 / task.dt)[task.tracked] / task.scales.size[:, None]).max(axis=0)
    return 0.01 / np.where(effect > 0, effect, 1 / task.scales.authority)


def working_range(env: TrackingEnv) -> Array:
    """Per input, the action limit, unless that is far above anything that the job could use."""
    return np.minimum(
        env.world.action_limit, RESERVE * np.maximum(env.task.scales.actions, quick_action(env))
    )


def reference_turns(env: TrackingEnv, samples: int) -> float:
    """How often the reference turns around in so many samples. Of a jump, start and stop both count."""
    if spectrum := env.reference.spectrum():
        return float(np.abs(spectrum.frequencies).max() / np.pi * samples * env.dt)
    path = env.reference(np.linspace(env.duration / 2, env.duration - env.dt, 512))
    crossings = np.abs(np.diff(path, axis=0)).sum(axis=0) / np.maximum(np.ptp(path, axis=0), 1e-300)
    return float(2 * crossings.max() * samples * env.dt / (env.duration / 2))


def swings(env: TrackingEnv, travel: Array, span: Array, shows: bool = False) -> Any:
    """From how far each action travels in all, and the span of its values. Inputs lie on the last axis.

    A narrow span counts only if the motion `shows` in the error.
    """
    wide = span > (0 if shows else 2 * LARGE_ACTION * working_range(env))
    return (travel / np.where(wide, span, np.inf)).max(axis=-1)


def measure(env: TrackingEnv, samples: Samples, idle: bool = False) -> Stretch:
    """`idle` says that the controller has no reference to follow."""
    position, reference, action = (
        np.ascontiguousarray(each.T) for each in samples
    )  # long rows reduce faster
    # A ramp goes on growing after the time from which the job's size was taken.
    size = np.maximum(env.task.scales.size, np.abs(reference - env.task.origin[:, None]).max(axis=1))
    error, travel = (position - reference) / size[:, None], np.abs(np.diff(action)).sum(axis=1)
    return Stretch(
        np.abs(error).max(),
        at_limit(action, env.world.action_limit[:, None]).any(axis=0).mean(),
        swings(env, travel, np.ptp(action, axis=1), np.ptp(error, axis=1).max() > 2 * LARGE_ERROR),
        0.0 if idle else reference_turns(env, action.shape[1]),
        np.abs(error).mean(axis=1).max(),
    )


def last_quarters(steps: int) -> tuple[slice, slice]:
    """The samples of a run's third and fourth quarter."""
    return slice(steps // 2, max(steps * 3 // 4, steps // 2 + 1)), slice(steps * 3 // 4, steps)
