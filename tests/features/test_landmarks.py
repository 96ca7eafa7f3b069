import zipfile

import numpy as np
import pytest
from samples import make_themed_texts, make_tickets
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from topicmix import TopicModel
from topicmix.errors import InputError
from topicmix.execution.threads import ThreadPool
from topicmix.features.landmarks import (
    add_topic_landmarks,
    build_landmarks,
    deduplicate_vectors,
    find_nearest_neighbors,
    project_onto_landmarks,
)
from topicmix.features.novelty_detection import find_novel_embedding_clusters
from topicmix.kernels.cpu.embeddings import GRID_STEP, quantize_directions, split_into_groups


def make_clustered_vectors(n_rows, n_clusters=10, width=24, noise=0.7, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(n_clusters, width))
    rows = centers[rng.integers(n_clusters, size=n_rows)] + noise * rng.normal(size=(n_rows, width))
    return normalize(rows).astype(np.float32)


def project_naively(vector, landmarks):
    def to_unit(vector):
        return vector / np.linalg.norm(vector)

    def compute_nearest_mean(direction):
        cosines = directions @ direction
        nearest = np.argsort(-cosines)[: landmarks.n_neighbors]
        distances = 1 - cosines[nearest]
        weights = np.exp(-landmarks.sharpness * distances / max(distances[0], 0.02))
        point = weights @ landmarks.points[nearest] / weights.sum()
        return to_unit(weights @ directions[nearest]), point, nearest[0]

    directions = normalize(landmarks.means.astype(float) - landmarks.center)
    direction = to_unit(vector.astype(float) - landmarks.center)
    main, main_point, nearest = compute_nearest_mean(direction)
    second, second_point, _ = compute_nearest_mean(to_unit(direction - direction @ main * main))
    main_weight, second_weight = np.linalg.lstsq(np.c_[main, second], direction)[0]
    ratio = min(second_weight / main_weight, 1)
    weight = landmarks.second_weight * ratio * np.interp(ratio, [0.3, 0.6], [0, 1])
    typicality = vector @ to_unit(landmarks.means[nearest]) * np.linalg.norm(main_point)
    return to_unit(to_unit(main_point) + weight * to_unit(second_point)) * typicality


def test_projection_matches_the_naive_implementation():
    vectors = make_clustered_vectors(800)
    landmarks, _ = build_landmarks(vectors[:600], 10, ThreadPool(1))
    new = np.vstack([vectors[600:700], normalize(vectors[600:700] + vectors[700:])])
    actual = project_onto_landmarks(new, landmarks)
    errors = np.linalg.norm(actual - [project_naively(row, landmarks) for row in new], axis=1)
    assert np.quantile(errors, 0.95) < 0.01  # Rounding can swap the last neighbor.
    assert (
        np.vstack([project_onto_landmarks(row[None], landmarks) for row in new]) == actual
    ).all()
    assert not project_onto_landmarks(np.zeros((1, 24), np.float32), landmarks).any()


@pytest.mark.parametrize("width", [3, 256, 3072])
def test_products_of_quantized_directions_are_exact(width):
    vectors = np.random.default_rng(0).normal(1, 1, (50, width)).astype(np.float32)
    rounded = quantize_directions(vectors, np.zeros(width, np.float32))
    assert np.abs(rounded - normalize(vectors)).max() <= GRID_STEP / 2 + 1e-6
    assert (rounded @ rounded.T == rounded.astype(float) @ rounded.astype(float).T).all()


@pytest.mark.parametrize(("n_rows", "recall"), [(7, 1), (1000, 1), (4000, 0.95)])
def test_neighbors_match_an_exhaustive_search(n_rows, recall):
    directions = quantize_directions(make_clustered_vectors(n_rows), np.zeros(24, np.float32))
    actual = find_nearest_neighbors(directions, 6, ThreadPool(1))
    cosines = directions @ directions.T
    expected = np.sort(cosines)[:, :-7:-1]
    assert (np.take_along_axis(cosines, actual, 1) == expected).mean() >= recall
    assert (find_nearest_neighbors(directions, 6, ThreadPool(3)) == actual).all()


@pytest.mark.parametrize("seed", range(20))
def test_group_sizes_are_within_bounds(seed):
    rng = np.random.default_rng(seed)
    points = make_clustered_vectors(rng.integers(5, 300), noise=rng.choice([0, 0.1, 5]), seed=seed)
    max_size = rng.integers(9, 25)
    sizes = np.bincount(split_into_groups(points, 5, max_size))
    assert 5 <= sizes.min() <= sizes.max() <= max_size


def test_deduplication_keeps_first_occurrences_despite_rounding():
    rng = np.random.default_rng(0)
    originals = rng.integers(300, size=2000)
    vectors = make_clustered_vectors(300, noise=0.05)[originals] + rng.normal(0, 1e-5, (2000, 24))
    vectors, first_rows = vectors.astype(np.float32), np.unique(originals, return_index=True)[1]
    assert np.array_equal(deduplicate_vectors(vectors), vectors[np.sort(first_rows)])


def test_fewer_than_five_distinct_texts_are_rejected():
    with pytest.raises(InputError, match="5 distinct texts"):
        TopicModel(2).fit(make_themed_texts(60), embeddings=np.tile(np.eye(4), (15, 1)))


@pytest.mark.parametrize(("n_docs", "n_copies"), [(33, 0), (200, 0), (60, 40), (10, 90)])
def test_saved_vectors_disclose_no_single_document(n_docs, n_copies):
    """Each document has a separate axis, so a mean shows exactly which documents it includes."""
    vectors = np.eye(n_docs)[[*range(n_docs), *[0] * n_copies]]
    TopicModel(3).fit(make_themed_texts(len(vectors)), embeddings=vectors).save("m")
    with zipfile.ZipFile("m") as archive:
        arrays = {n: np.load(archive.open(n)) for n in archive.namelist() if n.endswith(".npy")}
    vectors = np.vstack([array for array in arrays.values() if array.shape[-1:] == (n_docs,)])
    # Documents of one group cannot be distinguished by any combination of the saved vectors.
    is_same_group = cdist(vectors.T, vectors.T, "chebyshev") < 1e-5
    assert is_same_group.sum(1).min() >= 5


def test_update_adds_no_landmark_for_a_duplicated_text():
    rng = np.random.default_rng(0)
    old = np.pad(make_clustered_vectors(300), [(0, 0), (0, 13)])
    landmarks, _ = build_landmarks(old, 10, ThreadPool(1))
    # The new texts share one axis, and each also has a separate one.
    new = normalize(np.c_[np.zeros((12, 24)), np.full(12, 3), np.eye(12)]).astype(np.float32)
    duplicates = rng.permutation(np.vstack([old[:100], new[[0] * 40]]))
    assert find_novel_embedding_clusters(duplicates, landmarks, ThreadPool(1)) == []
    batch = rng.permutation(np.vstack([duplicates, new]))
    [cluster] = find_novel_embedding_clusters(batch, landmarks, ThreadPool(1))
    new_means = add_topic_landmarks(landmarks, batch[cluster]).means[len(landmarks.means) :, 25:]
    assert (new_means.max(1) / new_means.sum(1)).max() <= 1 / 5 + 1e-6


def test_single_texts_get_one_topic_and_concatenated_texts_both():
    texts = make_tickets()
    model = TopicModel(4).fit(texts)
    single = model.transform(texts)
    assert np.median(single.max(1)) > 0.95
    assert model.shares_ == pytest.approx(np.bincount(single.argmax(1)) / 400, abs=0.02)
    pairs = [(a, b) for a in range(12) for b in range(12, 24) if (a - b) % 4]
    joined = model.transform([f"{texts[a]} {texts[b]}" for a, b in pairs])
    pair_proportions = np.take_along_axis(joined, single.argmax(1)[np.array(pairs)], 1)
    assert (pair_proportions.min(1) > 0.2).mean() > 0.85
    assert np.median(pair_proportions.sum(1)) > 0.9
