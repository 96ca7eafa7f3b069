"""Training weights stop a huge or heavily duplicated document from dominating a topic."""

import numpy as np
import pytest
import scipy.sparse as sp
from samples import compute_matched_distance, make_planted_counts, make_themed_texts

from topicmix import LDA, Vectorizer
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.text.cleaning.training_weights import apply_row_weights, compute_training_weights

N_DOCS, N_WORDS = 900, 300


def partition_counts(counts):
    return Partitioned.from_value(sp.csr_matrix(counts), LocalExecutor(1))


def make_counts_with_outliers(kind):
    counts, topics = make_planted_counts(N_DOCS, n_words=N_WORDS)
    rng = np.random.default_rng(1)
    if kind == "huge":
        rows = rng.multinomial(60_000, rng.dirichlet(np.full(N_WORDS, 0.2)), 1)
    else:
        rows = np.zeros((600, N_WORDS), int)
        rows[:, rng.choice(N_WORDS, 50, replace=False)] = 1
    if kind == "form letter":  # Each has three additional random words.
        rows += rng.multinomial(3, np.full(N_WORDS, 1 / N_WORDS), len(rows))
    return sp.vstack([counts, sp.csr_matrix(rows)], "csr"), topics


@pytest.mark.parametrize("kind", ["huge", "copies", "form letter"])
def test_weights_recover_planted_topics_despite_outliers(kind):
    counts, topics = make_counts_with_outliers(kind)
    result = compute_training_weights(partition_counts(counts))
    weights = result.weights.to_memory()
    assert (weights[:N_DOCS] == 1).all()
    assert (result.n_huge, result.n_copies) == ((1, 0) if kind == "huge" else (0, 597))
    assert len(result.format_lines()) == 1
    unweighted_distance, weighted_distance = (
        compute_matched_distance(topics, LDA(5, n_jobs=1).fit(rows).components_)
        for rows in (counts, apply_row_weights(counts, weights))
    )
    assert weighted_distance < 0.08
    assert unweighted_distance > 0.3


def test_weights_are_independent_of_partitioning():
    counts = sp.vstack(
        [make_counts_with_outliers("form letter")[0], make_counts_with_outliers("huge")[0]], "csr"
    )
    corpus = partition_counts(counts[np.random.default_rng(0).permutation(counts.shape[0])])
    first, second = map(
        compute_training_weights, (corpus, corpus.repartition([0, 2, 5, 700, len(corpus)]))
    )
    assert first[1:] == second[1:] == (597, 1)
    assert np.array_equal(first.weights.to_memory(), second.weights.to_memory())
    assert (first.weights.to_memory() == 0).sum() == 597


@pytest.mark.parametrize(
    "texts",
    [
        *(make_themed_texts(300, length) for length in (3, 6, 12, 20, 25, 100)),
        make_themed_texts(100) + ["lost card", "card declined abroad"] * 200,
        make_themed_texts(6, 8) * 50,
        [*make_themed_texts(10), " ".join(make_themed_texts(500))],
        make_themed_texts(200, 5) + make_themed_texts(200, 200) + [""] * 300,
    ],
)
def test_ordinary_corpus_has_no_weights(texts):
    counts = Vectorizer(min_df=1, max_df=1.0, language="en", n_jobs=1).fit_transform(texts)
    assert compute_training_weights(partition_counts(counts)) == (None, 0, 0)
