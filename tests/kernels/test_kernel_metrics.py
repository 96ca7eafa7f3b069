"""The kernels for typicality, group moments and coherence, against direct computations."""

import numpy as np
import pytest
import scipy.sparse as sp

from topicmix.kernels.cpu.metrics import (
    compute_explained_fractions,
    count_window_cooccurrences,
    sum_moments_by_key,
)
from topicmix.kernels.layout import to_table


def test_explained_fractions_equal_a_mean_over_tokens():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.3, (20, 9)) * (np.arange(20) > 0)[:, None]
    topics, proportions = rng.dirichlet(np.ones(9), 37), rng.dirichlet(np.ones(37), 20)
    word_weights, sparse = rng.random(9), sp.csr_matrix(counts, dtype=float)
    actual = compute_explained_fractions(
        sparse.indptr.astype(np.int64),
        sparse.indices.astype(np.int64),
        sparse.data,
        to_table(proportions),
        to_table((topics / topics.mean(0)).T),
        word_weights,
    )
    for row, doc_proportions, fraction in zip(counts, proportions, actual, strict=True):
        probabilities = doc_proportions @ topics
        posteriors = (word_weights * probabilities / (probabilities + topics.mean(0))).repeat(row)
        assert fraction == pytest.approx(posteriors.mean() if row.any() else 0, rel=1e-5)


def test_moments_equal_the_sums_over_the_rows_of_each_key():
    rng = np.random.default_rng(0)
    values, keys = rng.normal(size=(200, 19)), rng.choice([-1, 7, 0, 3], 200)
    present, moments = sum_moments_by_key(values, keys, 9)
    assert sorted(present) == [0, 3, 7]
    for key, (sums, squares) in zip(present, moments, strict=True):
        assert np.allclose(sums, values[keys == key].sum(0))
        assert np.allclose(squares, (values[keys == key] ** 2).sum(0))


@pytest.mark.parametrize("window_size", [1, 3, 8, 50])
def test_cooccurrences_equal_a_count_over_all_windows(window_size):
    """No word repeats within a document, so gensim's rule for repeats has no effect."""
    rng = np.random.default_rng(window_size)
    docs = [rng.permutation(12)[:length] for length in (0, 1, 3, 7, 12, 12)]
    top_words = np.array([[4, 0, 9], [9, 2, 11]])
    cells = np.argsort(top_words.ravel())
    cell_starts = np.searchsorted(top_words.ravel()[cells], np.arange(13))
    indptr, words = np.cumsum([0, *map(len, docs)]), np.concatenate(docs).astype(np.uint32)
    actual, n_windows = count_window_cooccurrences(
        indptr, words, window_size, top_words, cell_starts, cells
    )

    windows = [
        set(doc[i : i + window_size])
        for doc in docs
        for i in range(max(1, len(doc) - window_size + 1))
    ]
    assert n_windows == len(windows)
    for topic, first, second in np.ndindex(actual.shape):
        pair = {top_words[topic, first], top_words[topic, second]}
        assert actual[topic, first, second] == sum(pair <= window for window in windows)
