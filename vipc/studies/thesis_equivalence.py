"""Comparison I of Coehoorn's thesis: the reduced controller tends to LQG, thanks to one substitution."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from vipc.generalized.continuous_lqg import continuous_lqg
from vipc.generalized.equivalence import equivalent_tuning
from vipc.generalized.quadratic_cost import QuadraticProblem, lq_cost
from vipc.generalized.reduced import reduced_controller
from vipc.models.linear import LinearModel
from vipc.outputs.document import Document
from vipc.outputs.table import Row, Table
from vipc.studies import Options, Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RATES = 10.0 ** np.arange(2, 7)
UNIT_NOISE = {"process_intensity": 1.0, "measurement_intensity": 1.0}
NOTES = (
    "Noise intensities and weights are 1, and rate is that of the velocity belief and of the action. The "
    "thesis replaces y in the action's equation by its expected value. That is another controller, not a "
    "limit: without it, the plant keeps its own poles.",
)


def run(options: Options) -> Document:
    settings = options.settings
    plant = LinearModel(settings["A"], settings["B"], settings["C"])
    problem = QuadraticProblem.of(plant, 1.0, 1.0, **UNIT_NOISE)
    optimum = continuous_lqg(plant, 1.0, 1.0, **UNIT_NOISE).cost
    tuning = equivalent_tuning(plant, 1.0, 1.0, **UNIT_NOISE)
    rows = []
    for rate in RATES.tolist():
        row = {"rate": rate, "lqg_cost": optimum}
        for suffix, substitute in ("", True), ("_without_substitution", False):
            controller = reduced_controller(
                plant, tuning, velocity_rate=rate, action_rate=rate, substitute=substitute
            )
            loop = problem.close(controller.with_inputs(plant.outputs)).rounded()
            row[f"cost{suffix}"] = lq_cost(plant, controller, 1.0, 1.0, **UNIT_NOISE)
            row[f"largest_pole{suffix}"] = float(np.linalg.eigvals(loop.A).real.max())
        rows.append(row | {"excess": row["cost"] / optimum - 1})
    shown = [
        {
            "rate": f"{row['rate']:.0e}",
            "cost": f"{row['cost']:.6f}",
            "LQG": f"{optimum:.6f}",
            "largest pole": row["largest_pole"],
            "the same without the substitution": f"{row['largest_pole_without_substitution']:+.5f}",
        }
        for row in rows
    ]
    table = Table("table", "The reduced controller as its rates grow", rows, shown)
    return Document(
        "Comparison I: when active inference is LQG", [table], {"convergence": partial(_figure, rows)}, NOTES
    )


def _figure(rows: Sequence[Row]) -> Figure:
    from vipc.outputs.figures import add_legend, line_style, new_figure

    figure, (costs, poles) = new_figure("The reduced controller as its rates grow", 2)
    for index, (suffix, label) in enumerate([("", "with"), ("_without_substitution", "without")]):
        style = line_style(index) | {"marker": "o", "label": f"{label} the substitution"}
        costs.loglog(RATES, [row[f"cost{suffix}"] / row["lqg_cost"] - 1 for row in rows], **style)
        poles.semilogx(RATES, [row[f"largest_pole{suffix}"] for row in rows], **style)
    costs.set(ylabel="cost / LQG's - 1")
    poles.axhline(0, color="black", linewidth=0.6)
    poles.set(xlabel="rate", ylabel="largest real part of a pole")
    return add_legend(figure)


COMPARISON_1 = Study(
    "The thesis's section 4-2: the limit in which active inference equals LQG",
    run,
    {"A": 1.0, "B": 1.0, "C": 1.0},
)
