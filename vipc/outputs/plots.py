"""The plots of one scenario."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from vipc.checks import Array
from vipc.outputs.figures import COLORS, add_legend, line_style, literal, new_figure
from vipc.outputs.table import Row

POINTS = 2_000  # per line; more than a page can show
PANELS = 12
DECADES = 9  # of error below the largest; the rest is round-off and zero crossings


class Line(NamedTuple):
    label: str
    trajectory: Mapping[str, Array] | None
    status: str = "ok"


def thinned(time: Array, values: Array) -> tuple[Array, Array]:
    """The lowest and highest sample of each stretch, so that no peak or oscillation is lost."""
    size = 2 * len(values) // POINTS
    if size < 3:
        return time, values
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    extremes = np.column_stack([stretches.argmin(axis=1), stretches.argmax(axis=1)])
    kept = np.unique(np.minimum(extremes + size * np.arange(len(stretches))[:, None], len(values) - 1))
    return time[kept], values[kept]


def over_time(title: str, kind: str, lines: Sequence[Line], joints: Sequence[str] = ()) -> Figure:
    """`kind` is "response", "error" or "action". A diverged run is labeled, and sets no axis limits."""
    drawn = [(index, line, line.trajectory) for index, line in enumerate(lines) if line.trajectory]
    field = "action" if kind == "action" else "position"
    columns = drawn[0][2][field].shape[1] if drawn else 1
    note = f" (first {PANELS} of {columns})" if columns > PANELS else ""
    figure, axes = new_figure(f"{kind.capitalize()}: {title}{note}", min(columns, PANELS))
    quantity = {"response": "position", "error": "|error|", "action": "action"}[kind]
    for column, panel in enumerate(axes):
        if kind == "response" and drawn:
            points = thinned(drawn[0][2]["time"], drawn[0][2]["reference"][:, column])
            panel.plot(*points, color="0.8", linewidth=4, label="reference")
        panel.set_yscale("log" if kind == "error" else "linear")
        peak = 0.0
        for index, line, trajectory in sorted(drawn, key=lambda each: each[1].status != "ok"):
            values = trajectory[field][:, column]
            if kind == "error":
                values = np.abs(values - trajectory["reference"][:, column])
                peak = max(peak, np.nanmax(values, initial=0) if line.status == "ok" else 0)
                values = np.maximum(values, 1e-18)
            if line.status != "ok" and any(each.status == "ok" for _, each, _ in drawn):
                panel.set_ylim(panel.get_ylim())
            label = line.label if line.status == "ok" else f"{line.label} ({line.status})"
            style = line_style(index) | (
                {} if line.status == "ok" else {"linewidth": 0.8, "alpha": 0.8, "zorder": 1}
            )
            panel.plot(
                *thinned(trajectory["time"], np.clip(values, -1e30, 1e30)), label=literal(label), **style
            )
        if peak:
            panel.set_ylim(max(panel.get_ylim()[0], peak / 10**DECADES), 3 * peak)
        panel.set_ylabel(quantity)
        if columns > 1:
            panel.set_title(
                literal(joints[column]) if len(joints) == columns else str(column + 1), fontsize=9
            )
    for panel in axes[-1 if len(axes) < 4 else -2 :]:
        panel.set_xlabel("time (s)")
    if not drawn:
        axes[0].text(0.5, 0.5, "No trajectory is stored.", ha="center", transform=axes[0].transAxes)
    return add_legend(figure)


def error_against_effort(title: str, rows: Sequence[tuple[str, Row]]) -> Figure:
    """One point per row, and one color per controller. Lower left is better."""
    figure, (panel,) = new_figure(f"Error against effort: {title}")
    sound = [row for _, row in rows if row["status"] == "ok"]
    # Where the reference cannot be followed, no excess is defined, and effort is zero.
    measure = "effort" if sound and all(row["effort"] > 0 for row in sound) else "action_rms"
    for index, name in enumerate(dict(rows)):
        own = [row for each, row in rows if each == name]
        good = [row for row in own if row["status"] == "ok"]
        x, y, high = (np.array([row[key] for row in good]) for key in (measure, "mae", "mae_high"))
        failed = f" ({len(own) - len(good)} failed)" if len(own) > 1 else f" ({own[0]['status']})"
        style: dict[str, Any] = {
            "color": COLORS[index % len(COLORS)],
            "linestyle": "",
            "marker": "osD^vP<X>"[index % 9],
        }
        label = literal(name + (failed if len(good) < len(own) else ""))
        panel.plot(x, y, label=label, markersize=7 if len(own) < 30 else 3, fillstyle="none", **style)
        if (high > y).any():
            panel.errorbar(x, y, np.nan_to_num(high - y), color=style["color"], linestyle="", linewidth=0.8)
    if measure == "effort":
        panel.axvline(1, color="0.4", linestyle=":", label="limit for fair tuning")
    for scale, key in ((panel.set_xscale, measure), (panel.set_yscale, "mae")):
        scale("log" if sound and all(row[key] > 0 for row in sound) else "linear")
    panel.set(xlabel="effort" if measure == "effort" else "RMS action", ylabel="MAE")
    return add_legend(figure)
