"""The settings that tuning may change, as a unit cube."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array, numbers
from vipc.controllers.design import ControllerType
from vipc.errors import InputError


class Axis(NamedTuple):
    """A setting takes `unit` times a value from `low` to `high`,
    on a logarithmic scale if that is positive.
    """

    unit: Any
    low: float
    high: float
    start: float
    whole: bool = False

    def value(self, place: Array) -> Array:
        logarithmic = self.low > 0
        factor = (
            self.low * (self.high / self.low) ** place
            if logarithmic
            else self.low + (self.high - self.low) * place
        )
        values = np.multiply.outer(factor, self.unit)
        return np.rint(values).astype(int) if self.whole else values

    @property
    def start_place(self) -> float:
        scale = np.log if self.low > 0 else np.positive
        start = np.clip(self.start, self.low, self.high)
        return float((scale(start) - scale(self.low)) / (scale(self.high) - scale(self.low)))


def search_space(name: str, maker: Any, controller: Any, fixed: Mapping[str, Any]) -> dict[str, Axis]:
    """Built-ins search around their present settings. A plug-in declares `ranges`,
    or its numeric defaults are scaled.
    """
    if isinstance(maker, ControllerType):
        axes = {
            key: Axis(np.asarray(value), *search, 1.0)
            for key, value in controller.settings.items()
            if (search := maker.settings[key].search) and np.isfinite(value).all() and np.any(value)
        }
        for key, value in controller.settings.items():
            if (bounds := maker.settings[key].bounds) and np.isfinite(value).all():
                size = float(np.mean(value))  # a list is scaled as a whole
                axes[key] = Axis(
                    np.asarray(value) / size if size else np.ones(np.shape(value)), *bounds, size
                )
    else:
        defaults = {
            key: each.default
            for key, each in inspect.signature(maker).parameters.items()
            if type(each.default) in (int, float)
        }
        axes = {
            key: Axis(float(value), 0.01, 100, 1.0, type(value) is int)
            for key, value in defaults.items()
            if value
        }
        if ranges := getattr(maker, "ranges", None) or getattr(controller, "ranges", None):
            axes = {key: _declared(name, key, span, defaults) for key, span in ranges.items()}
    axes = {key: axis for key, axis in axes.items() if key not in fixed}
    if not axes:
        raise InputError(
            f"{name} has no setting left to tune. Fix fewer settings. A plug-in declares "
            'ranges = {"gain": (1, 100)}, and a free energy has settings such as Setting(10, (1, 100)).'
        )
    return axes


def _declared(name: str, key: str, span: Any, defaults: Mapping[str, float]) -> Axis:
    ends = numbers(f"{name}'s range of {key}", span)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise InputError(f"{name}'s range of {key} must be (low, high) with low < high, got {span!r}.")
    low, high = ends.tolist()
    start = defaults.get(key, (low * high) ** 0.5 if low > 0 else (low + high) / 2)
    return Axis(1.0, low, high, start, type(start) is int)


def required_settings(maker: Any) -> dict[str, float]:
    """A plug-in's settings that have a range but no default start in the middle of that range."""
    ranges = getattr(maker, "ranges", None) or {}
    parameters: Mapping[str, Any] = inspect.signature(maker).parameters if ranges else {}
    required = [
        key for key in ranges if key in parameters and parameters[key].default is inspect.Parameter.empty
    ]
    return {key: _declared("The plug-in", key, ranges[key], {}).start for key in required}
