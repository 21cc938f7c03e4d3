"""The standard benchmark's plants, conditions and controllers. They were fixed before any result was seen."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vipc.experiments.cases import Scenario

CONDITIONS = ("nominal", "noisy", "wrong-model", "payload", "friction", "delay", "saturation", "collision")
SCORING_SPEEDS = (0.9, 1.05)  # of the tuning reference; the saturated ones cannot go much faster

# Each row's controller and fixed settings.
VARIATIONAL: dict[str, tuple[str, dict[str, Any]]] = {
    name: (name, {})
    for name in ("reactive", "predictive", "predictive-feedforward", "unbiased", "planning", "adaptive")
} | {"adaptive-planning": ("adaptive", {"horizon": 50})}
CLASSICAL: dict[str, tuple[str, dict[str, Any]]] = {
    name: (name, {}) for name in ("pid", "computed-torque", "mrac", "lqg", "self-tuning")
} | {"lqg-disturbance": ("lqg", {"disturbance_state": True})}


class Plant(NamedTuple):
    """`waves` are the reference's amplitudes and frequencies; a condition's own replace them."""

    arguments: Mapping[str, Any]
    noise: Mapping[str, float]
    conditions: Mapping[str, Mapping[str, Any]]
    start: float  # of scoring
    budget: int  # of tuning


def _arm(limits: list[float]) -> Plant:
    coulomb = [1.0, 1.0, 0.6, 0.6, 0.2, 0.2, 0.05]
    return Plant(
        {"dt": 0.004, "duration": 10.0, "waves": [(0.3, 1.0), (0.1, 2.7)]},
        {"position_noise": 1e-4, "velocity_noise": 1e-2},
        {
            "wrong-model": {"mass_scale": 1.3, "nominal": {"mass_scale": 1.0}},
            "payload": {"imperfections": [{"kind": "payload", "mass": 2.0, "start": 1.5}]},
            "friction": {"imperfections": [{"kind": "friction", "viscous": coulomb, "coulomb": coulomb}]},
            "saturation": {
                "waves": [(0.15, 1.8), (0.08, 5.9)],
                "action_limit": limits,
                "gravity_compensation": True,
            },
            "collision": {"imperfections": [{"kind": "collision", "start": 5.0, "end": 5.5}]},
        },
        start=4.0,
        budget=48,
    )


PLANTS = {
    "mass-spring-damper": Plant(
        {"dt": 0.01, "duration": 40.0, "action_limit": 10.0, "waves": [(1.0, 1.0), (0.3, 2.7)]},
        {"position_noise": 1e-3, "velocity_noise": 1e-2, "force_noise": 0.05},
        {
            "wrong-model": {
                "mass": 2.0,
                "stiffness": 3.0,
                "damping": 0.4,
                "nominal": {"mass": 1.0, "stiffness": 1.0, "damping": 0.1},
            },
            "payload": {"imperfections": [{"kind": "payload", "mass": 1.0, "start": 5.0}]},
            "friction": {"imperfections": [{"kind": "friction", "viscous": 0.3, "coulomb": 0.3}]},
            "saturation": {"waves": [(0.6, 1.8), (0.08, 5.9)], "action_limit": 3.0},
            "collision": {"imperfections": [{"kind": "collision", "start": 20.0, "end": 21.0}]},
        },
        start=15.0,
        budget=320,
    ),
    # The first four joints get 80% of the peak torque that the saturation reference needs, gravity aside.
    "panda": _arm([5.59, 2.59, 5.82, 0.535, 12.0, 12.0, 12.0]),
    "iiwa": _arm([6.81, 5.74, 3.63, 1.55, 300.0, 300.0, 300.0]),
}


def scenario(plant: str, condition: str, speed: float = 1.0) -> Scenario:
    """All conditions but the nominal one have the plant's noise, and the noisy one ten times that."""
    base = PLANTS[plant]
    level = {"nominal": 0, "noisy": 10}.get(condition, 1)
    arguments = {**base.arguments, **{name: level * size for name, size in base.noise.items()}}
    arguments |= (
        {"sensor_delay": 1, "action_delay": 1} if condition == "delay" else base.conditions.get(condition, {})
    )
    waves = [f"{size:g} sin({frequency * speed:.4g}t)" for size, frequency in arguments.pop("waves")]
    return Scenario(
        plant, arguments | {"reference": " + ".join(waves)}, condition=condition, start=base.start
    )
