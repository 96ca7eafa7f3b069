"""The sparse tables and the sweep on them, against dense arithmetic on one entry at a time."""

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_samples import make_random_block

from topicmix.kernels.cpu.lda_sparse import (
    build_sparse_topics,
    choose_active_topics,
    sweep_lda_sparse,
)
from topicmix.kernels.cpu.sparse_tables import (
    SparseTable,
    scale_sparse_table,
    sum_sparse_columns,
    sum_sparse_tables,
)

N_WORDS, N_TOPICS = 60, 40


def to_sparse_table(dense):
    matrix = sp.csr_matrix(dense.astype("f"))
    return SparseTable(matrix.indptr.astype("i8"), matrix.indices.astype("u2"), matrix.data)


def to_dense(table):
    arrays = table.values, table.topics.astype(int), table.indptr
    return sp.csr_matrix(arrays, (N_WORDS, N_TOPICS)).toarray()


def make_random_counts(rng):
    return rng.gamma(1, 3, (N_WORDS, N_TOPICS)) * (rng.random((N_WORDS, N_TOPICS)) < 0.2)


def make_random_topics(rng):
    counts, alpha = make_random_counts(rng), rng.uniform(0.02, 0.3, N_TOPICS)
    scale, background = 1 / (counts.sum(0) + 0.6), rng.uniform(0, 0.002, N_WORDS).astype("f")
    topics = build_sparse_topics(to_sparse_table(counts), 0.01, scale, alpha, background)
    return topics, (counts + 0.01) * scale + background[:, None]


@pytest.mark.parametrize("n_tables", [1, 2, 4])
def test_weighted_sum_keeps_the_cells_above_the_threshold(n_tables):
    rng = np.random.default_rng(n_tables)
    terms = list(
        zip([1.5, -0.5, 1, 0.1], [make_random_counts(rng) for _ in range(n_tables)], strict=False)
    )
    expected = sum(weight * table for weight, table in terms)
    actual = sum_sparse_tables([(w, to_sparse_table(table)) for w, table in terms], N_TOPICS, 0.3)
    assert to_dense(actual) == pytest.approx(expected * (expected > 0.3), abs=1e-5)
    assert len(actual.values) == (expected > 0.3).sum()


def test_scaling_and_column_sums_equal_the_dense_results():
    rng = np.random.default_rng(0)
    counts, by_word, by_topic = make_random_counts(rng), rng.random(60, "f"), rng.random(40, "f")
    actual = scale_sparse_table(to_sparse_table(counts), by_word, by_topic)
    assert to_dense(actual) == pytest.approx(counts * by_word[:, None] * by_topic, rel=1e-5)
    assert sum_sparse_columns(actual, N_TOPICS) == pytest.approx(to_dense(actual).sum(0), rel=1e-5)


def test_votes_are_the_largest_shares_of_a_word_independently_of_alpha():
    topics, probabilities = make_random_topics(np.random.default_rng(0))
    assert topics.marginals == pytest.approx(probabilities @ topics.alpha, rel=1e-5)
    shares = to_dense(topics.counts) * topics.scale / probabilities.sum(1, keepdims=True)
    assert to_dense(topics.votes) == pytest.approx(shares * (shares > 0.04), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_active_topics_have_the_highest_pairwise_vote_scores(seed):
    matrix, block, _, rng = make_random_block(seed, 1, max_length=80)
    votes = make_random_topics(rng)[0].votes
    block = block._replace(indices=block.words[block.indices])
    for row, active in zip(matrix, choose_active_topics(block, votes, N_TOPICS, 16), strict=True):
        row_votes, counts = to_dense(votes)[row.indices].astype(float), row.data
        pairs = np.outer(counts, counts) - np.diag(counts * (counts + 1) / 2)
        scores = np.einsum("ij,it,jt->t", pairs, row_votes, row_votes) + 0.01 * counts @ row_votes
        assert len(set(active)) == 16
        assert scores[active] == pytest.approx(np.sort(scores)[::-1][:16], rel=1e-3, abs=1e-6)


def solve_sparse_cvb0(probabilities, counts, alpha, active):
    """Run CVB0 over all topics to convergence, with the document term only in the `active` ones."""
    is_active = np.isin(np.arange(len(alpha)), active)
    responsibilities = probabilities * alpha / (probabilities @ alpha)[:, None]
    totals = np.ones(len(counts))
    for _ in range(150):
        for i, count in enumerate(counts):
            other_counts = counts @ responsibilities - (count + 1) / 2 * responsibilities[i]
            weights = probabilities[i] * (alpha + other_counts * is_active)
            responsibilities[i], totals[i] = weights / weights.sum(), weights.sum()
    return responsibilities, totals


@pytest.mark.parametrize("n_active", [16, 32])
def test_sparse_sweep_converges_to_the_reference_fixed_point(n_active):
    matrix, block, _, rng = make_random_block(n_active, 1, n_docs=12, max_length=80)
    topics, probabilities = make_random_topics(rng)
    alpha = 10 * topics.alpha  # A large alpha gives a unique fixed point, for any update order.
    topics = build_sparse_topics(topics.counts, 0.01, topics.scale, alpha, topics.background)
    corpus_block = block._replace(indices=block.words[block.indices])
    expected, score = np.zeros_like(probabilities), 0
    for row, active in zip(
        matrix, choose_active_topics(corpus_block, topics.votes, N_TOPICS, n_active), strict=True
    ):
        responsibilities, totals = solve_sparse_cvb0(
            probabilities[row.indices], row.data, alpha, active
        )
        expected[row.indices] += responsibilities * row.data[:, None]
        score += row.data @ np.log(totals / (max(row.sum() - 1, 1) + alpha.sum()))

    actual = sweep_lda_sparse(block, topics, n_active, 150, 0)
    counts = to_dense(actual.counts) + actual.prior_weights[:, None] * probabilities * alpha
    assert counts == pytest.approx(expected, abs=2e-3)
    assert counts.sum(1) == pytest.approx(matrix.sum(0).A1, rel=1e-4)
    assert actual.sums[0] == pytest.approx(score, rel=1e-3)
