"""Unbiased estimates of topic proportions, and their means by group or period with intervals.

A model's proportions are point estimates for one document. They are shrunk toward the mean document
or toward a single topic, so their group means are biased. A document's expected word frequencies
are linear in its true proportions, and solving that equation gives an unbiased estimate. It is
noisy and can be negative, so only its means and regressions are reported. A group's mean is limited
to the range of its documents' proportions, so that the two never contradict each other.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.analysis.groups import GroupKeys, expand_group_columns
from topicmix.analysis.search import sample_nonempty_rows
from topicmix.analysis.statistics import (
    NO_KEY,
    FactorizedColumn,
    compute_moments_by_key,
    compute_ranges_by_key,
    compute_share_intervals,
    count_by_key,
    factorize_column,
    factorize_pairs,
    project_group_shares,
    repartition_for_sums,
    sum_by_key,
)
from topicmix.arrays import Array
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.interface import get_kernels
from topicmix.kernels.matrices import get_nonempty_mask, normalize, sum_csr_rows
from topicmix.models.corpus import SmallCorpus
from topicmix.models.lda.estimator import LDA
from topicmix.models.lda.priors import estimate_beta
from topicmix.models.lda.update import CVB0State
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.inference import PartitionedInference
from topicmix.pipeline.predict import merge_proportions
from topicmix.pipeline.typicality import make_topic_column
from topicmix.topics.ranking import to_word_probabilities
from topicmix.topics.topics import Topics

# On planted topics, differences converge in this many sweeps. More only let the topics drift.
_N_SWEEPS, _STEPS_PER_SWEEP = 6, 5
# Size of the sample for word probabilities. A larger one changed no estimate.
_MIN_SAMPLE_TOKENS, _SAMPLE_TOKENS_PER_TOPIC = 1_000_000, 10_000
_MIN_DOCUMENTS_PER_TOPIC = 5  # to estimate word probabilities
# A token's information about a contrast of topics is 0 if they have the same words, and 1 if they
# share none. Below this, noise would dominate, so the model's proportions supply the remainder.
_MIN_INFORMATION = 0.02
_MIN_SHARE = 1e-6  # prevents division by zero for an unused topic
_MIN_GROUP_DOCUMENTS, _MIN_GROUP_CLUSTERS = 5, 3  # for a reliable standard error


class DocumentEstimates(NamedTuple):
    """Each document's topic estimates, for comparisons between documents.

    `proportions` and `unbiased` have shape (n_documents, n_topics) and the same mean, but
    `unbiased` may lie outside [0, 1]. `word_probabilities` is from `estimate_word_probabilities`.
    """

    proportions: Partitioned[Array]
    unbiased: Partitioned[Array]
    assigned_topics: Partitioned[pl.Series]
    word_probabilities: Array | None


class _LinearEstimator(NamedTuple):
    """An estimate is the tokens' mean `word_scores`, plus the proportions' weak contrasts."""

    word_scores: Array  # (n_words, n_topics)
    to_weak_contrasts: Array  # (n_topics, n_contrasts), for those below `_MIN_INFORMATION`
    from_weak_contrasts: Array  # (n_contrasts, n_topics)


def compute_document_estimates(
    model: FittedModel, inference: PartitionedInference, component_inference: PartitionedInference
) -> DocumentEstimates:
    """Compute the unbiased proportions and the assigned topic of each document.

    The equation is solved per component, with `component_inference`, and merges and drops are
    applied afterward. Otherwise a dropped topic's words would count for the most similar topic.
    """
    word_probabilities = estimate_word_probabilities(model, component_inference)
    unbiased = estimate_unbiased_proportions(component_inference, word_probabilities, model.topics)
    assignments = inference.cache_assignments(model.labeler).get_assignments(model.labeler)
    topics = assignments.map(make_topic_column)
    return DocumentEstimates(inference.proportions, unbiased, topics, word_probabilities)


def estimate_word_probabilities(
    model: FittedModel, inference: PartitionedInference
) -> Array | None:
    """Return P(word | component), of shape (n_components, n_words), or None for too few documents.

    LDA has these already. Other models' components are directions or centroids that include other
    topics' words, so tokens are allocated by the per-component `inference`, and refined by LDA.
    """
    if isinstance(model.estimator, LDA):
        return to_word_probabilities(model.topics.component_words)
    n_topics, coverage = model.estimator.n_components, inference.coverage
    sample_tokens = max(_MIN_SAMPLE_TOKENS, _SAMPLE_TOKENS_PER_TOPIC * n_topics)
    min_rows = _MIN_DOCUMENTS_PER_TOPIC * n_topics
    max_rows = max(int(sample_tokens / max(coverage.n_tokens, 1) * coverage.n_nonempty), min_rows)
    has_words = inference.counts.map(get_nonempty_mask)
    rows = np.sort(sample_nonempty_rows(has_words, max_rows, model.settings.make_rng()))
    if len(rows) < min_rows:
        return None
    counts = inference.counts.take(rows).astype(np.float32)
    sample = SmallCorpus(counts, LocalExecutor(model.settings.n_jobs), get_kernels("cpu"))
    initial_counts = counts.T @ inference.proportions.take(rows).astype(np.float32)
    state = CVB0State(sample.kernels, initial_counts, alpha=None, beta=None)
    for _ in range(_N_SWEEPS):
        state.sweep(sample, _STEPS_PER_SWEEP, momentum=0)
    word_topic_counts = state.sum_counts()
    return normalize(word_topic_counts.T.astype(float) + estimate_beta(word_topic_counts), "l1")


def estimate_unbiased_proportions(
    inference: PartitionedInference, word_probabilities: Array | None, topics: Topics
) -> Partitioned[Array]:
    """Convert the per-component `inference` to (n_documents, n_topics) unbiased estimates.

    Rows sum to 1, but entries may lie outside [0, 1]. They are shifted so that their mean is the
    overall share. If `word_probabilities` is None, the model's proportions are returned.
    """
    proportions = inference.proportions
    if word_probabilities is None:
        return proportions.map(np.asarray, float).map(merge_proportions, topics.merge_matrix)
    group_codes = inference.is_nonempty.map(_to_single_group_codes)

    def compute_mean(rows: Partitioned[Array]) -> Array:
        return sum_by_key(rows, group_codes, 1)[0] / inference.coverage.n_nonempty

    shares = compute_mean(proportions)
    estimator = _fit_linear_estimator(word_probabilities, shares)
    # A large corpus has float32 proportions, and float32 scores are twice as fast to look up.
    word_scores = estimator.word_scores.astype(proportions.take_empty().dtype)
    estimator = estimator._replace(word_scores=word_scores)
    estimates = proportions.map(_apply_linear_estimator, inference.counts, estimator).persist()
    means = compute_mean(estimates)
    # A dropped topic's mass is distributed by the unbiased `means`. The model's shares differ from
    # them, which would appear as an effect wherever that mass varies.
    merge_matrix = replace(topics, component_shares=np.maximum(means, 0)).merge_matrix
    shift = merge_proportions(shares, topics.merge_matrix) - merge_proportions(means, merge_matrix)
    # Repartition first, or each new partition would shift a whole old one again.
    estimates = repartition_for_sums(estimates, len(topics))
    return estimates.map(merge_proportions, merge_matrix).map(np.add, shift)


def estimate_group_shares(
    estimates: DocumentEstimates, keys: GroupKeys, confidence: float
) -> pl.DataFrame:
    """Estimate each topic's share in each combination of keys.

    The columns are the keys, `topic`, `documents`, `share`, `low`, `high` and `assigned`.
    """
    labels, groups = _factorize_groups(keys.columns)
    unbiased, sizes = estimates.unbiased, count_by_key(groups.codes, len(labels))
    sums, squares = compute_moments_by_key(unbiased, groups.codes, len(labels))
    means = sums / sizes[:, None]
    if keys.clusters is None:
        dof = np.maximum(sizes - 1.0, 1)
        std_errors = np.sqrt(np.maximum(squares / sizes[:, None] - means**2, 0) / dof[:, None])
    else:
        std_errors, dof = _compute_cr2_errors(unbiased, groups, sizes, means, keys.clusters)
    dof[sizes < _MIN_GROUP_DOCUMENTS] = np.nan
    shares = _convert_means_to_shares(estimates.proportions, groups, sizes, means)
    # Only the unbiased mean's interval has the nominal coverage, so extend the share's to hold it.
    centers = np.stack([shares, np.clip(means, 0, 1)])
    lows, highs = compute_share_intervals(centers, std_errors, dof[:, None], confidence)
    low, high = lows.min(0), highs.max(0)

    n_topics = shares.shape[1]
    cell_codes = groups.codes.map(_encode_group_topic_cells, estimates.assigned_topics, n_topics)
    columns = {
        "topic": np.tile(np.arange(n_topics), len(labels)),
        "documents": np.repeat(sizes, n_topics),
        "share": shares.ravel(),
        "low": low.ravel(),
        "high": high.ravel(),
        "assigned": count_by_key(cell_codes, shares.size),
    }
    repeated_labels = labels[np.repeat(np.arange(len(labels)), n_topics)]
    table = repeated_labels.hstack(pl.DataFrame(columns, nan_to_null=True))
    return expand_group_columns(table, keys.group_names) if keys.group_names else table


def _fit_linear_estimator(word_probabilities: Array, shares: Array) -> _LinearEstimator:
    """Regress word frequencies on the topics, weighting each word by its inverse frequency."""
    shares = normalize([np.maximum(shares, _MIN_SHARE)], "l1")[0]
    sqrt_shares = np.sqrt(shares)
    with limit_blas_threads():
        lifts = word_probabilities / (shares @ word_probabilities)
        information_matrix = lifts @ word_probabilities.T * np.outer(sqrt_shares, sqrt_shares)
        information, contrasts = np.linalg.eigh(information_matrix)
        clipped_information = np.maximum(information, _MIN_INFORMATION)
        from_contrasts = contrasts.T * sqrt_shares
        word_scores = lifts.T @ ((from_contrasts.T / clipped_information) @ from_contrasts)
    is_weak = information < _MIN_INFORMATION
    missing_fractions = (1 - information / clipped_information)[is_weak]
    to_weak_contrasts = contrasts[:, is_weak] / sqrt_shares[:, None] * missing_fractions
    return _LinearEstimator(word_scores, to_weak_contrasts, from_contrasts[is_weak])


def _apply_linear_estimator(
    proportions: Array, counts: sp.csr_matrix, estimator: _LinearEstimator
) -> Array:
    token_counts = sum_csr_rows(counts.data, counts.indptr)
    estimates = counts.astype(estimator.word_scores.dtype) @ estimator.word_scores
    estimates /= np.where(token_counts > 0, token_counts, 1).astype(estimates.dtype)[:, None]
    # Unlike BLAS, einsum rounds a row identically at any position in its partition.
    if len(estimator.from_weak_contrasts):
        weak_contrasts = np.einsum("dt,tc->dc", proportions, estimator.to_weak_contrasts)
        estimates += np.einsum("dc,ct->dt", weak_contrasts, estimator.from_weak_contrasts)
    # With an encoder, a document without vocabulary words still has proportions.
    estimates[token_counts == 0] = proportions[token_counts == 0]
    return estimates


def _to_single_group_codes(is_nonempty: Array) -> Array:
    return np.where(is_nonempty, 0, NO_KEY)


def _factorize_groups(keys: list[Partitioned[pl.Series]]) -> tuple[pl.DataFrame, FactorizedColumn]:
    """Return the combinations of keys that occur, and each document's code."""
    groups = factorize_column(keys[0])
    labels = groups.keys.to_frame()
    for column in map(factorize_column, keys[1:]):
        first_codes, second_codes, codes = factorize_pairs(groups, column)
        labels = labels[first_codes].with_columns(column.keys.gather(second_codes))
        groups = FactorizedColumn(pl.int_range(len(labels), eager=True), codes)
    return labels, groups


def _convert_means_to_shares(
    proportions: Partitioned[Array], groups: FactorizedColumn, sizes: Array, means: Array
) -> Array:
    """Return the shares nearest to the unbiased `means`, within the range of their `proportions`.

    The overall mean is preserved. Groups under `_MIN_GROUP_DOCUMENTS` use the model's proportions,
    which have less variance.
    """
    shares, is_large = np.zeros_like(means), sizes >= _MIN_GROUP_DOCUMENTS
    if not is_large.all():
        shares = sum_by_key(proportions, groups.codes, len(sizes)) / sizes[:, None]
    lower, upper = compute_ranges_by_key(proportions, groups.codes, len(sizes))
    if is_large.any():
        large_group_sum = np.einsum("g,gt->t", sizes, means - shares * ~is_large[:, None])
        overall_shares = large_group_sum / sizes[is_large].sum()
        shares[is_large] = project_group_shares(
            means[is_large], sizes[is_large], overall_shares, lower[is_large], upper[is_large]
        )
    return np.clip(np.clip(shares, lower, upper), 0, 1)  # for rounding errors


def _compute_cr2_errors(
    values: Partitioned[Array],
    groups: FactorizedColumn,
    sizes: Array,
    means: Array,
    clusters: Partitioned[pl.Series],
) -> tuple[Array, Array]:
    """Return the CR2 standard errors and Satterthwaite degrees of freedom of `means`.

    A cell is one cluster's documents in one group. Its leverage is its fraction of the group.
    """
    cell_groups, _, cell_codes = factorize_pairs(groups, factorize_column(clusters))
    cell_sizes = count_by_key(cell_codes, len(cell_groups))
    cell_sums = sum_by_key(values, cell_codes, len(cell_groups))
    residuals = cell_sums - cell_sizes[:, None] * means[cell_groups]
    leverage = cell_sizes / sizes[cell_groups]
    one_minus_leverage = np.where(leverage < 1, 1 - leverage, np.nan)

    def sum_by_group(cell_values: Array) -> Array:
        totals = np.zeros((len(sizes), *cell_values.shape[1:]))
        np.add.at(totals, cell_groups, cell_values)
        return totals

    std_errors = np.sqrt(sum_by_group(residuals**2 / one_minus_leverage[:, None])) / sizes[:, None]
    cross_terms = leverage**2 / one_minus_leverage
    dof = 1 / (sum_by_group(leverage**2 - cross_terms**2) + sum_by_group(cross_terms) ** 2)
    dof[sum_by_group(np.ones(len(cell_groups))) < _MIN_GROUP_CLUSTERS] = np.nan
    return std_errors, dof


def _encode_group_topic_cells(group_codes: Array, topics: pl.Series, n_topics: int) -> Array:
    """Return each document's row in the flattened (n_groups, n_topics) table, or `NO_KEY`."""
    topic_codes = topics.cast(pl.Int64).fill_null(NO_KEY).to_numpy()
    is_missing = (group_codes == NO_KEY) | (topic_codes == NO_KEY)
    return np.where(is_missing, NO_KEY, group_codes * n_topics + topic_codes)
