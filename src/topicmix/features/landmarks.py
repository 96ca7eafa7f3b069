"""Landmarks: small groups of training texts, onto which every text's embedding is projected.

One short text's vector is too noisy for SAM. So a sample of the texts is divided into small groups,
the landmarks, by an approximate nearest-neighbor graph. Each landmark gets a point: its direction,
repeatedly averaged with its neighbors', which draws a topic's landmarks together. Every text is
then represented by a weighted mean of the points of its nearest landmarks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.threads import ThreadPool, limit_blas_threads
from topicmix.kernels.cpu.embeddings import (
    compute_landmark_features,
    find_top_k,
    find_unique_rows,
    multiply_few_rows,
    quantize_directions,
    split_into_groups,
    update_top_k_rows,
)
from topicmix.kernels.matrices import normalize

_TEXTS_PER_TOPIC, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 100, 20_000, 60_000
# Model files are shared, so each saved vector is the mean of at least this many distinct texts.
MIN_GROUP_SIZE = 5
_DUPLICATE_DISTANCE = 1e-3  # An encoder's rounding error varies with the batch.

# A text is compared with about 1,200 others. That finds about 90% of its 30 nearest neighbors, and
# topics match labels as well as with an exact search.
_CELL_SIZE, _N_PROBED_CELLS, _CELL_KMEANS_ITERATIONS = 100, 12, 3
# A text's neighborhood must be much smaller than a topic and than the corpus, or it blurs topics.
_MAX_GRAPH_NEIGHBORS, _NEIGHBORHOODS_PER_TOPIC, _MIN_NEIGHBORHOODS = 30, 4, 40
_ONE_WAY_EDGE_WEIGHT = 0.1  # Mutual edges dominate, which keeps hubs from connecting topics.

_MAX_GROUP_SIZE = 20
_GROUPS_PER_TOPIC = 4  # A small corpus gets smaller groups, to reach about this number.
_GROUPING_DIMENSIONS, _GROUPING_ITERATIONS = 64, 4  # enough to keep each group within one topic
_MAX_SMOOTHING_ITERATIONS = 24  # More iterations changed no score.
_MAX_FEATURES = 256
# The center is this fraction of the mean. At 1, a corpus of duplicates would have no direction.
_CENTERING_FACTOR = 0.99
_CALIBRATION_TEXTS = 2000  # enough to estimate a low quantile of typicality

_MAX_LANDMARK_NEIGHBORS = 8
_SHARPNESS = 6.0  # A landmark that is 1/6 farther than the nearest has 1/e of its weight.
_SECOND_WEIGHT = 0.75  # below 1, so that the main topic stays the largest
_PROJECTION_BATCH_SIZE = 256  # A batch's cosines fit in the CPU cache.
_MAX_TEXTS_WITHOUT_BLAS = 4  # Up to this size, limiting BLAS threads costs more than the product.

_MAX_NEW_GROUP_SIZE = 2 * MIN_GROUP_SIZE - 1  # Small groups let a few texts cover a new topic.
_MAX_NEW_GROUPS_PER_TOPIC = 30  # bounds the model's growth over many updates
# A new point keeps up to this much of its position in the old features, which decides its theme.
_OLD_POSITION_WEIGHT = 0.7


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Small groups of similar training texts."""

    center: Array  # (width,): the origin of all directions
    means: Array  # (n_landmarks, width): each group's mean vector
    points: Array  # (n_landmarks, n_features): each group's smoothed direction
    n_neighbors: int  # the landmarks that are averaged for one topic of a text
    sharpness: float  # the rate at which their weights decay with distance
    second_weight: float  # the weight of a text's second topic; zero disables it

    @cached_property
    def directions(self) -> Array:
        """The direction of each mean from `center`, of shape (width, n_landmarks)."""
        return np.ascontiguousarray(quantize_directions(self.means, self.center).T)

    @cached_property
    def cosines(self) -> Array:
        """The pairwise cosines of the directions. It is empty if `second_weight` is zero."""
        directions = self.directions if self.second_weight else self.directions[:, :0]
        with limit_blas_threads():
            return directions.T @ directions


def build_landmarks(sample: Array, n_topics: int, threads: ThreadPool) -> tuple[Landmarks, Array]:
    """Group the texts, and smooth the groups' directions. Also return leave-one-out typicalities.

    `sample` (n_texts, width) has at least `MIN_GROUP_SIZE` distinct unit vectors, in random order.
    """
    center = sample.mean(0, dtype=float).astype(np.float32) * np.float32(_CENTERING_FACTOR)
    directions = quantize_directions(sample, center)
    graph = _build_neighbor_graph(directions, n_topics, threads)

    reduced = _reduce_dimensions(directions, _GROUPING_DIMENSIONS)
    smoothed = _smooth_over_graph(reduced, graph, _GROUPING_ITERATIONS)
    max_group_size = len(sample) // (_GROUPS_PER_TOPIC * n_topics)
    max_group_size = int(np.clip(max_group_size, 2 * MIN_GROUP_SIZE - 1, _MAX_GROUP_SIZE))
    groups = split_into_groups(smoothed, MIN_GROUP_SIZE, max_group_size)
    membership, means = _compute_group_means(sample, groups)

    # If a topic has few landmarks, many iterations would blend it with adjacent topics.
    n_iterations = min(len(means) // n_topics - 1, _MAX_SMOOTHING_ITERATIONS)
    points = _reduce_dimensions(normalize(means - center), _MAX_FEATURES)
    points = _smooth_over_graph(points, membership @ graph @ membership.T, n_iterations)
    n_neighbors = int(np.clip(len(means) // n_topics, 1, _MAX_LANDMARK_NEIGHBORS))
    landmarks = Landmarks(center, means, points, n_neighbors, _SHARPNESS, _SECOND_WEIGHT)
    return landmarks, _compute_held_out_typicality(sample, groups, landmarks)


def add_topic_landmarks(landmarks: Landmarks, vectors: Array) -> Landmarks:
    """Append groups for a new topic, and one feature that is zero for the existing landmarks.

    `vectors` (n_texts, width) has at least `MIN_GROUP_SIZE` distinct unit rows.
    """
    vectors = deduplicate_vectors(vectors)
    max_group_size = max(_MAX_NEW_GROUP_SIZE, 2 * len(vectors) // _MAX_NEW_GROUPS_PER_TOPIC)
    directions = quantize_directions(vectors, landmarks.center)
    groups = split_into_groups(directions, MIN_GROUP_SIZE, max_group_size)
    _, means = _compute_group_means(vectors, groups)

    old_positions = _OLD_POSITION_WEIGHT * project_onto_landmarks(normalize(means), landmarks)
    new_points = np.c_[old_positions, np.sqrt(1 - np.square(old_positions).sum(1))]
    points = np.vstack([np.pad(landmarks.points, [(0, 0), (0, 1)]), new_points])
    return replace(landmarks, means=np.vstack([landmarks.means, means]), points=points)


def project_onto_landmarks(vectors: Array, landmarks: Landmarks) -> Array:
    """Convert float32 unit `vectors` (n_texts, width) to features (n_texts, n_features).

    The estimator sees a row's direction. Its norm is the text's typicality: the cosine with the
    nearest landmark's mean, times the agreement of the nearest points. A zero row stays zero.
    """
    features = np.zeros((len(vectors), landmarks.points.shape[1]), np.float32)
    if not vectors.shape[1]:  # All the texts are blank.
        return features
    if vectors.shape[1] != len(landmarks.center):
        width, expected = vectors.shape[1], len(landmarks.center)
        raise InputError(f"The embeddings have {width:,} dimensions, but the fit had {expected:,}.")
    vectors = np.require(vectors, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    if len(vectors) <= _MAX_TEXTS_WITHOUT_BLAS:
        return _project_batch(vectors, landmarks, multiply_few_rows)
    with limit_blas_threads():
        for start in range(0, len(vectors), _PROJECTION_BATCH_SIZE):
            rows = slice(start, start + _PROJECTION_BATCH_SIZE)
            features[rows] = _project_batch(vectors[rows], landmarks, np.matmul)
    return features


def get_landmark_sample_size(n_topics: int) -> int:
    """Return the maximum number of texts that the landmarks are built from."""
    return int(np.clip(_TEXTS_PER_TOPIC * n_topics, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))


def deduplicate_vectors(vectors: Array) -> Array:
    """Keep the first of each set of near-identical unit vectors, in order.

    Otherwise a group's saved mean could equal one text's vector.
    """
    random_direction = normalize(np.random.default_rng(0).normal(size=(1, vectors.shape[1])))[0]
    projections = np.einsum("tw,w->t", vectors, random_direction.astype(np.float32))
    order = np.argsort(projections, kind="stable")
    rows = find_unique_rows(vectors, projections, order, _DUPLICATE_DISTANCE)
    return vectors if len(rows) == len(vectors) else vectors[np.sort(rows)]


def find_nearest_neighbors(directions: Array, n_neighbors: int, threads: ThreadPool) -> Array:
    """Find approximate nearest neighbors in about linear time, by probing k-means cells.

    `directions` (n_texts, width) must be quantized and in random order. A row of the result
    (n_texts, n_neighbors) is nearest first, and includes the text itself, which also pads it.
    """
    n_texts = len(directions)
    best_cosines = np.full((n_texts, n_neighbors), -np.inf, np.float32)
    neighbors = np.repeat(np.arange(n_texts)[:, None], n_neighbors, axis=1)
    with limit_blas_threads():
        centers = _compute_cell_centers(directions)
        probed_cells = find_top_k(directions @ centers.T, min(_N_PROBED_CELLS, len(centers)))
        rows_by_cell = _group_rows_by_value(probed_cells[:, :1], len(centers))

        def search(texts: Array) -> None:
            # Search the nearest cell first, so that few later candidates enter the top k.
            for cells in np.split(probed_cells[texts], [1], axis=1):
                queries_by_cell = _group_rows_by_value(cells, len(centers))
                for candidates, queries in zip(rows_by_cell, queries_by_cell, strict=True):
                    cosines = directions[texts[queries]] @ directions[candidates].T
                    update_top_k_rows(cosines, texts[queries], candidates, best_cosines, neighbors)

        list(threads.map(search, np.array_split(np.arange(n_texts), threads.n_threads)))
    return neighbors


def _build_neighbor_graph(directions: Array, n_topics: int, threads: ThreadPool) -> sp.csr_matrix:
    """Build a symmetric nearest-neighbor graph whose weights decrease with rank."""
    n_neighborhoods = max(_MIN_NEIGHBORHOODS, _NEIGHBORHOODS_PER_TOPIC * n_topics)
    n_neighbors = int(np.clip(len(directions) // n_neighborhoods, 1, _MAX_GRAPH_NEIGHBORS))
    neighbors = find_nearest_neighbors(directions, n_neighbors, threads)
    edges = _make_adjacency(neighbors, 1 / (np.arange(n_neighbors) + 2), len(directions))
    reverse_edges = edges.T.tocsr()
    edges = reverse_edges.T.tocsr()  # This sorts the indices, which makes `multiply` much faster.
    mutual_edges = edges.multiply(reverse_edges).sqrt()
    return mutual_edges + np.float32(_ONE_WAY_EDGE_WEIGHT) * (edges + reverse_edges)


def _reduce_dimensions(vectors: Array, n_dimensions: int) -> Array:
    """Project onto the top `n_dimensions` principal axes, and normalize the rows."""
    if vectors.shape[1] > n_dimensions:
        with limit_blas_threads():
            vectors = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -n_dimensions:]
    return normalize(vectors)


def _smooth_over_graph(points: Array, graph: sp.csr_matrix, n_iterations: int) -> Array:
    for _ in range(n_iterations):
        points = normalize(graph @ points, copy=False)
    return points


def _compute_group_means(vectors: Array, groups: Array) -> tuple[sp.csr_matrix, Array]:
    """Return the membership matrix (n_groups, n_texts), and each group's float32 mean."""
    membership = _make_adjacency(groups[:, None], 1, groups.max() + 1).T.tocsr()
    return membership, (membership @ vectors / np.bincount(groups)[:, None]).astype(np.float32)


def _compute_held_out_typicality(sample: Array, groups: Array, landmarks: Landmarks) -> Array:
    """Compute typicality with each text removed from its group's mean, which would inflate it."""
    texts, text_groups = sample[:_CALIBRATION_TEXTS], groups[:_CALIBRATION_TEXTS]
    sizes, rows = np.bincount(groups)[text_groups, None], np.arange(len(texts))
    held_out_means = (landmarks.means[text_groups] * sizes - texts) / (sizes - 1)
    held_out_means = held_out_means.astype(np.float32)
    directions = quantize_directions(texts, landmarks.center)
    with limit_blas_threads():
        cosines = directions @ landmarks.directions
    held_out_directions = quantize_directions(held_out_means, landmarks.center)
    cosines[rows, text_groups] = (directions * held_out_directions).sum(1)

    nearest = find_top_k(cosines, landmarks.n_neighbors)
    weights = softmax(landmarks.sharpness * cosines[rows[:, None], nearest], axis=1)
    agreement = np.linalg.norm(np.einsum("tn,tnf->tf", weights, landmarks.points[nearest]), axis=1)
    is_in_nearest = nearest[:, :1] == text_groups[:, None]
    means = np.where(is_in_nearest, held_out_means, landmarks.means[nearest[:, 0]])
    return (texts * normalize(means)).sum(1) * agreement


def _project_batch(
    vectors: Array, landmarks: Landmarks, multiply: Callable[[Array, Array], Array]
) -> Array:
    return compute_landmark_features(
        vectors,
        multiply(quantize_directions(vectors, landmarks.center), landmarks.directions),
        landmarks.means,
        landmarks.points,
        landmarks.cosines,
        landmarks.n_neighbors,
        landmarks.sharpness,
        landmarks.second_weight,
    )


def _compute_cell_centers(directions: Array) -> Array:
    """Run a few k-means iterations on every second text, initialized with the first texts."""
    centers, sample = directions[: 1 + len(directions) // _CELL_SIZE], directions[::2]
    origin = np.zeros(directions.shape[1], np.float32)
    for _ in range(_CELL_KMEANS_ITERATIONS):
        membership = _make_adjacency((sample @ centers.T).argmax(1)[:, None], 1, len(centers))
        centers = quantize_directions(membership.T @ sample, origin)
    return centers


def _group_rows_by_value(table: Array, n_values: int) -> list[Array]:
    """For each value, return the indices of the rows of `table` that contain it."""
    by_value = _make_adjacency(table, 1, n_values).tocsc()
    return np.split(by_value.indices.astype(np.int64), by_value.indptr[1:-1])


def _make_adjacency(columns: Array, weights: Array | float, n_columns: int) -> sp.csr_matrix:
    """Build a float32 CSR matrix from `columns` (n_rows, n_links) and broadcastable `weights`."""
    n_rows, n_links = columns.shape
    values = np.broadcast_to(np.float32(weights), columns.shape).flatten()
    indptr = np.arange(n_rows + 1) * n_links
    return sp.csr_matrix((values, columns.ravel(), indptr), (n_rows, n_columns))
