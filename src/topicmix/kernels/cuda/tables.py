"""Table operations and block products, as in `cpu/tables.py`.

Sparse products have a Triton kernel because PyTorch's are nondeterministic.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from topicmix.arrays import Array
from topicmix.kernels.cuda.device import (
    DeviceMatrix,
    allocate_table,
    allocate_zeros,
    choose_launch_config,
    copy_to_host,
    launch_kernel,
    load_documents,
    load_entries,
    load_rows,
    to_device_block,
)
from topicmix.kernels.layout import Block, Statistics

# A dense product is computed in chunks, which limits each float64 copy to about 128 MB.
_MAX_FLOAT64_ELEMENTS, _INNER_CHUNK_SIZE = 2**24, 4096
_MAX_COLUMNS_PER_PROGRAM = 128  # Columns are independent, so wider tables use more programs.


def add_rows(
    start: int, stop: int, target: Tensor, rows: Tensor, source: Tensor, weight: float
) -> None:
    """Compute `target[rows] += weight * source`. No row repeats, so it is deterministic.

    `start` and `stop` are ignored: one GPU task covers all the words.
    """
    target.index_add_(0, rows, source, alpha=weight)


def allocate_exact_table(n_rows: int, width: int) -> Tensor:
    """Allocate float64 zeros of shape (n_rows, width) for `add_rows_exactly`."""
    return allocate_zeros(n_rows, width, dtype=torch.float64)


def add_rows_exactly(target: Tensor, rows: Tensor, source: Tensor, grid_step: float) -> None:
    """Compute `target[rows] += source`, quantized as in `cpu.add_rows_exactly`."""
    target.index_add_(0, rows, (source / grid_step).round_().double(), alpha=grid_step)


def add_exact_table(target: Tensor, source: Tensor, weight: float) -> None:
    """Compute `target += weight * source`, for a float64 `source` from `add_rows_exactly`."""
    target.add_(source, alpha=weight)


def compute_column_norms(table: Tensor) -> Array:
    """Compute the Euclidean norm of each column, as a NumPy array of shape (width,)."""
    return copy_to_host(torch.linalg.vector_norm(table, dim=0))


def clip_counts(start: int, stop: int, counts: Tensor) -> Array:
    """Clip `counts[start:stop]` at zero in place, and return its column sums as a NumPy array."""
    return copy_to_host(counts[start:stop].clamp_(min=0).sum(0)).astype(float)


def multiply_dense(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two float32 matrices with float64 accumulation, and return float32.

    A float32 product could run in TF32, which keeps only ten bits, if the application enables it.
    Its summation order would also depend on the row count.
    """
    product = allocate_zeros(len(left), right.shape[1])
    n_rows = max(1, _MAX_FLOAT64_ELEMENTS // max(_INNER_CHUNK_SIZE, right.shape[1]))
    for start in range(0, len(left), n_rows):
        rows = left[start : start + n_rows]
        factors = zip(rows.split(_INNER_CHUNK_SIZE, 1), right.split(_INNER_CHUNK_SIZE), strict=True)
        product[start : start + n_rows] = sum(a.double() @ b.double() for a, b in factors)
    return product


def multiply_block(matrix: DeviceMatrix, table: Tensor) -> Tensor:
    """Compute `matrix @ table`, of shape (n_docs, width). `table` has a row per corpus word."""
    if matrix.values.ndim == 2:
        return multiply_dense(matrix.values, table)
    width = table.shape[1]
    out = allocate_table(len(matrix), width)
    config = choose_launch_config(min(width, _MAX_COLUMNS_PER_PROGRAM), len(matrix))
    grid = triton.cdiv(len(matrix), config["DOCS"]), triton.cdiv(width, config["TOPICS"])
    launch_kernel(_multiply_sparse, grid, *matrix.kernel_arguments, table, width, out, **config)
    return out


@triton.jit(do_not_specialize=["n_docs"])
def _multiply_sparse(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    table: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Write `X @ table` to `out`. The grid's axes are the documents and the columns."""
    k, lane = tl.program_id(1) * TOPICS + tl.arange(0, TOPICS), tl.arange(0, TILE)[None, :]
    start = tl.program_id(0) * DOCS
    doc, first_entry, n_entries, is_valid = load_documents(order, n_docs, indptr, start, DOCS)
    sums = tl.zeros((DOCS, TILE, TOPICS), tl.float32)
    for offset in range(0, tl.max(n_entries), TILE):
        mask = offset + lane < n_entries[:, None]
        entry = first_entry[:, None] + offset + lane
        _block_word, word, value = load_entries(entry, mask, indices, values, words)
        sums += load_rows(table, word, mask, width, k) * value[:, :, None]
    pointers = out + doc[:, None] * width + k[None, :]
    tl.store(pointers, tl.sum(sums, 1), is_valid[:, None] & (k < width)[None, :])


def multiply_transposed(matrix: DeviceMatrix, weights: Tensor) -> Tensor:
    """Compute `matrix.T @ weights`, of shape (n_block_words, width)."""
    if matrix.values.ndim == 2:
        return multiply_dense(matrix.values.T, weights)
    return multiply_block(matrix.transposed, weights)


def multiply_gram(block: Block, table: Tensor) -> Statistics:
    """Compute `X.T @ X @ table` for the block's matrix `X`. The statistics have no sums."""
    matrix = to_device_block(block).matrix
    product = multiply_transposed(matrix, multiply_block(matrix, table))
    return Statistics(matrix.words, product, np.zeros(0))
