"""Sums by key, confidence intervals, significance tests and projections onto the simplex.

Floating-point addition is not associative. To make sums independent of the input's partitions, rows
are repartitioned at fixed boundaries and the partial sums are added in order.
"""

from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
import scipy
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import check_number
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.threads import limit_blas_threads
from topicmix.io.values import count_values
from topicmix.kernels.cpu.metrics import sum_moments_by_key

Partition = TypeVar("Partition")

NO_KEY = -1  # the code of an excluded document

_MAX_CELLS_PER_PARTITION = 2**20  # keeps each temporary array to a few megabytes
_MIN_ROWS_PER_PARTITION = 2000
# `project_group_shares` needs many steps only for very narrow ranges and very unequal groups.
_MAX_NEWTON_STEPS, _MAX_STEP_HALVINGS = 200, 30
_EPSILON = 1e-12


class FactorizedColumn(NamedTuple):
    """A column as sorted distinct `keys`, and each document's index into them or `NO_KEY`."""

    keys: pl.Series
    codes: Partitioned[Array]


def repartition_for_sums(rows: Partitioned[Partition], width: int) -> Partitioned[Partition]:
    """Repartition at boundaries that depend only on the row count and the approximate `width`."""
    partition_size = max(_MAX_CELLS_PER_PARTITION // width, _MIN_ROWS_PER_PARTITION)
    return rows.repartition([*range(0, len(rows), partition_size), len(rows)])


def factorize_column(values: Partitioned[pl.Series]) -> FactorizedColumn:
    """Encode a column as integer codes. Nulls get `NO_KEY`, and the keys keep the column's name."""
    keys = count_values(values)["value"].drop_nulls().sort().alias(values.take_empty().name)
    return FactorizedColumn(keys, values.map(_encode_values, keys).persist())


def factorize_pairs(
    first: FactorizedColumn, second: FactorizedColumn
) -> tuple[Array, Array, Partitioned[Array]]:
    """Return each occurring pair's code in `first` and in `second`, and each document's pair code.

    A document's code is `NO_KEY` if either of its values is missing.
    """
    width = max(len(second.keys), 1)
    pairs = factorize_column(first.codes.map(_encode_pairs, second.codes, width))
    first_codes, second_codes = np.divmod(pairs.keys.to_numpy(), width)
    return first_codes, second_codes, pairs.codes


def build_indicator_matrix(codes: Array) -> tuple[Array, sp.csr_matrix]:
    """Return the sorted distinct codes except `NO_KEY`, and a matrix that sums each one's rows."""
    rows = np.flatnonzero(codes != NO_KEY)
    unique_codes, inverse = np.unique(codes[rows], return_inverse=True)
    shape = len(unique_codes), len(codes)
    return unique_codes, sp.csr_matrix((np.ones(len(rows)), (inverse, rows)), shape)


def sum_by_key(values: Partitioned[Array], codes: Partitioned[Array], n_keys: int) -> Array:
    """Sum the (n_documents, width) rows of each key, giving shape (n_keys, width)."""
    return compute_moments_by_key(values, codes, n_keys)[0]


def compute_moments_by_key(
    values: Partitioned[Array], codes: Partitioned[Array], n_keys: int
) -> tuple[Array, Array]:
    """Return the sums and the sums of squares of each key's rows, both of shape (n_keys, width)."""
    width = values.take_empty().shape[1]
    totals = np.zeros((n_keys, 2, width))
    rows = repartition_for_sums(values, width)
    for unique_codes, moments in rows.map(_compute_partition_moments, codes, n_keys):
        totals[unique_codes] += moments
    return totals[:, 0], totals[:, 1]


def compute_ranges_by_key(
    values: Partitioned[Array], codes: Partitioned[Array], n_keys: int
) -> tuple[Array, Array]:
    """Return the minima and the maxima of each key's rows, both of shape (n_keys, width)."""
    width = values.take_empty().shape[1]
    minima, maxima = np.full((n_keys, width), np.inf), np.full((n_keys, width), -np.inf)
    rows = repartition_for_sums(values, width)
    for unique_codes, lower, upper in rows.map(_compute_partition_ranges, codes):
        minima[unique_codes] = np.minimum(minima[unique_codes], lower)
        maxima[unique_codes] = np.maximum(maxima[unique_codes], upper)
    return minima, maxima


def compute_gram_matrix(rows: Partitioned[Array], mask: Partitioned[Array]) -> Array:
    """Return `rows[mask].T @ rows[mask]`. `rows` must come from `repartition_for_sums`."""
    return sum(rows.map(_compute_partition_gram_matrix, mask), np.zeros(()))


def count_by_key(codes: Partitioned[Array], n_keys: int) -> Array:
    """Count the documents of each key, ignoring `NO_KEY`."""
    return codes.map(_count_codes, n_keys).reduce(sum)


def set_null_unless(keep: Array, values: pl.Series) -> pl.Series:
    """Replace `values` with null where the Boolean mask `keep` is false."""
    return pl.select(pl.when(pl.Series(keep)).then(values)).to_series()


def compute_critical_values(confidence: float, dof: Array | float) -> Array:
    """Return two-sided critical values of Student's t with `dof` degrees of freedom, or NaN."""
    quantile = (1 + check_number("confidence", confidence, 0.5, 0.9999)) / 2
    return scipy.special.stdtrit(dof, quantile)  # `scipy.stats` is slow to import.


def compute_p_and_q_values(
    estimates: Array, std_errors: Array, dof: Array | float
) -> tuple[Array, Array]:
    """Return two-sided p-values, and Benjamini-Hochberg q-values within each row.

    The arrays have shape (n_families, n_tests). A NaN or zero standard error gives NaN.
    """
    # `scipy.stats` has both steps, but importing it takes longer than building a small report.
    t_statistics = np.abs(estimates) / np.where(std_errors > _EPSILON, std_errors, np.nan)
    p = 2 * scipy.special.stdtr(dof, -t_statistics)
    q = np.full_like(p, np.nan)
    for family, family_p in enumerate(p):
        n_tests = np.count_nonzero(~np.isnan(family_p))
        descending = np.argsort(family_p)[:n_tests][::-1]  # NaN is sorted to the end.
        ranks = np.arange(n_tests, 0, -1)
        q[family, descending] = np.minimum.accumulate(family_p[descending] * n_tests / ranks)
    return p, q


def compute_share_intervals(
    shares: Array, std_errors: Array, dof: Array, confidence: float
) -> tuple[Array, Array]:
    """Return the low and high confidence limits of `shares`, within [0, 1].

    Wilson's interval allows for the skew of a small sample's mean near 0 and 1, but never covers a
    true share of zero, which Student's does. Each side is the wider of the two.
    """
    t_critical, z_critical = (compute_critical_values(confidence, df) for df in (dof, np.inf))
    margin = np.clip(std_errors, _EPSILON, 0.5)
    clipped_shares = np.clip(shares, margin, 1 - margin)
    # Wilson's z² / n, where n is the binomial sample size with this standard error.
    shrinkage = (z_critical * std_errors) ** 2 / (clipped_shares * (1 - clipped_shares))
    center = (shares + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * shares * (1 - shares) + shrinkage**2 / 4) / (1 + shrinkage)
    low = np.minimum(center - half_width, shares - t_critical * std_errors)
    high = np.maximum(center + half_width, shares + t_critical * std_errors)
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def project_onto_simplex(rows: Array, lower: Array | float = 0, upper: Array | float = 1) -> Array:
    """Return the nearest row within [`lower`, `upper`] that sums to 1, for each of `rows`."""
    # The result is `clip(row + offset)`. Its sum is piecewise linear in the offset, with a
    # breakpoint wherever an entry leaves its lower bound or reaches its upper bound.
    breakpoints = np.hstack([lower - rows, upper - rows])
    order = breakpoints.argsort(1)
    breakpoints = np.take_along_axis(breakpoints, order, 1)
    slopes = np.where(order < rows.shape[1], 1, -1).cumsum(1)[:, :-1]
    lengths = np.diff(breakpoints)
    deficits = 1 - np.broadcast_to(lower, rows.shape).sum(1, keepdims=True)
    deficits = deficits - (slopes * lengths).cumsum(1)  # at the end of each segment
    used_lengths = np.maximum(lengths + np.minimum(deficits, 0) / np.maximum(slopes, _EPSILON), 0)
    return np.clip(rows + (breakpoints[:, 0] + used_lengths.sum(1))[:, None], lower, upper)


def project_group_shares(
    estimates: Array,
    sizes: Array,
    overall_shares: Array,
    lower: Array | float = 0,
    upper: Array | float = 1,
) -> Array:
    """Apply `project_onto_simplex` to the groups' `estimates`, with weighted mean `overall_shares`.

    The solution shifts each topic by one number before the projection, and damped Newton steps find
    those. If the bounds exclude `overall_shares`, the mean is only as close as they allow.
    """
    weights = sizes / sizes.sum()

    def evaluate_shift(shift: Array) -> tuple[Array, Array]:
        shares = project_onto_simplex(estimates + shift, lower, upper)
        residual = overall_shares - np.einsum("g,gt->t", weights, shares)
        return shares, residual - residual.mean()

    shift = np.zeros(len(overall_shares))
    shares, residual = evaluate_shift(shift)
    with limit_blas_threads():
        for _ in range(_MAX_NEWTON_STEPS):
            if (error := np.linalg.norm(residual)) < _EPSILON:
                break
            is_free = (lower < shares) & (shares < upper)
            scaled = is_free * (weights / np.maximum(is_free.sum(1), 1))[:, None]
            jacobian = np.diag(weights @ is_free + error) - scaled.T @ is_free
            step, previous = np.linalg.solve(jacobian, residual), shares
            for _ in range(_MAX_STEP_HALVINGS):
                shares, residual = evaluate_shift(shift + step)
                if residual @ step >= 0 or np.linalg.norm(residual) < error / 2:
                    break
                step /= 2
            shift += step
            if np.abs(shares - previous).max() < _EPSILON:  # The bounds allow no closer mean.
                break
    return shares


def _compute_partition_gram_matrix(rows: Array, mask: Array) -> Array:
    rows = rows[mask].astype(float, copy=False)
    with limit_blas_threads():
        return rows.T @ rows


def _encode_values(values: pl.Series, keys: pl.Series) -> Array:
    if not values.count():
        return np.full(len(values), NO_KEY)
    codes = values.replace_strict(keys, np.arange(len(keys)), default=NO_KEY, return_dtype=pl.Int64)
    return codes.to_numpy(writable=True)


def _encode_pairs(first: Array, second: Array, width: int) -> pl.Series:
    has_both = (first != NO_KEY) & (second != NO_KEY)
    return set_null_unless(has_both, pl.Series(first * width + second))


def _compute_partition_moments(values: Array, codes: Array, n_keys: int) -> tuple[Array, Array]:
    # Numba would compile the kernel again for any other memory layout.
    return sum_moments_by_key(np.require(values, None, ["C", "W"]), codes.astype(np.int64), n_keys)


def _compute_partition_ranges(values: Array, codes: Array) -> tuple[Array, Array, Array]:
    order = np.argsort(codes)[np.count_nonzero(codes == NO_KEY) :]
    unique_codes, starts = np.unique(codes[order], return_index=True)
    rows = values[order]
    return unique_codes, np.minimum.reduceat(rows, starts), np.maximum.reduceat(rows, starts)


def _count_codes(codes: Array, n_keys: int) -> Array:
    return np.bincount(codes[codes != NO_KEY], minlength=n_keys)
