"""Assignment of a matrix's rows to folds, and their conversion to the blocks that kernels take."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.kernels.layout import Block
from topicmix.kernels.matrices import count_row_entries, find_used_columns, to_dense, to_sparse

N_FOLDS = 3
"""The number of interleaved document sets in a sweep. LDA keeps a table for each."""

_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)  # the usual multiplier of a Fibonacci hash
_HASH_SHIFT = np.uint64(40)  # Only the high bits of the product are well mixed.
_MAX_SORT_KEY = 255  # uint8 keys sort in linear time, and sorting longer rows gains no speed.
_NO_INDICES = np.zeros(0, np.uint32)


def assign_folds(rows: Array) -> Array:
    """Return the fold of each row index. Every `N_FOLDS` consecutive rows go to different folds.

    A hash rotates each group, so that a periodic input order cannot put a whole topic in one fold.
    """
    group = (rows // N_FOLDS).astype(np.uint64)
    rotation = (group * group * _GOLDEN_RATIO_BITS) >> _HASH_SHIFT
    return (rows + rotation.astype(np.int64)) % N_FOLDS


def make_block(matrix: Matrix, rows: Array) -> Block:
    """Copy `rows` into a block over only the words that they use. It is dense if `matrix` is."""
    selected = matrix[rows]
    if not sp.issparse(selected):
        words = np.arange(selected.shape[1], dtype=np.uint32)
        indptr = np.arange(len(rows) + 1) * len(words)
        return Block(words, indptr, _NO_INDICES, np.ascontiguousarray(selected, np.float32))
    words, indices = find_used_columns(selected.indices, matrix.shape[1])
    return Block(words, selected.indptr.astype(np.int64), indices, selected.data.astype(np.float32))


def make_sorted_block(matrix: Matrix, rows: Array) -> Block:
    """Make a block sorted by ascending document length, which improves branch prediction."""
    lengths = np.minimum(count_row_entries(matrix)[rows], _MAX_SORT_KEY).astype(np.uint8)
    return make_block(matrix, rows[np.argsort(lengths, kind="stable")])


def make_full_block(matrix: Matrix, word_ids: Array | None = None) -> Block:
    """Make a block of all rows over the full vocabulary, for kernels with no per-word output.

    `word_ids` is `arange(n_words)` as uint32, which a caller can cache between calls.
    """
    if word_ids is None:
        word_ids = np.arange(matrix.shape[1], dtype=np.uint32)
    # Rows are always sparse, because a dense product's rounding of one row depends on the others.
    if isinstance(matrix, np.ndarray) and matrix.all():  # much faster than SciPy's conversion
        indptr, indices = np.arange(len(matrix) + 1) * len(word_ids), np.tile(word_ids, len(matrix))
        return Block(word_ids, indptr, indices, matrix.astype(np.float32).ravel())
    matrix = to_sparse(matrix)
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    return Block(word_ids, indptr, indices, matrix.data.astype(np.float32))


def convert_block_to_csr(block: Block, n_words: int) -> sp.csr_matrix:
    """Convert a host block to a CSR matrix with `n_words` columns, in the block's row order."""
    if block.values.ndim == 2:
        return to_sparse(block.values)
    arrays = block.values, block.words[block.indices], block.indptr
    return sp.csr_matrix(arrays, (len(block.indptr) - 1, n_words))


def make_fold_blocks(
    partition: Matrix, rows: range, is_dense: bool, upload_block: Callable[[Block], Block]
) -> list[Block]:
    """Split a partition into one block per fold. `rows` has its row indices in the corpus."""
    matrix = to_dense(partition) if is_dense else to_sparse(partition)
    folds = assign_folds(np.arange(rows.start, rows.stop))
    groups = [np.flatnonzero(folds == fold) for fold in range(N_FOLDS)]
    return [upload_block(make_sorted_block(matrix, group)) for group in groups]


def split_rows_evenly(lengths: Array, rows: Array, min_entries: int) -> list[Array]:
    """Split `rows` into consecutive groups of one to two times `min_entries` entries, if possible.

    `lengths` has every corpus row's entry count. The group count is a power of two, for balance.
    """
    ends = np.cumsum(lengths[rows] + 1)
    n_entries = ends[-1] if len(rows) else 0
    n_blocks = 2 ** int(np.log2(max(n_entries / min_entries, 1)))
    return np.split(rows, np.searchsorted(ends, np.arange(1, n_blocks) * (n_entries / n_blocks)))
