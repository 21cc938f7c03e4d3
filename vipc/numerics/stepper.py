"""Call a kernel from Python once per sample at the least cost."""

from typing import Any, NamedTuple

import numpy as np

from vipc.checks import Array
from vipc.numerics.jit import bind, entry, generic, handle_of, implements, inlined, internal
from vipc.numerics.machine import Machine, advance
from vipc.numerics.program import Program

REFUSED, DONE, RUNAWAY = range(3)
LARGEST = 1e100  # past this, products of values leave the range of float64


@generic
def tick(core: Any, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    """Advance a core by one sample. The table's column holds what was known in advance."""


@implements(tick, Machine)
@internal
def _tick_machine(core: Machine, incoming: Array, table: Array, column: int, outgoing: Array) -> None:
    advance(core, incoming, table, column, 1, outgoing)


class Ports(NamedTuple):
    core: Any
    incoming: Array
    table: Array
    outgoing: Array


@inlined
def checked_tick(ports: Ports, column: int) -> int:
    for value in ports.incoming:
        if not np.isfinite(value):
            return REFUSED
    tick(ports.core, ports.incoming, ports.table, column, ports.outgoing)
    bounded = True
    for index in range(len(ports.outgoing)):
        bounded &= abs(ports.outgoing[index]) < LARGEST
    return DONE if bounded else RUNAWAY


@entry
def _call(handle: Any, column: int) -> int:
    return checked_tick(handle.data, column)


def overwrite(core: Any, source: Any) -> None:
    """Copy every array of a core's deep copy into it, in place, as compiled code holds on to them."""
    for mine, theirs in zip(core, source, strict=True):
        if isinstance(mine, tuple):
            overwrite(mine, theirs)
        elif type(mine) is np.ndarray:
            mine[...] = theirs


class Stepper:
    """Write `incoming`, call `run(handle, column)`, read `outgoing`. Copies and pickles like plain data."""

    def __init__(self, core: Any, incoming: int, table: tuple[int, int], outgoing: int) -> None:
        self.ports = Ports(core, np.zeros(incoming), np.zeros(table), np.zeros(outgoing))
        self.core, self.incoming, self.table, self.outgoing = self.ports
        self.handle: Any = None

    @classmethod
    def of(cls, program: Program, incoming: int, columns: int) -> "Stepper":
        machine = program.machine()
        return cls(machine, incoming, (len(machine.scheduled), columns), len(machine.outputs))

    def run(self, _: Any, column: int) -> int:
        """The first call binds the kernel, which then takes this method's place."""
        self.handle = handle_of(self.ports)
        vars(self)["run"] = bind(_call, self.handle, column)
        return self.run(self.handle, column)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("handle", "run")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, handle=None)
