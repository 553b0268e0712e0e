"""The integer products: exact at their limits, and in each processor's own instructions."""

import numpy as np
import pytest
from llvmlite import binding, ir

from spantag_core.jit import kernel
from spantag_core.models.fast.quantisation import quantise_weights
from spantag_core.products import TILE_ROWS, Products, build_tile, pack_weights, set_tile
from spantag_core.simd import LANES, load, splat, store, target_features, write


@kernel
def multiply(inputs, narrow, depth, weights, out):
    for at in range(0, len(inputs), LANES):
        store(narrow, at, load(inputs, at))
    set_tile(narrow, 0, depth, weights, 0, splat(1.0), splat(0.0), out, 0, LANES)


@pytest.mark.parametrize("seed", range(6))
def test_eight_bit_products_are_exact_for_the_worst_inputs(seed):
    random, depth = np.random.default_rng(seed), 96
    real = random.normal(seed % 3, 1 / (1 + seed), (LANES, depth)) * (
        random.random((LANES, depth)) < 1 / (1 + seed // 3 * 9)
    )
    weights = quantise_weights(real.astype(np.float32), 8)[0].astype(np.int8)
    inputs = 1000 * np.sign(np.concatenate([weights[:3], -weights[:3], random.normal(size=(2, depth))]))
    out = np.empty((TILE_ROWS, LANES), np.float32)
    multiply(
        inputs.astype(np.float32).ravel(),
        np.empty(inputs.size, np.uint8),
        depth,
        pack_weights(weights),
        out.ravel(),
    )
    assert np.array_equal(out, inputs.clip(-128, 127) @ weights.T)


@pytest.mark.parametrize(
    ("triple", "processor", "features", "instruction"),
    [
        ("aarch64-linux-gnu", "neoverse-n1", "+neon,+lse", "sdot"),  # as LLVM describes Graviton 2 or Altra
        ("aarch64-linux-gnu", "cortex-a72", "+neon", "smull"),
        ("x86_64-linux-gnu", "", "+avx2,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "", "+avx2,+avxvnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "", "+avx2,+avx512bw", "vpmaddubsw"),
        ("x86_64-linux-gnu", "", "+avx2", "vpmaddubsw"),
    ],
)
def test_a_tile_compiles_to_the_processors_own_products(triple, processor, features, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    pointer, index = ir.IntType(32).as_pointer(), ir.IntType(64)
    function = ir.Function(
        ir.Module(), ir.FunctionType(ir.VoidType(), [pointer, index, pointer, pointer]), "tile"
    )
    builder, (inputs, depth, weights, out) = ir.IRBuilder(function.append_basic_block()), function.args

    def finish(row, column, sums):
        write(builder, builder.gep(out, [index(row * LANES + column)]), sums)

    build_tile(
        Products(builder, target_features(triple, processor, features), 1), inputs, depth, weights, finish
    )
    builder.ret_void()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(function.module)))
