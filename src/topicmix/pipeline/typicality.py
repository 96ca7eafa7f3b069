"""Typicality, and the assignment of each document to a topic or to none.

Proportions sum to 1 even for an unrelated text. Typicality, from 0 to 1, measures how well a
document fits the model at all. A document below the model's threshold gets no topic.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.io.frames import Frame
from topicmix.kernels.cpu.metrics import compute_explained_fractions
from topicmix.kernels.layout import to_table
from topicmix.topics.ranking import to_word_probabilities
from topicmix.topics.topics import Topics

# The threshold rejects about this fraction of in-distribution documents, but none that is near the
# median: in a homogeneous corpus every document is typical.
_REJECTION_QUANTILE, _MAX_THRESHOLD_TO_MEDIAN_RATIO = 0.04, 0.7

# The document frequency at which a word's weight is 0.5. Topics overfit rare words, which would
# make training documents more typical than new ones.
_HALF_WEIGHT_DOCUMENT_FREQUENCY = 5

NO_TOPIC = -1
_ASSIGNMENT_DTYPE = np.dtype([("topic", np.int64), ("typicality", float)])


@dataclass(frozen=True, eq=False)
class WordLifts:
    """Each word's evidence for each topic."""

    lifts: Array  # (n_words, n_topics): a word's probability in a topic over its mean in all topics
    word_weights: Array  # (n_words,): near 0 for a rare word, and near 1 for a frequent one

    @classmethod
    def from_topics(cls, topics: Topics, frequencies: DocumentFrequencies) -> Self:
        """Compute the lifts of the topics as they are currently merged."""
        probabilities = to_word_probabilities(topics.words)
        # Relative to corpus frequencies, a dominant topic would have lifts of about 1.
        lifts = np.divide(probabilities, probabilities.mean(0), out=probabilities)
        document_frequencies = frequencies.to_counts()
        weights = document_frequencies / (document_frequencies + _HALF_WEIGHT_DOCUMENT_FREQUENCY)
        return cls(to_table(lifts.T), weights)

    def compute_explained_fractions(self, counts: sp.csr_matrix, proportions: Array) -> Array:
        """Compute the fraction of each document's known tokens that its topics explain."""
        return compute_explained_fractions(
            counts.indptr.astype(np.int64),
            counts.indices.astype(np.int64),
            counts.data.astype(float),
            to_table(proportions),
            self.lifts,
            self.word_weights,
        )


def compute_typicality_threshold(typicality: Array) -> float:
    """Compute the minimum typicality for a topic from that of in-distribution documents."""
    low_quantile, median = np.quantile(typicality, [_REJECTION_QUANTILE, 0.5])
    return float(max(min(low_quantile, _MAX_THRESHOLD_TO_MEDIAN_RATIO * median), 0))


@dataclass(frozen=True, eq=False)
class Labeler:
    """The part of a model that assigns documents to named topics."""

    names: list[str]
    threshold: float
    word_lifts: WordLifts | None  # None if the featurizer measures typicality
    themes: Frame | None = None  # the table of `TopicModel.themes`, if output tables show themes

    def compute_typicality(
        self, base_typicality: Array, counts: sp.csr_matrix, proportions: Array
    ) -> Array:
        """Compute each document's typicality, from 0 to 1."""
        if self.word_lifts is None:
            return base_typicality
        return base_typicality * self.word_lifts.compute_explained_fractions(counts, proportions)

    def is_typical(self, typicality: Array) -> Array:
        """Return the mask of documents that get a topic. Zero typicality never does."""
        return (typicality >= self.threshold) & (typicality > 0)

    def assign_topics(
        self, proportions: Array, counts: sp.csr_matrix, base_typicality: Array
    ) -> Array:
        """Return a structured array of each document's `topic` (or `NO_TOPIC`) and `typicality`."""
        assignments = np.empty(len(proportions), _ASSIGNMENT_DTYPE)
        typicality = self.compute_typicality(base_typicality, counts, proportions)
        assignments["topic"], assignments["typicality"] = proportions.argmax(1), typicality
        assignments["topic"][~self.is_typical(typicality)] = NO_TOPIC
        return assignments

    def make_assignment_table(self, proportions: Array, typicality: Array) -> Frame:
        """Build the table of `TopicModel.assign`. It works in a forked process too."""
        topics, shares = proportions.argmax(1).tolist(), proportions.max(1).tolist()
        for row in (~self.is_typical(typicality)).nonzero()[0].tolist():
            topics[row] = shares[row] = None
        names = [None if topic is None else self.names[topic] for topic in topics]
        columns = [
            pl.Series("topic", topics, pl.Int64),
            pl.Series("name", names, pl.String),
            pl.Series("share", shares, pl.Float64),
            pl.Series("typicality", np.asarray(typicality, float)),
        ]
        return Frame(columns)


def make_topic_column(assignments: Array) -> pl.Series:
    """Convert the result of `Labeler.assign_topics` to a Series, with null for `NO_TOPIC`."""
    topics = pl.Series("topic", assignments["topic"].copy())
    return topics.set(topics == NO_TOPIC, None)
