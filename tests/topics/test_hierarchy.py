"""The topic tree, compared with an exhaustive search, and after edits."""

from itertools import combinations, product

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from topicmix.topics.hierarchy import TopicTree


def make_random_topics(seed, n_topics=20):
    rng = np.random.default_rng(seed)
    vectors = normalize(rng.normal(size=(n_topics, 6)))
    return vectors, rng.dirichlet(np.ones(n_topics))


def to_partition(themes):
    return {frozenset(np.flatnonzero(themes == theme).tolist()) for theme in set(themes)}


def compute_cohesion(group, vectors, shares):
    """Return the weighted sum of a group's cosines with its centroid."""
    topics = list(group)
    weighted_sum = np.sqrt(shares[topics]) @ vectors[topics]
    return weighted_sum @ weighted_sum / np.linalg.norm(weighted_sum) if group else 0


def iter_reference_levels(vectors, shares, themes=None):
    """Yield each level, by trying every pair of groups. Pairs within a theme merge first."""

    def compute_merge_cost(pair):
        a, b = pair
        crosses_themes = themes is not None and themes[min(a)] != themes[min(b)]
        return crosses_themes, sum(
            sign * compute_cohesion(g, vectors, shares) for sign, g in [(1, a), (1, b), (-1, a | b)]
        )

    level = {frozenset([topic]) for topic in range(len(shares))}
    yield level
    while len(level) > 1:
        a, b = min(combinations(level, 2), key=compute_merge_cost)
        level = level - {a, b} | {a | b}
        yield level


@pytest.mark.parametrize("seed", range(5))
def test_themes_are_a_local_optimum_no_worse_than_the_greedy_cut(seed):
    vectors, shares = make_random_topics(seed)

    def sum_cohesion(level):
        return sum(compute_cohesion(group, vectors, shares) for group in level)

    themes = TopicTree.from_cosines(vectors @ vectors.T, shares).themes
    greedy = next(level for level in iter_reference_levels(vectors, shares) if len(level) == 7)
    assert sum_cohesion(to_partition(themes)) >= sum_cohesion(greedy) - 1e-9
    for topic, theme in product(range(20), range(7)):
        moved = np.where(np.arange(20) == topic, theme, themes)
        assert sum_cohesion(to_partition(moved)) <= sum_cohesion(to_partition(themes)) + 1e-9


@pytest.mark.parametrize("seed", range(5))
def test_cuts_and_merges_equal_the_exhaustive_search(seed):
    vectors, shares = make_random_topics(seed)
    tree = TopicTree.from_cosines(vectors @ vectors.T, shares)
    nodes = {topic: frozenset([topic]) for topic in range(20)}
    merges = tree.to_linkage_table().rows()
    for level in iter_reference_levels(vectors, shares, tree.themes):
        assert to_partition(tree.cut(len(level))) == level
        if len(set(tree.heights)) == 19 and len(level) > 1:  # Equal heights have no order.
            assert set(nodes.values()) == level
            node, left, right, _ = merges.pop(0)
            nodes[node] = nodes.pop(left) | nodes.pop(right)
    assert tree.to_linkage_table()["distance"].is_sorted()
    assert (np.diff(np.bincount(tree.themes, shares)) <= 0).all()


@pytest.mark.parametrize("seed", range(20))
def test_edits_and_additions_preserve_the_other_topics_hierarchy(seed):
    vectors, shares = make_random_topics(seed, 24)
    cosines = vectors @ vectors.T if seed else np.eye(24)  # The identity makes all heights equal.
    tree = TopicTree.from_cosines(cosines[:20, :20], shares[:20])
    levels = [tree.cut(n) for n in range(1, 21)]

    extended = tree.add_topics(cosines, shares)
    extended.validate(24)
    assert (extended.themes[:20] == tree.themes).all()
    old_levels = [to_partition(level) for level in levels]
    assert all(to_partition(extended.cut(n)[:20]) in old_levels for n in range(1, 25))

    sources = np.random.default_rng(seed).integers(20, size=15)
    edited = tree.remap_leaves(sources)
    edited.validate(15)
    assert to_partition(edited.themes) == to_partition(tree.themes[sources])
    for n in range(1, len(set(sources)) + 1):
        assert len(set(edited.cut(n))) == n
        assert not seed or to_partition(edited.cut(n)) in [
            to_partition(level[sources]) for level in levels
        ]


def test_new_topic_joins_its_neighbors_theme_unless_it_is_an_outlier():
    rng = np.random.default_rng(0)
    vectors = normalize(np.eye(4)[[0, 1, 2] * 3 + [1, 3]] + 0.1 * rng.normal(size=(11, 4)))
    vectors[9] = vectors[1]
    cosines, shares = vectors @ vectors.T, np.ones(11) / 11
    themes = TopicTree.from_cosines(cosines[:9, :9], shares[:9]).add_topics(cosines, shares).themes
    assert to_partition(themes) == set(map(frozenset, [(0, 3, 6), (1, 4, 7, 9), (2, 5, 8), (10,)]))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("n_topics", [2, 3, 4])
def test_topics_that_sum_to_zero_have_finite_heights(n_topics, seed):
    vectors = np.linalg.qr(np.random.default_rng(seed).normal(size=(9, n_topics))).Q.T
    vectors = normalize(vectors - vectors.mean(0)).astype(np.float32)
    with np.errstate(invalid="raise"):
        tree = TopicTree.from_cosines(vectors @ vectors.T, np.full(n_topics, 1 / n_topics))
    tree.validate(n_topics)
