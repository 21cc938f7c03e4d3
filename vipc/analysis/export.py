"""Hand a controller or a closed loop to python-control or SciPy."""

from typing import Any

import numpy as np

from vipc.analysis.report import design_of
from vipc.controllers.controller import Controller
from vipc.controllers.linear_form import linear_form
from vipc.controllers.translated import untranslated
from vipc.errors import DesignError, MissingExtraError, unknown
from vipc.simulation.loops import settled_loop


def export(controller: Any, env: Any = None, *, library: str = "control") -> Any:
    """A discrete state-space system without the action limit.

    Alone, the controller maps its "measurement" and reference signals to its "action". With an
    environment, the closed loop maps "sensor_error", the reference signals and a "disturbance" at
    the plant's input to "position" and "action". python-control's system carries these labels.
    On a nonlinear model, it holds for small deviations from the reference's start or, with an
    environment, from its mean.
    """
    if library not in ("control", "scipy"):
        raise unknown("library", library, ("control", "scipy"))
    controller = untranslated(controller)
    if env is not None:
        inner, design = design_of(env, controller)
        form, dt, shown = settled_loop(inner, design).form, inner.dt, ["position", "action"]
    elif isinstance(controller, Controller) and not controller.design.adapts_gains:
        form, dt, shown = (
            linear_form(controller.design, references=True).pruned(),
            controller.task.dt,
            ["action"],
        )
    else:
        raise DesignError(f"{controller!r} has no linear form to export.")
    rows = np.r_[*(form.outputs[name] for name in shown)]
    matrices = form.A, form.B[:, :-1], form.C[rows], form.D[rows, :-1]  # without the constant input
    if not all(np.isfinite(matrix).all() for matrix in matrices):
        raise DesignError(
            f"{controller!r} has no finite slope where it is linearized. Start the reference elsewhere."
        )
    if library == "scipy":
        from scipy.signal import StateSpace

        return StateSpace(*matrices, dt=dt)
    try:
        import control
    except ImportError:
        raise MissingExtraError.naming("This export", "python-control", "control") from None
    inputs, outputs = (
        [f"{name}[{index}]" for name, place in side.items() for index in range(place.stop - place.start)]
        for side in (form.inputs, {name: form.outputs[name] for name in shown})
    )
    return control.ss(*matrices, dt, inputs=inputs[:-1], outputs=outputs)
