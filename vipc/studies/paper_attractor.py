"""The paper's Figures 1 and 2: what 1/tau does to the reactive controller's belief and to its control."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from vipc.checks import numbers
from vipc.controllers.registry import make_controller
from vipc.experiments.environments import make_env
from vipc.outputs.document import Document
from vipc.outputs.table import Table
from vipc.simulation.run import Run
from vipc.simulation.simulate import simulate
from vipc.studies import Options

START = (-0.5, -1.0)  # the paper's
GAINS = {  # from the first author's public example
    "position_precision": 1.4,
    "velocity_precision": 0.6,
    "attractor_precision": 0.1,
    "attractor_velocity_precision": 0.5,
    "belief_rate": 20.0,
    "action_rate": 500.0,
}
ATTRACTOR_SETTINGS = {
    "inverse_tau": [0.1, 1.0, 2.0, 8.0],
    "target": 1.0,
    "dt": 0.001,
    "duration": 10.0,
    **GAINS,
}


def _runs(options: Options, **changes: Any) -> dict[float, Run]:
    given = options.settings
    gains = {key: given[key] for key in GAINS} | changes
    plant = {"reference": given["target"], "dt": given["dt"], "duration": given["duration"]}
    with closing(make_env("mass-spring-damper", initial_state=START, **plant)) as env:
        return {
            pull: simulate(
                env,
                make_controller("reactive", env, tau=1 / pull if pull else np.inf, **gains),
                options.seed,
                record=True,
            )
            for pull in numbers("inverse_tau", given["inverse_tau"], "nonnegative").ravel().tolist()
        }


def _note(given: Mapping[str, Any]) -> str:
    return (
        "For Figures 1 and 2 the paper gives the start (-0.5 m, -1 m/s), but no gains, target, time step "
        "or duration. Ours, with the gains of the first author's public example by default: "
        f"{', '.join(f'{key} = {value}' for key, value in given.items() if key != 'inverse_tau')}."
    )


def _belief(run: Run) -> Any:
    assert run.trace is not None
    return run.trace["beliefs"]["position_belief"]


def estimation(options: Options) -> Document:
    """The mass swings freely, as in the paper, while the belief follows it."""
    runs = _runs(options, action_rate=0.0)
    rows = [
        {
            "1/tau": pull,
            "status": run.status,
            "belief to position": np.abs(_belief(run) - run.position).mean() if run.status == "ok" else None,
            "belief to target": np.abs(_belief(run) - run.reference).mean() if run.status == "ok" else None,
        }
        for pull, run in runs.items()
    ]
    title = "Figure 1: state estimation without action"
    table = Table("figure-1", f"{title}, mean distance in m", rows)
    return Document(
        title, [table], {"figure-1": partial(_draw, title, runs, True)}, [_note(options.settings)]
    )


def control(options: Options) -> Document:
    runs = _runs(options)
    rows = [
        {"1/tau": pull, "status": run.status}
        | {
            name: getattr(run, name) if run.status == "ok" else None
            for name in ("mae", "overshoot", "action_peak", "saturation")
        }
        for pull, run in runs.items()
    ]
    notes = [
        f"1/tau = {pull:g} is unstable: {run.reason}." for pull, run in runs.items() if run.status != "ok"
    ]
    title = "Figure 2: control"
    figures = {"figure-2": partial(_draw, title, runs, False)}
    return Document(title, [Table("figure-2", title, rows)], figures, [_note(options.settings), *notes])


def _draw(title: str, runs: Mapping[float, Run], beliefs: bool) -> Any:
    from vipc.outputs.figures import add_legend, line_style, new_figure
    from vipc.outputs.plots import thinned

    figure, (panel,) = new_figure(title)
    first = next(iter(runs.values()))
    panel.plot(first.time, first.reference, "k--", linewidth=1, label="target")
    if beliefs:
        panel.plot(first.time, first.position, color="0.8", linewidth=4, label="position")
    for index, (pull, run) in enumerate(runs.items()):
        values = (_belief(run) if beliefs else run.position)[:, 0]
        label = f"1/tau = {pull:g}" + ("" if run.status == "ok" else " (unstable)")
        style = line_style(index) | {"linestyle": "-", "linewidth": 1.4 if run.status == "ok" else 0.8}
        panel.plot(*thinned(run.time, values), label=label, **style)
    reach = 3 * max(np.abs(first.reference).max(), 1.0)  # so that an unstable run does not flatten the others
    panel.set(xlabel="time (s)", ylabel="position belief (m)" if beliefs else "position (m)")
    panel.set_ylim(*np.clip(panel.get_ylim(), -reach, reach))
    return add_legend(figure)
