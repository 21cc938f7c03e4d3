"""Random plants and noise filters by the recipe of the thesis (section 4-3). They are not its draws."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.generalized.continuous_lqg import optimal_cost
from vipc.generalized.equations import GeneralizedModel
from vipc.models.linear import LinearModel
from vipc.noise import NoiseFilter, generalized_precision

_REPEAT = 0.05  # the chance that a pole is drawn twice over


class Draw(NamedTuple):
    """A plant, and how many before it were refused for a rank-deficient gain or for having no optimum."""

    plant: LinearModel
    redrawn: int


def random_system(states: int, channels: int, order: int, rng: np.random.Generator) -> Draw:
    """A plant with `channels` inputs and outputs, whose noises have `order` derivatives."""
    redrawn = 0
    while True:
        plant = LinearModel(
            _stable_matrix(states, rng) @ rng.standard_normal((states, states)),
            _sparse((states, channels), 0.75, rng),
            _sparse((channels, states), 0.75, rng),
            _sparse((channels, channels), 0.5, rng, allow_zero=True),
            process_noise=[random_filter(order, rng) for _ in range(states)],
            measurement_noise=[random_filter(order, rng) for _ in range(channels)],
        )
        try:
            GeneralizedModel(plant, order)
            optimal_cost(plant, 1.0, 1.0)
        except DesignError:
            redrawn += 1
        else:
            return Draw(plant, redrawn)


def random_filter(order: int, rng: np.random.Generator) -> NoiseFilter:
    """`order + 1` poles and no zeros, scaled so that the first entry of the precision is 1."""
    poles: list[complex] = []
    while (room := order + 1 - len(poles)) > 0:
        pole = complex(-rng.uniform(1, 10), rng.uniform(0, 10))
        drawn = [pole, pole.conjugate()] if room >= 2 and rng.random() < 0.5 else [complex(pole.real)]
        poles += drawn * (2 if room >= 2 * len(drawn) and rng.random() < _REPEAT else 1)
    shape = NoiseFilter.from_zeros_poles([], poles)
    return shape.scaled(np.sqrt(generalized_precision(shape, order)[0, 0]))


def _stable_matrix(states: int, rng: np.random.Generator) -> Array:
    """After MATLAB's rss, without its integrators, which leave the forward model undefined."""
    pairs = int((rng.random(states // 2) < 0.5).sum())
    decays, turns = -np.exp(rng.standard_normal(states - pairs)), 3 * np.exp(rng.standard_normal(pairs))
    blocks = [[[decay, turn], [-turn, decay]] for decay, turn in zip(decays, turns, strict=False)]
    basis = np.linalg.qr(rng.standard_normal((states, states)))[0]
    return basis.T @ block_diag(*blocks, *decays[pairs:]) @ basis


def _sparse(
    shape: tuple[int, int], density: float, rng: np.random.Generator, allow_zero: bool = False
) -> Array:
    while True:
        matrix = rng.standard_normal(shape) * (rng.random(shape) < density)
        if allow_zero or matrix.any():
            return matrix
