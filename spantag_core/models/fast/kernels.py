"""The `fast` network on the CPU: int16 matrix products over blocks of rows that stay in cache.

Each row is computed alone and in a fixed order, so results do not depend on the batch, to the bit.
Matrices are flat, and have room for `TILE_ROWS` rows past their end.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.jit import helper, kernel
from spantag_core.models.fast.features import N_LENGTHS, ORDERS, TAPS
from spantag_core.models.fast.settings import ACTIVATION_LIMIT
from spantag_core.simd import (
    LANES,
    TILE_ROWS,
    add,
    first_equal_lane,
    largest_lane,
    load,
    maximum,
    multiply_add,
    prefetch,
    product_tile,
    splat,
    store,
)
from spantag_core.text.links import SENTENCE

Floats = NDArray[np.float32]
Shorts = NDArray[np.int16]
Bytes = NDArray[np.int8]
Ints = NDArray[np.int32]
Links = NDArray[np.uint8]
Dense = tuple[Shorts, Floats]  # packed weights; a scale and a bias per column, 16 of each in turn
Stack = tuple[Floats, Shorts, Floats]  # the taps and the `Dense` layers of some blocks, one after another

ACTIVATION_SCALE = 32768 / ACTIVATION_LIMIT
_BLOCK_ROWS = 64


@helper
def _block_end(links: Links, start: int, count: int) -> int:
    """A block is whole sentences, so its convolutions need nothing from outside it."""
    end = min(start + _BLOCK_ROWS, count)
    while end < count and links[end] != SENTENCE:
        end += 1
    return end


@helper
def _dense(
    inputs: Shorts, rows: int, depth: int, layer: Dense, first: int, columns: int, floor: float, out: Floats
) -> None:
    """`out += max(inputs @ weights + bias, floor)`, with the layer's columns from `first` on."""
    weights, affine = layer
    for column in range(0, columns, LANES):
        scale, bias = load(affine, 2 * (first + column)), load(affine, 2 * (first + column) + LANES)
        for row in range(0, rows, TILE_ROWS):
            tile = product_tile(inputs, row, depth, weights, first + column)
            for offset in range(TILE_ROWS):
                at = (row + offset) * columns + column
                store(
                    out,
                    at,
                    add(load(out, at), maximum(multiply_add(tile[offset], scale, bias), splat(floor))),
                )


@helper
def _run_blocks(
    states: Floats, links: Links, start: int, rows: int, width: int, stack: Stack, out: Shorts
) -> None:
    """Runs the residual blocks on `states`, and leaves the result in `out` as int16."""
    taps, weights, affine = stack
    zero = splat(0.0)
    for block in range(len(taps) // (TAPS * width)):
        first = 0
        while first < rows:
            end = first + 1
            while end < rows and links[np.uint64(start + end)] != SENTENCE:
                end += 1
            for column in range(0, width, LANES):
                at = block * TAPS * width + column
                tap0, tap1, tap2 = load(taps, at), load(taps, at + width), load(taps, at + 2 * width)
                tap3, tap4 = load(taps, at + 3 * width), load(taps, at + 4 * width)
                # Partial sums of the four output rows that the next input row adds to.
                sum0 = sum1 = sum2 = sum3 = zero
                for row in range(first, end):
                    state = load(states, row * width + column)
                    if row >= first + 2:
                        store(out, (row - 2) * width + column, multiply_add(state, tap4, sum0))
                    sum0, sum1 = multiply_add(state, tap3, sum1), multiply_add(state, tap2, sum2)
                    sum2, sum3 = multiply_add(state, tap1, sum3), multiply_add(state, tap0, zero)
                if end >= first + 2:
                    store(out, (end - 2) * width + column, sum0)
                store(out, (end - 1) * width + column, sum1)
            first = end
        _dense(out, rows, width, (weights, affine), block * width, width, 0.0, states)
    for at in range(0, rows * width, LANES):
        store(out, at, multiply_add(load(states, at), splat(ACTIVATION_SCALE), zero))


@helper
def _clear(values: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, at, splat(0.0))


@kernel
def score_spans(
    rows: Ints,
    shapes: NDArray[np.uint8],
    links: Links,
    width: int,
    unit_vectors: Bytes,
    unit_scale: float,
    ngram_vectors: Bytes,
    ngram_scale: float,
    shape_vectors: Floats,
    stack: Stack,
    span_output: Dense,
    work: Floats,
    narrow: Shorts,
    states: Shorts,
    scores: Floats,
) -> None:
    """Fills `states` [n_units, width] and `scores` [n_units, 8]. `work` and `narrow` are scratch."""
    count, half = len(links), width // 2
    start: Any = np.int64(0)
    while start < count:
        end = _block_end(links, start, count)
        for unit in range(start, end):
            at = (unit - start) * width
            for extra in range(1, ORDERS):
                prefetch(ngram_vectors, rows[min(unit + 16, count - 1), extra] * half)
            for column in range(0, width, LANES):
                shape = load(shape_vectors, shapes[unit] * width + column)
                own = load(unit_vectors, rows[unit, 0] * width + column)
                entries = splat(0.0)
                for extra in range(1, ORDERS):
                    if column >= half:  # the entries that end here
                        entries = add(entries, load(ngram_vectors, rows[unit, extra] * half + column - half))
                    elif unit + extra < end:  # those that start here
                        entries = add(
                            entries, load(ngram_vectors, rows[np.uint64(unit + extra), extra] * half + column)
                        )
                store(
                    work,
                    at + column,
                    multiply_add(entries, splat(ngram_scale), multiply_add(own, splat(unit_scale), shape)),
                )
        size = end - start
        _run_blocks(work, links, start, size, width, stack, narrow)
        for at in range(size * width):
            states[np.uint64(start * width + at)] = narrow[np.uint64(at)]
        _clear(work, size * LANES)
        _dense(narrow, size, width, span_output, np.int64(0), np.int64(LANES), -np.inf, work)
        for row in range(size):
            for extra in range(MAX_SPAN_LENGTH):
                as_first = work[np.uint64(max(row - extra, 0) * LANES + extra)]
                scores[np.uint64(start + row), extra] = (
                    as_first + work[np.uint64(row * LANES + MAX_SPAN_LENGTH + extra)]
                )
        start = end


@kernel
def label_words(
    rows: Ints,
    bounds: Ints,
    links: Links,
    states: Shorts,
    width: int,
    ngram_vectors: Bytes,
    ngram_scale: float,
    length_vectors: Floats,
    word_input: Dense,
    stack: Stack,
    label_output: Dense,
    work: Floats,
    narrow: Shorts,
    labels: Ints,
) -> None:
    """Fills `labels` [n_words]. `links` are those of the words' first units."""
    count, half = len(labels), width // 2
    depth, columns = 2 * width + half, len(label_output[1]) // 2
    start: Any = np.int64(0)
    while start < count:
        end = _block_end(links, start, count)
        for word in range(start, end):
            first, last, at = bounds[word], bounds[word + 1] - 1, (word - start) * depth
            extra = last - first
            entry = rows[np.uint64(last), min(extra, ORDERS - 1)] * ((extra > 0) & (extra < ORDERS))
            for column in range(0, width, LANES):
                store(narrow, at + column, load(states, first * width + column))
                store(narrow, at + width + column, load(states, last * width + column))
                store(
                    work,
                    (word - start) * width + column,
                    load(length_vectors, min(extra, N_LENGTHS - 1) * width + column),
                )
            for column in range(0, half, LANES):
                own = load(ngram_vectors, entry * half + column)
                store(
                    narrow,
                    at + 2 * width + column,
                    multiply_add(own, splat(ngram_scale * ACTIVATION_SCALE), splat(0.0)),
                )
        size = end - start
        _dense(narrow, size, depth, word_input, np.int64(0), width, -np.inf, work)
        _run_blocks(work, links, start, size, width, stack, narrow)
        _clear(work, size * columns)
        _dense(narrow, size, width, label_output, np.int64(0), columns, -np.inf, work)
        for row in range(size):
            largest = load(work, row * columns)
            for column in range(LANES, columns, LANES):
                largest = maximum(largest, load(work, row * columns + column))
            top, label = splat(largest_lane(largest)), 0
            for column in range(columns - LANES, -1, -LANES):
                lane = first_equal_lane(load(work, row * columns + column), top)
                label = column + lane if lane < LANES else label
            labels[start + row] = label
        start = end
