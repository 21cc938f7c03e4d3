"""Arithmetic that compiles for one number or for a vector of them, one lane per run of a sweep.

An array of shape (n,) holds numbers and one of shape (n, LANES) holds vectors. A kernel written
with these functions serves both. Numba's own vectorizer keeps no sum in registers across an
inner loop of unknown length, which is all that these kernels do.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from vipc.checks import Array

LANES = 64

_vector = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _vector)


def aligned_zeros(rows: int) -> Array:
    """Vectors that start on a cache line; straddling two halves the speed."""
    spare = np.zeros(rows * LANES + 8)
    first = -spare.ctypes.data % 64 // 8
    return spare[first : first + rows * LANES].reshape(rows, LANES)


def _element(array: Any) -> Any:
    return array.dtype if array.ndim == 1 else _lanes


def _address(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.gep(builder.bitcast(data, context.get_value_type(_element(array)).as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _element(array)(array, types.intp), emit


def _to_all_lanes(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_vector(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic
def load_shared(_: Any, array: Any, index: Any) -> Any:
    """`load` for a vector whose lanes are known to be equal. It reads only the first."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *values), ir.DoubleType().as_pointer())
        return builder.load(address) if array.ndim == 1 else _to_all_lanes(builder, builder.load(address))

    return _element(array)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a value; a single number goes to all lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        item = values[2] if value == _element(array) else _to_all_lanes(builder, values[2])
        builder.store(item, _address(context, builder, array, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, value), emit


@intrinsic
def zero_like(_: Any, array: Any) -> Any:
    return _element(array)(array), lambda context, *_: context.get_constant_null(_element(array))


def _llvm(name: str, *operands: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = values[0].type
        suffix = f"v{LANES}f64" if kind == _vector else "f64"
        signature = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values
        )

    return operands[0](*operands), emit


def _choose(comparison: str, first: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *values), *values)

    return first(first, first), emit


multiply_add = intrinsic(lambda _, a, b, c: _llvm("fmuladd", a, b, c))
absolute = intrinsic(lambda _, a: _llvm("fabs", a))
rounded = intrinsic(lambda _, a: _llvm("rint", a))
exponential = intrinsic(lambda _, a: _llvm("exp", a))
larger = intrinsic(lambda _, a, b: _choose(">", a))
smaller = intrinsic(lambda _, a, b: _choose("<", a))
quotient = intrinsic(lambda _, a, b: (a(a, b), lambda _, builder, __, values: builder.fdiv(*values)))
