"""One tick of the controllers that plan or learn: believe, look past the delay, plan, act, predict."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuators import Actuator
from vipc.controllers.predictive import Precisions, control_terms, perception_terms
from vipc.inference.filter import Filter, Prediction
from vipc.inference.free_energy import Diagonal, InverseOf, Precision, shown
from vipc.inference.horizon import UNFACTORED, Horizon, Plan
from vipc.inference.noise_learning import NoiseLearning, NoiseState
from vipc.inference.parameter_learning import Fit, FitState
from vipc.numerics.flow import indexable, loop, variable, when, zeros
from vipc.numerics.solvers import Factors, inverse


class Seen(NamedTuple):
    measurement: Array
    prior: Array
    belief: Array
    forces: Array  # the plan as it would be applied


class State(NamedTuple):
    prediction: Prediction
    plan: Plan  # its action is the command plus the disturbance
    limited_plan: Plan | None  # in forces, where the other is in accelerations
    noise: NoiseState | None
    fit: FitState | None
    seen: Seen


class Planner(NamedTuple):
    filter: Filter
    horizon: Horizon
    actuator: Actuator
    action_prior: str  # the signal that is its mean, if any
    precisions: Precisions  # with the goal of the last state
    path_precision: Precision
    noise: NoiseLearning | None
    first_noise: NoiseState | None
    fit: Fit | None
    first_fit: FitState | None
    velocity_noise: Array  # the variances that the fit assumes, unless they are learned

    def start(self, measurement: Array) -> State:
        prediction, plan = self.filter.start(measurement), self.horizon.start()
        limited = self.horizon.start() if self.actuator.model and self.actuator.limit is not None else None
        seen = Seen(measurement, prediction.prior, prediction.prior, plan.actions)
        return State(prediction, plan, limited, self.first_noise, self.first_fit, seen)

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        prediction, plan, _, noise, fit, _ = state
        measurement, actuator, n = given.measurement, self.actuator, self.filter.states
        if self.noise and noise:
            noise, belief = self.noise.corrected(self.filter, noise, prediction.prior, measurement)
        else:
            belief = self.filter.corrected(prediction.prior, measurement)
        plan.path[0], disturbance = self.filter.ahead(belief, self.filter.driven(prediction))
        plan.goal[...] = given.target[1:]
        if self.action_prior:
            plan.prior[...] = getattr(given, self.action_prior)[:-1]
        if self.fit and fit and actuator.model:
            measured = np.concatenate([belief[: n // 2], measurement[n // 2 :]])
            variances = noise.sensors.variance[n // 2 :] if noise else self.velocity_noise
            fit = self.fit.observed(fit, actuator.model, measured, given.target[0], variances)
            actuator = actuator._replace(model=self.fit.model(actuator.model, fit))
        forces = state.seen.forces
        solve = self._plan_accelerations if actuator.model else self._plan_forces
        solve(state, actuator, indexable(disturbance))
        forces[0] = action = actuator.safely_limited(forces[0].copy())
        fit = self.fit.applied(fit, action) if self.fit and fit else None
        achieved = plan.actions[0] - disturbance if actuator.model else action
        seen = Seen(measurement, prediction.prior, belief, forces)
        prediction = self.filter.predicted(prediction, belief, achieved)
        return state._replace(prediction=prediction, noise=noise, fit=fit, seen=seen), action

    def _plan_forces(self, state: State, actuator: Actuator, disturbance: Any) -> None:
        plan, limit = state.plan, actuator.limit
        sides = () if limit is None else (disturbance - limit, disturbance + limit)
        self.horizon.solve(plan, *(np.broadcast_to(indexable(side), plan.actions.shape) for side in sides))
        for k in loop(self.horizon.stages):
            state.seen.forces[k] = actuator.limited(plan.actions[k] - disturbance)

    def _plan_accelerations(self, state: State, actuator: Actuator, disturbance: Any) -> None:
        plan, forces, model, limit = state.plan, state.seen.forces, actuator.model, actuator.limit
        assert model is not None
        self.horizon.solve(plan)
        within = variable(1.0)
        for k in loop(self.horizon.stages):
            forces[k] = model.force(plan.path[k], plan.actions[k] - disturbance)
            within[...] = limit is None or within & np.all(np.abs(forces[k]) <= limit)

        @when(limit is not None and ~within)
        def _() -> None:
            self._plan_again_in_forces(plan, state.limited_plan, forces, model.mass(plan.path[0]), limit)

    def _plan_again_in_forces(self, free: Plan, plan: Any, forces: Any, mass: Any, limit: Any) -> None:
        """With the present mass matrix, and the other forces of the free plan."""
        mass, H = indexable(mass), self.horizon.stages
        mobility, low, high = inverse(mass), zeros(*forces.shape), zeros(*forces.shape)
        B, R = (indexable(each @ mobility) for each in (self.horizon.B, mobility.T @ self.horizon.R))
        plan.factored[H - 1, 0], plan.path[0], plan.goal[...] = UNFACTORED, free.path[0], free.goal
        for k in loop(H):
            forces[k] -= mass @ free.actions[k]
            plan.prior[k], low[k], high[k] = mass @ free.prior[k], -limit - forces[k], limit - forces[k]
        self.horizon._replace(B=B, R=R).solve(plan, low, high)
        free.path[...] = plan.path
        for k in loop(H):
            forces[k] = np.where(plan.bound[k], plan.bound[k] * limit, forces[k] + plan.actions[k])
            free.actions[k] = mobility @ plan.actions[k]

    def show(self, state: State) -> dict[str, Any]:
        (measurement, prior, belief, forces), noise, n = state.seen, state.noise, self.filter.states
        precisions = self.precisions
        if noise:
            learned = InverseOf(Factors.of(noise.last_covariance))
            precisions = precisions._replace(sensory=Diagonal(noise.used), prior=learned)
        result = shown(perception_terms(self.filter.C, precisions, measurement, belief, prior))
        errors, energy = self._stage_errors(state.plan)
        beliefs = {"belief": belief[:n]} | ({"disturbance": belief[n:]} if len(belief) > n else {})
        return {
            "beliefs": beliefs | {"plan": forces},
            "errors": result["errors"] | errors,
            "free_energy": result["free_energy"] + energy,
            "learned": self._learned(state, "disturbance" in beliefs),
        }

    def _stage_errors(self, plan: Plan) -> tuple[dict[str, Any], Any]:
        """Each error for one stage after the other, and their part of F."""
        A, B, H = self.horizon.A, self.horizon.B, self.horizon.stages
        sizes = {"transition": len(A)} if self.precisions.transition else {}
        sizes |= {"goal": len(A), "action": B.shape[1]}
        tables, energy = {name: zeros(H, size) for name, size in sizes.items()}, variable(0.0)

        def add(k: Any, precisions: Precisions) -> None:
            stage = plan.path[k], plan.actions[k], plan.path[k + 1], plan.goal[k], plan.prior[k]
            terms = control_terms(A, B, precisions, *stage)
            for name, table in tables.items():
                table[k], energy[...] = terms[name].error, energy + terms[name].energy

        for k in loop(H - 1):
            add(k, self.precisions._replace(goal=self.path_precision))
        add(H - 1, self.precisions)
        return {name: table.reshape(-1) for name, table in tables.items()}, energy

    def _learned(self, state: State, has_disturbance: bool) -> dict[str, Any]:
        learned: dict[str, Any] = {}
        if self.fit and state.fit:
            names, spreads = self.fit.names, np.sqrt(np.abs(np.diagonal(state.fit.covariance)))
            learned["parameters"] = dict(zip(names, self.fit.estimate(state.fit), strict=True))
            learned["parameter_spread"] = dict(zip(names, spreads, strict=False))
        if noise := state.noise:
            learned["sensory_precision"] = 1 / noise.sensors.variance
            learned["process_noise"] = np.exp(noise.force.logarithm / 2)
            learned |= {"disturbance_rate": np.exp(noise.rate.logarithm / 2)} if has_disturbance else {}
        return learned

    def small_signal(self, truth: Any) -> "Planner":
        fixed = self._replace(noise=None, first_noise=None, fit=None, first_fit=None)
        return fixed._replace(actuator=self.actuator.small_signal(truth))
