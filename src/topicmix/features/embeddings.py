"""The embedding featurizer. Its topics get their words by regressing tf-idf on proportions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from topicmix.array_schema import ArrayReader, ArraySpec, SavedState
from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError, check_integer
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.execution.progress import scale_progress
from topicmix.execution.threads import ThreadPool, limit_blas_threads
from topicmix.features.embedding_cache import (
    embed_corpus,
    load_precomputed_embeddings,
    to_encoder_texts,
)
from topicmix.features.encoders import (
    EncoderConfig,
    StopWordFilter,
    configure_encoder,
    deserialize_encoder,
    embed_texts,
    get_default_encoder,
    resolve_encoder_source,
    serialize_encoder,
)
from topicmix.features.featurizer import (
    DetectedTopics,
    FeatureInput,
    FeatureSettings,
    Featurizer,
    FeaturizerFitResult,
    check_topic_limit,
)
from topicmix.features.landmarks import (
    MIN_GROUP_SIZE,
    Landmarks,
    add_topic_landmarks,
    build_landmarks,
    deduplicate_vectors,
    get_landmark_sample_size,
    project_onto_landmarks,
)
from topicmix.features.novelty_detection import (
    MAX_NOVELTY_TEXTS,
    PreviousCorpus,
    find_novel_embedding_clusters,
)
from topicmix.kernels.matrices import get_nonempty_mask, normalize
from topicmix.models.base import TopicEstimator
from topicmix.models.sampling import sample_row_indices
from topicmix.text.documents import Documents
from topicmix.text.vectorizer import get_custom_stop_words

# The arrays in the model file. E is the width of an embedding, and L the number of landmarks.
_FIELDS = {"embedding_words_": ArraySpec("TW"), "training_share": ArraySpec("", 0)}
_LANDMARK_FIELDS = {
    "centre": ArraySpec("E"),
    "means": ArraySpec("LE", -2.001, 2.001),  # A migrated mean is the center plus a unit vector.
    "points": ArraySpec("LD"),
    "n_neighbours": ArraySpec("", 1, 100),
    "sharpness": ArraySpec("", 0, 1000),
    "second_weight": ArraySpec("", 0),
}

# Every row is a weighted mean of the same landmarks, so more rows do not improve the estimator.
_TRAINING_ROWS_PER_TOPIC, _MIN_TRAINING_ROWS = 40, 2500
_RIDGE_PENALTY = 0.1  # Without it, two similar topics get large weights of opposite signs.
_PROGRESS_AFTER_EMBEDDING = 0.9

_Vectors = Partitioned[Array]


@dataclass(frozen=True)
class EmbeddingFeaturizer(Featurizer):
    """Sentence embeddings projected onto landmarks, for texts that share few words."""

    encoder: EncoderConfig | None  # None with precomputed embeddings
    landmarks: Landmarks
    words: Array  # (n_topics, n_words), set by `fit_topic_words`
    # The estimator sees this fraction of the fit and of each update, so all documents weigh alike.
    training_fraction: float

    columns_are_words = False
    accepts_embeddings = True
    progress_fraction = 0.8
    dense_width = 256

    @classmethod
    def check_settings(cls, settings: FeatureSettings) -> None:
        if settings.passage_words is not None:
            raise InputError(
                f"passage_words (--passages) must be omitted, got {settings.passage_words}: "
                "the embedding model splits long texts itself."
            )
        if settings.encoder is not None:
            resolve_encoder_source(settings.encoder)

    @classmethod
    def fit_features(
        cls, settings: FeatureSettings, data: FeatureInput, n_topics: int, rng: np.random.Generator
    ) -> FeaturizerFitResult:
        encoder, progress = _make_encoder(settings, data), data.progress
        data = replace(data, progress=scale_progress(progress, 0, _PROGRESS_AFTER_EMBEDDING))
        vectors, usable_rows = _embed_for_fit(encoder, data)
        group_noun = f"groups of {MIN_GROUP_SIZE} or more similar documents"
        check_topic_limit(n_topics, len(usable_rows) // MIN_GROUP_SIZE, group_noun)

        progress("Finding neighbours", _PROGRESS_AFTER_EMBEDDING)
        sample_size = get_landmark_sample_size(n_topics)
        rows = usable_rows[sample_row_indices(len(usable_rows), sample_size, rng)]
        if len(vectors) <= sample_size:  # few enough to store, instead of embedding them again
            vectors = vectors.persist()
            sample = vectors.take(rows)
        else:
            sample = _take_vectors(encoder, data, vectors, rows)
        distinct = deduplicate_vectors(sample)
        if len(distinct) < MIN_GROUP_SIZE:
            raise InputError(
                f"The embedding model needs at least {MIN_GROUP_SIZE} distinct texts, got "
                f"{len(distinct)}. Choose another model, such as 'lda'."
            )
        landmarks, typicality = build_landmarks(distinct, n_topics, ThreadPool(data.n_jobs))
        # Callers derive `n_topics` from all documents, so duplicates count toward its limit.
        n_duplicates = len(sample) - len(distinct)
        check_topic_limit(n_topics, len(landmarks.means) + n_duplicates, group_noun)

        sample = sample[: max(_TRAINING_ROWS_PER_TOPIC * n_topics, _MIN_TRAINING_ROWS)]
        training_fraction = len(sample) / len(usable_rows)
        featurizer = cls(settings, encoder, landmarks, np.zeros((n_topics, 0)), training_fraction)
        return featurizer._make_fit_result(data, vectors, sample, typicality)

    def detect_new_topics(
        self, data: FeatureInput, previous: PreviousCorpus, rng: np.random.Generator
    ) -> DetectedTopics:
        vectors, usable_rows = _embed_for_fit(self.encoder, data)
        # A sample far larger than the landmarks' would explain its own texts better, novel or not.
        sample_size = min(2 * previous.n_documents, MAX_NOVELTY_TEXTS)
        rows = usable_rows[sample_row_indices(len(usable_rows), sample_size, rng)]
        sample, landmarks = _take_vectors(self.encoder, data, vectors, rows), self.landmarks
        clusters = find_novel_embedding_clusters(sample, landmarks, ThreadPool(data.n_jobs))
        for cluster in clusters:
            landmarks = add_topic_landmarks(landmarks, sample[cluster])
        words = np.pad(self.words, [(0, len(clusters)), (0, 0)])
        examples = [project_onto_landmarks(sample[cluster], landmarks) for cluster in clusters]
        weight = self.training_fraction * len(usable_rows) / max(len(rows), 1)
        return DetectedTopics(replace(self, landmarks=landmarks, words=words), examples, weight)

    def update_features(self, data: FeatureInput, rng: np.random.Generator) -> FeaturizerFitResult:
        vectors, usable_rows = _embed_for_fit(self.encoder, data)
        sample_size = math.ceil(self.training_fraction * len(usable_rows))
        sample_size = min(sample_size, get_landmark_sample_size(len(self.words)))
        rows = usable_rows[sample_row_indices(len(usable_rows), sample_size, rng)]
        sample = _take_vectors(self.encoder, data, vectors, rows)
        return self._make_fit_result(data, vectors, sample, None)

    def transform(self, data: FeatureInput) -> Partitioned[Matrix]:
        return self._project_vectors(_get_vectors(self.encoder, data, should_cache=False), data)

    def transform_texts(self, documents: Documents, device: str) -> Array:
        encoder = _require_encoder(self.encoder)
        if encoder.device != device:
            encoder = encoder._replace(device=device)
        vectors = embed_texts(to_encoder_texts(documents, encoder), encoder)
        return project_onto_landmarks(vectors, self.landmarks)

    @property
    def needs_embeddings(self) -> bool:
        return self.encoder is None

    def fit_topic_words(
        self, tfidf: Partitioned[sp.csr_matrix], proportions: Partitioned[Array], old_sizes: Array
    ) -> Self:
        sums = sum_fields(proportions.map(_compute_regression_sums, tfidf))
        words = _solve_word_regression(sums)
        if old_sizes.any():  # Weight the old and new words by their numbers of documents.
            old_words = np.pad(self.words, [(0, 0), (0, words.shape[1] - self.words.shape[1])])
            new_sizes = sums.gram.sum(0)
            growth = (new_sizes / (old_sizes + 1e-9))[:, None]
            words = np.where(growth > 0, normalize(old_words + growth * words), old_words)
        return replace(self, words=words)

    def take_topics(self, sources: Array) -> Self:
        return replace(self, words=self.words[sources])

    def get_topic_words(self, estimator: TopicEstimator) -> Array:
        return self.words

    def serialize(self) -> SavedState:
        return serialize_encoder(self.encoder), {
            "embedding_words_": self.words,
            "training_share": np.asarray(self.training_fraction),
            "landmarks/centre": self.landmarks.center,
            "landmarks/means": self.landmarks.means,
            "landmarks/points": self.landmarks.points,
            "landmarks/n_neighbours": np.asarray(self.landmarks.n_neighbors),
            "landmarks/sharpness": np.asarray(self.landmarks.sharpness),
            "landmarks/second_weight": np.asarray(self.landmarks.second_weight),
        }

    @classmethod
    def deserialize(
        cls, settings: FeatureSettings, values: Mapping[str, Any], reader: ArrayReader
    ) -> Self:
        encoder = deserialize_encoder(settings.encoder, values)
        saved = reader.read(_FIELDS) | reader.read(_LANDMARK_FIELDS, "landmarks/")
        landmarks = Landmarks(
            center=np.ascontiguousarray(saved["centre"], np.float32),
            means=np.ascontiguousarray(saved["means"], np.float32),
            points=np.ascontiguousarray(saved["points"], np.float32),
            n_neighbors=check_integer("n_neighbours", saved["n_neighbours"], 1, reader.sizes["L"]),
            sharpness=float(saved["sharpness"]),
            second_weight=float(saved["second_weight"]),
        )
        return cls(settings, encoder, landmarks, saved["embedding_words_"], saved["training_share"])

    def _make_fit_result(
        self, data: FeatureInput, vectors: _Vectors, sample: Array, typicality: Array | None
    ) -> FeaturizerFitResult:
        sample_features = project_onto_landmarks(sample, self.landmarks)
        training_features = Partitioned.from_value(sample_features, data.counts.executor)
        features = self._project_vectors(vectors, data)
        return FeaturizerFitResult(self, features, training_features, typicality)

    def _project_vectors(self, vectors: _Vectors, data: FeatureInput) -> Partitioned[Matrix]:
        """Compute the features lazily, because a million stored rows would take a gigabyte."""
        return vectors.align_with(data.counts).map(project_onto_landmarks, self.landmarks)


def _make_encoder(settings: FeatureSettings, data: FeatureInput) -> EncoderConfig | None:
    """Configure the requested or default encoder. Precomputed embeddings need no default."""
    source, vectorizer = settings.encoder, data.vectorizer
    if source is None:
        if data.embeddings is not None:
            return None
        source = get_default_encoder(vectorizer.language_)
    stem_language = vectorizer.language_ if vectorizer.stem or vectorizer.lemmatize else None
    stop_words = StopWordFilter(get_custom_stop_words(vectorizer), stem_language)
    return configure_encoder(source, stop_words, data.device)


def _require_encoder(encoder: EncoderConfig | None) -> EncoderConfig:
    if encoder is None:
        raise InputError(
            "embeddings is required, because this model has no encoder. Pass the new documents' "
            "embeddings, or load the model with the encoder that produced its vectors."
        )
    return encoder


def _embed_for_fit(encoder: EncoderConfig | None, data: FeatureInput) -> tuple[_Vectors, Array]:
    """Return all vectors, and the indices of those that are neither blank nor surplus duplicates.

    A static encoder embeds even "-" or "and so", so with one a row also needs a counted word.
    """
    vectors = _get_vectors(encoder, data, should_cache=True)
    rows = data.counts if _is_embedded_on_demand(encoder, data) else vectors
    is_usable = rows.map(get_nonempty_mask).to_memory()
    if data.weights is not None:
        is_usable = is_usable * data.weights.to_memory()
    return vectors, np.flatnonzero(is_usable)


def _get_vectors(encoder: EncoderConfig | None, data: FeatureInput, should_cache: bool) -> _Vectors:
    if data.embeddings is not None:
        return load_precomputed_embeddings(data.embeddings, data.texts)
    encoder = _require_encoder(encoder)._replace(device=data.device, n_jobs=data.n_jobs)
    texts = data.texts.align_with(data.counts) if encoder.is_static else data.texts
    return embed_corpus(texts, encoder, data.progress, should_cache)


def _take_vectors(
    encoder: EncoderConfig | None, data: FeatureInput, vectors: _Vectors, rows: Array
) -> Array:
    if encoder is not None and _is_embedded_on_demand(encoder, data):
        return embed_texts(to_encoder_texts(data.texts.take(rows), encoder), encoder)
    return vectors.take(rows)


def _is_embedded_on_demand(encoder: EncoderConfig | None, data: FeatureInput) -> bool:
    """Return whether the vectors come from a static encoder, which is faster than a cache."""
    return data.embeddings is None and encoder is not None and encoder.is_static


class _RegressionSums(NamedTuple):
    """The two sides of the normal equations, which are additive over documents."""

    gram: Array  # (n_topics, n_topics)
    word_products: Array  # (n_words, n_topics)


def _compute_regression_sums(proportions: Array, tfidf: sp.csr_matrix) -> _RegressionSums:
    with limit_blas_threads():
        return _RegressionSums(proportions.T @ proportions, normalize(tfidf).T @ proportions)


def _solve_word_regression(sums: _RegressionSums) -> Array:
    """Solve the ridge regression, for signed unit rows of shape (n_topics, n_words).

    A word with a negative weight belongs to the topics that this one co-occurs with.
    """
    gram = sums.gram + np.diag(_RIDGE_PENALTY * np.diag(sums.gram) + 1e-9)
    with limit_blas_threads():
        return normalize(scipy.linalg.solve(gram, sums.word_products.T, assume_a="pos"))
