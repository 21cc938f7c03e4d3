"""Translate a `System` into rows for the machine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.lanes import LANES, aligned_zeros
from vipc.numerics.machine import CLIP, KINDS, MULTIPLY, SUM, Machine
from vipc.numerics.signals import ONE, Operation, Signal, Source, Symbol
from vipc.numerics.system import System, places

Cell = tuple[int, int]  # column within a sample, and lag


class _Row(NamedTuple):
    target: int
    kind: int
    terms: list[tuple[Cell, Array]]
    other: Cell
    bounds: list[Array]


class Program:
    """The part of a system that `outputs` and `kept` need.

    Inputs in `direct` come with each call and the rest from a table, in the order of `scheduled`.
    Outputs are written out every sample; kept signals are read from the tape with `latest`.
    """

    def __init__(
        self, system: System, outputs: Sequence[str], direct: Sequence[str] = (), kept: Sequence[str] = ()
    ) -> None:
        self._depths = system.depths([*outputs, *kept, *direct])
        self.scheduled = places(
            {
                name: size
                for name, size in system.inputs.items()
                if name in self._depths and name not in direct
            }
        )
        self.outputs = places({name: system.size(name) for name in outputs})
        self._width = 1
        self._cells: dict[Source, list[Cell]] = {ONE: [(0, 0)]}
        self._rows: list[_Row] = []
        for name, depth in self._depths.items():
            if depth or name in system.inputs:
                self._cells[Symbol(name)] = self._allocate(system.size(name))
        for name, equation in system.equations.items():
            if name in self._depths:
                self._cells[Symbol(name)] = self._emit(equation, self._cells.get(Symbol(name)))
        self._ports = [self._offsets_of(names) for names in (direct, self.scheduled, outputs)]
        self._assemble()

    def __deepcopy__(self, _: object) -> "Program":
        return self  # it never changes; a machine holds the state

    def _allocate(self, size: int) -> list[Cell]:
        self._width += size
        return [(column, 0) for column in range(self._width - size, self._width)]

    def _locate(self, source: Source) -> list[Cell]:
        if isinstance(source, Symbol):
            return [(column, lag + source.lag) for column, lag in self._cells[Symbol(source.name)]]
        if source not in self._cells:
            self._cells[source] = self._emit(source.operands[0], None, source)
        return self._cells[source]

    def _emit(
        self, signal: Signal, targets: list[Cell] | None, operation: Operation | None = None
    ) -> list[Cell]:
        """Add the rows that compute a signal. Without `targets`,
        an entry that only copies a cell is that cell.
        """
        if operation is None and len(signal.terms) == 1:
            ((source, matrix),) = signal.terms.items()
            if isinstance(source, Operation) and np.array_equal(matrix, np.eye(signal.size)):
                return self._emit(source.operands[0], targets, source)
        entries: list[list[tuple[Cell, Array]]] = [[] for _ in range(signal.size)]
        for source, matrix in signal.terms.items():
            cells = self._locate(source)
            for row, column in np.argwhere(matrix.any(axis=tuple(range(matrix.ndim - 2)))).tolist():
                entries[row].append((cells[column], matrix[..., row, column]))
        others = self._emit(operation.operands[1], None) if operation and operation.operands[1:] else None
        kind = KINDS.index(operation.kind) if operation else SUM
        result = []
        for index, terms in enumerate(entries):
            if targets is None and kind == SUM and len(terms) == 1 and (terms[0][1] == 1).all():
                result.append(terms[0][0])
                continue
            result.append(targets[index] if targets else self._allocate(1)[0])
            bounds = [bound[..., index] for bound in operation.bounds] if operation else []
            self._rows.append(_Row(result[-1][0], kind, terms, others[index] if others else (0, 0), bounds))
        return result

    def _offset(self, cell: Cell) -> int:
        return cell[0] - cell[1] * self._width

    def _offsets_of(self, names: Sequence[str] | Mapping[str, slice]) -> Array:
        return np.array(
            [self._offset(cell) for name in names for cell in self._cells[Symbol(name)]], np.int64
        )

    def _assemble(self) -> None:
        ready = {row.target: position for position, row in enumerate(self._rows)}
        cells = [cell for row in self._rows for cell, _ in row.terms] + [
            cell for each in list(self._cells.values())[1:] for cell in each
        ]
        cells += [row.other for row in self._rows if row.kind >= MULTIPLY]
        self._reads_one = any(column == 0 for column, _ in cells)
        table, offsets, coefficients = [], [], []
        for row in self._rows:
            # The newest value comes last, so that the sum need not wait for it.
            for cell, coefficient in sorted(
                row.terms, key=lambda term: (-term[0][1], ready.get(term[0][0], -1))
            ):
                offsets.append(self._offset(cell))
                coefficients.append(coefficient)
            table += [row.target, len(offsets), row.kind, self._offset(row.other)]
            if row.kind == CLIP:
                offsets += [0, 0]
                coefficients += row.bounds
        self._table, self._offsets = np.array(table, np.int64), np.array(offsets, np.int64)
        batch = np.broadcast_shapes(*{coefficient.shape for coefficient in coefficients})
        self._coefficients = np.empty((len(coefficients), *batch))
        for index, coefficient in enumerate(coefficients):
            self._coefficients[index] = coefficient
        reach = max(
            0, -min(self._offsets.min(initial=0), self._ports[2].min(initial=0), min(table, default=0))
        )
        deepest = max(self._depths.values()) * self._width
        self._length = 1 << int(max(reach, deepest) + self._width - 1).bit_length()

    def machine(self, runs: Array | None = None) -> Machine:
        """A machine with an empty tape: for one run, or for up to `LANES` of a batch's `runs`."""
        if runs is None:
            coefficients, tape = self._coefficients, np.zeros(self._length)
        else:
            coefficients, tape = aligned_zeros(len(self._coefficients)), aligned_zeros(self._length)
            coefficients[:] = _in_lanes(self._coefficients, runs)
        varies = np.zeros(0, np.int64) if runs is None else (coefficients != coefficients[:, :1]).sum(axis=1)
        return Machine(
            self._table,
            self._offsets,
            coefficients,
            varies,
            tape,
            np.zeros(1, np.int64),
            self._width,
            self._reads_one,
            *self._ports,
        )

    def restart(self, machine: Machine, history: Mapping[str, Array], runs: Array | None = None) -> None:
        """Return to the first sample, with the given past values."""
        machine.tape[:] = machine.clock[:] = 0
        for name, value in history.items():
            if depth := self._depths.get(name, 0):
                cells = self._offsets_of([name]) - self._width * np.arange(1, depth + 1)[:, None]
                machine.tape[cells] = value if runs is None else _in_lanes(value.T, runs)

    def latest(self, machine: Machine, name: str) -> Array:
        """Where on the tape a signal's value in the last sample lies."""
        return (machine.clock[0] - self._width + self._offsets_of([name])) % len(machine.tape)


def _in_lanes(values: Array, runs: Array) -> Array:
    """One column per lane from one column per run; spare lanes repeat runs."""
    return values[:, None] if values.ndim == 1 else values[:, np.resize(runs, LANES)]
