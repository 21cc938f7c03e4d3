"""The commands that run experiments."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from vipc.cli import options
from vipc.cli.options import FormatName, chosen_cases
from vipc.cli.terminal import INTERRUPTED, log, progress, save, show
from vipc.errors import DesignError, InputError
from vipc.outputs.document import Document
from vipc.outputs.folder import Folder, writing

if TYPE_CHECKING:
    from vipc.experiments.experiment import Experiment
    from vipc.experiments.results import Results


def compare(
    envs: options.Env = None,
    controllers: options.Controllers = None,
    references: options.References = None,
    assignments: options.Assignments = None,
    seeds: options.Seeds = 1,
    seed: options.Seed = 0,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="Give each row's paired difference from this controller.")
    ] = None,
    start: options.Start = 0.0,
    tune: Annotated[bool, Option("--tune", help="First tune every row, with the same budget.")] = False,
    budget: options.Budget = None,
    per_joint: options.PerJoint = False,
    animate: options.Animate = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """The MAE table. With no options, the paper's Table I with LQG beside it."""
    from vipc.experiments.experiment import Experiment
    from vipc.studies.paper import beside_published

    cases = chosen_cases(envs, controllers, references, assignments, start)
    experiment = Experiment(cases, range(seed, seed + seeds), baseline, "Tracking error")
    if budget is not None and not tune:
        raise InputError("--budget belongs to --tune. Add that, or leave it out.")
    with writing(out):
        tuning = _tune(experiment, budget, jobs, scheduler, out, format_name) if tune else Document("", [])
        results = _run(experiment, jobs, scheduler, out, animate)
        summary = beside_published(results, results.report(per_joint=per_joint))
        summary = replace(
            summary, tables=[*summary.tables, *tuning.tables], notes=[*summary.notes, *tuning.notes]
        )
        _deliver(results, summary, format_name, out, animate)


def run(
    file: Annotated[Path, Argument(metavar="FILE", help="An experiment file, or a results folder to rerun.")],
    per_joint: options.PerJoint = False,
    animate: options.Animate = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """An experiment file. Results go to results/NAME, and the same command resumes from there."""
    from vipc.experiments.files import load_experiment

    experiment = load_experiment(file)
    out = out or (file if file.is_dir() else Path("results", file.stem))
    with writing(out):
        results = _run(experiment, jobs, scheduler, out, animate)
        _deliver(results, results.report(per_joint=per_joint), format_name, out, animate)


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    per_joint: options.PerJoint = False,
    out: options.Out = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """The table of a results folder, without running it again. With --out, its plots are drawn anew."""
    from vipc.experiments.results import load_results

    results = load_results(folder)
    _deliver(results, results.report(per_joint=per_joint), format_name, out, False)


def reproduce(
    study: Annotated[str, Argument(metavar="STUDY", help="Such as table-1; `vipc list studies` has all.")],
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """A published table or figure, beside the published values."""
    from vipc import studies

    with writing(out):
        with progress(study) as advance:
            asked = studies.Options(options.assignments(assignments), seed, jobs, scheduler, out, advance)
            result = studies.reproduce(study, asked)
        show(result, format_name)
        save(result, out)


@contextmanager
def _resumable(out: Path | None) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError):
        if out is not None:
            log.warning("Stopped. The finished runs are kept in %s, and the same command resumes.", out)
        raise


def _tune(
    experiment: Experiment,
    budget: int | None,
    jobs: int,
    scheduler: str | None,
    out: Path | None,
    format_name: str,
) -> Document:
    """Give the experiment tuned settings, which are found on noise that it does not score."""
    from vipc.experiments.tuned import tune_cases, tuning_report, was_interrupted

    seed, folder = max(experiment.seeds) + 1, out and out / "tuned"
    with progress("Tuning") as advance:
        found = tune_cases(
            experiment.cases,
            seed=seed,
            budget=budget,
            jobs=jobs,
            scheduler=scheduler,
            out=folder,
            progress=advance,
        )
    if was_interrupted(found, experiment.cases):
        if found:
            show(tuning_report(found), "json" if out is None else format_name)  # only JSON holds the settings
        raise Exit(INTERRUPTED)
    experiment.cases = [
        replace(case, settings=each.case.settings) for case, each in zip(experiment.cases, found, strict=True)
    ]
    return tuning_report(found)


def _run(
    experiment: Experiment, jobs: int, scheduler: str | None, out: Path | None, animate: bool
) -> Results:
    if animate:
        from vipc.experiments.animation import check_drawable

        if out is None:
            raise InputError("--animate needs a folder for the GIFs. Add --out DIR.")
        for scenario in {case.scenario.name: case.scenario for case in experiment.cases}.values():
            check_drawable(scenario)
    with _resumable(out), progress("Runs") as advance:
        results = experiment.run(jobs=jobs, scheduler=scheduler, out=out, progress=advance)
    if all(row["status"] == "unsuitable" for row in results.rows):
        raise DesignError(
            "\n".join(dict.fromkeys(f"{row['controller']}: {row['reason']}" for row in results.rows))
        )
    return results


def _deliver(results: Results, summary: Document, format_name: str, out: Path | None, animate: bool) -> None:
    """Print first, so that a folder that cannot be written does not cost the table."""
    show(summary, format_name)
    if out is None:
        return
    with _resumable(out), writing(out):
        results.save(out, summary)
        if animate:
            from vipc.experiments.animation import save_animations

            with progress("Animations") as advance:
                save_animations(results, Folder(out), advance)
    log.info("Saved. Open %s.", out / "report.html")
