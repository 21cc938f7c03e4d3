"""What tracing a step records: loads, stores, loops and branches, around expressions of the graph."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.graph import Entry, Node


class Counter:
    """A whole number that a loop counts, or that was read from memory. `value` is it as a float."""

    def __init__(self) -> None:
        self.value = Node()


@dataclass(frozen=True)
class Index:
    """`offset` plus a multiple of each counter in `terms`."""

    offset: int = 0
    terms: tuple[tuple[Counter, int], ...] = ()

    def __add__(self, other: Index | int) -> Index:
        other = other if isinstance(other, Index) else Index(int(other))
        return Index(self.offset + other.offset, self.terms + other.terms)

    __radd__ = __add__

    def __mul__(self, factor: int) -> Index:
        terms = tuple((counter, stride * factor) for counter, stride in self.terms)
        return Index(self.offset * factor, terms if factor else ())

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other


@dataclass(eq=False)
class Buffer:
    """An array in memory.

    Attributes:
        pointer, offset: where it lies among the arrays that the caller hands over.
        known: its entries that are known while tracing, and NaN for the others.
        shared: whether all lanes see the same numbers.
        width: of an input, the entries that each step has.
        branches: how many conditions held where it was made.
    """

    kind: Literal["state", "parameters", "constant", "input", "output", "scratch", "exchange"]
    size: int
    pointer: int = -1
    offset: int = 0
    known: Array | None = None
    shared: bool = False
    width: int = 0
    branches: int = 0

    @property
    def is_fixed(self) -> bool:
        return self.kind in ("parameters", "constant", "input")


class Load(NamedTuple):
    buffer: Buffer
    address: Index
    value: Node


@dataclass
class Store:
    buffer: Buffer
    address: Index
    value: Entry


class Convert(NamedTuple):
    counter: Counter
    value: Entry


class Loop(NamedTuple):
    counter: Counter
    start: Index
    stop: Index
    body: list[Any]
    reorders: bool  # whether sums may be taken in any order


class Until(NamedTuple):
    """A loop that ends early, after a pass in which `value` holds."""

    counter: Counter
    most: int
    body: list[Any]
    value: Entry


class When(NamedTuple):
    value: Entry
    body: list[Any]


class Halt(NamedTuple):
    """Ends the run. The present step does not count."""


class Call(NamedTuple):
    """Hands an `Outside` function its arguments. With `tangents`, each buffer's second half holds those."""

    function: int
    arguments: Buffer
    results: Buffer
    tangents: bool = False


Held = dict[Buffer, dict[Any, dict[int, Entry]]]  # by the terms of an address, and then its offset


@dataclass
class Tape:
    """A load gives back what is known to be there, so that constants fold and derivatives pass.

    Attributes:
        unrolls: whether arrays of any size stay expressions, as those that are differentiated must.
        refusals: each `TraceError` so far. A user's code may have caught it, and gone another way.
    """

    unrolls: bool = False
    refusals: list[Exception] = field(default_factory=list)
    statements: list[Any] = field(default_factory=list)
    branches: int = 0
    _held: Held = field(default_factory=dict)

    def load(self, buffer: Buffer, address: Index) -> Entry:
        if buffer.known is not None and not address.terms and not np.isnan(buffer.known[address.offset]):
            return float(buffer.known[address.offset])
        held = self._held.setdefault(buffer, {}).setdefault(address.terms, {})
        if address.offset not in held:
            held[address.offset] = value = Node()
            self.statements.append(Load(buffer, address, value))
        return held[address.offset]

    def store(self, buffer: Buffer, address: Index, value: Entry) -> None:
        assert not buffer.is_fixed
        held = self._held.get(buffer, {}).get(address.terms, {})
        if held.get(address.offset) is not value:
            held[address.offset] = value
            self._held[buffer] = {address.terms: held}  # any other address may be the same cell
            self.statements.append(Store(buffer, address, value))

    def forget(self, buffer: Buffer) -> None:
        self._held.pop(buffer, None)

    @contextmanager
    def block(self, *, repeats: bool, conditional: bool) -> Iterator[list[Any]]:
        """Record the body of a loop or a branch."""
        outer, held = self.statements, self._held
        body: list[Any] = []
        self.statements = body
        self.branches += conditional
        self._held = {
            buffer: {terms: dict(cells) for terms, cells in groups.items()}
            for buffer, groups in held.items()
            if buffer.is_fixed or not repeats
        }
        yield body
        self.statements, self._held = outer, held
        self.branches -= conditional
        for each in walk(body):
            if isinstance(each, Store):
                self.forget(each.buffer)


def walk(statements: list[Any]) -> Iterator[Any]:
    for statement in statements:
        yield statement
        yield from walk(getattr(statement, "body", []))


class _Tracing(threading.local):
    tape: Tape | None = None


_tracing = _Tracing()
GRAPH_LOCK = threading.RLock()  # CasADi's expressions are not safe to share between threads


def is_tracing() -> bool:
    return _tracing.tape is not None


def tape() -> Tape:
    assert _tracing.tape is not None, "a traced value was used after its trace"
    return _tracing.tape


@contextmanager
def tracing(on: Tape | None) -> Iterator[None]:
    with GRAPH_LOCK:
        outer, _tracing.tape = _tracing.tape, on
        try:
            yield
        finally:
            _tracing.tape = outer
