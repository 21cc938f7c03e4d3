"""Stability, margins and steady state of a controller on an environment."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from vipc import limits
from vipc.analysis.frequency import Margins, Response, Sensitivity, crossings, margins
from vipc.analysis.probed import ROUGH, probed_responses
from vipc.analysis.steady_state import SteadyState, noise_deviations, reference_gain, steady_state
from vipc.checks import Array, numbers
from vipc.controllers.controller import Controller
from vipc.controllers.design import ControllerType, Design
from vipc.controllers.policy import is_policy
from vipc.controllers.registry import make_controller
from vipc.controllers.translated import untranslated
from vipc.envs.base import TrackingEnv
from vipc.errors import DesignError, InputError
from vipc.simulation.loops import (
    POINTS,
    check_fit,
    episode_steps,
    linear_loops,
    settled_loop,
    tracking_env,
)
from vipc.simulation.simulate import Trial, trial
from vipc.simulation.threads import exclusive
from vipc.wrappers.stack import is_plain_loop

PROBE_TOLERANCE = 1e-3
UNKNOWN = Margins(*[np.nan] * len(Margins._fields))


@dataclass(frozen=True)
class Report:
    """Margins hold at the plant's input, and are NaN for an unstable loop, whose errors are infinite.

    Attributes:
        status: "ok" or "diverged", exactly as `simulate` judges the run; `note` gives the cause.
        stable: whether the loop that the run ends with is stable in motions within the action limit.
        local: the figures come from linearizations, a frozen learner or probing; `note` says which.
        saturation: the share of the run with an action at its limit.
        poles: in the z-plane, of the least stable linearization. A plug-in's loop has none.
        growth_rate: of the slowest mode, per second; negative if it decays.
        gain_margin: the factor on the gain, nearest to 1, that makes the loop unstable.
        gain_range: the factors between which it stays stable.
        phase_margin, delay_margin: degrees and seconds.
        crossover: rad/s at which the loop gain is 1.
        bandwidth: rad/s up to which the error stays 3 dB below the reference.
        noise_gain: RMS action per unit of white noise on every sensor.
    """

    status: str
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
    saturation: float
    note: str
    response: Sensitivity | None = field(repr=False)
    design: Design | None = field(repr=False)

    def error_response(self, frequencies: Any) -> Array:
        """From a sinusoidal reference to the error, shape (frequencies, joints, joints)."""
        if self.design is None or not isinstance(self.response, Response):
            raise DesignError("A probed loop has no response to the reference. Simulate a sinusoid instead.")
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


def linear_design(env: Any, controller: Any) -> Design | None:
    """The controller's design, if the loop that it closes around this environment has a linear form."""
    controller = untranslated(controller)
    known = isinstance(controller, Controller) and is_plain_loop(env) and not controller.design.adapts_gains
    return controller.design if known else None


def design_of(env: Any, controller: Any) -> tuple[TrackingEnv, Design]:
    """For what needs a linear form."""
    inner = tracking_env(env)
    if not is_plain_loop(env):
        raise InputError(
            f"A wrapper may change the loop, so {env} has no linear form. Pass env.unwrapped, or use analyze."
        )
    if isinstance(controller, str | os.PathLike | ControllerType):
        controller = make_controller(controller, env)
    if linear_design(env, controller) is None:
        raise DesignError(f"{controller!r} has no linear form. Use analyze, which probes the loop, or sweep.")
    check_fit(inner, controller.task)
    return inner, controller.design


@exclusive
def analyze(env: Any, controller: Any) -> Report:
    """Analyze the loop of any controller, or a name for one, with the environment's true plant and delays.

    Poles and margins describe motions that stay within the action limit. They come from the loop's linear
    form or, without one, from probing it as it runs. `status` comes from one run, with seed 0.
    """
    if (
        isinstance(controller, str | os.PathLike | ControllerType)
        or inspect.isclass(controller)
        or is_policy(controller)
    ):
        controller = make_controller(controller, env)
    found, own = trial(env, controller, 0, longest=limits.ANALYZED_STEPS), untranslated(controller)
    if linear_design(env, own):
        return _from_linear_form(found, own, episode_steps(env)) or _from_probing(found)
    if not (isinstance(own, Controller) and is_plain_loop(env) and found.run.status == "ok"):
        return _from_probing(found)
    # Its gains adapt. Margins must count that, and poles can only hold the gains still.
    inner, still = (
        found.ending.env,
        replace(own.design, adapts_gains=False, learned=own.state.unpacked().learned),
    )
    loops = linear_loops(inner, still, at=(found.ending.steps - 1) * inner.dt)
    poles, report = max((loop.form.poles() for loop in loops), key=_radius), _from_probing(found)
    note = f"{report.note}; poles hold for the gains that the run ended with"
    return replace(report, poles=poles, growth_rate=float(np.log(_radius(poles)) / inner.dt), note=note)


def _from_linear_form(found: Trial, controller: Controller, steps: int) -> Report | None:
    """None if the run shows that the form's instability is not the loop's."""
    run, known, ending = found
    env, design = ending.env, controller.design
    loops = list(linear_loops(env, design))
    responses = [Response(loop.form, env.dt) for loop in loops]
    final = env.world.payload_at((steps - 1) * env.dt)
    poles = max(
        (each.poles for each, loop in zip(responses, loops, strict=True) if loop.payload == final),
        key=_radius,
    )
    stable = _decays(poles)
    if not (known.exact or known.stable or known.unstable):  # the verdict asked the loop itself
        if run.status == "ok" and not stable:
            return None
        stable = run.status == "ok"
    settled = settled_loop(env, design, final)
    response, throughout = Response(settled.form, env.dt), all(_decays(each.poles) for each in responses)
    notes = {
        f"linearized at {len(loops)} points along the reference": settled.motion is not None,
        "holds once learning has converged": "learning" in design.uses,
        "leaves out Coulomb friction": env.world.coulomb.any(),
    }
    remarks = [text for text, applies in notes.items() if applies]
    local, steady, bandwidth, noise_gain = bool(remarks), SteadyState(np.inf, np.inf), np.nan, np.inf
    remarks += ["it is unstable under an earlier payload, so it has no margins"] * (stable and not throughout)
    remarks += [f"the run was cut to {ending.steps:,} samples"] * (ending.steps < steps)
    if stable:
        steady, bandwidth = steady_state(env, controller, settled, response), _bandwidth(response, design)
        unit = noise_deviations(response.form, np.ones(env.task.outputs), np.zeros(env.task.inputs))
        noise_gain = float(np.sqrt(np.square(unit["action"]).mean()))
        remarks += [f"no steady state is given, as {steady.obstacle}"] * bool(steady.obstacle)
    return Report(
        stable=stable,
        local=local,
        poles=poles,
        growth_rate=float(np.log(_radius(poles)) / env.dt),
        bandwidth=float(bandwidth),
        noise_gain=noise_gain,
        response=response,
        design=design,
        **_worst_margins(responses if stable and throughout else [], unknown=False),
        **_outcome(found, steady, remarks),
    )


def _from_probing(found: Trial) -> Report:
    run, stable = found.run, found.run.status == "ok"
    probed = list(probed_responses(found.ending, POINTS, PROBE_TOLERANCE)) if stable else []
    found.ending.restore()
    responses = [each for each in probed if each] if all(probed) else []
    remarks = ["margins come from probing the loop after a run, and the steady state from that run"] * bool(
        responses
    )
    if stable and not responses:
        remarks = [
            "no margins could be probed: the action stays at its limit, or the controller does not repeat "
            "itself or fails past the run's end"
        ]
    if (error := max((each.error for each in responses), default=0)) > ROUGH:
        remarks.append(f"they are rough, as {error:.0%} of the probe's answer was noise or had not died away")
    settled = run.after(run.settled * run.dt)
    return Report(
        stable=stable,
        local=True,
        poles=np.empty(0, complex),
        growth_rate=np.nan,
        bandwidth=np.nan,
        noise_gain=np.nan,
        response=responses[-1] if responses else None,
        design=None,
        **_worst_margins(responses, unknown=stable),
        **_outcome(found, SteadyState(run.steady_state_mae, settled.action_rms), remarks),
    )


def _outcome(found: Trial, steady: SteadyState, remarks: list[str]) -> dict[str, Any]:
    run = found.run
    if run.status != "ok":
        steady, remarks = SteadyState(np.inf, np.inf), [*remarks, f"the run diverged: {run.reason}"]
    return {
        "status": run.status,
        "saturation": run.saturation,
        "steady_state_mae": steady.mae,
        "steady_state_action_rms": steady.action_rms,
        "note": "; ".join(remarks),
    }


def _worst_margins(responses: Sequence[Sensitivity], unknown: bool) -> dict[str, Any]:
    """Without a response, the loop is unstable, or its margins are `unknown`."""
    found = [margins(each) for each in responses] or [
        UNKNOWN._replace(sensitivity_peak=np.nan if unknown else np.inf)
    ]
    low, high = max(each.gain_decrease for each in found), min(each.gain_increase for each in found)
    tightest = min(found, key=lambda each: each.phase)
    return {
        "gain_margin": float(low if low and low * high > 1 else high),
        "gain_range": (float(low), float(high)),
        "phase_margin": float(tightest.phase),
        "crossover": float(tightest.crossover),
        "delay_margin": float(min(each.delay for each in found)),
        "sensitivity_peak": float(max(each.sensitivity_peak for each in found)),
    }


def _radius(poles: Array) -> float:
    return float(np.abs(poles).max(initial=1e-300))


def _decays(poles: Array) -> bool:
    return _radius(poles) < 1 - 1e-12


def _error_response(response: Response, design: Design, frequencies: Array) -> Array:
    return reference_gain(response, design, frequencies, "position") - np.eye(design.task.joints)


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
