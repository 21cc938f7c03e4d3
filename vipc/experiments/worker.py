"""Simulating and scoring runs, in this process or in another."""

import copy
import os
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.controller import Controller
from vipc.controllers.registry import make_controller
from vipc.controllers.translated import untranslated
from vipc.errors import DesignError, VipcError
from vipc.experiments.cases import Case, Scenario
from vipc.experiments.environments import make_env
from vipc.reads.states import Read
from vipc.simulation.effort import EffortMeter
from vipc.simulation.lanes import IN_LANES
from vipc.simulation.loops import tracking_env
from vipc.simulation.metrics import METRICS
from vipc.simulation.run import Run
from vipc.simulation.simulate import simulate
from vipc.simulation.sweep import score_settings
from vipc.simulation.threads import one_blas_thread

SCORES = (*METRICS, "effort")
PER_JOINT = ("mae", "steady_state_mae", "max_error", "action_rms", "action_peak", "saturation")
Trajectory = dict[str, Array]  # time, position, reference and action


@dataclass(frozen=True)
class Job:
    """Runs in one scenario, which share the work of making its environment.

    Attributes:
        cases: by their place in the experiment.
        first_seed: of the experiment. That run also gives the lag, which costs more than a run.
        trajectories: whether that run returns its trajectory.
        swept: whether the cases are points of one grid, to be run in vector lanes.
        keys: the fingerprint that each case must have in the process that runs it.
        rig: jobs with the same text here may use one environment in turn.
    """

    cases: dict[int, Case]
    seeds: Sequence[int]
    first_seed: int
    trajectories: bool = False
    swept: bool = False
    keys: Sequence[str] = ()
    rig: str = ""


class Outcome(NamedTuple):
    """`record` holds a run's seed, status, reason and scores. `reads` is what its plug-ins have read."""

    index: int  # type: ignore[assignment]
    record: dict[str, Any]
    trajectory: Trajectory | None = None
    reads: Sequence[tuple[Read, str]] = ()


def env_for(scenario: Scenario, **more: Any) -> Any:
    return make_env(scenario.env, **{**scenario.arguments, **more})


def controller_for(case: Case, env: Any) -> Any:
    """A user's object is copied, so that no run sees what another left in it."""
    return (
        copy.deepcopy(case.controller)
        if case.is_made
        else make_controller(case.controller, env, **case.settings)
    )


def trajectory_of(run: Run) -> Trajectory:
    return {name: getattr(run, name) for name in ("time", "position", "reference", "action")}


def failed(job: Job, status: str, reason: str) -> list[Outcome]:
    return [
        Outcome(index, {"seed": seed, "status": status, "reason": reason})
        for index in job.cases
        for seed in job.seeds
    ]


def failure(error: BaseException) -> tuple[str, str]:
    """The status and the reason of a run that raised."""
    if isinstance(error, VipcError):
        return "unsuitable" if isinstance(error, DesignError) else "error", str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        "error",
        f"{type(error).__name__}: {error} ({os.path.basename(place.filename)}, line {place.lineno})",
    )


class _Rig:
    """A scenario's environment, and all else that its runs can share."""

    def __init__(self, scenario: Scenario) -> None:
        # Once glibc has freed a block this large, it stops returning each run's arrays to the system,
        # whose page faults otherwise cost as much as a linear run.
        np.empty(30_000_000, np.uint8)
        self.env = env_for(scenario)
        self.meter = EffortMeter(tracking_env(self.env))
        self._index, self._controller = -1, None

    def controller(self, index: int, case: Case) -> Any:
        if (
            index != self._index or type(self._controller) is not Controller
        ):  # a plug-in's reset may keep something
            self._controller, self._index = controller_for(case, self.env), index
        return self._controller


_kept: dict[str, _Rig] = {}  # a worker's last one: making it anew would add a fifth to an arm's run


def run_job(job: Job) -> Iterator[list[Outcome]]:
    """Outcomes as they finish. What a case raises becomes the status of that run alone."""
    with one_blas_thread():
        yield from _run_on_rig(job)


def _run_on_rig(job: Job) -> Iterator[list[Outcome]]:
    try:
        rig = _kept.pop(job.rig, None) or _Rig(next(iter(job.cases.values())).scenario)
    except Exception as error:
        yield failed(job, *failure(error))
        return
    try:
        if job.swept:
            for seed in job.seeds:
                yield _swept(job, rig, list(job.cases), seed)
        else:
            for index in job.cases:
                yield from ([outcome] for outcome in _singly(job, rig, index, job.seeds))
    finally:
        if job.rig:
            while _kept:
                _kept.popitem()[1].env.close()
            _kept[job.rig] = rig
        else:
            rig.env.close()


def _singly(job: Job, rig: _Rig, index: int, seeds: Sequence[int]) -> Iterator[Outcome]:
    case, env = job.cases[index], rig.env
    for seed in seeds:
        first = seed == job.first_seed
        try:
            controller = rig.controller(index, case)
            run = simulate(env, controller, seed).after(case.scenario.start)
            record = {"seed": seed, "status": run.status, "reason": run.reason, "effort": rig.meter(run)}
            record |= {name: getattr(run, name) for name in METRICS if first or name != "lag"}
            if (joints := run.position.shape[1]) > 1:
                parts = [run.joint(joint) for joint in range(joints)]
                record["joints"] = {name: [getattr(part, name) for part in parts] for name in PER_JOINT}
        except (Exception, SystemExit) as error:
            yield failed(Job({index: case}, [seed], seed), *failure(error))[0]
            continue
        record |= {"facts": _facts(env, controller)} if first else {}
        yield Outcome(index, record, trajectory_of(run) if first and job.trajectories else None)


def _swept(job: Job, rig: _Rig, indices: list[int], seed: int) -> list[Outcome]:
    cases, env = [job.cases[index] for index in indices], rig.env
    choices = {}
    for name in cases[0].varied:
        values, places = np.unique([case.varied[name] for case in cases], return_inverse=True)
        choices[name] = values.tolist(), places
    try:
        scores, refusals = score_settings(
            env, cases[0].controller, choices, cases[0].settings, seed, IN_LANES, cases[0].scenario.start
        )
        made = next((case for place, case in enumerate(cases) if place not in refusals), None)
        facts = _facts(env, controller_for(made, env)) if made else {}
    except VipcError:  # halve the grid until the points that cannot be used stand alone
        if len(indices) == 1:
            return list(_singly(job, rig, indices[0], [seed]))
        middle = len(indices) // 2
        return [
            each for half in (indices[:middle], indices[middle:]) for each in _swept(job, rig, half, seed)
        ]
    outcomes = []
    for place, (index, case) in enumerate(zip(indices, cases, strict=True)):
        if place in refusals:
            outcomes += failed(Job({index: case}, [seed], seed), *failure(refusals[place]))
            continue
        record: dict[str, Any] = {name: float(values[place]) for name, values in scores.items()}
        status, reason = (
            ("ok", "")
            if np.isfinite(record["mae"])
            else ("diverged", "the loop is unstable, runs away or is in a limit cycle")
        )
        record |= {"facts": facts | {"settings": dict(case.settings)}} if seed == job.first_seed else {}
        outcomes.append(Outcome(index, {"seed": seed, "status": status, "reason": reason} | record))
    return outcomes


def _facts(env: Any, controller: Any) -> dict[str, Any]:
    """What only the made environment and controller can tell. A plug-in may declare `uses`."""
    inner, built_in = tracking_env(env), isinstance(untranslated(controller), Controller)
    return {
        "reference": str(inner.reference),
        "dt": inner.dt,
        "duration": inner.duration,
        "joints": list(getattr(inner, "joint_names", map(str, range(1, inner.task.joints + 1)))),
        "uses": sorted(controller.design.uses if built_in else getattr(controller, "uses", ())),
        "settings": controller.settings if built_in else getattr(controller, "given", {}),
    }
