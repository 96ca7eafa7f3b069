"""`LDA.transform` against the true posterior mean. Errors are total variation distances."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from posterior import compute_exact_mean, estimate_gibbs_mean
from scipy.special import gammaln

from topicmix import LDA
from topicmix.models.lda.estimator import PRIOR_RANGE

N_WORDS = 200
SHARP, OVERLAPPING = 0.03, 0.5  # the Dirichlet concentrations of the random topics


def make_fitted_lda(topics, alpha, device="cpu"):
    model = LDA(len(alpha), device=device)
    model.components_, model.doc_topic_prior_ = topics, np.asarray(alpha, float)
    model.n_features_in_, model.word_counts_ = topics.shape[1], np.ones(topics.shape[1])
    model.topic_shares_ = np.full(len(alpha), 1 / len(alpha))
    return model


def make_random_problem(n_topics, alpha_sum, concentration, lengths=range(1, 31)):
    """For each length, sample one document from the model, and one that repeats a few words."""
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(N_WORDS, concentration), n_topics) + 1e-5
    topics /= topics.sum(1, keepdims=True)
    alpha = rng.uniform(0.5, 1.5, n_topics)
    alpha *= alpha_sum / alpha.sum()
    rows = []
    for length in lengths:
        probabilities = rng.dirichlet(alpha) @ topics
        repeated_words = rng.choice(N_WORDS, 1 + length // 4, p=probabilities)
        rows.append(rng.multinomial(length, probabilities))
        rows.append(np.bincount(rng.choice(repeated_words, length), minlength=N_WORDS))
    return topics, alpha, np.array(rows)


def compute_true_means(topics, alpha, rows):
    documents = [np.repeat(topics.T / topics.max(0)[:, None], row, axis=0) for row in rows]
    if len(alpha) <= 4:
        return np.array([compute_exact_mean(likelihoods, alpha) for likelihoods in documents])
    return np.array([estimate_gibbs_mean(likelihoods, alpha, 1500, 0) for likelihoods in documents])


def compute_total_variation(actual, expected):
    return np.abs(actual - expected).sum(-1) / 2


def test_the_references_equal_a_sum_over_every_assignment():
    likelihoods, alpha = np.random.default_rng(0).random((6, 3)), np.array([0.02, 0.1, 0.7])
    expected = np.zeros(3)
    for topics in itertools.product(range(3), repeat=6):
        dirichlet = alpha + np.bincount(topics, minlength=3)
        expected += (
            dirichlet * likelihoods[range(6), topics].prod() * np.exp(gammaln(dirichlet).sum())
        )
    expected /= expected.sum()
    assert compute_exact_mean(likelihoods, alpha) == pytest.approx(expected)
    assert estimate_gibbs_mean(likelihoods, alpha, 20_000, 0) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("n_topics", "alpha_sum", "concentration", "mean_error", "max_error"),
    [
        (3, 0.3, SHARP, 0.002, 0.02),
        (3, 0.3, OVERLAPPING, 0.015, 0.06),
        (3, 3, OVERLAPPING, 0.006, 0.04),
        (20, 0.3, SHARP, 0.01, 0.1),
        (20, 3, OVERLAPPING, 0.04, 0.15),
        (100, 3, SHARP, 0.035, 0.36),
        (100, 0.3, OVERLAPPING, 0.08, 0.32),
    ],
)
def test_proportions_are_close_to_the_posterior_mean(
    n_topics, alpha_sum, concentration, mean_error, max_error, device
):
    topics, alpha, rows = make_random_problem(n_topics, alpha_sum, concentration)
    actual = make_fitted_lda(topics, alpha, device).transform(sp.csr_matrix(rows))
    errors = compute_total_variation(actual, compute_true_means(topics, alpha, rows))
    assert errors.mean() < mean_error
    assert errors.max() < max_error
    assert errors[:2].max() < 1e-5  # one token has a closed form


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1])
def test_one_repeated_word_is_close_to_the_posterior_mean_at_every_length(alpha, device):
    """The words range from equally probable in all topics to nearly exclusive to the first."""
    topics = np.array([[1, 1.1, 1.5, 2, 5, 100], [1, 1, 1, 1, 1, 1], [1, 0.1, 0.9, 1, 1, 1]]) / 200
    rows = np.concatenate([length * np.eye(6, dtype=int) for length in range(1, 31)])
    prior = np.full(3, float(alpha))
    errors = compute_total_variation(
        make_fitted_lda(topics, prior, device).transform(rows),
        compute_true_means(topics, prior, rows),
    )
    assert errors.max() < 0.1


def test_proportions_are_continuous_in_the_counts():
    topics, alpha, rows = make_random_problem(20, 1, OVERLAPPING, [9])
    lengths = np.arange(0, 50, 0.002)
    for row in (*rows, np.eye(N_WORDS)[0]):
        scaled_rows = sp.csr_matrix(lengths[:, None]) @ sp.csr_matrix(row / row.sum())
        actual = make_fitted_lda(topics, alpha).transform(scaled_rows)
        assert compute_total_variation(actual[1:], actual[:-1]).max() < 0.002


def test_fractional_counts_and_blends_are_independent_of_device_and_batch(device):
    topics, alpha, rows = make_random_problem(17, 1, SHARP, [0, 1, 4, 20, 36, 45, 70])
    rows = rows * np.random.default_rng(0).uniform(0.5, 1.3, rows.shape)
    rows[0, :35] = 0.01  # many entries, but few tokens
    model = make_fitted_lda(topics, alpha, device)
    actual = model.transform(rows)
    assert actual == pytest.approx(make_fitted_lda(topics, alpha).transform(rows), abs=1e-4)
    assert (model.transform(rows[[9, 4]]) == actual[[9, 4]]).all()


@pytest.mark.parametrize("alpha", PRIOR_RANGE)
def test_proportions_are_accurate_for_extreme_priors_and_zero_probabilities(alpha, device):
    topics, _, rows = make_random_problem(3, 1, SHARP, [1, 2, 5, 12, 30])
    topics[topics < topics.max(0) / 2] = 0
    prior = np.full(3, alpha)
    errors = compute_total_variation(
        make_fitted_lda(topics, prior, device).transform(rows),
        compute_true_means(topics, prior, rows),
    )
    assert errors.max() < 0.005
