"""Turn users' values into numbers and arrays, or refuse them by name."""

import reprlib
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vipc.errors import InputError

Array = NDArray[Any]
Sign = Literal["any", "positive", "nonnegative"]


def numbers(name: str, value: Any, sign: Sign = "any", *, infinite: bool = False) -> Array:
    """A new float64 array of any shape, finite unless `infinite`."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "iuf":
            raise TypeError
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or a list of numbers, got {reprlib.repr(value)}."
        ) from None
    array = given.astype(float, order="C")
    if not (~np.isnan(array) if infinite else np.isfinite(array)).all():
        raise InputError(f"{name} must be finite, got {reprlib.repr(given.tolist())}.")
    if (sign == "positive" and (array <= 0).any()) or (sign == "nonnegative" and (array < 0).any()):
        allowed = "positive" if sign == "positive" else "zero or positive"
        raise InputError(f"{name} must be {allowed}, got {reprlib.repr(given.tolist())}.")
    return array


def number(name: str, value: Any, sign: Sign = "any", *, infinite: bool = False) -> float:
    array = numbers(name, value, sign, infinite=infinite)
    if array.ndim:
        raise InputError(f"{name} must be a single number, got {reprlib.repr(value)}.")
    return float(array)


def vector(name: str, value: Any, size: int, sign: Sign = "any", *, infinite: bool = False) -> Array:
    """`size` values; a single number stands for all of them."""
    array = numbers(name, value, sign, infinite=infinite)
    if array.shape not in ((), (1,), (size,)):
        allowed = "one number" if size == 1 else f"one number or a list of {size}"
        raise InputError(f"{name} must be {allowed}, got shape {array.shape}.")
    return np.full(size, array)


def integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high or value % 1:
        raise InputError(
            f"{name} must be a whole number from {low:,} to {high:,}, got {reprlib.repr(value)}."
        )
    return int(value)  # type: ignore[call-overload]
