"""Run a compiled step on arrays: one sample at a time, for many samples, or for many runs in lanes."""

import copy
import ctypes
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.numerics.derivatives import difference
from vipc.numerics.flow import Outside
from vipc.numerics.lowering import HEADER, POINTER
from vipc.numerics.packing import Packed
from vipc.numerics.program import Shapes, Site, Step, blocks_of, program_for
from vipc.numerics.tape import GRAPH_LOCK

LARGEST = 1e100  # past this, products of values leave the range of float64

_COUNT, _GROUPS, _CURSOR, _PYTHON, _CALLABLES = range(len(HEADER))
_CALL_NO_ARGUMENTS = ctypes.c_int64.from_buffer_copy(ctypes.pythonapi.PyObject_CallNoArgs).value


class Runner:
    """It changes the blocks of `state` in place. If they hold batches, it runs each of their runs.

    Attributes:
        inputs: the names of those that the step reads.
        outputs: a row that each step overwrites, unless `record` gave another place.
        watches: whether `watched` must be called before each `tick`.
        tick: takes one step at the least cost, and checks nothing. It returns 0 if the step halted.
    """

    def __init__(self, step: Step, parameters: Any, state: Any, shapes: Shapes, lanes: int = 1) -> None:
        self._made_with = step, parameters, state, shapes, lanes
        fixed = blocks_of(parameters)
        blocks, self.functions = fixed + blocks_of(state), [each for block in fixed for each in block.outside]
        with GRAPH_LOCK:
            for function in self.functions:
                function.update()
            self.watches = any(function.inlined for function in self.functions)
            self._versions = [function.fingerprint for function in self.functions]
            self.program = program = program_for(*self._made_with, " ".join(self._versions))
        self.inputs, self._shapes, self._lanes = program.inputs.keys(), shapes, lanes
        self._table = np.zeros(len(HEADER) + len(POINTER) * (2 + len(blocks) + len(shapes)), np.int64)
        self._arrays: dict[int, Array] = {}
        self._rows = dict.fromkeys(self.inputs, 0.0)
        self._states = {}
        if program.scratch:
            self._point(0, _aligned((program.scratch * lanes,)))
        runs = max((len(each.values) for each in blocks if each.values.ndim > 1), default=1)
        self._table[:2] = 1, -(-runs // lanes)
        for pointer, block in enumerate(blocks, 2):
            values = block.values
            if values.ndim > 1 and lanes > 1:
                values = _aligned((self._table[_GROUPS], block.size, lanes))
                values.mT[...] = np.resize(block.values, values.mT.shape)  # spare lanes repeat runs
                if pointer - 2 >= len(fixed):
                    self._states[pointer] = block
            self._point(pointer, values, group=values.strides[0] * (values.ndim > 1))
        self.outputs = np.zeros(program.width)
        self._point(1, self.outputs, entry=8)
        if program.sites:  # each returns None, whose count of references may well grow
            self._calls = [
                _call_at(site, self.functions[site.function], self._arrays[0]) for site in program.sites
            ]
            self._callables = np.array([id(each) for each in self._calls], np.uintp)
            self._table[[_PYTHON, _CALLABLES]] = _CALL_NO_ARGUMENTS, self._callables.ctypes.data
        self._address = ctypes.c_void_p(self._table.ctypes.data)
        self.tick = partial(program.run_holding_gil, self._address)

    def _point(self, pointer: int, array: Array, group: int = 0, step: int = 0, entry: int = 0) -> None:
        first = len(HEADER) + len(POINTER) * pointer
        self._arrays[pointer] = array
        self._table[first : first + len(POINTER)] = array.ctypes.data, group, step, entry

    def feed(self, inputs: Mapping[str, Array]) -> None:
        """The next step reads the first row of each. An input with one axis holds for all steps."""
        self._table[_CURSOR] = 0
        for name in inputs.keys() & self.inputs:
            array, shape = np.asarray(inputs[name], float), self._shapes[name]
            assert array.shape[-1] in (1, shape[-1])
            entry, step = array.strides[-1] * (array.shape[-1] > 1), array.strides[0] * (array.ndim > 1)
            self._point(self.program.inputs[name], array, step=step, entry=entry)
            self._rows[name] = len(array) + 1 - (shape[0] if shape[1:] else 1) if array.ndim > 1 else np.inf

    def record(self, rows: Array) -> None:
        """Write each step's outputs to a row of these. A batch has its runs on a first axis."""
        assert rows.shape[-1] == self.program.width
        assert self._lanes == 1
        self._point(1, rows, *(0, *rows.strides)[-3:])
        self._rows["outputs"] = rows.shape[-2]

    def run(self, count: int) -> int:
        """Returns the number of steps before any halt. Other threads may run meanwhile."""
        assert self._table[_CURSOR] + count <= min(self._rows.values(), default=np.inf), self._rows
        self._table[_COUNT] = count
        try:
            done = (self.program.run_holding_gil if self.program.sites else self.program.run)(self._address)
        finally:
            self._table[_COUNT] = 1
        for pointer, block in self._states.items():
            block.values[...] = self._arrays[pointer].mT.reshape(-1, block.size)[: len(block.values)]
        return done

    def reload(self, block: Packed) -> None:
        """Lanes work on a copy of a state, and must be told of a change to it."""
        for pointer in (pointer for pointer, each in self._states.items() if each is block):
            self._arrays[pointer].mT[...] = np.resize(block.values, self._arrays[pointer].mT.shape)

    def watched(self) -> "Runner":
        """This runner, or a new one in its place if a user's function has changed."""
        for function, version in zip(self.functions, self._versions, strict=True):
            function.watch()
            if function.fingerprint != version:
                return copy.copy(self)
        return self

    def named(self, rows: Array) -> dict[str, Array]:
        """Each output in its shape, after the leading axes of `rows`."""
        shapes = self.program.shapes
        return {
            n: rows[..., place].reshape(rows.shape[:-1] + shapes[n])
            for n, place in self.program.outputs.items()
        }

    def __getstate__(self) -> Any:
        fed = {
            name: self._arrays[pointer]
            for name, pointer in self.program.inputs.items()
            if pointer in self._arrays
        }
        return self._made_with, fed, int(self._table[_CURSOR])

    def __setstate__(self, state: Any) -> None:
        made_with, fed, cursor = state
        Runner.__init__(self, *made_with)
        self.feed(fed)
        self._table[_CURSOR] = cursor


def evaluate(step: Step, parameters: Any, inputs: Mapping[str, Array], state: Any = None) -> dict[str, Array]:
    """The outputs of a step for each row of its inputs."""
    runner = Runner(step, parameters, state, {name: each.shape[1:] for name, each in inputs.items()})
    rows = np.empty((max(map(len, inputs.values()), default=1), runner.program.width))
    runner.feed(inputs)
    runner.record(rows)
    runner.run(len(rows))
    return runner.named(rows)


def _aligned(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a cache line; a vector that straddles two is half as fast."""
    size = math.prod(shape)
    spare = np.zeros(size + 8)
    first = -spare.ctypes.data % 64 // 8
    return spare[first : first + size].reshape(shape)


def _call_at(site: Site, function: Outside, scratch: Array) -> Callable[[], None]:
    (arguments, direction), (results, slopes) = (
        scratch[offset : offset + 2 * size].reshape(2, size)
        for offset, size in (site.arguments, site.results)
    )

    def with_tangents() -> None:
        function.evaluate(arguments, results)
        slopes[:] = difference(lambda point: function(point, len(results)), arguments, direction)

    return with_tangents if site.tangents else partial(function.evaluate, arguments, results)
