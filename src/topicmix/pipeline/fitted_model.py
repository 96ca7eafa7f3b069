"""`FittedModel`: the immutable fitted state of a `TopicModel`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from topicmix.arrays import Array
from topicmix.features.featurizer import Featurizer
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.io.frames import Frame
from topicmix.models.base import TopicEstimator
from topicmix.pipeline.changes import TopicChange
from topicmix.pipeline.settings import ModelSettings
from topicmix.pipeline.typicality import Labeler, WordLifts
from topicmix.text.vectorizer import Vectorizer
from topicmix.topics.naming.names import TopicPhrases
from topicmix.topics.topics import Topics


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The result of a fit, and of any updates and edits since.

    `TopicModel` replaces it in one assignment, so an error leaves the model unchanged and a
    concurrent reader sees one consistent state.
    """

    settings: ModelSettings
    vectorizer: Vectorizer
    frequencies: DocumentFrequencies
    featurizer: Featurizer
    estimator: TopicEstimator
    topics: Topics
    n_documents: int  # the documents that the topic shares average over
    missing_seeds: dict[str, list[str]]
    selection: Frame | None  # the table of the topic count search, if one ran
    model_reason: str | None
    typicality_threshold: float
    changes: list[TopicChange] | None = None  # from the latest update
    # Each topic name's top word indices, at the first update under that name.
    name_words: dict[str, list[int]] = field(default_factory=dict)

    @cached_property
    def labeler(self) -> Labeler:
        """The `Labeler` that assigns documents to this model's topics."""
        topics, word_lifts = self.topics, None
        if self.featurizer.columns_are_words:
            word_lifts = WordLifts.from_topics(topics, self.frequencies)
        themes = topics.get_themes().build_membership_table() if topics.shows_themes else None
        return Labeler(topics.names, self.typicality_threshold, word_lifts, themes)

    def replace_execution_settings(self, n_jobs: int | None, device: str) -> Self:
        """Return a model that runs with `n_jobs` and `device`. It shares this one's arrays."""
        if (n_jobs, device) == (self.settings.n_jobs, self.settings.device):
            return self
        estimator = copy.copy(self.estimator)
        estimator.n_jobs, estimator.device = n_jobs, device
        settings = replace(self.settings, n_jobs=n_jobs, device=device)
        return replace(self, settings=settings, estimator=estimator)


def build_topics(
    vocabulary: pl.Series,
    featurizer: Featurizer,
    estimator: TopicEstimator,
    shares: Array,
    names: list[str | None],
    component_topics: Array,
    phrases: Sequence[TopicPhrases] = (),
) -> Topics:
    """Build the user-facing `Topics`. `names` is by topic, and the other sequences by component."""
    return Topics(
        vocabulary=vocabulary,
        component_words=featurizer.get_topic_words(estimator),
        component_sizes=estimator.topic_shares_,
        component_shares=shares,
        component_topics=component_topics.copy(),
        custom_names=names,
        has_probability_weights=estimator.models_counts,
        has_words_against=estimator.has_words_against,
        component_phrases=phrases,
        component_directions=None if featurizer.columns_are_words else estimator.components_,
    )


def shift_dropped_ids(topics: Topics, n_new: int) -> Array:
    """Return each component's topic id, once `n_new` ids are inserted before the dropped topics."""
    return topics.component_topics + n_new * (topics.component_topics >= len(topics))
