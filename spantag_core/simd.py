"""Vectors of 16 numbers for numba kernels, as portable LLVM IR.

numba's own loops do not keep running sums in vector registers. These few operations do,
and LLVM maps them to whatever the processor has. Indices are flat, into C-contiguous arrays.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model
from numpy.typing import NDArray

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

LANES = 16
BUCKET = 8  # int64 in a cache line

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_I32, LANES)
_SUM_OF_SQUARES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @sum_of_squares(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


class _VectorType(types.Type):
    """16 float32."""


Vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def processor_features(context: Any) -> str:
    return target_features(*context.codegen().magic_tuple())


@cache
def target_features(triple: str, processor: str, features: str) -> str:
    """On Arm, LLVM's list omits the dot products that the processor's name implies, so they are tried."""
    if not triple.startswith(("aarch64", "arm64")):
        return features
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
    return features + ",+dotprod" * ("sdot" in machine.emit_assembly(binding.parse_assembly(_SUM_OF_SQUARES)))


def byte_offset(features: str) -> int:
    """What `store` adds to a byte: x86 multiplies unsigned bytes by signed ones."""
    return 128 if "+avx2" in features else 0


def address_of(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def read(builder: Any, address: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(address, value_type.as_pointer()), align=1)


def write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _I32(0))
    return shuffle(builder, single, single, [0] * lanes)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return Vector(types.float32), lambda _, builder, __, values: repeat(builder, values[0], LANES)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """From float32 or signed integers."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        vector = read(builder, address_of(context, builder, array, *values), stored)
        return vector if stored == _FLOATS else builder.sitofp(vector, _FLOATS)

    return Vector(array, types.intp), build


@intrinsic
def load_sum(_: Any, array: Any, starts: Any, offset: Any) -> Any:
    """The sum of the int8 vectors at `offset` from each of a tuple of `starts`."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shorts = ir.VectorType(_I16, LANES)
        total = shorts(None)
        for start in cgutils.unpack_tuple(builder, values[1]):
            address = address_of(context, builder, array, values[0], builder.add(start, values[2]))
            total = builder.add(
                total, builder.sext(read(builder, address, ir.VectorType(_I8, LANES)), shorts)
            )
        return builder.sitofp(total, _FLOATS)

    return Vector(array, types.UniTuple(types.intp, len(starts)), types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """As float32; or rounded and saturated, as int16 or as bytes that only a product can read."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = values[2]
        if (bits := array.dtype.bitwidth) < 32:
            limit, narrow = 1 << bits - 1, ir.VectorType(ir.IntType(bits), LANES)
            stored = call(builder, f"llvm.lrint.v{LANES}i32.v{LANES}f32", _INTS, stored)
            stored = call(builder, f"llvm.smax.v{LANES}i32", _INTS, stored, _INTS([-limit] * LANES))
            stored = call(builder, f"llvm.smin.v{LANES}i32", _INTS, stored, _INTS([limit - 1] * LANES))
            stored = builder.trunc(stored, narrow)
            if bits == 8:
                stored = builder.xor(stored, narrow([-byte_offset(processor_features(context))] * LANES))
        write(builder, address_of(context, builder, array, *values[:2]), stored)

    return types.void(array, types.intp, Vector), build


@intrinsic
def copy_lanes(_: Any, source: Any, start: Any, target: Any, index: Any) -> Any:
    """Between arrays of one type."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = ir.VectorType(context.get_data_type(source.dtype), LANES)
        vector = read(builder, address_of(context, builder, source, *values[:2]), stored)
        write(builder, address_of(context, builder, target, *values[2:]), vector)

    return types.void(source, types.intp, target, types.intp), build


@intrinsic
def multiply(_: Any, first: Any, second: Any) -> Any:
    return Vector(Vector, Vector), lambda _, builder, __, values: builder.fmul(*values)


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *values)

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
        largest = call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FloatType(), *values)
        largest.fastmath.add("nnan")
        return largest

    return types.float32(Vector), build


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """By halves, in the same order on every processor."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        total = values[0]
        while (half := total.type.count // 2) >= 1:
            total = builder.fadd(*(shuffle(builder, total, total, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(total, _I32(0))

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
        stored = read(builder, address_of(context, builder, slots, *values[:2]), bucket)
        rests = builder.xor(stored, repeat(builder, values[2], BUCKET))
        differs = builder.icmp_signed(">", rests, repeat(builder, values[3], BUCKET))
        found = builder.select(differs, bucket(None), rests)
        return call(builder, f"llvm.vector.reduce.or.v{BUCKET}i64", bucket.element, found)

    return types.int64(slots, types.intp, types.int64, types.int64), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(address_of(context, builder, array, *values), _I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), build


def aligned(size: int, dtype: type) -> NDArray[Any]:
    """An uninitialised flat array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + len(raw) - 64].view(dtype)


def aligned_copy(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    flat = aligned(values.size, dtype)
    flat[:] = values.ravel()
    return flat
