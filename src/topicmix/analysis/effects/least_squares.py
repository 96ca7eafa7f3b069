"""Weighted least squares for many outcomes at once, with small-sample robust standard errors.

The errors are Bell and McCaffrey's CR2, which is HC2 when each document is its own cluster. All
computation is in a `basis` Z: the weighted design matrix with orthonormalized columns. A cluster
then enters only through its Gram matrix Z'Z and its scores Z'e. A rotation of its rows [Z e] keeps
both, so it is reduced to at most one row per column of Z, and these are made orthogonal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from topicmix.analysis.statistics import FactorizedColumn, count_by_key
from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.execution.threads import limit_blas_threads

_RANK_TOLERANCE = 1e-9  # Smaller singular values of the column-normalized design count as zero.
_MIN_NULL_SPACE_LOADING = 1e-4  # A column with a larger loading on a null vector is collinear.
_MAX_LEVERAGE = 1 - 1e-8  # Such a document or cluster is fitted exactly, and leaves no residual.
# An estimate has no standard error if the residuals capture less than this of its variance.
_MIN_VARIANCE_FRACTION = 0.95
_MAX_CELLS_PER_BATCH = 2**23  # in the clusters' rows. Each further batch takes another pass.


class Estimates(NamedTuple):
    """Linear combinations of the coefficients, of shape (n_combinations, n_outcomes).

    The degrees of freedom `dof` have shape (n_combinations, 1). A standard error is NaN if the
    estimate depends on a single document or cluster.
    """

    values: Array
    std_errors: Array
    dof: Array


class _VarianceTerms(NamedTuple):
    """Sums over independent units, with the trace and norm of the variance's quadratic form."""

    variances: Array  # (n_combinations, n_outcomes)
    trace: Array  # (n_combinations,)
    squared_norm: Array  # (n_combinations,)


class _ClusterRows(NamedTuple):
    """Rows of the basis beside those of the residuals, and each row's cluster code."""

    codes: Array
    rows: Array


def compute_r_factor(design: Partitioned[Array]) -> Array:
    """Return R of the weighted design matrix's QR decomposition, one partition at a time."""
    width = design.take_empty().shape[1]
    r_factor = np.zeros((width, width))
    for partition_factor in design.map(_compute_qr_factor):
        r_factor = _compute_qr_factor(np.vstack([r_factor, partition_factor]))
    return r_factor


def find_collinear_columns(r_factor: Array) -> Array:
    """Return the mask of design columns whose coefficients are not identifiable."""
    norms = np.linalg.norm(r_factor, axis=0)
    with limit_blas_threads():
        _, singular_values, right_vectors = np.linalg.svd(r_factor / np.where(norms > 0, norms, 1))
    null_vectors = right_vectors[singular_values < _RANK_TOLERANCE]
    return (np.abs(null_vectors) > _MIN_NULL_SPACE_LOADING).any(0)


class LeastSquares:
    """A full-rank design matrix on which any outcomes can be regressed.

    The rows of `design` are scaled by the square roots of `weights`, and partitioned by
    `repartition_for_sums`. Without `clusters`, documents are independent.
    """

    def __init__(
        self,
        design: Partitioned[Array],
        r_factor: Array,
        weights: Partitioned[Array],
        clusters: FactorizedColumn | None,
    ) -> None:
        with limit_blas_threads():
            self._r_inverse = scipy.linalg.solve_triangular(r_factor, np.eye(len(r_factor)))
        self._basis = design.map(_multiply_matrices, self._r_inverse).persist()
        self._weights, self._clusters = weights, clusters

    def estimate(self, outcomes: Partitioned[Array], combinations: Array) -> Estimates:
        """Regress (n_documents, n_outcomes) `outcomes`, and combine the coefficients.

        `combinations` has shape (n_combinations, n_columns). The identity gives the coefficients,
        and a design row gives a prediction.
        """
        basis = self._basis
        outcomes = outcomes.align_with(basis).map(_apply_weights, self._weights)
        coefficients = sum(basis.map(np.transpose).map(_multiply_matrices, outcomes), np.zeros(()))
        residuals = basis.map(_compute_residuals, outcomes, coefficients)
        targets = _multiply_matrices(combinations, self._r_inverse).T

        if self._clusters is None:
            terms = sum_fields(basis.map(_compute_hc2_terms, residuals, targets))
        else:
            terms = _compute_cr2_terms(basis, residuals, self._clusters, targets)
        has_std_error = terms.trace > _MIN_VARIANCE_FRACTION * np.square(targets).sum(0)
        dof = terms.trace**2 / np.where(has_std_error, terms.squared_norm, np.nan)
        if self._clusters is None:
            # HC2's `squared_norm` omits cross terms, which cost about one degree of freedom.
            n_documents = self._weights.map(np.count_nonzero).reduce(sum)
            dof = np.clip(dof - 1, 1, max(n_documents - len(targets), 1))
        std_errors = np.where(has_std_error[:, None], np.sqrt(terms.variances), np.nan)
        return Estimates(_multiply_matrices(targets.T, coefficients), std_errors, dof[:, None])


def _compute_qr_factor(rows: Array) -> Array:
    with limit_blas_threads():
        return np.asarray(np.linalg.qr(rows, mode="r"))


def _multiply_matrices(left: Array, right: Array) -> Array:
    with limit_blas_threads():
        return left @ right


def _apply_weights(rows: Array, weights: Array) -> Array:
    return rows * np.sqrt(weights)[:, None]


def _compute_residuals(basis: Array, outcomes: Array, coefficients: Array) -> Array:
    return outcomes - _multiply_matrices(basis, coefficients)


def _compute_leverage_correction(leverage: Array) -> Array:
    """Return 1 / (1 - leverage), which corrects a residual's variance, or 0 at full leverage."""
    return 1 / np.where(leverage < _MAX_LEVERAGE, 1 - leverage, np.inf)


def _compute_hc2_terms(basis: Array, residuals: Array, targets: Array) -> _VarianceTerms:
    correction = _compute_leverage_correction(np.square(basis).sum(1))[:, None]
    influence = np.square(_multiply_matrices(basis, targets)) * (correction > 0)
    variances = _multiply_matrices((influence * correction).T, np.square(residuals))
    return _VarianceTerms(variances, influence.sum(0), np.square(influence).sum(0))


def _compute_cr2_terms(
    basis: Partitioned[Array],
    residuals: Partitioned[Array],
    clusters: FactorizedColumn,
    targets: Array,
) -> _VarianceTerms:
    (width, n_targets), n_outcomes = targets.shape, residuals.take_empty().shape[1]
    variances, trace = np.zeros((n_targets, n_outcomes)), np.zeros(n_targets)
    diagonal_squares, outer_sums = np.zeros(n_targets), np.zeros((n_targets, width, width))
    max_rows = max(_MAX_CELLS_PER_BATCH // max(width + n_outcomes, n_targets), width)
    row_counts = np.minimum(count_by_key(clusters.codes, len(clusters.keys)), width)
    starts = np.unique((row_counts.cumsum() - row_counts) // max_rows, return_index=True)[1]
    if len(starts) > 1:
        residuals = residuals.persist()
    for batch in map(range, starts, [*starts[1:], len(row_counts)]):
        parts: list[_ClusterRows] = []
        for part in basis.map(_select_clusters, residuals, clusters.codes, batch):
            parts.append(part)
            if sum(len(codes) for codes, _ in parts) > 3 * max_rows:
                parts = [_rotate_clusters(parts, width, _compress_rows)]
        parts = [_rotate_clusters(parts, width, _compress_rows)]
        codes, rows = _rotate_clusters(parts, width, _orthogonalize_rows)

        # The rows of a cluster are now orthogonal, so CR2's adjustment scales each by itself.
        leverage = np.square(rows[:, :width]).sum(1)
        scales = np.sqrt(_compute_leverage_correction(leverage))
        influences = _multiply_matrices(targets.T, rows[:, :width].T) * scales
        indptr = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
        indicator = sp.csr_matrix((np.ones(len(codes)), np.arange(len(codes)), indptr))
        for target, influence in enumerate(influences):
            weighted = sp.csr_matrix((influence, indicator.indices, indicator.indptr))
            projections, scores = np.hsplit(weighted @ rows, [width])
            variances[target] += np.square(scores).sum(0)

            # Satterthwaite's approximation needs the (n_clusters, n_clusters) matrix that has
            # `diagonal` on its diagonal, and minus the dot products of `projections` elsewhere.
            diagonal = indicator @ (influence**2 * (1 - leverage))
            projection_squares = indicator @ (influence**2 * leverage)
            trace[target] += diagonal.sum()
            diagonal_squares[target] += (diagonal**2 - projection_squares**2).sum()
            outer_sums[target] += _multiply_matrices(projections.T, projections)
    outer_squares = np.einsum("tij,tij->t", outer_sums, outer_sums)
    return _VarianceTerms(variances, trace, diagonal_squares + outer_squares)


def _select_clusters(basis: Array, residuals: Array, codes: Array, batch: range) -> _ClusterRows:
    """Return the compressed rows of a partition's clusters whose codes are in `batch`."""
    is_in_batch = (batch.start <= codes) & (codes < batch.stop)
    rows = np.hstack([basis[is_in_batch], residuals[is_in_batch]])
    return _rotate_clusters(
        [_ClusterRows(codes[is_in_batch], rows)], basis.shape[1], _compress_rows
    )


def _rotate_clusters(
    parts: list[_ClusterRows], width: int, rotate: Callable[[Array, int], Array]
) -> _ClusterRows:
    """Concatenate `parts`, and apply `rotate` to each stack of clusters of equal row count.

    A stack has shape (n_clusters, n_rows, n_columns). In the result, a cluster's rows are adjacent.
    """
    codes, rows = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(codes, kind="stable")
    unique_codes, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    new_codes, new_rows = [codes[:0]], [rows[:0]]
    with limit_blas_threads():
        for size in np.unique(sizes):
            stack = rotate(rows[order[starts[sizes == size, None] + np.arange(size)]], width)
            new_codes.append(unique_codes[sizes == size].repeat(stack.shape[1]))
            new_rows.append(stack.reshape(-1, rows.shape[1]))
    return _ClusterRows(np.concatenate(new_codes), np.concatenate(new_rows))


def _compress_rows(stack: Array, width: int) -> Array:
    """Reduce each cluster to at most `width` rows. The first `width` columns are the basis."""
    return stack if stack.shape[1] <= width else np.linalg.qr(stack[..., :width]).Q.mT @ stack


def _orthogonalize_rows(stack: Array, width: int) -> Array:
    """Make each cluster's rows orthogonal in the first `width` columns."""
    basis = stack[..., :width]
    return np.linalg.eigh(basis @ basis.mT).eigenvectors.mT @ stack
