"""Analyzing the rows of an experiment."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from vipc.analysis.ranges import stability_map, stable_range
from vipc.analysis.report import analyze
from vipc.checks import numbers
from vipc.descriptions import spelling
from vipc.errors import DesignError, InputError, unknown
from vipc.experiments.cases import Case
from vipc.experiments.experiment import Experiment
from vipc.experiments.jobs import plan
from vipc.experiments.presentation import AT_LIMIT_NOTE, at_limit, labeled_table
from vipc.experiments.worker import controller_for, env_for, failure
from vipc.outputs.document import Document, Progress
from vipc.simulation.loops import tracking_env

HEADINGS = {
    "stable": "stable",
    "steady_state_mae": "settled MAE",
    "steady_state_action_rms": "RMS action",
    "gain_margin": "gain margin",
    "phase_margin": "phase (deg)",
    "delay_margin": "delay (s)",
    "sensitivity_peak": "sens. peak",
    "bandwidth": "bandwidth",
    "noise_gain": "noise gain",
}
MAP_POINTS = 21  # on each axis
MAP_REACH = 30  # the factor on either side of the present value, where no range is given


def analyze_cases(
    cases: Sequence[Case],
    ranges: Sequence[str] = (),
    axes: Mapping[str, Any] | None = None,
    progress: Progress = lambda done, total: None,
) -> Document:
    """Margins and steady state of each row.

    Args:
        ranges: settings whose stable range is wanted, of each controller that has them.
        axes: two settings to map, each with (low, high) or None.
    """
    cases, axes = Experiment(cases).cases, axes or {}
    if len(axes) not in (0, 2):
        raise InputError(f"A map needs two settings, got {', '.join(axes)}. Give --map twice.")
    plan(cases, [0], {index: [0] for index in range(len(cases))}, workers=False, trajectories=False)
    rows: list[dict[str, Any]] = []
    spans, notes, figures = [], [], dict[str, Callable[[], Any]]()
    scenarios, numeric = list(dict.fromkeys(case.scenario.labels for case in cases)), dict[str, None]()
    for done, case in enumerate(cases):
        progress(done, len(cases))
        with closing(env_for(case.scenario)) as env:
            try:
                controller = controller_for(case, env)
                report = analyze(env, controller)
            except Exception as error:
                status, reason = failure(error)
                rows.append(case.labels | {"status": status, "reason": reason})
                notes.append(f"{case.label}: {reason}")
                continue
            labels = case.labels | {"reference": case.scenario.reference or str(tracking_env(env).reference)}
            poles = [[pole.real, pole.imag] for pole in report.poles.astype(complex).tolist()]
            rows.append(labels | report.summary() | {"poles": poles})
            notes += [f"{case.label}{' (local verdict)' * report.local}: {report.note}."] * bool(report.note)
            prefix = f"{scenarios.index(case.scenario.labels) + 1}-{case.label}"
            title = ", ".join(filter(None, labels.values()))
            kinds = ["bode"] * bool(report.response) + ["poles"] * bool(report.response and report.poles.size)
            figures |= {f"{prefix}-{kind}": partial(_draw, kind, report, title) for kind in kinds}
            own = {
                key: value
                for key, value in (controller.settings if report.design else {}).items()
                if np.asarray(value).dtype.kind == "f"
            }
            numeric |= dict.fromkeys(own)
            for name in filter(None, (spelling(each, own) for each in ranges)):
                spans.append(labels | {"setting": name, "value": own[name]} | _span(env, case, name))
            if axes and all(spelling(name, own) for name in axes):
                grid = {
                    (key := spelling(name, own) or name): _axis(name, ends, own[key])
                    for name, ends in axes.items()
                }
                others = {key: value for key, value in case.settings.items() if key not in grid}
                found = stability_map(env, case.controller, grid, **others)
                figures[f"{prefix}-map"] = partial(_draw, "stability", found, title)
    if not any("stable" in row for row in rows):
        raise DesignError("\n".join(dict.fromkeys(notes)))
    for name in (name for name in [*ranges, *axes] if not spelling(name, numeric)):
        raise unknown("numeric setting", name, numeric)
    if axes and not any(name.endswith("-map") for name in figures):
        raise InputError(f"No controller has both {' and '.join(axes)}. Choose two settings of one.")
    tables = [labeled_table("analysis", "Analysis", rows, HEADINGS)]
    columns = {"setting": "setting", "value": "now", "low": "stable from", "high": "to", "reason": "note"}
    tables += [labeled_table("ranges", "Stable ranges", spans, columns)] if spans else []
    general = (
        "Margins are at the plant's input, and bandwidth is in rad/s. Both leave out the action limit. "
        "The status is that of one run."
    )
    return Document(
        "Analysis",
        tables,
        figures,
        [general, *[AT_LIMIT_NOTE] * any(map(at_limit, rows)), *dict.fromkeys(notes)],
    )


def _span(env: Any, case: Case, name: str) -> dict[str, Any]:
    try:
        return dict(
            zip(("low", "high"), stable_range(env, case.controller, name, **case.settings), strict=True)
        )
    except DesignError as error:
        return {"reason": str(error)}


def _axis(name: str, ends: Any, present: Any) -> Any:
    if ends is None:
        ends = np.mean(present) * np.array([1 / MAP_REACH, MAP_REACH])
    values = numbers(f"The range of {name}", ends)
    if values.shape != (2,) or values[0] >= values[1]:
        raise InputError(
            f"The range of {name} must be LOW,HIGH, such as --map {name}=0.1,10, got {values.tolist()}."
        )
    return (np.geomspace if values[0] > 0 else np.linspace)(values[0], values[1], MAP_POINTS)


def _draw(kind: str, subject: Any, title: str) -> Any:
    from vipc.analysis import plots
    from vipc.outputs.figures import literal

    figure = getattr(plots, kind)(subject)
    figure.suptitle(": ".join(filter(None, [literal(title), figure.get_suptitle()])), fontsize=11)
    return figure
