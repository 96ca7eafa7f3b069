"""Validation and partitioning of an estimator's input, with equal results for dense and sparse."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.dispatch import from_dask_collection, is_dask_collection
from topicmix.execution.executor import DaskCollection, Executor
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.cpu.csr import is_valid_csr, normalize_csr_rows
from topicmix.kernels.matrices import check_sparse_indices, count_row_entries, normalize, to_sparse

MatrixInput: TypeAlias = ArrayLike | sp.spmatrix | sp.sparray | DaskCollection | Partitioned[Matrix]
"""A row for each document, in any of the forms that an estimator takes."""

_MAX_COUNT = 2**24  # float32 represents every integer up to this.
_MIN_COUNT = 1e-12  # Products of smaller counts with probabilities would underflow.
# Large enough to amortize a task's overhead, and small enough for several to fit in memory.
_MIN_PARTITION_ENTRIES, _MAX_PARTITION_ENTRIES = 100_000, 2_000_000
_TARGET_PARTITION_COUNT = 16  # exceeded only to stay within `_MAX_PARTITION_ENTRIES`
_MAX_TABLE_CELLS = 2**29  # topics x features. A fit holds several float32 tables of this size.


def partition_input(
    X: MatrixInput, n_topics: int, executor: Executor, validate: Callable[[Matrix, bool], Matrix]
) -> Partitioned[Matrix]:
    """Check the type and shape of `X`, and partition it on `executor`. Values are checked later.

    `validate(matrix, check_width_only)` returns the matrix to use.
    """
    get_costs = partial(estimate_row_costs, n_topics=n_topics)
    if isinstance(X, Partitioned):
        rows = X
    elif is_dask_collection(X):
        rows = from_dask_collection(X, executor, _validate_chunk)
        rows = rows.repartition_by_cost(get_costs, choose_partition_count)
    else:
        check_sparse_indices(X)
        rows = Partitioned.from_value(_to_partition(validate(X, False)), executor)
        return rows.repartition_by_cost(get_costs, choose_partition_count).move_to(executor)
    validate(rows.take_empty(), True)
    return rows


def _validate_chunk(chunk: object) -> Matrix:
    from sklearn.utils import check_array  # slow to import

    check_sparse_indices(chunk)
    matrix = check_array(chunk, accept_sparse="csr", ensure_min_samples=0, input_name="X")
    return _to_partition(matrix)


def _to_partition(matrix: Matrix) -> Matrix:
    return sp.csr_matrix(matrix) if sp.issparse(matrix) else matrix


def estimate_row_costs(matrix: Matrix, n_topics: int) -> Array:
    """Estimate each row's memory and time cost, in entries, including its topic proportions."""
    return count_row_entries(matrix).astype(np.int64) + (1 + n_topics // 2)


def choose_partition_count(total_cost: int) -> int:
    """Choose a partition count from the sum of the row costs, independently of the thread count."""
    max_useful_count = max(total_cost // _MIN_PARTITION_ENTRIES, 1)
    power_of_two: int = 2 ** (max_useful_count.bit_length() - 1)  # balances the threads' load
    return max(min(power_of_two, _TARGET_PARTITION_COUNT), 1 + total_cost // _MAX_PARTITION_ENTRIES)


def is_small_csr(X: object, n_features: int) -> bool:
    """Return whether `X` is a real CSR matrix so small that scikit-learn's checks dominate."""
    if not isinstance(X, sp.csr_matrix | sp.csr_array) or X.dtype.kind not in "iuf" or X.ndim != 2:
        return False
    is_small = 0 < X.shape[0] <= 100 and len(X.data) < _MIN_PARTITION_ENTRIES
    return is_small and X.shape[1] == n_features


def has_clean_counts(matrix: Matrix, word_counts: Array) -> bool:
    """Return whether `matrix` is sparse, has only known words and needs no `clean_counts`.

    This is much faster than cleaning it. A word is known if its `word_counts` item is positive.
    """
    if not sp.issparse(matrix) or len(matrix.indptr) != matrix.shape[0] + 1:
        return False
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    values = matrix.data.astype(float)
    return is_valid_csr(indptr, indices, values, word_counts, _MIN_COUNT, float(_MAX_COUNT))


def clean_counts(matrix: Matrix) -> sp.csr_matrix:
    """Return a canonical float32 CSR copy. Raise `ValueError` for negative, huge or NaN counts."""
    counts = _to_canonical_csr(matrix)
    if (minimum := counts.data.min(initial=0)) < 0:  # scikit-learn's checks match the first words.
        raise InputError(f"Negative values in data: counts must be at least 0, got {minimum:g}.")
    if (maximum := counts.data.max(initial=0)) > _MAX_COUNT:
        raise InputError(f"A word count of {maximum:,.0f} exceeds the limit of {_MAX_COUNT:,}.")
    counts.data[counts.data < _MIN_COUNT] = 0
    counts.eliminate_zeros()
    counts.data = counts.data.astype(np.float32)
    return counts


def to_unit_vectors(matrix: Matrix) -> Matrix:
    """Check for finite values, and return a float32 copy with unit rows. Zero rows stay zero."""
    if sp.issparse(matrix):
        vectors = _to_canonical_csr(matrix)
        vectors.data = normalize_csr_rows(vectors.indptr.astype(np.int64), vectors.data)
        vectors.eliminate_zeros()
        return vectors
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    values = np.require(matrix, dtype, ["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"])
    _check_finite(values)
    indptr = np.arange(len(values) + 1) * values.shape[1]
    return normalize_csr_rows(indptr, values.ravel()).reshape(values.shape)


def _to_canonical_csr(matrix: Matrix) -> sp.csr_matrix:
    """Return a finite float64 copy with sorted indices, and without duplicates or stored zeros."""
    matrix = sp.csr_matrix(to_sparse(matrix), dtype=float, copy=True)
    matrix.sum_duplicates()
    _check_finite(matrix.data)
    matrix.eliminate_zeros()
    return matrix


def _check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        from sklearn.utils import assert_all_finite  # slow to import, and only for its message

        assert_all_finite(values, input_name="X")


def check_table_size(n_topics: int, n_features: int) -> None:
    """Raise `InputError` if `n_topics * n_features` exceeds the limit on a table's size."""
    if int(n_topics) * int(n_features) > _MAX_TABLE_CELLS:
        raise InputError(
            f"{n_topics:,} topics x {n_features:,} features exceeds the limit of "
            f"{_MAX_TABLE_CELLS:,}. Use fewer topics or a smaller vocabulary."
        )


def prepare_seeds(
    seeds: Array, n_topics: int, n_features: int, columns: Array, has_vectors: bool
) -> Array:
    """Validate (n_seeds, n_features) seeds, and return them with shape (len(columns), n_seeds).

    Each is normalized: to a unit vector if `has_vectors`, and otherwise to probabilities.
    """
    if len(seeds) > n_topics or seeds.shape[1] != n_features:
        expected = f"(at most {n_topics}, {n_features})"
        raise InputError(f"seeds must have shape {expected}, got {seeds.shape}.")
    rows = seeds[:, columns] if has_vectors else np.maximum(seeds[:, columns], 0)
    if not (is_nonempty := rows.any(1)).all():
        raise InputError(f"seeds[{is_nonempty.argmin()}] is empty or has only words absent from X.")
    return normalize(rows, "l2" if has_vectors else "l1").T.astype(np.float32)
