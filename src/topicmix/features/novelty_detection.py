"""Detection of new topics in an update's batch.

A text is novel if the mean of some other texts of the batch explains it better than anything in the
model does; the difference in cosine is its gain. Cores are grown from the neighborhoods with the
highest gain, and similar cores form a cluster. With word features, a cluster's words must also be
far more frequent than before.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.execution.threads import ThreadPool, limit_blas_threads
from topicmix.features.landmarks import (
    MIN_GROUP_SIZE,
    Landmarks,
    deduplicate_vectors,
    find_nearest_neighbors,
)
from topicmix.kernels.cpu.embeddings import find_top_k, quantize_directions
from topicmix.kernels.matrices import compute_tfidf, normalize, sum_csr_rows

MAX_NOVELTY_TEXTS = 20_000  # A larger batch is sampled.
_MAX_CANDIDATES = 4000  # texts whose pairwise cosines are computed
_NEIGHBORHOOD_SIZE = 10  # including the text itself
_MIN_CORE_SIZE, _GROWTH_ITERATIONS = 6, 6
# The size of spurious clusters grows about as the square root of the batch size.
_MIN_CLUSTER_SIZE, _CLUSTER_SIZE_SQRT_FACTOR, _SUFFICIENT_CLUSTER_SIZE = 10, 0.45, 40
_COSINE_TOLERANCE = 0.03  # A small core's mean is noisy, so a slightly negative gain is accepted.
# A text that is far from every topic must still be about as close to a core as its members are.
_MIN_COSINE_TO_MEDIAN_RATIO = 0.6
_DUPLICATE_COSINE = 0.99
_CORE_MERGE_COSINE = 0.3  # minimum cosine between the means of one cluster's cores
_MIN_RETAINED_RATIO = 0.25  # texts that the old topic retains, per text of the cluster

_MIN_TOPIC_GROWTH = 3  # minimum ratio of a new topic's share to its previous share
_MIN_WORD_GROWTH = 1.5  # Its words grow less, because other topics contain them too.
_MAX_BURST_P_VALUE = 0.01
_MIN_DOCUMENT_FREQUENCY = 4  # A rarer word cannot identify a topic.
_MIN_KEYWORD_RATE = 0.25  # A word in a smaller fraction of a cluster does not characterize it.
# A cluster whose previous share may exceed this fraction of its nearest topic's is that topic.
_MAX_PREVIOUS_SHARE_RATIO = 0.5
# Above these cosines with its nearest topic or landmark, a cluster may be a paraphrase of it.
_SAME_TOPIC_COSINE, _SAME_LANDMARK_COSINE = 0.6, 0.85
_BATCH_SIZE = 1000


class NoveltyThresholds(NamedTuple):
    """The minimum gains for a cluster to be novel."""

    gain: float  # its best core's mean gain; rejects paraphrases of an old topic
    evidence: float  # its mean gain times the square root of its size; rejects noise


# Tf-idf cosines are low, and `_is_new_topic` is the stricter test.
_TFIDF_THRESHOLDS = NoveltyThresholds(gain=0, evidence=0.1)
# Spurious clusters of in-distribution texts reach an evidence of 0.3. A new topic that is close to
# a known one has a gain of about 0.05, and most new topics have three times that.
_EMBEDDING_THRESHOLDS = NoveltyThresholds(gain=0.03, evidence=0.35)


class PreviousCorpus(NamedTuple):
    """Statistics of the documents before an update, padded with zeros for new words."""

    n_documents: int
    document_frequencies: Array
    topic_directions: Array  # (n_components, n_words), unit tf-idf rows
    shares: Array  # (n_components,)


def find_novel_count_clusters(
    counts: sp.csr_matrix, idf: Array, previous: PreviousCorpus
) -> list[Array]:
    """Return the row indices of each cluster whose words were rare in the previous corpus.

    `counts` must have no empty rows. `idf` covers both the previous corpus and the batch.
    """
    min_size = _get_min_cluster_size(counts.shape[0])
    if counts.shape[0] < min_size:
        return []
    vectors = normalize(compute_tfidf(counts, idf)).astype(np.float32)
    is_bursty = _detect_bursts(counts, previous)[vectors.indices]
    burst_scores = sum_csr_rows(np.square(vectors.data) * is_bursty, vectors.indptr)
    n_candidates = min(int(np.count_nonzero(burst_scores)), _MAX_CANDIDATES)
    if n_candidates < min_size:
        return []
    rows = np.sort(np.argsort(-burst_scores, kind="stable")[:n_candidates])
    nearest = _find_nearest(vectors, previous.topic_directions.T)
    cosines = (vectors[rows] @ vectors[rows].T).toarray()
    groups = _find_novel_clusters(cosines, nearest.cosines[rows], min_size, _TFIDF_THRESHOLDS)
    is_new = partial(_is_new_topic, counts, vectors, nearest, previous)
    return [rows[group] for group in groups if is_new(rows[group])]


def find_novel_embedding_clusters(
    vectors: Array, landmarks: Landmarks, threads: ThreadPool
) -> list[Array]:
    """Return the row indices of each cluster that no landmark represents, and that can fill one.

    `vectors` (n_texts, width) has unit rows in random order.
    """
    min_size = _get_min_cluster_size(len(vectors))
    if len(vectors) < min_size or vectors.shape[1] != len(landmarks.center):
        return []
    directions, rows = quantize_directions(vectors, landmarks.center), np.arange(len(vectors))
    with limit_blas_threads():
        batches = np.array_split(rows, 1 + len(rows) // _BATCH_SIZE)
        by_batch = [_find_nearest(directions[batch], landmarks.directions) for batch in batches]
        nearest, model_cosines = map(np.concatenate, zip(*by_batch, strict=True))
        if len(rows) > _MAX_CANDIDATES:
            neighbors = find_nearest_neighbors(directions, _NEIGHBORHOOD_SIZE, threads)
            gains = [_compute_mean_gains(directions, model_cosines, neighbors[b]) for b in batches]
            rows = np.sort(np.argsort(-np.concatenate(gains), kind="stable")[:_MAX_CANDIDATES])
        cosines = directions[rows] @ directions[rows].T
        groups = _find_novel_clusters(cosines, model_cosines[rows], min_size, _EMBEDDING_THRESHOLDS)
        clusters = []
        for members in (rows[group] for group in groups):
            if len(deduplicate_vectors(vectors[members])) < MIN_GROUP_SIZE:
                continue
            mean = normalize(directions[members].mean(0)[None])[0]
            is_retained = np.isin(nearest, nearest[members]) & (model_cosines > directions @ mean)
            is_close = (mean @ landmarks.directions).max() > _SAME_LANDMARK_COSINE
            # Each tight core of an old topic can beat its landmarks, but their common mean cannot.
            is_known = (directions[members] @ mean).mean() < model_cosines[members].mean()
            if not (is_close and (is_known or _is_replacement(members, is_retained))):
                clusters.append(members)
    return clusters


class _Nearest(NamedTuple):
    """Each text's nearest topic or landmark, and their cosine."""

    indices: Array
    cosines: Array


def _find_nearest(vectors: Matrix, directions: Array) -> _Nearest:
    cosines = vectors @ directions
    return _Nearest(cosines.argmax(1), cosines.max(1))


def _get_min_cluster_size(n_texts: int) -> int:
    size = int(_CLUSTER_SIZE_SQRT_FACTOR * np.sqrt(n_texts))
    return max(_MIN_CLUSTER_SIZE, min(size, _SUFFICIENT_CLUSTER_SIZE))


def _find_novel_clusters(
    cosines: Array, model_cosines: Array, min_size: int, thresholds: NoveltyThresholds
) -> list[Array]:
    """Return the row indices of disjoint novel clusters, largest first.

    `cosines` (n_texts, n_texts) is float32. `model_cosines` (n_texts,) has each text's cosine with
    its nearest topic or landmark.
    """

    def compute_gains(members: Array) -> Array:
        products = cosines[np.ix_(members, members)].sum(0, dtype=float)
        return _compute_leave_one_out_cosines(products) - model_cosines[members]

    # Duplicates explain one another perfectly, so only the first of each is a candidate.
    is_available = np.count_nonzero(np.tril(cosines > _DUPLICATE_COSINE, -1), axis=1) == 0
    if is_available.sum() < min_size:
        return []
    neighborhoods = find_top_k(np.where(is_available, cosines, np.float32(-2)), _NEIGHBORHOOD_SIZE)
    mean_gains = np.array([compute_gains(neighbors).mean() for neighbors in neighborhoods])
    cores, is_visited = [], ~is_available
    for text in np.argsort(-mean_gains, kind="stable")[: np.count_nonzero(mean_gains > 0)]:
        neighbors = neighborhoods[text]
        if is_visited[neighbors].mean() > 0.5:
            continue
        core = _grow_core(cosines, model_cosines, neighbors[is_available[neighbors]], is_available)
        is_visited[neighbors] = is_visited[core] = True
        if len(core) and _compute_evidence(compute_gains(core)) > thresholds.evidence / 2:
            cores.append(core)
            is_available[core] = False

    clusters = []
    for core_group in _group_similar_cores(cosines, cores):
        members, core_gains = np.concatenate(core_group), list(map(compute_gains, core_group))
        evidence = _compute_evidence(np.concatenate(core_gains))
        gain = max(gains.mean() for gains in core_gains)
        if len(members) >= min_size and evidence > thresholds.evidence and gain > thresholds.gain:
            clusters.append(np.sort(members))
    return sorted(clusters, key=len, reverse=True)


def _compute_leave_one_out_cosines(products: Array) -> Array:
    """Compute each text's cosine with the mean of the other texts of its cluster.

    `products` (..., n_members) has each unit vector's dot product with the cluster's sum.
    """
    squared_norms = products.sum(-1, keepdims=True) - 2 * products + 1
    return (products - 1) / np.sqrt(np.maximum(squared_norms, 1e-9))


def _compute_mean_gains(directions: Array, model_cosines: Array, neighborhoods: Array) -> Array:
    members = directions[neighborhoods]
    products = np.einsum("nmw,nw->nm", members, members.sum(1))
    return (_compute_leave_one_out_cosines(products) - model_cosines[neighborhoods]).mean(1)


def _compute_evidence(gains: Array) -> float:
    return float(gains.sum() / np.sqrt(len(gains)))


def _grow_core(cosines: Array, model_cosines: Array, core: Array, is_available: Array) -> Array:
    """Repeatedly take the available texts that the core's mean explains. Discard a small core."""
    for _ in range(_GROWTH_ITERATIONS):
        if len(core) < _MIN_CORE_SIZE:
            break
        products = cosines[core].sum(0, dtype=float)
        mean_cosines = products / np.sqrt(max(products[core].sum(), 1e-9))
        mean_cosines[core] = _compute_leave_one_out_cosines(products[core])
        min_cosine = _MIN_COSINE_TO_MEDIAN_RATIO * np.median(mean_cosines[core])
        thresholds = np.maximum(model_cosines - _COSINE_TOLERANCE, min_cosine)
        core = np.flatnonzero(is_available & (mean_cosines > thresholds))
    return core if len(core) >= _MIN_CORE_SIZE else core[:0]


def _group_similar_cores(cosines: Array, cores: list[Array]) -> list[list[Array]]:
    """Group the cores whose means are close, because one topic can be phrased in several ways."""
    if len(cores) < 2:
        return [[core] for core in cores]
    sums = np.array([cosines[core].sum(0, dtype=float) for core in cores])
    products = np.array([sums[:, core].sum(1) for core in cores])
    # Exclude each text's product with itself, which would inflate the norm of a small core.
    sizes = np.array([len(core) for core in cores])
    norms = np.sqrt(np.maximum(products.diagonal() - sizes, 1e-9) * sizes / (sizes - 1))
    distances = np.maximum(1 - products / np.outer(norms, norms), 0)
    condensed_distances = scipy.spatial.distance.squareform(distances, checks=False)
    linkage = scipy.cluster.hierarchy.linkage(condensed_distances, "average")
    labels = scipy.cluster.hierarchy.fcluster(linkage, 1 - _CORE_MERGE_COSINE, "distance")
    return [[cores[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]


def _is_replacement(cluster: Array, is_retained: Array) -> bool:
    """Return whether `cluster` takes almost all texts of the nearest topic, as a paraphrase would.

    `is_retained` marks the texts that the old topic still explains best.
    """
    return bool(np.count_nonzero(is_retained) < _MIN_RETAINED_RATIO * len(cluster))


def _is_new_topic(
    counts: sp.csr_matrix,
    vectors: sp.csr_matrix,
    nearest: _Nearest,
    previous: PreviousCorpus,
    cluster: Array,
) -> bool:
    """Return whether a cluster was rare before, and has not merely grown with its nearest topic."""
    topic = np.bincount(nearest.indices[cluster]).argmax()
    mean = normalize(np.asarray(vectors[cluster].mean(0)))[0]
    is_retained = (nearest.indices == topic) & (nearest.cosines > vectors @ mean)
    is_close = (mean * previous.topic_directions[topic]).sum() > _SAME_TOPIC_COSINE
    if is_close and _is_replacement(cluster, is_retained):
        return False
    previous_share = _estimate_previous_share(counts[cluster], previous)
    if previous_share > _MAX_PREVIOUS_SHARE_RATIO * previous.shares[topic]:
        return False
    batch_size = max(counts.shape[0], np.count_nonzero(is_retained) / previous.shares[topic])
    return bool(len(cluster) > _MIN_TOPIC_GROWTH * (previous_share * batch_size))


def _detect_bursts(counts: sp.csr_matrix, previous: PreviousCorpus) -> Array:
    """Return the mask of words whose rate grew significantly more than `_MIN_WORD_GROWTH` times."""
    frequencies, scaled_size = counts.getnnz(0), _MIN_WORD_GROWTH * counts.shape[0]
    batch_fraction = scaled_size / (scaled_size + previous.n_documents)
    beta_parameters = np.maximum(frequencies, 1), previous.document_frequencies + 1
    p_values = scipy.special.betainc(*beta_parameters, batch_fraction)
    return (frequencies >= _MIN_DOCUMENT_FREQUENCY) & (p_values < _MAX_BURST_P_VALUE)


def _estimate_previous_share(counts: sp.csr_matrix, previous: PreviousCorpus) -> float:
    """Return an upper bound on the share of the previous corpus that was like these documents.

    If half of these have a word that ten previous documents had, at most twenty were like them.
    Each word gives such a bound, with both counts moved by a standard error.
    """
    n_documents, frequencies = counts.shape[0], counts.getnnz(0)
    is_keyword = frequencies >= max(_MIN_KEYWORD_RATE * n_documents, _MIN_DOCUMENT_FREQUENCY)
    current, earlier = frequencies[is_keyword], previous.document_frequencies[is_keyword] + 1
    min_rates = (current - np.sqrt(current * (1 - current / n_documents))) / n_documents
    upper_bounds = (earlier + np.sqrt(earlier)) / min_rates
    return float((upper_bounds / previous.n_documents).min(initial=1))
