"""Many settings of one linear controller on a linear environment, in vector lanes on all cores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.linear import LinearEnv
from vipc.numerics.lanes import LANES
from vipc.numerics.machine import Machine, advance
from vipc.numerics.program import Program
from vipc.numerics.signals import Signal, apply, symbol
from vipc.numerics.stepper import LARGEST
from vipc.numerics.system import StateSpace, System
from vipc.simulation.effort import Need, Settled
from vipc.simulation.linked import blocks, link
from vipc.simulation.metrics import settled_from
from vipc.simulation.stretch import Stretch, last_quarters, reference_turns, swings
from vipc.simulation.threads import in_threads
from vipc.simulation.verdict import is_beyond_doubt, poles_of

IN_LANES = (
    "mae",
    "rmse",
    "max_error",
    "steady_state_mae",
    "action_rms",
    "action_peak",
    "saturation",
    "effort",
)


def _add_totals(system: System, env: LinearEnv, design: Design) -> None:
    """Running sums and maxima, most named after a metric. A program computes only those that it keeps."""
    joints, inputs, limit = env.task.joints, env.task.inputs, env.world.action_limit
    shared = "reference" in system.inputs and design.feed.task.reference is env.reference
    reference = system.input("reference" if shared else "true_reference", joints)
    error = system.define("miss", apply("abs", symbol("position", joints) - reference))
    action = symbol("applied", inputs)
    size = system.define("action_size", apply("abs", action))
    excess = system.define(
        "excess", (action - system.input("needed", inputs)) * system.input("counted", inputs)
    )
    # 1 at the limit, and 0 from the next number below it on.
    below = np.where(np.isfinite(limit), np.nextafter(limit, 0), LARGEST)
    at_limit = np.ones((1, inputs)) @ (size - below).clip(0, np.inf)
    sums: dict[str, Signal] = {
        "mae": error,
        "steady_state_mae": error,
        "rmse": error * error,
        "action_rms": action * action,
        "effort": excess * excess,
        "saturation": (LARGEST * at_limit).clip(0, 1),
        "travel": apply("abs", action - action.delayed()),
    }
    for name, term in sums.items():
        system.define(name, symbol(name, term.size, lag=1) + term)
    # Maxima start from zero, so the action's are taken from the far limit.
    far = env.task.scales.authority
    maxima = {"max_error": error, "earlier_error": error, "action_peak": size, "late_action": size}
    for name, term in (maxima | {"highest": far + action, "lowest": far - action}).items():
        system.define(name, apply("maximum", symbol(name, term.size, lag=1), term))


@dataclass
class _Lanes:
    """Runs a linked system over one episode."""

    env: LinearEnv
    design: Design
    system: System
    history: Mapping[str, Array]

    def totals(
        self, runs: Array, spans: Mapping[str, slice], fill: Callable[..., None] | None = None
    ) -> tuple[dict[str, Array], Array]:
        """Each total over its span of samples, with one row per run; and which runs stayed within range.

        `fill` writes further inputs into a block's table, given its rows, first sample and count.
        """
        program = Program(self.system, [], kept=list(spans))
        groups = [runs[start : start + LANES] for start in range(0, len(runs), LANES)]
        machines = [program.machine(group) for group in groups]
        for machine, group in zip(machines, groups, strict=True):
            program.restart(machine, self.history, group)
        edges = [edge for span in spans.values() for edge in (span.start, span.stop)]
        totals, nothing, no_record = {}, np.empty(0), np.empty((0, LANES))
        for start, count, table in blocks(self.env, self.design, program.scheduled, self.env.steps, edges):
            if fill:
                fill(table, program.scheduled, start, count)

            def run(machine: Machine, start: int = start, count: int = count, table: Array = table) -> None:
                for name in (name for name, span in spans.items() if span.start == start):
                    machine.tape[program.latest(machine, name)] = 0
                advance(machine, nothing, table, 0, count, no_record)

            in_threads(run, machines)
            for name in (name for name, span in spans.items() if span.stop == start + count):
                totals[name] = np.hstack([each.tape[program.latest(each, name)] for each in machines]).T[
                    : len(runs)
                ]
        return totals, np.hstack([np.abs(each.tape).max(axis=0) for each in machines])[: len(runs)] < LARGEST


def _radii(form: StateSpace, runs: int) -> Array:
    parts = np.array_split(np.broadcast_to(form.A, (runs, *form.A.shape[-2:])), 1 + runs // 256)
    return np.concatenate(in_threads(lambda A: form._replace(A=A).radius(), parts))


def run_batch(
    env: LinearEnv, design: Design, runs: int, seed: int | None, metrics: Sequence[str], first: int
) -> tuple[dict[str, Array], Array]:
    """Each metric of each run, infinite if it is unstable; and which runs only `simulate` can judge."""
    poles = poles_of(env, design, env.steps, partial(_radii, runs=runs))
    scores, stable = {name: np.full(runs, np.inf) for name in metrics}, np.flatnonzero(poles.stable)
    doubtful = ~poles.stable & ~poles.unstable
    if not stable.size:
        return scores, doubtful
    system = link(env, design)
    _add_totals(system, env, design)
    lanes = _Lanes(
        env, design, system, system.history({"measurement": env.reset(seed=seed)[0][: env.task.outputs]})
    )
    settled = settled_from(env.reference, env.dt, env.steps, first)
    spans = {name: slice(settled if name == "steady_state_mae" else first, env.steps) for name in metrics}
    need, counts = Need(env), Settled(env, env.steps) if "effort" in metrics else None

    def fill_need(table: Array, rows: Mapping[str, slice], start: int, count: int) -> None:
        assert counts is not None
        table[rows["counted"], :count] = counted = counts(start, count) * (start >= first)
        table[rows["needed"], :count] = need.sample(start, counted) if start >= first else 0

    late = {"late_action": last_quarters(env.steps)[1]}
    totals, in_range = lanes.totals(stable, spans | late, fill_need if counts else None)
    for name, span in spans.items():
        if name == "effort":
            scores[name][stable] = need.effort(totals[name])
        elif name in ("max_error", "action_peak"):
            scores[name][stable] = totals[name].max(axis=1)
        else:
            mean = totals[name].mean(axis=1) / (span.stop - span.start)
            scores[name][stable] = mean ** (0.5 if name in ("rmse", "action_rms") else 1)
    doubtful[stable] = ~in_range
    saturating = stable[in_range & (totals["late_action"] >= env.world.action_limit).any(axis=1)]
    if saturating.size:
        doubtful[saturating] = ~is_beyond_doubt(env, *_last_stretches(lanes, saturating))
    return scores, doubtful


def _last_stretches(lanes: _Lanes, runs: Array) -> tuple[Stretch, Stretch]:
    """A second pass, as few runs need these totals and they would slow down all."""
    env, (third, fourth) = lanes.env, last_quarters(lanes.env.steps)
    late = dict.fromkeys(("max_error", "saturation", "travel", "highest", "lowest"), fourth)
    totals = lanes.totals(runs, late | {"earlier_error": third})[0]
    errors = [(totals[name] / env.task.scales.size).max(axis=1) for name in ("earlier_error", "max_error")]
    span, samples = (
        totals["highest"] + totals["lowest"] - 2 * env.task.scales.authority,
        fourth.stop - fourth.start,
    )
    at_limit = totals["saturation"][:, 0] / samples
    last = Stretch(errors[1], at_limit, swings(env, totals["travel"], span), reference_turns(env, samples))
    return last._replace(error=errors[0]), last
