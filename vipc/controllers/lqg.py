"""Linear-quadratic-Gaussian tracking."""

from vipc.checks import Array
from vipc.controllers import estimator, weights
from vipc.controllers.design import Design, Recipe
from vipc.controllers.estimator import Estimator, estimator_for
from vipc.controllers.feed import Feed, feedforward_option
from vipc.controllers.frame import Frame
from vipc.controllers.settings import Setting, Settings
from vipc.controllers.weights import regulator, weights_for
from vipc.models.task import Task
from vipc.numerics.system import System

SETTINGS = {
    **weights.SETTINGS,
    "state_weight": Setting("Q, the cost of the state error per sample; replaces the bandwidth"),
    "action_weight": Setting("R, the cost of the action beyond the feedforward"),
    **estimator.SETTINGS,
    "feedforward": Setting("true, false, or your own force as a function of time", structural=True),
}


def build(task: Task, settings: Settings) -> Design:
    return lqg_design(Frame.of_model(task), settings)


def lqg_design(
    frame: Frame, settings: Settings, disturbance: bool = False, damping_ratio: float = 1.0
) -> Design:
    """u = feedforward + K (target - belief) - disturbance, on a Kalman filter that uses the present
    measurement.
    """
    bandwidth, Q, R = weights_for(frame, settings, damping_ratio)
    joints = frame.task.joints
    Q = settings.precision("state_weight", joints, Q, "nonnegative")
    R = settings.precision("action_weight", joints, R, "nonnegative")
    enabled, function = feedforward_option(settings.other("feedforward", True))
    feed = Feed(frame, function)
    system = lqg_equations(
        feed, estimator_for(frame, settings, bandwidth, disturbance), regulator(frame, Q, R)[1], enabled
    )
    return Design(system, feed, ("belief",), uses=frozenset(["feedforward"] * enabled))


def lqg_equations(feed: Feed, kalman: Estimator, gain: Array, feedforward: bool) -> System:
    system, limit = System(), feed.frame.limit
    measurement = system.input("measurement", feed.task.outputs)
    prior = kalman.prior(system, measurement)
    state, disturbance = kalman.ahead(
        kalman.keep(system, prior + kalman.gain @ (measurement - kalman.C @ prior))
    )
    error = feed.input(system, "target") - system.define("ahead", state)
    system.define(
        "action", (feed.feedforward(system, feedforward) + gain @ error - disturbance).clip(-limit, limit)
    )
    return system


LQG = Recipe("Kalman filter and LQR with feedforward", SETTINGS, build)
