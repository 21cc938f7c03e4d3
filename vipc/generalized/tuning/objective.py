"""The cost of the generalized controller as a function of its rates: to verify them, and to improve them."""

from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.generalized.equations import Descent, GeneralizedModel, Rates, coefficients
from vipc.generalized.generalized_loop import filtered_loop
from vipc.generalized.quadratic_cost import QuadraticProblem, stationary_cost
from vipc.generalized.tuning.affine import AffineCost, Gain, Leak
from vipc.generalized.tuning.single_belief import is_instant
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, settled
from vipc.numerics.linear_map import LinearMap, symbol
from vipc.numerics.packing import places

JITTER = 1e-15  # about nine times the largest relative error of rounding to float64
TOLERANCE = 2e-3  # the relative change of cost that jitter may cause
_CAUTION = 20  # a fragile design must be cheaper than a sturdy one by this many times its change
_RATE_NAMES = {"state_belief": "state_rate", "input_belief": "input_rate", "action": "action_rate"}


class Verified(NamedTuple):
    """Rates, their cost, and that cost with a surcharge for fragility."""

    rates: Rates
    cost: float
    score: float


class Objective:
    """The loop with derivative filters of time constant `lag`."""

    def __init__(self, problem: QuadraticProblem, model: GeneralizedModel, lag: float) -> None:
        self.problem, self.model, self.lag = problem, model, lag

    def better(self, rates: Rates, best: Verified | None, rng: np.random.Generator) -> Verified | None:
        """These rates if they beat `best`, also when all their numbers are slightly off; else `best`."""
        if not all(np.isfinite(matrix).all() for matrix in rates):
            return best
        descents = self.model.descents(rates)
        cost, to_beat, change = self._cost(descents), best.score if best else np.inf, 0.0
        for _ in range(3):
            if change > TOLERANCE or cost * (1 + _CAUTION * change) >= to_beat:
                return best
            jittered = {name: _jittered(descent, rng) for name, descent in descents.items()}
            change = max(change, abs(self._cost(jittered) / cost - 1))
            if change < TOLERANCE / 1000:
                break
        score = cost * (1 + _CAUTION * change)
        return Verified(rates, cost, score) if change <= TOLERANCE and score < to_beat else best

    @xp.extended
    def near(self, rates: Rates, excess: float, damping: float = 0.0) -> AffineCost:
        """The cost and its gradient around these rates, which cost the fraction `excess` over the optimum.

        `damping` moves every pole that far to the left.
        """
        model, costs = self.model, len(self.problem.state_weight)
        tuned = self._tuned(rates)
        descents, beliefs = model.descents(rates), symbol("input_belief", model.sizes["input_belief"])
        # Each rate multiplies a gradient, and the input precision multiplies the input belief.
        shown = {name: descents[name].gradient for name in tuned} | {"precision": beliefs}
        rows = np.vstack([coefficients(signal, model.variables) for signal in shown.values()])
        A, B, C, D = model.system(descents)
        controller = ContinuousSystem(
            A, B, np.vstack([rows[:, : len(A)], C]), np.vstack([rows[:, len(A) :], D])
        )
        if "state_belief" not in tuned:
            controller = settled(controller, np.arange(len(A)) < model.sizes["state_belief"])
        loop = self._loop(controller)
        states = places(
            {"rest": len(loop.A) - len(controller.A)} | {name: model.sizes[name] for name in tuned}
        )
        outputs = places({"costs": costs} | {name: signal.size for name, signal in shown.items()})
        unit = np.eye(len(loop.A))
        loop = loop._replace(A=loop.A - damping * unit)
        gains = [Gain(-unit[:, states[name]], outputs[name], descents[name].rate) for name in tuned]
        into = tuned.index("input_belief")
        leak = Leak(np.diag(rates.input_precision), outputs["precision"], into)
        # The action's integrators cost least on the edge of stability. Noise on them keeps them off it.
        barrier, restraint = np.clip(0.03 * excess, 1e-12, 1e-2), min(excess, 1)
        return AffineCost(
            loop, costs, gains, barrier, restraint=restraint, probe=unit[:, states["action"]], leak=leak
        )

    @xp.extended
    def moved(self, rates: Rates, changes: list[Array]) -> Rates:
        """Apply the `changes` of a cost that `near` gave."""
        names = [_RATE_NAMES[name] for name in self._tuned(rates)]
        new = {
            name: (getattr(rates, name) + step).astype(float)
            for name, step in zip(names, changes, strict=False)
        }
        return rates._replace(**new, input_precision=rates.input_precision * changes[-1])

    def growth(self, rates: Rates) -> float:
        """The largest real part among the loop's poles, in float64: for moderate rates only."""
        loop = self._loop(self.model.system(self.model.descents(rates)))
        return float(np.linalg.eigvals(loop.rounded().A).real.max())

    def _loop(self, controller: ContinuousSystem) -> ContinuousSystem:
        return filtered_loop(self.problem, self.model, controller, self.lag)

    def _tuned(self, rates: Rates) -> list[str]:
        """A state belief that is always at its minimum has a rate without effect, which is left alone."""
        return list(self.model.sizes)[is_instant(self.model, rates) :]

    def _cost(self, descents: dict[str, Descent]) -> float:
        return stationary_cost(self._loop(self.model.system(descents)))


@xp.extended
def _jittered(descent: Descent, rng: np.random.Generator) -> Descent:
    def jitter(matrix: Array) -> Array:
        return matrix + matrix * xp.widen(rng.uniform(-JITTER, JITTER, matrix.shape))

    drift, rate, gradient = descent
    return Descent(
        drift, jitter(rate), LinearMap(gradient.size, {key: jitter(m) for key, m in gradient.terms.items()})
    )
