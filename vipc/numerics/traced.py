"""Arrays that record what NumPy code does with them.

A small one is a table of scalar expressions. A large one lies in memory, and each operation on it is a
loop over one traced entry, so that the time to compile does not grow with its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from vipc.checks import Array
from vipc.numerics.graph import ELEMENTWISE, Node
from vipc.numerics.tape import Buffer, Counter, Index, Loop, is_tracing, tape

UNROLLED = 64  # entries of the largest array that is worked on without a loop

TRUTHS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isfinite", "invert"}
TRUTHS |= {"logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or"}
FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # NumPy's functions that are not elementwise


class TraceError(TypeError):
    """Code that needs a number where there is only an expression. The message says what to write instead."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        if is_tracing():
            tape().refusals.append(self)


class Traced(NDArrayOperatorsMixin):
    """`cells` has the array's shape, and holds its expressions or, in a `View`, its addresses."""

    dtype = np.dtype(float)
    is_truth = False  # NumPy adds two truth values as "or"

    def __init__(self, cells: Any) -> None:
        self.cells: Array = np.asarray(cells, object)
        self._block = tape().statements

    def rearranged(self, arrange: Callable[[Array], Any]) -> Traced:
        result = Traced(arrange(self.cells))
        result._block, result.is_truth = self._block, self.is_truth
        return result

    @property
    def entries(self) -> Array:
        return self.cells

    def __getitem__(self, key: Any) -> Any:
        if _counts(key):
            return in_memory(self)[key]
        return self.rearranged(lambda cells: cells[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        _counts(key)
        assert self._block is tape().statements, "only a `variable` can be changed in a loop or a branch"
        entries = traced(value).entries
        self.cells[key] = entries.item() if entries.size == 1 else entries

    def copy(self) -> Any:
        result = elementwise(np.positive, self)
        result.is_truth = self.is_truth
        return result

    def astype(self, kind: Any) -> Any:
        return self + 0.0 if np.dtype(kind) == float or self.is_truth else float(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if options or (name not in ELEMENTWISE and ufunc not in FUNCTIONS):
            call = name + "".join(f" with {option}=" for option in options)
            raise TraceError(f"{call} has no traced form; write it with other NumPy functions")
        if all(
            getattr(each, "is_truth", False) or getattr(each, "dtype", type(each)) == np.dtype(bool)
            for each in inputs
        ):
            ufunc = {np.add: np.logical_or, np.multiply: np.logical_and}.get(ufunc, ufunc)
        result = FUNCTIONS[ufunc](*inputs) if ufunc in FUNCTIONS else elementwise(ufunc, *inputs)
        result.is_truth = ufunc.__name__ in TRUTHS
        if not out or not isinstance(out[0], Traced) or not out[0].ndim:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            raise TraceError(
                f"np.{function.__name__} has no traced form; write it with other NumPy functions"
            )
        return FUNCTIONS[function](*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        """Methods such as `sum`, and those such as `sin` that NumPy looks for in an array of objects."""
        if name in ("shape", "size", "ndim"):
            return getattr(self.cells, name)
        function = None if name.startswith("_") else getattr(np, name, None)
        if function is None or not (name in ELEMENTWISE or function in FUNCTIONS):
            raise AttributeError(f"a traced array has no {name!r}; use a NumPy function")
        return partial(function, self)

    @property
    def T(self) -> Traced:
        return self.rearranged(np.transpose)

    def reshape(self, *shape: Any) -> Traced:
        return self.rearranged(lambda cells: cells.reshape(*shape))

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        raise TraceError(
            "it branches on a value, with `if`, `min` or `max`; use np.where, np.minimum or np.maximum"
        )

    def __float__(self, *_: Any) -> Any:
        raise TraceError(
            "it turns a value into a plain number, as `math`, `float` and filling np.zeros do; "
            "use NumPy's functions, and build arrays with np.array([...])"
        )

    __int__ = __index__ = __complex__ = __round__ = __hash__ = __float__


class View(Traced):
    """Part of a buffer. As in NumPy, it shows what is written there later."""

    def __init__(self, buffer: Buffer, cells: Any, start: Index | None = None) -> None:
        self.buffer, self.cells, self.start = buffer, np.asarray(cells), start or Index()

    def rearranged(self, arrange: Callable[[Array], Any]) -> View:
        return View(self.buffer, arrange(self.cells), self.start)

    @property
    def entries(self) -> Array:
        load = tape().load
        loaded = [load(self.buffer, self.start + cell) for cell in self.cells.ravel().tolist()]
        return np.array(loaded, object).reshape(self.shape)

    def _at(self, key: Any) -> View:
        if not _counts(key):
            return self.rearranged(lambda cells: cells[key])
        parts, start = list(key) if isinstance(key, tuple) else [key], self.start
        for axis, part in enumerate(parts):
            if isinstance(part, Index):
                stride = _stride(self.cells, axis)
                assert stride is not None, "a loop can only index evenly spaced cells"
                parts[axis], start = 0, start + part * stride
        return View(self.buffer, self.cells[tuple(parts)], start)

    def __getitem__(self, key: Any) -> Any:
        part = self._at(key)
        return part if part.ndim else Traced(part.entries)

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self._at(key)
        if not part.is_same(value):
            elementwise(np.positive, value, out=part)

    def is_same(self, other: Any) -> bool:
        here = isinstance(other, View) and (other.buffer, other.start) == (self.buffer, self.start)
        return here and np.array_equal(other.cells, self.cells)


def _counts(key: Any) -> bool:
    """Whether an index has a loop's counter in it."""
    parts = key if isinstance(key, tuple) else [key]
    if any(isinstance(part, Traced) for part in parts):
        raise TraceError("it picks entries by a value or a mask; use np.where or np.interp")
    return any(isinstance(part, Index) for part in parts)


def _stride(cells: Array, axis: int) -> int | None:
    steps = np.diff(cells, axis=axis)
    return 0 if not steps.size else int(steps.flat[0]) if (steps == steps.flat[0]).all() else None


def view_of(buffer: Buffer, shape: tuple[int, ...]) -> View:
    return View(buffer, np.arange(buffer.size).reshape(shape))


def scratch(shape: tuple[int, ...]) -> View:
    return view_of(Buffer("scratch", int(np.prod(shape)), branches=tape().branches), shape)


def traced(value: Any) -> Traced:
    """Numbers, traced arrays, or lists and object arrays of them, as one traced array."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, Index):
        return Traced(sum((counter.value * stride for counter, stride in value.terms), float(value.offset)))
    if isinstance(value, list | tuple) and value:
        return Traced([traced(each).entries.tolist() for each in value])
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise TraceError("it uses complex numbers; write it with their real and imaginary parts")
    if array.dtype == object:
        return Traced(np.frompyfunc(lambda each: traced(each).entries.item(), 1, 1)(array))
    if array.size <= UNROLLED or tape().unrolls:
        return Traced(array.astype(float))
    return view_of(
        Buffer("constant", array.size, known=array.astype(float).ravel(), shared=True), array.shape
    )


def in_memory(value: Any) -> View:
    """The array, where a loop's counter can index it."""
    value = traced(value)
    if isinstance(value, View) and all(_stride(value.cells, axis) is not None for axis in range(value.ndim)):
        return value
    entries = value.entries
    if not any(isinstance(each, Node) for each in entries.flat):
        known = entries.astype(float).ravel()
        return view_of(Buffer("constant", value.size, known=known, shared=True), value.shape)
    result = scratch(value.shape)
    result[...] = Traced(entries)
    return result


def loop(start: Any, stop: Any = None, *, unrolled: bool = False, reorders: bool = False) -> Iterator[Any]:
    """Like `range`, but the body is traced once. Only a `variable` carries a value out of it."""
    start, stop = (0, start) if stop is None else (start, stop)
    fixed = not isinstance(start, Index) and not isinstance(stop, Index)
    if not is_tracing() or (fixed and (unrolled or tape().unrolls or stop - start <= 1)):
        yield from range(start, stop)
        return
    counter = Counter()
    with tape().block(repeats=True, conditional=False) as body:
        yield Index(0, ((counter, 1),))
    tape().statements.append(Loop(counter, Index() + start, Index() + stop, body, reorders))


def is_looped(size: int, *arrays: Traced) -> bool:
    """Expressions that exist already gain nothing from a loop."""
    large = [each for each in arrays if each.size > 1]
    stored = not large or any(isinstance(each, View) for each in large)
    return size > UNROLLED and stored and not tape().unrolls


def elementwise(function: Any, *arguments: Any, out: Any = None) -> Any:
    """A NumPy function, or one of scalars of the graph, on each entry."""
    arrays = [traced(each) for each in arguments]
    shape = np.broadcast_shapes(*(each.shape for each in arrays)) if out is None else out.shape
    if not is_looped(int(np.prod(shape)), *arrays):
        on_entries = ELEMENTWISE[function.__name__] if isinstance(function, np.ufunc) else function
        with np.errstate(all="ignore"):
            result = Traced(np.frompyfunc(on_entries, len(arrays), 1)(*(each.entries for each in arrays)))
        if out is None:
            return result
        for cell, entry in zip(out.cells.flat, np.broadcast_to(result.cells, shape).flat, strict=True):
            tape().store(out.buffer, out.start + cell, entry)
        return out
    out = scratch(shape) if out is None else out

    def spread(array: Traced) -> Traced:
        if array.size == 1:
            return Traced(array.entries.item())
        overlaps = isinstance(array, View) and array.buffer is out.buffer and not out.is_same(array)
        return in_memory(array.copy() if overlaps else array).rearranged(lambda c: np.broadcast_to(c, shape))

    target, *arrays = out, *map(spread, arrays)
    views = [each for each in (target, *arrays) if isinstance(each, View)]
    if all(_stride(each.cells.ravel(), 0) is not None and not each.buffer.width for each in views):
        target, *arrays = (each.reshape(-1) if each.ndim else each for each in (target, *arrays))
    for row in loop(len(target)):
        elementwise(function, *(each[row] if each.ndim else each for each in arrays), out=target._at(row))
    return out
