"""Updating a fitted model with new documents."""

import copy
from dataclasses import replace

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.progress import ignore_progress, scale_progress
from topicmix.features.featurizer import DetectedTopics, Featurizer
from topicmix.features.novelty_detection import MAX_NOVELTY_TEXTS, PreviousCorpus
from topicmix.kernels.matrices import normalize
from topicmix.models.base import TopicEstimator
from topicmix.models.parameters import get_parameters
from topicmix.models.resize import append_topics
from topicmix.models.sampling import sample_row_indices
from topicmix.pipeline.changes import BatchSummary, find_changes, record_name_words
from topicmix.pipeline.fit import (
    PROGRESS_AFTER_COUNTING,
    FitRequest,
    add_new_topic_phrases,
    calibrate_typicality_threshold,
    fit_featurizer_words,
    split_progress,
)
from topicmix.pipeline.fitted_model import FittedModel, build_topics, shift_dropped_ids
from topicmix.pipeline.inference import PartitionedInference
from topicmix.pipeline.predict import FeaturizedDocuments, aggregate_by_topic, predict_components
from topicmix.pipeline.preprocessing import preprocess_for_fit
from topicmix.pipeline.settings import ModelSettings
from topicmix.topics.edits import pin_theme_names
from topicmix.topics.naming.names import TopicPhrases
from topicmix.topics.topics import Topics

# The fitted parts depend on these, so only a new fit can change them.
_IMMUTABLE_SETTINGS = "model", "weighting", "passage_words"


def update_model(
    old: FittedModel, settings: ModelSettings, request: FitRequest
) -> tuple[FittedModel, PartitionedInference]:
    """Update `old` without its earlier documents. Return a new model and the batch's results.

    Topics keep their ids and names, and new topics follow them. The update uses the `options` and
    `random_state` of `settings`.
    """
    _check_compatible_settings(old, settings)
    documents, embeddings, progress, checkpoint, _ = request
    progress("Counting words", 0)
    vectorizer = copy.copy(old.vectorizer)
    corpus = preprocess_for_fit(documents, settings, vectorizer, embeddings, old.frequencies)
    frequencies, n_components = corpus.frequencies, old.estimator.n_components

    progress = scale_progress(progress, PROGRESS_AFTER_COUNTING, 1)
    feature_progress, fit_progress = split_progress(progress, settings)
    passages, data = corpus.make_feature_input(settings, n_components, feature_progress)
    previous = _summarize_previous_corpus(old, len(vectorizer.words_))
    detected = old.featurizer.detect_new_topics(data, previous, settings.make_rng())
    featurizer, features, training_features, _ = detected.featurizer.update_features(
        replace(data, progress=ignore_progress), settings.make_rng()
    )
    estimator = _extend_estimator(old.estimator, settings, detected, len(vectorizer.words_))
    estimator.partial_fit(training_features, progress=fit_progress, checkpoint=checkpoint)

    threshold, featurized = old.typicality_threshold, FeaturizedDocuments(passages, features)
    inference = predict_components(featurized, featurizer, estimator, threshold)
    inference = inference.persist(estimator.n_components)  # Shares, names and changes all read it.
    old_shares = np.pad(old.topics.component_shares, (0, len(detected.examples)))
    document_counts = [old.n_documents, inference.coverage.n_nonempty]
    shares = np.average([old_shares, inference.compute_shares()], axis=0, weights=document_counts)
    old_sizes = old_shares * old.n_documents
    featurizer = fit_featurizer_words(featurizer, inference, frequencies, old_sizes, data.weights)

    topics = _extend_topics(old.topics, vectorizer.words_, featurizer, estimator, shares)
    model = replace(
        old,
        settings=settings,
        vectorizer=vectorizer,
        frequencies=frequencies,
        featurizer=featurizer,
        estimator=estimator,
        topics=topics,
        n_documents=sum(document_counts),
        name_words=record_name_words(old.topics, old.name_words),
    )
    inference = aggregate_by_topic(inference, topics)
    if featurizer.columns_are_words:  # The word lifts have changed, and typicality with them.
        batch_threshold = calibrate_typicality_threshold(model, inference)
        threshold = float(np.average([threshold, batch_threshold], weights=document_counts))
    model = add_new_topic_phrases(range(len(old.topics), len(topics)), model, documents, inference)
    summary = _summarize_batch(inference, settings.make_rng())
    changes = find_changes(old.topics, old.n_documents, model.topics, summary, model.name_words)
    return replace(model, typicality_threshold=threshold, changes=changes), inference


def _summarize_previous_corpus(old: FittedModel, n_words: int) -> PreviousCorpus:
    n_documents, idf = old.frequencies
    padding, directions = (0, n_words - len(idf)), old.topics.component_words
    if old.topics.has_probability_weights:
        directions = normalize(directions * idf)
    directions = np.pad(directions, [(0, 0), padding])
    frequencies = np.pad(old.frequencies.to_counts(), padding)
    return PreviousCorpus(n_documents, frequencies, directions, old.topics.component_shares)


def _extend_estimator(
    old: TopicEstimator, settings: ModelSettings, detected: DetectedTopics, n_words: int
) -> TopicEstimator:
    """Copy the estimator, with the current options and the new features and topics."""
    estimator = copy.copy(old)
    vars(estimator).update(get_parameters(settings.make_estimator(old.n_components)))
    if detected.featurizer.columns_are_words:
        estimator.widen(n_words)
    elif detected.examples:
        estimator.widen(detected.examples[0].shape[1])
    if detected.examples:
        return append_topics(estimator, detected.examples, detected.weight)
    return estimator


def _extend_topics(
    old: Topics, words: pl.Series, featurizer: Featurizer, estimator: TopicEstimator, shares: Array
) -> Topics:
    """Build the updated topics. Old ones keep their names and themes, and new ones follow them."""
    n_new = len(shares) - len(old.component_shares)
    names = old.get_names_to_pin() + [None] * n_new
    component_topics = np.r_[shift_dropped_ids(old, n_new), len(old) + np.arange(n_new)]
    phrases = [*old.component_phrases, *[TopicPhrases()] * n_new] if old.component_phrases else []
    topics = build_topics(words, featurizer, estimator, shares, names, component_topics, phrases)
    tree = pin_theme_names(old)
    if n_new:
        tree = tree.add_topics(topics.compute_cosines(), topics.shares)
    return replace(topics, pinned_tree=tree)


def _summarize_batch(inference: PartitionedInference, rng: np.random.Generator) -> BatchSummary:
    is_typical = inference.base_typicality.to_memory() > 0
    rows = np.flatnonzero(inference.is_nonempty.to_memory() & is_typical)
    rows = np.sort(rows[sample_row_indices(len(rows), MAX_NOVELTY_TEXTS, rng)])
    sample = inference.proportions.take(rows), inference.counts.take(rows)
    return BatchSummary(inference.coverage.n_nonempty, inference.compute_shares(), *sample)


def _check_compatible_settings(old: FittedModel, settings: ModelSettings) -> None:
    if settings.n_topics not in ("auto", old.settings.n_topics, len(old.topics)):
        raise InputError(
            f"An update cannot change n_topics from {len(old.topics):,} to "
            f"{settings.n_topics:,}. Fit again."
        )
    for name in _IMMUTABLE_SETTINGS:
        old_value, new_value = getattr(old.settings, name), getattr(settings, name)
        if new_value != old_value:
            raise InputError(
                f"An update cannot change {name} from {old_value!r} to {new_value!r}. Fit again."
            )
