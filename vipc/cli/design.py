"""The commands that help to choose settings."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from vipc.cli import options
from vipc.cli.options import FormatName, chosen_cases
from vipc.cli.terminal import INTERRUPTED, progress, save, show
from vipc.errors import DesignError, InputError


def analyze(
    envs: options.Env = None,
    controllers: options.Controllers = None,
    references: options.References = None,
    assignments: options.Assignments = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="SETTING", help="Give the range in which it is stable.")
    ] = None,
    maps: Annotated[
        list[str] | None,
        Option(
            "--map", metavar="SETTING[=LOW,HIGH]", help="Give it twice, to map stability and MAE over both."
        ),
    ] = None,
    out: options.Out = None,
    format_name: options.Format = FormatName.table,
) -> None:
    """Stability, margins and the settled error, of any controller."""
    from vipc.experiments.analyzed import analyze_cases

    if maps and out is None:
        raise InputError("--map needs a folder for its figure. Add --out DIR.")
    axes = dict.fromkeys(each for each in maps or () if "=" not in each)
    axes |= options.assignments([each for each in maps or () if "=" in each])
    with progress("Analysis") as advance:
        report = analyze_cases(
            chosen_cases(envs, controllers, references, assignments), ranges or (), axes, advance
        )
    show(report, format_name)
    save(report, out)


def tune(
    envs: options.Env = None,
    controllers: options.Controllers = None,
    references: options.References = None,
    assignments: options.Assignments = None,
    budget: options.Budget = None,
    seed: options.Seed = 0,
    start: options.Start = 0.0,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    out: Annotated[
        Path, Option(metavar="DIR_OR_FILE", help="A folder for the settings files, or one NAME.toml.")
    ] = Path("results", "tuned"),
    format_name: options.Format = FormatName.table,
) -> None:
    """Find the settings with the least MAE within fair limits, and save them. --set fixes a setting."""
    from vipc.experiments.tuned import tune_cases, tuning_report, was_interrupted

    cases = chosen_cases(envs, controllers, references, assignments, start)
    with progress("Tuning") as advance:
        found = tune_cases(
            cases, seed=seed, budget=budget, jobs=jobs, scheduler=scheduler, out=out, progress=advance
        )
    if len(found) == len(cases) and not any(summary["status"] == "ok" for _, summary in found):
        raise DesignError("\n".join(f"{case.label}: {summary['reason']}" for case, summary in found))
    if found:
        show(tuning_report(found), format_name)
    if was_interrupted(found, cases):
        raise Exit(INTERRUPTED)
