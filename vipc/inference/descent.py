"""Beliefs and an action that descend a declared free energy, and settings that are learned on it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from vipc.checks import Array
from vipc.inference.free_energy import Diagonal, Term, Terms, shown
from vipc.inference.precision_learning import Learning
from vipc.numerics.derivatives import jacobian, pull_back
from vipc.numerics.flow import loop, variable, when
from vipc.numerics.packing import places
from vipc.numerics.solvers import Factors, restrain

DAMPING = 1e-12  # of a Gauss-Newton step, as a share of each unknown's curvature


class Equations(Protocol):
    def __call__(self, part: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """One part of a declaration: "errors", "precision_factors", "drift", "rates" or "action_effect"."""


class Descent(NamedTuple):
    """`values` are the signals, beliefs, settings and action of one sample, by name."""

    equations: Equations
    beliefs: tuple[str, ...]
    newton: bool
    iterations: int
    dt: float
    learning: dict[str, Learning]  # by the name of a setting
    error_scale: Array  # when learning, 1 over the square of the error for which a precision of 1 is right

    def terms(self, values: Mapping[str, Any]) -> Terms:
        factors = self.equations("precision_factors", values)
        return {
            name: Term(error, Diagonal(values[f"{name}_precision"] * factors.get(name, 1.0) + 0 * error))
            for name, error in self.equations("errors", values).items()
        }

    def descended(self, values: Mapping[str, Any], limit: Any) -> dict[str, Any]:
        """The beliefs and the action one sample on. Only a Gauss-Newton step knows of the action's limit."""
        unknowns = {name: variable(values[name]) for name in (*self.beliefs, "action")}
        if self.newton:
            for name, drift in self.equations("drift", values).items():
                unknowns[name] += self.dt * drift
        for _ in loop(self.iterations):
            now = {**values, **{name: each.copy() for name, each in unknowns.items()}}
            for name, value in (
                self._newton_step(now, limit) if self.newton else self._euler_step(now)
            ).items():
                unknowns[name][...] = value
        return unknowns

    def _linearized(self, values: Mapping[str, Any]) -> tuple[Any, dict[str, slice]]:
        """All errors as a function of a change in the unknowns, with the place of each in that change."""
        parts = places({name: len(values[name]) for name in (*self.beliefs, "action")})
        effects = self.equations("action_effect", values)

        def errors(change: Any) -> Any:
            changed = {name: values[name] + change[place] for name, place in parts.items()}
            changed |= {
                name: values[name] + _times(each, change[parts["action"]]) for name, each in effects.items()
            }
            return np.concatenate(list(self.equations("errors", {**values, **changed}).values()))

        return errors, parts

    def _euler_step(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """d(unknown)/dt = drift - rate dF/d(unknown)."""
        (errors, parts), step = self._linearized(values), self.dt / self.iterations
        weighted = np.concatenate([term.weighted for term in self.terms(values).values()])
        gradient = pull_back(errors, np.zeros(parts["action"].stop), weighted)
        rates, drift = self.equations("rates", values), self.equations("drift", values)
        return {
            name: values[name] + step * drift.get(name, 0.0) - _times(step * rates[name], gradient[place])
            for name, place in parts.items()
        }

    def _newton_step(self, values: Mapping[str, Any], limit: Any) -> dict[str, Any]:
        (errors, parts), terms = self._linearized(values), self.terms(values).values()
        J = jacobian(errors, np.zeros(parts["action"].stop))
        precisions = np.concatenate([term.precision.entries for term in terms])
        curvature = J.T @ (precisions[:, None] * J)
        own = np.diagonal(curvature)
        damped = curvature + np.diag(np.where(own > 0, DAMPING * own, 1.0))
        factors, acting = Factors.of(damped), parts["action"]
        change = variable(-factors.solve(np.concatenate([term.weighted for term in terms]) @ J))
        wanted = values["action"] + change[acting]

        @when(limit is not None and np.any(np.abs(wanted) > limit))
        def _() -> None:
            yielding = np.stack([factors.solve(push) for push in np.eye(len(own))[acting]])
            change[...] += (
                restrain(wanted, yielding[:, acting], 0 * wanted, low=-limit, high=limit) @ yielding
            )

        return {name: values[name] + change[place] for name, place in parts.items()}

    def learned(self, logarithms: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """The logarithms of the factors on the learned settings, one sample on."""
        terms = self.terms(values)

        def slope(name: str) -> Any:
            if (term := terms.get(name.removesuffix("_precision"))) is not None:
                return term.precision_slope(scale=self.error_scale)

            def errors(value: Any) -> Any:
                return np.concatenate(list(self.equations("errors", {**values, name: value}).values()))

            gradient = pull_back(
                errors, values[name], np.concatenate([each.weighted for each in terms.values()])
            )
            # Such a setting is a time that divides an error, so a density also has its logarithm.
            return self.error_scale * values[name] * gradient + 1

        return {name: each.descended(logarithms[name], slope(name)) for name, each in self.learning.items()}

    def show(self, values: Mapping[str, Any]) -> dict[str, Any]:
        beliefs, learned = ({name: values[name] for name in names} for names in (self.beliefs, self.learning))
        return {"beliefs": beliefs, "learned": learned, **shown(self.terms(values))}


def _times(factor: Any, vector: Any) -> Any:
    """A matrix, or one number for each entry or for all."""
    return factor @ vector if np.ndim(factor) == 2 else factor * vector
