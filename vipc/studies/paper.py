"""Baioumy, Mattamala and Hawes, "Variational Inference for Predictive and Reactive Controllers"."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from vipc.experiments.combinations import cross
from vipc.experiments.experiment import Experiment
from vipc.experiments.results import Results
from vipc.outputs.document import Document
from vipc.outputs.table import Row, Table
from vipc.studies import Options, Study
from vipc.studies.paper_attractor import ATTRACTOR_SETTINGS, control, estimation

PLANT = "mass-spring-damper"
REFERENCES = ("sin(0.3t)", "sin(t)")
CONTROLLERS = ("reactive", "predictive", "predictive-feedforward")
PUBLISHED = {  # Table I
    "sin(0.3t)": dict(zip(CONTROLLERS, (1.75e-1, 5.34e-2, 9.89e-5), strict=True)),
    "sin(t)": dict(zip(CONTROLLERS, (4.52e-1, 1.21e-2, 4.78e-3), strict=True)),
}
SETTINGS = {"dt": 0.001, "duration": 30.0, "position_noise": 0.0, "velocity_noise": 0.0, "force_noise": 0.0}


def beside_published(results: Results, report: Document) -> Document:
    """Add the paper's value to each row on its plant, and say what the paper leaves open."""
    values = [
        PUBLISHED.get(row["reference"].replace(" ", "").replace("*", ""), {}).get(row["controller"])
        if case.scenario.name == PLANT and case.scenario.arguments.keys() <= {"reference", *SETTINGS}
        else None
        for case, row in zip(results.cases, results.rows, strict=True)
    ]
    if not any(values):
        return report
    *others, table = report.tables
    rows = [{**row, "published_mae": value} for row, value in zip(table.rows, values, strict=True)]
    shown = [_after_mae(line, value) for line, value in zip(table.shown or (), values, strict=True)]
    facts = next(filter(None, map(results.facts, range(len(rows)))), SETTINGS)
    notes = [
        '"paper" is Table I of Baioumy, Mattamala and Hawes. The paper gives no gains, time step or '
        "duration, so "
        ""
        f"the match is loose. Ours: dt = {facts['dt']:g} s, {facts['duration']:g} s "
        "from rest at 0, |action| <= 50 N, "
        "and these settings (--out saves all of them):",
        *_gains(results),
    ]
    return replace(
        report, tables=[*others, replace(table, rows=rows, shown=shown)], notes=[*notes, *report.notes]
    )


def _after_mae(line: Row, value: float | None) -> Row:
    items = list(line.items())
    items.insert(list(line).index("MAE") + 1, ("paper", value))
    return dict(items)


def _gains(results: Results) -> list[str]:
    main = ("tau", "action_rate", "belief_rate", "bandwidth")
    lines = {}
    for index, case in enumerate(results.cases):
        used = results.facts(index).get("settings", {})
        if numbers := [f"{key} = {used[key]:.4g}" for key in main if isinstance(used.get(key), float)]:
            lines[case.name] = f"{case.name}: {', '.join(numbers)}"
    return ["; ".join(lines.values()) + "."] if lines else []


def _run(options: Options, references: Sequence[str], controllers: Sequence[str]) -> Results:
    settings = {key: options.settings[key] for key in SETTINGS}
    experiment = Experiment(
        cross([PLANT], controllers, references, settings=settings), [options.seed], name="Table I"
    )
    return experiment.run(
        jobs=options.jobs, scheduler=options.scheduler, out=options.out, progress=options.progress
    )


def _tracking(figures: Mapping[str, tuple[str, str]], options: Options) -> Document:
    """`figures` holds the kind and the reference of each. With none, this is the table alone."""
    references = list(dict.fromkeys(reference for _, reference in figures.values()) or REFERENCES)
    results = _run(options, references, CONTROLLERS)
    report = beside_published(results, results.report())
    drawn = {
        name: report.figures[f"{references.index(reference) + 1}-{kind}"]
        for name, (kind, reference) in figures.items()
    }
    return replace(report, figures=drawn)


_FIGURES = {
    "figure-3": ("response", "sin(0.3t)"),
    "figure-4": ("error", "sin(0.3t)"),
    "figure-5": ("response", "sin(t)"),
}


def _everything(options: Options) -> Document:
    parts = [
        _tracking(_FIGURES, options),
        *(part(replace(options, settings=ATTRACTOR_SETTINGS)) for part in (estimation, control)),
    ]
    figures: dict[str, Callable[[], Any]] = {
        name: draw for part in parts for name, draw in part.figures.items()
    }
    tables: list[Table] = [table for part in parts for table in part.tables]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return Document(
        "Variational Inference for Predictive and Reactive Controllers",
        tables,
        dict(sorted(figures.items())),
        notes,
    )


def _figure(name: str, summary: str) -> Study:
    return Study(summary, partial(_tracking, {name: _FIGURES[name]}), SETTINGS)


PAPER = Study("The paper's Table I and Figures 1 to 5", _everything, SETTINGS)
TABLE_1 = Study("Paper: MAE of the reactive and predictive controllers", partial(_tracking, {}), SETTINGS)
FIGURE_1 = Study(
    "Paper: the reactive belief is biased toward the target by 1/tau", estimation, ATTRACTOR_SETTINGS
)
FIGURE_2 = Study("Paper: reactive control for several 1/tau", control, ATTRACTOR_SETTINGS)
FIGURE_3 = _figure("figure-3", "Paper: response to sin(0.3t)")
FIGURE_4 = _figure("figure-4", "Paper: error on sin(0.3t)")
FIGURE_5 = _figure("figure-5", "Paper: response to sin(t)")
