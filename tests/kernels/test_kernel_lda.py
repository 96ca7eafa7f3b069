"""LDA's sweep (CVB0, the main-topic update and the prior) against independent references."""

import naive
import numpy as np
import pytest
import scipy.sparse as sp
from kernel_samples import (
    TOPIC_COUNTS,
    assert_greedy_matches_cpu,
    assert_lda_matches_reference,
    make_lda_tables,
    make_penalties,
    make_random_block,
)
from samples import make_planted_counts

from topicmix import LDA
from topicmix.models.blocks import make_block


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("n_topics", TOPIC_COUNTS)
def test_sweep_equals_the_reference(n_topics, n_steps, kernels):
    matrix, block, topics, rng = make_random_block(n_topics, n_topics, max_length=200)
    assert_lda_matches_reference(
        kernels, matrix, block, topics, rng.uniform(0.02, 0.3, n_topics), n_steps
    )


@pytest.mark.parametrize(("n_topics", "n_steps"), [(3, 2), (17, 1)])
def test_warm_sweep_starts_from_the_cached_counts_and_updates_them(n_topics, n_steps, kernels):
    matrix, block, topics, rng = make_random_block(n_topics, n_topics, n_docs=12, max_length=200)
    alpha, before = rng.uniform(0.02, 0.3, n_topics), rng.gamma(0.3, 9, (12, n_topics))
    cached_counts = kernels.to_table(before)
    actual = kernels.sweep_lda_warm(
        block, *make_lda_tables(kernels, topics, alpha), n_steps, cached_counts, 0.5
    )

    by_word, after = np.zeros_like(topics), before.copy()
    for doc, row in enumerate(matrix):
        responsibilities = naive.compute_responsibilities(
            topics[row.indices], row.data, alpha, n_steps, before[doc]
        )
        by_word[row.indices] += responsibilities * row.data[:, None]
        if row.sum() > 8:
            after[doc] = np.maximum(1.5 * row.data @ responsibilities - 0.5 * before[doc], 0)
    table, words = kernels.copy_to_host(actual.table), kernels.copy_to_host(actual.words)
    assert table[:, :n_topics] == pytest.approx(by_word[words], rel=1e-3, abs=4e-4)
    assert kernels.copy_to_host(cached_counts)[:, :n_topics] == pytest.approx(
        after, rel=1e-3, abs=4e-4
    )


def test_kernels_handle_documents_with_over_1024_entries(kernels):
    matrix, block, topics, _ = make_random_block(1, 100, n_docs=7, n_words=1100, max_length=10**6)
    assert np.diff(matrix.indptr).max() > 1024
    assert_lda_matches_reference(kernels, matrix, block, topics, np.full(100, 0.1), 2)
    costs = kernels.to_table(-np.log(topics[:, :2]))
    assert_greedy_matches_cpu(kernels, block, costs, make_penalties(2, 3e4))


@pytest.mark.parametrize(("n_tokens", "n_topics"), [(9, 3), (27, 17), (70, 5)])
def test_cvb0_converges_to_the_fixed_point_and_its_log_likelihood(n_tokens, n_topics, kernels):
    rng = np.random.default_rng(n_tokens)
    topics = rng.dirichlet(np.ones(n_tokens), n_topics).T
    alpha = rng.uniform(1, 2, n_topics)  # large enough for a unique fixed point
    block = make_block(sp.csr_matrix(np.ones((1, n_tokens))), np.arange(1))
    actual = kernels.sweep_lda(block, *make_lda_tables(kernels, topics, alpha), 25)

    responsibilities = naive.solve_cvb0(topics, alpha)
    assert kernels.copy_to_host(actual.table)[:, :n_topics] == pytest.approx(
        responsibilities, abs=2e-4
    )
    proportions = alpha + responsibilities.sum(0) - responsibilities  # given the other tokens
    proportions /= proportions.sum(1, keepdims=True)
    assert actual.sums[0] == pytest.approx(np.log((topics * proportions).sum(1)).sum(), rel=1e-4)


def test_sweep_handles_repeated_and_fractional_counts_in_short_documents(kernels):
    _, _, topics, rng = make_random_block(0, 5)
    rows = np.zeros((4, len(topics)))
    rows[:, :3] = [[8, 0, 0], [3, 4, 1], [0.3, 2.5, 1], [0, 0.01, 7.9]]
    matrix = sp.csr_matrix(rows)
    block = make_block(matrix, np.arange(4))
    assert_lda_matches_reference(kernels, matrix, block, topics, rng.uniform(0.02, 0.3, 5), 1)


def test_two_tokens_get_the_exact_posterior_and_likelihood(kernels):
    """The redraw probability is chosen for this property. The reference has no main topic."""
    rng = np.random.default_rng(0)
    topics, alpha = rng.dirichlet(np.ones(4), 3).T[:2], np.array([0.05, 0.3, 1.2])
    block = make_block(sp.csr_matrix(np.ones((1, 2))), np.arange(1))
    actual = kernels.sweep_lda(block, *make_lda_tables(kernels, topics, alpha), 1)

    pairs = (np.outer(alpha, alpha) + np.diag(alpha)) / (alpha.sum() * (alpha.sum() + 1))
    joint = pairs * np.outer(topics[0], topics[1])
    expected = np.array([joint.sum(1), joint.sum(0)]) / joint.sum()
    assert kernels.copy_to_host(actual.table)[:, :3] == pytest.approx(expected, abs=2e-4)
    assert actual.sums[0] == pytest.approx(np.log(joint.sum()), rel=1e-4)


@pytest.mark.parametrize(("alpha_sum", "length"), [(1, 50), (10, 50), (10, 20), (50, 200)])
def test_planted_alpha_sum_is_recovered(alpha_sum, length):
    counts, _ = make_planted_counts(4000, 10, 500, length, alpha=alpha_sum / 10)
    assert LDA(10).fit(counts).doc_topic_prior_.sum() == pytest.approx(alpha_sum, rel=0.2)
