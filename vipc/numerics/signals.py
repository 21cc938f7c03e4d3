"""Vector signals that are written like equations and can then be differentiated, analyzed or compiled.

A `Signal` is a sum of matrices times sources. A source is a named signal at some lag, or an
`Operation` on other signals. Matrices may carry leading batch axes, one entry per run of a sweep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from vipc.checks import Array

Kind = Literal["clip", "round", "abs", "exp", "multiply", "divide", "maximum"]


class Symbol(NamedTuple):
    """The value that `name` had `lag` samples ago."""

    name: str
    lag: int = 0


ONE = Symbol("one")


@dataclass(frozen=True, eq=False)
class Operation:
    """An elementwise function of one or two signals. Only "clip" has `bounds`."""

    kind: Kind
    operands: tuple[Signal, ...]
    bounds: tuple[Array, ...] = ()


Source = Symbol | Operation


class Signal:
    """Supports `+`, `-`, slicing, `matrix @ signal`, and elementwise `*` and `/`."""

    __array_ufunc__ = None  # makes NumPy hand `array @ signal` to this class

    def __init__(self, size: int, terms: Mapping[Source, Array] | None = None) -> None:
        self.size = size
        self.terms = dict(terms or {})

    def __deepcopy__(self, _: object) -> Signal:
        return self  # it never changes once it is part of a system

    def _map(self, size: int, change: Callable[[Array], Array]) -> Signal:
        return Signal(size, {source: change(matrix) for source, matrix in self.terms.items()})

    def transformed(self, function: Callable[[Array], Array]) -> Signal:
        """Apply a linear function that keeps the size, such as solving a system of equations."""
        return self._map(self.size, function)

    def __add__(self, other: Any) -> Signal:
        other = _lift(other, self.size)
        if other.size != self.size:
            raise ValueError(f"cannot add signals of sizes {self.size} and {other.size}")
        terms = dict(self.terms)
        for source, matrix in other.terms.items():
            terms[source] = terms[source] + matrix if source in terms else matrix
        return Signal(self.size, terms)

    __radd__ = __add__

    def __neg__(self) -> Signal:
        return self._map(self.size, np.negative)

    def __sub__(self, other: Any) -> Signal:
        return self + -other

    def __rsub__(self, other: Any) -> Signal:
        return -self + other

    def __mul__(self, factor: Any) -> Signal:
        if isinstance(factor, Signal):
            return apply("multiply", self, factor)
        column = np.asarray(factor)[..., None]
        return self._map(self.size, lambda matrix: column * matrix)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Signal:
        return apply("divide", self, divisor) if isinstance(divisor, Signal) else self * (1 / divisor)

    def __rtruediv__(self, dividend: Any) -> Signal:
        return _lift(dividend, self.size) / self

    def __rmatmul__(self, left: Array) -> Signal:
        return self._map(left.shape[-2], lambda matrix: left @ matrix)

    def __getitem__(self, rows: slice) -> Signal:
        return self._map(len(range(self.size)[rows]), lambda matrix: matrix[..., rows, :])

    def split(self, parts: int) -> list[Signal]:
        size = self.size // parts
        return [self[part * size : (part + 1) * size] for part in range(parts)]

    def clip(self, low: Any, high: Any) -> Signal:
        bounds = (low * np.ones(self.size), high * np.ones(self.size))
        return _unit(Operation("clip", (self,), bounds), self.size)

    def delayed(self, samples: int = 1) -> Signal:
        return self.rewrite(lambda old, size: symbol(old.name, size, old.lag + samples))

    def substitute(self, values: Mapping[str, Signal]) -> Signal:
        """Put other signals in the place of the present value of the named ones."""
        return self.rewrite(lambda old, _: None if old.lag else values.get(old.name))

    def rewrite(self, replace: Callable[[Symbol, int], Signal | None]) -> Signal:
        """Replace each symbol, given with its size, for which `replace` returns a signal."""
        result = Signal(self.size)
        for source, matrix in self.terms.items():
            if isinstance(source, Operation):
                operands = tuple(operand.rewrite(replace) for operand in source.operands)
                result += Signal(self.size, {Operation(source.kind, operands, source.bounds): matrix})
            else:
                new = None if source == ONE else replace(source, matrix.shape[-1])
                result += Signal(self.size, {source: matrix}) if new is None else matrix @ new
        return result

    def sources(self) -> Iterator[Source]:
        """Every symbol and operation that this signal reads, at any depth."""
        for source in self.terms:
            yield source
            if isinstance(source, Operation):
                for operand in source.operands:
                    yield from operand.sources()

    def matrix(self, name: str, size: int, lag: int = 0) -> Array:
        """The coefficient of a named signal of the given size; zero where it is not read."""
        return self.terms.get(Symbol(name, lag), np.zeros((self.size, size)))

    def pull_back(self, name: str, weight: Signal, size: int) -> Signal:
        """J' weight, for J the Jacobian of this signal in the named one (reverse-mode differentiation)."""
        result = Signal(size)
        for source, matrix in self.terms.items():
            if source == Symbol(name):
                result += matrix.mT @ weight
            elif isinstance(source, Operation):
                for index, operand in enumerate(source.operands):
                    if Symbol(name) not in operand.sources():
                        continue
                    if source.kind != "multiply":
                        raise ValueError(f"cannot differentiate through {source.kind}")
                    result += operand.pull_back(name, source.operands[1 - index] * (matrix.mT @ weight), size)
        return result

    def evaluate(self, values: Mapping[str, Any]) -> Array:
        """The value for given values of the named signals, at whatever lag they are read."""
        total = np.zeros(self.size)
        for source, matrix in self.terms.items():
            if isinstance(source, Operation):
                operands = [operand.evaluate(values) for operand in source.operands]
                value = getattr(np, source.kind)(*operands, *source.bounds)
            else:
                value = np.ones(1) if source == ONE else np.asarray(values[source.name])
            total = total + (matrix @ value[..., None])[..., 0]
        return total


def _unit(source: Source, size: int) -> Signal:
    return Signal(size, {source: np.eye(size)})


def _lift(value: Any, size: int) -> Signal:
    return value if isinstance(value, Signal) else constant(value * np.ones(size))


def symbol(name: str, size: int, lag: int = 0) -> Signal:
    return _unit(Symbol(name, lag), size)


def constant(value: Array) -> Signal:
    return Signal(value.shape[-1], {ONE: value[..., None]} if value.any() else {})


def apply(kind: Kind, *operands: Signal) -> Signal:
    return _unit(Operation(kind, operands), operands[0].size)


def stack(*signals: Signal) -> Signal:
    place = np.eye(sum(signal.size for signal in signals))
    result, row = Signal(len(place)), 0
    for signal in signals:
        result += place[:, row : row + signal.size] @ signal
        row += signal.size
    return result


def diagonal(entries: Array) -> Array:
    """Diagonal matrices from the last axis."""
    return entries[..., None] * np.eye(entries.shape[-1])
