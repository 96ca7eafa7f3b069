"""Seeded topics. An initialization does not persist, so seeds are blended in after every update."""

import numpy as np
import scipy

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.layout import DeviceArray
from topicmix.kernels.matrices import normalize

SEED_WEIGHT = 0.6
"""The seed's weight in a seeded topic. It is above 0.5, so that the seed always dominates."""


def insert_seeds(topics: Array, seeds: Array) -> Array:
    """Prepend `seeds` to (n_features, n_topics) `topics`, and drop the most similar topics.

    `seeds` has shape (n_features, n_seeds). Each is scaled to the mean size of a topic.
    """
    with limit_blas_threads():
        cosines = normalize(seeds.T) @ normalize(topics, axis=0)
    replaced = scipy.optimize.linear_sum_assignment(cosines, maximize=True)[1]
    scale = np.abs(topics).sum() / topics.shape[1] / np.abs(seeds).sum(0)
    return np.hstack([seeds * scale, np.delete(topics, replaced, 1)]).astype(np.float32)


def blend_seeds(table: DeviceArray, seeds: DeviceArray | None, norm: int = 1) -> None:
    """Blend each seed into the corresponding leading column of `table`, in place.

    `seeds` is on the table's device, with unit columns: `norm` is 1 for counts and 2 for vectors.
    """
    if seeds is not None:
        topics = table[:, : seeds.shape[1]]
        lengths = (abs(topics) ** norm).sum(0) ** (1 / norm)
        topics[:] = (1 - SEED_WEIGHT) * topics + SEED_WEIGHT * lengths * seeds
