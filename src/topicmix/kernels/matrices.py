"""NumPy and SciPy operations on a CSR or dense document matrix, without importing Numba."""

from copy import copy as shallow_copy

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError


def check_sparse_indices(matrix: Matrix) -> None:
    """Raise `InputError` if a sparse matrix has an out-of-bounds index. Other objects pass.

    SciPy's conversions and the kernels do not check bounds, and would crash the process.
    """
    if not sp.issparse(matrix):
        return
    try:
        if matrix.format == "coo":
            sp.coo_array((matrix.data, matrix.coords), matrix.shape)  # validates the indices
        elif hasattr(matrix, "check_format"):
            shallow_copy(matrix).check_format()  # A copy, because this trims the arrays in place.
    except ValueError as error:
        raise InputError(
            f"Invalid {matrix.format} matrix of shape {matrix.shape}: {error}."
        ) from None


def compute_idf(n_documents: int, document_frequencies: Array) -> Array:
    """Compute each word's inverse document frequency, smoothed as in scikit-learn (minimum 1).

    `n_documents` counts only the nonempty documents.
    """
    return 1 + np.log((1 + n_documents) / (1 + document_frequencies))


def compute_tfidf(counts: sp.csr_matrix, idf: Array) -> sp.csr_matrix:
    """Compute `log(1 + count) * idf`, without normalizing the rows.

    The logarithm prevents one repetitive document from forming a topic.
    """
    weights = np.log1p(counts.data) * idf[counts.indices]
    return sp.csr_matrix((weights, counts.indices, counts.indptr), counts.shape)


def count_row_entries(matrix: Matrix) -> Array:
    """Count the stored values of each row. A dense row stores all of its columns."""
    if sp.issparse(matrix):
        return np.diff(matrix.indptr)
    return np.full(len(matrix), matrix.shape[1])


def get_nonempty_mask(matrix: Matrix) -> Array:
    """Return a mask of the rows with a nonzero value. A sparse matrix must not store zeros."""
    return np.diff(matrix.indptr) > 0 if sp.issparse(matrix) else matrix.any(1)


def sum_csr_rows(data: Array, indptr: Array) -> Array:
    """Sum each row of a CSR matrix as float64, with much less overhead than SciPy for one row."""
    n_rows = len(indptr) - 1
    if data.dtype.kind in "iu" and n_rows > 1:  # Integer sums are exact in any order.
        sums, has_entries = np.zeros(n_rows), indptr[1:] > indptr[:-1]
        sums[has_entries] = np.add.reduceat(data, indptr[:-1][has_entries], dtype=np.int64)
        return sums
    rows = np.arange(n_rows).repeat(indptr[1:] - indptr[:-1])
    return np.bincount(rows, data, n_rows).astype(float, copy=False)


def to_dense(matrix: Matrix) -> Array:
    """Convert a sparse matrix to an array. An array is returned without a copy."""
    return matrix.toarray() if sp.issparse(matrix) else matrix


def to_sparse(matrix: Matrix) -> sp.csr_matrix:
    """Convert an array to a CSR matrix of floats. A sparse matrix is returned without a copy."""
    if sp.issparse(matrix):
        return matrix
    # `sp.csr_matrix(matrix)` would allocate several times as much memory.
    n_rows, n_columns = matrix.shape
    # SciPy's sparse matrices support neither float16 nor non-native byte order.
    values = matrix.astype(np.result_type(matrix.dtype.type, np.float32), order="C").ravel()
    indices = np.tile(np.arange(n_columns, dtype=np.int32), n_rows)
    indptr = np.arange(n_rows + 1) * n_columns
    sparse = sp.csr_matrix((values, indices, indptr), matrix.shape)
    sparse.eliminate_zeros()
    return sparse


def find_used_columns(indices: Array, n_columns: int) -> tuple[Array, Array]:
    """Return the sorted distinct columns (uint32) and each entry's index into them, in O(n)."""
    is_used = np.zeros(n_columns, bool)
    is_used[indices] = True
    columns = np.flatnonzero(is_used).astype(np.uint32)
    column_positions = np.empty(n_columns, np.uint32)
    column_positions[columns] = np.arange(len(columns))
    return columns, column_positions[indices]


def select_columns(matrix: sp.csr_matrix, columns: Array) -> sp.csr_matrix:
    """Return `matrix[:, columns]` without copying the values.

    `columns` must be sorted and include every nonempty column.
    """
    if len(columns) == matrix.shape[1]:
        return matrix
    column_positions = np.empty(matrix.shape[1], np.int32)
    column_positions[columns] = np.arange(len(columns))
    shape = matrix.shape[0], len(columns)
    return sp.csr_matrix((matrix.data, column_positions[matrix.indices], matrix.indptr), shape)


def drop_empty_rows(matrix: Matrix) -> Matrix:
    """Drop the empty rows. A sparse result shares its values with `matrix`."""
    is_nonempty = get_nonempty_mask(matrix)
    if is_nonempty.all():
        return matrix
    if not sp.issparse(matrix):
        return matrix[is_nonempty]
    indptr = np.r_[0, matrix.indptr[1:][is_nonempty]]
    return sp.csr_matrix((matrix.data, matrix.indices, indptr), (len(indptr) - 1, matrix.shape[1]))


def normalize(matrix: Matrix, norm: str = "l2", *, axis: int = 1, copy: bool = True) -> Matrix:
    """Scale each row (or column, with `axis=0`) to unit "l2" or "l1" norm. Zero rows are unchanged.

    Equivalent to scikit-learn's `normalize`, without its import time and validation. Floats keep
    their precision, and other types become float64.
    """
    matrix = matrix if sp.issparse(matrix) else np.asarray(matrix)
    if axis == 0:
        return normalize(matrix.T, norm, copy=copy).T
    dtype = matrix.dtype if matrix.dtype.kind == "f" else np.float64
    if sp.issparse(matrix):
        rows = matrix.tocsr(copy=copy)
        values = rows.data.astype(dtype, copy=False)
        norms = sum_csr_rows(np.abs(values) if norm == "l1" else np.square(values), rows.indptr)
        norms = norms if norm == "l1" else np.sqrt(norms)
        norms[norms == 0] = 1
        rows.data = np.divide(values, norms.repeat(np.diff(rows.indptr)), out=values)
        return rows
    rows = matrix.astype(dtype, copy=copy or not matrix.flags.writeable)
    norms = np.abs(rows).sum(1) if norm == "l1" else np.sqrt(np.einsum("ij,ij->i", rows, rows))
    norms[norms < 10 * np.finfo(dtype).eps] = 1  # These rows are zero up to rounding error.
    rows /= norms[:, None]
    return rows
