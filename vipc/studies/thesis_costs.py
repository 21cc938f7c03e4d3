"""Comparison II of Coehoorn's thesis: tuned active inference against optimal LQG under colored noise."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vipc.errors import unknown
from vipc.generalized.tuning.tuner import TuningError, tune_generalized
from vipc.outputs.document import Document
from vipc.outputs.table import Row, Table
from vipc.studies import Options, Study
from vipc.studies.thesis_draws import Case, Scores, cases_of, score_all, with_decimals

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Family(NamedTuple):
    """`published` is what the thesis says of the median, for n up to 3 and for larger n."""

    title: str
    channels: int
    order: int
    published: tuple[str, str]


FAMILIES = {
    "siso": Family("SISO, p = 2", 1, 2, ("within 1.05", "above 1.05")),
    "mimo": Family("MIMO, p = 2", 3, 2, ("within 2", "")),
    "siso-5": Family("SISO, p = 5", 1, 5, ("infinite", "infinite")),
}
NOTES = (
    "Each ratio is the exact stationary cost of the tuned controller, with a derivative filter of 1e-4 s, "
    "over that of optimal LQG. A failed tuning counts as infinite. The systems follow the thesis's recipe "
    "but are not its draws. For its full size, use --set systems=100 --set states=6.",
    "With free matrix rates, active inference can imitate almost any linear controller of its order. A ratio "
    "near 1 shows that, and says little for the free-energy principle.",
)
RATIOS = ("median", "best", "worst_stable")


def score(case: Case) -> Scores:
    plant, redrawn = case.draw()
    start = time.process_time()
    try:
        ratio = tune_generalized(plant, 1.0, 1.0, order=case.order, seed=case.seed).ratio
    except TuningError:
        ratio = np.inf
    return {"ratio": ratio, "redrawn": redrawn, "cpu_seconds": time.process_time() - start}


def run(options: Options) -> Document:
    families = [FAMILIES[name] for name in _names(options.settings["cases"])]
    titled = [
        (each.title, case) for each in families for case in cases_of(options, each.channels, each.order)
    ]
    scores = score_all(score, [case for _, case in titled], options, "comparison-2")
    lost = {"ratio": np.inf, "redrawn": 0, "cpu_seconds": 0.0}
    rows = [
        {"case": title, "n": case.states, "index": case.number}
        | {key: found.get(key, lost[key]) for key in lost}
        for (title, case), found in zip(titled, scores, strict=True)
    ]
    pooled, single, figures = [], [], {}
    for family in families:
        own = [row for row in rows if row["case"] == family.title]
        for sizes, published in zip(((1, 2, 3), (4, 5, 6)), family.published, strict=True):
            if chosen := [row for row in own if row["n"] in sizes]:
                pooled.append(_summary(chosen) | {"thesis_median": published})
                single += [_summary(part) for n in sizes if (part := [row for row in own if row["n"] == n])]
        figures[f"figure-4-{list(FAMILIES.values()).index(family) + 1}"] = partial(_figure, family.title, own)
    tables = [
        Table("table", "Cost over that of optimal LQG", pooled, with_decimals(pooled, *RATIOS)),
        Table("by_states", "The same for each number of states", single, with_decimals(single, *RATIOS)),
    ]
    return Document("Comparison II: generalized active inference against LQG", tables, figures, NOTES)


def _names(cases: Any) -> list[str]:
    names = cases if isinstance(cases, list | tuple) else str(cases).split(",")
    for name in names or [""]:
        if name not in FAMILIES:
            raise unknown("case", name, FAMILIES)
    return list(dict.fromkeys(names))


def _summary(rows: Sequence[Row]) -> dict[str, Any]:
    ratios, first, last = np.array([row["ratio"] for row in rows]), rows[0]["n"], rows[-1]["n"]
    stable = ratios[np.isfinite(ratios)]
    return {
        "case": rows[0]["case"],
        "n": str(first) if first == last else f"{first} to {last}",
        "systems": len(rows),
        "stable": len(stable),
        "median": float(np.median(ratios)),
        "best": float(ratios.min()),
        "worst_stable": float(stable.max()) if len(stable) else np.inf,
        "redrawn": sum(row["redrawn"] for row in rows),
        "mean_cpu_seconds": round(float(np.mean([row["cpu_seconds"] for row in rows])), 1),
    }


def _figure(title: str, rows: Sequence[Row]) -> Figure:
    """One logarithmic axis of the excess holds both the thesis's overview and its close-up."""
    from vipc.outputs.figures import COLORS, add_legend, new_figure

    figure, (axes,) = new_figure(f"{title}: cost over that of optimal LQG")
    n, excess = np.array([[row["n"], row["ratio"] - 1] for row in rows]).T
    sizes, stable = np.unique(n), np.isfinite(excess)
    across = n + 0.4 * (np.array([row["index"] for row in rows]) + 0.5) / (len(rows) / len(sizes)) - 0.2
    axes.plot(
        across[stable], excess[stable], "o", color=COLORS[0], markersize=3, alpha=0.6, label="one system"
    )
    medians = [np.median(excess[n == size]) for size in sizes]
    axes.plot(sizes, medians, "_", color=COLORS[1], markersize=30, markeredgewidth=2, label="median")
    if not stable.all():
        top = np.full((~stable).sum(), 0.98)
        axes.plot(
            across[~stable], top, "x", color=COLORS[6], transform=axes.get_xaxis_transform(), label="failed"
        )
    highest = max(1.0, 3 * excess[stable].max(initial=0))
    lowest = min(1e-3, excess[stable].min(initial=1) / 2)
    axes.set(xlabel="states n", ylabel="cost ratio", xticks=sizes, ylim=(lowest, highest), yscale="log")
    axes.set_xlim(0.5, sizes[-1] + 0.5)
    axes.yaxis.set_major_formatter(lambda value, _: f"{1 + value:.10g}")
    return add_legend(figure)


COMPARISON_2 = Study(
    "The thesis's Figures 4-1 to 4-3: tuned active inference against optimal LQG on random systems",
    run,
    {"systems": 2, "states": 3, "cases": ",".join(FAMILIES)},
)
