"""Sensitivity of effects to the topic model's random seed."""

from dataclasses import replace

import numpy as np
import polars as pl
import scipy
from numpy.typing import ArrayLike

from topicmix.analysis.effects.regression import Regression
from topicmix.analysis.quality import draw_refit_seeds
from topicmix.analysis.shares import estimate_unbiased_proportions, estimate_word_probabilities
from topicmix.analysis.statistics import compute_gram_matrix, repartition_for_sums
from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.io.dataset import PartitionedDataset
from topicmix.io.frames import Frame
from topicmix.pipeline.inference import PartitionedInference
from topicmix.pipeline.model import TopicModel
from topicmix.pipeline.predict import merge_proportions

_Q_VALUE_THRESHOLD = 0.05


def compute_robustness(
    regression: Regression,
    model: TopicModel,
    component_inference: PartitionedInference,
    data: PartitionedDataset,
    embeddings: ArrayLike | None,
    n_seeds: int,
) -> Frame:
    """Refit with other seeds, and build the table of `Analysis.robustness`.

    Each refit's components are matched to the model's, and then get its merges and drops.
    """
    seeds = draw_refit_seeds(model.fitted_, n_seeds)
    fitted, effects = model.fitted_, regression.effects()
    n_components, merge_matrix = fitted.estimator.n_components, fitted.topics.merge_matrix
    topic_inference = component_inference.map_proportions(merge_proportions, merge_matrix)
    estimates, q_values, match_correlations = [], [], []
    for seed in seeds:
        settings = replace(fitted.settings, n_topics=n_components, random_state=seed)
        refitted = TopicModel(**vars(settings), client=model.client)
        inference = refitted.fit_partitioned(data, persist=True, embeddings=embeddings)
        inference = inference.persist(n_components)
        correlations = _compute_correlations(component_inference, inference.proportions)
        _, matches = scipy.optimize.linear_sum_assignment(correlations, maximize=True)
        word_probabilities = estimate_word_probabilities(refitted.fitted_, inference)
        word_probabilities = None if word_probabilities is None else word_probabilities[matches]
        inference = inference.map_proportions(np.take, matches, 1)
        unbiased = estimate_unbiased_proportions(inference, word_probabilities, fitted.topics)
        table = regression.replace_outcomes(unbiased).effects()
        estimates.append(table["estimate"].to_numpy())
        q_values.append(table["q"].to_numpy())
        matched = inference.proportions.map(merge_proportions, merge_matrix)
        match_correlations.append(np.diag(_compute_correlations(topic_inference, matched)))

    same_sign = np.sign(estimates) == np.sign(effects["estimate"].to_numpy())
    summary = {
        "least": np.min(estimates, 0),
        "greatest": np.max(estimates, 0),
        "same_sign": same_sign.mean(0),
        "significant": (same_sign & (np.array(q_values) < _Q_VALUE_THRESHOLD)).mean(0),
        "match": np.mean(match_correlations, 0)[effects["topic"].to_numpy()],
    }
    ranges = effects.select("topic", "name", "term", "estimate").hstack(pl.DataFrame(summary))
    return Frame(ranges.with_columns(effects["independent"]))


def _compute_correlations(
    inference: PartitionedInference, other_proportions: Partitioned[Array]
) -> Array:
    """Correlate two models' proportions over documents, which works for any kind of features."""
    n_topics = other_proportions.take_empty().shape[1]
    rows = repartition_for_sums(inference.proportions, 2 * n_topics)
    stacked = rows.map(_stack_with_intercept, other_proportions)
    products = compute_gram_matrix(stacked, inference.is_nonempty)
    means = products[0, 1:] / products[0, 0]
    covariances = products[1:, 1:] / products[0, 0] - np.outer(means, means)
    std_devs = np.sqrt(np.maximum(np.diag(covariances), 1e-12))
    return (covariances / np.outer(std_devs, std_devs))[:n_topics, n_topics:]


def _stack_with_intercept(proportions: Array, other_proportions: Array) -> Array:
    return np.column_stack([np.ones(len(proportions)), proportions, other_proportions])
