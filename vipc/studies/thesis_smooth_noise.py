"""The comparison that Coehoorn's thesis leaves open: both controllers under Gaussian-smoothed noise."""

from functools import partial
from typing import Any

import numpy as np

from vipc.checks import number
from vipc.errors import DesignError
from vipc.generalized.continuous_lqg import continuous_lqg
from vipc.generalized.equations import GeneralizedModel
from vipc.generalized.generalized_loop import generalized_cost
from vipc.generalized.quadratic_cost import lq_cost
from vipc.generalized.tuning.tuner import tune_generalized
from vipc.models.linear import LinearModel
from vipc.noise import GaussianNoise, WhiteNoise, generalized_precision
from vipc.outputs.document import Document
from vipc.outputs.table import Table
from vipc.studies import Options, Study
from vipc.studies.thesis_draws import Case, Scores, cases_of, score_all, with_decimals

ORDER = 2
SCORING_POLES = 20  # this filter's spectrum is the Gaussian one to a millionth of the variance
CONTESTANTS = (("lqg", 0), ("lqg", 3), ("generalized", 3), ("lqg", 12), ("generalized", 12))


def score(case: Case, smoothness: float, floor: float) -> Scores:
    """Each contestant's cost over the optimum. It is told a filter of so many poles; 0 is white noise."""
    matrices, noise = case.draw().plant, GaussianNoise(1.0, smoothness)
    n, q = matrices.states, matrices.outputs
    sensor: dict[str, Any] = {"measurement_intensity": floor}
    precisions: dict[str, Any] = {
        "process_precision": generalized_precision([noise] * n, ORDER),
        "measurement_precision": generalized_precision([noise] * q, ORDER),
    }

    def plant(poles: int) -> LinearModel:
        each: Any = noise.as_filter(poles) if poles else WhiteNoise(2 * np.sqrt(np.pi) * smoothness)
        A, B, C, D = matrices.A, matrices.B, matrices.C, matrices.D
        return LinearModel(A, B, C, D, process_noise=[each] * n, measurement_noise=[each] * q)

    truth = plant(SCORING_POLES)

    def cost(kind: str, poles: int) -> float:
        try:
            if kind == "lqg":
                return lq_cost(
                    truth, continuous_lqg(plant(poles), 1.0, 1.0, **sensor).feedback(), 1.0, 1.0, **sensor
                )
            design = tune_generalized(
                plant(poles), 1.0, 1.0, order=ORDER, seed=case.seed, **sensor, **precisions
            )
        except DesignError:
            return np.inf
        return generalized_cost(
            GeneralizedModel(truth, ORDER, **precisions), design.rates, 1.0, 1.0, **sensor
        )

    optimum = continuous_lqg(truth, 1.0, 1.0, **sensor).cost
    return {f"{kind}-{poles}": cost(kind, poles) / optimum for kind, poles in CONTESTANTS}


def run(options: Options) -> Document:
    smoothness, floor = (number(name, options.settings[name], "positive") for name in ("smoothness", "floor"))
    scorer = partial(score, smoothness=smoothness, floor=floor)
    scores = score_all(scorer, cases_of(options, 1, ORDER), options, ["smooth-noise", smoothness, floor])
    ratios = {
        each: np.array([found.get("{}-{}".format(*each), np.inf) for found in scores]) for each in CONTESTANTS
    }
    rows = [
        {
            "controller": kind,
            "told": f"a filter of {poles} poles" if poles else "white noise",
            "systems": len(values),
            "stable": int(np.isfinite(values).sum()),
            "median": float(np.median(values)),
            "worst": float(values.max()),
        }
        for (kind, poles), values in ratios.items()
    ]
    notes = [
        f"Told the same filter of {poles} poles, LQG costs less than active inference on "
        f"{np.sum(ratios['lqg', poles] < values)} of {len(values)} systems."
        for (kind, poles), values in ratios.items()
        if kind == "generalized"
    ]
    notes.append(
        f"Random SISO plants under Gaussian-smoothed noise of deviation 1 and smoothness {smoothness:g} s, "
        f"plus white measurement noise of intensity {floor:g}, without which no controller is optimal. "
        f"Costs are exact for a filter of {SCORING_POLES} poles. Active inference has order {ORDER} and the "
        "exact Gaussian precisions."
    )
    table = Table("table", "Cost over the optimum", rows, with_decimals(rows, "median", "worst"))
    return Document("Gaussian-smoothed noise", [table], notes=notes)


SMOOTH_NOISE = Study(
    "Active inference against LQG under Gaussian-smoothed noise, which the thesis leaves open",
    run,
    {"systems": 1, "states": 3, "smoothness": 0.3, "floor": 1e-6},
)
