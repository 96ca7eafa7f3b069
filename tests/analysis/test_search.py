"""Partitioned searches, compared with a sort of all documents."""

import numpy as np
import pytest
import scipy.sparse as sp
from planted_corpora import FIVE_THEME_TEXTS, fit_five_topic_analysis
from sklearn.metrics.pairwise import cosine_similarity

from topicmix.analysis.search import (
    compute_tfidf_cosines,
    find_representative_documents,
    find_similar_documents,
    sample_nonempty_rows,
)
from topicmix.errors import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned

PROPORTIONS = np.random.default_rng(0).dirichlet(np.ones(4), 50)
IS_NONEMPTY = np.arange(50) % 7 > 0


def split_unevenly(rows):
    return Partitioned.from_value(rows, LocalExecutor(1)).repartition([0, 1, 20, 50])


def test_similar_documents_equal_a_full_sort():
    similarity = np.sqrt(PROPORTIONS * PROPORTIONS[7]).sum(1)
    expected = [row for row in np.argsort(-similarity) if IS_NONEMPTY[row]][:6]
    rows, scores = find_similar_documents(
        split_unevenly(PROPORTIONS), split_unevenly(IS_NONEMPTY), PROPORTIONS[7], 6
    )
    assert rows.tolist() == expected
    assert scores == pytest.approx(similarity[expected])


def test_similarity_averages_topics_and_words():
    rng = np.random.default_rng(1)
    counts, idf = rng.poisson(0.5, (50, 9)).astype(float), rng.uniform(1, 4, 9)
    counts[3], query = 0, np.array([[1.0, 0, 2, 0, 0, 0, 1, 0, 0]])
    cosines = cosine_similarity(np.log1p(counts) * idf, np.log1p(query) * idf)[:, 0]
    similarity = (np.sqrt(PROPORTIONS * PROPORTIONS[7]).sum(1) + cosines) / 2
    expected = [row for row in np.argsort(-similarity) if IS_NONEMPTY[row]]
    actual_cosines = compute_tfidf_cosines(
        split_unevenly(sp.csr_matrix(counts)), sp.csr_matrix(query), idf
    )
    rows, scores = find_similar_documents(
        split_unevenly(PROPORTIONS), split_unevenly(IS_NONEMPTY), PROPORTIONS[7], 50, actual_cosines
    )
    assert rows.tolist() == expected
    assert scores == pytest.approx(similarity[expected])


def test_representatives_exclude_empty_duplicate_and_one_word_documents():
    proportions, counts = PROPORTIONS.copy(), np.ones((50, 30))
    proportions[[0, 1]] = [1, 0, 0, 0]  # Row 0 is empty, and row 1 has one word.
    counts[1, 1:] = 0
    proportions[[2, 30]] = [0.97, 0.01, 0.01, 0.01]
    topics, rows, row_proportions = find_representative_documents(
        split_unevenly(proportions),
        split_unevenly(sp.csr_matrix(counts)),
        split_unevenly(IS_NONEMPTY),
        3,
    )
    eligible_rows = [row for row in range(2, 50) if IS_NONEMPTY[row] and row != 30]
    for topic in range(4):
        expected = sorted(eligible_rows, key=lambda row: -proportions[row, topic])[:3]
        assert rows[topics == topic].tolist() == expected
    assert (row_proportions == proportions[rows]).all()


@pytest.mark.parametrize("max_rows", [10, 99])
def test_sampled_rows_are_distinct_and_nonempty(max_rows):
    rows = sample_nonempty_rows(split_unevenly(IS_NONEMPTY), max_rows, np.random.default_rng(0))
    assert len(set(rows)) == min(max_rows, IS_NONEMPTY.sum())
    assert IS_NONEMPTY[rows].all()


def test_query_finds_documents_with_its_topic_and_words():
    texts = [
        f"{text} quasar" if row in (50, 100, 150) else text
        for row, text in enumerate(FIVE_THEME_TEXTS)
    ]
    analysis = fit_five_topic_analysis(texts)
    assert set(analysis.similar("quasar", 3)["row"]) == {50, 100, 150}
    assert (analysis.similar("quasar", 20)["row"] % 5 == 0).all()
    with pytest.raises(InputError, match="The query has no word"):
        analysis.similar("zzz")
