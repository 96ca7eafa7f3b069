"""Operations on tables of shape (n_words, width), and their products with a block's matrix `X`.

Functions that take `start` and `stop` access only those words, so threads can share a table.
"""

import numpy as np

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import broadcast_scalar, load, maximum, reduce_sum, store
from topicmix.kernels.layout import SIMD_WIDTH, Block, Statistics, allocate_table


@kernel
def add_rows(
    start: int, stop: int, target: Array, rows: Array, source: Array, weight: float
) -> None:
    """Compute `target[rows] += weight * source`, only within `target[start:stop]`.

    `rows` must be ascending, with an index for each row of `source`.
    """
    for i in range(_search_sorted(rows, start), _search_sorted(rows, stop)):
        for k in range(0, target.shape[1], SIMD_WIDTH):
            store(target, rows[i], k, load(target, rows[i], k) + load(source, i, k) * weight)


@helper
def _search_sorted(rows: Array, row: int) -> int:
    """Compute `np.searchsorted(rows, row)`, whose Numba version takes a second to compile."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        if rows[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


def allocate_exact_table(n_rows: int, width: int) -> Array:
    """Allocate float64 zeros of shape (n_rows, width) for `add_rows_exactly`."""
    return np.zeros((n_rows, width))


@kernel
def add_rows_exactly(target: Array, rows: Array, source: Array, grid_step: float) -> None:
    """Compute `target[rows] += source` in float64, independently of the order of the calls.

    Values are rounded to multiples of `grid_step`, a power of two, which add exactly. No sum may
    exceed `2**53 * grid_step`.
    """
    for i in range(len(rows)):
        target_row, source_row = target[rows[i]], source[i]
        for k in range(len(source_row)):
            target_row[k] += np.rint(source_row[k] * (1 / grid_step)) * grid_step


@kernel
def add_exact_table(target: Array, source: Array, weight: float) -> None:
    """Compute `target += weight * source`, for a float64 `source` from `add_rows_exactly`."""
    for i in range(len(target)):
        for k in range(target.shape[1]):
            target[i, k] += weight * source[i, k]


def compute_column_norms(table: Array) -> Array:
    """Compute the Euclidean norm of each column, as shape (width,)."""
    return np.sqrt(np.einsum("wt,wt->t", table, table))


def clip_counts(start: int, stop: int, counts: Array) -> Array:
    """Clip `counts[start:stop]` at zero in place, and return its column sums, of shape (width,).

    Momentum can make counts negative.
    """
    column_sums = allocate_table(1, counts.shape[1])
    _clip_and_sum(start, stop, counts, column_sums)
    return column_sums[0].astype(float)


@kernel
def _clip_and_sum(start: int, stop: int, counts: Array, column_sums: Array) -> None:
    for word in range(start, stop):
        for k in range(0, counts.shape[1], SIMD_WIDTH):
            # Without the addition, LLVM would choose a masked store, which is slow on AMD's AVX2.
            count = maximum(load(counts, word, k) + 0, 0)
            store(counts, word, k, count)
            store(column_sums, 0, k, load(column_sums, 0, k) + count)


def multiply_dense(left: Array, right: Array) -> Array:
    """Compute `left @ right`, with the same result for any number of threads."""
    with limit_blas_threads():
        return left @ right


def multiply_block(block: Block, table: Array) -> Array:
    """Compute `X @ table`, of shape (n_docs, width). `table` has a row for each corpus word."""
    if block.values.ndim == 2:
        return multiply_dense(block.values, table)
    out = allocate_table(len(block.indptr) - 1, table.shape[1])
    _multiply_sparse(block, table, out)
    return out


@kernel
def _multiply_sparse(block: Block, table: Array, out: Array) -> None:
    """Write `X @ table` to `out`, for a sparse block."""
    width = table.shape[1]
    unrolled_width = (width + SIMD_WIDTH) // (4 * SIMD_WIDTH) * (4 * SIMD_WIDTH)
    for doc in range(len(block.indptr) - 1):
        start, stop = block.indptr[doc], block.indptr[doc + 1]
        indices, values = block.indices[start:stop], block.values[start:stop]
        # Read up to four cache lines of each row at a time, so that their fetches overlap.
        for k in range(0, unrolled_width, 4 * SIMD_WIDTH):
            a = b = c = d = broadcast_scalar(0)
            last_k = min(k + 3 * SIMD_WIDTH, width - SIMD_WIDTH)  # may repeat the third vector
            for i in range(len(indices)):
                word, value = block.words[indices[i]], values[i]
                a += load(table, word, k) * value
                b += load(table, word, k + SIMD_WIDTH) * value
                c += load(table, word, k + 2 * SIMD_WIDTH) * value
                d += load(table, word, last_k) * value
            store(out, doc, k, a)
            store(out, doc, k + SIMD_WIDTH, b)
            store(out, doc, k + 2 * SIMD_WIDTH, c)
            store(out, doc, last_k, d)
        for k in range(unrolled_width, width, SIMD_WIDTH):
            # Four rotating accumulators hide the latency of the additions.
            a = b = c = d = broadcast_scalar(0)
            for i in range(len(indices)):
                a, b, c, d = b, c, d, a + load(table, block.words[indices[i]], k) * values[i]
            store(out, doc, k, (a + b) + (c + d))


def multiply_transposed(block: Block, weights: Array) -> Array:
    """Compute `X.T @ weights`, of shape (n_block_words, width). `weights` is (n_docs, width)."""
    if block.values.ndim == 2:
        return multiply_dense(block.values.T, weights)
    out = allocate_table(len(block.words), weights.shape[1])
    _multiply_sparse_transposed(block, weights, out)
    return out


@kernel
def _multiply_sparse_transposed(block: Block, weights: Array, out: Array) -> None:
    """Add `X.T @ weights` to `out`, for a sparse block."""
    for doc in range(len(block.indptr) - 1):
        start, stop = block.indptr[doc], block.indptr[doc + 1]
        indices, values = block.indices[start:stop], block.values[start:stop]
        for k in range(0, out.shape[1], SIMD_WIDTH):
            weight = load(weights, doc, k)
            if reduce_sum(weight * weight) == 0:  # the usual case after a hard assignment
                continue
            for i in range(len(indices)):
                store(out, indices[i], k, load(out, indices[i], k) + weight * values[i])


def multiply_gram(block: Block, table: Array) -> Statistics:
    """Compute `X.T @ X @ table` without forming `X.T @ X`. The statistics have no sums."""
    product = multiply_transposed(block, multiply_block(block, table))
    return Statistics(block.words, product, np.zeros(0))
