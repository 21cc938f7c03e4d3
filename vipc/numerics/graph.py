"""Scalars of CasADi's expression graph, and NumPy's elementwise functions on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lazy_loader
import numpy as np

from vipc.checks import Array

casadi = lazy_loader.load("casadi")  # a process that finds all its code in the cache never needs it


class Node:
    """A scalar that is not known until the step runs."""

    __slots__ = ("sx",)

    def __init__(self, sx: Any = None) -> None:
        self.sx = casadi.SX.sym("x") if sx is None else sx

    def __add__(self, other: Entry) -> Entry:
        return self if other == 0 else _binary("ADD", self, other)

    def __radd__(self, other: float) -> Entry:
        return self if other == 0 else _binary("ADD", other, self)

    def __mul__(self, other: Entry) -> Entry:
        return 0.0 if other == 0 else self if other == 1 else _binary("MUL", self, other)

    __rmul__ = __mul__


Entry = Node | float


def entry_of(sx: Any) -> Entry:
    return float(sx) if sx.is_constant() else Node(sx)


def _sx(entry: Entry) -> Any:
    return entry.sx if isinstance(entry, Node) else casadi.SX(float(entry))


def _unary(operation: str, operand: Entry) -> Entry:
    return entry_of(casadi.SX.unary(getattr(casadi, f"OP_{operation}"), _sx(operand)))


def _binary(operation: str, left: Entry, right: Entry) -> Entry:
    return entry_of(casadi.SX.binary(getattr(casadi, f"OP_{operation}"), _sx(left), _sx(right)))


def choose(condition: Entry, chosen: Entry, otherwise: Entry) -> Entry:
    if not isinstance(condition, Node):
        return chosen if condition else otherwise
    return _binary("IF_ELSE_ZERO", condition, chosen) + _binary(
        "IF_ELSE_ZERO", _unary("NOT", condition), otherwise
    )


def column(entries: Sequence[Entry] | Array) -> Any:
    """One CasADi vector."""
    return casadi.SX(casadi.vertcat(*map(_sx, entries)))


def entries_of(matrix: Any) -> Array:
    entries = [entry_of(each) for each in casadi.SX(casadi.densify(matrix)).elements()]
    return np.array(entries, object).reshape(matrix.shape, order="F")


def _remainder(x: Entry, divisor: Entry) -> Entry:
    return _binary("SUB", x, divisor * _unary("FLOOR", _binary("DIV", x, divisor)))


_UNARY = {name: name.upper() for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1")}
_UNARY |= {name: name.upper() for name in ("log", "log1p", "sqrt", "floor", "ceil", "sign", "fabs", "erf")}
_UNARY |= {f"arc{name}": f"A{name.upper()}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_UNARY |= {"negative": "NEG", "absolute": "FABS", "square": "SQ", "reciprocal": "INV"}
_UNARY |= {"logical_not": "NOT", "invert": "NOT"}
_BINARY = {"subtract": "SUB", "divide": "DIV", "power": "POW", "float_power": "POW", "fmod": "FMOD"}
_BINARY |= {"less": "LT", "less_equal": "LE", "equal": "EQ", "not_equal": "NE"}
_BINARY |= {"logical_and": "AND", "bitwise_and": "AND", "logical_or": "OR", "bitwise_or": "OR"}
_BINARY |= {"minimum": "FMIN", "fmin": "FMIN", "maximum": "FMAX", "fmax": "FMAX"}
_BINARY |= {"arctan2": "ATAN2", "hypot": "HYPOT", "copysign": "COPYSIGN"}

# By the name of the NumPy function. Truth is 1 or 0.
ELEMENTWISE: dict[str, Callable[..., Entry]] = {
    **{name: partial(_unary, operation) for name, operation in _UNARY.items()},
    **{name: partial(_binary, operation) for name, operation in _BINARY.items()},
    "add": lambda x, y: x + y,
    "multiply": lambda x, y: x * y,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "greater": lambda x, y: _binary("LT", y, x),
    "greater_equal": lambda x, y: _binary("LE", y, x),
    "isfinite": lambda x: _binary("LT", _unary("FABS", x), np.inf),
    "rint": lambda x: _binary("SUB", x, _binary("REMAINDER", x, 1.0)),
    "remainder": _remainder,
    "floor_divide": lambda x, y: _unary("FLOOR", _binary("DIV", x, y)),
    "heaviside": lambda x, middle: choose(_binary("EQ", x, 0.0), middle, _binary("LT", 0.0, x)),
    "log10": lambda x: _unary("LOG", x) * (1 / np.log(10)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / np.pi)),
}
