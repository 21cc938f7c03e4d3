"""Rows that were stamped when they arrived, several at once, and not when they were measured."""

import numpy as np

from vipc.checks import Array

FEWEST_ROWS = 30  # a shorter table is typed, not logged
AT_ONCE = 0.1  # of the mean spacing
LONGEST_WAIT = 2.0  # seconds that a buffer holds rows back


def spread_bunches(times: Array, values: Array) -> Array:
    """The times with each bunch spread over the wait before it, if the values show that it belongs there.

    They do if they change about as much from row to row within a bunch as across the wait.
    """
    spacing = np.diff(times)
    if len(times) < FEWEST_ROWS or not spacing.any():
        return times
    last = np.flatnonzero(np.append(spacing > AT_ONCE * spacing.mean(), True))  # of each bunch or single row
    first = np.append(0, last[:-1] + 1)
    wait = times[first] - times[np.maximum(first - 1, 0)]
    wait[0] = wait[1 % len(wait)]
    bunched = (last > first) & (times[last] - times[first] < wait / 4) & (wait <= LONGEST_WAIT)
    early = np.repeat(bunched, last - first + 1)
    early[last] = False
    waited = first[1:][bunched[1:]] - 1
    if not waited.size:
        return times
    change = np.abs(np.diff(values / np.where(np.ptp(values, axis=0) > 0, np.ptp(values, axis=0), 1), axis=0))
    within, across = change[early[:-1]].mean(), change[waited].mean()
    if not within / 2 <= across <= 2 * within:
        return times
    rows, known = np.arange(len(times)), np.flatnonzero(~early)
    before = np.minimum(rows - known[0], 0) * (times[known[-1]] - times[known[0]]) / (known[-1] - known[0])
    return np.interp(rows, known, times[known]) + before
