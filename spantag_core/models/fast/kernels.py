"""The `fast` network on the CPU: integer matrix products over blocks of rows that stay in cache.

Each row is computed alone and in a fixed order, so results do not depend on the batch, to the bit.
Matrices are flat, and have room for `TILE_ROWS` rows past their end. The model's width comes as the length
of a tuple, which makes it a constant of the compiled code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.jit import inlined, kernel
from spantag_core.models.fast.features import N_LENGTHS, ORDERS, REACH, TAPS
from spantag_core.products import GROUP, TILE_ROWS, add_rectified_tile, add_tile, set_tile
from spantag_core.simd import (
    LANES,
    add,
    copy_lanes,
    first_equal_lane,
    lane_sum,
    largest_lane,
    load,
    load_sum,
    maximum,
    multiply,
    multiply_add,
    prefetch,
    splat,
    store,
)
from spantag_core.text.kinds import HAN
from spantag_core.text.links import SENTENCE

Floats = NDArray[np.float32]
Narrow = NDArray[np.int16] | NDArray[np.uint8]  # inputs of products
Bytes = NDArray[np.int8]
Ints = NDArray[np.int32]
Links = NDArray[np.uint8]
Places = NDArray[np.int64]
Width = tuple[int, ...]  # an item for each LANES of the width
Dense = tuple[Bytes, Floats]  # packed weights; a scale and a bias per column, 16 of each in turn
Stack = tuple[Floats, Floats, Floats, Bytes, Floats]  # some blocks' gates, their biases, taps, and `Dense`
Scratch = tuple[Floats, Narrow, Places, Places]  # states, inputs, where each row's state is, and open rows'

_RUN_ROWS = 96
_LOOK_AHEAD = 16  # units


@inlined
def _lay_out(links: Links, start: int, width: int, scratch: Scratch) -> int:
    """Gives places to the next run of whole sentences, and returns its number of rows.

    Zero rows lie around each sentence, so that convolutions need no tests. The first row is spare.
    """
    work, _, places, _ = scratch
    rows, at = 0, width
    while True:
        is_over = start + rows == len(links)
        if is_over or links[np.uint64(start + rows)] == SENTENCE:
            for column in range(0, REACH * width, LANES):
                store(work, at + column, splat(0.0))
            at += REACH * width
            if is_over or rows >= _RUN_ROWS:
                _fill_tile(places, rows)
                return rows
        places[np.uint64(rows)] = at
        rows, at = rows + 1, at + width


@inlined
def _fill_tile(places: Places, rows: int) -> None:
    """The rest of the last tile goes to the spare row."""
    for row in range(TILE_ROWS):
        places[np.uint64(rows + row)] = 0


def _dense(tile: Any) -> Callable[..., None]:
    @inlined
    def dense(
        inputs: Narrow,
        rows: int,
        depth: int,
        layer: Dense,
        first: int,
        columns: int,
        out: Floats,
        places: Any,
    ) -> None:
        """The layer's columns from `first` on. `places` is as for the tile."""
        weights, affine = layer
        for column in range(0, columns, LANES):
            scale, bias = load(affine, 2 * (first + column)), load(affine, 2 * (first + column) + LANES)
            for row in range(0, rows, TILE_ROWS):
                tile(inputs, row, depth, weights, first + column, scale, bias, out, column, places)

    return dense


_set_dense, _add_dense, _add_rectified_dense = map(_dense, (set_tile, add_tile, add_rectified_tile))


@inlined
def _choose_rows(rows: int, width: int, gates: Floats, at: int, bias: float, scratch: Scratch) -> int:
    """Lists the places of the rows for which the gate at `gates[at]` is open, and returns their number."""
    work, _, places, chosen = scratch
    count = 0
    for first in range(0, rows, 64):
        # A bit for each row: appending as we go would make each row wait for the one before.
        opened: Any = np.uint64(0)
        for row in range(first, min(first + 64, rows)):
            place = places[np.uint64(row)]
            total = multiply(load(work, place), load(gates, at))
            for column in range(LANES, width, LANES):
                total = multiply_add(load(work, place + column), load(gates, at + column), total)
            opened |= np.uint64(lane_sum(total) > -bias) << np.uint64(row - first)
        while opened:
            chosen[np.uint64(count)] = places[np.uint64(first) + trailing_zeros(opened)]  # type: ignore[call-arg]
            count, opened = count + 1, opened & opened - np.uint64(1)
    _fill_tile(chosen, count)
    return count


@inlined
def _convolve(rows: int, width: int, taps: Floats, first: int, scratch: Scratch) -> None:
    """The chosen rows, by the taps from `taps[first]` on, into consecutive rows of inputs."""
    work, narrow, _, chosen = scratch
    for column in range(0, width, LANES):
        at = first + column
        own = (
            load(taps, at),
            load(taps, at + width),
            load(taps, at + 2 * width),
            load(taps, at + 3 * width),
            load(taps, at + 4 * width),
        )
        for row in range(rows):
            place = chosen[np.uint64(row)] - REACH * width + column
            total = multiply(load(work, place), own[0])
            for tap in range(1, TAPS):
                total = multiply_add(load(work, place + tap * width), own[tap], total)
            store(narrow, row * width + column, total)


@inlined
def _run_blocks(rows: int, width: int, stack: Stack, scale: float, scratch: Scratch, out: Narrow) -> None:
    """Runs the residual blocks on the states, and leaves the result in `out` too, for the next product."""
    (gates, biases, taps, weights, affine), (work, narrow, places, chosen) = stack, scratch
    for block in range(len(biases)):
        count = _choose_rows(rows, width, gates, block * width, biases[block], scratch)
        _convolve(count, width, taps, block * TAPS * width, scratch)
        _add_rectified_dense(narrow, count, width, (weights, affine), block * width, width, work, chosen)
    for row in range(rows):
        place = places[np.uint64(row)]
        for column in range(0, width, LANES):
            store(out, row * width + column, multiply(load(work, place + column), splat(scale)))


@kernel
def score_spans(
    rows: Ints,
    kinds: NDArray[np.uint8],
    spaced: NDArray[np.bool_],
    links: Links,
    model: tuple[Width, float, Bytes, float, Bytes, float, Floats, Stack, Dense],
    scratch: Scratch,
    states: Narrow,
    scores: Floats,
) -> None:
    """Fills `states` [n_units, width] and `scores` [n_units, 8]."""
    vectors, scale, unit_vectors, unit_scale, ngram_vectors, ngram_scale = model[:6]
    (shape_vectors, stack, span_output), (work, _, places, _) = model[6:], scratch
    count, width = len(links), LANES * len(vectors)
    half = width // 2
    start: Any = np.int64(0)
    while start < count:
        size = _lay_out(links, start, width, scratch)
        end = start + size
        for unit in range(start, end):
            own, at = np.uint64(unit), places[np.uint64(unit - start)]
            for extra in range(1, ORDERS):
                prefetch(ngram_vectors, rows[np.uint64(min(unit + _LOOK_AHEAD, count - 1)), extra] * half)
            starting = (
                rows[np.uint64(unit + 1), 1] * half if unit + 1 < end else 0,
                rows[np.uint64(unit + 2), 2] * half if unit + 2 < end else 0,
                rows[np.uint64(unit + 3), 3] * half if unit + 3 < end else 0,
            )
            ending = (rows[own, 1] * half, rows[own, 2] * half, rows[own, 3] * half)
            shape, first = (2 * kinds[own] + spaced[own]) * width, rows[own, 0] * width
            for column in range(0, width, LANES):
                entries = (
                    load_sum(ngram_vectors, starting, column)
                    if column < half
                    else load_sum(ngram_vectors, ending, column - half)
                )
                alone = multiply_add(
                    load(unit_vectors, first + column), splat(unit_scale), load(shape_vectors, shape + column)
                )
                store(work, at + column, multiply_add(entries, splat(ngram_scale), alone))
        _run_blocks(size, width, stack, scale, scratch, states[start * width :])
        # Seven rows are left free, so that every unit can look back as far as its longest span.
        free = (MAX_SPAN_LENGTH - 1) * LANES
        _set_dense(states[start * width :], size, width, span_output, 0, LANES, work[free:], LANES)
        for at in range(0, free, LANES):
            store(work, at, splat(0.0))
        for row in range(size):
            at = free + row * LANES
            for extra in range(MAX_SPAN_LENGTH):
                as_first = work[np.uint64(at - extra * LANES + extra)]
                scores[np.uint64(start + row), extra] = (
                    as_first + work[np.uint64(at + MAX_SPAN_LENGTH + extra)]
                )
        start = end


@inlined
def _best_label(scores: Floats, at: int, columns: int, penalties: Floats, penalty: int) -> int:
    largest = splat(-np.inf)
    for column in range(0, columns, LANES):
        largest = maximum(largest, add(load(scores, at + column), load(penalties, penalty + column)))
    top, label = splat(largest_lane(largest)), 0
    for column in range(columns - LANES, -1, -LANES):
        lane = first_equal_lane(add(load(scores, at + column), load(penalties, penalty + column)), top)
        label = column + lane if lane < LANES else label
    return label


@kernel
def label_words(
    rows: Ints,
    kinds: NDArray[np.uint8],
    bounds: Ints,
    links: Links,
    states: Narrow,
    model: tuple[Width, float, Bytes, float, Width, Floats, Dense, Stack, Dense, Floats, Stack, Dense],
    scratch: Scratch,
    label_scores: Floats,
    labels: Ints,
    entity_scores: Floats,
) -> None:
    """Fills `labels` [n_words], and `entity_scores` unless it is empty. `links` are those of the words."""
    vectors, scale, ngram_vectors, ngram_scale, edge_vectors, length_vectors, word_input = model[:7]
    stack, label_output, penalties, entity_stack, entity_output = model[7:]
    work, narrow, places, _ = scratch
    count, width = len(labels), LANES * len(vectors)
    half, edge = width // 2, LANES * len(edge_vectors)  # a word takes this much of each of its end units
    depth = (2 * edge + half * (edge == width) + GROUP - 1) // GROUP * GROUP
    columns, entity_columns = len(label_output[1]) // 2, len(entity_output[1]) // 2
    start: Any = np.int64(0)
    while start < count:
        size = _lay_out(links, start, width, scratch)
        end = start + size
        for word in range(start, end):
            first, last = bounds[np.uint64(word)], bounds[np.uint64(word + 1)] - 1
            extra, at, place = last - first, (word - start) * depth, places[np.uint64(word - start)]
            for column in range(0, width, LANES):
                store(work, place + column, load(length_vectors, min(extra, N_LENGTHS - 1) * width + column))
            for column in range(0, edge, LANES):
                copy_lanes(states, first * width + column, narrow, at + column)
                copy_lanes(states, (last + 1) * width - edge + column, narrow, at + edge + column)
            if edge == width:
                is_entry = (extra > 0) & (extra < ORDERS)
                entry = rows[np.uint64(last), np.uint64(min(extra, ORDERS - 1))] * is_entry * half
                for column in range(0, half, LANES):
                    own = multiply(load(ngram_vectors, entry + column), splat(ngram_scale * scale))
                    store(narrow, at + 2 * width + column, own)
        _add_dense(narrow, size, depth, word_input, 0, width, work, places)
        for stage in range(2 if len(entity_scores) else 1):  # a loop, so that its body is compiled once
            _run_blocks(size, width, entity_stack if stage else stack, scale, scratch, narrow)
            layer, out = (
                (entity_output, entity_scores[start * entity_columns :])
                if stage
                else (label_output, label_scores)
            )
            _set_dense(narrow, size, width, layer, 0, len(layer[1]) // 2, out, len(layer[1]) // 2)
        for word in range(start, end):
            first, last = bounds[np.uint64(word)], bounds[np.uint64(word + 1)] - 1
            is_han = (kinds[np.uint64(first)] == HAN) | (kinds[np.uint64(last)] == HAN)
            at = (word - start) * columns
            labels[np.uint64(word)] = _best_label(label_scores, at, columns, penalties, is_han * columns)
        start = end
