"""Prediction of topic proportions for new documents. All of it works in a forked process too."""

from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, ignore_progress
from topicmix.features.featurizer import Featurizer
from topicmix.io.frames import Frame
from topicmix.kernels.matrices import get_nonempty_mask, normalize, sum_csr_rows
from topicmix.models.base import TopicEstimator
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.inference import Coverage, PartitionedInference
from topicmix.pipeline.preprocessing import (
    CountedPassages,
    DocumentSource,
    preprocess_for_prediction,
)
from topicmix.text.cleaning.cleaner import clean_documents
from topicmix.text.documents import Documents, to_documents
from topicmix.text.partitions import partition_documents
from topicmix.text.vectorizer import count_partition_words, get_vocabulary
from topicmix.topics.ranking import to_word_probabilities
from topicmix.topics.topics import Topics
from topicmix.topics.word_topics import WordTopic, assign_raw_word_topics

# Up to these sizes, partitions and threads cost more than they save.
_MAX_SMALL_BATCH_DOCUMENTS, _MAX_SMALL_BATCH_CHARACTERS = 100, 100_000
# Recomputing this fraction of the rows costs about as much as scanning all the stored ones.
_MIN_ROW_FRACTION_FOR_SCAN = 0.03


class FeaturizedDocuments(NamedTuple):
    """Counted passages and their features, which are partitioned alike."""

    passages: CountedPassages
    features: Partitioned[Matrix]


def predict_documents(
    model: FittedModel,
    documents: Partitioned[Documents],
    embeddings: ArrayLike | None,
    progress: Progress = ignore_progress,
) -> PartitionedInference:
    """Featurize documents and predict their proportions, with a column per topic."""
    data = featurize_documents(model, documents, embeddings, progress)
    threshold = model.typicality_threshold
    inference = predict_components(data, model.featurizer, model.estimator, threshold)
    return aggregate_by_topic(inference, model.topics)


def featurize_documents(
    model: FittedModel,
    documents: Partitioned[Documents],
    embeddings: ArrayLike | None,
    progress: Progress = ignore_progress,
) -> FeaturizedDocuments:
    """Count new documents' words and compute their features, with a row per document or passage."""
    corpus = preprocess_for_prediction(documents, model, embeddings)
    n_components = model.estimator.n_components
    passages, data = corpus.make_feature_input(model.settings, n_components, progress)
    return FeaturizedDocuments(passages, model.featurizer.transform(data))


def predict_components(
    data: FeaturizedDocuments,
    featurizer: Featurizer,
    estimator: TopicEstimator,
    typicality_threshold: float,
) -> PartitionedInference:
    """Predict proportions, with a row per document and a column per component.

    With word features they are lazy, and are recomputed on each use. Only other features need
    `typicality_threshold`.
    """
    passages = data.passages
    counts = passages.sum_by_document(passages.counts)
    unknown_counts = passages.sum_by_document(passages.unknown_counts)
    if featurizer.columns_are_words:
        proportions = passages.average_by_document(data.features.map(_predict_partition, estimator))
        base_typicality = counts.map(_compute_known_fractions, unknown_counts)
        is_nonempty = counts.map(get_nonempty_mask)
    else:
        proportions_and_norms = data.features.map(_predict_with_typicality, estimator).persist()
        proportions = proportions_and_norms.map(itemgetter(0))
        base_typicality = proportions_and_norms.map(itemgetter(1))
        is_nonempty = base_typicality.map(_is_nonempty_embedding, counts, typicality_threshold)
    is_nonempty = is_nonempty.persist()
    n_unknown = float(unknown_counts.map(np.sum).reduce(sum))
    coverage = Coverage.from_counts(counts, is_nonempty, n_unknown)
    inference = PartitionedInference(proportions, counts, is_nonempty, base_typicality, coverage)
    return inference._replace(is_persisted=not featurizer.columns_are_words)


def aggregate_by_topic(inference: PartitionedInference, topics: Topics) -> PartitionedInference:
    """Merge components into topics. A dropped topic's documents get zero typicality."""
    if topics.n_dropped:
        arguments = inference.proportions, topics.membership_matrix, len(topics)
        base_typicality = inference.base_typicality.map(_mask_dropped, *arguments).persist()
        inference = inference._replace(base_typicality=base_typicality)
    return inference.map_proportions(merge_proportions, topics.merge_matrix)


def to_small_batch(
    model: FittedModel, documents: DocumentSource, embeddings: ArrayLike | None
) -> Documents | None:
    """Convert a short list of strings for `predict_small_batch`, or return None if unsupported."""
    is_supported = (
        embeddings is None
        and model.settings.passage_words is None
        and isinstance(documents, list | tuple)
        and 0 < len(documents) <= _MAX_SMALL_BATCH_DOCUMENTS
        and set(map(type, documents)) == {str}
        and sum(map(len, documents)) <= _MAX_SMALL_BATCH_CHARACTERS
    )
    return to_documents(documents) if is_supported else None


def predict_small_batch(model: FittedModel, documents: Documents) -> tuple[Array, Array]:
    """Return the proportions (n_documents, n_topics) and the typicality of a few unsplit documents.

    It runs the steps of `predict_documents` on the calling thread and without partitions, whose
    overhead would dominate.
    """
    featurizer, topics = model.featurizer, model.topics
    documents = clean_documents(documents, get_vocabulary(model.vectorizer).cleaner)
    if featurizer.columns_are_words:
        counts, unknown_counts = count_partition_words(documents, model.vectorizer)
        features = featurizer.transform_counts(counts, model.frequencies)
        by_component = _predict_partition(features, model.estimator)
        proportions = merge_proportions(by_component, topics.merge_matrix)
        base_typicality = _compute_known_fractions(counts, unknown_counts)
        typicality = model.labeler.compute_typicality(base_typicality, counts, proportions)
    else:
        features = featurizer.transform_texts(documents, model.settings.device)
        by_component, typicality = _predict_with_typicality(features, model.estimator)
        proportions = merge_proportions(by_component, topics.merge_matrix)
    if topics.n_dropped:
        typicality = _mask_dropped(typicality, by_component, topics.membership_matrix, len(topics))
    return proportions, typicality


def predict_query(
    model: FittedModel, query: str | list[str], embeddings: ArrayLike | None = None
) -> Array | None:
    """Return the proportions (n_topics,) of one text or token list, or None if it counts as empty.

    If the model needs `embeddings` and has none, the topics' words are used instead.
    """
    if model.featurizer.needs_embeddings and embeddings is None:
        counts = model.vectorizer.count([query]).matrix
        topics = model.topics
        joint = to_word_probabilities(topics.component_words) * topics.component_sizes[:, None]
        topic_counts = merge_proportions(counts @ (joint / joint.sum(0)).T, topics.merge_matrix)
        return normalize(topic_counts + 1e-9, "l1")[0] if counts.nnz else None
    inference = predict_documents(model, partition_documents([query], LocalExecutor(1)), embeddings)
    return inference.proportions.to_memory()[0] if inference.coverage.n_nonempty else None


def predict_word_topics(model: FittedModel, text: str, embeddings: ArrayLike | None) -> Frame:
    """Build the table of `TopicModel.word_topics`. A dropped topic's words get a null `topic`."""
    if not isinstance(text, str):
        raise InputError(f"text must be one string, got {type(text).__name__}.")
    # Include the dropped topics, or their words would be assigned to the most similar other topic.
    model_with_dropped, words = replace(model, topics=model.topics.with_dropped), []
    proportions = predict_query(model_with_dropped, text, embeddings)
    if proportions is not None:
        probabilities = to_word_probabilities(model_with_dropped.topics.words)
        words = assign_raw_word_topics(text, proportions, probabilities, model.vectorizer)
    n_topics, schema = len(model.topics), WordTopic.__annotations__
    rows = [
        word._asdict() | ({} if word.topic < n_topics else {"topic": None, "probability": None})
        for word in words
    ]
    return Frame({name: [row[name] for row in rows] for name in schema}, schema=schema)


def predict_rows(model: FittedModel, inference: PartitionedInference, rows: Array) -> Array:
    """Return the proportions of the documents at `rows`, for a model with word features.

    They are float32, so that persisted and recomputed values are identical.
    """
    is_large_subset = len(rows) >= _MIN_ROW_FRACTION_FOR_SCAN * len(inference.proportions)
    if inference.is_persisted and is_large_subset and model.settings.passage_words is None:
        return inference.proportions.take(rows).astype(np.float32)
    features = model.featurizer.transform_counts(inference.counts.take(rows), model.frequencies)
    by_component = _predict_partition(features, model.estimator)
    return merge_proportions(by_component, model.topics.merge_matrix).astype(np.float32)


def merge_proportions(proportions: Array, merge_matrix: sp.csr_matrix | None) -> Array:
    """Sum the columns of merged topics. `merge_matrix` is (n_components, n_topics), or None."""
    return proportions if merge_matrix is None else proportions @ merge_matrix


def _predict_partition(features: Matrix, estimator: TopicEstimator) -> Array:
    if not features.shape[0]:
        return np.zeros((0, estimator.n_components))
    return estimator.predict_partition(features)


def _predict_with_typicality(features: Array, estimator: TopicEstimator) -> tuple[Array, Array]:
    """Return proportions and typicality. With embedding features, typicality is the row's norm."""
    norms = np.sqrt(np.square(features, dtype=float).sum(1))
    return _predict_partition(features, estimator), np.minimum(norms, 1)


def _mask_dropped(
    typicality: Array, proportions: Array, membership: sp.csr_matrix, n_topics: int
) -> Array:
    return typicality * ((proportions @ membership).argmax(1) < n_topics)


def _compute_known_fractions(counts: sp.csr_matrix, unknown_counts: Array) -> Array:
    known_counts = sum_csr_rows(counts.data, counts.indptr)
    return known_counts / np.maximum(known_counts + unknown_counts, 1e-12)


def _is_nonempty_embedding(typicality: Array, counts: sp.csr_matrix, threshold: float) -> Array:
    """An encoder embeds any text, so one without a known word must also reach `threshold`."""
    return (typicality > 0) & (get_nonempty_mask(counts) | (typicality >= threshold))
