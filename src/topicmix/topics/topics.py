"""`Topics`: the words, shares, names and themes of a fitted model, independent of the documents."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import InputError, check_integer
from topicmix.io.columns import format_names
from topicmix.io.frames import Frame
from topicmix.kernels.matrices import normalize
from topicmix.topics.hierarchy import (
    MIN_TOPICS_FOR_THEMES,
    Themes,
    TopicTree,
    compute_topic_cosines,
)
from topicmix.topics.naming.names import (
    MAX_NAME_LENGTH,
    MAX_NAME_WORDS,
    TopicPhrases,
    resolve_topic_names,
)
from topicmix.topics.ranking import (
    compute_word_scores,
    find_top_words,
    format_top_words,
    to_word_probabilities,
)

TopicRef = int | str  # an id or a name


@dataclass(frozen=True, eq=False)
class Topics:
    """The user-facing topics. Each is one component of the estimator, or several merged.

    It is immutable, and merges and drops leave the estimator unchanged.

    - `component_words`: (n_components, n_words) weights. Rows have unit L1 norm if
      `has_probability_weights`, and otherwise unit L2 norm.
    - `component_sizes`: each component's weight in the estimator, by tokens in a count model.
    - `component_shares`: each component's mean proportion in the training documents.
    - `component_topics`: each component's topic id. Ids from `len(self)` on are dropped topics.
    - `has_words_against`: whether negative weights are shown.
    - `component_phrases`: empty in a model of an older format.
    - `component_directions`: (n_components, n_features), if the features are not words.
    - `pinned_tree`, `edited_id_map`: None until a save, edit or update sets them.
    """

    vocabulary: pl.Series
    component_words: Array
    component_sizes: Array
    component_shares: Array
    component_topics: Array
    custom_names: list[str | None]
    has_probability_weights: bool
    has_words_against: bool
    component_phrases: Sequence[TopicPhrases] = ()
    component_directions: Array | None = None
    pinned_tree: TopicTree | None = None
    edited_id_map: dict[int, list[int]] | None = None

    def __len__(self) -> int:
        return len(self.custom_names)

    @property
    def shares(self) -> Array:
        """Each topic's mean proportion in the documents."""
        return self._sum_by_topic(self.component_shares)

    @property
    def sizes(self) -> Array:
        """Each topic's share of the corpus's tokens."""
        return self._sum_by_topic(self.component_sizes)

    @property
    def n_dropped(self) -> int:
        """The number of dropped topics."""
        return int(self.component_topics.max()) + 1 - len(self)

    @property
    def id_map(self) -> dict[int, list[int]]:
        """The current ids of each original topic id."""
        return self.edited_id_map or {topic: [topic] for topic in range(len(self))}

    @cached_property
    def membership_matrix(self) -> sp.csr_matrix:
        """The indicator matrix of each component's topic. Dropped topics are the last columns."""
        n_components = len(self.component_topics)
        indptr = np.arange(n_components + 1)
        return sp.csr_matrix((np.ones(n_components), self.component_topics, indptr))

    @cached_property
    def merge_matrix(self) -> sp.csr_matrix | None:
        """The (n_components, n_topics) map to topic proportions, or None if it is the identity.

        A dropped topic's mass goes to the others by their shares, so proportions still sum to 1 and
        average to `shares`.
        """
        if np.array_equal(self.component_topics, np.arange(len(self))):
            return None
        dropped_rows = sp.csr_matrix(np.tile(self.shares, (self.n_dropped, 1)))
        return sp.csr_matrix(self.membership_matrix @ sp.vstack([sp.eye(len(self)), dropped_rows]))

    @property
    def with_dropped(self) -> Self:
        """These topics, followed by the dropped ones."""
        if not self.n_dropped:
            return self
        names = self.custom_names + [None] * self.n_dropped
        return replace(self, custom_names=names, pinned_tree=None, edited_id_map=None)

    @cached_property
    def words(self) -> Array:
        """Each word's weight in each topic, of shape (n_topics, n_words). It is read-only."""
        norm = "l1" if self.has_probability_weights else "l2"
        words = self._merge_component_rows(self.component_words, norm)
        words.flags.writeable = False
        return words

    @cached_property
    def names(self) -> list[str]:
        """Each topic's custom name, or else its phrase, or else its most relevant words."""
        word_ids = find_top_words(self.score_words("relevance"), MAX_NAME_WORDS)
        words = [[self._vocabulary[column] for column in row] for row in word_ids]
        components = self.component_phrases, self.component_topics, self.component_shares
        return resolve_topic_names(self.custom_names, words, *components)

    def score_words(self, by: str, weight: float | None = None) -> Array:
        """Return (n_topics, n_words) scores, as `compute_word_scores` does."""
        return compute_word_scores(self.words, self.sizes, by, weight)

    def build_table(self, n_words: int, by: str, weight: float | None) -> Frame:
        """Build the table of `TopicModel.topics`."""
        table = {
            "topic": np.arange(len(self)),
            "name": self.names,
            "share": self.shares,
            "words": format_top_words(self.score_words(by, weight), self._vocabulary, n_words),
        }
        if self.has_words_against:
            table["against"] = format_top_words(self._score_against(), self._vocabulary, n_words)
        if self.shows_themes:
            table |= self.get_themes().build_membership_table().to_dict()
        return Frame(table)

    def build_word_table(self, n_words: int, by: str, weight: float | None) -> Frame:
        """Build the table of `TopicModel.top_words`."""
        scores = self.score_words(by, weight)
        word_ids = find_top_words(scores, check_integer("n_words", n_words, 1))
        if self.has_words_against:
            negative_word_ids = find_top_words(self._score_against(), n_words)
            word_ids = list(map(np.append, word_ids, negative_word_ids))
        topics = np.repeat(np.arange(len(self)), [len(row) for row in word_ids])
        columns = np.concatenate(word_ids)
        weights = self.words[topics, columns]
        table = {
            "topic": topics,
            "word": [self._vocabulary[column] for column in columns],
            "score": np.where(weights > 0, scores[topics, columns], weights),
        }
        if self.has_words_against:
            table["against"] = weights < 0
        return Frame(table)

    @cached_property
    def tree(self) -> TopicTree:
        """The tree from which every level of themes is cut."""
        return self.pinned_tree or TopicTree.from_cosines(self.compute_cosines(), self.shares)

    @property
    def shows_themes(self) -> bool:
        """Whether there are enough topics for tables to include their themes."""
        return len(self) >= MIN_TOPICS_FOR_THEMES

    def compute_cosines(self) -> Array:
        """Return the (n_topics, n_topics) similarities that the tree is built from."""
        directions = self.component_directions
        if directions is not None:
            directions = self._merge_component_rows(directions, "l2")
        return compute_topic_cosines(to_word_probabilities(self.words), directions)

    def get_themes(self, n_themes: int | None = None) -> Themes:
        """Cut the tree into `n_themes` themes, or at its default level."""
        if n_themes is None:
            return self._default_themes
        n_themes = check_integer("The number of themes", n_themes, 1, len(self))
        if n_themes == self.tree.n_themes:
            return self._default_themes
        return self._build_themes(self.tree.cut(n_themes), [None] * n_themes)

    def resolve_id(self, topic: TopicRef) -> int:
        """Return the id for a topic's id or name. Raise `InputError` if there is no such topic."""
        if isinstance(topic, Integral):
            return check_integer("A topic's id", topic, 0, len(self) - 1)
        if topic not in self.names:
            names = format_names(self.names, 8)
            raise InputError(f"No topic is named {topic!r:.80}. The names are {names}.")
        return self.names.index(str(topic))

    def resolve_ids(self, topics: TopicRef | Iterable[TopicRef]) -> list[int]:
        """Return the sorted distinct ids of one or several topics."""
        if isinstance(topics, str) or not isinstance(topics, Iterable):
            return [self.resolve_id(topics)]
        return sorted({self.resolve_id(topic) for topic in topics})

    def rename(self, names: Mapping[TopicRef, str]) -> Self:
        """Return a copy with new names. `names` is keyed by id or current name."""
        if not hasattr(names, "items"):
            raise InputError(f'names must be a mapping like {{0: "Lost card"}}, got {names!r:.80}.')
        new_names = {self.resolve_id(topic): name for topic, name in names.items()}
        unchecked = [new_names.get(i, name) for i, name in enumerate(self.custom_names)]
        custom_names = validate_topic_names(unchecked)
        for i, name in enumerate(self.names):
            if i not in new_names and name in new_names.values():
                raise InputError(f"Two topics cannot both be named {name!r}.")
        if self.pinned_tree is None:
            return replace(self, custom_names=custom_names)
        # A pinned theme name is discarded if it lists the old name of a renamed topic.
        outdated = [f" / {self.names[i]} / " for i in new_names if new_names[i] != self.names[i]]
        theme_names = [
            None if any(old_name in f" / {name} / " for old_name in outdated) else name
            for name in self.pinned_tree.theme_names
        ]
        tree = replace(self.pinned_tree, theme_names=theme_names)
        return replace(self, custom_names=custom_names, pinned_tree=tree)

    def get_names_to_pin(self) -> list[str | None]:
        """Return the names to pin before an edit or update, which could change automatic ones.

        An automatic name that is duplicated, or is a component's phrase, gives None.
        """
        phrases = {component.name for component in self.component_phrases}
        return [
            custom_name or (name if self.names.count(name) == 1 and name not in phrases else None)
            for custom_name, name in zip(self.custom_names, self.names, strict=True)
        ]

    @cached_property
    def _default_themes(self) -> Themes:
        return self._build_themes(self.tree.themes, self.tree.theme_names)

    def _build_themes(self, topic_themes: Array, names: list[str | None]) -> Themes:
        phrases = []
        if self.component_phrases:
            by_share = np.argsort(self.component_shares, kind="stable").tolist()
            largest = {int(self.component_topics[component]): component for component in by_share}
            phrases = [self.component_phrases[largest[topic]] for topic in range(len(self))]
        words, vocabulary = self.words, self._vocabulary
        return Themes(topic_themes, names, self.names, phrases, words, self.sizes, vocabulary)

    def _sum_by_topic(self, component_values: Array) -> Array:
        """Sum over each topic's components, renormalizing if any topic is dropped."""
        sums = np.bincount(self.component_topics, component_values)[: len(self)]
        return (sums + 1e-300) / (sums + 1e-300).sum() if self.n_dropped else sums

    def _merge_component_rows(self, rows: Array, norm: str) -> Array:
        """Average each topic's component rows by size, and normalize them with `norm`."""
        if self.merge_matrix is None:
            return rows.view()
        weighted = sp.csr_matrix(self.membership_matrix.T @ sp.diags(self.component_sizes + 1e-12))
        return normalize(weighted[: len(self)] @ rows, norm)

    @cached_property
    def _vocabulary(self) -> list[str]:
        """A list, because indexing a series may need Polars' threads, which a fork loses."""
        return self.vocabulary.to_list()

    def _score_against(self) -> Array:
        """Score the words by the size of their negative weights."""
        return compute_word_scores(-self.words, self.sizes, "probability")


def validate_topic_names(names: Sequence[object]) -> list[str | None]:
    """Return `names` as a list. Raise `InputError` unless each is None or a unique short string."""
    checked: list[str | None] = []
    seen = set()
    for name in names:
        if name is not None:
            if not isinstance(name, str) or not 0 < len(name.strip()) <= MAX_NAME_LENGTH:
                raise InputError(
                    f"A topic's name must be a string of 1 to {MAX_NAME_LENGTH} characters, "
                    f"got {name!r:.80}."
                )
            if name in seen:
                raise InputError(f"Two topics cannot both be named {name!r}.")
            seen.add(name)
        checked.append(name)
    return checked
