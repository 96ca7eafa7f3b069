"""Distances between topics, their matching across models, and the layout of the topic map."""

import numpy as np
import scipy

from topicmix.arrays import Array
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.matrices import normalize

_JITTER = 1e-2  # standard deviation of the noise that separates identical topics
_HALF_WIDTH = 0.4  # of the square of initial centers, which leaves room for the radii
_SQUARED_RADII_SUM = 0.085  # The circles cover about a quarter of the unit square.
_UNIFORM_AREA_FRACTION = 0.1  # is divided equally, so that a tiny topic is clickable
_CLEARANCE_FACTOR = 1.1  # target distance between two centers, over the sum of their radii
_REPULSION_STEP = 0.4  # fraction of an overlap. Both circles move, so over 0.5 would overshoot.
_N_NEIGHBOR_SEARCHES, _ITERATIONS_PER_SEARCH = 15, 10
_NEIGHBOR_DISTANCE_FACTOR = 2  # Circles within this many clearances may touch before a new search.
_EPSILON = 1e-9  # prevents division by zero for coincident centers


def compute_hellinger_distances(word_probabilities: Array) -> Array:
    """Return the symmetric (n_topics, n_topics) distances between the topics' distributions."""
    roots = np.sqrt(word_probabilities).astype(np.float32)
    with limit_blas_threads():
        distances = np.sqrt(np.maximum(1 - (roots @ roots.T).astype(float), 0))
    np.fill_diagonal(distances, 0)
    return np.maximum(distances, distances.T)


def compute_matched_cosines(topics: Array, other_topics: Array) -> Array:
    """Return each row's cosine with its match in `other_topics`, in the best 1:1 matching."""
    with limit_blas_threads():
        cosines = normalize(topics) @ normalize(other_topics).T
    return cosines[scipy.optimize.linear_sum_assignment(cosines, maximize=True)]


def project_topics(word_probabilities: Array) -> Array:
    """Return (n_topics, 2) coordinates, by classical MDS of the topics' Hellinger distances."""
    return _compute_classical_mds(compute_hellinger_distances(np.asarray(word_probabilities)))


def compute_topic_map(distances: Array, shares: Array) -> Array:
    """Lay out topics as disjoint circles in the unit square, with areas that grow with `shares`.

    Returns (n_topics, 3): x, y and radius.
    """
    n_topics = len(shares)
    points = _compute_classical_mds(_compute_geodesic_distances(distances))
    points += np.random.default_rng(0).normal(0, _JITTER, (n_topics, 2))
    # Averaging with uniform positions prevents a few outliers from compressing all the others.
    uniform_positions = np.linspace(-1, 1, n_topics)[points.argsort(0).argsort(0)]
    points = _HALF_WIDTH * (points / np.abs(points).max(0) + uniform_positions) / 2
    areas = (1 - _UNIFORM_AREA_FRACTION) * shares + _UNIFORM_AREA_FRACTION / n_topics
    radii = np.sqrt(_SQUARED_RADII_SUM * areas)
    _resolve_overlaps(points, radii)
    # If any overlap remains, shrink all the circles by the same factor.
    separation_ratios = _compute_pairwise_distances(points) / np.add.outer(radii, radii)
    radii *= separation_ratios.min(where=~np.eye(n_topics, dtype=bool), initial=1)

    # Center the circles in the unit square, and scale them to fill it.
    low, high = (points - radii[:, None]).min(0), (points + radii[:, None]).max(0)
    side = (high - low).max()
    return np.column_stack([(points - (low + high) / 2) / side + 0.5, radii / side])


def _compute_classical_mds(distances: Array) -> Array:
    """Return (n, 2) points that approximate `distances`."""
    squares = distances**2 - (distances**2).mean(0)
    with limit_blas_threads():
        eigenvalues, eigenvectors = np.linalg.eigh(-(squares - squares.mean(1, keepdims=True)) / 2)
    coordinates = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    points = coordinates[:, ::-1][:, :2]  # `eigh` puts the largest eigenvalues last
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])  # one topic has just one axis


def _resolve_overlaps(points: Array, radii: Array) -> None:
    """Move the circles' centers apart, in place."""
    n_circles, clearances = len(radii), _CLEARANCE_FACTOR * np.add.outer(radii, radii)
    for _ in range(_N_NEIGHBOR_SEARCHES):
        is_near = _compute_pairwise_distances(points) < _NEIGHBOR_DISTANCE_FACTOR * clearances
        first, second = np.nonzero(np.triu(is_near, 1))
        min_distances = clearances[first, second]
        for _ in range(_ITERATIONS_PER_SEARCH):
            offsets = points[first] - points[second]
            distances = np.hypot(*offsets.T) + _EPSILON
            overlaps = np.maximum(min_distances - distances, 0)
            displacements = np.array(
                [
                    np.bincount(first, forces, n_circles) - np.bincount(second, forces, n_circles)
                    for forces in _REPULSION_STEP * offsets.T * overlaps / distances
                ]
            )
            # The forces from many neighbors add up, so a step is capped at the circle's radius.
            points += (displacements * radii / np.maximum(np.hypot(*displacements), radii)).T


def _compute_pairwise_distances(points: Array) -> Array:
    dx, dy = (np.subtract.outer(coordinates, coordinates) for coordinates in points.T)
    return np.sqrt(dx**2 + dy**2)


def _compute_geodesic_distances(distances: Array) -> Array:
    """Return shortest-path lengths, with edge weights from the topics' mutual neighbor ranks.

    Most topics are nearly equidistant, which no 2-D layout can show. The nearer rank weighs more.
    """
    ranks = distances.argsort(1, kind="stable").argsort(1, kind="stable")
    ranks = (ranks + ranks.T) / 2 + np.minimum(ranks, ranks.T)
    # Floyd-Warshall. Importing SciPy's implementation takes longer than running this one.
    lengths = (1 + ranks).astype(np.float32)
    np.fill_diagonal(lengths, 0)
    for via in range(len(lengths)):
        np.minimum(lengths, lengths[:, via, None] + lengths[via], out=lengths)
    return lengths.astype(float)
