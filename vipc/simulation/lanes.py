"""Many settings of one controller at once, in vector lanes on all cores. Only running totals are kept."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.design import Design
from vipc.envs.base import TrackingEnv
from vipc.numerics.machine_code import vector_size
from vipc.numerics.packing import Packed
from vipc.numerics.runner import LARGEST, Runner
from vipc.references.grid import sample_grid
from vipc.simulation.driver import ClosedLoop, blocks, input_shapes
from vipc.simulation.effort import Need, Settled
from vipc.simulation.metrics import RUNNING, Running, Sample, settled_from
from vipc.simulation.stretch import Stretch, last_quarters, reference_turns, swings
from vipc.simulation.threads import cores, in_threads
from vipc.simulation.verdict import is_beyond_doubt, poles_of

IN_LANES = (*RUNNING, "effort")
# Numbers per run. A small step needs two vectors to hide its latency; lanes of a large one leave the cache.
SMALL, LARGE = 150, 100_000

TOTALS = RUNNING | {
    "effort": Running(lambda at: (at.action - at.needed) ** 2),
    "late_error": RUNNING["max_error"],
    "earlier_error": RUNNING["max_error"],
    "late_action": RUNNING["action_peak"],
    "travel": Running(lambda at: np.abs(at.action - at.last_action)),
    "highest": Running(lambda at: at.action, peak=True),
    "lowest": Running(lambda at: -at.action, peak=True),  # its negative
}


class _Totals(NamedTuple):
    by_name: dict[str, Array]
    last_action: Array
    failed: float


def _score(loop: ClosedLoop, state: Any, given: Any) -> tuple[Any, dict[str, Any]]:
    (following, position, action, failed), totals = loop.advance(state[0], given), state[1]
    plant, own = following
    if hasattr(own, "seen"):  # nobody looks at it here, and it would take up registers
        following = plant, own._replace(seen=state[0][1].seen)
    at = Sample(position, given.scored_reference, action, loop.plant.limit, totals.last_action, given.needed)
    by_name = {}
    for name, total in totals.by_name.items():
        term = TOTALS[name].term(at) * (given.counted if name == "effort" else 1)
        by_name[name] = np.maximum(total, term) if TOTALS[name].peak else total + term
    return (
        following,
        _Totals(by_name, action if "travel" in by_name else totals.last_action, totals.failed + failed),
    ), {}


def takes_lanes(env: TrackingEnv, design: Design) -> bool:
    """A loop that learns has no poles to vouch for it, and Python code cannot run in a vector."""
    compiled = env.is_compiled and all(function.inlined for function in design.parameters.outside)
    return "learning" not in design.uses and not design.adapts_gains and compiled


@dataclass
class _Episode:
    env: TrackingEnv
    design: Design
    seed: int | None

    def totals(
        self,
        runs: Array,
        spans: Mapping[str, slice],
        more: Callable[[int, int], dict[str, Array]] | None = None,
    ) -> tuple[dict[str, Array], Array]:
        """Each total over its span of samples, with one row per run; and which runs stayed within range.

        `more` gives further inputs for a block, from its first sample and its count.
        """
        env, design, (joints, inputs) = self.env, self.design, (self.env.task.joints, self.env.task.inputs)
        env.reset(seed=self.seed)
        zero = Sample(*np.zeros((2, joints)), *np.zeros((4, inputs)))
        empty = _Totals(
            {name: np.zeros(np.shape(TOTALS[name].term(zero))) for name in spans}, np.zeros(inputs), 0.0
        )
        states = env.state, design.packed(lambda law: law.start(env.measurement)), Packed(empty)
        size = design.parameters.size + sum(each.size for each in states)
        lanes = 2 * vector_size() if size <= SMALL else 8 if size <= LARGE else 1
        shapes = input_shapes(env, design) | {
            "scored_reference": (joints,),
            "needed": (inputs,),
            "counted": (1,),
        }
        groups = np.array_split(np.arange(len(runs)), max(1, min(cores(), len(runs) // lanes)))
        parts = [[each.of_runs(runs[group]) for each in states] for group in groups]
        runners = [
            Runner(
                _score,
                ClosedLoop.of(env, design, design.parameters.of_runs(runs[group])),
                (tuple(own[:2]), own[2]),
                shapes,
                lanes,
            )
            for group, own in zip(groups, parts, strict=True)
        ]
        found, edges = {}, [edge for span in spans.values() for edge in (span.start, span.stop)]
        for first, count in blocks(design, env.steps, edges):
            given = (
                env.inputs(runners[0].inputs, count)
                | design.inputs(first, count)
                | (more(first, count) if more else {})
            )
            given["scored_reference"] = sample_grid(env.reference, env.dt, first, count, orders=1)[0].T
            for runner, (*_, totals) in zip(runners, parts, strict=True):
                for name in (name for name, span in spans.items() if span.start == first):
                    totals.unpacked().by_name[name][...] = -LARGEST if TOTALS[name].peak else 0
                runner.reload(totals)
                runner.feed(given)
            in_threads(lambda runner, count=count: runner.run(count), runners)
            env.skip(count)
            for name in (name for name, span in spans.items() if span.stop == first + count):
                found[name] = np.concatenate([each[2].unpacked().by_name[name] for each in parts]).reshape(
                    len(runs), -1
                )
        values = np.concatenate([np.hstack([plant.values, own.values]) for plant, own, _ in parts])
        failed = np.concatenate([each[2].unpacked().failed for each in parts])
        return found, (np.abs(values).max(axis=1) < LARGEST) & (failed == 0)


def run_in_lanes(
    env: TrackingEnv, design: Design, seed: int | None, metrics: Sequence[str], first: int
) -> tuple[dict[str, Array], Array]:
    """Each metric of each run, infinite if it is unstable; and which runs only `simulate` can judge."""
    poles = poles_of(env, design, env.steps)
    scores, stable = {name: np.full(design.runs, np.inf) for name in metrics}, np.flatnonzero(poles.stable)
    doubtful = ~poles.stable & ~poles.unstable
    if not stable.size:
        return scores, doubtful
    settled = settled_from(env.reference, env.dt, env.steps, first)
    spans = {name: slice(settled if name == "steady_state_mae" else first, env.steps) for name in metrics}
    need, counts = Need(env), Settled(env, env.steps) if "effort" in metrics else None

    def needed(start: int, count: int) -> dict[str, Array]:
        assert counts is not None
        counted = counts(start, count) * (start >= first)
        return {
            "counted": counted[:, None],
            "needed": need.sample(start, counted).T if start >= first else np.zeros(1),
        }

    late = dict.fromkeys(["late_action", *["late_error"] * (not poles.exact)], last_quarters(env.steps)[1])
    episode = _Episode(env, design, seed)
    totals, in_range = episode.totals(stable, spans | late, needed if counts else None)
    for name, span in spans.items():
        total = totals[name]
        scores[name][stable] = (
            need.effort(total) if name == "effort" else RUNNING[name].of(total, span.stop - span.start)
        )
    follows = poles.exact or (totals["late_error"] <= env.task.scales.size).all(axis=1)
    doubtful[stable] = ~(in_range & follows)
    saturated = RUNNING["saturation"].term(Sample(None, None, totals["late_action"], env.world.action_limit))
    if (saturating := stable[in_range & follows & saturated]).size:
        doubtful[saturating] = ~is_beyond_doubt(env, *_last_stretches(episode, saturating))
    return scores, doubtful


def _last_stretches(episode: _Episode, runs: Array) -> tuple[Stretch, Stretch]:
    """A second pass, as few runs need these totals and they would slow down all."""
    env, (third, fourth) = episode.env, last_quarters(episode.env.steps)
    late = dict.fromkeys(("late_error", "saturation", "travel", "highest", "lowest"), fourth)
    totals, samples = episode.totals(runs, late | {"earlier_error": third})[0], fourth.stop - fourth.start
    errors = [(totals[name] / env.task.scales.size).max(axis=1) for name in ("earlier_error", "late_error")]
    swung = swings(env, totals["travel"], totals["highest"] + totals["lowest"])
    last = Stretch(errors[1], totals["saturation"][:, 0] / samples, swung, reference_turns(env, samples))
    return last._replace(error=errors[0]), last
