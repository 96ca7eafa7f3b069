"""Agglomerative clustering of topics into a tree, and the themes that a cut of it gives."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.io.frames import Frame
from topicmix.kernels.matrices import normalize
from topicmix.topics.naming.names import MIN_NAME_WORDS, TopicPhrases, generate_group_names
from topicmix.topics.ranking import compute_word_scores, format_top_words, to_word_probabilities

MIN_TOPICS_FOR_THEMES = 21  # A shorter list of topics is as quick to read as its themes.

_MAX_DEFAULT_THEMES, _TOPICS_PER_THEME = 12, 3
# A new topic starts a theme if its nearest-neighbor cosine is below this quantile of the old ones'.
_NEW_THEME_QUANTILE = 0.1
_MAX_REFINEMENT_ITERATIONS = 10  # `_refine_themes` usually converges in a few.
_MIN_HEIGHT_DIFFERENCE = 1e-6  # from the merges within themes to those between them


@dataclass(frozen=True, eq=False)
class TopicTree:
    """A dendrogram, stored as its ordered leaves and the merge height between adjacent leaves.

    In this form a leaf can be added or removed without changing any other. `leaves` and `themes`
    have shape (n_topics,), and `heights` (n_topics - 1,). `themes` is each topic's theme at the
    default level, whose leaves are contiguous. `theme_names` has each theme's pinned name, or None.
    """

    leaves: Array
    heights: Array
    themes: Array
    theme_names: list[str | None]

    @classmethod
    def from_cosines(cls, cosines: Array, shares: Array) -> Self:
        """Cluster topics greedily, refine the themes, and cluster again within and between themes.

        The refinement corrects early merges. Default themes are numbered by descending share.
        """
        weights = _compute_topic_weights(shares)
        n_themes = min(math.ceil(len(shares) / _TOPICS_PER_THEME), _MAX_DEFAULT_THEMES)
        products = cosines * np.outer(weights, weights)  # dot products of the weighted topics
        initial_tree = cls(*_cluster_greedily(products), np.zeros(len(shares), int), [None])
        themes = _refine_themes(products, initial_tree.cut(n_themes))
        leaves, heights = _cluster_by_theme(products, themes)
        by_share = np.argsort(-np.bincount(themes, shares), kind="stable")
        return cls(leaves, heights, by_share.argsort()[themes], [None] * n_themes)

    @property
    def n_themes(self) -> int:
        """The number of themes at the default level."""
        return len(self.theme_names)

    def cut(self, n_themes: int) -> Array:
        """Return each topic's theme. Non-default themes are numbered by their first topic."""
        if n_themes == self.n_themes:
            return self.themes
        is_theme_start = np.zeros(len(self.leaves), int)
        is_theme_start[1 + self._get_merge_order()[::-1][: n_themes - 1]] = 1
        themes = np.cumsum(is_theme_start)[self.leaves.argsort()]
        first_topics = np.unique(themes, return_index=True)[1]
        return first_topics.argsort().argsort()[themes]

    def to_linkage_table(self) -> Frame:
        """List the merges by ascending height. Nodes below n_topics are leaves."""
        n_topics, order = len(self.leaves), self._get_merge_order()
        # A node covers a range of leaves. Both ends of the range store the node and the other end.
        nodes, other_ends = self.leaves.copy(), np.arange(n_topics)
        children = np.zeros((len(order), 2), int)
        for step, boundary in enumerate(order):
            children[step] = sorted(nodes[boundary : boundary + 2])
            first, last = other_ends[boundary], other_ends[boundary + 1]
            nodes[[first, last]], other_ends[[first, last]] = n_topics + step, (last, first)
        left, right = children[:, 0], children[:, 1]
        ids, distances = n_topics + np.arange(len(order)), self.heights[order]
        return Frame({"node": ids, "left": left, "right": right, "distance": distances})

    def remap_leaves(self, sources: Array) -> Self:
        """Return the tree after an edit, in which new topic `i` takes the position of `sources[i]`.

        The remaining topics keep their merge heights, and parts of one topic merge at height 0.
        """
        positions = self.leaves.argsort()[sources]
        leaves = np.argsort(positions, kind="stable")
        spans = zip(positions[leaves[:-1]], positions[leaves[1:]], strict=True)
        heights = np.array([self.heights[start:end].max(initial=0) for start, end in spans], float)
        remaining, themes = np.unique(self.themes[sources], return_inverse=True)
        names = [self.theme_names[theme] for theme in remaining]
        return replace(self, leaves=leaves, heights=heights, themes=themes, theme_names=names)

    def add_topics(self, cosines: Array, shares: Array) -> Self:
        """Return the tree with each new topic beside its nearest topic, or in a new theme.

        New topics come last in `cosines` and `shares`. Existing themes keep their ids and topics.
        """
        tree, weights, n_old = self, _compute_topic_weights(shares), len(self.leaves)
        nearest_cosines = np.where(np.eye(n_old), -1, cosines[:n_old, :n_old]).max(1)
        threshold = np.quantile(nearest_cosines, _NEW_THEME_QUANTILE)
        for topic in range(n_old, len(shares)):
            nearest = int(cosines[topic, :topic].argmax())
            cosine, weight, other_weight = cosines[topic, nearest], weights[topic], weights[nearest]
            cost = _compute_merge_cost(weight**2, other_weight**2, weight * other_weight * cosine)
            tree = tree._insert_leaf(nearest, math.sqrt(cost), is_new_theme=cosine < threshold)
        return tree

    def validate(self, n_topics: int) -> None:
        """Raise `ValueError` unless the deserialized fields form a tree with `n_topics` leaves."""
        if not (
            self.leaves.dtype.kind == self.themes.dtype.kind == "i"
            and sorted(self.leaves) == [*range(n_topics)]
            and (self.themes.shape, self.heights.shape) == ((n_topics,), (n_topics - 1,))
            and np.isfinite(self.heights).all()
            and np.unique(self.themes).tolist() == [*range(self.n_themes)]
            and self._get_theme_boundary_mask().sum() == self.n_themes - 1
        ):
            raise ValueError(f"tree must be a valid dendrogram of {n_topics} topics")

    def _get_theme_boundary_mask(self) -> Array:
        return np.diff(self.themes[self.leaves]) != 0

    def _get_merge_order(self) -> Array:
        """Return the indices that sort `heights`, with the boundaries between themes last."""
        return np.lexsort((self.heights, self._get_theme_boundary_mask()))

    def _insert_leaf(self, topic: int, height: float, is_new_theme: bool) -> Self:
        """Add a leaf at the end of the subtree that contains `topic` and lies below `height`."""
        is_boundary = self._get_theme_boundary_mask()
        if is_new_theme:
            height = max(height, self.heights[~is_boundary].max(initial=0))
            theme, names = self.n_themes, [*self.theme_names, None]
        else:
            height = min(height, self.heights[is_boundary].min(initial=np.inf))
            theme, names = self.themes[topic], self.theme_names
        position = int(np.flatnonzero(self.leaves == topic)[0])
        while position < len(self.heights) and (
            self.heights[position] < height or (is_new_theme and not is_boundary[position])
        ):
            position += 1
        leaves = np.insert(self.leaves, position + 1, len(self.leaves))
        heights, themes = np.insert(self.heights, position, height), np.append(self.themes, theme)
        return replace(self, leaves=leaves, heights=heights, themes=themes, theme_names=names)


@dataclass(frozen=True, eq=False)
class Themes:
    """One cut of the `TopicTree`.

    `topic_themes` is each topic's theme, and `pinned_names` each theme's fixed name or None.
    `topic_phrases` are those of each topic's largest component, or empty. `topic_words` has shape
    (n_topics, n_words), and `topic_sizes` are shares of tokens.
    """

    topic_themes: Array
    pinned_names: list[str | None]
    topic_names: list[str]
    topic_phrases: list[TopicPhrases]
    topic_words: Array
    topic_sizes: Array
    vocabulary: list[str]

    def __len__(self) -> int:
        return len(self.pinned_names)

    @cached_property
    def names(self) -> list[str]:
        """A distinct name for each theme. A theme of one topic has that topic's name."""
        used_names = set(self.pinned_names)
        names = []
        for theme, name in enumerate(self._generate_names()):
            topics = np.flatnonzero(self.topic_themes == theme)
            if len(topics) == 1:
                name = self.topic_names[topics[0]]
            while name in used_names:
                name = f"{name} ({theme})"
            names.append(self.pinned_names[theme] or name)
            used_names.add(names[-1])
        return names

    def format_words(self, n_words: int, by: str) -> list[str]:
        """Return each theme's top words as a comma-separated string."""
        sizes, topics = self.topic_sizes + 1e-12, np.arange(len(self.topic_themes))
        weights = sp.csr_matrix((sizes, (self.topic_themes, topics)))
        probabilities = normalize(weights @ to_word_probabilities(self.topic_words), "l1")
        probabilities[weights @ (self.topic_words > 0) == 0] = 0  # in none of the theme's topics
        scores = compute_word_scores(probabilities, np.bincount(self.topic_themes, sizes), by)
        return format_top_words(scores, self.vocabulary, n_words)

    def build_membership_table(self) -> Frame:
        """Build the table of `TopicModel.themes`, with a row per topic."""
        names = [self.names[theme] for theme in self.topic_themes]
        topics = np.arange(len(names))
        return Frame({"topic": topics, "theme": self.topic_themes, "theme_name": names})

    def build_table(self, shares: Array, n_words: int = 10, by: str = "probability") -> Frame:
        """Build the table of `TopicModel.theme_table` from the topics' `shares`."""
        table = {
            "theme": np.arange(len(self)),
            "theme_name": self.names,
            "share": np.bincount(self.topic_themes, shares),
            "topics": np.bincount(self.topic_themes),
            "words": self.format_words(n_words, by),
        }
        return Frame(table)

    def _generate_names(self) -> list[str]:
        """Name themes by their topics' phrases, or by their top words if there are none."""
        if not any(phrases.name for phrases in self.topic_phrases):
            return self.format_words(MIN_NAME_WORDS, "relevance")
        groups = [np.flatnonzero(self.topic_themes == theme).tolist() for theme in range(len(self))]
        return generate_group_names(groups, self.topic_phrases, self.topic_names, self.topic_sizes)


def compute_topic_cosines(word_probabilities: Array, directions: Array | None) -> Array:
    """Return the cosines of the centered root probabilities, averaged with any of `directions`."""
    roots = np.sqrt(word_probabilities, dtype=np.float32)
    # Without centering, the most generic topic would be the nearest to every other.
    views = [roots - roots.mean(0)] + ([] if directions is None else [directions])
    with limit_blas_threads():
        return np.mean([unit @ unit.T for unit in map(normalize, views)], axis=0, dtype=float)


def _compute_topic_weights(shares: Array) -> Array:
    """Weight by the root of the share: small topics merge first, but less than by plain shares."""
    roots = np.sqrt(shares + 1e-9)
    return roots / roots.sum()


def _compute_merge_cost(
    squared_norm: Array | float, other_squared_norm: Array | float, dot_product: Array | float
) -> Array:
    """Return |a| + |b| - |a + b|: for clusters' weighted sums, the loss of centroid cosine."""
    squares = squared_norm, other_squared_norm, squared_norm + other_squared_norm + 2 * dot_product
    # Centered topics can sum to zero, and rounding can then make the squared norm negative.
    norm, other_norm, merged_norm = (np.sqrt(np.maximum(square, 0)) for square in squares)
    return np.maximum(norm + other_norm - merged_norm, 0)


def _refine_themes(products: Array, themes: Array) -> Array:
    """Move each topic in turn to the theme with the lowest merge cost, until none moves."""
    themes = themes.copy()
    indicator = np.eye(themes.max() + 1)[themes]
    dots = np.einsum("ts,sg->tg", products, indicator)  # of each topic with each theme's sum
    squared_norms = np.einsum("tg,tg->g", indicator, dots)
    for _ in range(_MAX_REFINEMENT_ITERATIONS):
        previous = themes.copy()
        for topic, old in enumerate(previous):
            if np.count_nonzero(themes == old) == 1:
                continue
            self_product = products[topic, topic]
            dots[:, old] -= products[topic]
            squared_norms[old] -= self_product + 2 * dots[topic, old]
            costs = _compute_merge_cost(self_product, squared_norms, dots[topic])
            new = themes[topic] = costs.argmin() if costs.min() < costs[old] else old
            squared_norms[new] += self_product + 2 * dots[topic, new]
            dots[:, new] += products[topic]
        if (themes == previous).all():
            break
    return themes


def _cluster_by_theme(products: Array, themes: Array) -> tuple[Array, Array]:
    """Return the leaves and heights of a greedy tree that merges within themes first."""
    indicator = np.eye(themes.max() + 1)[themes]
    sums = np.einsum("ts,sh->th", products, indicator)
    order, between_heights = _cluster_greedily(np.einsum("tg,th->gh", indicator, sums))
    leaves, within_heights = [], []
    for theme in order:
        topics = np.flatnonzero(themes == theme)
        theme_leaves, theme_heights = _cluster_greedily(products[np.ix_(topics, topics)])
        leaves.append(topics[theme_leaves])
        within_heights.append(theme_heights)
    # Shift the merges between themes, so that the lowest is above every merge within a theme.
    min_height = max(heights.max(initial=0) for heights in within_heights) + _MIN_HEIGHT_DIFFERENCE
    between_heights += max(min_height - between_heights.min(initial=np.inf), 0)
    all_heights = list(map(np.append, within_heights, [*between_heights, 0]))
    return np.concatenate(leaves), np.concatenate(all_heights)[:-1]


def _cluster_greedily(products: Array) -> tuple[Array, Array]:
    """Return the leaves and heights of the tree that always makes the cheapest merge."""
    n_topics, products = len(products), products.copy()
    squared_norms = products.diagonal().copy()
    costs = _compute_merge_cost(squared_norms[:, None], squared_norms, products)
    np.fill_diagonal(costs, np.inf)
    partners, is_merged = costs.argmin(1), np.zeros(n_topics, bool)
    leaves = {topic: [topic] for topic in range(n_topics)}
    heights: dict[int, list[float]] = {topic: [] for topic in range(n_topics)}
    height = 0.0
    for _ in range(n_topics - 1):
        best = int(costs[np.arange(n_topics), partners].argmin())
        target, source = sorted([best, int(partners[best])])
        height = max(height, math.sqrt(costs[target, source]))  # Heights never decrease.
        leaves[target] += leaves.pop(source)
        heights[target] += [height, *heights.pop(source)]

        squared_norms[target] += squared_norms[source] + 2 * products[target, source]
        products[target] = products[:, target] = products[target] + products[source]
        is_merged[source] = True
        target_costs = _compute_merge_cost(squared_norms[target], squared_norms, products[target])
        costs[target] = costs[:, target] = np.where(is_merged, np.inf, target_costs)
        costs[source] = costs[:, source] = costs[target, target] = np.inf
        # Another cluster's best partner is unchanged, or is `target`, whose row has that cost too.
        stale = np.append(np.flatnonzero(np.isin(partners, [target, source]) & ~is_merged), target)
        partners[stale] = costs[stale].argmin(1)
    return np.array(leaves[0]), np.array(heights[0], float)
