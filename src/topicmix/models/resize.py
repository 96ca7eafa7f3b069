"""Changing the number of topics of a fitted estimator, through the arrays in its `saved_fields`."""

import copy

import numpy as np

from topicmix.arrays import Array, Matrix
from topicmix.kernels.cpu.tables import multiply_dense
from topicmix.kernels.matrices import normalize
from topicmix.models.base import Estimator, reorder_topics
from topicmix.models.count_models import CountEstimator
from topicmix.models.sam.em import compute_mean_direction
from topicmix.models.sam.estimator import SphericalAdmixture
from topicmix.models.validation import check_table_size

_MIN_PROBABILITY = 1e-12  # LDA needs a positive probability of every known word in every topic.
_SMOOTHING = 0.5  # pseudocount, so that a word absent from the examples is divided by part size


def append_topics(estimator: Estimator, examples: list[Matrix], sample_weight: float) -> Estimator:
    """Return a copy with a new topic for each matrix in `examples`, to initialize an update.

    Each example row represents `sample_weight` rows of the update. The copy is valid only after
    that update.
    """
    estimator, old_ids = copy.copy(estimator), np.arange(estimator.n_components)
    if isinstance(estimator, CountEstimator):
        # Only the counts in excess of the corpus frequencies go to the new topics.
        word_counts = np.array([_sum_word_counts(rows) for rows in examples]) * sample_weight
        frequencies = estimator.word_counts_ / estimator.word_counts_.sum()
        expected_counts = np.outer(word_counts.sum(1), frequencies)
        topics = np.maximum(word_counts - expected_counts, _MIN_PROBABILITY * word_counts)
        sizes = topics.sum(1) / estimator.word_counts_.sum()
        estimator.word_counts_ = estimator.word_counts_ + topics.sum(0)
    else:
        topics = np.array([_compute_mean_unit_row(rows) for rows in examples])
        n_examples = np.array([rows.shape[0] for rows in examples])
        sizes = n_examples * sample_weight / estimator.n_samples_seen_
    return _rebuild_estimator(estimator, old_ids, topics, old_ids, sizes)


def split_components(
    estimator: Estimator, replaced_ids: Array, examples: list[Matrix]
) -> Estimator:
    """Return a copy with the components `replaced_ids` replaced by parts that sum to them.

    `examples` has a matrix of rows for each part. The parts come after the other components.
    """
    weights = estimator.topic_shares_[replaced_ids] + _MIN_PROBABILITY
    topic = np.average(estimator.components_[replaced_ids], axis=0, weights=weights)
    if isinstance(estimator, CountEstimator):
        # Each word's tokens are divided in proportion to its counts in the examples.
        word_counts = np.array([_sum_word_counts(rows) for rows in examples])
        word_counts += _SMOOTHING * word_counts.sum(1, keepdims=True) / word_counts.sum()
        parts = topic * word_counts / word_counts.sum(0)
        part_sizes = parts.sum(1)
    else:
        # Each part's offset from the topic is that of its examples from the mean of all examples.
        means = np.array([_compute_mean_unit_row(rows) for rows in examples])
        part_sizes = np.array([rows.shape[0] for rows in examples], float)
        center = np.average(means, axis=0, weights=part_sizes)
        parts = topic / np.linalg.norm(topic) * np.linalg.norm(center) + means - center
    kept_ids = np.setdiff1d(np.arange(estimator.n_components), replaced_ids)
    fractions = part_sizes / part_sizes.sum()
    return _rebuild_estimator(estimator, kept_ids, parts, replaced_ids, fractions)


def _compute_mean_unit_row(rows: Matrix) -> Array:
    return np.asarray(normalize(rows).mean(0), float).ravel()


def _sum_word_counts(rows: Matrix) -> Array:
    """Sum the rows, each scaled to the median length so that no long document dominates."""
    lengths = np.asarray(rows.sum(1), float).ravel()
    return rows.T @ (np.median(lengths) / lengths)


def _rebuild_estimator(
    estimator: Estimator, kept_ids: Array, new_topics: Array, source_ids: Array, fractions: Array
) -> Estimator:
    """Keep `kept_ids`, and append `new_topics` with `fractions` of the sources' share and prior."""
    n_topics = len(kept_ids) + len(new_topics)
    check_table_size(n_topics, estimator.n_features_in_)
    unseeded = copy.copy(estimator)
    unseeded.seeded_topics_ = np.zeros(0, int)  # `kept_ids` may exclude a seeded topic.
    rebuilt = reorder_topics(unseeded, kept_ids)
    rebuilt.n_components = n_topics
    for name, field in estimator.saved_fields.items():
        if field.axes == "T":  # additive over topics, such as the share or the prior
            values = getattr(estimator, name)
            setattr(rebuilt, name, np.r_[values[kept_ids], fractions * values[source_ids].sum()])
    rebuilt.topic_shares_ = rebuilt.topic_shares_ / rebuilt.topic_shares_.sum()

    if isinstance(estimator, CountEstimator):
        rows = normalize(new_topics, "l1") + _MIN_PROBABILITY * (estimator.word_counts_ > 0)
        rebuilt.components_ = np.vstack([rebuilt.components_, normalize(rows, "l1")])
    else:
        rebuilt.components_ = np.vstack([rebuilt.components_, normalize(new_topics)])
    if isinstance(rebuilt, SphericalAdmixture):
        rebuilt.topic_cosines_ = multiply_dense(rebuilt.components_, rebuilt.components_.T)
        rebuilt.mean_direction_ = compute_mean_direction(rebuilt.components_)
    return rebuilt
