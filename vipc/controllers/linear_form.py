"""A controller's step, linearized, and that form closed around a linear plant."""

from typing import Any

import numpy as np

from vipc.controllers.design import Design
from vipc.controllers.lookahead import Motion
from vipc.models.dynamics import Parametrized
from vipc.models.linear import LinearModel
from vipc.models.mechanical import MechanicalModel
from vipc.models.task import Model
from vipc.numerics.linearize import linearize
from vipc.numerics.packing import Packed, places
from vipc.numerics.state_space import StateSpace, stacked_rows


def _small_signal(parameters: Any, state: Any, given: Any) -> Any:
    law, truth = parameters
    return law.small_signal(truth).step(state, given)


def linear_form(
    design: Design, motion: Motion | None = None, truth: Model | None = None, *, references: bool = False
) -> StateSpace:
    """From "measurement" to "action", for deviations from a motion that are too small to reach a limit.

    Args:
        motion: by default, rest at the reference's start.
        truth: a controller that learns its model answers as if it had learned this one.
        references: also give the signals that follow from the reference as inputs.
    """
    task, known = design.task, None
    if design.learns_model and isinstance(truth, MechanicalModel):
        known = Packed(Parametrized(truth.dynamics, truth.theta))
    if design.is_linear:
        inputs = {name: np.zeros(shape) for name, shape in design.input_shapes.items()}
    else:
        inputs = design.lookahead.during(
            motion or (task.start, 0 * task.start, 0 * task.start), design.input_shapes
        )
    held = {} if design.learned is None else {"learned": design.learned}
    state = design.packed(lambda law: law.small_signal(None).start(inputs["measurement"])._replace(**held))
    form = linearize(
        _small_signal, (design.parameters, known), state, inputs, len(inputs) if references else 1
    )
    if not design.is_linear:
        form.B[..., -1] = form.D[..., -1] = 0
    return form._replace(outputs={"action": form.outputs["output"]})


@np.errstate(over="ignore", invalid="ignore")  # extreme settings give an infinite loop, which is unstable
def closed(controller: StateSpace, plant: LinearModel, sensor_delay: int, action_delay: int) -> StateSpace:
    """The loop around a discrete plant without feedthrough.

    "sensor_error" takes the place of the measurement, and "disturbance" is added to the action. The
    outputs are the tracked "position", the "plant_input", which is that sum, and the "action".
    """
    q, m = plant.outputs, plant.inputs
    states = {"plant": plant.states, "readings": q * sensor_delay, "own": controller.A.shape[-1]}
    states |= {"forces": m * action_delay}
    told = {name: place.stop - place.start for name, place in list(controller.inputs.items())[1:-1]}
    inputs = {"sensor_error": q, **told, "disturbance": m, "one": 1}
    order, columns = sum(states.values()), places(states | inputs)
    width = order + sum(inputs.values())

    def part(name: str) -> np.ndarray:
        return np.eye(columns[name].stop - columns[name].start, width, columns[name].start)

    x, own = part("plant"), part("own")
    readings = np.concatenate([plant.C @ x, part("readings")])
    measurement = readings[-q:] + part("sensor_error")

    def answer(from_state: np.ndarray, from_inputs: np.ndarray) -> np.ndarray:
        rows = from_state @ own + from_inputs[..., :q] @ measurement
        rows[..., order + q : -m - 1], rows[..., -1] = from_inputs[..., q:-1], from_inputs[..., -1]
        return rows

    action = answer(controller.C, controller.D)
    forces = stacked_rows([action + part("disturbance"), part("forces")])
    moved = plant.A @ x + plant.B @ forces[..., -m:, :]
    update = stacked_rows([moved, readings[:-q], answer(controller.A, controller.B), forces[..., :-m, :]])
    output = stacked_rows([readings[plant.tracked], forces[..., :m, :], action])
    outputs = places({"position": plant.joints, "plant_input": m, "action": m})
    A, B, C, D = update[..., :order], update[..., order:], output[..., :order], output[..., order:]
    return StateSpace(A, B, C, D, places(inputs), outputs).pruned()


def is_stable_as_told(design: Design, more_delay: int = 0) -> bool:
    """Whether no mode grows on the plant that the controller was told of, in any run of a batch."""
    task = design.task
    return (
        not closed(linear_form(design), task.plant, task.sensor_delay + more_delay, task.action_delay)
        .grows()
        .any()
    )
