"""Coherence, compared with naive window counts and with gensim."""

import naive
import numpy as np
import pytest
from samples import make_planted_counts

from topicmix import coherence
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.topics.coherence import _compute_joint_probabilities


@pytest.mark.parametrize("size", [1, 4, 11, 1000])
def test_window_counts_equal_the_reference(size):
    rng = np.random.default_rng(size)
    documents = [rng.integers(0, 15, n).tolist() for n in (0, 1, 4, 5, 30, 80)]
    top_words = [np.array([3, 1, 7, 9]), np.array([7, 2]), np.array([15, 0, 3])]
    halves = [
        (np.cumsum([0, *map(len, half)]), np.concatenate(half))
        for half in (documents[:4], documents[4:])
    ]
    [actual] = _compute_joint_probabilities(
        top_words, Partitioned.from_partitions(LocalExecutor(1), halves), 16, [size]
    )
    for words, probabilities in zip(top_words, actual, strict=True):
        joint_counts, n_windows = naive.count_windows(documents, size, words)
        assert probabilities == pytest.approx(joint_counts / n_windows)


def test_coherence_matches_gensim():
    gensim = pytest.importorskip("gensim")
    rng = np.random.default_rng(0)
    counts, topics = make_planted_counts(80, length=150)
    documents = [
        [f"w{w}" for w in rng.permutation(np.repeat(row.indices, row.data))[: rng.integers(5, 150)]]
        for row in counts
    ]
    top_words = [[f"w{w}" for w in np.argsort(-topic)[:8]] for topic in topics]
    actual, dictionary = coherence(top_words, documents), gensim.corpora.Dictionary(documents)
    for column, name, window in (
        ("umass", "u_mass", None),
        ("npmi", "c_npmi", 1000),
        ("c_v", "c_v", None),
    ):
        reference = gensim.models.CoherenceModel(
            topics=top_words,
            texts=documents,
            dictionary=dictionary,
            coherence=name,
            window_size=window,
            processes=1,
        )
        assert actual[column].to_list() == pytest.approx(
            reference.get_coherence_per_topic(), abs=1e-6
        )


def test_coherence_is_finite_for_absent_and_disjoint_words():
    table = coherence([["a", "b"], ["a", "c"], ["zzz", "a"]], [["a", "b"], ["c"], ["a", "b"]])
    assert np.isfinite(table.to_numpy()).all()
    assert table["npmi"].to_list() == pytest.approx([1, -0.95, -1], abs=0.01)
    assert table["umass"][0] > table["umass"][1] > table["umass"][2]
