"""Active inference in generalized coordinates (thesis, section 3-1), from one free energy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from vipc import limits
from vipc.checks import Array, integer
from vipc.errors import DesignError, InputError, unknown
from vipc.inference.free_energy import QuadraticEnergy, Term
from vipc.models.linear import LinearModel
from vipc.noise import generalized_precision
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, beside, derivative_filter, feed_back, series, static
from vipc.numerics.linear_map import LinearMap, stack, symbol
from vipc.numerics.matrices import natural_units, rank, square_matrix

# What stands for the inputs in the free energy: sections 3-1-1, 3-1-2, and the two variants of 3-1-3.
FORMULATIONS = ("estimated", "prior", "known", "known-generalized")


class Rates(NamedTuple):
    """The thesis's kx, ku, rho and Pu. Each is a matrix, its diagonal, or a multiple of the identity."""

    state_rate: Any = 1.0
    input_rate: Any = 1.0
    action_rate: Any = 1.0
    input_precision: Any = 1.0


class Descent(NamedTuple):
    """d variable / dt = drift - rate @ gradient."""

    drift: LinearMap
    rate: Array
    gradient: LinearMap


class GeneralizedModel:
    """The generative model of a linear plant, for vectors that hold a signal and `order` derivatives.

        F = (ey' Pz ey + ex' Pw ex + eu' Pu eu) / 2
        ey = outputs - C state_belief - D v,   ex = (shift - A) state_belief - B v,   eu = v - prior

    Args:
        plant: a continuous model with n states, m inputs and q outputs.
        order: the highest derivative p.
        formulation: what v is. "estimated": a belief. "prior": the prior. "known": the action and its
            derivatives. "known-generalized": a generalized action, whose first block is applied.
        forward_dynamics: the matrix that stands for A in the forward model D - C A^-1 B. Default: A.
        process_precision, measurement_precision: Pw and Pz. Default: those of the plant's noise.
        trust_last_motion: the last block of ex takes derivative p + 1 to be zero. The thesis keeps
            that block; False drops it.
        shift_action: let the blocks of a generalized action drift like derivatives. The thesis does not.
    """

    def __init__(
        self,
        plant: LinearModel,
        order: int,
        formulation: str = "estimated",
        *,
        forward_dynamics: Any = None,
        process_precision: Any = None,
        measurement_precision: Any = None,
        trust_last_motion: bool = True,
        shift_action: bool = False,
    ) -> None:
        self.plant = continuous_plant(plant)
        if formulation not in FORMULATIONS:
            raise unknown("formulation", formulation, FORMULATIONS)
        self.formulation, self.shift_action = formulation, shift_action
        self.forward_dynamics, self.trust_last_motion = forward_dynamics, trust_last_motion
        self.order = integer("order", order, 0, limits.ORDER)
        blocks, n = self.order + 1, plant.states
        self.sizes = {"state_belief": blocks * n}
        if formulation == "estimated":
            self.sizes["input_belief"] = blocks * plant.inputs
        self.sizes["action"] = plant.inputs * (blocks if formulation == "known-generalized" else 1)
        self.variables = {**self.sizes, "outputs": blocks * plant.outputs, "prior": blocks * plant.inputs}
        if formulation == "known":
            self.variables["action_derivatives"] = self.order * plant.inputs

        self.measurement_precision = self._precision(
            "measurement", measurement_precision, plant.outputs, blocks
        )
        kept = blocks if trust_last_motion else self.order
        if not kept:
            raise InputError("trust_last_motion=False leaves no dynamics at order=0. Use order=1 or higher.")
        self.process_precision = self._precision("process", process_precision, n, kept)
        self.forward_model = self._forward_model()

    def checked(self, rates: Rates) -> Rates:
        """The rates as full matrices."""
        inputs = (self.order + 1) * self.plant.inputs
        return Rates(
            square_matrix("state_rate", rates.state_rate, self.sizes["state_belief"]),
            square_matrix("input_rate", rates.input_rate, inputs),
            square_matrix("action_rate", rates.action_rate, self.sizes["action"]),
            square_matrix("input_precision", rates.input_precision, inputs, "positive"),
        )

    def free_energy(self, input_precision: Array) -> QuadraticEnergy:
        plant, blocks = self.plant, self.order + 1
        A, B, C, D = (np.kron(np.eye(blocks), matrix) for matrix in (plant.A, plant.B, plant.C, plant.D))
        signal = {name: symbol(name, size) for name, size in self.variables.items()}
        parts = {"estimated": ["input_belief"], "prior": ["prior"], "known": ["action", "action_derivatives"]}
        inputs = stack(*(signal[name] for name in parts.get(self.formulation, ["action"])))
        belief = signal["state_belief"]
        motion_error = self._shifted(belief) - A @ belief - B @ inputs
        terms = {
            "outputs": Term(signal["outputs"] - C @ belief - D @ inputs, self.measurement_precision),
            "motion": Term(motion_error[: len(self.process_precision)], self.process_precision),
            "inputs": Term(inputs - signal["prior"], input_precision),
        }
        return QuadraticEnergy(self.variables, terms)

    def descents(self, rates: Rates) -> dict[str, Descent]:
        """How each of the beliefs and the action moves. The gradients are in extended precision."""
        return self.unchecked_descents(self.checked(rates))

    @xp.extended
    def unchecked_descents(self, rates: Rates) -> dict[str, Descent]:
        terms = self.free_energy(rates.input_precision).terms
        wide = {name: Term(error, xp.widen(precision)) for name, (error, precision) in terms.items()}
        energy = QuadraticEnergy(self.variables, wide)
        rate = {
            "state_belief": rates.state_rate,
            "input_belief": rates.input_rate,
            "action": rates.action_rate,
        }
        result = {}
        for name, size in self.sizes.items():
            drift, gradient = LinearMap(size), energy.gradient(name)
            if name != "action" or (self.shift_action and self.formulation == "known-generalized"):
                drift = self._shifted(symbol(name, size))
            if name == "action":  # acting also moves the outputs, as far as the forward model knows
                gradient += self.forward_model.T @ energy.gradient("outputs")
            result[name] = Descent(drift, rate[name], gradient)
        return result

    def state_space(self, rates: Rates) -> ContinuousSystem:
        """The continuous controller, with states (beliefs, action) and the applied action as its output.

        Its inputs are the generalized outputs, the generalized prior and, in the formulation "known",
        the derivatives of its own action. Tuned rates of high gain may not survive its rounding to float64.
        """
        return self.system(self.descents(rates)).rounded()

    def system(self, descents: dict[str, Descent]) -> ContinuousSystem:
        """`state_space` in extended precision."""
        return descent_system(descents, self.variables, self.plant.inputs)

    def filtered(self, controller: ContinuousSystem, lag: float) -> ContinuousSystem:
        """Put derivative filters before a `system`, so that its inputs are y and the generalized prior."""
        m = self.plant.inputs
        front = beside(
            derivative_filter(self.plant.outputs, self.order, lag), static(np.eye((self.order + 1) * m))
        )
        if self.formulation != "known":
            return series(front, controller)
        own = series(derivative_filter(m, self.order, lag), static(np.eye((self.order + 1) * m)[m:]))
        twice = static(np.vstack([np.eye(m)] * 2))
        return feed_back(series(series(beside(front, own), controller), twice), m)

    def _shifted(self, signal: LinearMap) -> LinearMap:
        return np.eye(signal.size, k=signal.size // (self.order + 1)) @ signal

    def _precision(self, kind: str, given: Any, channels: int, blocks: int) -> Array:
        if given is not None:
            return square_matrix(f"{kind}_precision", given, blocks * channels, "nonnegative")
        noise = getattr(self.plant, f"{kind}_noise")
        if not noise:
            raise InputError(f"The model declares no {kind}_noise. Give it one, or pass {kind}_precision.")
        return generalized_precision(noise, blocks - 1)

    def _forward_model(self) -> Array:
        """The assumed Jacobian of the generalized outputs in the action."""
        plant, blocks = self.plant, self.order + 1
        held = held_state_gain(plant, self.forward_dynamics)
        gain = plant.D + plant.C @ held @ plant.B
        if self.formulation == "known-generalized":
            powers = [plant.C @ np.linalg.matrix_power(-held, j + 1) @ plant.B for j in range(blocks)]
            shifted = (np.kron(np.eye(blocks, k=j), power) for j, power in enumerate(powers))
            return np.kron(np.eye(blocks), plant.D) - sum(shifted)
        rounding = 1e-12 * (abs(plant.D) + abs(plant.C) @ abs(held) @ abs(plant.B))
        rows, columns = natural_units(rounding)
        units = rows[:, None] / columns
        moved = np.linalg.matrix_rank(gain / units, tol=(rounding / units).max())
        if moved < plant.inputs and self.formulation != "known":
            raise DesignError(
                f"The steady-state gain D - C A^-1 B has rank {moved}, below the {plant.inputs} inputs, so "
                "part of the action would never move, whatever the rates. Remove redundant inputs, "
                'measure more outputs, or use formulation="known".'
            )
        return np.kron(np.eye(blocks, 1), gain)


def continuous_plant(plant: Any) -> LinearModel:
    if not isinstance(plant, LinearModel) or plant.dt is not None:
        raise InputError(f"The plant must be a continuous LinearModel (one without dt), got {plant!r}.")
    return plant


def held_state_gain(plant: LinearModel, forward_dynamics: Any) -> Array:
    """Minus the inverse of the forward model's dynamics: the state at which a constant push settles."""
    given = plant.A if forward_dynamics is None else forward_dynamics
    dynamics = square_matrix("forward_dynamics", given, plant.states)
    if rank(dynamics) < plant.states:
        name = "A" if forward_dynamics is None else "forward_dynamics"
        raise DesignError(
            f"The forward model is singular: {name} has a pole at 0, so no steady-state gain exists. "
            "Give the model a slight leak, such as A - 0.01 I, or pass an invertible forward_dynamics."
        )
    return -np.linalg.inv(dynamics)


def coefficients(signal: LinearMap, variables: Any) -> Array:
    """The matrix of a linear signal over the named variables, side by side."""
    return np.hstack([signal.matrix(name, size) for name, size in variables.items()])


@xp.extended
def descent_system(descents: dict[str, Descent], variables: Any, applied: int) -> ContinuousSystem:
    """The state-space form of `descents`. `variables` starts with theirs, of which the action is last."""
    rows = np.vstack(
        [
            coefficients(drift, variables) - xp.product(rate, coefficients(gradient, variables))
            for drift, rate, gradient in descents.values()
        ]
    )
    n = len(rows)
    output = np.eye(applied, n, k=n - variables["action"])
    return ContinuousSystem(rows[:, :n], rows[:, n:], output, np.zeros((applied, rows.shape[1] - n)))
