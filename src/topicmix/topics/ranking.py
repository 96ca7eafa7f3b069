"""Ranking of a topic's words by probability, relevance or FREX."""

import numpy as np
import scipy

from topicmix.arrays import Array
from topicmix.errors import check_choice, check_integer, check_number

# The default for relevance was the best in its authors' user study.
_DEFAULT_WEIGHTS = {"probability": 1.0, "relevance": 0.6, "frex": 0.5}

_SMOOTHING = 1e-15  # added to every word, so that all logarithms and ratios are finite
_CHUNKS_PER_RESULT = 8  # With this many, few of the top scores are in the same chunk.


def to_word_probabilities(weights: Array) -> Array:
    """Clip (n_topics, n_words) `weights` at zero, smooth them, and normalize rows to sum to 1."""
    probabilities = np.maximum(weights, 0.0)
    probabilities += _SMOOTHING
    probabilities /= probabilities.sum(1, keepdims=True)
    return probabilities


def find_top_k(scores: Array, k: int) -> Array:
    """Return the indices of the `k` largest `scores`, best first. Ties go to the lower index."""
    k = min(k, len(scores))
    if k == 0:
        return np.zeros(0, int)
    # At least `k` scores reach `lower_bound`. `np.partition` would find the exact bound, but it is
    # very slow if most scores are equal, as they are in a small topic.
    chunk_size = max(len(scores) // (_CHUNKS_PER_RESULT * k), 1)
    lower_bound = np.sort(np.maximum.reduceat(scores, np.arange(0, len(scores), chunk_size)))[-k]
    ties = np.flatnonzero(scores == lower_bound)[:k]
    candidates = np.append(np.flatnonzero(scores > lower_bound), ties)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def compute_exclusivity(word_probabilities: Array) -> Array:
    """Divide each of the (n_topics, n_words) probabilities by the word's sum over topics."""
    return word_probabilities / word_probabilities.sum(0)


def compute_word_scores(
    weights: Array, shares: Array, by: str, weight: float | None = None
) -> Array:
    """Score (n_topics, n_words) `weights` by the ranking `by`. Nonpositive weights score -inf.

    `weight`, from 0 to 1, favors frequency over exclusivity. None is the ranking's default.
    """
    check_choice("by", by, _DEFAULT_WEIGHTS)
    weight = _DEFAULT_WEIGHTS[by] if weight is None else check_number("weight", weight, 0, 1)
    scores = weights
    if by == "relevance":  # Sievert and Shirley, 2014
        probabilities = to_word_probabilities(weights)
        corpus_probabilities = np.einsum("t,tw->w", shares, probabilities)
        scores = np.log(probabilities, out=probabilities)
        scores -= (1 - weight) * np.log(corpus_probabilities)
    elif by == "frex":  # Bischof and Airoldi, 2012
        probabilities = to_word_probabilities(weights)
        exclusivity, n_words = compute_exclusivity(probabilities), probabilities.shape[1]
        frequency_ranks = scipy.stats.rankdata(probabilities, axis=1) / n_words
        exclusivity_ranks = scipy.stats.rankdata(exclusivity, axis=1) / n_words
        scores = 1 / (weight / frequency_ranks + (1 - weight) / exclusivity_ranks)
    return np.where(weights > 0, scores, -np.inf)


def find_top_words(scores: Array, n_words: int) -> list[Array]:
    """Return the ids of each row's top `n_words` words, best first, excluding scores of -inf."""
    word_ids = []
    for row in scores:
        indices = find_top_k(row, n_words)
        word_ids.append(indices[np.isfinite(row[indices])])
    return word_ids


def format_top_words(scores: Array, vocabulary: list[str], n_words: int) -> list[str]:
    """Return the top `n_words` words of each row of `scores` as a comma-separated string."""
    word_ids = find_top_words(scores, check_integer("n_words", n_words, 1))
    return [", ".join(vocabulary[column] for column in row) for row in word_ids]
