"""Tuning the rows of an experiment, each with the same budget."""

import json
import os
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vipc.controllers.files import read_settings, settings_text
from vipc.controllers.registry import resolve
from vipc.controllers.settings import plain
from vipc.descriptions import map_files, read_description
from vipc.errors import InputError
from vipc.experiments.cases import Case
from vipc.experiments.distribute import LOST, distribute
from vipc.experiments.environments import knowing_ids
from vipc.experiments.experiment import Experiment, check_jobs
from vipc.experiments.fingerprints import fingerprints, storable
from vipc.experiments.jobs import plan
from vipc.experiments.presentation import AT_LIMIT_NOTE, at_limit, labeled_table
from vipc.experiments.receipts import receipt, still_holds
from vipc.experiments.sources import Sources, sources_of
from vipc.experiments.worker import env_for, failure
from vipc.outputs.document import Document, Progress
from vipc.outputs.folder import Folder, file_name, writing
from vipc.reads.observer import observing, reads_of
from vipc.simulation.threads import one_blas_thread
from vipc.tuning.tune import tune

HEADINGS = {
    "mae": "MAE",
    "default_mae": "untuned",
    "held_out_mae": "held-out MAE",
    "held_out_default_mae": "held-out untuned",
    "effort": "effort",
    "sensitivity_peak": "sensitivity peak",
    "within_limits": "within limits",
    "evaluations": "evaluations",
}


class Tuned(NamedTuple):
    """`case` has the tuned settings, or its own if tuning failed. `summary` has a "status" and the scores."""

    case: Case
    summary: dict[str, Any]


def tune_cases(
    cases: Sequence[Case],
    *,
    seed: int = 0,
    budget: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    out: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[Tuned]:
    """Settings from a file are where the search starts, and others stay fixed.

    Each result is saved at once in the folder `out`, or as the file `out` if that ends in ".toml",
    and is not tuned again while nothing changes. After Ctrl-C, the list holds those that were reached.
    """
    check_jobs(jobs)
    cases = Experiment(cases).cases
    with writing(out if out and out.suffix.lower() != ".toml" else None):
        return _tune_cases(cases, seed, budget, jobs, scheduler, out, progress)


def _tune_cases(
    cases: list[Case],
    seed: int,
    budget: int | None,
    jobs: int,
    scheduler: str | None,
    out: Path | None,
    progress: Progress,
) -> list[Tuned]:
    sources = sources_of(cases)
    plan(cases, [seed], {index: [seed] for index in range(len(cases))}, workers=False, trajectories=False)
    paths = _paths(cases, out) if out else []
    keys = [
        f"{key}/{seed}/{budget}/{sorted(_fixed(case))}"
        for key, case in zip(fingerprints(cases, sources), cases, strict=True)
    ]
    found = {
        i: each for i, path in enumerate(paths) if (each := _stored(cases[i], path, keys[i], sources[i]))
    }
    left = [index for index in range(len(cases)) if index not in found]
    here = scheduler is None and (jobs == 1 or len(left) < 2)

    def advance(done: int, total: int, best: float) -> None:
        progress(len(found) * total + done, len(cases) * total)

    tune_one = partial(_tune_observed, seed=seed, budget=budget, progress=advance if here else False)
    work = knowing_ids(tune_one, (case.scenario.env for case in cases))
    with suppress(KeyboardInterrupt):
        for place, result in distribute(
            work, [cases[index] for index in left], 1 if here else jobs, scheduler
        ):
            index = left[place]
            found[index], reads = result or (Tuned(cases[index], {"status": "error", "reason": LOST}), [])
            case, summary = found[index]
            if paths and summary["status"] == "ok":
                scores = {name: value for name, value in summary.items() if name != "status"}
                origin = (
                    {name: text for name, text in case.labels.items() if text and name != "controller"}
                    | scores
                    | {"key": _sealed(keys[index], case.settings)}
                    | ({"reads": receipt(reads, sources[index], paths[index].parent)} if reads else {})
                )
                text = settings_text(case.controller, case.settings, origin, paths[index].parent)
                Folder(paths[index].parent).replace({paths[index].name: text.encode()})
            if not here:
                progress(len(found), len(cases))
            if summary.get("interrupted"):
                break
    return [
        Tuned(case, summary | ({"file": str(paths[index])} if paths and summary["status"] == "ok" else {}))
        for index, (case, summary) in sorted(found.items())
    ]


def _paths(cases: Sequence[Case], out: Path) -> list[Path]:
    if out.suffix.lower() == ".toml":
        if len(cases) > 1:
            raise InputError(
                f"{out} can hold one controller, and {len(cases)} rows are to be tuned. "
                "Name a folder, or one controller and one reference."
            )
        return [out]
    scenarios = list(dict.fromkeys(case.scenario.labels for case in cases))
    numbers = [f"{scenarios.index(case.scenario.labels) + 1}-" * (len(scenarios) > 1) for case in cases]
    return [
        out / f"{number}{file_name(case.label)}.toml" for number, case in zip(numbers, cases, strict=True)
    ]


def _stored(case: Case, path: Path, key: str, sources: Sources) -> Tuned | None:
    """The result in a file, if it still holds. A file that no tuning wrote is not ours to replace."""
    if not path.exists():
        return None
    summary = None
    with suppress(InputError):
        summary = read_description(path).get("tuning")
    if not isinstance(summary, dict) or "key" not in summary:
        raise InputError(
            f"{path} was not written by vipc tune, and is in the way. Move it, or choose another --out."
        )
    settings = read_settings(path)[1]
    unchanged = summary.pop("key") == _sealed(key, settings)
    if (
        unchanged
        and still_holds(summary.pop("reads", None), sources, path.parent)
        and not summary.get("interrupted")
    ):
        return Tuned(replace(case, settings=settings), {"status": "ok"} | summary)
    return None


def _sealed(key: str, settings: Mapping[str, Any]) -> str:
    """The scores in a file no longer hold once its settings are edited."""
    text = json.dumps(map_files(storable(plain(settings)), os.path.basename), sort_keys=True)
    return f"{key}/{zlib.crc32(text.encode()):08x}"


def _fixed(case: Case) -> dict[str, Any]:
    start = resolve(case.source)[2] if case.source else {}
    return {name: value for name, value in case.settings.items() if repr(value) != repr(start.get(name))}


def _tune_observed(case: Case, **options: Any) -> tuple[Tuned, list[Any]]:
    """With what its plug-ins have read."""
    files = sources_of([case])[0].files
    with observing() if files else nullcontext():
        return _tune(case, **options), reads_of(files)


def _tune(case: Case, seed: int, budget: int | None, progress: Callable[..., None] | bool) -> Tuned:
    with one_blas_thread(), closing(env_for(case.scenario)) as env, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No setting of")  # the table says so
        try:
            options: dict[str, Any] = {"budget": budget, "start": case.scenario.start, "progress": progress}
            controller = tune(env, case.source or case.controller, seed, **options, **_fixed(case))
            return Tuned(
                replace(case, settings=controller.given), {"status": "ok"} | controller.tuning.summary()
            )
        except Exception as error:
            return Tuned(case, dict(zip(("status", "reason"), failure(error), strict=True)))


def tuning_report(results: Sequence[Tuned]) -> Document:
    rows = [case.labels | summary | {"settings": dict(case.settings)} for case, summary in results]
    table = labeled_table("tuning", "Tuning", rows, HEADINGS | {"file": "saved as"})
    notes = [
        "The limits are an effort of 1 and a sensitivity peak of 2. Held-out runs have other seeds, and the "
        "reference at other speeds."
    ]
    notes += [AT_LIMIT_NOTE] * any(map(at_limit, rows))
    for row in rows:
        if row["status"] != "ok":
            notes.append(f"{row['controller']} was not tuned: {row['reason']}")
        elif row["interrupted"]:
            notes.append(f"{row['controller']} was interrupted, and has the best settings so far.")
        elif not row["within_limits"]:
            notes.append(f"No setting of {row['controller']} met the limits. It has the nearest stable one.")
    return Document("Tuning", [table], notes=notes)


def was_interrupted(results: Sequence[Tuned], cases: Sequence[Case]) -> bool:
    return len(results) < len(cases) or any(summary.get("interrupted") for _, summary in results)
