import numpy as np
import pytest
import scipy.sparse as sp
from planted_corpora import fit_analysis, fit_five_topic_analysis, sample_documents

from topicmix import InputError

GROUPS = np.array(["left", "right", "centre"] * 400)


@pytest.fixture(scope="module")
def planted_wording():
    """In topic 0, "left" prefers w0 and the others w1. One author in "right" overuses w2."""
    rng = np.random.default_rng(0)
    topics = np.kron(np.eye(4), np.full(30, 1 / 30))
    _, proportions, _ = sample_documents(np.full((1200, 4), 0.25), 1, rng, 1, topics)
    probabilities, authors = proportions @ topics, np.arange(1200) % 60
    for members, frequent_word, rare_word in [(GROUPS == "left", 0, 1), (GROUPS != "left", 1, 0)]:
        probabilities[members, frequent_word] *= 1.6
        probabilities[members, rare_word] *= 0.4
    probabilities[authors == 1, 2] *= 30
    counts = sp.csr_matrix(rng.multinomial(80, probabilities / probabilities.sum(1, keepdims=True)))
    return *fit_analysis(counts, proportions), authors


def test_only_planted_wording_is_significant(planted_wording):
    analysis, ids, authors = planted_wording
    table = analysis.wording(ids[0], GROUPS, ("left", "right"), cluster=authors, n_words=30)
    significant = table.filter(table["q"] < 0.05)
    assert significant.select("group", "word").rows() == [("left", "w0"), ("right", "w1")]
    assert significant["ratio"].to_list() == pytest.approx([4, 4], rel=0.25)
    assert significant["rate"].to_list() == pytest.approx([1.6 / 30] * 2, rel=0.15)
    assert analysis.wording(ids[1], GROUPS, ("left", "right"))["q"].min() > 0.05


def test_word_of_one_author_is_significant_only_without_clusters(planted_wording):
    analysis, ids, authors = planted_wording
    unclustered, clustered = (
        analysis.wording(ids[0], GROUPS, "right", cluster=cluster, n_words=30).filter(word="w2")
        for cluster in (None, authors)
    )
    assert unclustered["p"].item() < 0.01 < 0.1 < clustered["p"].item()
    assert set(analysis.wording(ids[0], GROUPS, "right")["group"]) == {"right", "(others)"}


@pytest.mark.parametrize("between", [None, ("left", "left"), "middle"])
def test_wording_requires_two_distinct_groups(between, planted_wording):
    with pytest.raises(InputError, match="'centre', 'left', 'right'"):
        planted_wording[0].wording(0, GROUPS, between)


def test_wording_labels_combined_groups_like_by_group():
    groups = {"region": ["north", "south"] * 100, "year": ["2024"] * 200}
    analysis = fit_five_topic_analysis()
    table = analysis.wording(0, groups, "south / 2024")
    assert set(table["group"]) == {"south / 2024", "(others)"}
