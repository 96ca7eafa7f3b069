"""Estimates of LDA's priors alpha and beta, and the smoothing that replaces beta during sweeps."""

import numpy as np
from scipy.special import digamma

from topicmix.arrays import Array

# Shrinkage of alpha toward its mean. A rare topic gets a small alpha, which makes it rarer still.
_ALPHA_POOLING = 0.1
_MIN_ALPHA = 1e-5  # so that an unused topic can recover

_BETA_SAMPLE_CELLS = 100_000  # enough to estimate one scalar
# From this typical value, the rounds converge for beta up to about 0.1, and underestimate above it.
_INITIAL_BETA, _BETA_ROUNDS = 0.02, 4
_BETA_RANGE = 1e-3, 1  # More extreme estimates come from tiny corpora, and are unreliable.

# Smoothing lets words change topic, but drives small topics' counts to zero if it is comparable to
# them. So it is this fraction of the table's mean count, which is first clipped to this range.
_SMOOTHING_FRACTION, _MIN_MEAN_COUNT, _MAX_MEAN_COUNT = 0.1, 0.01, 1
# With few documents per topic, the other folds may have none of a topic's. So a fold's own counts
# have weight 0.5 at this many documents per topic, and 0.01 at ten times as many.
_DOCS_AT_HALF_WEIGHT = 2


def choose_smoothing(n_tokens: float, n_words: int, n_topics: int) -> float:
    """Return the pseudocount that sweeps add to every word-topic count, unless beta is fixed."""
    mean_count = n_tokens / (n_topics * n_words)
    return _SMOOTHING_FRACTION * min(max(mean_count, _MIN_MEAN_COUNT), _MAX_MEAN_COUNT)


def choose_self_weight(n_docs: float, n_topics: int) -> float:
    """Return the weight, from 0 to 1, of a fold's own counts. `n_docs` covers all folds."""
    return 1 / (1 + (n_docs / (_DOCS_AT_HALF_WEIGHT * n_topics)) ** 2)


def smooth_alpha(estimate: Array, max_alpha_sum: float) -> Array:
    """Shrink a fixed-point `estimate` of alpha toward its mean, and cap its sum."""
    pooled = (1 - _ALPHA_POOLING) * estimate + _ALPHA_POOLING * estimate.mean()
    alpha: Array = pooled + _MIN_ALPHA
    return alpha * min(1, max_alpha_sum / alpha.sum())


def estimate_beta(counts: Array) -> float:
    """Estimate the symmetric beta from (n_words, n_topics) counts, by Minka's fixed point.

    A large table is subsampled at evenly spaced words.
    """
    stride = 1 + counts.size // _BETA_SAMPLE_CELLS
    counts = counts[::stride]
    n_words, sizes = len(counts), counts.sum(0, dtype=float)
    # A count below 1 is the probability of one token. It is squared, because expected counts are
    # spread over more topics than true ones.
    n_first_tokens = (np.minimum(counts, 1) ** 2).sum(dtype=float)
    large_counts = counts[counts > 1]
    beta = _INITIAL_BETA
    for _ in range(_BETA_ROUNDS):
        numerator = n_first_tokens + beta * (digamma(large_counts + beta) - digamma(1 + beta)).sum()
        denominator = n_words * (digamma(sizes + n_words * beta) - digamma(n_words * beta)).sum()
        beta = float(np.clip(numerator / max(denominator, 1e-9), *_BETA_RANGE))
    return beta
