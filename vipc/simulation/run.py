"""The result of one closed-loop run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vipc.checks import Array, integer, number
from vipc.errors import InputError
from vipc.references.base import Reference
from vipc.simulation import metrics


def _metric(function: Any) -> Any:
    """A run that diverged never shows as a plain number."""
    return cached_property(lambda run: float(function(run)) if run.status == "ok" else np.inf)


@dataclass(frozen=True, repr=False)
class Run:
    """Trajectories have one row per sample from time 0 and one column per joint; NaN follows an early end.

    Attributes:
        status: "ok" or "diverged", with the cause in `reason`.
        position, reference: true values at the same instant.
        action: what was applied from that instant on.
        trace: with `record=True`, the controller's "beliefs", "errors", "free_energy" and "learned".
        start: metrics count from this time on. They are described in `vipc.simulation.metrics.METRICS`.
    """

    status: str
    reason: str
    dt: float
    position: Array
    reference: Array
    action: Array
    action_limit: Array
    target: Reference
    trace: dict[str, Any] | None = None
    start: float = 0.0

    @cached_property
    def time(self) -> Array:
        return np.arange(len(self.position)) * self.dt

    @cached_property
    def error(self) -> Array:
        return self.position - self.reference

    def after(self, start: float) -> "Run":
        """The same run, scored from `start` seconds on."""
        return replace(self, start=scored_start(start, self.dt, len(self.position)))

    def joint(self, index: int) -> "Run":
        """One joint's part. Where inputs and joints differ in number, the actions stay whole."""
        column = [integer("joint", index, 0, self.position.shape[1] - 1)]
        inputs = column if self.action.shape == self.position.shape else list(range(self.action.shape[1]))
        parts = {"position": self.position[:, column], "reference": self.reference[:, column]}
        return replace(self, **parts, action=self.action[:, inputs], action_limit=self.action_limit[inputs])  # type: ignore[arg-type]

    @property
    def first(self) -> int:
        """The first sample that is scored."""
        return metrics.first_sample(self.start, self.dt)

    @property
    def settled(self) -> int:
        """The first sample of the steady state."""
        return metrics.settled_from(self.target, self.dt, len(self.position), self.first)

    @cached_property
    def _step(self) -> tuple[float, float]:
        return metrics.step_response(self.position, self.reference, self.dt)

    def _running(self, name: str, first: int) -> float:
        """In parts that stay in the cache; fresh memory for the whole would cost a fifth of a fast run."""
        metric = metrics.RUNNING[name]
        parts = (slice(row, row + 8192) for row in range(first, len(self.position), 8192))
        terms = (
            metric.term(
                metrics.Sample(self.position[at], self.reference[at], self.action[at], self.action_limit)
            )
            for at in parts
        )
        totals = [each.max() if metric.peak else each.sum() * len(each) / each.size for each in terms]
        return metric.of(np.array([max(totals) if metric.peak else sum(totals)]), len(self.position) - first)

    mae = _metric(lambda run: run._running("mae", run.first))
    rmse = _metric(lambda run: run._running("rmse", run.first))
    max_error = _metric(lambda run: run._running("max_error", run.first))
    steady_state_mae = _metric(lambda run: run._running("steady_state_mae", run.settled))
    lag = _metric(lambda run: metrics.lag(run.position, run.reference, run.dt, run.settled))
    action_rms = _metric(lambda run: run._running("action_rms", run.first))
    action_peak = _metric(lambda run: run._running("action_peak", run.first))
    saturation = _metric(lambda run: run._running("saturation", run.first))
    overshoot = _metric(lambda run: run._step[0])
    settling_time = _metric(lambda run: run._step[1])

    def metrics(self) -> dict[str, float]:
        """Every metric. One that does not apply, such as the overshoot on a sinusoid, is NaN."""
        return {name: getattr(self, name) for name in metrics.METRICS}

    def __repr__(self) -> str:
        outcome = f"mae={self.mae:.3g}" if self.status == "ok" else self.reason
        if self.status == "ok" and self.saturation:
            outcome += f", at the action limit {percent(self.saturation)} of the time"
        return f"<Run {self.status}: {outcome}, {len(self.position)} samples>"


def percent(share: float) -> str:
    """Two digits, however small the share, and three where two would round to all."""
    return np.format_float_positional(100 * share, 2 + (share > 0.99), fractional=False, trim="-") + "%"


def scored_start(start: float, dt: float, steps: int) -> float:
    if metrics.first_sample(number("start", start, "nonnegative"), dt) >= steps:
        raise InputError(
            f"Scoring cannot start at {start:g} s: the run lasts {steps * dt:g} s. Start earlier."
        )
    return float(start)
