"""Running rows over seeds."""

from __future__ import annotations

import json
import logging
import reprlib
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

from vipc import limits
from vipc.checks import integer
from vipc.descriptions import naming, spelling
from vipc.errors import InputError, unknown
from vipc.experiments import store
from vipc.experiments.cases import Case, Scenario, told_apart
from vipc.experiments.distribute import LOST, distribute
from vipc.experiments.environments import knowing_ids
from vipc.experiments.fingerprints import fingerprints, successor
from vipc.experiments.jobs import plan
from vipc.experiments.receipts import receipt, still_holds
from vipc.experiments.results import Results
from vipc.experiments.sources import Sources, sources_of
from vipc.experiments.worker import Job, Outcome, failed, run_job
from vipc.outputs.document import Progress
from vipc.outputs.folder import Folder, writing
from vipc.reads.observer import observing, reads_of
from vipc.reads.states import UNKNOWN, state_of

OTHER_WORKER = "the worker has other code, library versions or files. Give it the same ones, and restart it"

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
        self.cases = told_apart(self.cases)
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
        sources = sources_of(self.cases)
        with writing(out), observing() if any(each.files for each in sources) else nullcontext():
            return self._run(sources, jobs, scheduler, None if out is None else Path(out), progress)

    def _run(
        self,
        sources: list[Sources],
        jobs: int,
        scheduler: str | None,
        out: Path | None,
        progress: Progress | None,
    ) -> Results:
        cases, seeds = self.cases, self.seeds
        prints = fingerprints(cases, sources) if out or scheduler is not None else [""] * len(cases)
        stored = store.read_journal(out) if out else {}
        keys = _current_keys(prints, sources, stored, out) if out else prints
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
            work = [replace(job, keys=_checkable(job, prints)) for job in work]
        done, total = sum(map(len, records)), len(cases) * len(seeds)
        if done:
            log.info("%d of %d runs are already in %s.", done, total, out)
        with ExitStack() as stack:
            if out is not None:
                folder = Folder(out)
                store.write_manifest(folder, self.name, cases, seeds, self.baseline, keys)
                journal = stack.enter_context(closing(store.Journal(folder)))
            advance = progress or (lambda done, total: None)
            advance(done, total)
            for outcomes in stack.enter_context(closing(_outcomes(work, jobs, scheduler))):
                if out is not None:
                    journal.add(
                        (
                            keys[index],
                            record | ({"reads": receipt(reads, sources[index], out)} if reads else {}),
                        )
                        for index, record, _, reads in outcomes
                    )
                for index, record, trajectory, _ in outcomes:
                    done += record["seed"] not in records[index]
                    records[index][record["seed"]] = record
                    if trajectory:
                        name = store.trajectory_name(cases[index], keys[index], seeds[0])
                        store.write_trajectory(folder, name, trajectory)
                advance(done, total)
        return Results(self.name, cases, seeds, self.baseline, records, keys, out)


def _current_keys(prints: list[str], sources: list[Sources], stored: store.Records, out: Path) -> list[str]:
    """For each row, the first key under which no run has read anything that has changed since."""
    holds = cache(lambda text, code: still_holds(json.loads(text), code, out))
    keys = []
    for key, code in zip(prints, sources, strict=True):
        while code.files and not all(
            holds(json.dumps(each.get("reads")), code)
            for each in stored.get(key, {}).values()
            if each["status"] != "error"
        ):
            key = successor(key)
        keys.append(key)
    if stored and (unseen := sorted({name for each in sources for name in each.unseen})):
        log.info("Rows that use %s run again, as vipc cannot see what that reads.", ", ".join(unseen))
    return keys


def check_jobs(jobs: int) -> None:
    if jobs != -1:
        integer("jobs (or -1, for one per core)", jobs, 1, limits.JOBS)


def _checkable(job: Job, keys: Sequence[str]) -> list[str]:
    """The key of the job's first case, unless that differs every time."""
    index, case = next(iter(job.cases.items()))
    return [keys[index]] if fingerprints([case], sources_of([case])) == [keys[index]] else []


def _outcomes(work: Sequence[Job], jobs: int, scheduler: str | None) -> Generator[list[Outcome], None, None]:
    if jobs == 1 and scheduler is None:
        for job in work:
            yield from _with_reads(job)
    elif work:
        function = knowing_ids(
            _run_elsewhere, (case.scenario.env for job in work for case in job.cases.values())
        )
        for place, outcomes in distribute(function, work, jobs, scheduler):
            if outcomes is None:
                outcomes = failed(work[place], "error", LOST)
            elif scheduler is not None and outcomes and _read_other_files(outcomes[-1]):
                outcomes = failed(work[place], "error", OTHER_WORKER)
            yield outcomes


def _read_other_files(outcome: Outcome) -> bool:
    return any(
        read.kind in ("source", "file") and state not in (UNKNOWN, state_of(read))
        for read, state in outcome.reads
    )


def _with_reads(job: Job) -> Iterator[list[Outcome]]:
    files = {
        index: each.files for index, each in zip(job.cases, sources_of(list(job.cases.values())), strict=True)
    }
    with observing() if any(files.values()) else nullcontext():
        for outcomes in run_job(job):
            yield [each._replace(reads=reads_of(files[each.index])) for each in outcomes]


def _run_elsewhere(job: Job) -> list[Outcome]:
    first = list(job.cases.values())[:1]
    if job.keys and fingerprints(first, sources_of(first)) != job.keys:
        return failed(job, "error", OTHER_WORKER)
    return [outcome for outcomes in _with_reads(job) for outcome in outcomes]
