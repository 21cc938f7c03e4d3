"""Linear-quadratic-Gaussian tracking."""

from typing import Any, NamedTuple

from vipc.checks import Array
from vipc.controllers.actuators import Actuator
from vipc.controllers.defaults import NOISE_SETTINGS, WEIGHT_SETTINGS, noise_model_for, regulator, weights_for
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.lookahead import Lookahead, feedforward_option
from vipc.controllers.nominal import NominalModel
from vipc.controllers.settings import SettingInfo, Settings
from vipc.inference.filter import Filter, Prediction
from vipc.models.task import Task

SETTINGS = {
    **WEIGHT_SETTINGS,
    "state_weight": SettingInfo("Q, the cost of the state error per sample; replaces the bandwidth"),
    "action_weight": SettingInfo("R, the cost of the action beyond the feedforward"),
    **NOISE_SETTINGS,
    "feedforward": SettingInfo("true, false, or your own force as a function of time", structural=True),
}


class State(NamedTuple):
    prediction: Prediction
    seen: Array  # the belief


class Lqg(NamedTuple):
    """u = feedforward + K (target - belief) - disturbance, on a filter that uses the present measurement."""

    filter: Filter
    gain: Array
    feedforward: bool
    actuator: Actuator

    def start(self, measurement: Array) -> State:
        prediction = self.filter.start(measurement)
        return State(prediction, prediction.prior)

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        belief = self.filter.corrected(state.prediction.prior, given.measurement)
        ahead, disturbance = self.filter.ahead(belief, self.filter.driven(state.prediction))
        demand = self.gain @ (given.target - ahead) - disturbance
        action, achieved = self.actuator.apply(
            given.feedforward + demand if self.feedforward else demand, ahead
        )
        return State(self.filter.predicted(state.prediction, belief, achieved), belief), action

    def show(self, state: State) -> dict[str, Any]:
        return {"beliefs": {"belief": state.seen}}

    def small_signal(self, truth: Any) -> "Lqg":
        return self._replace(actuator=self.actuator.small_signal(truth))


def build(task: Task, settings: Settings) -> Design:
    return lqg_design(NominalModel.of_model(task), settings)


def lqg_design(
    nominal: NominalModel, settings: Settings, disturbance: bool = False, damping_ratio: float = 1.0
) -> Design:
    bandwidth, Q, R = weights_for(nominal, settings, damping_ratio)
    joints = nominal.task.joints
    Q = settings.precision("state_weight", joints, Q, "nonnegative")
    R = settings.precision("action_weight", joints, R, "nonnegative")
    enabled, function = feedforward_option(settings.other("feedforward", True))
    lookahead = Lookahead(nominal, function)
    kalman = noise_model_for(nominal, settings, bandwidth, disturbance).filter()
    law, uses = (
        Lqg(kalman, regulator(nominal, Q, R)[1], enabled, Actuator.of(nominal)),
        ["feedforward"] * enabled,
    )
    return Design(law, lookahead, ("target", *uses), frozenset(uses), is_linear=nominal.is_linear)


LQG = ControllerType("Kalman filter and LQR with feedforward", SETTINGS, build)
