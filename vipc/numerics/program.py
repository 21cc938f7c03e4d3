"""Trace and compile a step: `step(parameters, state, given) -> (state, outputs)`.

`parameters` and `state` are trees of `Packed` blocks. `given` has each input as an attribute, and
`outputs` is a dictionary of arrays.
"""

import ctypes
import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import vipc.numerics.functions  # noqa: F401  teaches NumPy's functions to trace
from vipc.numerics import machine_code
from vipc.numerics.flow import OutsideCall, variable
from vipc.numerics.lowering import Lowering
from vipc.numerics.packing import FOREIGN, OutsideSlot, Packed, Slot, fingerprint, leaves, map_leaves, places
from vipc.numerics.tape import Buffer, Loop, Tape, tracing, walk
from vipc.numerics.traced import UNROLLED, Traced, View, traced, view_of

Step = Callable[[Any, Any, Any], tuple[Any, Mapping[str, Any]]]
# An input has one row for each step. With a shape of (rows, size), a step sees that many, from its own on.
Shapes = Mapping[str, tuple[int, ...]]

KEPT = 512  # programs that stay loaded


class Site(NamedTuple):
    """A call of an outside function, with the place and size of its two buffers in the scratch memory."""

    function: int
    arguments: tuple[int, int]
    results: tuple[int, int]
    tangents: bool


class Program:
    """Its pointers are to the scratch memory, the outputs, the blocks of memory, and the inputs."""

    def __init__(self, step: Step, description: dict[str, Any], code: bytes) -> None:
        self.inputs: dict[str, int] = description["inputs"]  # the pointer of each that is read
        self.scratch: int = description["scratch"]
        self.shapes = {name: tuple(shape) for name, shape in description["outputs"].items()}
        self.outputs = places({name: math.prod(shape) for name, shape in self.shapes.items()})
        self.width = sum(place.stop - place.start for place in self.outputs.values())
        self.sites = [Site(*each) for each in description["sites"]]
        self._loaded, self._step = machine_code.Loaded(code), step  # whose identity a fingerprint may hold
        self.run, self.run_holding_gil = (
            kind(ctypes.c_int64, ctypes.c_void_p)(self._loaded.address)
            for kind in (ctypes.CFUNCTYPE, ctypes.PYFUNCTYPE)
        )


_programs: OrderedDict[str, Program] = OrderedDict()


def blocks_of(tree: Any) -> list[Packed]:
    return [each for each in leaves(tree) if isinstance(each, Packed)]


def program_for(
    step: Step, parameters: Any, state: Any, shapes: Shapes, lanes: int, functions: str
) -> Program:
    """`functions` is the fingerprint of those that lie outside."""
    shared = [each.values.ndim == 1 for each in blocks_of(parameters)] if lanes > 1 else []
    key = f"{fingerprint((step, parameters, state))}{dict(shapes)}{lanes}{shared}{functions}"
    if key not in _programs:
        found = None if FOREIGN in key else machine_code.recall(key)
        if found is None:
            found = _compile(step, parameters, state, shapes, lanes)
            if FOREIGN not in key:
                machine_code.keep(key, *found)
        _programs[key] = Program(step, *found)
        if len(_programs) > KEPT:
            _programs.popitem(last=False)
    _programs.move_to_end(key)
    return _programs[key]


def _compile(
    step: Step, parameters: Any, state: Any, shapes: Shapes, lanes: int
) -> tuple[dict[str, Any], bytes]:
    pointers, functions = itertools.count(2), 0

    def opened(kind: Any, block: Any) -> Any:
        nonlocal functions
        if not isinstance(block, Packed):
            return block
        pointer, first = next(pointers), functions
        functions += len(block.outside)
        shared = kind == "parameters" and block.values.ndim == 1

        def view(leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                return view_of(Buffer(kind, leaf.size, pointer, leaf.offset, leaf.known, shared), leaf.shape)
            if isinstance(leaf, OutsideSlot):
                return block.outside[leaf.index].inlined or OutsideCall(first + leaf.index)
            return leaf

        return map_leaves(view, block.skeleton)

    with tracing(tape := Tape()):
        parameters = map_leaves(lambda block: opened("parameters", block), parameters)
        state = map_leaves(lambda block: opened("state", block), state)
        inputs = {
            name: view_of(
                Buffer("input", int(np.prod(shape)), next(pointers), shared=True, width=shape[-1]), shape
            )
            for name, shape in shapes.items()
        }
        following, outputs = step(parameters, state, SimpleNamespace(**inputs))
        outputs = {name: traced(value) for name, value in outputs.items()}
        _write(outputs)
        _commit(state, following)
        lowered = Lowering(tape.statements, lanes)
    description = {
        "inputs": {
            name: each.buffer.pointer
            for name, each in inputs.items()
            if each.buffer.pointer in lowered.pointers
        },
        "scratch": lowered.scratch,
        "outputs": {name: value.shape for name, value in outputs.items()},
        "sites": [
            (
                call.function,
                *((each.offset, each.size) for each in (call.arguments, call.results)),
                call.tangents,
            )
            for call in lowered.calls
        ],
    }
    has_loops = lanes == 1 and any(isinstance(each, Loop) for each in walk(tape.statements))
    return description, machine_code.compiled(lowered.text, has_loops)


def _write(outputs: Mapping[str, Traced]) -> None:
    width = sum(each.size for each in outputs.values())
    row = view_of(Buffer("output", width, 1, width=width), (width,))
    for value, place in zip(
        outputs.values(), places({n: each.size for n, each in outputs.items()}).values(), strict=True
    ):
        row[place].reshape(value.shape)[...] = value


def _commit(state: Any, following: Any) -> None:
    """All of the next state is worked out before any of the present one is overwritten."""
    changes = []

    def note(old: Any, new: Any) -> None:
        if isinstance(old, View) and not old.is_same(new):
            new = traced(new)
            assert new.shape == old.shape, f"a state of shape {old.shape} became one of {new.shape}"
            stale = isinstance(new, View) and new.buffer.kind == "state"
            changes.append((old, new if not stale else variable(new) if new.size > UNROLLED else new.copy()))

    map_leaves(note, state, following)
    for old, new in changes:
        old[...] = new
