"""Declaring, checking and resolving a controller's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vipc.checks import Array, Sign, integer, numbers
from vipc.errors import InputError, unknown
from vipc.numerics.matrices import check_definite, diagonal


@dataclass(frozen=True)
class SettingInfo:
    """`search` is the range, as factors on the default, in which `tune` looks; None leaves it alone.
    `bounds` gives that range in the setting's own units instead.

    A `structural` setting changes the equations rather than their coefficients. A `unit` gives other
    settings their meaning, so it stays as it was resolved while they are varied.
    """

    help: str
    search: tuple[float, float] | None = None
    structural: bool = False
    unit: bool = False
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class Batch:
    """One value of a setting for each run of a sweep."""

    values: Sequence[Any] | Array


class Settings:
    """Hands a design each setting, given or default, as an array whose leading axis, if any, is the batch."""

    def __init__(
        self, controller: str, declared: Mapping[str, SettingInfo], given: Mapping[str, Any]
    ) -> None:
        for name in given:
            if name not in declared:
                raise unknown(f"{controller} setting", name, declared)
        self.given = {name: value for name, value in given.items() if value is not None}
        self.declared = declared
        self.used: dict[str, Any] = {}

    def _numbers(self, name: str, sign: Sign, infinite: bool = False) -> tuple[Array, tuple[int, ...]]:
        """The given value, and its shape for one run."""
        value = self.given[name]
        batched = isinstance(value, Batch)
        array = numbers(name, value.values if batched else value, sign, infinite=infinite)
        return array, array.shape[batched:]

    def shape_of(self, name: str, default: tuple[int, ...]) -> tuple[int, ...]:
        """That of the given value, for one run."""
        return self._numbers(name, "any", True)[1] if name in self.given else default

    def flat_matrix(self, name: str, default: Array) -> Array:
        """A matrix of the default's shape, row after row."""
        value, shape = self._numbers(name, "any") if name in self.given else (default, default.shape)
        if shape != default.shape:
            raise InputError(f"{name} must have shape {default.shape}, got {shape}.")
        self.used[name] = value
        return value.reshape(*value.shape[: -default.ndim], -1)

    def vector(
        self, name: str, size: int, default: Any, sign: Sign = "positive", *, infinite: bool = False
    ) -> Array:
        """One value for all `size` entries, or one for each."""
        if name in self.given:
            default, shape = self._numbers(name, sign, infinite)
            if shape not in ((), (1,), (size,)):
                allowed = "one number" if size == 1 else f"one number or a list of {size}"
                raise InputError(f"{name} must be {allowed}, got shape {shape}.")
            default = default if shape else default[..., None]
        self.used[name] = value = default * np.ones(size)
        return value

    def precision(self, name: str, joints: int, default: Array, sign: Sign = "positive") -> Array:
        """A matrix, from one number, one per joint, its diagonal or itself.

        It is positive definite or, if `sign` is "nonnegative", semidefinite.
        """
        size = default.shape[-1]
        if name in self.given:
            array, shape = self._numbers(name, "any")
            if shape == (size, size):
                check_definite(name, array, sign)
                default = array
            elif sign == "nonnegative" and (array < 0).any():
                raise InputError(f"{name} must be positive or zero, got {array.tolist()}.")
            elif shape == (joints,) and size == 2 * joints:
                default = diagonal(np.tile(self.vector(name, joints, None, sign), 2))
            else:
                default = diagonal(self.vector(name, size, None, sign))
        self.used[name] = default
        return default

    def flag(self, name: str, default: bool) -> bool:
        value = self.given.get(name, default)
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be true or false, got {value!r}.")
        self.used[name] = bool(value)
        return bool(value)

    def count(self, name: str, default: int, high: int, low: int = 1) -> int:
        self.used[name] = value = integer(name, self.given.get(name, default), low, high)
        return value

    def other(self, name: str, default: Any) -> Any:
        """A value that the design checks itself."""
        self.used[name] = value = self.given.get(name, default)
        return value

    def resolved(self) -> dict[str, Any]:
        """Every setting that was used, as plain Python values."""
        return {name: plain(value) for name, value in self.used.items() if value is not None}


def plain(value: Any) -> Any:
    """Lists and numbers in place of arrays; equal entries of a vector become one number."""
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        return value
    return (
        value.flat[0].item()
        if value.size == 1 or (value.ndim == 1 and (value == value[0]).all())
        else value.tolist()
    )
