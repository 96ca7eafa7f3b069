"""The `Featurizer` interface, and its implementations for counts and tf-idf."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.array_schema import ArrayReader, SavedState
from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress
from topicmix.features.encoders import EncoderLike
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.features.novelty_detection import (
    MAX_NOVELTY_TEXTS,
    PreviousCorpus,
    find_novel_count_clusters,
)
from topicmix.kernels.matrices import compute_tfidf, get_nonempty_mask
from topicmix.models.base import TopicEstimator
from topicmix.models.sampling import sample_row_indices
from topicmix.text.cleaning.training_weights import apply_row_weights
from topicmix.text.documents import Documents
from topicmix.text.vectorizer import Vectorizer


@dataclass(frozen=True)
class FeatureSettings:
    """The parameters of `TopicModel` that affect features."""

    weighting: str
    passage_words: int | None
    encoder: EncoderLike | None


@dataclass(frozen=True)
class FeatureInput:
    """Documents in every form that a featurizer may need."""

    texts: Partitioned[Documents]  # cleaned documents or passages
    counts: Partitioned[sp.csr_matrix]  # Features must be partitioned like these.
    weights: Partitioned[Array] | None  # training weights, or None if all are 1
    frequencies: DocumentFrequencies
    vectorizer: Vectorizer
    embeddings: ArrayLike | None  # the user's precomputed vectors
    n_jobs: int | None
    device: str
    progress: Progress


class FeaturizerFitResult(NamedTuple):
    """A fitted featurizer, and the features of its training documents."""

    featurizer: "Featurizer"
    features: Partitioned[Matrix]
    training_features: Partitioned[Matrix]  # the estimator's rows, which may be a sample
    held_out_typicality: Array | None = None  # leave-one-out values, if the fit measured them


class DetectedTopics(NamedTuple):
    """The new topics in a batch."""

    featurizer: "Featurizer"  # with any new features appended
    examples: list[Matrix]  # a feature matrix per new topic
    weight: float  # the number of training rows that each example represents


@dataclass(frozen=True)
class Featurizer:
    """Converts documents to an estimator's input, and provides the words of its topics.

    It is immutable: fitting returns a new one, so other threads can keep using the old one. The
    defaults suit stateless features with a column per word, for which a subclass implements only
    `transform_counts`.
    """

    settings: FeatureSettings

    # Whether the features have a column per word, and so grow with the vocabulary. If so,
    # typicality is computed from a document's words, and otherwise it is the norm of its row.
    columns_are_words: ClassVar[bool] = True
    accepts_embeddings: ClassVar[bool] = False  # an encoder, or precomputed vectors
    dense_width: ClassVar[int] = 0  # approximate dense values per row, for sizing partitions
    progress_fraction: ClassVar[float] = 0.0  # approximate fraction of a fit's time

    @classmethod
    def check_settings(cls, settings: FeatureSettings) -> None:
        """Raise `InputError` if this featurizer does not support `settings`."""

    @classmethod
    def fit_features(
        cls, settings: FeatureSettings, data: FeatureInput, n_topics: int, rng: np.random.Generator
    ) -> FeaturizerFitResult:
        """Fit a new featurizer. Raise `InputError` if the documents cannot support `n_topics`."""
        hint = " Long texts can be split with --passages, or into lines with --format lines."
        n_documents, idf = data.frequencies
        check_topic_limit(n_topics, n_documents, "documents with usable words", hint)
        check_topic_limit(n_topics, len(idf), "usable words")
        return cls(settings)._transform_for_training(data)

    def detect_new_topics(
        self, data: FeatureInput, previous: PreviousCorpus, rng: np.random.Generator
    ) -> DetectedTopics:
        """Detect new topics in a batch. It is called before `update_features`."""
        nonempty_rows = np.flatnonzero(data.counts.map(get_nonempty_mask).to_memory())
        rows = nonempty_rows[sample_row_indices(len(nonempty_rows), MAX_NOVELTY_TEXTS, rng)]
        counts = data.counts.take(rows)
        clusters = find_novel_count_clusters(counts, data.frequencies.idf, previous)
        examples = [self.transform_counts(counts[group], data.frequencies) for group in clusters]
        return DetectedTopics(self, examples, len(nonempty_rows) / max(len(rows), 1))

    def update_features(self, data: FeatureInput, rng: np.random.Generator) -> FeaturizerFitResult:
        """Return the featurizer updated with new documents, and their features."""
        return self._transform_for_training(data)

    def transform(self, data: FeatureInput) -> Partitioned[Matrix]:
        """Compute the documents' features, partitioned like `data.counts`."""
        return data.counts.map(self.transform_counts, data.frequencies)

    def transform_counts(self, counts: sp.csr_matrix, frequencies: DocumentFrequencies) -> Matrix:
        """Compute one partition's features if `columns_are_words`. Rows must be independent."""
        raise NotImplementedError

    def transform_texts(self, documents: Documents, device: str) -> Array:
        """Compute the rows of `transform` for a small batch, if not `columns_are_words`."""
        raise NotImplementedError

    @property
    def needs_embeddings(self) -> bool:
        """Whether `transform` requires precomputed embeddings."""
        return False

    def fit_topic_words(
        self, tfidf: Partitioned[sp.csr_matrix], proportions: Partitioned[Array], old_sizes: Array
    ) -> Self:
        """Return a featurizer with words for the estimator's topics, if its features are not words.

        `proportions` is zero for empty documents. `old_sizes` has each topic's number of earlier
        documents; infinity freezes its words.
        """
        return self

    def take_topics(self, sources: Array) -> Self:
        """Return a featurizer whose topic `i` has the words of the current topic `sources[i]`."""
        return self

    def get_topic_words(self, estimator: TopicEstimator) -> Array:
        """Return the word weights of the estimator's topics, of shape (n_topics, n_words)."""
        return estimator.components_

    def serialize(self) -> SavedState:
        """Return the JSON values and the arrays for the model file."""
        return {}, {}

    @classmethod
    def deserialize(
        cls, settings: FeatureSettings, values: Mapping[str, Any], reader: ArrayReader
    ) -> Self:
        """Restore the result of `serialize`, or raise `ValueError` if it is invalid.

        It must set `reader.sizes["D"]`, the number of features that the estimator must have.
        """
        reader.sizes["D"] = reader.sizes["W"]
        return cls(settings)

    def _transform_for_training(self, data: FeatureInput) -> FeaturizerFitResult:
        features = training_features = self.transform(data)
        if data.weights is not None:
            weighted_counts = data.counts.map(apply_row_weights, data.weights)
            training_features = self.transform(replace(data, counts=weighted_counts))
        return FeaturizerFitResult(self, features, training_features)


class CountFeaturizer(Featurizer):
    """The vectorizer's counts unchanged, for models that explain each token."""

    def transform_counts(self, counts: sp.csr_matrix, frequencies: DocumentFrequencies) -> Matrix:
        return counts


class TfidfFeaturizer(Featurizer):
    """Tf-idf for the spherical models, or plain counts if `weighting` is "tf"."""

    def transform_counts(self, counts: sp.csr_matrix, frequencies: DocumentFrequencies) -> Matrix:
        return counts if self.settings.weighting == "tf" else compute_tfidf(counts, frequencies.idf)


def check_topic_limit(n_topics: int, count: int, noun: str, hint: str = "") -> None:
    """Raise `InputError` if `n_topics` exceeds `count`, the number of the plural `noun`."""
    if count < n_topics:
        limit = f"at most {count:,}, the number of {noun}"
        raise InputError(f"n_topics (-k) must be {limit}, got {n_topics:,}.{hint}")
