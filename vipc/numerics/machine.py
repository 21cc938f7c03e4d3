"""The one kernel that runs every `System`, for a single run or for a vector of runs.

Values lie on a ring, `width` cells per sample, so a lag is only an offset and nothing is copied
between samples. Each row of the program sums the nonzero terms of one equation's entry, applies
at most one operation, and writes one cell. Cell 0 of a sample holds the constant 1.
"""

from typing import NamedTuple

from vipc.checks import Array
from vipc.numerics.jit import kernel
from vipc.numerics.lanes import (
    absolute,
    exponential,
    larger,
    load,
    load_shared,
    multiply_add,
    quotient,
    rounded,
    smaller,
    store,
    zero_like,
)

KINDS = ("sum", "clip", "abs", "round", "exp", "multiply", "divide", "maximum")
SUM, CLIP, ABS, ROUND, EXP, MULTIPLY, DIVIDE, MAXIMUM = range(len(KINDS))


class Machine(NamedTuple):
    rows: Array  # four numbers per row: target cell, end of its terms, kind, second operand's cell
    offsets: Array  # the cell that each term reads
    coefficients: Array  # one per term; a clip's two bounds follow its terms
    varies: Array  # whether each differs between lanes; most do not, and reading is what takes the time
    tape: Array
    clock: Array  # the first cell of the present sample
    width: int
    reads_one: bool
    direct: Array  # cells of the inputs that come with each call
    scheduled: Array  # cells of the inputs that come from the table
    outputs: Array


@kernel
def advance(machine: Machine, direct: Array, table: Array, first: int, count: int, record: Array) -> None:
    """Run `count` samples on the table's columns from `first`,
    and write their outputs to `record` in turn.
    """
    rows, offsets, coefficients, tape = machine.rows, machine.offsets, machine.coefficients, machine.tape
    mask, now, written = len(tape) - 1, machine.clock[0], 0
    for sample in range(first, first + count):
        if machine.reads_one:
            store(tape, now & mask, 1.0)
        for index in range(len(machine.direct)):
            store(tape, (now + machine.direct[index]) & mask, direct[index])
        for index in range(len(machine.scheduled)):
            store(tape, (now + machine.scheduled[index]) & mask, table[index, max(sample, 0)])
        term = 0
        for row in range(0, len(rows), 4):
            value, end, kind = zero_like(tape), load(rows, row + 1), load(rows, row + 2)
            while term != end:
                source = load(tape, (now + load(offsets, term)) & mask)
                if tape.ndim == 1 or not load(machine.varies, term):
                    value = multiply_add(load_shared(coefficients, term), source, value)
                else:
                    value = multiply_add(load(coefficients, term), source, value)
                term += 1
            if kind == SUM:
                pass
            elif kind == CLIP:
                value = smaller(larger(value, load(coefficients, term)), load(coefficients, term + 1))
                term += 2
            elif kind == ABS:
                value = absolute(value)
            elif kind == ROUND:
                value = rounded(value)
            elif kind == EXP:
                value = exponential(value)
            else:
                other = load(tape, (now + load(rows, row + 3)) & mask)
                if kind == MULTIPLY:
                    value = multiply_add(value, other, zero_like(tape))
                elif kind == DIVIDE:
                    value = quotient(value, other)
                else:
                    value = larger(value, other)
            store(tape, (now + load(rows, row)) & mask, value)
        for index in range(len(machine.outputs)):
            store(record, written, load(tape, (now + machine.outputs[index]) & mask))
            written += 1
        now += machine.width
    machine.clock[0] = now
