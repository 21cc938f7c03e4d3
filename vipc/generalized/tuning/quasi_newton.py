"""BFGS for costs that are infinite outside a region, which SciPy's line search does not survive."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dsymv, dsyr2

from vipc.checks import Array

Objective = Callable[[Array], tuple[float, Array]]


def minimize(objective: Objective, inverse_hessian: Array, evaluations: int) -> list[Array]:
    """The points of a descent from zero, with a bisecting weak Wolfe search (Lewis and Overton, 2013)."""
    point, metric = np.zeros(len(inverse_hessian)), np.asfortranarray(inverse_hessian)
    value, gradient = objective(point)
    path = [point]
    while evaluations > 0:
        direction = -dsymv(1.0, metric, gradient)
        slope = gradient @ direction
        if not slope < -1e-11:
            break
        low, high, length, accepted = 0.0, np.inf, 1.0, None
        for _ in range(20):
            evaluations -= 1
            trial, trial_gradient = objective(point + length * direction)
            if trial <= value + 1e-4 * length * slope:
                low, accepted = length, (trial, trial_gradient)
                if trial_gradient @ direction >= 0.9 * slope:
                    break
            else:
                high = length
            length = 3 * low if high == np.inf else (low + high) / 2 if low else high / 4
        if accepted is None:
            break
        step, change = low * direction, accepted[1] - gradient
        point, (value, gradient) = point + step, accepted
        path.append(point)
        if (curvature := step @ change) > 0:
            mapped = dsymv(1 / curvature, metric, change)
            metric = dsyr2(
                1.0, step, (1 + change @ mapped) / (2 * curvature) * step - mapped, a=metric, overwrite_a=1
            )
    return path
