"""Vectors of 16 numbers for numba kernels, as portable LLVM IR.

numba's own loops cannot keep a tile of a matrix product in registers. These few operations can,
and LLVM maps them to whatever the processor has. Indices are flat, into C-contiguous arrays.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

LANES = 16
TILE_ROWS = 8
BUCKET = 8  # int64 in a cache line

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)


class _VectorType(types.Type):
    """16 float32."""


Vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _read(builder: Any, address: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(address, value_type.as_pointer()), align=1)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _I32(0))
    return _shuffle(builder, single, single, [0] * lanes)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return Vector(types.float32), lambda _, builder, __, values: _repeat(builder, values[0], LANES)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """From float32 or signed integers."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        vector = _read(builder, _address(context, builder, array, *values), stored)
        return vector if stored == _FLOATS else builder.sitofp(vector, _FLOATS)

    return Vector(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """As float32, or as int16, cut toward zero and saturated."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = values[2]
        if array.dtype == types.int16:
            stored = builder.fptosi(stored, _INTS)
            stored = _call(builder, f"llvm.smax.v{LANES}i32", _INTS, stored, _INTS([-32768] * LANES))
            stored = _call(builder, f"llvm.smin.v{LANES}i32", _INTS, stored, _INTS([32767] * LANES))
            stored = builder.trunc(stored, ir.VectorType(_I16, LANES))
        address = _address(context, builder, array, *values[:2])
        builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=1)

    return types.void(array, types.intp, Vector), build


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *values)

    return Vector(Vector, Vector, Vector), build


@intrinsic
def add(_: Any, first: Any, second: Any) -> Any:
    return Vector(Vector, Vector), lambda _, builder, __, values: builder.fadd(*values)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return Vector(Vector, Vector), build


@intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        largest = _call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FloatType(), *values)
        largest.fastmath.add("nnan")
        return largest

    return types.float32(Vector), build


@intrinsic
def first_equal_lane(_: Any, first: Any, second: Any) -> Any:
    """16 if there is none."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("==", *values), ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

    return types.int64(Vector, Vector), build


@intrinsic
def search_bucket(_: Any, slots: Any, index: Any, key: Any, limit: Any) -> Any:
    """Of the 8 int64 from `index` on, the one whose XOR with `key` is at most `limit`: that XOR, or 0."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bucket = ir.VectorType(ir.IntType(64), BUCKET)
        stored = _read(builder, _address(context, builder, slots, *values[:2]), bucket)
        rests = builder.xor(stored, _repeat(builder, values[2], BUCKET))
        differs = builder.icmp_signed(">", rests, _repeat(builder, values[3], BUCKET))
        found = builder.select(differs, bucket(None), rests)
        return _call(builder, f"llvm.vector.reduce.or.v{BUCKET}i64", bucket.element, found)

    return types.int64(slots, types.intp, types.int64, types.int64), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), _I8.as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), build


def _pair_products(builder: Any, features: str, first: Any, second: Any) -> Any:
    """int16 lanes multiplied, and neighbouring products added in int32."""
    count = first.type.count
    sums = ir.VectorType(_I32, count // 2)
    if "+avx512bw" in features:
        return _call(builder, "llvm.x86.avx512.pmaddw.d.512", sums, first, second)
    if "+avx2" in features:
        return _call(builder, "llvm.x86.avx2.pmadd.wd", sums, first, second)
    wide = ir.VectorType(_I32, count)
    products = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
    return builder.add(*(_shuffle(builder, products, products, [*range(odd, count, 2)]) for odd in (0, 1)))


@intrinsic
def product_tile(_: Any, inputs: Any, row: Any, depth: Any, weights: Any, column: Any) -> Any:
    """8 rows by 16 columns of an int16 matrix product, exact in int32, as a vector per row.

    `inputs` is [rows, depth]; `weights` is [columns / 16, depth / 2, 16, 2].
    """

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        input_array, row, depth, weight_array, column = values
        features = context.codegen().magic_tuple()[2]
        lanes = LANES if "+avx512bw" in features else LANES // 2  # int32 in one register
        sums_type, pairs_type = ir.VectorType(_I32, lanes), ir.VectorType(_I16, 2 * lanes)
        index = row.type
        left = _address(context, builder, inputs, input_array, builder.mul(row, depth))
        right = _address(context, builder, weights, weight_array, builder.mul(column, depth))
        registers, results = LANES // lanes, []
        for first in range(0, TILE_ROWS, TILE_ROWS // registers):  # eight running sums at a time
            rows = range(first, first + TILE_ROWS // registers)
            sums = {
                r: [cgutils.alloca_once_value(builder, sums_type(None)) for _ in range(registers)]
                for r in rows
            }
            with cgutils.for_range_slice(builder, index(0), depth, index(2)) as (k, _):
                start = builder.gep(right, [builder.mul(k, index(LANES))])
                parts = [
                    _read(builder, builder.gep(start, [index(2 * lanes * p)]), pairs_type)
                    for p in range(registers)
                ]
                for r in rows:
                    pair = _read(
                        builder, builder.gep(left, [builder.add(builder.mul(depth, index(r)), k)]), _I32
                    )
                    pairs = builder.bitcast(_repeat(builder, pair, lanes), pairs_type)
                    for total, part in zip(sums[r], parts, strict=True):
                        builder.store(
                            builder.add(builder.load(total), _pair_products(builder, features, part, pairs)),
                            total,
                        )
            for r in rows:
                whole = _shuffle(
                    builder, builder.load(sums[r][0]), builder.load(sums[r][-1]), [*range(LANES)]
                )
                results.append(builder.sitofp(whole, _FLOATS))
        return cgutils.pack_array(builder, results)

    return types.UniTuple(Vector, TILE_ROWS)(inputs, types.intp, types.intp, weights, types.intp), build


def aligned(size: int, dtype: type) -> NDArray[Any]:
    """An uninitialised flat array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + len(raw) - 64].view(dtype)
