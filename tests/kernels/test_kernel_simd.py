"""The SIMD functions and the Dirichlet terms against NumPy and SciPy, and the tile width."""

import numba
import numpy as np
import pytest
from scipy.special import digamma, gammaln, polygamma

from topicmix.kernels.cpu.sam import compute_dirichlet_terms
from topicmix.kernels.cpu.simd import (
    argmin,
    choose_tile_width,
    exp,
    load,
    load_four,
    log,
    maximum,
    minimum,
    reduce_min,
    reduce_sum,
    select_less,
    sqrt,
    store,
    store_four,
    sum_columns,
    sum_rows,
)
from topicmix.kernels.layout import SIMD_WIDTH, allocate_table, to_table


@numba.njit
def apply_functions(inputs, out):
    for k in range(0, inputs.shape[1], SIMD_WIDTH):
        x = load(inputs, 0, k)
        store(out, 0, k, log(x))
        store(out, 1, k, exp(load(inputs, 1, k)))
        store(out, 2, k, sqrt(x))
        store(out, 3, k, select_less(x, 1, maximum(x, 0.01), minimum(x, 100)))
        for row, term in enumerate(compute_dirichlet_terms(x)):
            store(out, 4 + row, k, term)


@numba.njit
def broadcast_and_reduce(table, out):
    rows = (load(table, (3, 0, 4, 1), 0) - load(table, 2, 0)) * load_four(table, 2, 5) / 2
    store(out, (0, 1, 2, 3), 0, rows)
    store(out, 4, 0, sum_columns(rows))
    store_four(out, 5, 0, sum_rows(rows))
    return reduce_sum(rows), reduce_min(rows), argmin(table, 2)


def test_functions_are_accurate_over_their_whole_range():
    inputs = to_table([np.geomspace(1e-6, 1e7, 1600), np.linspace(-87, 87, 1600)])
    apply_functions(inputs, actual := allocate_table(7, 1600))
    x, exponents = inputs.astype(float)
    assert actual[0] == pytest.approx(np.log(x), rel=3e-7)
    assert actual[1] == pytest.approx(np.exp(exponents), rel=1e-5, abs=0)
    assert actual[2] == pytest.approx(np.sqrt(x), rel=2e-7)
    assert actual[3] == pytest.approx(np.clip(x, 0.01, 100))
    assert actual[4] == pytest.approx(x * digamma(x) - gammaln(x) - x, abs=2e-5)
    assert actual[5] == pytest.approx(digamma(x), rel=1e-5, abs=1e-5)
    assert actual[6] == pytest.approx(x**2 * polygamma(1, x), rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_rows_and_columns_broadcast_and_reduce_as_in_numpy(seed):
    table = to_table(np.random.default_rng(seed).integers(-9, 9, (5, 3 * SIMD_WIDTH)))
    total, min_value, min_index = broadcast_and_reduce(table, out := allocate_table(6, SIMD_WIDTH))
    rows = (table[[3, 0, 4, 1], :SIMD_WIDTH] - table[2, :SIMD_WIDTH]) * table[2, 5:9, None] / 2
    assert (out[:4] == rows).all()
    assert (out[4] == rows.sum(0)).all()
    assert (out[5, :4] == rows.sum(1)).all()
    assert (total, min_value, min_index) == (rows.sum(), rows.min(), table[2].argmin())


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f", 16),
        ("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f", 8),
        ("x86_64-pc-windows-msvc", "+avx2,+fma", 8),
        ("x86_64-unknown-linux-gnu", "", 4),
        ("arm64-apple-darwin", "", 8),
    ],
)
def test_tile_width_depends_on_the_vector_registers(triple, features, expected):
    assert choose_tile_width(triple, features) == expected
