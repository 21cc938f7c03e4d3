"""The step of a declared free energy, and the ranges in which it may learn."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.controllers.actuators import Actuator
from vipc.controllers.defaults import LINEAR_RANGE
from vipc.controllers.design import Design
from vipc.controllers.equations import DeclaredEquations
from vipc.controllers.linear_form import is_stable_as_told
from vipc.controllers.settings import Settings
from vipc.errors import DesignError
from vipc.inference.descent import Descent
from vipc.inference.precision_learning import Learning

CORNERS = 256  # of the ranges of learning, at which stability is checked


class State(NamedTuple):
    unknowns: dict[str, Array]  # the beliefs and the action
    learned: dict[str, Array]  # logarithms of the factors on the settings that are learned
    seen: dict[str, Array]  # all that F was last taken at, but for fixed settings


class DeclaredLaw(NamedTuple):
    descent: Descent
    settings: dict[str, Array]
    actuator: Actuator
    first_action: Array
    tracked: tuple[int, ...]
    motion_units: Array | None  # of a mechanical plant
    reads: dict[str, int]
    is_linear: bool

    def _sensed(self, measurement: Any) -> dict[str, Any]:
        if self.motion_units is None:
            return {"measurement": measurement, "position": measurement[list(self.tracked)]}
        motion, n = self.motion_units * measurement, len(self.tracked)
        return {"measurement": measurement, "position": motion[:n], "velocity": motion[n:]}

    def _seen(self, unknowns: Any, logarithms: Any, measurement: Any, signals: Any) -> dict[str, Any]:
        learned = {name: self.settings[name] * np.exp(each) for name, each in logarithms.items()}
        previous = {f"previous_{name}": each for name, each in unknowns.items() if self.descent.newton}
        return self._sensed(measurement) | signals | unknowns | previous | learned

    def start(self, measurement: Array) -> State:
        unknowns = self.descent.equations("beliefs", self._sensed(measurement)) | {
            "action": self.first_action
        }
        logarithms = {name: np.zeros(self.settings[name].shape) for name in self.descent.learning}
        signals = {name: np.zeros(size) for name, size in self.reads.items()}
        return State(unknowns, logarithms, self._seen(unknowns, logarithms, measurement, signals))

    def step(self, state: State, given: Any) -> tuple[State, Any]:
        signals = {name: getattr(given, name) for name in self.reads}
        seen = self._seen(state.unknowns, state.learned, given.measurement, signals)
        unknowns = self.descent.descended(self.settings | seen, self.actuator.limit)
        action = self.actuator.limited(unknowns["action"])
        if not self.is_linear:  # a limit would turn NaN into full force
            action = np.where(np.all(np.isfinite(np.concatenate(list(unknowns.values())))), action, np.nan)
        unknowns["action"] = action
        seen |= unknowns if self.descent.newton else {}
        return State(unknowns, self.descent.learned(state.learned, self.settings | seen), seen), action

    def fault(self, state: State, measurement: Array, signals: Mapping[str, Array]) -> str:
        """What made a step give no number."""
        signals = {name: signals[name] * np.ones(size) for name, size in self.reads.items()}
        errors = self.descent.equations(
            "errors", self.settings | self._seen(state.unknowns, state.learned, measurement, signals)
        )
        names = [repr(name) for name, error in errors.items() if not np.isfinite(error).all()]
        return f"The error {' and '.join(names)} is" if names else "The slope of F, or a drift, is"

    def show(self, state: State) -> dict[str, Any]:
        return self.descent.show(self.settings | state.seen)

    def small_signal(self, truth: Any) -> "DeclaredLaw":
        return self._replace(
            descent=self.descent._replace(learning={}), actuator=self.actuator.small_signal()
        )


def with_learning(
    design: Design, law: DeclaredLaw, equations: DeclaredEquations, settings: Settings, wanted: Any, pace: Any
) -> Design:
    task = design.task
    usual = LINEAR_RANGE * task.scales.size
    if task.mechanics:
        noise = (task.measurement_noise * np.abs(task.motion_units)).reshape(2, -1)
        usual = np.maximum(usual, 3 * np.maximum(noise[0], noise[1] / pace))
    size = task.joints if set(equations.errors.values()) == {task.joints} else 1
    step = task.dt * settings.vector("learning_rate", size, pace)
    scale = settings.vector("error_scale", size, usual if size == task.joints else usual.max()) ** -2
    learning = {
        name: Learning(step, ends.min(), ends.max())
        for name, ends in _stable_ranges(design, law, wanted).items()
    }
    spread = {f"{name}_precision": np.ones(size) for name, size in equations.errors.items()}
    law = law._replace(
        descent=law.descent._replace(learning=learning, error_scale=scale),
        settings={name: value * spread.get(name, 1.0) for name, value in law.settings.items()},
    )
    return replace(design, law=law, uses=design.uses | {"learning"}, adapts_gains=True)


def _stable_ranges(design: Design, law: DeclaredLaw, wanted: Mapping[str, Any]) -> dict[str, Array]:
    """Factors on the learned values such that the nominal loop is stable with a reserve at every corner."""
    ends, count = np.array(list(wanted.values()), float), len(wanted)
    if 2**count <= CORNERS:
        sides = np.array(list(itertools.product((0, 1), repeat=count)))
    else:
        sides = np.random.default_rng(0).integers(2, size=(CORNERS, count))
    corners = ends[np.arange(count), sides]

    def stable(powers: Array) -> bool:
        factors = corners ** (1.25 * powers)
        varied = {name: law.settings[name] * factors[:, [index]] for index, name in enumerate(wanted)}
        return is_stable_as_told(design.batch([law._replace(settings=law.settings | varied)], len(corners)))

    powers = np.zeros(count)
    if not stable(powers):
        raise DesignError(
            "These settings are unstable, so learning has no stable range. Start from stable ones."
        )
    for share in (0.125, 0.25, 0.5, 0.75, 1.0):  # widen each range in turn for as long as that is safe
        for index in range(count):
            wider = np.where(np.arange(count) == index, share, powers)
            powers = wider if stable(wider) else powers
    return dict(zip(wanted, ends ** powers[:, None], strict=True))
