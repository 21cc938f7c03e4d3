"""Ways in which the world differs from the model. Controllers are told of none of them.

`start` and `end` are in seconds. `sensor` is "position" (the tracked outputs), "velocity" (the
other outputs) or "all". Sizes are one number, or one per joint or sensor.
"""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np

from vipc.checks import Array, number, numbers
from vipc.errors import InputError, unknown

SENSORS = ("position", "velocity", "all")


@dataclass(frozen=True, kw_only=True)
class Imperfection:
    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = f"{type(self).__name__}'s {field.name}", getattr(self, field.name)
            if field.name == "sensor":
                if value not in SENSORS:
                    raise unknown("sensor", value, SENSORS)
            elif field.name in ("start", "end", "mass"):
                number(name, value, "nonnegative", infinite=field.name == "end")
            else:
                numbers(name, value, "any" if isinstance(self, Push | SensorBias) else "nonnegative")


@dataclass(frozen=True, kw_only=True)
class Timed(Imperfection):
    start: float = 0.0
    end: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end <= self.start:
            raise InputError(
                f"{type(self).__name__}'s end={self.end} must come after its start={self.start}."
            )

    def active(self, times: Array) -> Array:
        # Sample times carry round-off, which must not move an edge by a whole sample.
        return (times >= self.start * (1 - 1e-12)) & (times < self.end * (1 - 1e-12))


@dataclass(frozen=True)
class Payload(Timed):
    """Extra `mass` in kg on the moving mass or the arm's last link."""

    mass: float


@dataclass(frozen=True)
class Friction(Imperfection):
    """A `viscous` force per unit velocity, and a `coulomb` force that also holds a joint at rest."""

    viscous: Any = 0.0
    coulomb: Any = 0.0


@dataclass(frozen=True)
class Push(Timed):
    """An outside `force` on each input."""

    force: Any


@dataclass(frozen=True)
class Collision(Timed):
    """Something holds the plant still."""


@dataclass(frozen=True)
class Quantization(Imperfection):
    """Readings are rounded to multiples of `step`."""

    step: Any
    sensor: str = "position"


@dataclass(frozen=True)
class SensorBias(Timed):
    """Readings are off by `size`."""

    size: Any
    sensor: str = "position"


@dataclass(frozen=True)
class NoiseBurst(Timed):
    """Readings have further white noise with standard deviation `size`."""

    size: Any
    sensor: str = "position"


@dataclass(frozen=True)
class SensorFreeze(Timed):
    """Readings keep their last value."""

    sensor: str = "all"


KINDS: dict[str, type[Imperfection]] = {
    "payload": Payload,
    "friction": Friction,
    "push": Push,
    "collision": Collision,
    "quantization": Quantization,
    "sensor-bias": SensorBias,
    "noise-burst": NoiseBurst,
    "sensor-freeze": SensorFreeze,
}


def as_imperfections(values: Any) -> list[Imperfection]:
    """Imperfections from objects, or from tables such as `{"kind": "payload", "mass": 2}`."""
    several = isinstance(values, Iterable) and not isinstance(values, Mapping | str)
    return [_as_imperfection(value) for value in (values if several else [values])]


def _as_imperfection(value: Any) -> Imperfection:
    if isinstance(value, Imperfection):
        return value
    if not isinstance(value, Mapping) or "kind" not in value:
        raise InputError(
            f'An imperfection is an object or a table with a "kind" ({", ".join(KINDS)}), got {value!r}.'
        )
    arguments = dict(value)
    name = str(arguments.pop("kind")).lower().replace("_", "-")
    if name not in KINDS:
        raise unknown("imperfection", value["kind"], KINDS)
    declared = {field.name: field for field in fields(KINDS[name])}
    for key in arguments.keys() - declared:
        raise unknown(f"key of {name}", key, declared)
    for key in declared.keys() - arguments:
        if declared[key].default is MISSING:
            raise InputError(f"The imperfection {name!r} needs a value for {key!r}.")
    return KINDS[name](**arguments)
