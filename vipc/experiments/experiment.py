"""Running rows over seeds."""

from __future__ import annotations

import logging
import reprlib
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from vipc import limits
from vipc.checks import integer
from vipc.descriptions import naming, spelling
from vipc.errors import InputError, unknown
from vipc.experiments import store
from vipc.experiments.cases import Case, Scenario
from vipc.experiments.distribute import LOST, distribute
from vipc.experiments.fingerprints import fingerprints
from vipc.experiments.folder import Folder
from vipc.experiments.planning import plan
from vipc.experiments.report import Progress
from vipc.experiments.results import Results
from vipc.experiments.worker import Job, Outcome, failed, run_job

log = logging.getLogger("vipc")


class Experiment:
    """Rows to run. Every row meets the same noise for the same seed.

    Args:
        cases: from `cross`, or written out one by one.
        seeds: how many, counted from 0, or which.
        baseline: the name of the controller that the others are set against.
        source: the file that described it, for messages.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        seeds: int | Sequence[int] = 1,
        baseline: str | None = None,
        name: str = "Experiment",
        source: str = "",
    ) -> None:
        if not cases:
            raise InputError("An experiment needs at least one environment and one controller.")
        given = {id(case.scenario): case.scenario for case in cases}
        scenarios: dict[int, Scenario] = {identity: each.resolved() for identity, each in given.items()}
        self.cases = [replace(case.resolved(), scenario=scenarios[id(case.scenario)]) for case in cases]
        if not isinstance(seeds, list | tuple | range):
            seeds = range(integer("seeds", seeds, 1, limits.RUNS))
        if not 0 < len(cases) * len(seeds) <= limits.RUNS:
            raise InputError(
                f"{len(cases):,} rows of {len(seeds):,} seeds must give 1 to {limits.RUNS:,} runs."
                " Change either."
            )
        self.seeds = [integer("a seed", seed, 0, 2**63) for seed in seeds]
        if len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"Seeds must differ, got {reprlib.repr(self.seeds)}.")
        (labels, label), count = Counter(
            (case.scenario.labels, case.label) for case in self.cases
        ).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{count} rows are all called {label!r} in {', '.join(filter(None, labels))}. "
                "Remove one, or give each its own name."
            )
        names = list(dict.fromkeys(case.label for case in self.cases))
        self.baseline = None if baseline is None else spelling(str(baseline), names)
        if baseline is not None and self.baseline is None:
            raise unknown("baseline", baseline, names[:30])
        self.name, self.source = str(name), source

    def run(
        self,
        *,
        jobs: int = 1,
        scheduler: str | None = None,
        out: str | Path | None = None,
        progress: Progress | None = None,
    ) -> Results:
        """Simulate every run that the folder `out` does not hold yet, and keep each there as it finishes.

        Args:
            jobs: processes to run in; -1 is one per core.
            scheduler: the address of a Dask cluster to run on.
        """
        check_jobs(jobs)
        cases, seeds = self.cases, self.seeds
        keys = fingerprints(cases) if out is not None or scheduler is not None else [""] * len(cases)
        stored = {} if out is None else store.read_journal(Path(out))
        # An error may have had a passing cause, so those runs are tried again.
        records = [
            {
                seed: each
                for seed in seeds
                if (each := stored.get(key, {}).get(seed)) and each["status"] != "error"
            }
            for key in keys
        ]
        left = {
            i: [seed for seed in seeds if seed not in each]
            for i, each in enumerate(records)
            if len(each) < len(seeds)
        }
        with naming(self.source):
            work = plan(
                cases, seeds, left, workers=jobs != 1 or scheduler is not None, trajectories=out is not None
            )
        if scheduler is not None:
            work = [replace(job, keys=_checkable(job, keys)) for job in work]
        done, total = sum(map(len, records)), len(cases) * len(seeds)
        if done:
            log.info("%d of %d runs are already in %s.", done, total, out)
        with ExitStack() as stack:
            if out is not None:
                folder = Folder(out)
                store.write_manifest(folder, self.name, cases, seeds, self.baseline, keys)
                journal = stack.enter_context(closing(store.Journal(folder.path)))
            advance = progress or (lambda done, total: None)
            advance(done, total)
            for outcomes in stack.enter_context(closing(_outcomes(work, jobs, scheduler))):
                if out is not None:
                    journal.add((keys[each.index], each.record) for each in outcomes)
                for index, record, trajectory in outcomes:
                    done += record["seed"] not in records[index]
                    records[index][record["seed"]] = record
                    if trajectory:
                        name = store.trajectory_name(cases[index], keys[index], seeds[0])
                        store.write_trajectory(folder, name, trajectory)
                advance(done, total)
        return Results(
            self.name, cases, seeds, self.baseline, records, keys, None if out is None else Path(out)
        )


def check_jobs(jobs: int) -> None:
    if jobs != -1:
        integer("jobs (or -1, for one per core)", jobs, 1, limits.JOBS)


def _checkable(job: Job, keys: Sequence[str]) -> list[str]:
    """The key of the job's first case, unless that differs every time."""
    index, case = next(iter(job.cases.items()))
    return [keys[index]] if fingerprints([case]) == [keys[index]] else []


def _outcomes(work: Sequence[Job], jobs: int, scheduler: str | None) -> Generator[list[Outcome], None, None]:
    if jobs == 1 and scheduler is None:
        for job in work:
            yield from run_job(job)
    elif work:
        for place, outcomes in distribute(_run_elsewhere, work, jobs, scheduler):
            yield failed(work[place], "error", LOST) if outcomes is None else outcomes


def _run_elsewhere(job: Job) -> list[Outcome]:
    if job.keys and fingerprints(list(job.cases.values())[:1]) != job.keys:
        reason = "the worker has other code, library versions or files. Give it the same ones, and restart it"
        return failed(job, "error", reason)
    return [outcome for outcomes in run_job(job) for outcome in outcomes]
