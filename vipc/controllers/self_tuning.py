"""The classical self-tuning regulator: LQG through a model that recursive least squares keeps fitting."""

from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from vipc.checks import Array
from vipc.controllers import fitting, lqg
from vipc.controllers.actuation import ThroughModel, tick_through_model
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import assumed_noise
from vipc.controllers.fitting import Fit, estimate, fit_speed, learnable, new_fit, observe, remember
from vipc.controllers.frame import Frame
from vipc.controllers.settings import Setting, Settings
from vipc.controllers.weights import LEARNED_DAMPING
from vipc.models.task import Task
from vipc.numerics.jit import implements, inlined
from vipc.numerics.stepper import Stepper, overwrite, tick

SETTINGS = {
    **lqg.SETTINGS,
    **fitting.SETTINGS,
    "memory": Setting("seconds over which old data are forgotten", (0.03, 100)),
}


class SelfTuning(NamedTuple):
    control: ThroughModel
    fit: Fit
    noise: Array  # velocity variances
    target: int  # its first row in the table


@implements(tick, SelfTuning)
@inlined
def _tick(core: SelfTuning, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    model, n = core.control.model, len(core.noise)
    observe(
        core.fit,
        model,
        incoming[:n],
        incoming[n:],
        core.noise,
        table[core.target : core.target + 2 * n, column],
    )
    tick_through_model(core.control, incoming, table, column, outgoing)
    remember(core.fit, outgoing)
    for k in range(len(model.theta)):
        outgoing[k - len(model.theta)] = estimate(core.fit, k)


@dataclass(kw_only=True)
class SelfTuningDesign(Design):
    fresh: Fit
    parameter_names: tuple[str, ...]

    learns_model = True

    def stepper(self) -> Stepper:
        plain, task = super().stepper(), self.feed.task
        core = SelfTuning(
            plain.core,
            deepcopy(self.fresh),
            assumed_noise(task)[task.joints :] ** 2,
            self.rows["target"].start,
        )
        return Stepper(core, task.outputs, plain.table.shape, len(plain.outgoing) + len(self.parameter_names))

    def restart(self, core: Any, measurement: Array) -> None:
        super().restart(core.control, measurement)
        overwrite(core.fit, self.fresh)

    def describe(self, outgoing: Array) -> dict[str, Any]:
        values = dict(zip(self.parameter_names, outgoing[..., -len(self.parameter_names) :].T, strict=True))
        return super().describe(outgoing) | {"learned": {"parameters": values}}


def build(task: Task, settings: Settings) -> Design:
    declared, frame = learnable(task, "self-tuning"), Frame(task, accelerations=True)
    control = lqg.lqg_design(frame, settings, disturbance=True, damping_ratio=LEARNED_DAMPING)
    bandwidth = float(settings.used["bandwidth"].min())
    memory = settings.vector("memory", 1, 15 / fit_speed(task, bandwidth)).item()
    fit = new_fit(frame, declared, settings, bandwidth, memory)
    parts: dict[str, Any] = {each.name: getattr(control, each.name) for each in fields(control)} | {
        "uses": control.uses | {"learning"}
    }
    return SelfTuningDesign(**parts, fresh=fit, parameter_names=tuple(each.name for each in declared))


SELF_TUNING = Recipe("LQG on a model fitted by recursive least squares", SETTINGS, build, batches=False)
