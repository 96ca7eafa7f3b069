"""A permutation test of whether words co-occur in documents more than shuffled tokens do."""

import logging

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.threads import limit_blas_threads
from topicmix.models.sampling import sample_row_indices

# The test uses the most frequent words of a sample, so that it takes milliseconds.
_SAMPLE_DOCUMENTS, _SAMPLE_WORDS, _MAX_WORD_COUNT = 2000, 200, 10
_MIN_DOCUMENTS = 50  # With fewer documents that have two of those words, the test has no power.
# Each stage's further shuffles, and the z-score that ends the test. Most text ends it in the first.
_STAGES = (4, 20), (20, 3)

_log = logging.getLogger(__name__)


def warn_if_unstructured(counts: Partitioned[sp.csr_matrix], rng: np.random.Generator) -> None:
    """Log a warning if `is_unstructured` is true."""
    if is_unstructured(counts, rng):
        _log.warning(
            "The words of these documents go together no more than shuffled words do, so the "
            "topics may be chance."
        )


def is_unstructured(counts: Partitioned[sp.csr_matrix], rng: np.random.Generator) -> bool:
    """Return whether words co-occur no more than after a shuffle. Too few documents give False."""
    sample = counts.take(np.sort(sample_row_indices(len(counts), _SAMPLE_DOCUMENTS, rng)))
    totals = np.bincount(sample.indices, sample.data, sample.shape[1])
    sample = sample[:, np.argsort(-totals, kind="stable")[:_SAMPLE_WORDS]]
    sample.data = np.minimum(sample.data, _MAX_WORD_COUNT)
    if np.count_nonzero(sample.getnnz(1) >= 2) < _MIN_DOCUMENTS:
        return False

    n_words = sample.shape[1]
    observed = _sum_squared_correlations(sample.indptr, sample.indices, n_words)
    null_statistics = []
    for n_shuffles, min_z_score in _STAGES:
        for _ in range(n_shuffles):
            null_statistics.append(_sum_squared_correlations(*shuffle_tokens(sample, rng), n_words))
        if observed > np.mean(null_statistics) + min_z_score * np.std(null_statistics, ddof=1):
            return False
    return True


def shuffle_tokens(counts: sp.csr_matrix, rng: np.random.Generator) -> tuple[Array, Array]:
    """Permute all tokens, preserving document lengths and word totals. Counts are rounded up.

    Return `indptr` (n_documents + 1,) and each token's word index (n_tokens,).
    """
    repeats = np.ceil(counts.data).astype(int)
    indptr = np.r_[0, np.cumsum(repeats)][counts.indptr]
    return indptr, rng.permutation(np.repeat(counts.indices, repeats))


def _sum_squared_correlations(indptr: Array, words: Array, n_words: int) -> float:
    """Sum the squared correlations between different words' presence, given document length."""
    presence = np.zeros((len(indptr) - 1, n_words), np.float32)
    presence[np.repeat(np.arange(len(presence)), np.diff(indptr)), words] = 1
    # Any two words co-occur in long documents, so regress out the document length.
    length_polynomials = np.vander(presence.mean(1), 3).astype(np.float32)
    with limit_blas_threads():
        basis = np.linalg.qr(length_polynomials).Q
        presence -= basis @ (basis.T @ presence)
        covariances = presence.T @ presence
    standard_deviations = np.sqrt(np.maximum(np.diag(covariances), 1e-9))
    correlations = covariances / np.outer(standard_deviations, standard_deviations)
    return float(np.square(np.triu(correlations, 1)).sum())
