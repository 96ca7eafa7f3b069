"""Small random blocks, and the assertions on LDA's kernels that several test modules share."""

import naive
import numpy as np
import pytest
import scipy.sparse as sp

from topicmix.kernels import cpu
from topicmix.kernels.layout import to_table
from topicmix.kernels.quadrature import CVB0_MIN_TOKENS, compute_quadrature_rules
from topicmix.models.blocks import make_block

TOPIC_COUNTS = [1, 3, 16, 17, 40]  # below, at and above `SIMD_WIDTH`


def make_random_block(seed, n_topics, n_docs=25, n_words=60, max_length=30):
    """Return a count matrix, its block, topics of shape (n_words, n_topics), and the generator."""
    rng = np.random.default_rng(seed)
    lengths = [0, 1, 2, 8, 9, *rng.integers(0, max_length, n_docs - 5)]
    matrix = sp.csr_matrix([rng.multinomial(n, rng.dirichlet(np.ones(n_words))) for n in lengths])
    topics = rng.dirichlet(np.full(n_words, 0.3), n_topics).T
    topics = topics + 1e-5 * rng.random((n_words, n_topics))
    return matrix, make_block(matrix, np.arange(n_docs)), topics, rng


def make_penalties(n_topics, penalty):
    return to_table(np.full(n_topics, penalty), fill=np.inf)


def make_lda_tables(kernels, topics, alpha):
    """Return the `topics`, `inverse_marginals` and `prior` of `sweep_lda`, on the device."""
    inverse_marginals = kernels.copy_to_device((1 / (topics @ alpha)).astype("f"))
    return kernels.to_table(topics), inverse_marginals, kernels.to_table(alpha)


def assert_lda_matches_reference(kernels, matrix, block, topics, alpha, n_steps):
    """Compare the sweep and the prediction with the reference, and with the CPU's kernels."""
    n_topics, tables = len(alpha), make_lda_tables(kernels, topics, alpha)
    by_word, by_doc = np.zeros_like(topics), np.zeros((matrix.shape[0], n_topics))
    for doc, row in enumerate(matrix):
        responsibilities = naive.compute_responsibilities(
            topics[row.indices], row.data, alpha, n_steps
        )
        entry_counts = responsibilities * row.data[:, None]
        by_word[row.indices] += entry_counts
        by_doc[doc] = entry_counts.sum(0)
    actual = kernels.sweep_lda(block, *tables, n_steps)
    table, words = kernels.copy_to_host(actual.table), kernels.copy_to_host(actual.words)
    assert table[:, :n_topics] == pytest.approx(by_word[words], rel=1e-3, abs=4e-4)
    assert not table[:, n_topics:].any()
    # `test_kernel_lda_prediction.py` checks the predictions for shorter documents.
    rules = kernels.copy_to_device(compute_quadrature_rules(alpha))
    is_long = matrix.sum(1).A1 >= CVB0_MIN_TOKENS
    counts = kernels.predict_topic_counts(block, *tables, rules, n_steps)
    counts = kernels.copy_to_host(counts)[:, :n_topics]
    assert counts[is_long] == pytest.approx(by_doc[is_long], rel=1e-3, abs=2e-4)
    on_cpu = cpu.predict_topic_counts(block, *map(kernels.copy_to_host, (*tables, rules)), n_steps)
    assert counts == pytest.approx(on_cpu[:, :n_topics], rel=1e-3, abs=2e-4)
    on_cpu = cpu.sweep_lda(block, *map(kernels.copy_to_host, tables), n_steps)
    assert actual.sums == pytest.approx(on_cpu.sums, rel=1e-3)


def assert_greedy_matches_cpu(kernels, block, costs, penalties):
    actual = kernels.copy_to_host(kernels.assign_topics_greedy(block, costs, penalties).topics)
    expected = cpu.assign_topics_greedy(block, kernels.copy_to_host(costs), penalties).topics
    assert (actual == expected).all()


def make_vector_block(vectors):
    return make_block(sp.csr_matrix(vectors), np.arange(len(vectors)))
