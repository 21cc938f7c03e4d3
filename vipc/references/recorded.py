"""References recorded from a real motion."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.errors import InputError
from vipc.frozen import altered, read_only
from vipc.logs.bunches import FEWEST_ROWS, spread_bunches
from vipc.logs.log import Log, Series
from vipc.references.base import Reference
from vipc.references.columns import Axis, choose_columns, is_angle
from vipc.references.paths import CurvePath, timed_positions
from vipc.references.smoothing import smoothed, through

TURN = 2 * np.pi
OUT_OF_SCALE = 30  # this factor is nearer to the 1,000 from seconds to milliseconds than to 1
USUAL_DURATION = 30.0  # seconds, for a loop that has none


@read_only("series", "smooth")
class Recording(CurvePath):
    """A smooth curve through sampled positions, which may be unevenly spaced and noisy.

    Args:
        times: increasing, in seconds. The first becomes time zero.
        positions: one row per time, and one column per joint or none.
        smooth: whether to remove noise. If not, or with under 30 rows, the curve meets every sample.
    """

    _seconds_assumed = False

    def __init__(self, times: Any, positions: Any, *, smooth: bool = True) -> None:
        times, positions = timed_positions(times, positions, spread_bunches)
        self._fit([Series(times - times[0], column) for column in positions.T], smooth)

    @classmethod
    def from_csv(cls, path: Any, *, columns: Sequence[str] | str = (), smooth: bool = True) -> "Recording":
        """Read a log's time and its `columns`, one per joint. By default those that may be positions."""
        return read_recording(path, (), [columns] if isinstance(columns, str) else columns, smooth)

    def _fit(self, series: Sequence[Series], smooth: bool) -> None:
        self.series, self.smooth = tuple(series), smooth
        fit, times = smoothed if smooth else through, series[0].times
        if all(np.array_equal(each.times, times) for each in series):
            curves = fit(times, np.column_stack([each.values for each in series]))
        else:
            curves = [fit(each.times, each.values[:, None])[0] for each in series]
        super().__init__(curves)
        self.end = float(max(each.times[-1] for each in series))

    def on_angles(self, angles: Sequence[bool]) -> "Recording":
        """With those columns going on past a full turn where they wrap around."""
        series = [
            Series(each.times, unwrapped(each.values)) if angle else each
            for each, angle in zip(self.series, angles, strict=True)
        ]
        if all(new.values is old.values for new, old in zip(series, self.series, strict=True)):
            return self
        return _made(series, self.smooth, self.label, self._seconds_assumed)

    def sampled_every(self, dt: float, duration: float | None = None) -> Reference:
        spacing, run = self.end / (len(self.series[0].times) - 1), duration or USUAL_DURATION
        too_slow = spacing > max(OUT_OF_SCALE * dt, 0.25) and self.end > OUT_OF_SCALE * run
        if self.end < dt or (too_slow and self._seconds_assumed):
            raise InputError(
                f"The rows of {self} are {spacing:.4g} s apart and last {self.end:.4g} s, which makes no "
                f"sense for a run of {run:g} s with dt={dt:g}. Name the time's unit in the header, as in "
                "time_ms, time_us or time_s."
            )
        return self

    def describe(self) -> str:
        return f"recording of {self.end:g} s"


def read_recording(
    path: Any, axes: Sequence[Axis], names: Sequence[str] = (), smooth: bool = True
) -> Recording:
    """The columns with these `names`, or else those that suit the `axes`."""
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"columns must be a list of names from the log's header, got {names!r}.")
    log = Log(path)
    with log.naming_faults():
        columns = [log.column(name) for name in names] or choose_columns(log, axes)
        series = log.read(columns)
        for column, axis in zip(columns * (len(axes) if len(columns) == 1 else 1), axes, strict=False):
            unit = log.unit(column)
            if unit and axis.kind and unit.kind != axis.kind and unit.symbol != "-":
                raise InputError(
                    f"column {column.name!r} is in {unit.symbol}, and the joint {axis.name!r} takes "
                    f"{'rad or deg' if axis.kind == 'angle' else 'm or mm'}. Correct the header."
                )
        for place, (column, (times, values)) in enumerate(zip(columns, series, strict=True)):
            timed_positions(times, values)
            if axes[place].kind == "angle" if axes and axes[place].kind else is_angle(log, column):
                series[place] = Series(times, unwrapped(values))
                if not log.unit(column) and unwrapped(radians := np.radians(values)) is not radians:
                    raise InputError(f"column {column.name!r} wraps around at 360. Put (deg) in its name.")
    return _made(series, smooth, os.fspath(path), not log.states_time_unit)


def _made(series: Sequence[Series], smooth: bool, label: str | None, seconds_assumed: bool) -> Recording:
    recording = Recording.__new__(Recording)
    recording._fit(series, smooth)
    return altered(recording, label=label, _seconds_assumed=seconds_assumed)


def unwrapped(angles: Array) -> Array:
    """Angles that keep within one turn, and cross its end by steps like their others, have wrapped around."""
    steps = np.abs(np.diff(angles))
    wraps = steps > np.pi
    if wraps.all() or not wraps.any() or np.ptp(angles) > 1.001 * TURN:
        return angles
    # In a short table, such a step may as well be meant.
    usual = 3 * steps[~wraps].max() if len(angles) >= FEWEST_ROWS else 1.5 * np.median(steps[~wraps])
    usual *= np.median(steps[~wraps]) < TURN / 4
    return np.unwrap(angles) if (TURN - steps[wraps] <= usual).all() else angles
