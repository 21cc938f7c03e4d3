"""The classical self-tuning regulator: LQG through a model that recursive least squares keeps fitting."""

from dataclasses import replace
from typing import Any, NamedTuple

from vipc.checks import Array
from vipc.controllers import learning, lqg
from vipc.controllers.defaults import LEARNED_DAMPING, assumed_noise
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.learning import fit_for, fit_speed, learnable
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.inference.parameter_learning import Fit, FitState
from vipc.models.task import Task

SETTINGS = {
    **lqg.SETTINGS,
    **learning.SETTINGS,
    "memory": SettingInfo("seconds over which old data are forgotten", (0.03, 100)),
}


class State(NamedTuple):
    control: lqg.State
    fit: FitState


class SelfTuning(NamedTuple):
    control: Any
    fit: Fit
    first_fit: FitState
    velocity_noise: Array  # variances

    def start(self, measurement: Array) -> State:
        return State(self.control.start(measurement), self.first_fit)

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        actuator = self.control.actuator
        fit = self.fit.observed(
            state.fit, actuator.model, given.measurement, given.target, self.velocity_noise
        )
        fitted = self.control._replace(actuator=actuator._replace(model=self.fit.model(actuator.model, fit)))
        control, action = fitted.step(state.control, given)
        return State(control, self.fit.applied(fit, action)), action

    def show(self, state: State) -> dict[str, Any]:
        parameters = dict(zip(self.fit.names, self.fit.estimate(state.fit), strict=True))
        return self.control.show(state.control) | {"learned": {"parameters": parameters}}

    def small_signal(self, truth: Any) -> lqg.Lqg:
        return self.control.small_signal(truth)


def build(task: Task, settings: Settings) -> Design:
    declared, nominal = learnable(task, "self-tuning"), NominalModel(task, accelerations=True)
    design = lqg.lqg_design(nominal, settings, disturbance=True, damping_ratio=LEARNED_DAMPING)
    bandwidth = float(settings.used["bandwidth"].min())
    memory = settings.vector("memory", 1, 15 / fit_speed(task, bandwidth)).item()
    fit = fit_for(nominal, declared, settings, bandwidth, memory)
    law = SelfTuning(design.law, *fit, assumed_noise(task)[task.joints :] ** 2)
    return replace(design, law=law, uses=design.uses | {"learning"}, learns_model=True)


SELF_TUNING = ControllerType(
    "LQG on a model fitted by recursive least squares", SETTINGS, build, batches=False
)
