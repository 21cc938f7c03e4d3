"""Checking the runs that are left, and splitting them into jobs."""

import itertools
import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from vipc.controllers.registry import BUILT_IN
from vipc.descriptions import naming
from vipc.errors import DesignError, InputError, VipcError, unknown
from vipc.experiments.cases import Case
from vipc.experiments.fingerprints import OPAQUE
from vipc.experiments.worker import Job, controller_for, env_for
from vipc.simulation.driver import bare_plant
from vipc.simulation.loops import tracking_env
from vipc.simulation.run import scored_start

SWEPT_FROM = 64  # grid points from which vector lanes pay
SWEPT_AT_ONCE = 1024
STEPS_AT_ONCE = 3_000_000  # of compiled runs in one job for a worker: about a tenth of a second


def plan(
    cases: Sequence[Case],
    seeds: Sequence[int],
    left: Mapping[int, list[int]],
    *,
    workers: bool,
    trajectories: bool,
) -> list[Job]:
    """Jobs for the seeds that are `left` of each case. Bad input is refused here, before any run is spent."""
    jobs: list[Job] = []
    for _, group in itertools.groupby(range(len(cases)), lambda index: id(cases[index].scenario)):
        indices = list(group)
        if not any(index in left for index in indices):
            continue
        scenario = cases[indices[0]].scenario
        _refuse_opaque(scenario.env, scenario.arguments)
        try:
            with naming(scenario.source):
                env = env_for(scenario)
        except VipcError:
            raise
        except Exception:  # a plug-in's own fault, which the job will give as the status of these rows
            jobs += [Job({index: cases[index]}, left[index], seeds[0]) for index in indices if index in left]
            continue
        with closing(env):
            inner, bare = tracking_env(env), bare_plant(env)
            scored_start(scenario.start, inner.dt, inner.steps)
            for _, row in itertools.groupby(indices, lambda index: cases[index].name):
                points = {index: cases[index] for index in row}
                first, *_ = listed = list(points.values())
                for case in listed[:: max(1, len(listed) - 1)]:  # a grid's first and last point
                    _check(case, env)
                built_in = isinstance(first.controller, str) and first.controller in BUILT_IN
                compiled = built_in and bare is not None and bare.is_compiled
                if compiled and _sweeps(listed):
                    jobs += _swept_jobs(points, seeds, left)
                    continue
                at_once = max(1, STEPS_AT_ONCE // inner.steps if compiled else 1) if workers else math.inf
                keep = trajectories and not first.varied
                for index in (index for index in points if index in left):
                    for part in _parts(left[index], int(min(at_once, len(seeds)))):
                        jobs.append(Job({index: cases[index]}, part, seeds[0], keep))
    if not workers:
        return list(_joined(jobs))
    once = uuid.uuid4().hex  # a cluster's workers outlive this experiment
    return [replace(job, rig=f"{once}/{id(next(iter(job.cases.values())).scenario)}") for job in jobs]


def _joined(jobs: Sequence[Job]) -> Iterator[Job]:
    """In one process, the rows of a scenario can share its environment and its sampled reference."""

    def kind(job: Job) -> object:
        return job.swept and id(job), id(next(iter(job.cases.values())).scenario), job.seeds, job.trajectories

    for _, group in itertools.groupby(jobs, kind):
        parts = list(group)
        yield replace(parts[0], cases={index: case for job in parts for index, case in job.cases.items()})


def _refuse_opaque(*values: object) -> None:
    if OPAQUE in repr(values):
        raise InputError(
            "These results were made with Python objects, which a folder does not hold. Rerun their script."
        )


def _check(case: Case, env: object) -> None:
    _refuse_opaque(case.controller, case.settings)
    with naming(case.source):
        declared, others = case.declared()
        for key in () if others else case.settings.keys() - set(declared):
            raise unknown(f"{case.name} setting", key, declared)
        # A plug-in's errors, and a design that does not suit the plant, are the status of their own rows.
        if isinstance(case.controller, str) and case.controller in BUILT_IN:
            with suppress(DesignError):
                controller_for(case, env)


def _sweeps(points: Sequence[Case]) -> bool:
    numeric = all(type(value) in (int, float) for case in points for value in case.varied.values())
    fixed = [{key: each for key, each in case.settings.items() if key not in case.varied} for case in points]
    alike = all(case.varied.keys() == points[0].varied.keys() for case in points)
    return (
        len(points) >= SWEPT_FROM
        and numeric
        and alike
        and all(repr(each) == repr(fixed[0]) for each in fixed)
    )


def _swept_jobs(
    points: Mapping[int, Case], seeds: Sequence[int], left: Mapping[int, list[int]]
) -> Iterator[Job]:
    """The batches are the same however the work is shared or resumed, so that the last digits are too."""
    for part in _parts(list(points), SWEPT_AT_ONCE):
        needed = {seed for index in part for seed in left.get(index, ())}
        for seed in (seed for seed in seeds if seed in needed):
            yield Job({index: points[index] for index in part}, [seed], seeds[0], swept=True)


def _parts(values: list[int], size: int) -> list[list[int]]:
    return [values[first : first + size] for first in range(0, len(values), size)]
