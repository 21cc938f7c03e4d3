"""Computed torque: a PID law chooses the acceleration, and the model's inverse dynamics give its force."""

from vipc.controllers.design import ControllerType, Design
from vipc.controllers.nominal import NominalModel, mechanical
from vipc.controllers.pid import FILTERS, GAINS, pid_design
from vipc.controllers.settings import Settings
from vipc.models.task import Task


def build(task: Task, settings: Settings) -> Design:
    mechanical(task, "computed-torque")
    return pid_design(NominalModel(task, accelerations=True), settings)


COMPUTED_TORQUE = ControllerType(
    "Inverse dynamics under a PID law; gains are per unit inertia", GAINS | FILTERS, build
)
