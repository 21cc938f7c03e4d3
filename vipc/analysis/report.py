"""Stability, margins and steady state of a controller on an environment."""

import os
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from vipc.analysis.frequency import Margins, Response, crossings, margins
from vipc.analysis.steady_state import SteadyState, noise_deviations, reference_gain, steady_state
from vipc.checks import Array, numbers
from vipc.controllers.controller import Controller
from vipc.controllers.design import Design
from vipc.controllers.registry import make_controller
from vipc.envs.base import TrackingEnv
from vipc.errors import DesignError, InputError
from vipc.simulation.loops import Loop, check_fit, is_plain_loop, linear_loops, settled_loop, tracking_env


@dataclass(frozen=True)
class Report:
    """Margins hold at the plant's input, and are NaN for an unstable loop, whose errors are infinite.

    Attributes:
        local: the verdict comes from linearizations, or from a frozen learner; `note` says which.
        poles: in the z-plane, of the least stable linearization.
        growth_rate: of the slowest mode, per second; negative if it decays.
        gain_margin: the factor on the gain, nearest to 1, that makes the loop unstable.
        gain_range: the factors between which it stays stable.
        phase_margin, delay_margin: degrees and seconds.
        crossover: rad/s at which the loop gain is 1.
        bandwidth: rad/s up to which the error stays 3 dB below the reference.
        noise_gain: RMS action per unit of white noise on every sensor.
    """

    stable: bool
    local: bool
    poles: Array = field(repr=False)
    growth_rate: float
    gain_margin: float
    gain_range: tuple[float, float]
    phase_margin: float
    delay_margin: float
    sensitivity_peak: float
    crossover: float
    bandwidth: float
    noise_gain: float
    steady_state_mae: float
    steady_state_action_rms: float
    note: str
    response: Response = field(repr=False)
    design: Design = field(repr=False)

    def error_response(self, frequencies: Any) -> Array:
        """From a sinusoidal reference to the error, shape (frequencies, joints, joints)."""
        return _error_response(
            self.response, self.design, numbers("frequencies", frequencies, "nonnegative").ravel()
        )

    def summary(self) -> dict[str, Any]:
        """The scalar results, for a table."""
        return {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.repr and each.name != "gain_range"
        }


def design_of(env: Any, controller: Any) -> tuple[TrackingEnv, Design]:
    inner = tracking_env(env)
    if not is_plain_loop(env):
        raise InputError(
            f"A wrapper may change the loop, so {env} cannot be analyzed. Pass env.unwrapped, or simulate it."
        )
    if isinstance(controller, str | os.PathLike):
        controller = make_controller(controller, env)
    if not isinstance(controller, Controller) or controller.design.linear_form() is None:
        raise DesignError(
            f"{controller!r} has no linear form to analyze. Use simulate, which tests for growth."
        )
    check_fit(inner, controller.task)
    return inner, controller.design


def response_of(loop: Loop, dt: float) -> Response:
    return Response(loop.system.state_space(["position", "plant_input", loop.command]), dt)


def analyze(env: Any, controller: Any) -> Report:
    """Analyze the loop of a controller, or a name for one, with the environment's true plant and delays.

    The action limit is left out: poles and margins describe motions that stay within it.
    """
    inner, design = design_of(env, controller)
    loops = list(linear_loops(inner, design))
    responses = [response_of(loop, inner.dt) for loop in loops]
    poles = max((each.poles for each in responses), key=lambda each: np.abs(each).max(initial=0))
    radius = float(np.abs(poles).max(initial=1e-300))
    stable, settled = radius < 1 - 1e-12, settled_loop(inner, design)
    response = response_of(settled, inner.dt)
    notes = {
        f"linearized at {len(loops)} points along the reference": settled.motion is not None,
        "holds once learning has converged": "learning" in design.uses,
        "leaves out Coulomb friction": inner.world.coulomb.any(),
    }
    remarks = [text for text, applies in notes.items() if applies]
    worst = Margins(np.nan, np.nan, np.nan, np.nan, np.nan, np.inf)
    steady, bandwidth, noise_gain = SteadyState(np.inf, np.inf), np.nan, np.inf
    if stable:
        found = [margins(each) for each in responses]
        worst = min(found, key=lambda each: each.phase)._replace(
            gain_increase=min(each.gain_increase for each in found),
            gain_decrease=max(each.gain_decrease for each in found),
            delay=min(each.delay for each in found),
            sensitivity_peak=max(each.sensitivity_peak for each in found),
        )
        steady, bandwidth = steady_state(inner, design, settled, response), _bandwidth(response, design)
        unit = noise_deviations(response.form, np.ones(inner.task.outputs), np.zeros(inner.task.inputs))
        noise_gain = float(np.sqrt(np.square(unit[settled.command]).mean()))
    low, high = float(worst.gain_decrease), float(worst.gain_increase)
    return Report(
        stable=stable,
        local=bool(remarks),
        poles=poles,
        growth_rate=float(np.log(radius) / inner.dt),
        gain_margin=low if low and low * high > 1 else high,
        gain_range=(low, high),
        phase_margin=float(worst.phase),
        delay_margin=float(worst.delay),
        sensitivity_peak=float(worst.sensitivity_peak),
        crossover=float(worst.crossover),
        bandwidth=float(bandwidth),
        noise_gain=noise_gain,
        steady_state_mae=steady.mae,
        steady_state_action_rms=steady.action_rms,
        note="; ".join(remarks + [f"no steady state is given, as {steady.obstacle}"] * bool(steady.obstacle)),
        response=response,
        design=design,
    )


def _error_response(response: Response, design: Design, frequencies: Array) -> Array:
    return reference_gain(response, design, frequencies, "position") - np.eye(design.feed.task.joints)


def _bandwidth(response: Response, design: Design) -> float:
    def excess(frequencies: Array) -> Array:
        return np.abs(_error_response(response, design, frequencies)).max(axis=(1, 2)) - 0.5**0.5

    grid = np.unique(response.grid(200))[:-1]
    values = excess(grid)
    return (
        0.0
        if values[0] > 0
        else min(crossings(lambda w: excess(np.array([w]))[0], grid, values), default=np.inf)
    )
