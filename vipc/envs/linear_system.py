"""Any linear plant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.envs.base import split_nominal
from vipc.envs.imperfections import Payload
from vipc.envs.linear import LinearEnv
from vipc.errors import InputError
from vipc.models.linear import LinearModel
from vipc.noise import WhiteNoise


class LinearSystemEnv(LinearEnv):
    """A plant from matrices or from a system object. The observation is its outputs.

    Reward, episode and the common arguments are `TrackingEnv`'s. `position_noise` acts on the
    tracked outputs and `velocity_noise` on the others. Feedthrough sees the previous action.

    A `LinearModel`'s own `process_noise` and `measurement_noise` act too. Process noise is held
    over each step.

    Args:
        system: a `LinearModel`, or a python-control or SciPy system.
        A, B, C, D: the matrices, in place of `system`. `nominal` may give others, or a `system`.
        discrete: whether the matrices step by `dt` rather than give the state's derivative.
        tracked: indices of the outputs that follow the reference. Default: the first ones, as
            many as there are inputs.
        output_noise: further noise, one value or one per output.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        system: Any = None,
        *,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        discrete: bool = False,
        tracked: Sequence[int] | None = None,
        output_noise: Any = 0.0,
        dt: float | None = None,
        nominal: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        if (system is None) == (A is None or B is None):
            raise InputError(
                "Give the plant either as system=, or as the matrices A= and B= (C= and D= are optional)."
            )
        if system is not None and (discrete or any(each is not None for each in (A, B, C, D))):
            raise InputError(
                "system= holds all matrices and its own sample time. Leave out A, B, C, D and discrete."
            )
        if discrete and system is None and dt is None:
            raise InputError("discrete=True needs dt, the sample time of the matrices in seconds.")
        if system is None:
            system = LinearModel(A, B, C, D, dt=dt if discrete else None)
        self._truth = truth = _as_model(system, tracked)
        told, common = split_nominal(nominal, ["system", "A", "B", "C", "D"])
        model = _as_model(told.pop("system"), truth.tracked) if "system" in told else truth
        if told:
            matrices = {name: getattr(model, name) for name in "ABCD"} | told
            model = LinearModel(**matrices, dt=model.dt, tracked=truth.tracked, **_noise_of(model))
        if (model.states, model.inputs, model.outputs) != (truth.states, truth.inputs, truth.outputs):
            raise InputError(f"The nominal {model} must have the sizes of the true {truth}.")
        self._output_noise = output_noise
        super().__init__(model, dt=(truth.dt or 0.001) if dt is None else dt, nominal=common, **arguments)
        if self.world.all(Payload):
            raise InputError(
                "A linear system has no mass to add a payload to. Use nominal= for other matrices."
            )
        self._build()

    def _add_noise(self) -> None:
        outputs = list(range(self._truth.outputs))
        self.world.sensor_noise.add("output_noise", self._output_noise, outputs)
        if noises := self._truth.measurement_noise:
            sampled = [np.sqrt(z.intensity / self.dt) if isinstance(z, WhiteNoise) else z for z in noises]
            self.world.sensor_noise.add("measurement_noise", sampled, outputs)
        if noises := self._truth.process_noise:
            self.world.state_noise.add("process_noise", noises, range(len(noises)))

    def _noise_gain(self) -> Array | None:
        if not self.world.state_noise.deviation.any():
            return None
        model = self.true_model(0.0)
        held = LinearModel(model.A, np.eye(model.states), dt=model.dt).discretize(self.dt).B
        return np.eye(self.plant.states, model.states) @ held

    def true_model(self, payload: float) -> LinearModel:
        model = self._truth
        if not self.world.viscous.any():
            return model
        drag = self.world.viscous[:, None] * self._velocity()
        return LinearModel(
            model.A - model.B @ drag, model.B, model.C, model.D, dt=model.dt, tracked=model.tracked
        )

    def _velocity(self) -> Array:
        model = self._truth
        if model.joints != model.inputs or model.D.any():
            raise InputError(
                "Friction needs one tracked output per input, whose rate it opposes, and no feedthrough."
            )
        rate = model.A if model.dt is None else (model.A - np.eye(model.states)) / model.dt
        return model.C[model.tracked] @ rate


def _as_model(system: Any, tracked: Sequence[int] | None) -> LinearModel:
    model = system if isinstance(system, LinearModel) else LinearModel.from_system(system)
    if tracked is None:
        return model
    return LinearModel(model.A, model.B, model.C, model.D, dt=model.dt, tracked=tracked, **_noise_of(model))


def _noise_of(model: LinearModel) -> dict[str, Any]:
    return {name: getattr(model, name) or None for name in ("process_noise", "measurement_noise")}
