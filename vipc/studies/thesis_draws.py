"""Scoring many random systems: in parallel, with progress, and resumable."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import integer
from vipc.experiments.distribute import distribute
from vipc.experiments.fingerprints import versions
from vipc.experiments.store import Journal, read_journal
from vipc.generalized.random_systems import Draw, random_system
from vipc.outputs.folder import Folder, writing
from vipc.outputs.table import Row
from vipc.studies import Options

Scores = dict[str, Any]


class Case(NamedTuple):
    """One random system. It does not depend on how many others are drawn."""

    states: int
    channels: int
    order: int
    number: int
    seed: int

    def draw(self) -> Draw:
        return random_system(self.states, self.channels, self.order, np.random.default_rng(list(self)))


def cases_of(options: Options, channels: int, order: int) -> list[Case]:
    """The settings `systems` and `states` give the number of draws for each n, and the largest n."""
    systems = integer("systems", options.settings["systems"], 1, limits.ITERATIONS)
    largest = integer("states", options.settings["states"], 1, 6)
    return [
        Case(n, channels, order, index, options.seed)
        for n in range(1, largest + 1)
        for index in range(systems)
    ]


def with_decimals(rows: Sequence[Row], *columns: str) -> list[Row]:
    """Ratios near 1 need more digits than tables show by default."""
    return [{key: f"{value:.4f}" if key in columns else value for key, value in row.items()} for row in rows]


def score_all(
    score: Callable[[Case], Scores], cases: Sequence[Case], options: Options, label: Any
) -> list[Scores]:
    """Each case's scores; none if its worker died. Those stored for this `label` and this vipc are reused."""
    keys = [json.dumps([label, case, versions()]) for case in cases]
    with ExitStack() as stack:
        stack.enter_context(writing(options.out))
        folder = Folder(options.out) if options.out else None
        stored = read_journal(folder.path) if folder else {}
        journal = stack.enter_context(closing(Journal(folder))) if folder else None
        scores = {key: stored[key][options.seed] for key in keys if key in stored}
        waiting = [index for index, key in enumerate(keys) if key not in scores]
        options.progress(len(scores), len(cases))
        for place, result in distribute(
            score, [cases[index] for index in waiting], options.jobs, options.scheduler
        ):
            key = keys[waiting[place]]
            scores[key] = (result or {}) | {"seed": options.seed}
            if journal and result:
                journal.add([(key, scores[key])])
            options.progress(len(scores), len(cases))
    return [scores[key] for key in keys]
