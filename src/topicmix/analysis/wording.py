"""Words whose rate within a topic differs between two groups.

Each token is allocated to topics by its posterior. A word's rate is its fraction of a group's
tokens of the topic. Words are bursty, so standard errors come from the variance between documents
or clusters, not from token counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.analysis.statistics import (
    NO_KEY,
    build_indicator_matrix,
    compute_p_and_q_values,
    factorize_column,
    repartition_for_sums,
    set_null_unless,
)
from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.io.columns import find_column, format_names
from topicmix.pipeline.inference import PartitionedInference

_MIN_TOKENS = 5  # A word is tested if the topic has this many tokens of it in both groups together.
_PSEUDOCOUNT = 0.5  # added to each word's tokens in each group, so that no rate is zero
_CELLS_PER_BATCH = 2**16  # entries times topics; fits in the CPU cache
_ENTRIES_PER_ROW = 200  # an estimate, which sets the partition size
_OTHERS_LABEL = "(others)"


class _Moments(NamedTuple):
    """Per-word sums over a group's independent units."""

    tokens: Array
    squares: Array
    length_products: Array  # the word's tokens times all the unit's tokens of the topic
    length_squares: float


class _Rates(NamedTuple):
    tokens: Array
    rates: Array
    log_variances: Array
    dof: float


def find_distinctive_words(
    inference: PartitionedInference,
    word_probabilities: Array,
    components: Array,
    groups: Partitioned[pl.Series],
    between: str | Sequence[str] | None,
    clusters: Partitioned[pl.Series] | None,
) -> pl.DataFrame:
    """Build the table of `Analysis.wording`, with every tested word and word ids in `word`.

    `inference` and `word_probabilities` are per component, and `components` make up the topic.
    """
    keys, codes = factorize_column(groups)
    names, sides = _resolve_comparison(keys.to_list(), between)
    counts = repartition_for_sums(inference.counts, _ENTRIES_PER_ROW)
    likelihoods = np.ascontiguousarray(word_probabilities.T)
    tokens = counts.map(_compute_topic_tokens, inference.proportions, likelihoods, components)
    tokens = tokens.persist()

    def estimate_side(side: int) -> _Rates:
        is_member = codes.map(np.isin, np.flatnonzero(sides == side))
        return _estimate_rates(_compute_group_moments(tokens, is_member, clusters), names[side])

    first, second = estimate_side(0), estimate_side(1)
    words = np.flatnonzero(first.tokens + second.tokens >= _MIN_TOKENS)
    log_ratios = np.log(first.rates / second.rates)[words]
    std_errors = np.sqrt(first.log_variances + second.log_variances)[words]
    p, q = compute_p_and_q_values(log_ratios[None], std_errors[None], min(first.dof, second.dof))
    rates = first.rates[words], second.rates[words]
    table = {
        "group": pl.Series(names).gather((log_ratios < 0).astype(int)),
        "word": words,
        "rate": np.maximum(*rates),
        "other_rate": np.minimum(*rates),
        "ratio": np.exp(np.abs(log_ratios)),
        "z": np.abs(log_ratios) / std_errors,
        "p": p[0],
        "q": q[0],
    }
    order = pl.col("group") != names[0], -pl.col("z"), "word"
    return pl.DataFrame(table, nan_to_null=True).sort(order)


def _resolve_comparison(
    groups: list[str], between: str | Sequence[str] | None
) -> tuple[list[str], Array]:
    """Return the names of the two sides, and each group's side: 0, 1 or `NO_KEY`."""
    if between is None:
        selected = groups
    else:
        requested = between if isinstance(between, list | tuple) else [between]
        selected = [find_column(groups, str(name), "The column", "group") for name in requested]
    if len(groups) < 2 or len(selected) > 2 or len(set(selected)) < max(len(selected), 1):
        raise InputError(
            "`between` or --between must name two groups, or one to compare with all the others, "
            f"got {between!r:.80}. The groups are {format_names(groups, 8) or 'all blank'}."
        )
    sides = np.full(len(groups), 1 if len(selected) == 1 else NO_KEY)
    for side, name in enumerate(selected):
        sides[groups.index(name)] = side
    return [*selected, _OTHERS_LABEL][:2], sides


def _compute_topic_tokens(
    counts: sp.csr_matrix, proportions: Array, likelihoods: Array, components: Array
) -> sp.csr_matrix:
    """Return each entry's expected tokens in `components`. `likelihoods` has a row per word."""
    tokens = counts.astype(float)
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    batch_size = max(_CELLS_PER_BATCH // proportions.shape[1], 1)
    for start in range(0, counts.nnz, batch_size):
        batch = slice(start, start + batch_size)
        prior = proportions.take(rows[batch], 0)
        likelihood = likelihoods.take(tokens.indices[batch], 0)
        in_topic = np.einsum("et,et->e", prior[:, components], likelihood[:, components])
        tokens.data[batch] *= in_topic / np.einsum("et,et->e", prior, likelihood)
    return tokens


def _compute_group_moments(
    tokens: Partitioned[sp.csr_matrix],
    is_member: Partitioned[Array],
    clusters: Partitioned[pl.Series] | None,
) -> _Moments:
    if clusters is None:
        return sum_fields(tokens.map(_compute_member_moments, is_member))
    keys, codes = factorize_column(is_member.map(set_null_unless, clusters))
    zeros = sp.csr_matrix((len(keys), tokens.take_empty().shape[1]))
    return _compute_moments(sum(tokens.map(_sum_by_cluster, codes, len(keys)), zeros))


def _sum_by_cluster(tokens: sp.csr_matrix, clusters: Array, n_clusters: int) -> sp.csr_matrix:
    unique_codes, indicator = build_indicator_matrix(clusters)
    sums = (indicator @ tokens).tocoo()
    shape = n_clusters, sums.shape[1]
    return sp.csr_matrix((sums.data, (unique_codes[sums.row], sums.col)), shape)


def _compute_member_moments(tokens: sp.csr_matrix, is_member: Array) -> _Moments:
    return _compute_moments(tokens[is_member])


def _compute_moments(units: sp.csr_matrix) -> _Moments:
    lengths, ones = units @ np.ones(units.shape[1]), np.ones(units.shape[0])
    squares = units.power(2).T @ ones
    return _Moments(units.T @ ones, squares, units.T @ lengths, float(np.square(lengths).sum()))


def _estimate_rates(moments: _Moments, group_name: str) -> _Rates:
    tokens, squares, length_products, length_squares = moments
    total = tokens.sum()
    if total < 1:
        raise InputError(f"The group {group_name!r:.80} has no tokens of this topic.")
    n_units = total**2 / length_squares  # Kish's effective number, weighted by tokens of the topic
    dof = max(n_units - 1, 1e-6)
    rates = tokens / total
    residual_squares = squares - 2 * rates * length_products + rates**2 * length_squares
    smoothed = tokens + _PSEUDOCOUNT
    # A rare word's sample variance is near zero, so the Poisson variance is the minimum.
    variances = np.maximum(residual_squares * n_units / dof, smoothed)
    return _Rates(tokens, smoothed / total, variances / smoothed**2, dof)
