"""The true posterior mean of a document's proportions, computed independently of the kernels.

`likelihoods` is p(word | topic), of shape (n_tokens, n_topics), with a row for every occurrence.
"""

import numpy as np
from numba import njit
from scipy.special import gammaln


def compute_exact_mean(likelihoods, alpha):
    """Sum over all assignments of the tokens, grouped by their vector of topic counts.

    The table has a cell for each such vector, so this is practical for up to about four topics.
    """
    n_tokens, n_topics = likelihoods.shape
    mass = np.zeros((n_tokens + 1,) * (n_topics - 1))  # the last topic has the remaining tokens
    mass.flat[0] = 1
    for likelihood in likelihoods / likelihoods.max(1, keepdims=True):
        shifted = sum(likelihood[k] * np.roll(mass, 1, axis=k) for k in range(n_topics - 1))
        mass = likelihood[-1] * mass + shifted
    counts = np.argwhere(mass > 0)
    counts = np.column_stack([counts, n_tokens - counts.sum(1)])
    log_weights = np.log(mass[mass > 0]) + gammaln(alpha + counts).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    return (alpha + weights @ counts / weights.sum()) / (alpha.sum() + n_tokens)


@njit
def _sample_index(weights):
    remaining = np.random.random() * weights.sum()
    for k in range(len(weights)):
        remaining -= weights[k]
        if remaining < 0:
            return k
    return len(weights) - 1


@njit
def estimate_gibbs_mean(likelihoods, alpha, n_sweeps, seed):
    """Estimate the mean by collapsed Gibbs sampling, for any number of topics.

    Under a sparse prior, single-token updates never move tokens that share a topic. So each sweep
    also samples the tables of the Chinese restaurant process, and resamples each table's topic.
    """
    np.random.seed(seed)
    n_tokens, n_topics = likelihoods.shape
    topic, table = np.zeros(n_tokens, np.int64), np.zeros(n_tokens, np.int64)
    counts, total, weights = np.zeros(n_topics), np.zeros(n_topics), np.zeros(n_topics)
    earlier = np.zeros(n_tokens, np.int64)
    counts[0] = n_tokens
    for sweep in range(-n_sweeps // 10, n_sweeps):
        for i in range(n_tokens):
            counts[topic[i]] -= 1
            for k in range(n_topics):
                weights[k] = likelihoods[i, k] * (alpha[k] + counts[k])
            topic[i] = _sample_index(weights)
            counts[topic[i]] += 1
        for i in range(n_tokens):
            n_earlier = 0
            for j in range(i):
                if topic[j] == topic[i]:
                    earlier[n_earlier] = j
                    n_earlier += 1
            draw = int(np.random.random() * (n_earlier + alpha[topic[i]]))
            table[i] = table[earlier[draw]] if draw < n_earlier else i
        for first in range(n_tokens):
            if table[first] != first:
                continue
            for k in range(n_topics):
                weights[k] = alpha[k]
            for i in range(first, n_tokens):
                if table[i] == first:
                    for k in range(n_topics):
                        weights[k] *= likelihoods[i, k]
            new_topic, evidence = _sample_index(weights), weights.sum()
            for i in range(first, n_tokens):
                if table[i] == first:
                    counts[topic[i]] -= 1
                    counts[new_topic] += 1
                    topic[i] = new_topic
                    if sweep >= 0:
                        for k in range(n_topics):
                            total[k] += weights[k] / evidence
    return (alpha + total / n_sweeps) / (alpha.sum() + n_tokens)
