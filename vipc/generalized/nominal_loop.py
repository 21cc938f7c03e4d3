"""The sampled controller around its nominal plant, to choose default rates and to check the time step."""

from itertools import product

import numpy as np

from vipc.checks import Array
from vipc.errors import DesignError
from vipc.generalized.equations import GeneralizedModel, Rates
from vipc.generalized.newton import natural_speed, newton_rates
from vipc.generalized.sampling import Sampled, sample
from vipc.models.task import Task, sampled
from vipc.numerics import extended as xp
from vipc.numerics.continuous import ContinuousSystem, beside, derivative_filter, feed_back, series, static
from vipc.numerics.state_space import UNIT_CIRCLE


class NominalLoop:
    def __init__(self, task: Task, model: GeneralizedModel, lag: float, reads_prior: bool) -> None:
        self._task, self._model, self._lag, self._reads_prior = task, model, lag, reads_prior

    def default_rates(self, required: bool) -> Rates:
        """Of some Newton rates, those whose loop settles soonest."""
        dt = self._task.dt
        speed = natural_speed(self._model.plant, dt)
        options = [
            newton_rates(self._model, believing * speed, acting * speed, trust)
            for believing, acting, trust in product((2, 20), (0.01, 0.1, 1, 10), (1, 1000))
        ]
        growths = [
            np.linalg.eigvals(self._closed(self._continuous(rates)).astype(float)).real.max()
            for rates in options
        ]
        for index in np.argsort(growths):
            if growths[index] < 0 and self._radius(sample(self._continuous(options[index]), dt), dt) < 1:
                return options[index]
        if required:
            raise DesignError(
                "No default rates of the generalized controller stabilize this plant. "
                "Find some with vipc.tune_generalized, and pass **design.settings()."
            )
        return options[np.argmin(growths)]

    def sampled_controller(self, rates: Rates) -> Sampled:
        """Refuses rates that only sampling makes unstable. Others that are unstable may run and diverge."""
        continuous, dt = self._continuous(rates), self._task.dt
        controller = sample(continuous, dt)
        if (
            self._radius(controller, dt) > UNIT_CIRCLE
            and xp.stationary_covariances(self._closed(continuous)) is not None
        ):
            steps = (dt / 10**k for k in range(1, 7))
            enough = next((step for step in steps if self._radius(sample(continuous, step), step) < 1), None)
            advice = f"Use dt={enough:g}, or" if enough else "Use"
            raise DesignError(
                f"dt={dt:g} is too coarse for these rates: their loop is stable in continuous time but "
                f"not when sampled. {advice} slower rates, such as those of tune_generalized with a "
                "higher measurement_intensity."
            )
        return controller

    def _continuous(self, rates: Rates) -> ContinuousSystem:
        """From y, and the prior if there is one, to u."""
        model, q, m = self._model, self._task.outputs, self._task.inputs
        prior = derivative_filter(m, model.order, self._lag)
        if not self._reads_prior:
            prior = static(np.zeros((len(prior.C), 0)))
        return series(
            beside(static(np.eye(q)), prior), model.filtered(model.system(model.descents(rates)), self._lag)
        )

    def _closed(self, controller: ContinuousSystem) -> Array:
        """The dynamics of the continuous loop."""
        plant, feedback = self._model.plant, controller.with_inputs(self._task.outputs)
        return feed_back(
            series(ContinuousSystem(plant.A, plant.B, plant.C, plant.D), feedback), plant.inputs
        ).A

    def _radius(self, controller: Sampled, dt: float) -> float:
        """The largest modulus among the sampled loop's poles."""
        plant, q = sampled(self._model.plant, dt), self._task.outputs
        state = np.hstack([controller.present[:, :q] @ plant.C, np.eye(len(controller.transition))])
        own = np.eye(plant.states, state.shape[1])
        ahead = controller.transition @ state + controller.past[:, :q] @ plant.C @ own
        update = np.vstack([plant.A @ own + plant.B @ controller.output @ state, ahead])
        return float(abs(np.linalg.eigvals(update)).max()) if np.isfinite(update).all() else np.inf
