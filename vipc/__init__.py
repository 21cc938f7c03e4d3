"""Variational-inference and classical tracking controllers for Gymnasium environments."""

from importlib import import_module
from typing import Any

import gymnasium

__version__ = "0.1.0"

for _name, _entry_point in {
    "MassSpringDamper": "mass_spring_damper:MassSpringDamperEnv",
    "LinearSystem": "linear_system:LinearSystemEnv",
    "NonlinearSystem": "nonlinear_system:NonlinearSystemEnv",
    "Manipulator": "arms:ManipulatorEnv",
    "Panda": "arms:PandaEnv",
    "Iiwa": "arms:IiwaEnv",
}.items():
    gymnasium.register(f"vipc/{_name}-v0", f"vipc.envs.{_entry_point}")

# Each name loads its module on first use, so that `import vipc` stays quick.
_HOMES = {
    "VipcError": "errors",
    "Chirp": "references",
    "Constant": "references",
    "FunctionReference": "references",
    "LiveTarget": "references",
    "Recording": "references",
    "Reference": "references",
    "Sinusoid": "references",
    "Stack": "references",
    "Step": "references",
    "Waypoints": "references",
    "as_reference": "references",
    "LinearModel": "models.linear",
    "GeneralizedModel": "generalized.equations",
    "Rates": "generalized.equations",
    "continuous_lqg": "generalized.continuous_lqg",
    "optimal_cost": "generalized.continuous_lqg",
    "equivalent_tuning": "generalized.equivalence",
    "equivalent_weights": "generalized.equivalence",
    "reduced_controller": "generalized.reduced",
    "lq_cost": "generalized.quadratic_cost",
    "generalized_cost": "generalized.generalized_loop",
    "TuningError": "generalized.tuning.tuner",
    "tune_generalized": "generalized.tuning.tuner",
    "GaussianNoise": "noise",
    "NoiseFilter": "noise",
    "WhiteNoise": "noise",
    "generalized_precision": "noise",
    "precision_from_autocorrelation": "noise",
    "precision_from_impulse_response": "noise",
    "MassSpringDamperModel": "models.spring",
    "NonlinearModel": "models.nonlinear",
    "Task": "models.task",
    "Controller": "controllers.controller",
    "make_controller": "controllers.registry",
    "save_controller": "controllers.files",
    "Case": "experiments.cases",
    "Scenario": "experiments.cases",
    "Experiment": "experiments.experiment",
    "cross": "experiments.combinations",
    "load_experiment": "experiments.files",
    "run_experiment": "experiments.files",
    "load_results": "experiments.results",
    "make_env": "experiments.environments",
    "check_controller": "experiments.conformance",
    "Run": "simulation.run",
    "simulate": "simulation.simulate",
    "sweep": "simulation.sweep",
    "effort": "simulation.effort",
    "analyze": "analysis.report",
    "export": "analysis.export",
    "stability_map": "analysis.ranges",
    "stable_range": "analysis.ranges",
    "tune": "tuning.tune",
    "task_of": "wrappers.copies",
    "Collision": "envs.imperfections",
    "Friction": "envs.imperfections",
    "NoiseBurst": "envs.imperfections",
    "Payload": "envs.imperfections",
    "Push": "envs.imperfections",
    "Quantization": "envs.imperfections",
    "SensorBias": "envs.imperfections",
    "SensorFreeze": "envs.imperfections",
    "RigidBodyModel": "models.rigid_body",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vipc' has no attribute {name!r}")
    return getattr(import_module(f"vipc.{_HOMES[name]}"), name)
