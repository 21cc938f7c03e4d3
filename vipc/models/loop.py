"""A controller's equations closed around a linear plant."""

from vipc.models.linear import LinearModel
from vipc.numerics.signals import symbol
from vipc.numerics.system import System


def close_loop(
    controller: System,
    plant: LinearModel,
    sensor_delay: int = 0,
    action_delay: int = 0,
    command: str = "action",
) -> System:
    """The loop around a discrete plant without feedthrough.

    Its further inputs are "disturbance", added to the command, and "sensor_error". "position" is
    the tracked output, and "plant_input" the command plus the disturbance.
    """
    loop, state = System(), symbol("state", plant.states, lag=1)
    output = plant.C @ state
    loop.define("position", plant.C[plant.tracked] @ state)
    loop.define("measurement", output.delayed(sensor_delay) + loop.input("sensor_error", plant.outputs))
    loop.include(controller)
    force = loop.define(
        "plant_input", symbol(command, plant.inputs) + loop.input("disturbance", plant.inputs)
    )
    loop.define("state", plant.A @ state + plant.B @ force.delayed(action_delay))
    return loop
