"""Fitting a model, and the steps that updates and splits share with it, such as naming topics."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, scale_progress
from topicmix.features.featurizer import Featurizer
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.kernels.matrices import compute_tfidf
from topicmix.models.base import reorder_topics
from topicmix.models.checkpoint import Checkpoint
from topicmix.models.sampling import sample_row_indices
from topicmix.pipeline.fitted_model import FittedModel, build_topics
from topicmix.pipeline.inference import PartitionedInference
from topicmix.pipeline.predict import FeaturizedDocuments, predict_components, predict_rows
from topicmix.pipeline.preprocessing import preprocess_for_fit
from topicmix.pipeline.seeds import build_seed_vectors, get_seeded_names
from topicmix.pipeline.selection import get_recommended_n_topics, select_model, select_n_topics
from topicmix.pipeline.settings import ModelSettings
from topicmix.pipeline.typicality import WordLifts, compute_typicality_threshold
from topicmix.text.documents import Counts, Documents
from topicmix.text.vectorizer import get_vocabulary
from topicmix.topics.naming.names import TopicPhrases
from topicmix.topics.naming.phrase_selection import select_topic_phrases
from topicmix.topics.naming.sample import draw_text_sample

PROGRESS_AFTER_COUNTING, _PROGRESS_AFTER_SEARCH = 0.1, 0.6
_CALIBRATION_DOCUMENTS = 1000  # enough to estimate a low quantile of typicality

# Up to these sizes, topic names are extracted from all documents; otherwise from a random pool.
_MAX_NAMING_DOCUMENTS, _MAX_NAMING_PROPORTIONS = 40_000, 2**23
_NAMING_POOL_DOCUMENTS, _NAMING_POOL_TOKENS = 20_000, 4_000_000


class FitRequest(NamedTuple):
    """The inputs of a fit or an update, other than the model's settings."""

    documents: Partitioned[Documents]
    embeddings: ArrayLike | None
    progress: Progress
    checkpoint: Checkpoint
    persist_proportions: bool  # whether the caller will read them


def fit_model(
    settings: ModelSettings, request: FitRequest
) -> tuple[FittedModel, PartitionedInference]:
    """Fit a new model from validated settings, with topics numbered by decreasing share.

    Also return the corpus's results under that model, so that its text need not be read again.
    """
    documents, embeddings, progress, checkpoint, persist_proportions = request
    if not isinstance(settings.n_topics, str):
        settings.spec.estimator.check_fit_topics("n_topics (-k)", settings.n_topics)
    progress("Counting words", 0)
    corpus = preprocess_for_fit(documents, settings, settings.make_vectorizer(), embeddings)

    if isinstance(settings.n_topics, str):  # "auto"
        search_progress = scale_progress(progress, PROGRESS_AFTER_COUNTING, _PROGRESS_AFTER_SEARCH)
        selection = select_n_topics(corpus, settings, search_progress)
        n_topics = get_recommended_n_topics(selection)
        progress = scale_progress(progress, _PROGRESS_AFTER_SEARCH, 1)
    else:
        selection, n_topics = None, settings.n_topics
        progress = scale_progress(progress, PROGRESS_AFTER_COUNTING, 1)
    settings, model_reason = select_model(corpus, settings, n_topics)

    feature_progress, fit_progress = split_progress(progress, settings)
    passages, data = corpus.make_feature_input(settings, n_topics, feature_progress)
    featurizer, features, training_features, typicality = settings.fit_featurizer(data, n_topics)
    seeds, missing_seeds = build_seed_vectors(settings.seeds or {}, data, featurizer, features)
    estimator = settings.make_estimator(n_topics)
    estimator.fit(training_features, seeds=seeds, progress=fit_progress, checkpoint=checkpoint)

    # Unless the featurizer measured typicality, the threshold is calibrated from the topics below.
    threshold = 0.0 if typicality is None else compute_typicality_threshold(typicality)
    featurized = FeaturizedDocuments(passages, features)
    inference = predict_components(featurized, featurizer, estimator, threshold)
    if persist_proportions or can_name_from_all_documents(len(documents), n_topics):
        inference = inference.persist(n_topics)

    # Order the topics by document share. The estimator's order may be by token share.
    shares = inference.compute_shares()
    order = np.argsort(-shares, kind="stable")
    estimator, shares = reorder_topics(estimator, order), shares[order]
    inference = inference.map_proportions(np.take, order, 1)

    vectorizer, frequencies, old_sizes = corpus.vectorizer, corpus.frequencies, np.zeros(n_topics)
    featurizer = fit_featurizer_words(featurizer, inference, frequencies, old_sizes, data.weights)
    names = get_seeded_names(settings.seeds or {}, estimator.seeded_topics_, n_topics)
    topic_ids = np.arange(n_topics)
    model = FittedModel(
        settings=settings,
        vectorizer=vectorizer,
        frequencies=frequencies,
        featurizer=featurizer,
        estimator=estimator,
        topics=build_topics(vectorizer.words_, featurizer, estimator, shares, names, topic_ids),
        n_documents=inference.coverage.n_nonempty,
        missing_seeds=missing_seeds,
        selection=selection,
        model_reason=model_reason,
        typicality_threshold=threshold,
    )
    if typicality is None:
        threshold = calibrate_typicality_threshold(model, inference)
        model = replace(model, typicality_threshold=threshold)
    is_unsplit = settings.passage_words is None  # If so, the texts need not be cleaned again.
    texts = passages.texts if is_unsplit else documents
    return add_topic_phrases(model, texts, inference, is_cleaned=is_unsplit), inference


def split_progress(progress: Progress, settings: ModelSettings) -> tuple[Progress, Progress]:
    """Split a progress callback into the featurizer's range and the estimator's."""
    boundary = settings.spec.featurizer.progress_fraction
    return scale_progress(progress, 0, boundary), scale_progress(progress, boundary, 1)


def fit_featurizer_words(
    featurizer: Featurizer,
    inference: PartitionedInference,
    frequencies: DocumentFrequencies,
    old_sizes: Array,
    weights: Partitioned[Array] | None = None,
) -> Featurizer:
    """Fit the featurizer's topic words to `inference`, which has a column per component.

    `old_sizes` has each component's number of earlier documents. Empty documents, and those whose
    training `weights` are zero, are ignored.
    """
    tfidf = inference.counts.map(compute_tfidf, frequencies.idf)
    proportions = inference.proportions.map(_mask_rows, inference.is_nonempty)
    if weights is not None:
        proportions = proportions.map(_mask_rows, weights.map(np.greater, 0))
    return featurizer.fit_topic_words(tfidf, proportions, old_sizes)


def _mask_rows(proportions: Array, mask: Array) -> Array:
    return proportions * mask[:, None]


def calibrate_typicality_threshold(model: FittedModel, inference: PartitionedInference) -> float:
    """Estimate the threshold of a model with word features from a sample of `inference`."""
    rng = model.settings.make_rng()
    rows = np.flatnonzero(inference.base_typicality.to_memory())
    if not len(rows):  # All documents are empty or in dropped topics.
        return model.typicality_threshold
    rows = np.sort(rows[sample_row_indices(len(rows), _CALIBRATION_DOCUMENTS, rng)])
    counts, base_typicality = inference.counts.take(rows), inference.base_typicality.take(rows)
    proportions = predict_rows(model, inference, rows)
    # Not `model.labeler`, which would compute the topics' names before they have phrases.
    word_lifts = WordLifts.from_topics(model.topics, model.frequencies)
    explained_fractions = word_lifts.compute_explained_fractions(counts, proportions)
    return compute_typicality_threshold(base_typicality * explained_fractions)


def can_name_from_all_documents(n_documents: int, n_topics: int) -> bool:
    """Return whether naming reads every document's proportions, which are then worth persisting."""
    n_proportions = n_documents * n_topics
    return n_documents <= _MAX_NAMING_DOCUMENTS and n_proportions <= _MAX_NAMING_PROPORTIONS


def add_topic_phrases(
    model: FittedModel,
    documents: Partitioned[Documents],
    inference: PartitionedInference,
    is_cleaned: bool = False,
) -> FittedModel:
    """Return the model with phrases for every topic. No components may be merged yet."""
    topics, seed_names = model.topics, filter(None, model.topics.custom_names)
    phrases = _find_phrases(model, documents, inference, range(len(topics)), seed_names, is_cleaned)
    return replace(model, topics=replace(topics, component_phrases=phrases))


def add_new_topic_phrases(
    new_topics: Sequence[int],
    model: FittedModel,
    documents: Partitioned[Documents],
    inference: PartitionedInference,
) -> FittedModel:
    """Return the model with phrases for `new_topics`, of one component each, if others have any."""
    topics = model.topics
    if not new_topics or not topics.component_phrases:
        return model
    reserved_names = [name for topic, name in enumerate(topics.names) if topic not in new_topics]
    new_phrases = _find_phrases(model, documents, inference, new_topics, reserved_names)
    phrases = list(topics.component_phrases)
    for topic, topic_phrases in zip(new_topics, new_phrases, strict=True):
        phrases[topics.component_topics.tolist().index(topic)] = topic_phrases
    return replace(model, topics=replace(topics, component_phrases=phrases))


def _find_phrases(
    model: FittedModel,
    documents: Partitioned[Documents],
    inference: PartitionedInference,
    topics: Iterable[int],
    reserved_names: Iterable[str],
    is_cleaned: bool = False,
) -> list[TopicPhrases]:
    """Extract naming phrases for each of `topics`. `inference` has a column per topic."""
    if not inference.coverage.n_nonempty or isinstance(documents.take_empty(), Counts):
        return [TopicPhrases() for _ in topics]
    vectorizer = model.vectorizer
    rows, proportions = _sample_naming_pool(model, inference)
    cleaner = None if is_cleaned else get_vocabulary(vectorizer).cleaner
    sample = draw_text_sample(documents, rows, proportions, vectorizer.language_, cleaner)
    return select_topic_phrases(sample, model.topics.words, vectorizer, topics, reserved_names)


def _sample_naming_pool(model: FittedModel, inference: PartitionedInference) -> tuple[Array, Array]:
    """Return the indices and the proportions of the documents to draw the naming sample from."""
    rows, coverage = np.flatnonzero(inference.is_nonempty.to_memory()), inference.coverage
    n_topics = len(model.topics)
    if can_name_from_all_documents(coverage.n_documents, n_topics):
        return rows, inference.proportions.take(rows)
    max_rows_by_tokens = _NAMING_POOL_TOKENS * coverage.n_nonempty / max(coverage.n_tokens, 1)
    max_rows = min(_NAMING_POOL_DOCUMENTS, max_rows_by_tokens, _MAX_NAMING_PROPORTIONS / n_topics)
    rows = np.sort(rows[sample_row_indices(len(rows), max(max_rows, 1), np.random.default_rng(0))])
    if model.featurizer.columns_are_words:
        return rows, predict_rows(model, inference, rows)
    return rows, inference.proportions.take(rows)
