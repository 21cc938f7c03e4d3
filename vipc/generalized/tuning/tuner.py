"""`tune_generalized`: imitate a nearly optimal controller, then descend the exact cost."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from vipc import limits
from vipc.checks import Array, integer, number
from vipc.errors import DesignError
from vipc.generalized.continuous_lqg import LQGDesign
from vipc.generalized.equations import GeneralizedModel, Rates
from vipc.generalized.newton import natural_speed, newton_rates
from vipc.generalized.quadratic_cost import QuadraticProblem
from vipc.generalized.tuning.affine import UnstableError
from vipc.generalized.tuning.embedding import embeddings
from vipc.generalized.tuning.objective import Objective, Verified
from vipc.generalized.tuning.single_belief import single_belief
from vipc.generalized.tuning.teacher import teachers
from vipc.models.linear import LinearModel
from vipc.numerics.continuous import ContinuousSystem
from vipc.numerics.matrices import rank

_NOISE_LEVELS = 10.0 ** np.arange(1, -10, -1)  # of the teachers, relative to the measurement noise
_CLOSE = 1.002  # a ratio of costs that the final descent can be left to close
_WORTH_ANOTHER_START = 1.25
_PLAIN_SPEEDS = list(product((10, 0.3), (1, -1, 30, -30, 1e-3)))  # of the beliefs and the action
_ROUND = 150  # cost evaluations between changes of coordinates
_NUMERICAL_TROUBLE = (UnstableError, ZeroDivisionError, np.linalg.LinAlgError)


class TuningError(DesignError):
    """The tuner found no rates whose loop it could verify as stable."""


@dataclass(frozen=True, eq=False)
class GeneralizedDesign:
    """Tuned kx, ku, rho and Pu of the thesis's equation 3-1, in the plant's own coordinates.

    Store the matrices with all their digits: rounding them further can destabilize the loop.

    Attributes:
        cost: the stationary mean of x'Qx + u'Ru with the derivative filter, in 256-bit arithmetic.
        optimal_cost: the least that any controller can reach.
    """

    state_rate: Array = field(repr=False)
    input_rate: Array = field(repr=False)
    action_rate: Array = field(repr=False)
    input_precision: Array = field(repr=False)
    cost: float
    optimal_cost: float
    derivative_lag: float
    model: GeneralizedModel = field(repr=False)

    @property
    def rates(self) -> Rates:
        return Rates(self.state_rate, self.input_rate, self.action_rate, self.input_precision)

    @property
    def ratio(self) -> float:
        return self.cost / self.optimal_cost

    def settings(self) -> dict[str, Any]:
        """The keywords for `make_controller("generalized", env, **settings)`."""
        model = self.model
        settings = self.rates._asdict() | {
            "order": model.order,
            "derivative_lag": self.derivative_lag,
            "forward_dynamics": model.forward_dynamics,
            "process_precision": model.process_precision,
            "measurement_precision": model.measurement_precision,
            "trust_last_motion": model.trust_last_motion,
        }
        return {name: value for name, value in settings.items() if value is not None}


def tune_generalized(
    plant: LinearModel,
    Q: Any,
    R: Any,
    *,
    order: int = 2,
    derivative_lag: float = 1e-4,
    seed: int = 0,
    evaluations: int = 600,
    measurement_intensity: Any = 0.0,
    **model_options: Any,
) -> GeneralizedDesign:
    """Minimize the stationary mean of x'Qx + u'Ru over the rates and the diagonal input precision.

    The result is stable, and its cost moves by less than 0.2% under errors several times those of
    float64. If no such rates are found, a `TuningError` is raised.

    Args:
        plant: a continuous model with process and measurement noise.
        order: the highest derivative.
        derivative_lag: the time constant of the derivative filter, in seconds.
        evaluations: the budget of the final descent, in evaluations of the cost and its gradient.
        measurement_intensity: the spectral density of further white measurement noise, counted in the
            cost. Raising it gives a slower loop, which tolerates a longer time step and model error.
        model_options: `forward_dynamics`, the precisions and `trust_last_motion` of `GeneralizedModel`.
    """
    model = GeneralizedModel(plant, order, "estimated", **model_options)
    if rank(plant.A) < plant.states:
        raise DesignError(
            "A has a pole at 0. A state at rest anywhere then makes no prediction error, so no rates move "
            "that pole. Tune for a model with a slight leak, such as A - 0.01 I."
        )
    lag = number("derivative_lag", derivative_lag, "positive")
    rng = np.random.default_rng(integer("seed", seed, 0, 2**63))
    evaluations = integer("evaluations", evaluations, 0, 100 * limits.ITERATIONS)
    problem = QuadraticProblem.of(plant, Q, R, measurement_intensity=measurement_intensity)
    size = len(problem.A) + model.order * plant.outputs + sum(model.sizes.values())
    integer(
        "the number of states in the loop of plant, noise filters and controller",
        size,
        1,
        limits.GENERALIZED_STATES,
    )
    lqg = LQGDesign(problem)
    optimum = lqg.cost

    objective, best = Objective(problem, model, lag), None
    for belief, inputs in _attempts(model, lqg):
        if best is None or best.cost > _WORTH_ANOTHER_START * optimum:
            best = _imitate(objective, belief, inputs, best, optimum, rng)
    if best is None or best.cost > _WORTH_ANOTHER_START * optimum:
        best = _start_plainly(objective, best, rng)
    if best is None:
        raise TuningError(
            f"Found no float64 rates at order={model.order} whose loop is verifiably stable with "
            f"derivative_lag={lag:g}. Try another seed or order; order 2 succeeds most often."
        )
    best = _descend(objective, best, optimum, evaluations, rng)
    if best.cost < optimum * (1 - 1e-6):
        raise TuningError(
            f"The cost {best.cost:g} is below the optimum {optimum:g}: float64 cannot resolve that."
        )
    return GeneralizedDesign(*best.rates, best.cost, optimum, lag, model)


def _attempts(model: GeneralizedModel, lqg: LQGDesign) -> Iterator[tuple[str, Array]]:
    """A belief to carry the controller and the input directions that it may use, likeliest first."""
    m, gain = model.plant.inputs, lqg.regulator.gain[:, : model.plant.states]
    # A direction that LQG hardly uses makes the rates fragile, so try without it too.
    busy = np.linalg.svd(gain)[0][:, : np.linalg.matrix_rank(gain) - 1]
    # The larger belief can hold a controller of higher order.
    for belief in sorted(("state_belief", "input_belief"), key=lambda name: -model.sizes[name]):
        if 2 * model.sizes[belief] > max(model.sizes.values()):
            yield from ((belief, inputs) for inputs in (np.eye(m), busy) if inputs.size)


def _imitate(
    objective: Objective,
    belief: str,
    inputs: Array,
    best: Verified | None,
    optimum: float,
    rng: np.random.Generator,
) -> Verified | None:
    """Embed the boldest teacher that float64 can hold in this belief."""
    problem, model = objective.problem, objective.model
    deviations = np.diag(model.measurement_precision)[: len(problem.C)] ** -0.5
    found = []
    narrowed = problem._replace(
        B=problem.B @ inputs, D=problem.D @ inputs, input_weight=problem.input_weight @ inputs
    )
    for teacher in teachers(narrowed, model.sizes[belief], np.outer(_NOISE_LEVELS, deviations)):
        found.append(teacher)
        if teacher.cost < _CLOSE * optimum:
            break
    for (A, B, C, _), cost in sorted(found, key=lambda teacher: teacher.cost):
        controller = ContinuousSystem(A, B, inputs @ C, np.zeros(problem.D.T.shape))
        with suppress(*_NUMERICAL_TROUBLE):
            candidates = embeddings(problem, single_belief(model, belief), controller, objective.lag, rng)
            while not (best and best.score < _CLOSE * cost) and (rates := next(candidates, None)):
                best = objective.better(rates, best, rng)
    return best


def _start_plainly(objective: Objective, best: Verified | None, rng: np.random.Generator) -> Verified | None:
    """Newton rates, for beliefs too small to hold a teacher."""
    model, speed = objective.model, natural_speed(objective.model.plant)
    starts = [newton_rates(model, believing * speed, acting * speed) for believing, acting in _PLAIN_SPEEDS]
    for rates in starts:
        best = objective.better(rates, best, rng)
    if model.order > 1 and model.sizes["state_belief"] > 3:  # embedding has room there, and this is slow
        return best
    for rates in starts:
        if best is None:
            with suppress(*_NUMERICAL_TROUBLE):
                best = objective.better(_stabilized(objective, rates, speed), best, rng)
    return best


def _stabilized(objective: Objective, rates: Rates, speed: float) -> Rates:
    """Descend the cost of a loop with its poles moved left, and move them by less each round."""
    for _ in range(8):
        growth = objective.growth(rates)
        if growth < 0:
            break
        cost = objective.near(rates, excess=0.1, damping=1.1 * growth + 0.01 * speed)
        rates = objective.moved(rates, cost.changes(cost.descend(_ROUND // 3)[-1]))
    return rates


def _descend(
    objective: Objective, best: Verified, optimum: float, evaluations: int, rng: np.random.Generator
) -> Verified:
    """Rounds of BFGS on all four matrices, while each closes half a percent of the gap to the optimum."""
    for spent in range(0, evaluations, _ROUND):
        start = best
        with suppress(*_NUMERICAL_TROUBLE):
            cost = objective.near(start.rates, start.cost / optimum - 1)
            path = cost.descend(min(_ROUND, evaluations - spent))
            # The descent sees fragility only roughly, so retreat along its path if the end fails.
            for index in sorted({(len(path) - 1) // 3**k for k in range(3)} - {0}, reverse=True):
                rates = objective.moved(start.rates, cost.changes(path[index]))
                best = objective.better(rates, start, rng) or start
                if best is not start:
                    break
        if start.cost - best.cost < 0.005 * (start.cost - optimum):
            break
    return best
