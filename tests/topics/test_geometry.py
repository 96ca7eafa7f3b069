"""Distances between topics, and their map."""

import numpy as np

from topicmix.topics.geometry import compute_hellinger_distances, compute_topic_map


def test_map_separates_identical_and_unused_topics():
    probabilities = np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1], [1 / 3] * 3])
    circles = compute_topic_map(
        compute_hellinger_distances(probabilities), np.array([0.4, 0.4, 0.2, 0])
    )
    distances = np.linalg.norm(circles[:, None, :2] - circles[:, :2], axis=2) + np.eye(4)
    assert ((circles > 0) & (circles < 1)).all()
    assert (distances >= circles[:, 2, None] + circles[:, 2]).all()
    assert distances[0, 1] < distances[0, 2]


def test_circles_do_not_overlap_and_similar_topics_are_adjacent():
    rng = np.random.default_rng(0)
    clusters = np.arange(120) % 3
    probabilities = rng.dirichlet(np.full(200, 0.1), 3)[clusters] + rng.dirichlet(
        np.full(200, 0.1), 120
    )
    circles = compute_topic_map(
        compute_hellinger_distances(probabilities / 2), rng.dirichlet(np.ones(120))
    )
    distances = np.linalg.norm(circles[:, None, :2] - circles[:, :2], axis=2) + np.eye(120)
    assert (distances >= circles[:, 2, None] + circles[:, 2]).all()
    assert (clusters[distances.argmin(1)] == clusters).mean() > 0.9  # A random layout gives 1/3.


def test_equidistant_topics_fill_the_map():
    circles = compute_topic_map(1 - np.eye(300), np.full(300, 1 / 300))
    assert (np.ptp(circles[:, :2], axis=0) > 0.5).all()
    distances = np.linalg.norm(circles[:, None, :2] - circles[:, :2], axis=2) + np.eye(300)
    assert distances.min() > 2 * circles[0, 2] - 1e-9
    assert np.pi * (circles[:, 2] ** 2).sum() > 0.15
