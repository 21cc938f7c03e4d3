"""Find the settings with the least error within fair limits."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from vipc import limits
from vipc.analysis.report import linear_design
from vipc.checks import integer, number
from vipc.controllers.design import Recipe
from vipc.controllers.registry import build, fitted, resolve
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.errors import DesignError, VipcError
from vipc.references.retimed import Retimed
from vipc.simulation.loops import task_for, tracking_env
from vipc.simulation.simulate import simulate
from vipc.simulation.threads import exclusive, one_blas_thread
from vipc.tuning.judge import Judge
from vipc.tuning.search import Search
from vipc.tuning.space import required_settings, search_space
from vipc.wrappers.stack import rewrapped

OnProgress = Callable[[int, int, float], None]

HELD_OUT_SPEEDS = (0.8, 1.25)


@dataclass(frozen=True)
class Tuning:
    """How tuning went. `effort` is a share of the fair excess action, and `saturation` the share of the
    scored time at the action limit. The peak is NaN if the loop could not be probed.

    The held-out MAEs are means over runs that tuning never saw: other seeds, with the reference
    played at 0.8 and 1.25 times its speed.
    """

    mae: float
    effort: float
    saturation: float
    sensitivity_peak: float
    within_limits: bool
    default_mae: float
    evaluations: int
    budget: int
    seed: int
    interrupted: bool = False
    held_out_mae: float = np.nan
    held_out_default_mae: float = np.nan

    def summary(self) -> dict[str, Any]:
        return asdict(self)


def default_budget(env: Any) -> int:
    """The same for every controller. Where physics runs outside compiled code,
    it is about two minutes' worth.
    """
    inner = tracking_env(env)
    return (
        1280
        if isinstance(inner, LinearEnv)
        else int(np.clip(8e6 / max(inner.steps, inner.duration * 1000), 60, 1280))
    )


@exclusive
def tune(
    env: Any,
    name: Any,
    seed: int = 0,
    *,
    budget: int | None = None,
    start: float = 0.0,
    max_sensitivity: float = 2.0,
    max_effort: float = 1.0,
    progress: OnProgress | bool | None = None,
    **fixed: Any,
) -> Any:
    """The controller with the least MAE that CMA-ES finds within the limits. Its `tuning` says how that went.

    If no setting meets the limits, the nearest stable one is returned with a warning and
    `within_limits` false. If none is stable, a `DesignError` is raised. Ctrl-C ends the search
    and keeps the best so far.

    Args:
        name: as for `make_controller`. The search starts from a settings file's values.
        budget: the most settings to try.
        start: scoring starts at this time.
        max_sensitivity: the limit on the sensitivity peak. A loop without a linear form is probed for it.
        max_effort: the limit on `vipc.effort`.
        progress: a function of (evaluations, budget, best MAE), or whether to draw a bar. By
            default a terminal gets one.
        fixed: settings to leave as given.
    """
    # What a partial pins stays fixed.
    fixed = name.keywords | fixed if isinstance(name, partial) else fixed
    task, (name, maker, stored) = task_for(env, name), resolve(name)
    budget = default_budget(env) if budget is None else integer("budget", budget, 1, limits.GRID)
    seed = integer("seed", seed, 0, 2**32 - 1)
    bounds = [
        number(key, value, "positive", infinite=True)
        for key, value in {"max_sensitivity": max_sensitivity, "max_effort": max_effort}.items()
    ]
    given = required_settings(maker) | stored | fixed
    untuned = build(name, maker, task, given)
    given = (untuned.units if isinstance(maker, Recipe) else {}) | given
    has_poles = isinstance(maker, Recipe) and linear_design(env, untuned) is not None
    search = Search(
        Judge(env, task, name, maker, given, seed, start, has_poles),
        search_space(name, maker, untuned, fixed),
        *bounds,
    )
    interrupted = False
    with _reporting(progress, name, budget) as report, one_blas_thread():
        try:
            for _ in search.run(budget):
                report(search.evaluations, budget, search.best.mae)
        except KeyboardInterrupt:
            if not np.isfinite(search.best.mae):
                raise
            interrupted = True
    mae, effort, peak = search.best.mae, search.best.effort, search.best.sensitivity_peak
    if not np.isfinite(mae):
        raise DesignError(
            f"None of the {search.evaluations} settings of {name} that were tried is stable on this plant. "
            "Raise the budget, or try another controller."
        )
    tuning = Tuning(
        mae,
        effort,
        search.best.saturation,
        peak,
        not search.best.beyond_limits,
        search.default_mae,
        search.evaluations,
        budget,
        seed,
        interrupted,
    )
    if not tuning.within_limits:
        warnings.warn(
            f"No setting of {name} met the limits. The nearest stable one has a sensitivity peak of "
            f"{'unknown height' if np.isnan(peak) else format(peak, '.3g')} "
            f"(limit {max_sensitivity:g}) and an effort of {effort:.3g} (limit {max_effort:g}).",
            stacklevel=3,
        )
    tuned = given | search.best_settings
    with suppress(KeyboardInterrupt):
        if not interrupted:
            held_out = _held_out(
                env,
                lambda reference, settings: build(name, maker, task.following(reference), settings),
                (tuned, given),
                seed,
                start,
            )
            tuning = replace(tuning, held_out_mae=held_out[0], held_out_default_mae=held_out[1])
    controller = build(name, maker, task, tuned)
    with suppress(AttributeError):
        controller.tuning = tuning
    return fitted(controller, env)


def _held_out(
    env: Any, make: Callable[..., Any], settings: tuple[Mapping[str, Any], ...], seed: int, start: float
) -> list[float]:
    plant: TrackingEnv = env.unwrapped
    totals = np.zeros(len(settings))
    for index, speed in enumerate(HELD_OUT_SPEEDS):
        try:
            retimed = plant.changed(reference=Retimed(plant.reference, speed))
        except VipcError:  # a faster reference may go on to leave the joint limits
            retimed = plant.changed()
        with closing(retimed):
            try:
                other = rewrapped(env, retimed)
            except TypeError:  # a wrapper that cannot be copied
                return [np.nan] * len(settings)
            for column, each in enumerate(settings):
                controller = fitted(make(retimed.reference, each), other)
                totals[column] += simulate(other, controller, seed + 1 + index).after(start).mae
    return (totals / len(HELD_OUT_SPEEDS)).tolist()


@contextmanager
def _reporting(progress: OnProgress | bool | None, name: str, budget: int) -> Iterator[OnProgress]:
    if callable(progress):
        yield progress
        return
    hidden = not (sys.stderr.isatty() if progress is None else progress)
    with Progress(console=Console(stderr=True), transient=True, disable=hidden) as bar:
        task = bar.add_task("Tuning", total=budget)
        yield lambda done, _, best: bar.update(task, completed=done, description=f"Tuning: MAE {best:.3g}")
