"""Figures of an analysis, and of what a controller learned."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from vipc.analysis.ranges import StabilityMap
from vipc.analysis.report import Report
from vipc.checks import Array
from vipc.errors import InputError
from vipc.simulation.run import Run


def bode(report: Report) -> Figure:
    """The loop gain of each input and, with a linear form, from the reference to each joint's error."""
    if report.response is None:
        raise InputError(f"This report has no frequency response to draw: {report.note}.")
    frequencies = np.unique(report.response.grid(400))[:-1]
    gain = report.response.loop_gain(frequencies)
    clear = (np.abs(gain) < report.response.largest_gain).any(axis=1) | bool(report.design)
    frequencies, gain = frequencies[clear], gain[clear]
    figure = Figure(figsize=(7, 8 if report.design else 5.5), layout="constrained")
    size, phase, *errors = figure.subplots(3 if report.design else 2, sharex=True)
    size.loglog(frequencies, np.abs(gain))
    size.axhline(1, color="gray", linewidth=0.8)
    angles = np.unwrap(np.angle(gain), axis=0)
    at_crossover = angles[np.abs(np.log(np.abs(gain))).argmin(axis=0), range(gain.shape[1])]
    phase.semilogx(frequencies, np.degrees(angles - 2 * np.pi * np.ceil(at_crossover / (2 * np.pi))))
    phase.axhline(-180, color="gray", linewidth=0.8)
    if gain.shape[1] > 1:
        size.legend([f"input {index + 1}" for index in range(gain.shape[1])], fontsize="small", ncols=2)
    for axes in errors:
        error = np.diagonal(report.error_response(frequencies), axis1=1, axis2=2)
        axes.loglog(frequencies, np.maximum(np.abs(error), 1e-12))
        axes.set(ylabel="error / reference")
    verdict = f"phase margin {report.phase_margin:.0f}°, sensitivity peak {report.sensitivity_peak:.2f}"
    size.set(ylabel="loop gain", title=verdict if report.stable else "unstable")
    phase.set(ylabel="loop phase (degrees)")
    figure.axes[-1].set(xlabel="frequency (rad/s)")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure


def poles(report: Report) -> Figure:
    """The z-plane, and the same poles as rates, where those near z = 1 can be told apart."""
    if report.response is None or not report.poles.size:
        raise InputError("This loop has no poles to draw. Use bode.")
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    plane, rates = figure.subplots(1, 2)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    plane.plot(circle.real, circle.imag, color="gray", linewidth=0.8)
    rates.axvline(0, color="gray", linewidth=0.8)
    for chosen, color in ((np.abs(report.poles) < 1, "C0"), (np.abs(report.poles) >= 1, "C3")):
        z = report.poles[chosen].astype(complex)
        s = np.log(z[np.abs(z) > 1e-6]) / report.response.dt
        plane.plot(z.real, z.imag, "x", color=color)
        rates.plot(s.real, s.imag, "x", color=color)
    plane.set(aspect="equal", xlabel="real part of z", ylabel="imaginary part")
    rates.set(xscale="symlog", yscale="symlog", xlabel="growth rate (1/s)", ylabel="frequency (rad/s)")
    rates.set_xlim(right=max(1, 2 * report.growth_rate))
    figure.suptitle("stable" if report.stable else "unstable")
    return figure


def stability(found: StabilityMap) -> Figure:
    """Steady-state MAE in color; gray where the loop is unstable."""
    figure = Figure(figsize=(7, 5.4), layout="constrained")
    axes = figure.subplots()
    (x_name, x), (y_name, y) = found.grid.items()
    mae = np.ma.masked_invalid(np.maximum(found.steady_state_mae.T, 1e-12))  # below that is round-off
    (x, x_scale), (y, y_scale) = _edges(x), _edges(y)
    axes.pcolormesh(x, y, np.where(found.stable.T, 1.0, 0.6), cmap="gray", vmin=0, vmax=1)
    if mae.count():
        figure.colorbar(axes.pcolormesh(x, y, mae, norm=LogNorm()), label="steady-state MAE")
    axes.set(xscale=x_scale, yscale=y_scale)
    axes.set(xlabel=x_name, ylabel=y_name)
    keys = [
        Patch(color="0.6", label="unstable"),
        Patch(facecolor="white", edgecolor="gray", label="stable, no formula"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=2)
    return figure


def _edges(values: Array) -> tuple[Array, str]:
    """The borders of cells around these values, and the scale that suits them."""
    logarithmic = values.min() > 0 and values.max() > 20 * values.min()
    places = np.pad(np.log(values) if logarithmic else values, 1, "reflect", reflect_type="odd")
    middles = (places[1:] + places[:-1]) / 2 if len(values) > 1 else values[0] * np.array([0.9, 1.1])
    return (np.exp(middles), "log") if logarithmic else (middles, "linear")


def learning(run: Run) -> Figure:
    """Each learned value over time, from `simulate(..., record=True)`. Bands show two standard deviations."""
    learned = dict((run.trace or {}).get("learned", {}))
    spreads = learned.pop("parameter_spread", {})
    curves = learned.pop("parameters", {}) | learned
    if not curves:
        raise InputError(
            "This run holds nothing learned. Run a learning controller with simulate(..., record=True)."
        )
    columns = 1 + len(curves) // 7
    figure = Figure(figsize=(5 * columns + 1, 1.7 * -(-len(curves) // columns) + 0.5), layout="constrained")
    for index, (name, values) in enumerate(curves.items()):
        axes = figure.add_subplot(-(-len(curves) // columns), columns, index + 1)
        lines = axes.plot(run.time, values)
        if len(lines) > 1:
            axes.legend(lines, map(str, range(1, len(lines) + 1)), fontsize="x-small", ncols=7)
        axes.set_title(name, parse_math=False, fontsize="medium")
        axes.set(
            xlabel="time (s)" if index >= len(curves) - columns else "",
            yscale="log" if "precision" in name else "linear",
        )
        if name in spreads:
            axes.set_ylim(axes.get_ylim())
            axes.fill_between(run.time, values - 2 * spreads[name], values + 2 * spreads[name], alpha=0.25)
    return figure
