"""Integer matrix products for numba kernels, by the widest instructions that the processor has.

They are exact, so every processor gives the same result. Inputs are int16 or bytes, from `simd.store`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from spantag_core.simd import (
    LANES,
    Vector,
    address_of,
    aligned_copy,
    byte_offset,
    call,
    intrinsic,
    processor_features,
    read,
    repeat,
    shuffle,
    write,
)

TILE_ROWS = 8
GROUP = 32  # inputs; depths are multiples of this
_LINE = 4 * LANES  # bytes: four for each of 16 columns
_I8, _I16, _I32, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


def pack_weights(weights: NDArray[np.int8] | NDArray[np.int16]) -> NDArray[np.int8]:
    """[columns, depth] as lines of 16 columns by 4 bytes, in the order that a tile reads them.

    A line before each GROUP of int8 weights holds what takes the inputs' offset of 128 back out of its sums.
    """
    lines = (
        np.ascontiguousarray(weights)
        .view(np.int8)
        .reshape(-1, LANES, weights[0].nbytes // 4, 4)
        .swapaxes(1, 2)
    )
    if weights.dtype == np.int8:
        groups = lines.reshape(-1, GROUP // 4, _LINE)
        corrections = -128 * groups.reshape(-1, GROUP // 4, 2 * LANES, 2).sum((1, 3), dtype=np.int16)
        lines = np.concatenate([corrections.view(np.int8)[:, None], groups], 1)
    return aligned_copy(lines, np.int8)


class Products:
    """The instructions that multiply one register of inputs by one of weights, for a set of features."""

    def __init__(self, builder: Any, features: str, input_bytes: int) -> None:
        self.builder, self.features, self.input_bytes = builder, features, input_bytes
        self.lanes = 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4  # int32 in a register
        self.sums = ir.VectorType(_I32, self.lanes)
        self._shorts = ir.VectorType(_I16, 2 * self.lanes)
        self._bytes = ir.VectorType(_I8, 4 * self.lanes)
        self._is_x86 = "+avx2" in features
        self._has_vnni = ("+avx512vnni" if self.lanes == 16 else "+avxvnni") in features
        self._sums_in_shorts = input_bytes == 1 and self._is_x86 and not self._has_vnni

    def open_group(self, total: Any, line: Any) -> Any:
        """The running sum with which a group of bytes starts."""
        if not byte_offset(self.features):
            return total
        corrections = self.builder.bitcast(line, self._shorts)
        return corrections if self._sums_in_shorts else self._add_pairs(total, corrections)

    def close_group(self, total: Any, running: Any) -> Any:
        return self._add_pairs(total, running) if self._sums_in_shorts else running

    def add(self, running: Any, inputs: Any, weights: Any) -> Any:
        """Adds to each lane the products of its four bytes of inputs and weights."""
        builder, bits = self.builder, 32 * self.lanes
        narrow = self._bytes if self.input_bytes == 1 else self._shorts
        left, right = builder.bitcast(inputs, narrow), builder.bitcast(weights, narrow)
        if self._sums_in_shorts:
            name = "avx512.pmaddubs.w.512" if bits == 512 else "avx2.pmadd.ub.sw"
            running = builder.add(running, call(builder, f"llvm.x86.{name}", self._shorts, left, right))
            # An empty instruction, or LLVM would regroup the sums until they no longer fit in the registers.
            return builder.asm(ir.FunctionType(self._shorts, [self._shorts]), "", "=v,0", [running], False)
        if self._is_x86 and self.input_bytes == 1:
            return call(builder, f"llvm.x86.avx512.vpdpbusd.{bits}", self.sums, running, inputs, weights)
        if self._is_x86:
            return self._add_pairs(running, left, right)
        if "+dotprod" in self.features and self.input_bytes == 1:
            return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", self.sums, running, left, right)
        wide, step = ir.VectorType(_I32, narrow.count), narrow.count // self.lanes
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        for first in range(step):
            running = builder.add(
                running, shuffle(builder, products, products, range(first, wide.count, step))
            )
        return running

    def _add_pairs(self, total: Any, left: Any, right: Any = None) -> Any:
        right = self._shorts([1] * self._shorts.count) if right is None else right
        name = "avx512.pmaddw.d.512" if self.lanes == 16 else "avx2.pmadd.wd"
        return self.builder.add(total, call(self.builder, f"llvm.x86.{name}", self.sums, left, right))


def build_tile(
    products: Products, inputs: Any, depth: Any, weights: Any, finish: Callable[[int, int, Any], None]
) -> None:
    """TILE_ROWS rows of `depth` inputs by 16 columns. `finish` gets a row, a column and their sums."""
    builder, index, size = products.builder, depth.type, products.input_bytes
    inputs, weights = (builder.bitcast(pointer, _I32.as_pointer()) for pointer in (inputs, weights))
    steps, heading = GROUP * size // 4, int(size == 1)  # lines in a group, and before it
    stride, columns = builder.lshr(builder.mul(depth, index(size)), index(2)), range(0, LANES, products.lanes)
    at_once = TILE_ROWS // min(len(columns), 2)  # rows, so that their running sums stay in registers
    for first in range(0, TILE_ROWS, at_once):
        rows = range(first, first + at_once)
        totals = {
            (r, c): cgutils.alloca_once_value(builder, products.sums(None)) for r in rows for c in columns
        }
        with cgutils.for_range(builder, builder.udiv(depth, index(GROUP))) as loop:
            lines = builder.gep(weights, [builder.mul(loop.index, index((heading + steps) * LANES))])
            starts = {
                r: builder.add(builder.mul(stride, index(r)), builder.mul(loop.index, index(steps)))
                for r in rows
            }
            running = {place: builder.load(total) for place, total in totals.items()}
            for line in range(heading + steps):
                parts = {
                    c: read(builder, builder.gep(lines, [index(line * LANES + c)]), products.sums)
                    for c in columns
                }
                for r in rows:
                    if line < heading:
                        running |= {(r, c): products.open_group(running[r, c], parts[c]) for c in columns}
                        continue
                    four = read(
                        builder, builder.gep(inputs, [builder.add(starts[r], index(line - heading))]), _I32
                    )
                    spread = repeat(builder, four, products.lanes)
                    running |= {(r, c): products.add(running[r, c], spread, parts[c]) for c in columns}
            for place, total in totals.items():
                builder.store(products.close_group(builder.load(total), running[place]), total)
        for (r, c), total in totals.items():
            finish(r, c, builder.load(total))


def _tile(*, rectify: bool, accumulate: bool) -> Any:
    @intrinsic
    def tile(
        _: Any, inputs: Any, row: Any, depth: Any, weights: Any, column: Any,
        scale: Any, bias: Any, out: Any, at: Any, places: Any
    ) -> Any:  # fmt: skip
        def build(context: Any, builder: Any, _: Any, values: Any) -> None:
            input_array, row, depth, weight_array, column, scale, bias, out_array, at, starts = values
            index, size = row.type, inputs.dtype.bitwidth // 8
            products = Products(builder, processor_features(context), size)
            floats = ir.VectorType(_F32, products.lanes)

            def finish(r: int, c: int, sums: Any) -> None:
                factor, addend = (shuffle(builder, v, v, range(c, c + floats.count)) for v in (scale, bias))
                name = f"llvm.fmuladd.v{floats.count}f32"
                result = call(builder, name, floats, builder.sitofp(sums, floats), factor, addend)
                if rectify:
                    result = builder.select(
                        builder.fcmp_ordered(">", result, floats(None)), result, floats(None)
                    )
                own = builder.add(row, index(r))
                if accumulate:
                    start = builder.load(address_of(context, builder, places, starts, own))
                else:
                    start = builder.mul(starts, own)
                address = address_of(
                    context, builder, out, out_array, builder.add(builder.add(at, start), index(c))
                )
                write(
                    builder,
                    address,
                    builder.fadd(read(builder, address, floats), result) if accumulate else result,
                )

            column_bytes = builder.mul(
                builder.udiv(depth, index(GROUP)), index(GROUP + 4 if size == 1 else 2 * GROUP)
            )
            left = address_of(context, builder, inputs, input_array, builder.mul(row, depth))
            right = address_of(context, builder, weights, weight_array, builder.mul(column, column_bytes))
            build_tile(products, left, depth, right, finish)

        number = types.intp
        layout = places if accumulate else number
        return types.void(inputs, number, number, weights, number, Vector, Vector, out, number, layout), build

    return tile


# Each takes (inputs, row, depth, weights, column, scale, bias, out, at, places), and computes 8 rows by 16
# columns of `inputs @ weights * scale + bias`. Row r is set at `out[at + r * places]`, or added at
# `out[at + places[r]]`, where `places` is an array of int64.
set_tile = _tile(rectify=False, accumulate=False)
add_tile = _tile(rectify=False, accumulate=True)
add_rectified_tile = _tile(rectify=True, accumulate=True)
