"""NumPy's products, reductions and rearrangements of traced arrays."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from vipc.checks import Array
from vipc.numerics.flow import variable, when
from vipc.numerics.graph import ELEMENTWISE, Node, casadi, choose, column, entries_of
from vipc.numerics.tape import tape
from vipc.numerics.traced import (
    FUNCTIONS,
    UNROLLED,
    Traced,
    View,
    elementwise,
    in_memory,
    is_looped,
    loop,
    scratch,
    traced,
)

# Multiplications in the largest product that is written out, by whether it is dense enough for a loop to pay.
UNROLLED_PRODUCTS = {True: 200, False: 800}
ROWS_AT_ONCE = 4


def _nonzero(array: Traced) -> Array:
    if not isinstance(array, View):
        return np.vectorize(lambda entry: isinstance(entry, Node) or entry != 0, otypes=[bool])(array.cells)
    if array.buffer.known is None or array.start.terms:
        return np.ones(array.shape, bool)
    return array.buffer.known[array.start.offset + array.cells] != 0


def _product(left: Any, right: Any) -> Any:
    left, right = traced(left), traced(right)
    if not left.ndim or not right.ndim:
        return left * right
    work = _nonzero(left).astype(float) @ _nonzero(right).astype(float)
    dense = work.sum() > max(left.size, right.size) / 2
    small = work.sum() <= UNROLLED_PRODUCTS[dense.item()] and (work.ndim < 2 or work.size <= UNROLLED)
    if (small and (work.ndim or not is_looped(left.size, left, right))) or tape().unrolls:
        return Traced(left.entries @ right.entries if left.size else np.zeros(work.shape))
    left, right = in_memory(left), in_memory(right)
    skips = left.buffer.known is None or _nonzero(left).mean() < 0.5
    if right.ndim == 1 and left.ndim == 2 and not _has_rows(left):
        left, right, skips = right, left.T, False
    result = scratch(work.shape)
    if right.ndim == 2 and not _has_rows(right):
        right = variable(right)
    for row in loop(len(left)) if left.ndim == 2 else [...]:
        if right.ndim == 1:
            total = variable(0.0)
            for inner in loop(len(right), reorders=True):
                total[...] = total + left[row][inner] * right[inner]
            result[row] = total
        else:
            _combine_rows(left[row], right, result[row], skips)
    return result if result.ndim else result[()]


def _has_rows(matrix: View) -> bool:
    """Whether a row's entries lie side by side, so that a loop over them can use vectors."""
    return matrix.shape[1] < 2 or matrix.cells[0, 1] - matrix.cells[0, 0] == 1


def _combine_rows(weights: View, rows: View, out: View, skips: bool) -> None:
    """out = weights @ rows. It either `skips` zeros, of which models have many, or adds rows in groups."""
    out[...] = 0.0
    passes = 0 if skips else len(rows) // ROWS_AT_ONCE
    for each in loop(passes):
        group = [each * ROWS_AT_ONCE + offset for offset in range(ROWS_AT_ONCE)]
        factors = [weights[inner] for inner in group]
        for index in loop(len(out)):
            terms = (factor * rows[inner, index] for factor, inner in zip(factors, group, strict=True))
            out[index] = sum(terms, out[index])
    for inner in loop(passes * ROWS_AT_ONCE, len(rows)):
        when(weights[inner] != 0, partial(add_multiple, out, weights[inner], rows[inner]))


def add_multiple(target: Any, factor: Any, values: Any) -> None:
    """target += factor * values, in one pass over memory."""
    values = in_memory(values) if isinstance(target, View) and len(target) > 8 else values
    for index in loop(len(target), unrolled=len(target) <= 8):
        target[index] = target[index] + factor * values[index]


def _reduce(ufunc: Any, neutral: float, array: Any, axis: int | None = None) -> Any:
    array = traced(array)
    if axis is None and is_looped(array.size, array):
        flat, total = in_memory(array.reshape(-1)), variable(neutral)
        for index in loop(len(flat), reorders=True):
            total[...] = ufunc(total, flat[index])
        return total[()]
    if not array.size:
        return traced(neutral)
    return Traced(np.frompyfunc(ELEMENTWISE[ufunc.__name__], 2, 1).reduce(*_along(array.entries, axis)))


def _along(entries: Array, axis: int | None) -> tuple[Array, int]:
    return (entries.ravel(), 0) if axis is None else (entries, axis)


def _join(join: Any, parts: Sequence[Any], *options: Any, **named: Any) -> Any:
    parts = [traced(each) for each in parts]
    if not is_looped(sum(each.size for each in parts), *parts):
        return Traced(join([each.entries for each in parts], *options, **named))
    owners = join([np.full(each.shape, index) for index, each in enumerate(parts)], *options, **named)
    result = scratch(owners.shape)
    for index, part in enumerate(parts):
        result.rearranged(lambda cells: cells[owners == index].reshape(part.shape))[...] = part  # noqa: B023
    return result


def _clip(array: Any, low: Any = None, high: Any = None) -> Any:
    array = array if low is None else np.maximum(traced(array), low)
    return array if high is None else np.minimum(traced(array), high)


def _cross(a: Any, b: Any) -> Any:
    a, b = traced(a), traced(b)
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]


def _interpolate(x: Any, knots: Any, values: Any) -> Any:
    knots, values = traced(knots), traced(values)
    ramps = np.clip((traced(x)[..., None] - knots[:-1]) / np.diff(knots), 0, 1)
    return values[0] + ramps @ np.diff(values)


def _diagonal(array: Traced) -> Any:
    return array.rearranged(np.diag) if array.ndim == 2 else np.eye(len(array)) * array


def _solve(matrix: Any, right: Any) -> Any:
    matrix, right = traced(matrix), traced(right)
    A, B = (column(each.entries.T.ravel()).reshape((len(each), -1)) for each in (matrix, right))
    return Traced(entries_of(casadi.solve(casadi.sparsify(A), B)).reshape(right.shape))


def solve(matrix: Any, right: Any) -> Any:
    """`np.linalg.solve` for a model's function or a free energy. It compiles however the two were built."""
    if any(isinstance(each, Traced) or np.asarray(each).dtype == object for each in (matrix, right)):
        return _solve(matrix, right)
    return np.linalg.solve(matrix, right)


def _filled(array: Traced, value: Any, dtype: Any = None) -> Any:
    return traced(value) + Traced(np.zeros(array.shape))


def _rearranging(function: Any) -> Any:
    return lambda array, *options, **named: array.rearranged(lambda cells: function(cells, *options, **named))


_REARRANGING = (np.ravel, np.reshape, np.transpose, np.squeeze, np.atleast_1d, np.atleast_2d, np.broadcast_to)
_PICKING = (np.tile, np.repeat, np.roll, np.flip, np.take, np.diagonal)
FUNCTIONS.update({function: _rearranging(function) for function in (*_REARRANGING, *_PICKING)})
FUNCTIONS.update({join: partial(_join, join) for join in (np.concatenate, np.stack, np.hstack, np.vstack)})
FUNCTIONS.update(
    {
        np.matmul: _product,
        np.dot: _product,
        np.outer: lambda a, b: traced(a).reshape(-1, 1) * traced(b).reshape(-1),
        np.cross: _cross,
        np.diag: _diagonal,
        np.sum: partial(_reduce, np.add, 0.0),
        np.prod: partial(_reduce, np.multiply, 1.0),
        np.max: partial(_reduce, np.maximum, -np.inf),
        np.min: partial(_reduce, np.minimum, np.inf),
        np.any: partial(_reduce, np.logical_or, 0.0),
        np.all: partial(_reduce, np.logical_and, 1.0),
        np.mean: lambda array: np.sum(array) / array.size,
        np.cumsum: lambda array: Traced(np.cumsum(array.entries)),
        np.diff: lambda array: array[..., 1:] - array[..., :-1],
        np.where: partial(elementwise, choose),
        np.clip: _clip,
        np.round: lambda array, decimals=0: np.rint(array * 10.0**decimals) / 10.0**decimals,
        np.interp: _interpolate,
        np.polyval: lambda powers, x: reduce(lambda total, each: total * x + each, powers, 0.0),
        np.append: lambda *parts: np.concatenate([traced(each).reshape(-1) for each in parts]),
        np.split: lambda array, parts: [array[rows] for rows in np.split(np.arange(len(array)), parts)],
        np.copy: lambda array: array.copy(),
        np.shape: lambda array: array.shape,
        np.size: lambda array: array.size,
        np.ndim: lambda array: array.ndim,
        np.full_like: _filled,
        np.zeros_like: partial(_filled, value=0.0),
        np.empty_like: partial(_filled, value=0.0),
        np.ones_like: partial(_filled, value=1.0),
        np.linalg.solve: _solve,
        np.linalg.inv: lambda matrix: _solve(matrix, np.eye(len(matrix))),
        np.linalg.norm: lambda array: np.sqrt(np.sum(array * array)),
    }
)
