"""Slow, obvious versions of the kernels."""

import numpy as np
from scipy.special import digamma, gammaln, xlogy


def assign_by_algorithm_1(costs, counts, penalty):
    """The paper's greedy, over single tokens. `costs` is (entries, topics)."""
    entries = np.repeat(np.arange(len(counts)), counts)
    penalties = np.full(costs.shape[1], float(penalty))
    topics = np.full(len(entries), -1)
    while (unmarked := np.flatnonzero(topics < 0)).size:
        candidates = []
        for topic, topic_penalty in enumerate(penalties):
            ranked = unmarked[np.argsort(costs[entries[unmarked], topic], kind="stable")]
            for size in range(1, len(ranked) + 1):
                ratio = (topic_penalty + costs[entries[ranked[:size]], topic].sum()) / size
                candidates.append((ratio, topic, ranked[:size]))
        _, topic, chosen = min(candidates, key=lambda candidate: candidate[0])
        penalties[topic], topics[chosen] = 0, topic
    return topics


def assign_basic(costs, penalty):
    penalties, topics = np.full(costs.shape[1], float(penalty)), []
    for row in costs:
        topics.append(int(np.argmin(row + penalties)))
        penalties[topics[-1]] = 0
    return topics


def compute_objective(matrix, topics, n_topics, penalty):
    """J, where `topics` has one item for each entry of the CSR matrix."""
    docs = matrix.tocoo().row
    counts = np.zeros((n_topics, matrix.shape[1]))
    np.add.at(counts, (topics, matrix.indices), matrix.data)
    sizes = counts.sum(1)
    used = len(set(zip(docs, topics, strict=True)))
    return xlogy(sizes, sizes).sum() - xlogy(counts, counts).sum() + penalty * used


def compute_responsibilities(word_probabilities, counts, alpha, n_steps, warm_counts=0):
    """Compute one document's (entries, topics) responsibilities in a fit, after `n_steps` steps.

    The result of a few steps depends on the order of the updates, so this follows the kernel's
    order. `solve_cvb0` does not.
    """
    if counts.sum() <= 8 and len(counts) <= 8:
        prior, stay = alpha / alpha.sum(), 1 / np.sqrt(1 + alpha.sum())
        responsibilities = np.zeros_like(word_probabilities)
        for main, weight in enumerate(prior):
            joint = word_probabilities * ((1 - stay) * prior + stay * np.eye(len(prior))[main])
            responsibilities += (
                weight * (joint.sum(1) ** counts).prod() * joint / joint.sum(1, keepdims=True)
            )
        return responsibilities / responsibilities.sum(1, keepdims=True)
    initial_counts = alpha + warm_counts
    responsibilities = (
        word_probabilities * initial_counts / (word_probabilities @ initial_counts)[:, None]
    )
    self_counts, tile = np.minimum(counts, (1 + counts) / 2), 4 * max(1, min(4, len(counts) // 12))
    for _ in range(n_steps):
        for first in range(0, len(counts), tile):
            topic_counts = counts @ responsibilities
            for i in range(first, min(first + tile, len(counts))):
                responsibilities[i] = word_probabilities[i] * (
                    alpha + topic_counts - self_counts[i] * responsibilities[i]
                )
                responsibilities[i] /= responsibilities[i].sum()
    return responsibilities


def solve_cvb0(word_probabilities, alpha):
    """Run CVB0 as published, for distinct words: token by token, from uniform to convergence."""
    responsibilities = np.full(word_probabilities.shape, 1 / len(alpha))
    for _ in range(200):
        for token in range(len(word_probabilities)):
            others = np.delete(responsibilities, token, axis=0).sum(0)
            responsibilities[token] = word_probabilities[token] * (alpha + others)
            responsibilities[token] /= responsibilities[token].sum()
    return responsibilities


def compute_sam_bound(vector, g, topics, a, kappa, alpha):
    """One document's `kappa rho - KL(g || alpha)`."""
    g0 = g.sum()
    square = (g0 + (1 - a**2) * (g @ g) + a**2 * g @ topics @ topics.T @ g) / (g0 * (g0 + 1))
    rho = a * g @ topics @ vector / (g0 * np.sqrt(square))
    log_beta = gammaln(g).sum() - gammaln(g0) - len(g) * gammaln(alpha) + gammaln(len(g) * alpha)
    return kappa * rho + (alpha - g) @ (digamma(g) - digamma(g0)) + log_beta


def count_windows(docs, size, words):
    """Windows with each pair of `words`, and all windows. A token that leaves takes its word."""
    cooccurrences, n_windows = np.zeros((len(words), len(words)), int), 0
    for doc in docs:
        present = set(doc[:size])
        for start in range(max(1, len(doc) - size + 1)):
            if start:
                present = present - {doc[start - 1]} | {doc[start + size - 1]}
            indicator = np.array([word in present for word in words], int)
            cooccurrences, n_windows = cooccurrences + np.outer(indicator, indicator), n_windows + 1
    return cooccurrences, n_windows


def estimate_gradient(function, point, step=1e-6):
    """The gradient, by central differences."""
    offsets = step * np.eye(point.size).reshape(point.size, *point.shape)
    derivatives = [
        (function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets
    ]
    return np.reshape(derivatives, point.shape)
