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
from vipc.controllers.design import ControllerType
from vipc.controllers.registry import build, fitted, resolve
from vipc.envs.base import TrackingEnv
from vipc.envs.linear import LinearEnv
from vipc.errors import DesignError, VipcError
from vipc.references.retimed import Retimed
from vipc.simulation.effort import EffortMeter
from vipc.simulation.loops import on_compiled_physics, task_for, tracking_env
from vipc.simulation.simulate import simulate
from vipc.simulation.threads import exclusive, one_blas_thread
from vipc.tuning.judge import Judge
from vipc.tuning.search import Candidate, Search
from vipc.tuning.space import required_settings, search_space
from vipc.wrappers.stack import rewrapped

OnProgress = Callable[[int, int, float], None]

HELD_OUT_SPEEDS = (0.8, 1.25)
CONFIRMED = 8  # the most leaders of a search to try on an arm's own physics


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
    """The same for every controller. It is less for long runs on a nonlinear plant, and for slow physics."""
    inner = tracking_env(env)
    if isinstance(inner, LinearEnv):
        return 1280
    with on_compiled_physics(env) as quickest:
        steps = 4e7 if tracking_env(quickest).is_compiled else 8e6
    return int(np.clip(steps / max(inner.steps, inner.duration * 1000), 60, 1280))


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
    and keeps the best so far. An arm is searched on its compiled physics, and the result is confirmed
    and scored on its own.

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
    given = (untuned.units if isinstance(maker, ControllerType) else {}) | given
    has_poles = isinstance(maker, ControllerType) and linear_design(env, untuned) is not None
    interrupted = False
    with (
        _reporting(progress, name, budget) as report,
        one_blas_thread(),
        on_compiled_physics(env) as quickest,
    ):
        judge = Judge(quickest, task, name, maker, given, seed, start, has_poles)
        search = Search(judge, search_space(name, maker, untuned, fixed), *bounds)
        try:
            for _ in search.run(budget):
                report(search.evaluations, budget, search.best.mae)
        except KeyboardInterrupt:
            if not np.isfinite(search.best.mae):
                raise
            interrupted = True
    best, found = search.leaders[-1] if search.leaders else (search.best, {})
    default_mae = search.default_mae
    if quickest is not env and search.leaders:
        best, found, default_mae = _confirmed(
            env, search, lambda more: build(name, maker, task, given | more)
        )
    mae, effort, peak = best.mae, best.effort, best.sensitivity_peak
    if not np.isfinite(mae):
        raise DesignError(
            f"None of the {search.evaluations} settings of {name} that were tried is stable on this plant. "
            "Raise the budget, or try another controller."
        )
    tuning = Tuning(
        mae,
        effort,
        best.saturation,
        peak,
        not best.beyond_limits,
        default_mae,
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
    tuned = given | found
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


def _confirmed(env: Any, search: Search, make: Callable[..., Any]) -> tuple[Candidate, dict[str, Any], float]:
    """The last leader of a search that holds on `env` too, and the present settings' MAE; both there."""
    meter, judge = EffortMeter(tracking_env(env)), search.judge

    def scored(leader: Candidate, settings: dict[str, Any]) -> tuple[Candidate, dict[str, Any]]:
        run = simulate(env, fitted(make(settings), env), judge.seed).after(judge.start)
        return search.candidate(run.mae, meter(run), run.saturation, leader.sensitivity_peak), settings

    tried = [scored(*search.leaders[0])] if not search.leaders[0][1] else []
    default_mae = tried[0][0].mae if tried else np.inf
    for leader, settings in reversed(search.leaders[len(tried) :][-CONFIRMED:]):
        tried.append(scored(leader, settings))
        if np.isfinite(tried[-1][0].mae) and tried[-1][0].beyond_limits <= leader.beyond_limits:
            break
    return *min(tried, key=lambda each: each[0][:2]), default_mae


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
