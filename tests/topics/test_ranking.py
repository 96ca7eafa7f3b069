"""Rankings of words against their definitions."""

import numpy as np
import pytest

from topicmix.topics.ranking import compute_word_scores, find_top_k


def test_rankings_match_their_definitions():
    topics, shares = np.array([[0.6, 0.3, 0.1], [0.7, 0.05, 0.25]]), np.array([0.75, 0.25])
    relevance = 0.4 * np.log(topics) + 0.6 * np.log(topics / (shares @ topics))
    assert compute_word_scores(topics, shares, "relevance", 0.4) == pytest.approx(relevance)
    frequency_ranks, exclusivity_ranks = np.array([3, 2, 1]) / 3, np.array([2, 3, 1]) / 3
    assert compute_word_scores(topics, shares, "frex")[0] == pytest.approx(
        2 / (1 / frequency_ranks + 1 / exclusivity_ranks)
    )


@pytest.mark.parametrize("k", [0, 1, 7, 99])
def test_top_k_equals_a_stable_sort(k):
    scores = np.random.default_rng(0).integers(0, 6, 40)
    assert find_top_k(scores, k).tolist() == sorted(range(40), key=lambda i: -scores[i])[:k]


@pytest.mark.parametrize("n_raised", [0, 3, 30, 3000])
@pytest.mark.parametrize("base_score", [0, -np.inf])
def test_top_k_handles_mostly_equal_scores(n_raised, base_score):
    rng, scores = np.random.default_rng(0), np.full(5003, base_score, float)
    scores[rng.choice(len(scores), n_raised)] = rng.integers(1, 500, n_raised)
    scores[-4:] = 600  # These are in the last chunk, which is short.
    assert find_top_k(scores, 10).tolist() == sorted(range(5003), key=lambda i: -scores[i])[:10]
