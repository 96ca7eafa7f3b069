import numpy as np
import pytest
import scipy.sparse as sp
from samples import compute_matched_distance, make_planted_vectors
from sklearn.metrics import adjusted_rand_score

from topicmix import SphericalAdmixture, VonMisesFisherMixture
from topicmix.kernels.cpu.embeddings import find_top_k


@pytest.mark.parametrize("settings", [{}, {"concentration": 5000, "doc_topic_prior": 2}])
@pytest.mark.parametrize("seed", range(3))
def test_bound_increases(seed, settings, device):
    model = SphericalAdmixture(8, random_state=seed, device=device, **settings).fit(
        make_planted_vectors(alpha=0.5, seed=seed)[0]
    )
    assert len(model.bounds_) > 3
    assert (np.diff(model.bounds_) >= 0).all()
    assert model.bound_ == model.bounds_[-1] > model.bounds_[0]


@pytest.mark.parametrize("seed", range(3))
def test_planted_signed_topics_are_recovered(seed, device):
    vectors, topics, proportions = make_planted_vectors(seed=seed)
    model = SphericalAdmixture(5, device=device).fit(vectors)
    assert compute_matched_distance(topics, model.components_, "cosine") < 0.01
    order = (topics @ model.components_.T).argmax(1)
    assert np.abs(model.transform(vectors)[:, order] - proportions).mean() < 0.05


@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_mixture_recovers_clusters(assignment, device):
    vectors, topics, proportions = make_planted_vectors(alpha=1e-3, noise=0.1)
    model = VonMisesFisherMixture(5, assignment=assignment, device=device).fit(vectors)
    actual = model.transform(vectors)
    assert adjusted_rand_score(proportions.argmax(1), actual.argmax(1)) > 0.97
    assert compute_matched_distance(topics, model.components_, "cosine") < 0.01
    assert model.concentration_ == pytest.approx(115, rel=0.15)
    assert (model.transform([topics[0] + topics[1]]).max() == 1) == (assignment == "hard")


def test_topics_are_distinct_with_few_documents_in_many_dimensions():
    vectors, _, _ = make_planted_vectors(30, 10, width=5000, alpha=0.01, noise=0.03)
    model = SphericalAdmixture(10).fit(vectors)
    assert np.triu(model.topic_cosines_, 1).max() < 0.5
    assert model.transform(vectors).max(1).mean() > 0.5


@pytest.mark.parametrize("estimator", [SphericalAdmixture, VonMisesFisherMixture])
@pytest.mark.parametrize(
    "vectors",
    [
        np.ones((30, 4)),
        np.eye(3),
        np.r_[np.eye(3), -np.eye(3), np.zeros((4, 3))],
        [[1.0], [-1.0]],
        np.eye(4) * 1e200,
        np.eye(4) * 1e-200,
    ],
)
@pytest.mark.parametrize("n_topics", [1, 5])
def test_degenerate_vectors_give_a_valid_model(estimator, vectors, n_topics, device):
    model = estimator(n_topics, device=device, max_iter=100 if device == "cpu" else 3).fit(vectors)
    assert model.transform(vectors).sum(1) == pytest.approx(1)
    assert np.linalg.norm(model.components_, axis=1) == pytest.approx(1)


def test_sparse_input_is_never_made_dense():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 50_000, 2000)
    matrix = sp.csr_matrix(
        (np.ones(2000), (rows, rng.integers(0, 200_000, 2000))), (50_000, 200_000)
    )
    assert SphericalAdmixture(2, max_iter=2).fit_transform(matrix).shape == (50_000, 2)


def test_find_top_k_equals_argsort():
    scores = np.random.default_rng(0).random((9, 50), "f")
    assert (find_top_k(scores, 7) == np.argsort(-scores)[:, :7]).all()
