"""Applying topic edits to a fitted model. A split also changes its estimator and featurizer."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError, check_integer
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.matrices import compute_tfidf, get_nonempty_mask, normalize
from topicmix.models.base import TopicEstimator, reorder_topics
from topicmix.models.resize import split_components
from topicmix.models.sampling import sample_row_indices
from topicmix.models.vmf.estimator import VonMisesFisherMixture
from topicmix.pipeline.fit import (
    add_new_topic_phrases,
    can_name_from_all_documents,
    fit_featurizer_words,
)
from topicmix.pipeline.fitted_model import FittedModel, build_topics, shift_dropped_ids
from topicmix.pipeline.predict import aggregate_by_topic, featurize_documents, predict_components
from topicmix.text.documents import Documents
from topicmix.topics.edits import remap_topic_metadata
from topicmix.topics.naming.names import TopicPhrases
from topicmix.topics.topics import TopicRef, Topics

_MIN_DOCUMENTS_PER_PART = 5  # A smaller topic's words would disclose its documents.
_MAX_DOCUMENTS_PER_PART = 2000  # A larger sample would not change the parts.


class SplitError(InputError):
    """A topic has too few documents to split. The `args` are (topic id, n_parts, reason)."""

    def __str__(self) -> str:
        return "Topic {} cannot be split into {:,} parts: {}.".format(*self.args)


def replace_topics(model: FittedModel, topics: Topics) -> FittedModel:
    """Return a model with edited `topics`. Only the unedited ones keep their row of `changes`."""
    if model.changes is None:
        return replace(model, topics=topics)
    old_map, new_map = model.topics.id_map, topics.id_map
    source_counts = np.bincount([topic for ids in new_map.values() for topic in ids])
    new_ids = {
        old_map[original_id][0]: ids[0]
        for original_id, ids in new_map.items()
        if len(ids) == len(old_map[original_id]) == source_counts[ids].sum() == 1
    }
    kept = [row._replace(topic=new_ids[row.topic]) for row in model.changes if row.topic in new_ids]
    return replace(model, topics=topics, changes=sorted(kept))


def split_topic(
    model: FittedModel,
    topic: TopicRef,
    documents: Partitioned[Documents],
    n_parts: int,
    embeddings: ArrayLike | None,
) -> FittedModel:
    """Cluster a topic's documents, and return a model with a component for each cluster instead."""
    old, threshold = model.topics, model.typicality_threshold
    topic, n_parts = old.resolve_id(topic), check_integer("n (the number of parts)", n_parts, 2)
    data = featurize_documents(model, documents, embeddings)
    examples = _cluster_topic_features(model, data.features, topic, n_parts)

    # Until they are reordered below, the parts are the last components.
    is_split = old.component_topics == topic
    replaced, kept = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    sources = np.r_[kept, np.full(n_parts, replaced[0])]
    estimator = split_components(model.estimator, replaced, examples)
    featurizer = model.featurizer.take_topics(sources)

    before = predict_components(data, model.featurizer, model.estimator, threshold).compute_shares()
    inference = predict_components(data, featurizer, estimator, threshold)
    if can_name_from_all_documents(len(documents), len(sources)):
        inference = inference.persist(len(sources))
    shares = _shift_shares(old.component_shares, before, inference.compute_shares(), is_split)
    old_sizes = np.r_[np.full(len(kept), np.inf), np.zeros(n_parts)]
    featurizer = fit_featurizer_words(featurizer, inference, model.frequencies, old_sizes)

    # The first part keeps the topic's id, and the others get new ids.
    parts = [topic, *range(len(old), len(old) + n_parts - 1)]
    component_topics = np.r_[shift_dropped_ids(old, n_parts - 1)[kept], parts]
    order = np.argsort(component_topics, kind="stable")
    estimator, featurizer = reorder_topics(estimator, order), featurizer.take_topics(order)
    shares, component_topics = shares[order], component_topics[order]
    names = [None if i == topic else name for i, name in enumerate(old.custom_names)]
    names += [None] * (n_parts - 1)
    phrases = old.component_phrases and [
        old.component_phrases[kept[i]] if i < len(kept) else TopicPhrases() for i in order
    ]
    new = build_topics(
        old.vocabulary, featurizer, estimator, shares, names, component_topics, phrases
    )
    origins = [[i] for i in range(len(old))] + [[topic]] * (n_parts - 1)
    model = replace(model, featurizer=featurizer, estimator=estimator)
    model = replace_topics(model, remap_topic_metadata(old, new, origins))
    inference = aggregate_by_topic(inference.map_proportions(np.take, order, 1), model.topics)
    return add_new_topic_phrases(parts, model, documents, inference)


def _cluster_topic_features(
    model: FittedModel, features: Partitioned[Matrix], topic: int, n_parts: int
) -> list[Matrix]:
    """Cluster a sample of the rows whose largest topic is `topic`. Return the largest first."""
    settings, min_rows = model.settings, _MIN_DOCUMENTS_PER_PART * n_parts
    membership = model.topics.membership_matrix
    is_member = features.map(_is_in_topic, model.estimator, membership, topic)
    rows = np.flatnonzero(is_member.to_memory())
    if len(rows) < min_rows:
        reason = f"that needs at least {min_rows:,} of its documents, got {len(rows):,}"
        raise SplitError(topic, n_parts, reason)
    sampled = sample_row_indices(len(rows), _MAX_DOCUMENTS_PER_PART * n_parts, settings.make_rng())
    sample = features.take(np.sort(rows[sampled]))

    has_counts = model.estimator.models_counts
    directions = normalize(compute_tfidf(sample, model.frequencies.idf) if has_counts else sample)
    clusterer = VonMisesFisherMixture(n_parts, assignment="hard", **settings.estimator_params)
    labels = clusterer.fit(directions).transform(directions).argmax(1)
    sizes = np.bincount(labels, minlength=n_parts)
    if sizes.min() < _MIN_DOCUMENTS_PER_PART:
        reason = f"each needs {_MIN_DOCUMENTS_PER_PART} documents, and one has {sizes.min()}"
        raise SplitError(topic, n_parts, reason)
    return [sample[labels == part] for part in np.argsort(-sizes, kind="stable")]


def _is_in_topic(
    features: Matrix, estimator: TopicEstimator, membership: sp.csr_matrix, topic: int
) -> Array:
    if not features.shape[0]:
        return np.zeros(0, bool)
    top_topics = (estimator.predict_partition(features) @ membership).argmax(1)
    return get_nonempty_mask(features) & (top_topics == topic)


def _shift_shares(shares: Array, before: Array, after: Array, is_split: Array) -> Array:
    """Shift the model's component `shares` as the split shifted those of the supplied documents.

    `after` has the parts last. It is the result, if those documents are the training documents.
    """
    model_share, supplied_share = shares[is_split].sum(), before[is_split].sum()
    weight = min(model_share / supplied_share, 1)
    unseen_share = model_share - weight * supplied_share
    kept_after, parts = np.split(after, [np.count_nonzero(~is_split)])
    kept_shares = np.maximum(shares[~is_split] + weight * (kept_after - before[~is_split]), 0)
    new_shares = np.r_[kept_shares, weight * parts + unseen_share * parts / parts.sum()]
    return new_shares / new_shares.sum()
