"""Many settings of one linear controller on a linear environment, in vector lanes on all cores."""

from collections.abc import Sequence

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.linear import LinearEnv
from vipc.numerics.lanes import LANES
from vipc.numerics.machine import Machine, advance
from vipc.numerics.program import Program
from vipc.numerics.signals import Signal, apply, symbol
from vipc.numerics.stepper import LARGEST
from vipc.numerics.system import System
from vipc.simulation.divergence import SWINGING_ERROR, error_scale, last_quarter
from vipc.simulation.effort import Need
from vipc.simulation.linked import blocks, link
from vipc.simulation.loops import linear_loops
from vipc.simulation.metrics import settled_from
from vipc.simulation.threads import in_threads

IN_LANES = ("mae", "rmse", "max_error", "steady_state_mae", "action_rms", "action_peak", "effort")


def _add_totals(system: System, env: LinearEnv, design: Design) -> None:
    """Running sums and maxima, named after their metrics. A program computes only those that it keeps."""
    joints, inputs = env.task.joints, env.task.inputs
    shared = "reference" in system.inputs and design.feed.task.reference is env.reference
    error = system.define(
        "miss",
        apply(
            "abs",
            symbol("position", joints) - system.input("reference" if shared else "true_reference", joints),
        ),
    )
    action = symbol("applied", inputs)
    excess = action - system.input("needed", inputs)
    terms: dict[str, Signal] = {"mae": error, "steady_state_mae": error, "rmse": error * error}
    for name, term in (terms | {"action_rms": action * action, "effort": excess * excess}).items():
        system.define(name, symbol(name, term.size, lag=1) + term)
    for name, term in {
        "max_error": error,
        "action_peak": apply("abs", action),
        "late_action": action,
    }.items():
        system.define(name, apply("maximum", symbol(name, term.size, lag=1), term))


def run_batch(
    env: LinearEnv, design: Design, runs: int, seed: int | None, metrics: Sequence[str], first: int
) -> tuple[dict[str, Array], Array]:
    """Each metric of each run, infinite if it is unstable; and which runs only `simulate` can judge."""
    unstable = np.zeros(runs, bool)
    for loop in linear_loops(env, design):
        form = loop.system.state_space(["position"])
        parts = np.array_split(np.broadcast_to(form.A, (runs, *form.A.shape[-2:])), 1 + runs // 256)
        unstable |= np.concatenate(in_threads(lambda A, form=form: form._replace(A=A).grows(), parts))
    system = link(env, design)
    _add_totals(system, env, design)
    kept = list(dict.fromkeys(["mae", *metrics]))
    program = Program(system, [], kept=[*kept, "late_action", "applied"])
    history = system.history({"measurement": env.reset(seed=seed)[0][: env.task.outputs]})
    stable = np.flatnonzero(~unstable)
    groups = [stable[start : start + LANES] for start in range(0, len(stable), LANES)]
    machines = [program.machine(group) for group in groups]
    for machine, group in zip(machines, groups, strict=True):
        program.restart(machine, history, group)
    settled, need = settled_from(env.reference, env.dt, env.steps, first), Need(env)
    starts = {name: settled if name == "steady_state_mae" else first for name in kept}
    starts["late_action"] = last_quarter(env.steps)
    nothing, no_record = np.empty(0), np.empty((0, LANES))
    for start, count, table in (
        blocks(env, design, program.scheduled, env.steps, starts.values()) if machines else ()
    ):
        if "effort" in kept:
            table[program.scheduled["needed"], :count] = need.sample(start, count) if start >= first else 0

        def run(machine: Machine, start: int = start, count: int = count, table: Array = table) -> None:
            for name in (name for name, at in starts.items() if at == start):
                machine.tape[program.latest(machine, name)] = 0
            advance(machine, nothing, table, 0, count, no_record)

        in_threads(run, machines)

    scale = error_scale(env)
    scores, doubtful = {name: np.full(runs, np.inf) for name in kept}, np.zeros(runs, bool)
    for machine, group in zip(machines, groups, strict=True):
        doubtful[group] = ~(np.abs(machine.tape[:, : len(group)]).max(axis=0) < LARGEST)
        for name in kept:
            totals = machine.tape[program.latest(machine, name), : len(group)]
            mean = totals / (env.steps - starts[name])
            if name == "effort":
                scores[name][group] = (np.sqrt(mean) / need.allowed()[:, None]).max(axis=0)
            elif name in ("max_error", "action_peak"):
                scores[name][group] = totals.max(axis=0)
            else:
                scores[name][group] = mean.mean(axis=0) ** (0.5 if name in ("rmse", "action_rms") else 1)
        # With stable poles, a run that ends up saturated can still escape or swing.
        highest, last = (
            machine.tape[program.latest(machine, name), : len(group)] for name in ("late_action", "applied")
        )
        late = np.maximum(highest, -last)
        limited = (late >= env.world.action_limit[:, None]).any(axis=0)
        doubtful[group] |= limited & (scores["mae"][group] > SWINGING_ERROR * scale)
    return scores, doubtful
